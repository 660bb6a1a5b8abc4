//! The one judge of the promise, for every test that draws IDs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// What one tag has issued.
#[derive(Default)]
pub struct History {
    clock: AtomicU64,
    recorded: Mutex<(Vec<u64>, Vec<Draw>)>,
}

struct Draw {
    lane: Option<u64>,
    started: u64,
    answered: u64,
    ids: RangeInclusive<u64>,
}

impl History {
    /// Call this before sending a request.
    pub fn start(&self) -> u64 {
        self.clock.fetch_add(1, SeqCst)
    }

    /// Order is promised within a `lane`: a process, or a series of them on one store.
    pub fn record(&self, lane: Option<u64>, started: u64, ids: &[u64]) {
        let answered = self.start();
        assert!(ids.is_sorted_by(|a, b| a < b), "the IDs of one connection don't rise");
        if let (Some(first), Some(last)) = (ids.first(), ids.last()) {
            let (all, draws) = &mut *self.recorded.lock().unwrap();
            all.extend(ids);
            draws.push(Draw { lane, started, answered, ids: *first..=*last });
        }
    }

    pub fn count(&self) -> usize {
        self.recorded.lock().unwrap().0.len()
    }

    /// `least` keeps a server that only refuses from passing. Returns the IDs, sorted.
    pub fn check(&self, bounds: RangeInclusive<u64>, least: usize) -> Vec<u64> {
        let (all, draws) = &mut *self.recorded.lock().unwrap();
        assert!(all.len() >= least.max(1), "only {} IDs were issued, not {least}", all.len());
        all.sort_unstable();
        if let Some(pair) = all.windows(2).find(|pair| pair[0] == pair[1]) {
            panic!("the ID {} was issued twice", pair[0]);
        }
        for id in [all[0], all[all.len() - 1]] {
            assert!(bounds.contains(&id), "the ID {id} is outside {bounds:?}");
        }
        check_order(draws);
        all.clone()
    }
}

/// A request that starts after another was answered gets higher IDs.
fn check_order(draws: &[Draw]) {
    let ordered = draws.iter().filter(|draw| draw.lane.is_some());
    let mut events: Vec<_> =
        ordered.flat_map(|draw| [(draw.started, draw), (draw.answered, draw)]).collect();
    events.sort_unstable_by_key(|(time, _)| *time);
    let mut highest_answered = BTreeMap::new();
    for (time, draw) in events {
        let highest = highest_answered.entry(draw.lane).or_insert(None);
        if time == draw.started {
            assert!(
                *highest < Some(*draw.ids.start()),
                "{:?} came after {highest:?}, out of order",
                draw.ids
            );
        } else {
            *highest = Some(*draw.ids.end()).max(*highest);
        }
    }
}
