//! The header, in which a store records its identity, its place, its primary server and its losses.
//!
//! It is JSON in every back end, and has one format version for all that is stored. A later format is refused.
//! A new field needs none: give it a default, and if an older node must neither ignore nor drop it, name it in
//! `needs`.

use serde::{Deserialize, Serialize};

use super::backend::Head;
use super::loss::{Bound, Loss};
use super::losses::Losses;
use super::place::{Place, RecordedSignals};
use super::random::random_id;
use super::roster::enrolments::Enrolments;
use super::{Error, Result};
use crate::engine::defaults::is_default;
use crate::engine::error::LossCause;
use crate::engine::old_formats::OldHeader;
use crate::engine::stripe::Stripe;

/// The version of everything that is stored, in any back end.
pub const FORMAT: u32 = 3;

/// The features that this build knows, of those that a header can say that it needs.
const FEATURES: [&str; 0] = [];

/// The table in which a MySQL store keeps its segment marks, unless it records another.
pub(super) const LEAF_TABLE: &str = "leaf_alloc";

/// The most names in [`Primary::partners`]. The oldest are dropped first.
const MAX_PARTNERS: usize = 16;

/// What a store records about itself, as one JSON value.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Header {
    format: u32,
    /// The features that a process must know to use the store.
    #[serde(default, skip_serializing_if = "is_default")]
    needs: Vec<String>,
    /// A random name, given when the store is created, that tells it from every other store.
    pub id: String,
    pub stripe: Stripe,
    /// `nextid migrate` has moved, or is moving, the whole store elsewhere.
    pub retired: bool,
    /// Counts the runs of `nextid migrate` out of this store, even of the whole store, so that a
    /// repair can tell if the store has lost the record of one.
    pub partial_migrations: u32,
    /// The signals of the place where the store was last opened.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) place: RecordedSignals,
    /// The database server that nodes last wrote to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub primary: Option<Primary>,
    /// How far tags skip at a failover. It is kept here so that a node whose own settings lack it
    /// applies it too. Each failover copies it into its loss, so a later value can't undo an earlier skip.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failover_skip: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub losses: Losses,
    #[serde(default, skip_serializing_if = "is_default")]
    pub enrolments: Enrolments,
    /// An entry that was last renewed by this time may have been struck off the roster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) struck_off_ms: u64,
    /// Rises before and after each write that changes which names are members. It is odd in
    /// between, and 0 in a store that has never known a family. `names_lock.rs` writes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) names: u32,
    /// The table that takes the place of [`LEAF_TABLE`]. It is set only when a store is created.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) table: Option<String>,
    /// What an earlier format recorded, for as long as some tags may still have that format.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upgrading: Option<OldHeader>,
}

/// The header's record of the primary server. It lets a node tell that server from a replica or a
/// former primary: that a server answers doesn't show that it has every commit.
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
            needs: Vec::new(),
            id: random_id()?,
            stripe,
            retired: false,
            partial_migrations: 0,
            place: RecordedSignals::new(),
            primary: None,
            failover_skip: 0,
            losses: Losses::default(),
            enrolments: Enrolments::default(),
            struck_off_ms: 0,
            names: 0,
            table: None,
            upgrading: None,
        })
    }

    /// Reads a stored header. One that is damaged or from a later nextid makes the store unusable.
    pub fn parse(text: &str) -> Result<Self> {
        Self::check_format(text)?;
        let mut header: Self = serde_json::from_str(text).map_err(damaged)?;
        if header.has_old_format() {
            let old = OldHeader::parse(text).map_err(damaged)?;
            header.losses = old.losses(&header.id);
            header.upgrading = Some(old);
        }
        Ok(header)
    }

    /// Refuses a stored header from a later nextid, whatever its other fields are.
    pub(super) fn check_format(text: &str) -> Result<()> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
            #[serde(default)]
            needs: Vec<String>,
        }
        let Version { format, needs } = serde_json::from_str(text).map_err(damaged)?;
        if !(1..=FORMAT).contains(&format) {
            return Err(Error::Unusable(format!(
                "it has format {format} and this nextid reads up to format {FORMAT}; upgrade nextid"
            )));
        }
        match needs.iter().find(|need| !FEATURES.contains(&need.as_str())) {
            None => Ok(()),
            Some(need) => Err(Error::Unusable(format!(
                "it needs {need:?}, which this nextid lacks; upgrade nextid"
            ))),
        }
    }

    /// The header that a host has answered with. `None` if it has none, or one that can't be read.
    #[cfg(feature = "remote")]
    pub(super) fn in_head(head: &Head) -> Option<Self> {
        Self::parse(head.header.as_deref()?).ok()
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("plain data")
    }

    pub fn format(&self) -> u32 {
        self.format
    }

    /// Whether the store still has the format of an earlier release, whose nodes may be using it.
    pub fn has_old_format(&self) -> bool {
        self.format < FORMAT
    }

    pub fn names_version(&self) -> NamesVersion {
        NamesVersion { count: self.names, term: self.primary.as_ref().map_or(0, |it| it.term) }
    }

    /// Whether the store has never had a family, nor a claim for one.
    pub fn never_had_families(&self) -> bool {
        self.names_version().is_initial()
    }

    /// Raises the header to the latest format. Once that is written, older nodes write nothing more.
    pub fn begin_upgrade(&mut self) {
        self.format = FORMAT;
    }

    /// Records a node's `failover_skip`. Only a node that is `starting` can lower it, and a running
    /// node whose setting is higher raises it again.
    pub(super) fn set_failover_skip(&mut self, skip: u64, starting: bool) {
        if starting || skip > self.failover_skip {
            self.failover_skip = skip;
        }
    }

    /// Records the place where the store is found, and a loss if it has come there as a copy. Returns
    /// whether it has.
    pub fn record_place(&mut self, place: &Place, now_ms: u64) -> bool {
        let is_copy = place.is_other_than(&self.place);
        if is_copy {
            let copy = Loss::new(LossCause::Copy, &self.id, now_ms, Bound::OPEN);
            self.losses.add_copy(Loss { written_ms: place.written_ms, ..copy });
        }
        place.record(&mut self.place);
        is_copy
    }

    /// Lets the store take the place where it is next opened.
    pub(super) fn forget_place(&mut self) {
        self.place.clear();
    }

    /// Records the server that has answered, and returns whether it is a new one. `known` is the header
    /// that this process saw last, which a failover may have lost.
    pub(super) fn record_primary(&mut self, head: &Head, known: Option<&Self>) -> bool {
        let Some(server) = &head.server else { return false };
        let seen = known.and_then(|known| known.primary.as_ref());
        let first = || Primary { server: server.clone(), term: 0, partners: Vec::new() };
        let primary = self.primary.get_or_insert_with(|| seen.cloned().unwrap_or_else(first));
        let lost = seen.filter(|seen| {
            seen.term > primary.term || (seen.term == primary.term && seen.server != primary.server)
        });
        let is_new = primary.server != *server || lost.is_some();
        if is_new {
            primary.term = lost.map_or(primary.term, |lost| lost.term) + 1;
            primary.server.clone_from(server);
        }
        for partner in head.partners.iter().flat_map(|partner| [server, partner]) {
            if !primary.partners.contains(partner) {
                primary.partners.push(partner.clone());
            }
        }
        primary.partners.drain(..primary.partners.len().saturating_sub(MAX_PARTNERS));
        is_new
    }
}

fn damaged(error: serde_json::Error) -> Error {
    Error::Unusable(format!("its header is damaged: {error}"))
}
