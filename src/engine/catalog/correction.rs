//! Compares what a store holds of a tag with what this node knows that it has held. Where the store
//! went backwards and neither a roll call nor a skip covers the loss, the tag must halt.
//!
//! That a store answers doesn't show that it has all this node's commits. Two signs are seen only here:
//!
//! | Sign | What it shows |
//! |---|---|
//! | A mark is below this node's last reservation | A row was lowered by hand, or by a late commit of an old primary |
//! | The definition is older than this node has seen there | A change was lost. It is written again. |

use std::sync::Arc;

use super::routes::Routes;
use crate::engine::definition::{Definition, Halt, Stage, StageEvent, StoreId, StoredTag, Taker};
use crate::engine::error::{Error, HaltCause, LossCause};
use crate::engine::store::{LoadedTag, Loss, Store};
use crate::engine::stripe::Stripe;
use crate::engine::tag::{StoreHistory, Tag, TagState};

/// What this node knows of a tag at one moment.
pub struct KnownTag<'a> {
    tag: &'a Tag,
    pub state: Arc<TagState>,
    /// That of `state`. It is a copy, so one is made for all the stores that it is compared with.
    pub definition: Definition,
}

impl<'a> KnownTag<'a> {
    pub fn of(tag: &'a Tag) -> Self {
        let state = Arc::clone(&tag.state());
        Self { tag, definition: state.definition(), state }
    }

    /// What the store should hold: the latest definition, past the store's losses, and halted if
    /// the store has lost something that their skips don't cover.
    pub fn correction(
        &self,
        stored: &StoredTag,
        loaded: &LoadedTag,
        history: StoreHistory,
        store: &Store,
    ) -> Result<StoredTag, Error> {
        let Self { tag, state, definition: known } = self;
        // Giving IDs back lowers a mark, and that would look like a rewind.
        if tag.is_closing() {
            return Err(Error::Closing);
        }
        if state.is_purged || known.is_purged_by(&stored.definition) {
            return Err(Error::Rerouted);
        }
        let header = loaded.header();
        let mut found = stored.clone();
        // A claim by other stripes is from before this store joined the tag's route.
        let is_rival = |other: &StoreId| other.rivals(&StoreId::of(header));
        if stored.stage().is_claim() && !stored.stage().elsewhere().iter().any(is_rival) {
            found.try_apply(StageEvent::Unclaim, store.name())?;
        }
        let was_never_seen = *found.stage() == Stage::Absent && history.version == 0;
        if was_never_seen && known.is_migrated() {
            return Err(Error::NotMigrated { store: store.name().into() });
        }

        let mut corrected = found.clone();
        corrected.merge(known);
        // Another stripe would have gone on with the new key meanwhile.
        if header.stripe == Stripe::WHOLE {
            let reserved = state.settings.past_marks(&loaded.record.marks);
            corrected.definition.rotations =
                corrected.definition.rotations_after_loss(&found.definition, reserved);
        }
        // A floor that is written again must not take a skip twice: the next failover's skip is
        // counted from where the tag should be, and would land among its IDs.
        corrected.taken_ms = corrected.taken_ms.max(history.taken_ms);
        if !corrected.apply(StageEvent::Define) {
            return Ok(stored.clone());
        }
        // Nobody reserves during a roll call, so what the store lacks need only be put back.
        if corrected.catch_up(loaded)?.is_some_and(|doubt| doubt.absent.is_some()) {
            return Ok(corrected);
        }

        let mut reserved_end = 0;
        let mut has_lost_reservation = false;
        if let Some(reserved) = history.reserved {
            reserved_end = tag.generator.with(&state.settings).floor_at(reserved.end);
            let has_fallen = loaded.mark(reserved.slot).unwrap_or(0) < reserved.end;
            has_lost_reservation = has_fallen && corrected.definition.floor < reserved_end;
        }
        let may_be_forgotten = was_never_seen && header.losses.of_new_names().any(Loss::is_repair);
        // A halt is written only if it is new, or a lost reservation raises its bound. A snowflake's
        // bound follows the clock, and would otherwise be rewritten each time that the tag is read.
        let is_news = match corrected.stage().halt() {
            None => {
                has_lost_reservation
                    || may_be_forgotten
                    || self.has_uncovered_lost_change(&found, loaded, history)
            }
            Some(halt) => has_lost_reservation && reserved_end > halt.below,
        };
        if is_news {
            // How far other nodes got is unknown, except that no window ends past the slack.
            let windows = state.settings.floor_past_windows(loaded.now_ms, &loaded.record.marks);
            let below = reserved_end.max(windows).max(known.floor);
            let halt = Halt { below, cause: HaltCause::Rewound };
            corrected.try_apply(StageEvent::Halt(halt), store.name())?;
        }
        Ok(corrected)
    }

    /// Whether the store, which holds `found`, has lost a change of the definition that no skip covers.
    fn has_uncovered_lost_change(
        &self,
        found: &StoredTag,
        loaded: &LoadedTag,
        history: StoreHistory,
    ) -> bool {
        let known = &self.definition;
        let is_before_purge = known.replaces(&found.definition) && history.version > 0;
        if found.definition.version >= history.version && !is_before_purge {
            return false;
        }
        // A skip for a failover or a restore covers a lost change too, unless it was taken from below a
        // lost floor.
        let losses = &loaded.header().losses;
        let taker = Taker::of(loaded, &self.state.settings);
        let has_skip = |loss: &Loss| {
            let is_answered =
                loss.cause != LossCause::Damage && !loss.skips_for(&self.tag.name).is_empty();
            is_answered || taker.standing_skip(known.floor, loss) > 0
        };
        let is_taken_now = losses.after(found.taken_ms).next().is_some();
        let is_covered = losses.after(history.taken_at_version_ms).any(has_skip)
            && (is_taken_now || found.definition.floor >= known.floor);
        !is_covered
    }
}

/// Drops the reserve if another node may hold the same IDs: a store has lost the reservation,
/// or has halted the tag. Returns whether it did.
pub fn drop_unsafe_reserve(routes: &Routes, tag: &Tag) -> bool {
    let is_unsafe = |history: &StoreHistory| {
        let store = routes.store(history.store());
        history.holds_ids
            && (history.halted || history.reserved.is_some_and(|last| last.has_fallen(store)))
    };
    let is_unsafe = tag.supply.lock().histories().iter().any(is_unsafe);
    if is_unsafe {
        tag.drop_reserve();
    }
    is_unsafe
}
