//! Limits how often one message is logged, and says how many lines that and a full queue have dropped.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Subscriber, error, warn};
use tracing_subscriber::layer::{Context, Layer};

use crate::common::statistic::Statistic;
use crate::engine::{Clock, JOURNAL};
use crate::server::log_queue;

const PERIOD: Duration = Duration::from_secs(600);
const LINES_PER_PERIOD: u64 = 20;
const REPORT_EVERY: Duration = Duration::from_secs(10);

/// Drops the lines past [`LINES_PER_PERIOD`], except the journal's. It counts them by their place in the
/// code, whichever tag or peer they are about.
#[derive(Clone)]
pub struct Throttle {
    clock: Arc<dyn Clock>,
    sites: Arc<Mutex<HashMap<Identifier, Site>>>,
    /// How many of the lines that the queue has dropped have been reported.
    reported: Arc<Statistic>,
}

/// The lines from one place in the code.
#[derive(Default)]
struct Site {
    /// When its period began, and how many lines there have been since.
    since: Duration,
    lines: u64,
    /// How many were dropped since the last report, and the message of the first.
    dropped: u64,
    example: String,
}

impl Throttle {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, sites: Arc::default(), reported: Arc::default() }
    }

    /// Logs how many lines of each kind were dropped since the last report, unless that might be dropped too.
    pub fn report(&self) {
        if !log_queue::has_room() {
            return;
        }
        let dropped = log_queue::dropped_lines().saturating_sub(self.reported.get());
        if dropped > 0 {
            self.reported.add(dropped);
            error!(target: JOURNAL, dropped, "the log has dropped lines that it could not write");
        }
        let mut counts = Vec::new();
        for site in self.sites.lock().values_mut() {
            if site.dropped > 0 {
                counts.push((std::mem::take(&mut site.dropped), site.example.clone()));
            }
        }
        for (dropped, like) in counts {
            warn!(target: JOURNAL, dropped, like, "the log has dropped repeated messages");
        }
    }

    /// Reports for ever, every few seconds.
    pub async fn report_regularly(self) {
        loop {
            tokio::time::sleep(REPORT_EVERY).await;
            self.report();
        }
    }
}

impl<S: Subscriber> Layer<S> for Throttle {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        if event.metadata().target() == JOURNAL {
            return true;
        }
        let now = self.clock.monotonic();
        let mut sites = self.sites.lock();
        let site = sites.entry(event.metadata().callsite()).or_default();
        if site.lines == 0 || now.saturating_sub(site.since) >= PERIOD {
            site.since = now;
            site.lines = 0;
        }
        site.lines += 1;
        if site.lines <= LINES_PER_PERIOD {
            return true;
        }
        site.dropped += 1;
        if site.dropped == 1 {
            event.record(&mut |field: &Field, value: &dyn Debug| {
                if field.name() == "message" {
                    site.example = format!("{value:?}");
                }
            });
        }
        false
    }
}
