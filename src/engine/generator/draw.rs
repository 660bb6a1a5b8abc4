//! What a request asks of a generator, and what it gets.

use std::time::Duration;

use crate::engine::error::Error;
use crate::engine::ids::Ids;

/// How many IDs a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrawRequest {
    /// At least one ID and at most this many: a run of identical commands, served by one draw.
    UpTo(u64),
    Exactly(u64),
    /// Exactly this many with no gap between them.
    Consecutive(u64),
    /// Exactly the `count` IDs from `first` on, and only if `first` is the next ID. If it can't start
    /// there, it leaves the counter where a draw would start, so that a caller who reads it again can
    /// succeed.
    ///
    /// This is the engine's one conditional write, and all that scripts and transactions need of it. On a
    /// ring it is a compare-and-swap of the cursor, and for a strict counter an add with an upper bound.
    /// So it is a draw like any other, which doubt refuses and a roll call puts back.
    From {
        first: u64,
        count: u64,
    },
}

impl DrawRequest {
    /// The fewest IDs that satisfy the request.
    #[inline]
    pub fn least(self) -> u64 {
        match self {
            Self::UpTo(_) => 1,
            Self::Exactly(count) | Self::Consecutive(count) | Self::From { count, .. } => count,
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
    /// Counts one more waiting request.
    pub fn add(&mut self, request: DrawRequest) {
        if let DrawRequest::Consecutive(count) | DrawRequest::From { count, .. } = request {
            self.consecutive = self.consecutive.max(count);
        }
        self.total = self.total.saturating_add(request.least());
    }
}

/// The IDs of a successful draw.
pub struct Taken {
    pub ids: Ids,
    /// The reserve has fallen to the point where a refill is due.
    pub low: bool,
}
