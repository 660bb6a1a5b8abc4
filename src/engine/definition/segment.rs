//! The settings of a segment tag.

use std::time::Duration;

/// How far a segment tag counts, and how much it reserves at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentSettings {
    pub max: u64,
    pub step: u64,
    pub max_step: u64,
    pub reserve_for: Duration,
}

impl SegmentSettings {
    /// One above the highest ID.
    pub fn limit(&self) -> u64 {
        self.max + 1
    }
}
