//! A figure that threads share.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A number that threads share, for statistics. Its operations are relaxed, so it can't be used to
/// order other reads and writes.
#[derive(Debug, Default)]
pub struct Statistic(AtomicU64);

impl Statistic {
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
    pub fn hold(&self) -> StatisticGuard<'_> {
        self.add(1);
        StatisticGuard(self)
    }
}

/// The guard from [`Statistic::hold`]. Dropping it subtracts one.
pub struct StatisticGuard<'a>(&'a Statistic);

impl Drop for StatisticGuard<'_> {
    fn drop(&mut self) {
        self.0.subtract(1);
    }
}
