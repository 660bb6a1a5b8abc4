//! Keeps one refill in flight, and sees that a round of it starts after every request.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::engine::generator::atomic::{Atomic, Atomics, StdAtomics};

const IDLE: u8 = 0;
const RUNNING: u8 = 1;
const REQUESTED: u8 = 2;

/// Every change is a read-modify-write with `AcqRel`, so a round sees all that was done before the
/// request that it answers.
pub struct Trigger<A: Atomics = StdAtomics>(A::U8);

impl<A: Atomics> Default for Trigger<A> {
    fn default() -> Self {
        Self(IDLE.into())
    }
}

impl<A: Atomics> Trigger<A> {
    /// `true` if the caller must start the task.
    pub fn request(&self) -> bool {
        self.0.swap(REQUESTED, AcqRel) == IDLE
    }

    /// The task calls this before each round.
    pub fn begin(&self) {
        self.0.swap(RUNNING, AcqRel);
    }

    /// `true` if the task may end, and `false` if it owes another round.
    pub fn finish(&self) -> bool {
        self.0.compare_exchange(RUNNING, IDLE, AcqRel, Acquire).is_ok()
    }
}
