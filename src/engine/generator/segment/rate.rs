//! The present rate of a tag's draws, which sizes its reserve.

use std::time::Duration;

/// Events a second, from a running count that is sampled at uneven times. It follows a change
/// within about a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate {
    pub per_second: f64,
    count: u64,
    sampled: Duration,
}

impl Rate {
    /// A rate of zero, for a count that is zero at the monotonic time `now`.
    pub fn starting(now: Duration) -> Self {
        Self { sampled: now, ..Self::default() }
    }

    /// Returns the rate after the running count was seen to be `count` at `now`.
    #[must_use]
    pub fn sample(self, count: u64, now: Duration) -> Self {
        let seconds = now.saturating_sub(self.sampled).as_secs_f64().max(1e-9);
        let recent = count.saturating_sub(self.count) as f64 / seconds;
        let weight = -(-seconds).exp_m1();
        let per_second = self.per_second + (recent - self.per_second) * weight;
        Self { per_second, count: count.max(self.count), sampled: now }
    }
}
