//! The header, in which a store records its identity, its primary server and its skips.

use serde::{Deserialize, Serialize};

use super::backend::Head;
use super::random::random_id;
use super::{Error, Result};
use crate::engine::defaults::is_default;
use crate::engine::stripe::Stripe;

/// The version of everything that is stored, in any back end. Nodes of format 1 drop the fields
/// that they don't know, so whatever must be neither dropped nor ignored needs format 2.
pub const FORMAT: u32 = 2;

/// The table in which a MySQL store keeps its segment marks, unless it records another.
pub(super) const LEAF_TABLE: &str = "leaf_alloc";

/// The most names in [`Primary::partners`]. The oldest are dropped first.
const MAX_PARTNERS: usize = 16;

/// What a store records about itself, as one JSON value. On sled it must fit in the witness file,
/// so it holds no list there.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Header {
    format: u32,
    /// A random name, given when the store is created, that tells it from every other store.
    pub id: String,
    pub stripe: Stripe,
    /// `nextid migrate` has moved, or is moving, the whole store elsewhere.
    pub retired: bool,
    /// Counts the runs of `nextid migrate` out of this store, even of the whole store, so that a
    /// repair can tell if the store has lost the record of one.
    pub partial_migrations: u32,
    /// Set once the store may have forgotten a tag. No window of such a tag ends later than this.
    pub forgot_until_ms: Option<u64>,
    /// The database server that nodes last wrote to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub primary: Option<Primary>,
    /// All skips so far. They are recorded only in format 2, as are the fields below.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skips: Skips,
    /// How far tags skip at a failover. It is kept here so that a node whose own settings lack it
    /// applies it too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failover_skip: u64,
    /// When the last failover was noticed. Every window that it lost was reserved before that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failover_ms: u64,
    /// How many IDs a tag that looks new may have used before it was forgotten, here or in a store
    /// that was migrated into this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forgot_ids: u64,
    /// How many failovers may have lost such a tag. A tag with a `failover_skip` of its own skips
    /// that far for each.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forgot_failovers: u32,
    /// Rises before and after each write that changes which names are members. It is odd in
    /// between, and 0 in a store that has never known a family. `catalog/members.rs` has the reasons.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) names: u32,
    /// Nothing bounds how far a forgotten tag had got. Mostly the store was repaired in format 1,
    /// which doesn't record the size of the skip.
    #[serde(default, skip_serializing_if = "is_default")]
    unsized_skip: bool,
    /// The table that takes the place of [`LEAF_TABLE`]. It is set only when a store is created, and
    /// so only in format 2, which the nodes that know no other table refuse.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) table: Option<String>,
}

/// The header's record of the primary server. It lets a node tell that server from a replica or a
/// former primary.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Primary {
    pub server: String,
    /// Rises with each change of server, so that the newest of several hosts' headers is known.
    pub term: u64,
    /// Servers that have been seen to replicate from each other. One may take over from another
    /// without being promoted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partners: Vec<String>,
}

/// Running totals. A *skip* moves every tag forward, past IDs that the store may have forgotten. It
/// is one write to the header, so no node sees it half done. Each tag records the totals that it
/// has taken, and takes the rest before its next reservation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Skips {
    #[serde(skip_serializing_if = "is_default")]
    pub repairs: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub repair_ids: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub failovers: u32,
    /// The sum of the store's `failover_skip` over those failovers.
    #[serde(skip_serializing_if = "is_default")]
    pub failover_ids: u64,
}

/// Tells one state of a store's families from another. It includes the primary's term, because a
/// failover can lose a change and so lead to the same count twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamesVersion {
    count: u32,
    term: u64,
}

impl NamesVersion {
    /// Whether the store has never known a family.
    pub fn is_initial(self) -> bool {
        self.count == 0
    }

    /// Whether some process has begun to change which names are members, and has not finished.
    pub fn is_locked(self) -> bool {
        self.count % 2 == 1
    }
}

impl Header {
    /// The header of a new store, with a random id and the latest format.
    pub fn new(stripe: Stripe) -> Result<Self> {
        Ok(Self {
            format: FORMAT,
            id: random_id()?,
            stripe,
            retired: false,
            partial_migrations: 0,
            forgot_until_ms: None,
            primary: None,
            skips: Skips::default(),
            failover_skip: 0,
            failover_ms: 0,
            forgot_ids: 0,
            forgot_failovers: 0,
            names: 0,
            unsized_skip: false,
            table: None,
        })
    }

    /// Reads a stored header. One that is damaged or has a later format makes the store unusable.
    pub fn parse(text: &str) -> Result<Self> {
        Self::check_format(text)?;
        serde_json::from_str(text).map_err(damaged)
    }

    /// Refuses a stored header of a later format, whatever its other fields are.
    pub(super) fn check_format(text: &str) -> Result<()> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        match serde_json::from_str(text).map_err(damaged)? {
            Version { format: 1..=FORMAT } => Ok(()),
            Version { format } => Err(Error::Unusable(format!(
                "it has format {format} and this nextid reads up to format {FORMAT}; upgrade nextid"
            ))),
        }
    }

    /// The header that a host has answered with. `None` if it has none, or one that can't be read.
    #[cfg(feature = "remote")]
    pub(super) fn in_head(head: &Head) -> Option<Self> {
        Self::parse(head.header.as_deref()?).ok()
    }

    /// The header as it is stored, in JSON.
    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("plain data")
    }

    /// The version of the store's format.
    pub fn format(&self) -> u32 {
        self.format
    }

    /// Whether the store has format 1, so that older nodes may use it and drop fields of format 2.
    pub fn is_format_1(&self) -> bool {
        self.format == 1
    }

    /// The present state of the store's families.
    pub fn names_version(&self) -> NamesVersion {
        NamesVersion { count: self.names, term: self.primary.as_ref().map_or(0, |it| it.term) }
    }

    /// Whether the store has never had a family, nor a claim for one.
    pub fn never_had_families(&self) -> bool {
        self.names_version().is_initial()
    }

    /// Raises the header to the latest format.
    pub fn upgrade(&mut self) {
        (self.unsized_skip, self.format) = (self.has_unsized_skip(), FORMAT);
    }

    /// Whether the store was repaired by a skip that `skips` doesn't count.
    pub fn has_unsized_skip(&self) -> bool {
        self.unsized_skip || (self.is_format_1() && self.forgot_until_ms.is_some())
    }

    /// Records that the skips so far may not cover a tag that the store has forgotten.
    pub fn add_unsized_skip(&mut self) {
        self.unsized_skip = true;
    }

    /// Whether some of `forgot_ids` may be from a failover, and not from this store's repairs.
    pub fn has_skipped_at_failover(&self) -> bool {
        self.forgot_failovers > 0
            && (self.skips.failover_ids > 0 || self.forgot_ids > self.skips.repair_ids)
    }

    /// Records a repair that moves tags by `ids`. With `forgot_until_ms`, whole tags may be lost.
    pub fn add_repair(&mut self, ids: u64, forgot_until_ms: Option<u64>) {
        self.forgot_until_ms = self.forgot_until_ms.max(forgot_until_ms);
        if !self.is_format_1() {
            self.skips.repairs = self.skips.repairs.saturating_add(1);
            self.skips.repair_ids = self.skips.repair_ids.saturating_add(ids);
            self.forgot_ids = self.forgot_ids.saturating_add(forgot_until_ms.map_or(0, |_| ids));
        }
    }

    /// Copies from the `source` of a migration what it records about forgotten tags. A tag that the
    /// source has forgotten would look new in this store too.
    pub fn inherit(&mut self, source: &Self) {
        self.forgot_until_ms = self.forgot_until_ms.max(source.forgot_until_ms);
        if !self.is_format_1() {
            self.unsized_skip |= source.has_unsized_skip();
            // This store may have lost an earlier run of this migration, and with it tags that began
            // above the source's skips. Its own skips then come on top.
            let Skips { repair_ids, failover_ids, failovers, .. } = self.skips;
            if source.forgot_ids > 0 {
                let own_ids = repair_ids.saturating_add(failover_ids);
                self.forgot_ids = self.forgot_ids.max(source.forgot_ids.saturating_add(own_ids));
            }
            if source.forgot_failovers > 0 {
                let both = source.forgot_failovers.saturating_add(failovers);
                self.forgot_failovers = self.forgot_failovers.max(both);
            }
            self.failover_ms = self.failover_ms.max(source.failover_ms);
        }
    }

    /// Records a node's `failover_skip`. Only a node that is `starting` can lower it, and a running
    /// node whose setting is higher raises it again.
    pub(super) fn set_failover_skip(&mut self, skip: u64, starting: bool) {
        if starting || skip > self.failover_skip {
            self.failover_skip = skip;
        }
    }

    /// Records the server that has answered, and counts a failover if it is a new one. `known` is
    /// the header that this process saw last, which a failover may have lost.
    pub(super) fn record_primary(&mut self, head: &Head, known: Option<&Self>, now_ms: u64) {
        let Some(server) = &head.server else { return };
        let seen = known.and_then(|known| known.primary.as_ref());
        let first = || Primary { server: server.clone(), term: 0, partners: Vec::new() };
        let primary = self.primary.get_or_insert_with(|| seen.cloned().unwrap_or_else(first));
        let lost = seen.filter(|seen| {
            seen.term > primary.term || (seen.term == primary.term && seen.server != primary.server)
        });
        let is_failover = primary.server != *server || lost.is_some();
        if is_failover {
            primary.term = lost.map_or(primary.term, |lost| lost.term) + 1;
            primary.server.clone_from(server);
        }
        for partner in head.partners.iter().flat_map(|partner| [server, partner]) {
            if !primary.partners.contains(partner) {
                primary.partners.push(partner.clone());
            }
        }
        primary.partners.drain(..primary.partners.len().saturating_sub(MAX_PARTNERS));
        if is_failover && !self.is_format_1() {
            self.add_failover(known.map(|known| known.skips).unwrap_or_default(), now_ms);
        }
    }

    /// Counts one more failover and its skip. It comes on top of the failovers that this process
    /// has `known`, even if the store has lost their record.
    fn add_failover(&mut self, known: Skips, now_ms: u64) {
        let (old, all) = (self.skips, self.skips.with_failovers_of(known));
        self.skips.failovers = all.failovers.saturating_add(1);
        self.skips.failover_ids = all.failover_ids.saturating_add(self.failover_skip);
        self.forgot_ids =
            self.forgot_ids.saturating_add(self.skips.failover_ids - old.failover_ids);
        self.forgot_failovers =
            self.forgot_failovers.saturating_add(self.skips.failovers - old.failovers);
        self.failover_ms = self.failover_ms.max(now_ms);
    }
}

fn damaged(error: serde_json::Error) -> Error {
    Error::Unusable(format!("its header is damaged: {error}"))
}

impl Skips {
    /// These totals, with those for failovers raised to `other`'s where that has more.
    pub fn with_failovers_of(self, other: Self) -> Self {
        Self {
            failovers: self.failovers.max(other.failovers),
            failover_ids: self.failover_ids.max(other.failover_ids),
            ..self
        }
    }

    /// The skips that came after the totals were `taken`.
    pub fn since(self, taken: Self) -> Self {
        Self {
            repairs: self.repairs.saturating_sub(taken.repairs),
            repair_ids: self.repair_ids.saturating_sub(taken.repair_ids),
            failovers: self.failovers.saturating_sub(taken.failovers),
            failover_ids: self.failover_ids.saturating_sub(taken.failover_ids),
        }
    }
}
