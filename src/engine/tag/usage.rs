//! What the reports remember of a tag from one look to the next: its marks as they were last read,
//! and how fast it has moved. No ID depends on any of this.

use std::time::Duration;

use smallvec::SmallVec;

use crate::common::meter::{Meter, Reading};
use crate::engine::error::Error;

/// Stands for the mark in a store that has not been read. No real mark is so high.
const UNREAD: u64 = u64::MAX;

/// A stretch of a [`Trend`] is an eighth of all that the trend remembers, within these bounds. So a
/// young trend tells something after an hour, and an old one covers four days.
const SHORTEST_STRETCH: Duration = Duration::from_secs(5 * 60);
const LONGEST_STRETCH: Duration = Duration::from_secs(6 * 3600);

/// The part that every tag has.
#[derive(Default)]
pub struct Usage {
    /// For each store of the route, in its order: the first ID that nobody held there.
    marks: SmallVec<[u64; 1]>,
    /// `None` until some node uses the tag or it is found halted, since most of a million tags are idle.
    pub activity: Option<Box<Activity>>,
}

/// The part that only a tag in use has.
pub struct Activity {
    /// The IDs that this node has issued in the last minute. Each regular review ends a stretch.
    pub issued: Meter<6>,
    /// `None` until the tag's position is known, and for a tag that has no one end.
    pub trend: Option<Trend>,
    /// The halt that the last reading found, with the tag's `SupplyState::epoch` before that reading.
    /// A later epoch means that it may have been lifted.
    pub halt: Option<Box<(u64, Error)>>,
    /// When the log last warned of the tag, on the monotonic clock.
    pub warned: Option<Duration>,
}

/// How the traffic of all nodes has moved a tag's position, over hours and days.
pub struct Trend {
    meter: Meter<16>,
    /// The highest position so far. IDs that a node gives back and another takes count once.
    reached: u64,
    /// How far traffic has moved the position in all.
    moved: u64,
}

impl Usage {
    /// The last mark that was read in the store at this place in the tag's route.
    pub fn mark(&self, place: usize) -> Option<u64> {
        self.marks.get(place).copied().filter(|mark| *mark != UNREAD)
    }

    /// Notes a mark that was just read. It may be lower than the last, if IDs were given back.
    pub fn set_mark(&mut self, place: usize, mark: u64) {
        self.marks.resize(self.marks.len().max(place + 1), UNREAD);
        self.marks[place] = mark;
    }

    /// The tag's activity, which begins at the monotonic time `now` if it has had none.
    pub fn activate(&mut self, now: Duration) -> &mut Activity {
        let issued = Meter::starting(0, now);
        let start = || Activity { issued, trend: None, halt: None, warned: None }.into();
        self.activity.get_or_insert_with(start)
    }
}

impl Trend {
    /// Starts to follow a tag that stands at `position`.
    pub fn starting(position: u64, now: Duration) -> Self {
        Self { meter: Meter::starting(0, now), reached: position, moved: 0 }
    }

    /// Notes that the tag has this floor. An advance or a skip raises it, and that is no traffic.
    pub fn jump_to(&mut self, floor: u64) {
        self.reached = self.reached.max(floor);
    }

    /// Notes that traffic has brought the tag to `position`.
    pub fn move_to(&mut self, position: u64, now: Duration) {
        self.moved += position.saturating_sub(self.reached);
        self.reached = self.reached.max(position);
        let eighth = Duration::from_secs_f64(self.read(now).seconds / 8.0);
        self.meter.sample(self.moved, now, eighth.clamp(SHORTEST_STRETCH, LONGEST_STRETCH));
    }

    /// How far traffic has moved the tag, and how fast.
    pub fn read(&self, now: Duration) -> Reading {
        self.meter.read(self.moved, now)
    }
}
