//! The settings of a segment tag.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentSettings {
    /// The lowest ID that may still be issued.
    pub floor: u64,
    pub max: u64,
    pub step: u64,
    pub max_step: u64,
    pub reserve_for: Duration,
}

impl SegmentSettings {
    pub fn limit(&self) -> u64 {
        self.max + 1
    }
}
