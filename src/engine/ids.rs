//! What a request asks of a generator, and what it gets.

use std::ops::Range;
use std::time::Duration;

use smallvec::SmallVec;

use crate::engine::error::Error;

/// The highest ID. One more, which is its mark, still fits a signed 64-bit column.
pub const MAX_ID: u64 = i64::MAX as u64 - 1;

/// The highest integer reply that every JavaScript client parses exactly. A tag that can pass it
/// is *wide*.
pub const MAX_NARROW_ID: u64 = (1 << 53) - 48;

#[derive(Clone, Copy, Debug)]
pub enum DrawRequest {
    /// At least one ID and at most this many: a run of identical commands, served by one claim.
    UpTo(u64),
    Exactly(u64),
    /// Exactly this many with no gap between them.
    Consecutive(u64),
}

impl DrawRequest {
    /// The fewest IDs that satisfy it.
    #[inline]
    pub fn least(self) -> u64 {
        match self {
            Self::UpTo(_) => 1,
            Self::Exactly(count) | Self::Consecutive(count) => count,
        }
    }
}

/// Why a generator has no IDs to give right now.
#[derive(Debug)]
pub enum Stall {
    /// It needs more from the store.
    Refill,
    /// Load has used up the ticks that it may borrow. It is worth another try after this long.
    Ticks(Duration),
    /// The clock has stepped back by `time`. A request waits for it up to `limit` in all.
    Clock {
        time: Duration,
        limit: Duration,
    },
    Refused(Error),
}

/// What the requests that are waiting for a refill need.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub total: u64,
    pub consecutive: u64,
}

impl Demand {
    pub fn add(&mut self, request: DrawRequest) {
        if let DrawRequest::Consecutive(count) = request {
            self.consecutive = self.consecutive.max(count);
        }
        self.total = self.total.saturating_add(request.least());
    }
}

/// Turns a generator's *position*, which counts up by one, into an ID. The default leaves it as it
/// is; a snowflake's position is its tick above its sequence number.
#[derive(Clone, Copy, Debug, Default)]
pub struct IdTemplate {
    pub sequence_bits: u8,
    pub sequence_shift: u8,
    pub time_shift: u8,
    /// The worker number, already in its place.
    pub fixed: u64,
}

impl IdTemplate {
    #[inline]
    pub fn id(&self, position: u64) -> u64 {
        let sequence = position & ((1 << self.sequence_bits) - 1);
        (position >> self.sequence_bits) << self.time_shift
            | sequence << self.sequence_shift
            | self.fixed
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Series {
    pub first: u64,
    pub step: u64,
    pub count: u64,
}

/// IDs that belong to one caller, in rising order. A million of them take a few words.
#[derive(Debug)]
pub struct Ids {
    current: Range<u64>,
    /// The runs after `current`, last first.
    later: SmallVec<[Range<u64>; 1]>,
    template: IdTemplate,
}

impl Ids {
    #[inline]
    pub fn from_template(positions: Range<u64>, template: IdTemplate) -> Self {
        Self { current: positions, later: SmallVec::new(), template }
    }

    pub fn from_runs(runs: impl DoubleEndedIterator<Item = Range<u64>>) -> Self {
        let mut later: SmallVec<_> = runs.rev().collect();
        Self { current: later.pop().unwrap_or(0..0), later, template: IdTemplate::default() }
    }

    /// Takes at most `most` IDs that are evenly spaced, or none if there are no more.
    #[inline]
    pub fn next_series(&mut self, most: u64) -> Series {
        if self.current.is_empty() {
            self.current = self.later.pop().unwrap_or(0..0);
        }
        let Range { start, end } = self.current;
        let IdTemplate { sequence_bits, sequence_shift, .. } = self.template;
        let tick_end =
            if sequence_bits == 0 { end } else { (start | ((1 << sequence_bits) - 1)) + 1 };
        let count = most.min(end.min(tick_end) - start);
        self.current.start += count;
        Series { first: self.template.id(start), step: 1 << sequence_shift, count }
    }

    #[inline]
    pub fn remaining(&self) -> u64 {
        let len = |run: &Range<u64>| run.end - run.start;
        len(&self.current) + self.later.iter().map(len).sum::<u64>()
    }
}

impl Iterator for Ids {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        Some(self.next_series(1)).filter(|series| series.count > 0).map(|series| series.first)
    }

    fn last(self) -> Option<u64> {
        let mut run = self.later.first().unwrap_or(&self.current).clone();
        run.next_back().map(|position| self.template.id(position))
    }
}

/// A successful claim.
pub struct Drawn {
    pub ids: Ids,
    /// The reserve has fallen to the point where a refill is due.
    pub low: bool,
}
