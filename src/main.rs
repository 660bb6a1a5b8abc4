//! nextid hands out unique 64-bit IDs over the Redis protocol. docs/architecture.md is the map.

mod app;
mod atomic;
mod auth;
mod cli;
mod clock;
mod command;
mod config;
mod counter;
mod endpoint;
mod http;
mod ids;
mod logging;
mod maintenance;
mod panic;
mod pattern;
mod pem;
mod refusal;
mod resp;
mod secret;
mod segment;
mod server;
mod service;
#[cfg(test)]
mod simulation;
mod snowflake;
mod stats;
mod store;
mod stripe;
mod tag;
mod tasks;
#[cfg(test)]
mod testing;
mod token;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use cli::{Cli, Command};
use clock::{Clock, SystemClock};
use config::Config;
use tokio::runtime::{Builder, Runtime};

fn main() -> ExitCode {
    panic::abort_on_panic();
    match run(Cli::command()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            match tracing::dispatcher::has_been_set() {
                true => tracing::error!("{error:#}"),
                false => drop(writeln!(std::io::stderr(), "nextid: {error:#}")),
            }
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    let (clock, overrides) = (Arc::new(SystemClock::new()), command.overrides());
    let config = Config::load(&overrides, &config::environment(), clock.unix_ms())?;
    let report = match command {
        Command::Serve(_) => {
            config.log.start(clock.clone());
            let runtime = runtime(config.threads)?;
            let served = runtime.block_on(app::serve(config, overrides, clock));
            // A name lookup or a disk that hangs must not keep the process alive.
            runtime.shutdown_background();
            return served;
        }
        Command::Check(_) => {
            let warnings = config.warnings.iter().map(|warning| format!("# warning: {warning}\n"));
            warnings.chain([config.effective.to_string()]).collect()
        }
        Command::Init(target) => {
            runtime(1)?.block_on(maintenance::init(chosen_stores(&config, target)?))?
        }
        Command::Migrate { from, to, tags, stripe, .. } => {
            let (from, mut to) = (config.find_store(&from)?, config.find_store(&to)?);
            to.stripe = stripe.or(to.stripe);
            runtime(1)?.block_on(maintenance::migrate(from, to, tags))?
        }
        Command::Repair { target, skip } => {
            let store = chosen_stores(&config, target)?.swap_remove(0);
            runtime(1)?.block_on(maintenance::repair(store, skip, clock.unix_ms()))?
        }
    };
    Ok(writeln!(std::io::stdout(), "{}", report.trim_end())?)
}

/// The one that `--store` names, or else all of them.
fn chosen_stores(config: &Config, target: cli::Target) -> Result<Vec<store::Settings>> {
    match target.store {
        Some(store) => Ok(vec![config.find_store(&store)?]),
        None => Ok(config.stores.iter().map(|(settings, _)| settings.clone()).collect()),
    }
}

fn runtime(threads: usize) -> std::io::Result<Runtime> {
    match threads {
        1 => Builder::new_current_thread().enable_all().build(),
        _ => Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
    }
}
