//! Keeps one refill in flight, and sees that a round of it starts after every request.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::engine::generator::atomic::{Atomic, Atomics, StdAtomics};

const IDLE: u8 = 0;
const RUNNING: u8 = 1;
const REQUESTED: u8 = 2;

/// Whether a tag's refill is idle, running, or owes another round.
///
/// Every change is a read-modify-write with `AcqRel`, so a round sees all that was done before the
/// request that it answers.
pub struct Trigger<A: Atomics = StdAtomics>(A::U8);

impl<A: Atomics> Default for Trigger<A> {
    fn default() -> Self {
        Self(IDLE.into())
    }
}

impl<A: Atomics> Trigger<A> {
    /// Asks for a round. Returns `true` if the caller must start the refill's task.
    pub fn request(&self) -> bool {
        self.0.swap(REQUESTED, AcqRel) == IDLE
    }

    /// Notes that a round begins, which answers all requests so far.
    pub fn begin(&self) {
        self.0.swap(RUNNING, AcqRel);
    }

    /// Returns `true` if the task may end, and `false` if it owes another round.
    pub fn finish(&self) -> bool {
        self.0.compare_exchange(RUNNING, IDLE, AcqRel, Acquire).is_ok()
    }
}
