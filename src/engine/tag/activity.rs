//! How fast a tag in use has moved. Only reports need this, and no ID depends on it.

use std::time::Duration;

use crate::common::meter::{RateMeter, RateReading};

/// A stretch of a [`Trend`] is a sixth of all that the trend remembers, within these bounds. So a
/// young trend tells something after an hour, and an old one covers four days.
const SHORTEST_STRETCH: Duration = Duration::from_secs(5 * 60);
const LONGEST_STRETCH: Duration = Duration::from_secs(8 * 3600);

/// The figures of a tag that some node uses.
pub struct Activity {
    /// The IDs that this node has issued in the last minute. Each regular review ends a stretch.
    pub issued: RateMeter<6>,
    /// `None` until the tag's position is known, and for a tag that has no one end.
    pub trend: Option<Trend>,
}

/// How the traffic of all nodes has moved a tag's position, over hours and days.
pub struct Trend {
    meter: RateMeter<12>,
    /// The highest position so far. IDs that a node gives back and another takes count once.
    reached: u64,
}

impl Activity {
    pub fn starting(now: Duration) -> Self {
        Self { issued: RateMeter::starting(0, now), trend: None }
    }
}

impl Trend {
    /// Starts to follow a tag that stands at `position`.
    pub fn starting(position: u64, now: Duration) -> Self {
        Self { meter: RateMeter::starting(position, now), reached: position }
    }

    /// Notes that the tag has this floor. An advance or a skip raises it, and that is no traffic.
    pub fn jump_to(&mut self, floor: u64) {
        self.meter.leave_out(floor.saturating_sub(self.reached));
        self.reached = self.reached.max(floor);
    }

    /// Notes that traffic has brought the tag to `position`.
    pub fn move_to(&mut self, position: u64, now: Duration) {
        self.reached = self.reached.max(position);
        let sixth = Duration::from_secs_f64(self.read(now).seconds / 6.0);
        self.meter.sample(self.reached, now, sixth.clamp(SHORTEST_STRETCH, LONGEST_STRETCH));
    }

    /// How far traffic has moved the tag, and how fast.
    pub fn read(&self, now: Duration) -> RateReading {
        self.meter.read(self.reached, now)
    }
}
