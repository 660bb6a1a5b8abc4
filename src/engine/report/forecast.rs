//! When a tag will end, if its traffic so far can tell.

use std::time::Duration;

use crate::common::meter::Reading;
use crate::engine::tag::Tag;

/// A forecast needs to have followed the tag for this long.
const LEAST_SECONDS: f64 = 3600.0;

/// What can be said of a tag's end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Forecast {
    /// It ends in this many seconds.
    Known(f64),
    /// This node has followed it for less than an hour, or has seen it move only once.
    TooEarly,
    /// No node has been seen to use it.
    Idle,
    /// It has ended, or has no one end, like a family or a tag with a period.
    None,
}

impl Forecast {
    /// The forecast for a counter that has `left` IDs to go. `now` is on the monotonic clock.
    pub(super) fn of_counter(tag: &Tag, left: u64, now: Duration) -> Self {
        let reading = match tag.activity() {
            None => Reading { seconds: now.as_secs_f64(), ..Reading::default() },
            Some(activity) => activity.trend.as_ref().map(|it| it.read(now)).unwrap_or_default(),
        };
        match reading.steady {
            _ if reading.seconds < LEAST_SECONDS => Self::TooEarly,
            Some(steady) if steady > 0.0 => Self::Known(left as f64 / steady),
            _ if reading.rise > 0.0 => Self::TooEarly,
            _ => Self::Idle,
        }
    }

    /// The time until the end, if it is known.
    pub fn seconds(self) -> Option<f64> {
        if let Self::Known(seconds) = self { Some(seconds) } else { None }
    }

    /// The word for it in `TAG INFO` and `/status.json`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Known(_) => "known",
            Self::TooEarly => "too_early",
            Self::Idle => "idle",
            Self::None => "none",
        }
    }
}
