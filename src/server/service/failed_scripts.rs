//! The counters on which a script has just failed to draw.
//!
//! django-redis answers any error of its script with `GET` and then `SET`, and so gives one number to
//! several threads. The script's error must therefore reach that `SET` too.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::server::refusal::Refusal;

/// How long a failure stops `SET`.
const LASTS: Duration = Duration::from_secs(10);

/// The most counters that are remembered. Past it, the older half are forgotten.
const MOST: usize = 8192;

/// Each counter's latest failure, with its time on the monotonic clock.
#[derive(Default)]
pub struct FailedScripts(Mutex<HashMap<String, (Duration, Refusal)>>);

impl FailedScripts {
    /// Records why a script on this counter has failed.
    pub fn note(&self, name: &str, refusal: &Refusal, now: Duration) {
        let mut failures = self.0.lock();
        if failures.len() >= MOST {
            let mut times: Vec<_> = failures.values().map(|(time, _)| *time).collect();
            let median = *times.select_nth_unstable(MOST / 2).1;
            failures.retain(|_, (time, _)| *time > median);
        }
        failures.insert(name.into(), (now, refusal.clone()));
    }

    /// Refuses to set a counter on which a script has just failed.
    pub fn check(&self, name: &str, now: Duration) -> Result<(), Refusal> {
        match self.0.lock().get(name) {
            Some((time, cause)) if now < *time + LASTS => Err(cause.code.because(format!(
                "{}. A script has just failed so, and a SET in its place could repeat an ID; to raise \
                 the counter, use TAG ADVANCE",
                cause.message
            ))),
            _ => Ok(()),
        }
    }
}
