//! A clock on tokio's time, which tests pause, with a wall clock that they can step and freeze.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Clock, millis};

/// A clock for tests. Its monotonic time is tokio's, and its wall time follows that unless a test
/// steps, freezes or sets it.
pub struct TestClock {
    started: Instant,
    wall: Mutex<WallClock>,
}

struct WallClock {
    /// The wall time when `monotonic` was zero.
    base_ms: i64,
    frozen_ms: Option<u64>,
}

impl TestClock {
    /// The wall time at which each test clock starts: 2024-01-01, which is in range for every
    /// preset.
    pub const START_MS: u64 = 1_704_067_200_000;

    pub fn new() -> Arc<Self> {
        let wall = WallClock { base_ms: Self::START_MS as i64, frozen_ms: None };
        Arc::new(Self { started: Instant::now(), wall: Mutex::new(wall) })
    }

    /// Moves the wall clock forward, or back if `by_ms` is negative.
    pub fn step(&self, by_ms: i64) {
        self.wall.lock().base_ms += by_ms;
    }

    /// Stops the wall clock until it is next set.
    pub fn freeze(&self) {
        let now_ms = self.unix_ms();
        self.wall.lock().frozen_ms = Some(now_ms);
    }

    /// Sets the wall clock, and lets it run again if it was frozen.
    pub fn set(&self, unix_ms: u64) {
        let base_ms = unix_ms as i64 - millis(self.monotonic()) as i64;
        *self.wall.lock() = WallClock { base_ms, frozen_ms: None };
    }
}

impl Clock for TestClock {
    fn unix_ms(&self) -> u64 {
        let WallClock { base_ms, frozen_ms } = *self.wall.lock();
        frozen_ms.unwrap_or(millis(self.monotonic()).saturating_add_signed(base_ms))
    }

    fn monotonic(&self) -> Duration {
        self.started.elapsed()
    }
}
