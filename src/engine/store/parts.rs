//! Finds the item for which a store refuses a whole batch, so that the others can succeed.

use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use super::backend::Error;

/// The parts of a batch that have yet to be sent, in order. At first that is the whole batch.
pub struct Parts {
    next: Option<Range<usize>>,
    /// The last comes first.
    later: Vec<Range<usize>>,
    halves_until: Instant,
}

impl Parts {
    /// For a batch of `len` items. It halves none after `limit`, since each try may wait for a lock.
    pub fn new(len: usize, limit: Duration) -> Self {
        let next = (len > 0).then_some(0..len);
        Self { next, later: Vec::new(), halves_until: Instant::now() + limit }
    }

    /// Replaces a part that has failed by its halves, if one item may be the cause. Returns whether it did.
    pub fn halve(&mut self, part: &Range<usize>, error: &Error) -> bool {
        let may_be_one = match error {
            Error::Rejected(_) => true,
            Error::Locked => Instant::now() < self.halves_until,
            Error::Down(_) | Error::Unusable(_) => false,
        };
        if !may_be_one || part.len() == 1 {
            return false;
        }
        let middle = part.start + part.len() / 2;
        self.later.extend([middle..part.end, part.start..middle]);
        true
    }
}

impl Iterator for Parts {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        self.next.take().or_else(|| self.later.pop())
    }
}
