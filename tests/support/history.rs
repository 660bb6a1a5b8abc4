//! The one judge of the promise, for every test that draws IDs.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// What one tag has issued.
#[derive(Default)]
pub struct History {
    clock: AtomicU64,
    ids: Mutex<Vec<u64>>,
    draws: Mutex<Vec<Request>>,
    /// How many IDs were asked of a strict counter, whether or not they came.
    asked: AtomicU64,
    /// Each read of a strict counter, with the last ID that it saw.
    reads: Mutex<Vec<Request>>,
    conflicts: Mutex<Vec<Conflict>>,
}

/// A draw or a read that was answered.
struct Request {
    lane: Option<u64>,
    started: u64,
    answered: u64,
    ids: RangeInclusive<u64>,
    /// A read may see an ID that an earlier request has had.
    is_read: bool,
}

/// A conditional draw that was refused.
struct Conflict {
    first_wanted: u64,
    answered: u64,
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
        let answered = self.start();
        let read = Request { lane: None, started, answered, ids: last..=last, is_read: true };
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
        let conflict = Conflict { first_wanted: wanted.start, answered: self.start() };
        self.conflicts.lock().unwrap().push(conflict);
    }

    /// Order is promised within a `lane`: a process, or a series of them on one store.
    pub fn record(&self, lane: Option<u64>, started: u64, ids: &[u64]) {
        let answered = self.start();
        assert!(ids.is_sorted_by(|a, b| a < b), "the IDs of one connection don't rise");
        if let (Some(first), Some(last)) = (ids.first(), ids.last()) {
            let draw = Request { lane, started, answered, ids: *first..=*last, is_read: false };
            self.draws.lock().unwrap().push(draw);
            self.ids.lock().unwrap().extend(ids);
        }
    }

    pub fn count(&self) -> usize {
        self.ids.lock().unwrap().len()
    }

    /// `least` keeps a server that only refuses from passing. Returns the IDs, sorted.
    pub fn check(&self, bounds: RangeInclusive<u64>, least: usize) -> Vec<u64> {
        let mut all = self.ids.lock().unwrap().clone();
        assert!(all.len() >= least.max(1), "only {} IDs were issued, not {least}", all.len());
        all.sort_unstable();
        if let Some(pair) = all.windows(2).find(|pair| pair[0] == pair[1]) {
            panic!("the ID {} was issued twice", pair[0]);
        }
        for id in [all[0], all[all.len() - 1]] {
            assert!(bounds.contains(&id), "the ID {id} is outside {bounds:?}");
        }
        let draws = self.draws.lock().unwrap();
        check_order(draws.iter().filter_map(|draw| Some((draw.lane?, draw))));
        all
    }

    /// Like `check`, with one order in real time for all nodes, in which reads have their place too.
    pub fn check_strict(&self, bounds: RangeInclusive<u64>, least: usize) -> Vec<u64> {
        let all = self.check(bounds, least);
        let draws = self.draws.lock().unwrap();
        let reads = self.reads.lock().unwrap();
        check_order(draws.iter().chain(reads.iter()).map(|request| (0, request)));
        all
    }

    /// Like `check_strict`, for a counter that starts at 1. The only gaps are IDs that were asked for
    /// and never came, so without a fault there are none. Returns how many are missing.
    pub fn check_dense(&self, least: usize) -> u64 {
        let all = self.check_strict(1..=u64::MAX, least);
        let missing = all[all.len() - 1] - all.len() as u64;
        let lost = self.unanswered();
        assert!(
            missing <= lost,
            "{missing} IDs were skipped, and only {lost} were in flight at a fault"
        );
        self.check_conflicts(lost);
        missing
    }

    /// Each conflict has a cause: its ID went to a draw that had begun, or may be among the `lost`.
    fn check_conflicts(&self, lost: u64) {
        let draws = self.draws.lock().unwrap();
        for Conflict { first_wanted, answered } in self.conflicts.lock().unwrap().iter() {
            let has_cause = match draws.iter().find(|draw| draw.ids.contains(first_wanted)) {
                Some(winner) => winner.started < *answered,
                None => lost > 0,
            };
            assert!(has_cause, "a draw from {first_wanted} had a conflict with nobody");
        }
    }

    /// How many IDs were asked for and have not come.
    pub fn unanswered(&self) -> u64 {
        self.asked.load(SeqCst) - self.count() as u64
    }
}

/// In each lane, a request that starts after another was answered gets higher IDs.
fn check_order<'a>(requests_by_lane: impl Iterator<Item = (u64, &'a Request)>) {
    let mut events = Vec::new();
    for (lane, request) in requests_by_lane {
        events.push((request.started, lane, request));
        events.push((request.answered, lane, request));
    }
    events.sort_unstable_by_key(|(time, ..)| *time);
    let mut highest_answered = BTreeMap::new();
    for (time, lane, request) in events {
        let highest = highest_answered.entry(lane).or_insert(None);
        if time == request.started {
            let first = Some(*request.ids.start());
            let is_in_order = *highest < first || (request.is_read && *highest == first);
            assert!(is_in_order, "{:?} came after {highest:?}, out of order", request.ids);
        } else {
            *highest = Some(*request.ids.end()).max(*highest);
        }
    }
}
