//! What the offline commands print: the outcomes of the engine's maintenance, put into words.

use anyhow::anyhow;

use crate::engine::maintenance::{
    Initialized, Migrated, MigrationPlan, NewTags, Rebuilt, Released, Repaired, Skipped,
    TargetState, Upgraded, UsedUp, WitnessLost,
};
use crate::engine::rfc3339;

/// How many names a plan shows.
const NAMES_SHOWN: usize = 10;

const HALTED_NOTE: &str = "Some tags were migrated out of this store, and the record of which is lost, so all are \
    halted. Resume with TAG ADVANCE only those that still belong here.\n";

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
    let line = |Upgraded { location, format, was_older }: &Upgraded| {
        let state = match was_older {
            true => format!("now has format {format}. Older nodes refuse it, and reserve no more"),
            false => format!("already has format {format}"),
        };
        format!("The store at {location} {state}.\n")
    };
    stores.iter().map(line).collect()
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
    shown.extend((tags.len() > NAMES_SHOWN).then(|| "…".into()));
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
        "Moved {moved} tags from {} to {} (id {}, stripe {}).{left}\n\
         {retired} retired: point the nodes at the new store.",
        source.location, target.location, target.id, target.stripe
    )
}

/// The report of `nextid repair`.
pub fn repaired(outcome: &Repaired) -> String {
    match outcome {
        Repaired::Rebuilt(outcome) => rebuilt(outcome),
        Repaired::Skipped(outcome) => skipped(outcome),
        Repaired::Undamaged(location) => format!(
            "The store at {location} is not damaged, and nothing was changed.\n\
             If it is a restored backup, run this again with --skip N."
        ),
    }
}

/// Adds what to do to the error of a repair that needs `--skip`. Other errors stay as they are.
pub fn repair_failure(error: anyhow::Error) -> anyhow::Error {
    if !error.is::<WitnessLost>() {
        return error;
    }
    anyhow!(
        "{error}; run this again with --skip N, where N is more than any tag can have moved since \
         these files were last whole, counting reserves, SET and TAG ADVANCE"
    )
}

/// The report of `nextid repair --skip` on a store that is not damaged.
pub fn skipped(Skipped { count, ids, used_up, new_tags, maybe_purged }: &Skipped) -> String {
    let (used_up, new_tags) = (exhausted(used_up), creation_note(*new_tags));
    let unused = |name| {
        format!(
            "The tag {name:?} is unused in this copy. If it was purged since, its old settings are \
             back and could repeat IDs: TAG DROP it before clients return.\n"
        )
    };
    let unused: String = maybe_purged.iter().map(unused).collect();
    format!(
        "Moved {count} tags forward: segment tags and members by {ids}, and snowflake tags to a full window \
         past now.\n{used_up}{unused}{new_tags}"
    )
}

/// The report of `nextid repair --lost`.
pub fn released(Released { count, lost }: &Released) -> String {
    format!(
        "Released {count} names that lived in the store {lost}. To use one again, restart the \
         nodes, and TAG CREATE it with a start above every ID that it ever issued."
    )
}

fn creation_note(new_tags: NewTags) -> String {
    let rule = match new_tags {
        NewTags::Above(ids) => format!(
            "begins {ids} above its start, unless an admin names the start with TAG CREATE or SET"
        ),
        NewTags::NeedStart => {
            "is made only by an admin, with TAG CREATE and an explicit start, or with SET".into()
        }
    };
    format!("A forgotten tag would look new, so from now on a new tag in this store {rule}.")
}

fn exhausted(tags: &[(String, UsedUp)]) -> String {
    let line = |(name, what): &(String, UsedUp)| match what {
        UsedUp::Range => format!("The tag {name:?} is now past its max, and gives EXHAUSTED.\n"),
        UsedUp::Period => format!(
            "The tag {name:?} has no IDs left in this period, and gives EXHAUSTED until the next, or \
             until you TAG ADVANCE it there.\n"
        ),
    };
    tags.iter().map(line).collect()
}

fn rebuilt(outcome: &Rebuilt) -> String {
    let Rebuilt { kept, salvaged, lost, ids, .. } = outcome;
    let windows = match outcome.window_end_ms {
        0 => String::new(),
        end_ms => format!(", and every snowflake tag to {} or later", rfc3339(end_ms)),
    };
    let mut report = format!(
        "Kept the damaged files in {}.\nSalvaged {salvaged} tags and lost {lost}.\n",
        kept.display()
    );
    report += &format!("Moved every segment tag and member forward by {ids}{windows}.\n");
    if outcome.lost_tags_are_below_ids {
        report += &format!("No lost segment tag had issued an ID as high as {ids}.\n");
    }
    report += &exhausted(&outcome.used_up);
    report += "The last changes to settings, and the last drops, may be lost: check TAG INFO.\n";
    let halted = if outcome.halted_all { HALTED_NOTE } else { "" };
    report + halted + &outcome.new_tags.map(creation_note).unwrap_or_default()
}
