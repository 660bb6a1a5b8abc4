//! The fields that a tag of formats 1 and 2 had in the place of its stage and its record of losses.

use serde::Deserialize;

use super::header::{OldHeader, SkipTotals};
use crate::engine::definition::{
    Definition, Halt, Stage, StageEvent, StoreId, Taker, UNKNOWN_STORE, largest_usable_skip,
};
use crate::engine::error::{Error, HaltCause};
use crate::engine::store::LoadedTag;

/// Format 1 has only the first four of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct OldTag {
    migrated: bool,
    halted_below: Option<u64>,
    may_have_moved: bool,
    moved_to: Vec<StoreId>,
    mark_lost: bool,
    closed: Closed,
    /// The header's `forgot_until_ms` when a migration closed the tag.
    closed_after_repair: Option<u64>,
    /// The header's totals that the floor includes.
    skipped: SkipTotals,
}

/// Why the tag is not open, if `moved_to` names any store or it was purged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Closed {
    #[default]
    Moved,
    Arriving,
    Claimed,
    Orphaned,
    Purged,
}

impl OldTag {
    pub fn parse(text: &str) -> Result<Self, Error> {
        serde_json::from_str(text).map_err(Error::unreadable)
    }

    /// The tag's stage. This also completes the definition that was read from the same JSON.
    pub fn stage(&self, definition: &mut Definition) -> Stage {
        if self.migrated && definition.came_from.is_empty() {
            definition.came_from.insert(UNKNOWN_STORE.into());
        }
        let cause = match (self.mark_lost, self.may_have_moved) {
            (true, _) => HaltCause::MarkLost,
            (_, true) => HaltCause::MayHaveMoved,
            _ => HaltCause::Rewound,
        };
        let halt = self.halted_below.map(|below| Halt { below, cause });
        let mut others = self.moved_to.clone();
        match (self.closed, halt) {
            (Closed::Purged, _) => Stage::Purged,
            (_, Some(halt)) if others.is_empty() => Stage::Halted(halt),
            _ if others.is_empty() && definition.dropped => Stage::Dropped,
            _ if others.is_empty() => Stage::Live,
            (Closed::Moved, _) => Stage::Moved { to: others, halt },
            (Closed::Arriving, _) => Stage::Arriving { from: others.remove(0), halt },
            (Closed::Claimed, _) => Stage::Claimed(others),
            (Closed::Orphaned, _) => Stage::Orphaned(others),
        }
    }

    /// Moves the tag from `position` by the skips that it owes, and returns its stage afterwards.
    ///
    /// Returns `None` if it owes some and can't take them now. A tag that a migration has closed must
    /// count them from the marks that it has when it is opened.
    pub fn settle(
        &self,
        definition: &mut Definition,
        stage: &Stage,
        position: u64,
        header: &OldHeader,
        at: &LoadedTag,
    ) -> Option<Stage> {
        let repairs = header.skips.repairs.saturating_sub(self.skipped.repairs);
        let failovers = header.skips.failovers.saturating_sub(self.skipped.failovers);
        let owes_nothing = repairs == 0 && failovers == 0;
        if !stage.is_open() {
            let was_repaired =
                header.has_unsized_skip() && header.forgot_until_ms > self.closed_after_repair;
            if !owes_nothing || was_repaired {
                return None;
            }
        }
        if owes_nothing {
            return Some(stage.clone());
        }
        let settings = definition.resolve(at.shared).ok()?;
        let taker = Taker::of(at, &settings);
        let failover_ids = self.failover_ids(&taker, position, failovers.into(), header);
        let repair_ids = header.skips.repair_ids.saturating_sub(self.skipped.repair_ids);
        let at_ms = header.failover_ms.max(header.forgot_until_ms.unwrap_or(0));
        let floor = match settings.snowflake() {
            None => taker.skip(position, repair_ids.saturating_add(failover_ids), at_ms),
            Some(_) if repairs == 0 && failover_ids == 0 => position,
            Some(_) => {
                (0..repairs + failovers).fold(position, |floor, _| taker.skip(floor, 0, at_ms))
            }
        };
        definition.unused = false;
        if floor > position && settings.calendar.is_none() && !taker.has_ids_from(floor) {
            let halt = Halt { below: position, cause: HaltCause::Rewound };
            return stage.after(StageEvent::Halt(halt), definition.dropped);
        } else if floor > position {
            definition.skip_to(floor, &settings);
        }
        Some(stage.clone())
    }

    /// The most that the last so many `failovers` can have moved the tag, had each been judged by itself.
    fn failover_ids(
        &self,
        tag: &Taker<'_>,
        position: u64,
        failovers: u64,
        header: &OldHeader,
    ) -> u64 {
        if let Some(own) = tag.settings.failover_skip {
            return own.saturating_mul(failovers);
        }
        let sum = header.skips.failover_ids.saturating_sub(self.skipped.failover_ids);
        let most =
            largest_usable_skip(tag.settings, position, tag.stripe).saturating_mul(failovers);
        let were_all_alike =
            failovers == 1 || sum == header.failover_skip.saturating_mul(failovers);
        if tag.settings.skips_only_by_its_own() || (were_all_alike && sum > most) {
            0
        } else {
            sum.min(most)
        }
    }
}
