//! Moments and durations as people write them.

use std::time::Duration;

/// The last moment that RFC 3339 and `jiff` can both name, near the end of the year 9999.
pub const END_OF_TIME_MS: u64 = 253_402_207_200_000;

/// Converts Unix milliseconds to a `jiff` timestamp, no later than [`END_OF_TIME_MS`].
pub fn timestamp(unix_ms: u64) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(unix_ms.min(END_OF_TIME_MS) as i64).expect("clamped to range")
}

/// Writes Unix milliseconds in the form `2024-01-01T00:00:00.000Z`.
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

/// Writes a duration with its units, such as `500ms` or `1m 30s`.
pub fn format_duration(duration: Duration) -> String {
    format!("{:#}", jiff::SignedDuration::try_from(duration).unwrap_or(jiff::SignedDuration::MAX))
}

/// Serialises a duration as text such as `10s`, for `#[serde(with)]`.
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
