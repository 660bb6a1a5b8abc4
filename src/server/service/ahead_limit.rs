//! How many commands the whole node may run ahead, while earlier ones in their pipelines wait.
//!
//! A *round* is one waiting command and those that are started behind it. The limit follows how
//! long rounds take, so that a slow store makes a long pipeline slow, and doesn't make its commands
//! time out.

use std::time::Duration;

use tokio::time::Instant;

use crate::common::statistic::Statistic;

const LEAST: u64 = 16;
const MOST: u64 = 1024;

/// The limit halves after a round that takes longer than this, a quarter of what a request waits
/// for a store. It doubles after a round that wanted more and took less than half as long.
const SLOW_ROUND: Duration = Duration::from_millis(250);

/// The limit on commands that run ahead, which all connections share.
pub struct AheadLimit {
    size: Statistic,
    used: Statistic,
}

/// One round's part of the limit: a permit for each command. Dropping it gives them back.
pub struct AheadPermits<'a> {
    limit: &'a AheadLimit,
    taken: u64,
    wanted_more: bool,
    started: Instant,
}

impl AheadLimit {
    /// Starts at the lowest limit.
    pub fn new() -> Self {
        let limit = Self { size: Statistic::default(), used: Statistic::default() };
        limit.size.set(LEAST);
        limit
    }

    /// Starts timing a round, which has no permits yet.
    pub fn start_round(&self) -> AheadPermits<'_> {
        AheadPermits { limit: self, taken: 0, wanted_more: false, started: Instant::now() }
    }
}

impl AheadPermits<'_> {
    /// Takes a permit for one more command. Returns `false` if the limit is reached.
    pub fn take(&mut self) -> bool {
        self.wanted_more = self.limit.used.add(1) > self.limit.size.get();
        if self.wanted_more {
            self.limit.used.subtract(1);
            return false;
        }
        self.taken += 1;
        true
    }

    /// Ends the round, and adjusts the limit by how long it took.
    pub fn finish(self) {
        if self.taken == 0 {
            return;
        }
        let size = &self.limit.size;
        let took = self.started.elapsed();
        if took > SLOW_ROUND {
            size.set((size.get() / 2).max(LEAST));
        } else if self.wanted_more && took < SLOW_ROUND / 2 {
            size.set((size.get() * 2).min(MOST));
        }
    }
}

impl Drop for AheadPermits<'_> {
    fn drop(&mut self) {
        self.limit.used.subtract(self.taken);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_settles_at_what_the_store_does_in_time() {
        let limit = AheadLimit::new();
        for (us_each, expected) in [(10, MOST), (3000, 64), (100_000, LEAST), (1000, 128)] {
            let mut taken = 0;
            for _ in 0..10 {
                let mut permits = limit.start_round();
                taken = std::iter::from_fn(|| permits.take().then_some(())).count() as u64;
                assert!(!limit.start_round().take(), "all connections share it");
                tokio::time::sleep(Duration::from_micros(us_each * taken)).await;
                permits.finish();
            }
            assert_eq!(taken, expected);
        }
    }
}
