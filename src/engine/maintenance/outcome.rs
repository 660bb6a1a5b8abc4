//! What the maintenance functions return: facts only, which the caller puts into words.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::engine::store::{Header, Location, Store};
use crate::engine::stripe::Stripe;

/// Where a store is, and which store it is.
#[derive(Debug)]
pub struct StoreSummary {
    pub location: Location,
    pub id: String,
    pub stripe: Stripe,
}

impl StoreSummary {
    /// Summarises a store whose header is `header`.
    pub(super) fn of(store: &Store, header: &Header) -> Self {
        let location = store.settings().location.clone();
        Self { location, id: header.id.clone(), stripe: header.stripe }
    }
}

/// What `init` did to one store.
#[derive(Debug)]
pub struct Initialized {
    pub store: StoreSummary,
    /// Whether the store was there before.
    pub existed: bool,
    /// Why a node would have refused to create the store, such as a host that didn't answer.
    pub doubt: Option<String>,
}

/// What `upgrade` did to one store.
#[derive(Debug)]
pub struct Upgraded {
    pub location: Location,
    /// The format that the store has afterwards.
    pub format: u32,
    /// Whether it had an earlier format before.
    pub was_older: bool,
}

/// What a migration would do.
#[derive(Debug)]
pub struct MigrationPlan {
    pub source: StoreSummary,
    /// The target. Its id means nothing if it is [`TargetState::Missing`].
    pub target: StoreSummary,
    pub target_state: TargetState,
    /// The tags that would move, in order.
    pub tags: Vec<String>,
    /// Whether the whole source would retire, and not only these tags.
    pub is_whole: bool,
}

/// The state of a migration's target beforehand.
#[derive(Debug)]
pub enum TargetState {
    /// It doesn't exist, and the migration creates it.
    Missing,
    /// An earlier migration retired it, and this one puts it back in use.
    Retired,
    InUse,
}

/// What a migration did.
#[derive(Debug)]
pub struct Migrated {
    pub source: StoreSummary,
    pub target: StoreSummary,
    /// How many tags moved.
    pub moved: usize,
    /// How many more an earlier migration had already taken to a third store.
    pub gone: usize,
    /// Whether the whole source is retired, and not only the tags that moved.
    pub is_whole: bool,
}

/// What a repair did.
#[derive(Debug)]
pub enum Repaired {
    /// The store was damaged, and was rebuilt from what could be read.
    Rebuilt(Rebuilt),
    /// The store was whole, and its tags were moved forward as asked.
    Skipped(Skipped),
    /// The store was whole and no skip was asked for, so nothing was changed.
    Undamaged(Location),
}

/// How a damaged sled store was rebuilt.
#[derive(Debug)]
pub struct Rebuilt {
    /// The directory that holds a copy of the damaged files.
    pub kept: PathBuf,
    /// How many tags could be read.
    pub salvaged: usize,
    /// How many tags are known to be lost.
    pub lost: u64,
    /// How far every segment tag moved forward.
    pub ids: u64,
    /// The time that every snowflake tag moved to at least, or 0 if no window is known of.
    pub window_end_ms: u64,
    /// Whether tags were lost, and the witness shows that no segment tag among them reached `ids`. It
    /// says nothing so simple of members.
    pub lost_tags_are_below_ids: bool,
    /// Whether every tag is halted, because the record of which ones were migrated out is lost.
    pub halted_all: bool,
    /// What becomes of a name that the store lacks, if this repair may have lost tags.
    pub new_tags: Option<NewTags>,
    /// The tags that are left without IDs, in order.
    pub used_up: Vec<(String, UsedUp)>,
}

/// How the tags of a restored store were moved forward.
#[derive(Debug)]
pub struct Skipped {
    /// How many tags moved.
    pub count: usize,
    /// How far each segment tag moved.
    pub ids: u64,
    /// The tags that are left without IDs, in order.
    pub used_up: Vec<(String, UsedUp)>,
    pub new_tags: NewTags,
    /// The snowflake tags and families that were unused, and so may have been purged and replaced since.
    pub maybe_purged: BTreeSet<String>,
}

/// How a store that may have forgotten tags treats a name that looks new.
#[derive(Clone, Copy, Debug)]
pub enum NewTags {
    /// It begins this far above its start.
    Above(u64),
    /// An admin must name its start.
    NeedStart,
}

impl NewTags {
    /// The rule in the store that has this header.
    pub(super) fn in_store(header: &Header) -> Self {
        if header.has_unsized_skip() { Self::NeedStart } else { Self::Above(header.forgot_ids) }
    }
}

/// What a repair has moved a tag past the end of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UsedUp {
    /// All its IDs up to `max`.
    Range,
    /// The present period. It goes on in the next.
    Period,
}

/// The names that were freed from a store that is gone.
#[derive(Debug)]
pub struct Released {
    pub count: usize,
    /// The id of the store that is gone.
    pub lost: String,
}

/// The error of a repair that needs a skip and was given none. The caller says how to give one.
#[derive(Debug, thiserror::Error)]
#[error("the witness is lost or out of date, so nothing shows how far the marks had got")]
pub struct WitnessLost;
