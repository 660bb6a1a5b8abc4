//! `nextid repair`, on the named store or else on `[store]`.

mod report;

use std::io::{Write, stdout};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use report::{Report, shell_word};

use super::cli::{Repair, StoreFlags};
use super::config::Config;
use super::offline::chosen_stores;
use super::runtime::runtime;
use crate::common::pattern::Pattern;
use crate::engine::maintenance::{self, AskedSkip, WitnessLost};
use crate::engine::{Clock, StoreSettings};

/// Prints what the repair did, and what is still in doubt. A run that is not for some tags only fails if
/// anything is.
pub fn run(config: &Config, flags: Repair, clock: Arc<dyn Clock>) -> Result<()> {
    let Repair { target, skip, tags, lost, dry_run } = flags;
    let store = chosen_stores(config, &target)?.swap_remove(0);
    let mut report = Report::new(command_for(&target, &store), dry_run);
    let tags = tags.unwrap_or_else(Pattern::any);
    let is_narrow = tags != Pattern::any();
    let effects = match lost {
        Some(id) => {
            let release =
                maintenance::release_claims(maintenance::existing(store, &clock)?, &id, dry_run);
            let (count, effects) = runtime(1)?.block_on(release)?;
            report.released(count, &id);
            effects
        }
        None => {
            let location = store.location.clone();
            let skip = skip.map(|ids| AskedSkip { tags, ids });
            let repair = maintenance::repair(store, skip.clone(), dry_run, clock);
            let repaired = runtime(1)?.block_on(repair).map_err(with_advice)?;
            report.repaired(&repaired, skip.as_ref(), &location);
            repaired.effects
        }
    };
    report.doubts(&effects);
    if target.store.is_none() {
        report.other_stores(config.stores.iter().skip(1).map(|(store, _)| &*store.name));
    }
    write!(stdout(), "{}", report.end())?;
    let is_settled = effects.in_doubt.is_empty() && effects.open_after == 0;
    ensure!(
        is_settled || is_narrow,
        "the doubt above {} a skip",
        if dry_run { "would need" } else { "needs" }
    );
    Ok(())
}

/// The start of a command that repairs the same store. A URL is left out, since it may hold a password.
fn command_for(target: &StoreFlags, store: &StoreSettings) -> String {
    let mut command = String::from("nextid repair");
    if let Some(file) = &target.file.config {
        command += &format!(" --config {}", shell_word(&file.to_string_lossy()));
    }
    let Some(given) = &target.store else { return command };
    let given = given.expose();
    let is_name = given == store.name && !given.contains(':');
    if is_name || store.location.directory().is_some() {
        command + " --store " + &shell_word(given)
    } else {
        command + " --store URL"
    }
}

/// Adds what to do to the error of a repair that needs `--skip`. Other errors stay as they are.
fn with_advice(error: anyhow::Error) -> anyhow::Error {
    if !error.is::<WitnessLost>() {
        return error;
    }
    anyhow!(
        "{error}; run this again with --skip N, where N is more than any tag can have moved since \
         these files were last whole, counting reserves, SET and TAG ADVANCE"
    )
}
