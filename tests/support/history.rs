//! The one judge of the promise, for every test that draws IDs.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// What one tag has issued.
#[derive(Default)]
pub struct History {
    clock: AtomicU64,
    recorded: Mutex<(Vec<u64>, Vec<Draw>)>,
    /// How many IDs were asked of a strict counter, whether or not they came.
    asked: AtomicU64,
    /// Each read of a strict counter, with the last ID that it saw.
    reads: Mutex<Vec<Draw>>,
    /// Each conditional draw that was refused: the ID that it wanted first, and when it was answered.
    conflicts: Mutex<Vec<(u64, u64)>>,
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

    /// Like `start`, for a request for `count` IDs of a strict counter.
    pub fn ask(&self, count: u64) -> u64 {
        self.asked.fetch_add(count, SeqCst);
        self.start()
    }

    /// Takes back an [`History::ask`] that is known to have drawn nothing.
    pub fn withdraw(&self, count: u64) {
        self.asked.fetch_sub(count, SeqCst);
    }

    /// Records what `GET` has said of a strict counter.
    pub fn record_read(&self, started: u64, last: u64) {
        let read = Draw { lane: None, started, answered: self.start(), ids: last..=last };
        self.reads.lock().unwrap().push(read);
    }

    /// Records a draw of a strict counter that was to give exactly `wanted`. `None` is a conflict, which
    /// must draw nothing.
    pub fn record_conditional(&self, started: u64, wanted: Range<u64>, ids: Option<&[u64]>) {
        if let Some(ids) = ids {
            assert_eq!(ids, Vec::from_iter(wanted), "a conditional draw has started elsewhere");
            return self.record(None, started, ids);
        }
        self.withdraw(wanted.end - wanted.start);
        self.conflicts.lock().unwrap().push((wanted.start, self.start()));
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
        check_order(draws.iter().filter_map(|draw| Some((draw.lane?, draw, 0))));
        all.clone()
    }

    /// Like `check`, with one order in real time for all nodes, in which reads have their place too.
    pub fn check_strict(&self, bounds: RangeInclusive<u64>, least: usize) -> Vec<u64> {
        let all = self.check(bounds, least);
        let (recorded, reads) = (self.recorded.lock().unwrap(), self.reads.lock().unwrap());
        let draws = recorded.1.iter().map(|draw| (0, draw, 0));
        check_order(draws.chain(reads.iter().map(|read| (0, read, 1))));
        all
    }

    /// Like `check_strict`, for a counter that starts at 1. The only gaps are IDs that were asked for
    /// and never came, so without a fault there are none. Returns how many are missing.
    pub fn check_dense(&self, least: usize) -> u64 {
        let all = self.check_strict(1..=u64::MAX, least);
        let (missing, lost) = (all[all.len() - 1] - all.len() as u64, self.unanswered());
        assert!(
            missing <= lost,
            "{missing} IDs were skipped, and only {lost} were in flight at a fault"
        );
        self.check_conflicts(lost);
        missing
    }

    /// Each conflict has a cause: its ID went to a draw that had begun, or may be among the `lost`.
    fn check_conflicts(&self, lost: u64) {
        let draws = &self.recorded.lock().unwrap().1;
        for (wanted, answered) in self.conflicts.lock().unwrap().iter() {
            let has_cause = match draws.iter().find(|draw| draw.ids.contains(wanted)) {
                Some(winner) => winner.started < *answered,
                None => lost > 0,
            };
            assert!(has_cause, "a draw from {wanted} had a conflict with nobody");
        }
    }

    /// How many IDs were asked for and have not come.
    pub fn unanswered(&self) -> u64 {
        self.asked.load(SeqCst) - self.count() as u64
    }
}

/// In each lane, a request that starts after another was answered gets higher IDs. The third part of
/// an item is 1 for a read, which may see the same ID again.
fn check_order<'a>(ordered: impl Iterator<Item = (u64, &'a Draw, u64)>) {
    let mut events: Vec<_> =
        ordered.flat_map(|item| [(item.1.started, item), (item.1.answered, item)]).collect();
    events.sort_unstable_by_key(|(time, _)| *time);
    let mut highest_answered = BTreeMap::new();
    for (time, (lane, draw, slack)) in events {
        let highest = highest_answered.entry(lane).or_insert(None);
        if time == draw.started {
            assert!(
                *highest < Some(*draw.ids.start() + slack),
                "{:?} came after {highest:?}, out of order",
                draw.ids
            );
        } else {
            *highest = Some(*draw.ids.end()).max(*highest);
        }
    }
}
