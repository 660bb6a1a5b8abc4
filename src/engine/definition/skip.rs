//! How far a store's [`Skips`] move one tag. There is no I/O here.
//!
//! A *skip* moves every tag of a store forward, past the IDs that the store may have forgotten in a
//! failover or a restore. The header keeps the totals, and each tag takes what it still owes before
//! it next reserves.

use super::settings::TagSettings;
use crate::engine::error::{Error, Forgotten};
use crate::engine::ids::MAX_ID;
use crate::engine::store::{Header, LoadedTag, Marks, Skips};
use crate::engine::stripe::Stripe;

/// A switchover that lost nothing skips too, and must not use a tag up. So the store's
/// `failover_skip` applies only where it is at most one part in this many of what is left.
const PARTS_LEFT: u64 = 20;

/// A failover counts as made this much later, since other nodes' clocks may have been in the next
/// period already.
const CLOCKS_DIFFER_MS: u64 = 60_000;

/// Where a counter ends up that has got to `position`, and skips `ids` at the moment `unix_ms`.
///
/// With a period, it counts from the start of that moment's period at least, and stops at its end.
/// Otherwise a backup from yesterday would start today at 1 again.
pub fn after_skip(
    settings: &TagSettings,
    stripe: Stripe,
    position: u64,
    ids: u64,
    unix_ms: u64,
) -> u64 {
    let Some(calendar) = settings.calendar.as_ref().filter(|_| ids > 0) else {
        return stripe.end_of(position, ids).min(MAX_ID + 1);
    };
    let period = calendar.at(unix_ms).max(calendar.of_mark(position));
    position.max(period.first).saturating_add(ids).min(period.limit).min(MAX_ID + 1)
}

/// Like [`after_skip`], for skips that the header records. They count as made when its latest one was.
fn after_recorded_skip(settings: &TagSettings, header: &Header, position: u64, ids: u64) -> u64 {
    let unix_ms = (header.failover_ms + CLOCKS_DIFFER_MS).max(header.forgot_until_ms.unwrap_or(0));
    after_skip(settings, header.stripe, position, ids, unix_ms)
}

/// The new floor of a tag that has got to `position` and takes the skips in `owed`. Returns `None`
/// if they don't move it.
pub fn floor_after_skips(
    settings: &TagSettings,
    position: u64,
    owed: Skips,
    header: &Header,
    at: &LoadedTag,
) -> Option<u64> {
    let failover_ids = failover_ids(settings, position, owed, header);
    let Some(layout) = settings.layout() else {
        let ids = owed.repair_ids.saturating_add(failover_ids);
        return (ids > 0).then(|| after_recorded_skip(settings, header, position, ids));
    };
    let forgotten = layout.first_id_from(header.forgot_until_ms.unwrap_or(0));
    let skips = owed.failovers.saturating_add(owed.repairs);
    let past_windows = |unix_ms| settings.floor_past_skips(unix_ms, &at.record.marks, skips);
    let repaired = (owed.repairs > 0).then(|| past_windows(at.now_ms).max(forgotten));
    // The failover may have lost the repair's skip after the tag had taken it.
    let repaired_ms = header.forgot_until_ms.filter(|_| owed.repairs > 0).unwrap_or(0);
    repaired.max((failover_ids > 0).then(|| past_windows(header.failover_ms.max(repaired_ms))))
}

/// Whether a failover would move a tag that has got to `position`.
pub fn moves_at_failover(settings: &TagSettings, position: u64, header: &Header) -> bool {
    next_skip(settings, position, header) > 0
}

/// Whether a failover would leave the tag where it is, because the store's `failover_skip` is too
/// large for it and it has none of its own.
pub fn is_left_out_of_skip(settings: &TagSettings, position: u64, header: &Header) -> bool {
    header.failover_skip > 0
        && settings.failover_skip.is_none()
        && !moves_at_failover(settings, position, header)
}

fn next_skip(settings: &TagSettings, position: u64, header: &Header) -> u64 {
    let one = Skips { failovers: 1, failover_ids: header.failover_skip, ..Skips::default() };
    failover_ids(settings, position, one, header)
}

/// How far the failovers in `owed` move the tag. For a snowflake tag, any amount means a window.
fn failover_ids(settings: &TagSettings, position: u64, owed: Skips, header: &Header) -> u64 {
    let failovers = u64::from(owed.failovers);
    match settings.failover_skip {
        Some(own) => own.saturating_mul(failovers),
        None if takes_stores_skip(
            settings,
            position,
            owed.failover_ids / failovers.max(1),
            header,
        ) =>
        {
            owed.failover_ids
        }
        None => 0,
    }
}

/// The floor of a tag that looks new, and would begin at `position`. The store may have had the tag
/// and forgotten it, so it starts above all skips. `vouched` says that an admin has named its
/// start, and so answers for that.
///
/// The tag is refused if the size of a skip is unknown, or the skips would take much of its range.
pub fn first_floor(
    settings: &TagSettings,
    position: u64,
    vouched: bool,
    header: &Header,
) -> Result<u64, Error> {
    let is_in_doubt = header.forgot_until_ms.is_some() && !vouched;
    let too_far = !is_small(settings, position, header.forgot_ids, header);
    if is_in_doubt && (header.has_unsized_skip() || too_far) {
        return Err(Error::MayBeForgotten(Forgotten::Repaired));
    }
    let own = all_own_skips(settings, header);
    let ids = own.unwrap_or(header.forgot_ids);
    if let Some(layout) = settings.layout() {
        let past_windows = |unix_ms| settings.floor_past_windows(unix_ms, &Marks::new());
        // The repair assumed windows of the default length, and this tag's may be longer.
        let repaired = header.forgot_until_ms.map(|until_ms| match vouched {
            true => layout.first_id_from(until_ms),
            false => past_windows(until_ms),
        });
        return Ok(repaired.max((ids > 0).then(|| past_windows(header.failover_ms))).unwrap_or(0));
    }
    let only_repairs = is_in_doubt && !header.has_skipped_at_failover();
    if vouched {
        Ok(position)
    } else if own.is_some() || only_repairs || takes_stores_skip(settings, position, ids, header) {
        // A tag's own skip stands in for the store's at a failover, but not for a repair's.
        let repairs = own.filter(|_| is_in_doubt).map_or(0, |_| header.forgot_ids);
        Ok(after_recorded_skip(settings, header, position, ids.saturating_add(repairs)))
    } else {
        Err(Error::MayBeForgotten(Forgotten::FailedOver))
    }
}

/// Like [`first_floor`], for a repaired store outside the tag's route. That store may have had the
/// tag from a node with other routes. This is a remote chance, so it moves a tag but refuses none.
pub fn first_floor_beside(settings: &TagSettings, position: u64, header: &Header) -> u64 {
    match (header.forgot_until_ms, settings.layout()) {
        (Some(until_ms), Some(layout)) => layout.first_id_from(until_ms),
        (Some(_), None) if is_small(settings, position, header.forgot_ids, header) => {
            after_recorded_skip(settings, header, position, header.forgot_ids)
        }
        _ => position,
    }
}

/// The floor of a tag that has got to `position`, and whose declared settings change.
///
/// The store may have had this change before, and forgotten it. So a higher `start` takes all the
/// skips, as a new tag's does, and so does a tag that the old settings kept from skipping as far.
/// These skips come on top of those of the tag's other stores, which end at `skipped_to`.
pub fn floor_after_change(
    old: &TagSettings,
    new: &TagSettings,
    position: u64,
    skipped_to: u64,
    at: &LoadedTag,
) -> u64 {
    let header = at.header();
    let from = match next_skip(new, position, header) > next_skip(old, position, header) {
        true => position.max(new.start),
        false if new.start > old.start => new.start,
        false => return 0,
    };
    let own = all_own_skips(new, header);
    let applies =
        (own.is_none() && !new.skips_only_by_its_own()) || header.forgot_until_ms.is_some();
    let stores = Some(header.forgot_ids).filter(|ids| applies && is_small(new, from, *ids, header));
    match own.max(stores).unwrap_or(0) {
        0 => 0,
        _ if new.snowflake().is_some() => {
            new.floor_past_skips(header.failover_ms, &at.record.marks, header.forgot_failovers)
        }
        ids => after_recorded_skip(new, header, from.max(skipped_to), ids),
    }
}

/// The sum of a tag's own `failover_skip` over all failovers that may have lost it.
fn all_own_skips(settings: &TagSettings, header: &Header) -> Option<u64> {
    settings.failover_skip.map(|own| own.saturating_mul(header.forgot_failovers.into()))
}

/// Whether a failover may move the tag by the store's skip of `ids`.
fn takes_stores_skip(settings: &TagSettings, position: u64, ids: u64, header: &Header) -> bool {
    ids == 0 || (!settings.skips_only_by_its_own() && is_small(settings, position, ids, header))
}

fn is_small(settings: &TagSettings, position: u64, ids: u64, header: &Header) -> bool {
    settings.snowflake().is_some()
        || ids <= header.stripe.count_in(position..settings.max_id() + 1) / PARTS_LEFT
}
