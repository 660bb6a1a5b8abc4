//! The only reader of system time, so that tests can bend it.

use std::time::{Duration, Instant, SystemTime};

pub trait Clock: Send + Sync {
    /// Wall time in Unix milliseconds. It may step either way.
    fn unix_ms(&self) -> u64;
    /// Time since the clock was made. It never goes back.
    fn monotonic(&self) -> Duration;
}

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

/// The last moment that RFC 3339 and `jiff` can both name, near the end of the year 9999.
pub const END_OF_TIME_MS: u64 = 253_402_207_200_000;

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

pub fn timestamp(unix_ms: u64) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(unix_ms.min(END_OF_TIME_MS) as i64).expect("clamped to range")
}

pub fn rfc3339(unix_ms: u64) -> String {
    format!("{:.3}", timestamp(unix_ms))
}

/// Reads `500ms`, `10s` or `15m`: whole milliseconds, up to a year, so that sums can't overflow.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
    let span = text
        .parse::<jiff::Span>()
        .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    let duration = span
        .and_then(Duration::try_from)
        .map_err(|_| "expected a duration with its unit, such as 500ms, 10s or 15m")?;
    if duration > YEAR || duration.subsec_nanos() % 1_000_000 != 0 {
        return Err("expected whole milliseconds, up to a year".into());
    }
    Ok(duration)
}

pub fn format_duration(duration: Duration) -> String {
    format!("{:#}", jiff::SignedDuration::try_from(duration).unwrap_or(jiff::SignedDuration::MAX))
}

/// A duration in the config file, for `#[serde(with)]`.
pub mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use super::{Duration, format_duration, parse_duration};

    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format_duration(*duration))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        // What is not even a string gets the same hint.
        parse_duration(&String::deserialize(deserializer).unwrap_or_default())
            .map_err(D::Error::custom)
    }
}

/// A clock on tokio's time, which tests pause, with a wall clock that they can step and freeze.
#[cfg(test)]
pub struct TestClock {
    started: tokio::time::Instant,
    /// The wall time when `monotonic` was zero, and the reading while it is frozen.
    wall_ms: parking_lot::Mutex<(i64, Option<u64>)>,
}

#[cfg(test)]
impl TestClock {
    /// 2024-01-01, in range for every preset.
    pub const START_MS: u64 = 1_704_067_200_000;

    pub fn new() -> std::sync::Arc<Self> {
        let wall_ms = (Self::START_MS as i64, None).into();
        Self { started: tokio::time::Instant::now(), wall_ms }.into()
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

#[cfg(test)]
impl Clock for TestClock {
    fn unix_ms(&self) -> u64 {
        let (base_ms, frozen_ms) = *self.wall_ms.lock();
        frozen_ms.unwrap_or(millis(self.monotonic()).saturating_add_signed(base_ms))
    }

    fn monotonic(&self) -> Duration {
        self.started.elapsed()
    }
}
