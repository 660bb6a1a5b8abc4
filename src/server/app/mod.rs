//! The `nextid` program: reads the command line and the config file, and runs the command.

mod cli;
mod config;
mod logging;
mod serve;

use std::io::{IsTerminal, Write, stdin, stdout};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cli::{Cli, Command};
use config::Config;
use tokio::runtime::{Builder, Runtime};

use crate::common::panic;
use crate::engine::{Clock, StoreSettings, SystemClock, maintenance};
use crate::server::wording::with_causes;

/// All of the `nextid` program. It is no part of the public API.
pub fn run_program() -> ExitCode {
    panic::abort_on_panic();
    match run(Cli::command()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let error = with_causes(&error);
            match tracing::dispatcher::has_been_set() {
                true => tracing::error!("{error}"),
                false => drop(writeln!(std::io::stderr(), "nextid: {error}")),
            }
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    let (clock, overrides): (Arc<dyn Clock>, _) =
        (Arc::new(SystemClock::new()), command.overrides());
    let config = Config::load(&overrides, &config::environment(), clock.unix_ms())?;
    let report = match command {
        Command::Serve(_) => {
            config.log.start(clock.clone());
            let runtime = runtime(config.threads)?;
            let served = runtime.block_on(serve::serve(config, overrides, clock));
            // A name lookup or a disk that hangs must not keep the process alive.
            runtime.shutdown_background();
            return served;
        }
        Command::Check(_) => {
            let warnings = config.warnings.iter().map(|warning| format!("# warning: {warning}\n"));
            warnings.chain([config.effective.to_string()]).collect()
        }
        Command::Init(target) => {
            runtime(1)?.block_on(maintenance::init(chosen_stores(&config, target)?, clock))?
        }
        Command::Upgrade(target) => {
            // A sled store rises by itself when it needs to, and a running node has it locked.
            let named = target.store.is_some();
            let mut stores = chosen_stores(&config, target)?;
            stores.retain(|store| named || store.location.directory().is_none());
            ensure!(
                !stores.is_empty(),
                "there is no shared store to upgrade; give --store or --config"
            );
            let stores = stores.into_iter().map(|store| maintenance::existing(store, &clock));
            runtime(1)?.block_on(maintenance::upgrade(stores.collect::<Result<_>>()?))?
        }
        Command::Migrate { from, to, tags, stripe, dry_run, yes, .. } => {
            let (from, mut to) = (config.find_store(&from)?, config.find_store(&to)?);
            ensure!(
                !from.location.is_same_store(&to.location),
                "--from and --to are the same store"
            );
            to.stripe = stripe.or(to.stripe);
            let existing = |store: &StoreSettings| maintenance::existing(store.clone(), &clock);
            let plan = || {
                let plan =
                    maintenance::plan(existing(&from)?, existing(&to)?, to.create, tags.clone());
                runtime(1)?.block_on(plan)
            };
            if dry_run {
                plan()? + "\nThis was a dry run, and nothing was changed."
            } else {
                if !yes && stdin().is_terminal() && stdout().is_terminal() {
                    ensure!(confirm(&plan()?)?, "nothing was changed");
                }
                let (from, to) = (existing(&from)?, maintenance::target(to, &clock)?);
                runtime(1)?.block_on(maintenance::migrate(from, to, tags))?
            }
        }
        Command::Repair { target, skip, lost } => {
            let store = chosen_stores(&config, target)?.swap_remove(0);
            match lost {
                Some(id) => runtime(1)?.block_on(maintenance::release_claims(
                    maintenance::existing(store, &clock)?,
                    &id,
                ))?,
                None => runtime(1)?.block_on(maintenance::repair(store, skip, clock))?,
            }
        }
    };
    Ok(writeln!(stdout(), "{}", report.trim_end())?)
}

fn confirm(plan: &str) -> Result<bool> {
    write!(stdout(), "{plan}\nGo ahead? [y/N] ")?;
    stdout().flush()?;
    let answer = stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// The one that `--store` names, or else all of them.
fn chosen_stores(config: &Config, target: cli::Target) -> Result<Vec<StoreSettings>> {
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
