//! Compares what a store holds of a tag with what this node knows that it has held. Where the store
//! went backwards and neither a roll call nor a skip covers the loss, the tag must halt. There is no I/O here.

use super::errors::store_error;
use super::routes::Routes;
use crate::engine::definition::{
    Event, Halt, Stage, StoreId, StoredTag, TagKind, TagSettings, Taker,
};
use crate::engine::error::{Error, HaltCause, LossCause};
use crate::engine::store::{LoadedTag, Loss, Slot, Store};
use crate::engine::stripe::Stripe;
use crate::engine::tag::{StoreHistory, Tag};

/// What the store should hold: the latest definition, past the store's losses, and halted if
/// the store has lost something that their skips don't cover.
pub fn correction(
    tag: &Tag,
    stored: &StoredTag,
    loaded: &LoadedTag,
    history: StoreHistory,
    store: &Store,
) -> Result<StoredTag, Error> {
    let state = tag.state();
    let known = state.definition();
    // Giving IDs back lowers a mark, and that would look like a rewind.
    if tag.is_closing() {
        return Err(Error::Closing);
    } else if state.is_purged || known.is_purged_by(&stored.definition) {
        return Err(Error::Rerouted);
    }
    let (header, mut corrected) = (loaded.header(), stored.clone());
    // A claim by other stripes is from before this store joined the tag's route.
    let is_rival = |other: &StoreId| other.rivals(&StoreId::of(header));
    if stored.stage().is_claim() && !stored.stage().elsewhere().iter().any(is_rival) {
        corrected.try_apply(Event::Unclaim, store.name())?;
    }
    let absent = *corrected.stage() == Stage::Absent;
    if absent && history.version == 0 && known.is_migrated() {
        return Err(Error::NotMigrated { store: store.name().into() });
    }
    let (found, found_taken_ms) = (corrected.definition.clone(), corrected.taken_ms);
    corrected.merge(&known);
    let is_before_purge = known.replaces(&found) && history.version > 0;
    // Another stripe would have gone on with the new key meanwhile.
    if header.stripe == Stripe::WHOLE {
        let reserved = state.settings.past_marks(&loaded.record.marks);
        corrected.definition.rotations =
            corrected.definition.rotations_after_loss(&found, reserved);
    }
    // A floor that is written again must not take a skip twice: the next failover's skip is
    // counted from where the tag should be, and would land among its IDs.
    corrected.taken_ms = corrected.taken_ms.max(history.taken_ms);
    if !corrected.apply(Event::Define) {
        return Ok(stored.clone());
    }
    // Nobody reserves during a roll call, so what the store lacks need only be put back.
    if corrected.catch_up(loaded)?.is_some_and(|doubt| doubt.absent.is_some()) {
        return Ok(corrected);
    }

    let generator = tag.generator.with(&state.settings);
    let lost_end = history.reserved.and_then(|reserved| {
        let has_fallen = loaded.mark(reserved.slot).unwrap_or(0) < reserved.end;
        let end = generator.floor_at(reserved.end);
        (has_fallen && corrected.definition.floor < end).then_some(end)
    });
    // A skip for a failover or a restore covers a lost change too, unless it was taken from below a lost
    // floor.
    let taker = Taker::of(loaded, &state.settings);
    let mut losses_since = header.losses.after(history.taken_at_version_ms);
    let is_taken_now = header.losses.after(found_taken_ms).next().is_some();
    let has_skip = |loss: &Loss| {
        let is_answered = loss.cause != LossCause::Damage && !loss.skips_for(&tag.name).is_empty();
        is_answered || taker.standing_skip(known.floor, loss) > 0
    };
    let skipped = losses_since.any(has_skip) && (is_taken_now || found.floor >= known.floor);
    let lost_change = (found.version < history.version || is_before_purge) && !skipped;
    let was_repaired = header.losses.of_new_names().any(Loss::is_repair);
    let forgotten = absent && history.version == 0 && was_repaired;
    // A halt is written only if it is new, or a lost reservation raises its bound. A snowflake's
    // bound follows the clock, and would otherwise be rewritten at each look.
    let is_news = match corrected.stage().halt() {
        None => lost_end.is_some() || lost_change || forgotten,
        Some(halt) => lost_end > Some(halt.below),
    };
    if is_news {
        // How far other nodes got is unknown, except that no window ends past the slack.
        let reserved = history.reserved.map_or(0, |reserved| generator.floor_at(reserved.end));
        let windows = state.settings.floor_past_windows(loaded.now_ms, &loaded.record.marks);
        let below = reserved.max(windows).max(known.floor);
        corrected
            .try_apply(Event::Halt(Halt { below, cause: HaltCause::Rewound }), store.name())?;
    }
    Ok(corrected)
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

/// Refuses a segment tag whose mark the store can't keep.
pub fn check_segment(
    settings: &TagSettings,
    loaded: &LoadedTag,
    store: &Store,
) -> Result<(), Error> {
    if settings.kind() == TagKind::Segment {
        loaded.check_slot(Slot::Segment).map_err(|error| store_error(store, &error))?;
    }
    Ok(())
}
