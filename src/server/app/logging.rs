//! Logs on standard error, as text or JSON, with a limit on how often one message repeats.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::callsite::Identifier;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::engine::Clock;

const PERIOD: Duration = Duration::from_secs(600);
const LINES_PER_PERIOD: u64 = 20;

/// The `[log]` section.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    format: Format,
    level: Level,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

impl Log {
    /// Installs the logger for the whole process. Call it only once.
    pub fn start(self, clock: Arc<dyn Clock>) {
        let level = match self.level {
            Level::Error => LevelFilter::ERROR,
            Level::Warn => LevelFilter::WARN,
            Level::Info => LevelFilter::INFO,
            Level::Debug => LevelFilter::DEBUG,
        };
        // A log that can't be written, on a full disk for one, must not stop the server.
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .with_ansi(false)
            .log_internal_errors(false);
        let lines = match self.format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        // Libraries stay silent: at some levels they log queries and credentials.
        let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
        tracing_subscriber::registry()
            .with(lines)
            .with(Throttle { clock, sites: Mutex::default() })
            .with(own)
            .init();
    }
}

/// Drops the lines past [`LINES_PER_PERIOD`]. It counts them by their place in the code, whichever
/// tag or peer they are about.
struct Throttle {
    clock: Arc<dyn Clock>,
    sites: Mutex<HashMap<Identifier, (Duration, u64)>>,
}

impl<S: Subscriber> Layer<S> for Throttle {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let now = self.clock.monotonic();
        let mut sites = self.sites.lock();
        let (since, lines) = sites.entry(event.metadata().callsite()).or_insert((now, 0));
        if now.saturating_sub(*since) >= PERIOD {
            (*since, *lines) = (now, 0);
        }
        *lines += 1;
        *lines <= LINES_PER_PERIOD
    }
}
