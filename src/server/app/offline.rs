//! The commands that don't serve: `check`, `init`, `upgrade`, `backup` and `migrate`. Each returns
//! the text to print.

use std::io::{IsTerminal, Write, stdin, stdout};
use std::sync::Arc;

use anyhow::{Result, ensure};
use tracing::warn;

use super::cli::{Backup, Migrate, StoreFlags};
use super::config::Config;
use super::reports;
use super::runtime::runtime;
use crate::engine::{Clock, NOTICE, StoreSettings, maintenance};

/// `nextid check`: the warnings and the effective settings. It touches no store.
pub fn check(config: &Config) -> String {
    let warnings = config.warnings.iter().map(|warning| format!("# warning: {warning}\n"));
    warnings.chain([config.effective.to_string()]).collect()
}

/// `nextid init`: creates the chosen stores, where they don't exist.
pub fn init(config: &Config, target: StoreFlags, clock: Arc<dyn Clock>) -> Result<String> {
    let stores = runtime(1)?.block_on(maintenance::init(chosen_stores(config, &target)?, clock))?;
    Ok(reports::initialized(&stores))
}

/// `nextid upgrade`: raises the named store, or else every shared one, to the latest format.
pub fn upgrade(config: &Config, target: StoreFlags, clock: Arc<dyn Clock>) -> Result<String> {
    // A sled store rises by itself when it is opened, and a running node has it locked.
    let named = target.store.is_some();
    let mut stores = chosen_stores(config, &target)?;
    stores.retain(|store| named || store.is_shared());
    ensure!(!stores.is_empty(), "there is no shared store to upgrade; give --store or --config");
    let stores = stores.into_iter().map(|store| maintenance::existing(store, &clock));
    let stores = runtime(1)?.block_on(maintenance::upgrade(stores.collect::<Result<_>>()?))?;
    Ok(reports::upgraded(&stores))
}

/// `nextid backup`, of the named store or else of `[store]`.
pub fn back_up(config: &Config, flags: Backup) -> Result<String> {
    let stores = chosen_stores(config, &flags.target)?;
    let to = std::path::absolute(flags.to)?;
    let copied = maintenance::back_up(&stores[0], &to)?;
    Ok(reports::backed_up(&copied, &stores, &to))
}

/// `nextid migrate`. On a terminal it shows the plan and asks first, unless `--yes` is given.
pub fn migrate(config: &Config, flags: Migrate, clock: Arc<dyn Clock>) -> Result<String> {
    let Migrate { from, to, tags, stripe, dry_run, yes, .. } = flags;
    let (from, mut to) = (config.find_store(&from)?, config.find_store(&to)?);
    ensure!(!from.location.is_same_store(&to.location), "--from and --to are the same store");
    print_warnings(&from);
    print_warnings(&to);
    to.stripe = stripe.or(to.stripe);
    let existing = |store: &StoreSettings| maintenance::existing(store.clone(), &clock);
    let plan = || {
        let plan = maintenance::plan(existing(&from)?, existing(&to)?, to.create, tags.clone());
        runtime(1)?.block_on(plan).map(|plan| reports::planned(&plan))
    };
    if dry_run {
        return Ok(plan()? + "\nThis was a dry run, and nothing was changed.");
    }
    if !yes && stdin().is_terminal() && stdout().is_terminal() {
        ensure!(confirm(&plan()?)?, "nothing was changed");
    }
    let (from, to) = (existing(&from)?, maintenance::target(to, &clock)?);
    Ok(reports::migrated(&runtime(1)?.block_on(maintenance::migrate(from, to, tags))?))
}

fn confirm(plan: &str) -> Result<bool> {
    write!(stdout(), "{plan}\nGo ahead? [y/N] ")?;
    stdout().flush()?;
    let answer = stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// The store that `--store` names, or else all of them. It prints the warnings about their URLs.
pub fn chosen_stores(config: &Config, target: &StoreFlags) -> Result<Vec<StoreSettings>> {
    let stores = match &target.store {
        Some(store) => vec![config.find_store(store)?],
        None => config.stores.iter().map(|(settings, _)| settings.clone()).collect(),
    };
    stores.iter().for_each(print_warnings);
    Ok(stores)
}

fn print_warnings(store: &StoreSettings) {
    for warning in store.location.warnings() {
        warn!(target: NOTICE, "{warning}");
    }
}
