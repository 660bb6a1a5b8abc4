//! What the maintenance functions return: facts only, which the caller puts into words.

use std::path::PathBuf;

use crate::engine::definition::TagKind;
use crate::engine::error::Doubt;
use crate::engine::report::NodeReport;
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

/// Who is on a store's roster.
#[derive(Debug)]
pub struct ListedNodes {
    pub store: StoreSummary,
    pub nodes: Vec<NodeReport>,
    pub doubt: Option<Doubt>,
    /// It is read from a host that takes no writes, and that may lack the latest ones.
    pub is_on_read_only_host: bool,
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
    pub moved: usize,
    /// How many more an earlier migration had already taken to a third store.
    pub gone: usize,
    /// Whether the whole source is retired, and not only the tags that moved.
    pub is_whole: bool,
}

/// What a backup holds.
#[derive(Debug)]
pub struct BackedUp {
    /// The store's id.
    pub id: String,
    pub names: u64,
    /// An earlier release can open it, and would not know it for a copy.
    pub has_old_format: bool,
}

/// What a repair did, or would do.
#[derive(Debug)]
pub struct Repaired {
    /// `None` if the store was not damaged.
    pub rebuilt: Option<Rebuilt>,
    pub effects: Effects,
}

/// How a damaged sled store was rebuilt.
#[derive(Debug)]
pub struct Rebuilt {
    /// The directory that holds a copy of the damaged files.
    pub kept: PathBuf,
    /// How many tags could be read.
    pub salvaged: usize,
    /// How many tags are lost. `None` without a witness.
    pub lost: Option<u64>,
    /// The most that any counter can have lost, by the witness and the write-ahead log.
    pub ids: u64,
    /// Whether tags were lost, and the witness shows that no segment tag among them reached `ids`. It
    /// says nothing so simple of members.
    pub lost_tags_are_below_ids: bool,
    /// Whether every tag is halted, because the record of which ones were migrated out is lost.
    pub halted_all: bool,
}

/// What a change to a store's losses does to its tags. Names are in order. A dropped tag counts only if
/// it is in doubt.
#[derive(Debug, Default)]
pub struct Effects {
    /// The tags that go on after it, moved by its skip, which may be 0.
    pub moved: Vec<(String, TagKind)>,
    /// The halted tags among them that it moves far enough to go on.
    pub resumed: Vec<String>,
    /// The snowflake tags and families among them that were unused, and so may have been purged and
    /// replaced since.
    pub maybe_purged: Vec<String>,
    /// How many tags it leaves as they are, and not in doubt.
    pub unmoved: usize,
    pub in_doubt: Vec<(String, Doubt)>,
    /// How many losses put the whole store in doubt, before it and after it.
    pub open_before: usize,
    pub open_after: usize,
    /// The doubt of the first of them, if that has no skip at all.
    pub unanswered: Option<Doubt>,
    pub new_tags: NewTags,
}

/// How a store treats a name that looks new, and that has the default settings and no skip of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NewTags {
    #[default]
    AtStart,
    /// It begins this far above its start.
    Above(u64),
    /// An admin must name its start.
    NeedStart,
}

/// The error of a repair that needs a skip and was given none. The caller says how to give one.
#[derive(Debug, thiserror::Error)]
#[error("the witness is lost or out of date, so nothing shows how far the marks had got")]
pub struct WitnessLost;
