//! What the offline commands print: the outcomes of the engine's maintenance, put into words.

use std::path::Path;

use super::table::count;
use crate::engine::StoreSettings;
use crate::engine::maintenance::{
    BackedUp, Initialized, Migrated, MigrationPlan, TargetState, Upgraded,
};

/// How many names a plan shows.
const NAMES_SHOWN: usize = 10;

/// The report of `nextid init`.
pub fn initialized(stores: &[Initialized]) -> String {
    let mut report = String::new();
    for Initialized { store, existed, doubt } in stores {
        let state = if *existed { "exists already" } else { "was created" };
        report += &format!(
            "The store at {} {state}: id {}, stripe {}.\n",
            store.location, store.id, store.stripe
        );
        if let Some(doubt) = doubt {
            report +=
                &format!("Make sure that it is the only one. A node would have said: {doubt}\n");
        }
    }
    report
        + "Put each id in its store's section of the config file, and nodes refuse any other store."
}

/// The report of `nextid upgrade`.
pub fn upgraded(stores: &[Upgraded]) -> String {
    let mut report = String::new();
    for Upgraded { location, format, was_older } in stores {
        let state = if *was_older {
            format!("now has format {format}. Older nodes refuse it, and reserve no more")
        } else {
            format!("already has format {format}")
        };
        report += &format!("The store at {location} {state}.\n");
    }
    report
}

/// The report of `nextid backup`, which has copied the first of the `stores`.
pub fn backed_up(copied: &BackedUp, stores: &[StoreSettings], to: &Path) -> String {
    let BackedUp { id, names, has_old_format } = copied;
    let mut report = format!(
        "Copied the store at {} (id {id}, names {names}) to {}.\n\
         Wherever this release starts the copy, it issues nothing until `nextid repair --skip`.\n",
        stores[0].location,
        to.display()
    );
    if *has_old_format {
        report +=
            "An earlier release would serve it at once, so for that one give the skip first.\n";
    }
    for StoreSettings { name, .. } in &stores[1..] {
        report += &format!("The store '{name}' was left out, and needs a backup of its own.\n");
    }
    report
}

/// The plan that `nextid migrate` shows before it asks, and for `--dry-run`.
pub fn planned(plan: &MigrationPlan) -> String {
    let MigrationPlan { source, target, target_state, tags, is_whole } = plan;
    let state = match target_state {
        TargetState::Missing => "DOES NOT EXIST, and will be created".into(),
        TargetState::Retired => format!("id {}, retired, and will be in use again", target.id),
        TargetState::InUse => format!("id {}", target.id),
    };
    let mut shown: Vec<_> = tags.iter().take(NAMES_SHOWN).map(|name| format!("{name:?}")).collect();
    if tags.len() > NAMES_SHOWN {
        shown.push("…".into());
    }
    let retired = if *is_whole { "the whole source" } else { "these tags" };
    format!(
        "From: {} (id {}, stripe {})\nTo:   {} ({state}, stripe {})\nTags: {} ({})\n\
         This retires {retired}: nodes on it will stop once their reserves are used up.",
        source.location,
        source.id,
        source.stripe,
        target.location,
        target.stripe,
        tags.len(),
        shown.join(", "),
    )
}

/// The report of `nextid migrate`.
pub fn migrated(outcome: &Migrated) -> String {
    let Migrated { source, target, moved, gone, is_whole } = outcome;
    let retired = if *is_whole { "The whole source is" } else { "They are" };
    let left = match gone {
        0 => String::new(),
        _ => format!(" {gone} more already live in another store."),
    };
    format!(
        "Moved {} from {} to {} (id {}, stripe {}).{left}\n\
         {retired} retired: point the nodes at the new store.",
        count(*moved, "tag", "tags"),
        source.location,
        target.location,
        target.id,
        target.stripe
    )
}
