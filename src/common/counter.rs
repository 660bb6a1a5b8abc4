//! Figures that threads share, and the rates at which they rise.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A number that threads share, for statistics. Its operations are relaxed, so it can't be used to
/// order other reads and writes.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Adds `amount`, and returns the new value.
    #[inline]
    pub fn add(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, Relaxed).wrapping_add(amount)
    }

    /// Subtracts `amount`, which must have been added before, or the value wraps.
    pub fn subtract(&self, amount: u64) {
        self.0.fetch_sub(amount, Relaxed);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Adds one until the guard is dropped.
    pub fn hold(&self) -> Held<'_> {
        self.add(1);
        Held(self)
    }
}

/// The guard from [`Counter::hold`]. Dropping it subtracts one.
pub struct Held<'a>(&'a Counter);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.subtract(1);
    }
}

/// Events a second, from a running count that is sampled at uneven times. It follows a change
/// within about a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate {
    pub per_second: f64,
    count: u64,
    sampled: Duration,
}

impl Rate {
    /// A rate of zero, for a count that is zero at the monotonic time `now`.
    pub fn starting(now: Duration) -> Self {
        Self { sampled: now, ..Self::default() }
    }

    /// Returns the rate after the running count was seen to be `count` at `now`.
    #[must_use]
    pub fn sample(self, count: u64, now: Duration) -> Self {
        let seconds = now.saturating_sub(self.sampled).as_secs_f64().max(1e-9);
        let recent = count.saturating_sub(self.count) as f64 / seconds;
        let weight = -(-seconds).exp_m1();
        let per_second = self.per_second + (recent - self.per_second) * weight;
        Self { per_second, count: count.max(self.count), sampled: now }
    }
}
