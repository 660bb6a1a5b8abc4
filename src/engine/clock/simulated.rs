//! A clock on tokio's time, which tests pause, with a wall clock that they can step and freeze.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Clock, millis};

pub struct TestClock {
    started: Instant,
    /// The wall time when `monotonic` was zero, and the reading while it is frozen.
    wall_ms: Mutex<(i64, Option<u64>)>,
}

impl TestClock {
    /// 2024-01-01, in range for every preset.
    pub const START_MS: u64 = 1_704_067_200_000;

    pub fn new() -> Arc<Self> {
        let wall_ms = (Self::START_MS as i64, None).into();
        Self { started: Instant::now(), wall_ms }.into()
    }

    pub fn step(&self, by_ms: i64) {
        self.wall_ms.lock().0 += by_ms;
    }

    pub fn freeze(&self) {
        let now_ms = self.unix_ms();
        self.wall_ms.lock().1 = Some(now_ms);
    }

    /// Thaws it too.
    pub fn set(&self, unix_ms: u64) {
        *self.wall_ms.lock() = (unix_ms as i64 - millis(self.monotonic()) as i64, None);
    }
}

impl Clock for TestClock {
    fn unix_ms(&self) -> u64 {
        let (base_ms, frozen_ms) = *self.wall_ms.lock();
        frozen_ms.unwrap_or(millis(self.monotonic()).saturating_add_signed(base_ms))
    }

    fn monotonic(&self) -> Duration {
        self.started.elapsed()
    }
}
