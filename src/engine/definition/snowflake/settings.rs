//! What a snowflake tag is set to, and how far ahead of the clock that lets its marks get.

use super::layout::Layout;
use super::workers::Workers;
use crate::engine::store::Marks;

/// A mark that is further ahead of the clock is *wild*: it comes from a clock that was badly wrong.
const WILD_AHEAD_MS: u64 = 2 * 24 * 3_600_000;

/// What a snowflake tag does when the clock steps back: the `on_rollback` setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RollbackPolicy {
    Continue,
    Wait,
    SpareWorker,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnowflakeSettings {
    pub layout: Layout,
    /// The numbers that this node may take.
    pub workers: Workers,
    /// The lowest position that may still be issued.
    pub floor: u64,
    pub policy: RollbackPolicy,
    pub reserve_for_ms: u64,
    pub max_wait_ms: u64,
    pub max_borrow_ms: u64,
}

impl SnowflakeSettings {
    /// The *slack*: how far ahead of a right clock a crash can leave a mark.
    pub fn slack_ms(&self) -> u64 {
        self.reserve_for_ms + self.max_borrow_ms + self.layout.tick_ms
    }

    /// No window that was reserved by `unix_ms` ends later than this, even one that the store has
    /// forgotten since it held `marks`.
    ///
    /// Under `continue` a node goes on from the floor, or from its number's mark, if that is ahead
    /// of the clock. The end of an ordinary window doesn't count as that, and neither does a wild
    /// mark, whose number nodes leave behind.
    pub fn windows_end_ms(&self, unix_ms: u64, marks: &Marks) -> u64 {
        let ahead = unix_ms + self.reserve_for_ms + self.layout.tick_ms..unix_ms + WILD_AHEAD_MS;
        let marks = marks.values().copied().filter(|mark| ahead.contains(mark));
        let from_ms = marks.fold(self.layout.time_of(self.floor).max(unix_ms), u64::max);
        match self.policy {
            RollbackPolicy::Continue => from_ms.saturating_add(self.slack_ms()),
            _ => unix_ms + self.slack_ms(),
        }
    }
}
