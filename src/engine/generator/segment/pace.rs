//! How many IDs a tag's traffic justifies holding. A crash wastes all that is held, so a short
//! burst must not be taken for a steady rate, and a small tag must not be reserved whole.
//!
//! The target is the least of three: the present rate times `reserve_for`, which is what an outage
//! needs, and the bounds that [`TIMES_ISSUED`] and [`PARTS_LEFT`] set.

use std::time::Duration;

use super::rate::Rate;
use crate::engine::definition::SegmentSettings;

/// The target is at most this many times what was issued in the last `reserve_for`. A refill
/// reserves up to twice the target.
const TIMES_ISSUED: u64 = 4;

/// The target is at most one of this many parts of what is left of the tag.
const PARTS_LEFT: u64 = 40;

/// The recent traffic of one tag.
pub struct Pace {
    rate: Rate,
    /// Two earlier samples, the older first. What was issued since the older one stands for the
    /// last `reserve_for`: never more than that, and under steady traffic at least half of it.
    samples: [Sample; 2],
    issued: u64,
    /// How many IDs the store had left when it was last read.
    pub left: u64,
}

#[derive(Clone, Copy)]
struct Sample {
    time: Duration,
    issued: u64,
}

impl Pace {
    /// Until a tag has issued this many IDs, no pace could make its target more than a step.
    pub fn matters_from(settings: &SegmentSettings) -> u64 {
        settings.step / TIMES_ISSUED
    }

    /// Starts measuring a tag that had issued nothing at the monotonic time `since`.
    pub fn starting(since: Duration) -> Self {
        let samples = [Sample { time: since, issued: 0 }; 2];
        Self { rate: Rate::starting(since), samples, issued: 0, left: u64::MAX }
    }

    /// Notes that the tag has issued `issued` IDs in all by `now`.
    pub fn sample(&mut self, issued: u64, now: Duration, reserve_for: Duration) {
        self.rate = self.rate.sample(issued, now);
        self.issued = issued;
        let age = |sample: Sample| now.saturating_sub(sample.time);
        let [older, newer] = self.samples;
        let present = Sample { time: now, issued };
        if age(newer) > reserve_for {
            self.samples = [present; 2];
        } else if age(newer) >= reserve_for / 2 {
            self.samples = [newer, present];
        } else if age(older) > reserve_for {
            self.samples = [newer; 2];
        }
    }

    pub fn per_second(&self) -> f64 {
        self.rate.per_second
    }

    /// How many IDs the ring should hold. It may be less than a step.
    pub fn target(&self, settings: &SegmentSettings) -> u64 {
        let forecast = (self.rate.per_second * settings.reserve_for.as_secs_f64()) as u64;
        let recent = self.issued.saturating_sub(self.samples[0].issued);
        forecast.min(recent.saturating_mul(TIMES_ISSUED)).min(self.left / PARTS_LEFT)
    }
}
