//! Measures how fast a count rises, in a way that can tell one burst from steady traffic.

use std::time::Duration;

use half::bf16;

/// A steady rate needs at least this much time besides the busiest part.
const LEAST_STEADY_SECONDS: f64 = 5.0;

/// How much a running count rose in each of the last `N` stretches of time.
#[derive(Clone, Copy)]
pub struct RateMeter<const N: usize> {
    /// The latest comes first. Those that have not been filled yet have no length.
    stretches: [Stretch; N],
    /// When the present stretch began, on the monotonic clock, and the count at that time.
    since_ms: u64,
    count: u64,
}

/// Each of a million tags may have some, so it is small, and may be off by one part in 256.
#[derive(Clone, Copy, Default)]
struct Stretch {
    seconds: bf16,
    rise: bf16,
}

/// What a [`RateMeter`] shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateReading {
    /// How far back the meter remembers.
    pub seconds: f64,
    /// How much the count rose in that time.
    pub rise: f64,
    /// The rise a second, without the two neighbouring stretches in which it rose most. One burst
    /// lies within those, wherever it begins. `None` while there is too little time besides them.
    pub steady: Option<f64>,
}

impl<const N: usize> RateMeter<N> {
    /// Starts to measure a count that stands at `count` at the time `now`.
    pub fn starting(count: u64, now: Duration) -> Self {
        Self { stretches: [Stretch::default(); N], since_ms: now.as_millis() as u64, count }
    }

    /// Ends the present stretch if it has lasted for `length`, and forgets the oldest one.
    pub fn sample(&mut self, count: u64, now: Duration, length: Duration) {
        if self.present_length(now) >= length {
            self.stretches.rotate_right(1);
            self.stretches[0] = self.present(count, now);
            self.since_ms = now.as_millis() as u64;
            self.count = count;
        }
    }

    /// Leaves a jump of the count out of the figures.
    pub fn leave_out(&mut self, jump: u64) {
        self.count += jump;
    }

    /// The figures up to `now`, when the count stands at `count`.
    pub fn read(&self, count: u64, now: Duration) -> RateReading {
        let present = self.present(count, now);
        let stretch = |at: usize| if at == 0 { present } else { self.stretches[at - 1] };
        let pair = |at: &usize| stretch(*at).rise.to_f32() + stretch(at + 1).rise.to_f32();
        let busiest = (0..N).max_by(|a, b| pair(a).total_cmp(&pair(b))).unwrap_or(0);
        let (seconds, rise) = sum((0..=N).map(stretch));
        let (other_seconds, other_rise) = sum((0..busiest).chain(busiest + 2..=N).map(stretch));
        let steady = (other_seconds >= LEAST_STEADY_SECONDS).then(|| other_rise / other_seconds);
        RateReading { seconds, rise, steady }
    }

    fn present(&self, count: u64, now: Duration) -> Stretch {
        Stretch {
            seconds: bf16::from_f32(self.present_length(now).as_secs_f32()),
            rise: bf16::from_f32(count.saturating_sub(self.count) as f32),
        }
    }

    fn present_length(&self, now: Duration) -> Duration {
        now.saturating_sub(Duration::from_millis(self.since_ms))
    }
}

/// The length of these stretches together, and the rise in them.
fn sum(stretches: impl Iterator<Item = Stretch>) -> (f64, f64) {
    let (mut seconds, mut rise) = (0.0, 0.0);
    for stretch in stretches {
        seconds += f64::from(stretch.seconds);
        rise += f64::from(stretch.rise);
    }
    (seconds, rise)
}
