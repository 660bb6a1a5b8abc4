//! When a tag will end, if its traffic so far can tell.

use std::time::Duration;

use crate::common::meter::RateReading;
use crate::engine::tag::Tag;

/// A trend that is this old forecasts however far. A younger one reaches only so many times its own length ahead,
/// which at that age is the thirty days that a warning looks.
const MATURE_SECONDS: f64 = 3600.0;
const TREND_REACH: f64 = 30.0 * 24.0;

/// The last minute's traffic forecasts only an end that is this near, since a batch job would otherwise raise alarms.
const RECENT_REACH_SECONDS: f64 = 3600.0;

/// What can be said of a tag's end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Forecast {
    /// It ends in this many seconds.
    Known(f64),
    /// This node has not followed it for long enough to see that far, or has seen it move only once.
    TooEarly,
    /// No node has been seen to use it.
    Idle,
    /// It has ended, or it is a member or has a period, and won't end within the hour.
    None,
}

impl Forecast {
    /// The forecast for a counter that has `left` IDs to go, and whose last minute on this node was `recent`. `now` is
    /// on the monotonic clock.
    pub(super) fn of_counter(tag: &Tag, left: u64, recent: RateReading, now: Duration) -> Self {
        let trend = match tag.activity() {
            None => RateReading { seconds: now.as_secs_f64(), ..RateReading::default() },
            Some(activity) => activity.trend.as_ref().map(|it| it.read(now)).unwrap_or_default(),
        };
        let is_mature = trend.seconds >= MATURE_SECONDS;
        let by_trend =
            life(left, trend).filter(|life| is_mature || *life < trend.seconds * TREND_REACH);
        let by_recent = Self::of_last_minute(left, recent, None).seconds();
        match by_trend.into_iter().chain(by_recent).reduce(f64::min) {
            Some(life) => Self::Known(life),
            None if is_mature && trend.rise == 0.0 => Self::Idle,
            None => Self::TooEarly,
        }
    }

    /// The forecast for a counter that has no trend: a member, or one whose period ends in so many seconds.
    pub(super) fn of_last_minute(left: u64, recent: RateReading, restarts_in: Option<f64>) -> Self {
        let reach = RECENT_REACH_SECONDS.min(restarts_in.unwrap_or(f64::MAX));
        life(left, recent).filter(|life| *life < reach).map_or(Self::None, Self::Known)
    }

    pub fn seconds(self) -> Option<f64> {
        if let Self::Known(seconds) = self { Some(seconds) } else { None }
    }

    /// The word that clients see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Known(_) => "known",
            Self::TooEarly => "too_early",
            Self::Idle => "idle",
            Self::None => "none",
        }
    }
}

/// How long the IDs last at the reading's steady rate, if it has one.
fn life(left: u64, reading: RateReading) -> Option<f64> {
    reading.steady.filter(|steady| *steady > 0.0).map(|steady| left as f64 / steady)
}
