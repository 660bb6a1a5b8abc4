//! Time. Only this module reads the system's wall clock, behind the [`Clock`] trait, so that tests
//! can control it.

#[cfg(test)]
mod simulated;
mod text;

use std::time::{Duration, Instant, SystemTime};

#[cfg(test)]
pub use simulated::TestClock;
pub use text::{END_OF_TIME_MS, as_text, format_duration, parse_duration, rfc3339, timestamp};

/// A source of wall time and of monotonic time.
pub trait Clock: Send + Sync {
    /// Wall time in Unix milliseconds. It may step either way.
    fn unix_ms(&self) -> u64;
    /// Time since the clock was made. It never goes back.
    fn monotonic(&self) -> Duration;
}

/// The operating system's clocks.
pub struct SystemClock {
    started: Instant,
}

impl SystemClock {
    pub fn new() -> Self {
        Self { started: Instant::now() }
    }
}

impl Clock for SystemClock {
    fn unix_ms(&self) -> u64 {
        millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    fn monotonic(&self) -> Duration {
        self.started.elapsed()
    }
}

/// A duration in whole milliseconds, or `u64::MAX` if it has more.
pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
