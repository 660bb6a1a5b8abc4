//! The range of IDs, and a compact form for the IDs of one draw.

use std::ops::Range;

use smallvec::SmallVec;

/// The highest ID. One more, which is its mark, still fits a signed 64-bit column.
pub const MAX_ID: u64 = i64::MAX as u64 - 1;

/// The highest integer that every JavaScript client parses exactly. A tag whose IDs can pass it is
/// *wide*.
pub const MAX_NARROW_ID: u64 = (1 << 53) - 48;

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

/// Evenly spaced IDs: `count` of them, from `first` on, `step` apart.
#[derive(Clone, Copy, Debug)]
pub struct Series {
    pub first: u64,
    pub step: u64,
    pub count: u64,
}

/// IDs that belong to one caller, in rising order. A million of them take a few words.
#[derive(Clone, Debug)]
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

    /// The IDs in these rising ranges.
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
        let series = self.next_series(1);
        (series.count > 0).then_some(series.first)
    }

    fn last(self) -> Option<u64> {
        let mut run = self.later.first().unwrap_or(&self.current).clone();
        run.next_back().map(|position| self.template.id(position))
    }
}
