//! Logs on standard error, as text or JSON.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::throttle::Throttle;
use crate::engine::{Clock, NOTICE};
use crate::server::log_queue::{self, LineWriter};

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
    /// Installs the logger for the whole process. Call it only once. The caller must have the
    /// returned throttle report what it has dropped.
    pub fn start(self, clock: Arc<dyn Clock>) -> std::io::Result<Throttle> {
        log_queue::start()?;
        let level = match self.level {
            Level::Error => LevelFilter::ERROR,
            Level::Warn => LevelFilter::WARN,
            Level::Info => LevelFilter::INFO,
            Level::Debug => LevelFilter::DEBUG,
        };
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(|| LineWriter)
            .with_target(false)
            .with_ansi(false)
            .log_internal_errors(false);
        let lines = match self.format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        // Libraries stay silent: at some levels they log queries and credentials.
        let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
        let throttle = Throttle::new(clock);
        tracing_subscriber::registry().with(lines).with(throttle.clone()).with(own).init();
        Ok(throttle)
    }
}

/// For a command that has no log: prints the engine's notices on standard error. Call it only once.
pub fn print_notices() {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .without_time()
        .with_target(false)
        .with_ansi(false)
        .log_internal_errors(false);
    let notices = Targets::new().with_target(NOTICE, LevelFilter::WARN);
    tracing_subscriber::registry().with(lines).with(notices).init();
}
