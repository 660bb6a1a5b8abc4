//! How much one connection may do before the others get their turn.

use std::time::Duration;

use bytes::BytesMut;

/// A turn ends once this much output is waiting, whatever its commands ask for.
pub const OUTPUT_WATERMARK: usize = 48 << 10;

/// The work in one turn, counted in plain IDs written: a fraction of a millisecond.
pub const BUDGET: usize = 32 << 10;

/// The work that takes about this long.
pub fn work_in(time: Duration) -> usize {
    (time.as_nanos() / 10) as usize
}

/// How much of a reply is in the output. The rest needs another call, in this turn or a later one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Written {
    All,
    Partly,
}

/// One connection's turn on its thread: where replies go, and how much work it may still do.
pub struct Turn<'o> {
    pub output: &'o mut BytesMut,
    budget: usize,
}

impl<'o> Turn<'o> {
    pub fn new(output: &'o mut BytesMut) -> Self {
        Self { output, budget: BUDGET }
    }

    /// Counts work against the turn. One unit is what writing a plain ID costs.
    #[inline]
    pub fn spend(&mut self, work: usize) {
        self.budget = self.budget.saturating_sub(work);
    }

    /// Whether the budget is spent, or the output has reached [`OUTPUT_WATERMARK`].
    #[inline]
    pub fn is_over(&self) -> bool {
        self.budget == 0 || self.output.len() >= OUTPUT_WATERMARK
    }
}
