//! The ring, and the trigger of its refill.

use std::ops::Range;

use loom::sync::{Arc, Condvar, Mutex};
use loom::thread::{self, JoinHandle};
use nextid::__lock_free::{self, Run, Stripe};

use crate::atomics::LoomAtomics;
use crate::model;

type Ring<const SLOTS: usize> = __lock_free::Ring<SLOTS, LoomAtomics>;
type Trigger = __lock_free::Trigger<LoomAtomics>;

const LIMIT: u64 = 1000;

fn push(ring: &Ring<2>, ids: Range<u64>) {
    ring.push(Run { ids, stripe: Stripe::WHOLE });
}

fn ring_of(runs: &[(u64, u64)]) -> Arc<Ring<2>> {
    let ring = Ring::new();
    runs.iter().for_each(|(start, end)| push(&ring, *start..*end));
    Arc::new(ring)
}

fn gather(ring: &Ring<2>, count: u64) -> Vec<u64> {
    ring.gather(count, LIMIT).into_iter().flatten().flatten().collect()
}

fn gather_elsewhere(ring: &Arc<Ring<2>>, count: u64) -> JoinHandle<Vec<u64>> {
    let ring = ring.clone();
    thread::spawn(move || gather(&ring, count))
}

/// With what is still in the ring, the draws are exactly `expected`: none twice, none lost.
fn assert_shared(ring: &Ring<2>, draws: &[Vec<u64>], expected: &[u64]) {
    let mut all = draws.concat();
    all.extend(std::iter::from_fn(|| ring.take(1, LIMIT, LIMIT)).flatten());
    all.sort_unstable();
    assert_eq!(all, expected);
}

#[test]
fn batches_span_slots_whole_or_not_at_all() {
    model(4, || {
        let ring = ring_of(&[(1, 3)]);
        let (three, two) = (gather_elsewhere(&ring, 3), gather_elsewhere(&ring, 2));
        push(&ring, 10..13);
        let (three, two) = (three.join().unwrap(), two.join().unwrap());
        assert!([0, 3].contains(&three.len()) && [0, 2].contains(&two.len()));
        assert_shared(&ring, &[three, two], &[1, 2, 10, 11, 12]);
    });
}

#[test]
fn a_conditional_take_gets_its_very_ids_or_none() {
    model(4, || {
        let ring = ring_of(&[(1, 4)]);
        let other = gather_elsewhere(&ring, 1);
        let own = Vec::from_iter(ring.take_from(1, 2, LIMIT).into_iter().flatten());
        let other = other.join().unwrap();
        assert!(own == [1, 2] || (own.is_empty() && other == [1]));
        assert_shared(&ring, &[own, other], &[1, 2, 3]);
    });
}

#[test]
fn a_slot_that_is_reused_is_never_read_torn() {
    model(5, || {
        let ring = ring_of(&[(1, 2), (10, 12)]);
        assert_eq!(gather(&ring, 1), [1]);
        let reader = gather_elsewhere(&ring, 3);
        push(&ring, 20..22);
        let own = gather(&ring, 1);
        assert_shared(&ring, &[own, reader.join().unwrap()], &[10, 11, 20, 21]);
    });
}

#[test]
fn a_full_ring_that_wraps_around_gives_only_pushed_ids() {
    model(3, || {
        let ring = ring_of(&[(1, 3), (10, 12)]);
        let reader = gather_elsewhere(&ring, 3);
        push(&ring, 20..22);
        let (taken, rest) = (reader.join().unwrap(), ring.take(1, 1, LIMIT).unwrap().start);
        assert!(taken.is_sorted_by(|a, b| a < b) && taken.iter().all(|id| *id < rest));
        assert!(taken.iter().all(|id| [1, 2, 10, 11, 20, 21].contains(id)), "{taken:?}");
    });
}

#[test]
fn single_draws_never_stray_into_a_gap() {
    model(4, || {
        let ring = ring_of(&[(1, 3), (10, 13)]);
        let two = |ring: &Ring<2>| [(); 2].map(|()| ring.take(1, 1, LIMIT).unwrap().start).to_vec();
        let other = ring.clone();
        let other = thread::spawn(move || two(&other));
        assert_shared(&ring, &[two(&ring), other.join().unwrap()], &[1, 2, 10, 11, 12]);
    });
}

#[test]
fn a_run_grows_in_place() {
    model(5, || {
        let ring = ring_of(&[(1, 3)]);
        let reader = gather_elsewhere(&ring, 3);
        push(&ring, 3..5);
        let own = gather(&ring, 1);
        assert_shared(&ring, &[own, reader.join().unwrap()], &[1, 2, 3, 4]);
    });
}

#[test]
fn what_closing_gives_back_is_never_taken() {
    model(5, || {
        let ring = ring_of(&[(1, 5)]);
        let reader = gather_elsewhere(&ring, 2);
        let unissued = ring.close().unwrap().collect();
        assert_shared(&ring, &[unissued, reader.join().unwrap()], &[1, 2, 3, 4]);
    });
}

/// A tag's wait loop in small, with a counter of rounds for tokio's `Notify`.
struct Tag {
    ring: Ring<2>,
    trigger: Trigger,
    rounds: Mutex<u64>,
    progress: Condvar,
}

impl Tag {
    fn draw(&self) -> u64 {
        loop {
            let seen = *self.rounds.lock().unwrap();
            if let Some(ids) = self.ring.take(1, 1, LIMIT) {
                return ids.start;
            }
            if self.trigger.request() {
                self.refill();
            }
            let mut rounds = self.rounds.lock().unwrap();
            while *rounds == seen {
                rounds = self.progress.wait(rounds).unwrap();
            }
        }
    }

    /// Brings one ID a round. Two at once would push the same one, and fail the ring's assertion.
    fn refill(&self) {
        loop {
            self.trigger.begin();
            let next = self.ring.frontier();
            push(&self.ring, next..next + 1);
            *self.rounds.lock().unwrap() += 1;
            self.progress.notify_all();
            if self.trigger.finish() {
                return;
            }
        }
    }
}

/// A lost wake-up leaves a thread waiting for good, which loom reports as a deadlock.
#[test]
fn no_wake_up_is_lost() {
    model(3, || {
        let tag = Arc::new(Tag {
            ring: Ring::new(),
            trigger: Trigger::default(),
            rounds: Mutex::new(0),
            progress: Condvar::new(),
        });
        let other = tag.clone();
        let other = thread::spawn(move || other.draw());
        let mut ids = [tag.draw(), tag.draw(), other.join().unwrap()];
        ids.sort_unstable();
        assert_eq!(ids, [0, 1, 2]);
    });
}
