//! One event in which a store may have forgotten commits, and what is known of its size.

use serde::{Deserialize, Serialize};

use super::roster::roll_call::{Absent, RollCall};
use crate::common::pattern::Pattern;
use crate::engine::defaults::is_default;
use crate::engine::error::{Doubt, LossCause};

/// For this long, a roll call is expected to end by itself, and clients are told to try again.
const ROLL_CALL_MS: u64 = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Loss {
    pub cause: LossCause,
    /// The server that was promoted, or else the id of the store.
    #[serde(rename = "place")]
    pub origin: String,
    /// It rises along the list, so a tag records how far it has got by one such time.
    pub noticed_ms: u64,
    /// When a copy had last been written, if its stamp said so. A promotion has this only if that was so
    /// long ago that no standing skip can be trusted to cover it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub written_ms: Option<u64>,
    /// Only lost commits have shown it, so IDs may have been reserved twice before it was noticed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_late: bool,
    /// How many events this stands for. It is 1, unless older ones were folded into it.
    pub count: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub concerns: Concerns,
    /// The store's `failover_skip` at a promotion. 0 is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub standing: u64,
    pub bound: Bound,
    /// `None` if only an admin can bound it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub roll_call: Option<RollCall>,
}

/// Who must take a loss.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Concerns {
    #[default]
    All,
    /// The store is known to have forgotten no name.
    StoredTags,
    /// Only names can have been forgotten, as by a store that was migrated into this one.
    NewNames,
}

/// How much can have been lost.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    NothingLost,
    /// What admins have said, in order. The loss is *open* until one of these is general.
    Skips(Vec<Skip>),
    /// Nobody can say. This is only for a loss that concerns new names.
    Unknown,
}

/// The word that no tag that matches has lost more than `ids`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Skip {
    pub tags: Pattern,
    pub ids: u64,
    /// All that was lost had been reserved by this time.
    pub at_ms: u64,
}

impl Bound {
    /// That of a loss that nobody has answered.
    pub const OPEN: Self = Self::Skips(Vec::new());
}

impl Skip {
    /// A skip for every name.
    pub fn general(ids: u64, at_ms: u64) -> Self {
        Self { tags: Pattern::any(), ids, at_ms }
    }

    /// Whether it is for every name that has no skip of its own.
    pub fn is_general(&self) -> bool {
        self.tags.is_just("*")
    }
}

impl Loss {
    /// One event that concerns all names.
    pub fn new(cause: LossCause, origin: &str, noticed_ms: u64, bound: Bound) -> Self {
        Self {
            cause,
            origin: origin.into(),
            noticed_ms,
            written_ms: None,
            is_late: false,
            count: 1,
            concerns: Concerns::All,
            standing: 0,
            bound,
            roll_call: None,
        }
    }

    /// The skips that have been given, in order.
    pub fn skips(&self) -> &[Skip] {
        match &self.bound {
            Bound::Skips(skips) => skips,
            Bound::NothingLost | Bound::Unknown => &[],
        }
    }

    /// The skips that apply to a name. One of its own spares it the general ones that came later.
    pub fn skips_for(&self, name: &str) -> Vec<&Skip> {
        let mut found = Vec::<&Skip>::new();
        for skip in self.skips().iter().filter(|skip| skip.tags.matches(name)) {
            if !skip.is_general() || found.iter().all(|earlier| earlier.is_general()) {
                found.push(skip);
            }
        }
        found
    }

    /// Whether it waits for a general skip.
    pub fn is_open(&self) -> bool {
        matches!(&self.bound, Bound::Skips(skips) if !skips.iter().any(Skip::is_general))
    }

    /// Whether it has no skip for this name yet.
    pub fn awaits_skip_for(&self, name: &str) -> bool {
        self.is_open() && self.skips_for(name).is_empty()
    }

    /// Whether only its roll call or a skip can end this name's doubt. Nobody announces a failover, so a
    /// command that names a position may have been sent without a thought of it.
    pub fn awaits_roll_call_for(&self, name: &str) -> bool {
        self.roll_call.is_some() && self.awaits_skip_for(name)
    }

    /// Whether it is a promotion of a server that was in use until shortly before, so that a standing skip
    /// or `trust_failover` can answer for it.
    pub fn is_recent_promotion(&self) -> bool {
        self.cause == LossCause::Promotion && self.written_ms.is_none()
    }

    /// Whether it is a restore or damage that may have cost the store commits.
    pub fn is_repair(&self) -> bool {
        self.cause != LossCause::Promotion && self.bound != Bound::NothingLost
    }

    /// Whether it is open, and the store has no standing skip that lets ordinary tags go on.
    pub fn stops_all_tags(&self) -> bool {
        self.is_open() && !(self.standing > 0 && self.is_recent_promotion())
    }

    /// The doubt of a tag that has no skip for this loss.
    pub fn doubt(&self, now_ms: u64) -> Doubt {
        let Self { cause, noticed_ms, written_ms, is_late, .. } = *self;
        let absent = self.roll_call.as_ref().map(RollCall::names);
        let has_lost_commits = self.roll_call.as_ref().is_some_and(|it| it.has_lost_commits);
        Doubt {
            cause,
            noticed_ms,
            written_ms,
            is_late,
            has_lost_commits,
            absent,
            is_transient: self.has_young_roll_call(now_ms),
            too_large: None,
        }
    }

    /// Whether its roll call has begun so lately that it is expected to end by itself.
    pub(super) fn has_young_roll_call(&self, now_ms: u64) -> bool {
        self.roll_call.is_some()
            && self.is_open()
            && now_ms.abs_diff(self.noticed_ms) < ROLL_CALL_MS
    }

    /// Those who have not answered its roll call.
    pub(super) fn absent(&self) -> &[Absent] {
        self.roll_call.as_ref().map_or(&[], |roll_call| &roll_call.absent)
    }

    /// Whether it is a copy of this store that has no skip at all.
    pub(super) fn is_unanswered_copy(&self) -> bool {
        self.cause == LossCause::Copy && self.concerns == Concerns::All && self.bound == Bound::OPEN
    }

    /// Whether a node may fold it into another. An admin's skip is folded only by a repair, which first
    /// has each tag take it that the sum would use up.
    pub(super) fn folds_by_itself(&self) -> bool {
        self.skips().is_empty() || self.concerns == Concerns::NewNames
    }

    fn has_same_terms(&self, other: &Self) -> bool {
        (self.cause, self.concerns, self.standing) == (other.cause, other.concerns, other.standing)
            && (self.cause == LossCause::Promotion || self.origin == other.origin)
    }

    /// Whether the two could be folded into one.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.has_same_terms(other)
            && std::mem::discriminant(&self.bound) == std::mem::discriminant(&other.bound)
            && self.roll_call.is_some() == other.roll_call.is_some()
    }

    /// Whether this is the same event as `other`, or has taken its place.
    pub(super) fn includes(&self, other: &Self) -> bool {
        if !self.has_same_terms(other) || self.noticed_ms < other.noticed_ms {
            return false;
        }
        if self.noticed_ms == other.noticed_ms {
            return self.origin == other.origin;
        }
        if other.is_unanswered_copy() && self.roll_call.is_none() {
            return true;
        }
        // A roll call may have ended before it was folded.
        self.count > 1 && (self.is_like(other) || (other.is_open() && other.roll_call.is_some()))
    }

    /// Makes this loss stand for an `older` one too. No tag moves less far than by the two.
    pub(super) fn fold_in(&mut self, older: &Self) {
        self.count = self.count.saturating_add(older.count);
        if self.is_open() {
            self.written_ms = older.written_ms.or(self.written_ms);
            if let (Some(own), Some(older)) = (&mut self.roll_call, &older.roll_call) {
                own.fold_in(older);
            }
        }
        let Bound::Skips(skips) = &mut self.bound else { return };
        let older = older.skips();
        // A name may have taken the general skip in one loss, and a later one with a pattern in the other.
        let are_paired = skips.iter().map(|it| &it.tags).eq(older.iter().map(|it| &it.tags))
            && older.iter().position(Skip::is_general) == older.len().checked_sub(1);
        let largest = older.iter().map(|it| it.ids).max().unwrap_or(0);
        for (index, skip) in skips.iter_mut().enumerate() {
            let more = if are_paired { older[index].ids } else { largest };
            skip.ids = skip.ids.saturating_add(more);
        }
    }
}
