//! Counts a script's work, in *steps*: one of Lua's instructions, or as much of a library function.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use super::input::Allowance;

/// The steps of [`Allowance::Full`], which take a few milliseconds.
pub const MOST_STEPS: u32 = 1_000_000;
/// Its time. Only operators on very long strings take so long in so few steps.
pub const MOST_TIME: Duration = Duration::from_millis(100);

const QUICK_STEPS: u32 = 20_000;
const QUICK_TIME: Duration = Duration::from_millis(1);

/// Lua matches a pattern by recursion, so its length is limited too.
const MOST_PATTERN_BYTES: usize = 256;

/// What is left to the script that is running on this thread.
pub struct StepMeter {
    steps: Cell<f64>,
    time: Cell<Duration>,
    /// The time counts from the first check, which saves a short script a reading of the clock.
    first_check: Cell<Option<Instant>>,
    state: Cell<RunState>,
    /// The source of random numbers, and how many it has given.
    random: RefCell<(RandomState, u64)>,
}

/// Whether a script may go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunState {
    Running,
    Spent,
    Stopped,
}

impl StepMeter {
    /// A meter that allows nothing until it is started.
    pub fn new() -> Self {
        Self {
            steps: Cell::default(),
            time: Cell::default(),
            first_check: Cell::default(),
            state: RunState::Stopped.into(),
            random: RefCell::default(),
        }
    }

    /// Begins to count for a script.
    pub fn start(&self, allowance: Allowance, random: &RandomState) {
        let (steps, time) = match allowance {
            Allowance::Quick => (QUICK_STEPS, QUICK_TIME),
            Allowance::Full => (MOST_STEPS, MOST_TIME),
        };
        self.steps.set(steps.into());
        self.time.set(time);
        self.first_check.set(None);
        self.state.set(RunState::Running);
        self.random.replace((random.clone(), 0));
    }

    /// Counts steps, before they are taken. Once it has failed, it fails each time.
    pub fn spend(&self, steps: f64) -> mlua::Result<()> {
        let left = self.steps.get() - steps.abs();
        self.steps.set(left);
        let now = Instant::now();
        let first_check = self.first_check.get().unwrap_or(now);
        self.first_check.set(Some(first_check));
        let is_spent = left < 0.0 || left.is_nan() || now - first_check > self.time.get();
        if is_spent && self.state.get() == RunState::Running {
            self.state.set(RunState::Spent);
        }
        self.check()
    }

    /// Fails if the script may not go on.
    pub fn check(&self) -> mlua::Result<()> {
        match self.state.get() {
            RunState::Running => Ok(()),
            RunState::Spent | RunState::Stopped => Err(stopped()),
        }
    }

    /// Stops the script, whatever it has left. Returns the error to raise in it.
    pub fn stop(&self) -> mlua::Error {
        self.state.set(RunState::Stopped);
        stopped()
    }

    pub fn state(&self) -> RunState {
        self.state.get()
    }

    /// The script's next random number, from 0 to below 1.
    pub fn random(&self) -> f64 {
        let (source, count) = &mut *self.random.borrow_mut();
        *count += 1;
        (source.hash_one(*count) >> 11) as f64 / (1u64 << 53) as f64
    }
}

fn stopped() -> mlua::Error {
    mlua::Error::runtime("the script is stopped")
}

/// The most steps that matching this pattern can take on a string of `length` bytes. Lua can't be stopped
/// in the middle of a match, and each repetition in a pattern multiplies the ways that it tries.
pub fn steps_to_match(length: f64, pattern: &[u8]) -> f64 {
    if pattern.len() > MOST_PATTERN_BYTES {
        return f64::INFINITY;
    }
    // One more choice is where the match starts.
    let choices = repetitions(pattern) + u32::from(!pattern.starts_with(b"^"));
    let ways = (1..=choices).fold(1.0, |ways, n| ways * (length + f64::from(n)) / f64::from(n));
    ways * (1.0 + pattern.len() as f64 / 8.0) / 8.0
}

/// How many parts of the pattern can match strings of different lengths.
fn repetitions(pattern: &[u8]) -> u32 {
    let (mut bytes, mut count) = (pattern.iter().peekable(), 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'*' | b'+' | b'-' | b'?' => count += 1,
            b'%' => match bytes.next() {
                Some(b'b') => {
                    count += 1;
                    bytes.nth(1);
                }
                Some(b'1'..=b'9') => count += 1,
                _ => {}
            },
            // As in Lua, a set's first member may be a `]`.
            b'[' => {
                bytes.next_if_eq(&&b'^');
                while let Some(member) = bytes.next() {
                    if *member == b'%' {
                        bytes.next();
                    }
                    if bytes.next_if_eq(&&b']').is_some() {
                        break;
                    }
                }
            }
            _ => {}
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_repeats_counts_in_a_pattern() {
        let cases = [
            ("order", 0),
            ("^(%a+):(%d+)$", 2),
            ("%d%-%d%*", 0),
            ("[a-z0-9+]", 0),
            ("[]-]*a-", 2),
            ("[^]*]?", 1),
            ("[%]*]+", 1),
            ("%b[(.*", 2),
            ("(.)%1", 1),
            ("[", 0),
        ];
        for (pattern, count) in cases {
            assert_eq!(repetitions(pattern.as_bytes()), count, "{pattern}");
        }
    }
}
