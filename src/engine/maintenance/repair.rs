//! Repairs a store: moves every mark past anything that may have been issued.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::outcome::{NewTags, Rebuilt, Released, Repaired, Skipped, UsedUp, WitnessLost};
use super::{
    adopted, check_bare_rows, existing, for_each, names, open, raise_marks, retry,
    stored_or_adopted, write,
};
use crate::engine::clock::Clock;
use crate::engine::definition::{
    Definition, Event, Halt, Stage, StoredTag, TagKind, after_skip, default_reserve_ms,
};
use crate::engine::error::HaltCause;
use crate::engine::store::sled::Salvage;
use crate::engine::store::{Access, Header, Marks, Skips, Slot, Store, StoreSettings};
use crate::engine::stripe::Stripe;

/// Rebuilds a sled store that is damaged. A store that is whole is moved forward by `skip`, if that
/// is given, as a restored backup needs.
///
/// Fails with [`WitnessLost`] if nothing shows how far a damaged store had got, and `skip` is
/// `None`.
pub async fn repair(
    settings: StoreSettings,
    skip: Option<u64>,
    clock: Arc<dyn Clock>,
) -> Result<Repaired> {
    let location = settings.location.clone();
    let salvage = location.directory().map(Salvage::read).transpose();
    let salvage = salvage.with_context(|| format!("the store at {location} can't be repaired"))?;
    match (salvage.flatten(), skip) {
        (Some(salvage), skip) => rebuild(salvage, skip, clock.unix_ms()).map(Repaired::Rebuilt),
        (None, Some(ids)) => {
            skip_ahead(existing(settings, &clock)?, ids).await.map(Repaired::Skipped)
        }
        (None, None) => {
            open(existing(settings, &clock)?).await.map(|_| Repaired::Undamaged(location))
        }
    }
}

/// Frees the names that were claimed for, or migrated to, the store with the id `lost`, which is
/// gone for good.
pub async fn release_claims(store: Store, lost: &str) -> Result<Released> {
    let (store, header) = open(store).await?;
    ensure!(
        header.id != lost,
        "{lost} is this store's own id; --lost names the store that is gone"
    );
    let release = async |name: &str| {
        let loaded = store.load(name).await?;
        let old = StoredTag::of(&loaded.record)?;
        let mut new = old.clone();
        let released = new.apply(Event::Lose(lost.into()));
        Ok(write(&store, &loaded, &old, &new).await?.map(|()| released))
    };
    let names = names(&store).await?;
    let released = for_each(&names, async |name| retry(async || release(name).await).await).await?;
    let count = released.iter().filter(|released| **released).count();
    Ok(Released { count, lost: lost.into() })
}

/// Moves every segment tag and member forward by `ids`, and every snowflake tag to a window past the present.
///
/// The skip is recorded in the header first, so that even after an interruption each tag takes it.
/// Leaf and nodes of format 1 know nothing of that, so the marks are then moved at once.
pub async fn skip_ahead(store: Store, ids: u64) -> Result<Skipped> {
    // A backup of a retired store may be from before a migration back into it.
    let (store, before) = open(store.with_access(Access::Migrate)).await?;
    check_bare_rows(&store).await?;
    let distance = Distance {
        ids: 0,
        skip: (ids, before.stripe),
        window_end_ms: 0,
        now_ms: Some(store.now_ms()),
        shared: store.is_shared(),
    };
    let record = |header: &mut Header| {
        if !distance.shared {
            header.upgrade();
        }
        header.add_repair(ids, Some(distance.forgotten_until_ms()));
    };
    store.change_header(record).await?;
    let Skips { repairs, repair_ids, .. } = store.skips();
    let maybe_purged = Mutex::new(BTreeSet::new());
    let has_leafs_table = store.settings().location.backend() == "mysql";
    let raise_floor = async |name: &str| {
        let loaded = store.load(name).await?;
        let (mut stored, mut marks) = (stored_or_adopted(&loaded)?, loaded.record.marks.clone());
        // The name may have been used since, and Leaf would start its row again.
        if *stored.stage() == Stage::Purged && !marks.is_empty() && has_leafs_table {
            stored = adopted(&stored, &loaded)?;
        }
        // A tag that a migration has closed takes the skip when one opens it again.
        if !stored.stage().is_open() {
            return Ok(Some(None));
        }
        let is_plain = stored.definition.resolve(false)?.kind() == TagKind::Segment;
        if stored.definition.unused && !is_plain {
            maybe_purged.lock().insert(name.to_owned());
        }
        stored.catch_up(&loaded, &before)?;
        distance.apply(&mut stored, &mut marks)?;
        stored.skipped = Skips { repairs, repair_ids, ..stored.skipped };
        let is_used_up = used_up(&stored.definition)?;
        Ok(crate::engine::catalog::write_tag(&store, &loaded, &stored)
            .await?
            .then_some(Some((marks, is_used_up))))
    };
    let skip = async |name: &str| match retry(async || raise_floor(name).await).await? {
        Some((marks, is_used_up)) => {
            raise_marks(&store, name, &marks).await.map(|()| Some(is_used_up))
        }
        None => Ok(None),
    };
    let names = names(&store).await?;
    let moved = for_each(&names, skip)
        .await
        .context("the repair is not complete; run it again before starting any node")?;
    let count = moved.iter().flatten().count();
    let used_up = names.into_iter().zip(moved).filter_map(|(name, how)| Some((name, how??)));
    let new_tags = NewTags::in_store(&store.header().expect("it was opened"));
    Ok(Skipped {
        count,
        ids,
        used_up: used_up.collect(),
        new_tags,
        maybe_purged: maybe_purged.into_inner(),
    })
}

/// What the tag has no IDs left in, if anything.
fn used_up(definition: &Definition) -> Result<Option<UsedUp>> {
    let settings = definition.resolve(false)?;
    let terms = definition.counter_rules(&settings).terms(None, 0);
    let what = if terms.period.is_some() { UsedUp::Period } else { UsedUp::Range };
    Ok((terms.floor >= terms.limit).then_some(what))
}

/// Replaces a damaged store by what was salvaged from it, moved forward. Everything goes into one
/// commit, so that no half-repaired store can be started.
fn rebuild(mut salvage: Salvage, skip: Option<u64>, now_ms: u64) -> Result<Rebuilt> {
    let known = salvage.slack.or(skip.map(|_| salvage.lost_with_log)).ok_or(WitnessLost)?;
    let ids = known.saturating_add(skip.unwrap_or(0));
    let distance = Distance {
        ids: known,
        skip: (skip.unwrap_or(0), salvage.contents.header.stripe),
        window_end_ms: salvage.latest_window_end_ms,
        now_ms: skip.map(|_| now_ms),
        shared: false,
    };
    let (count, lost) = (salvage.contents.records.len(), salvage.lost_tags);
    // A tag that was made after a purge has the old one's record, and so is not counted as lost.
    let hides_a_tag = |stored: StoredTag| {
        *stored.stage() == Stage::Purged
            || (stored.definition.unused && salvage.may_have_lost_families)
    };
    let mut records = salvage.contents.records.values();
    let has_lost = salvage.may_have_lost_tags
        || records.any(|record| StoredTag::of(record).is_ok_and(hides_a_tag));
    let forgot = skip.is_some() || has_lost;
    let header = &mut salvage.contents.header;
    let (before, has_families) = (header.skips, !header.never_had_families());
    header.upgrade();
    header.add_repair(ids, forgot.then(|| distance.forgotten_until_ms()));
    // The witness bounds a lost counter, but not if it was a family, a snowflake tag, or migrated.
    let has_other_kinds = has_families || salvage.latest_window_end_ms > 0;
    if has_lost && (salvage.may_have_lost_retirements || (has_other_kinds && skip.is_none())) {
        header.add_unsized_skip();
    }
    let (new_tags, mut all_used_up) = (NewTags::in_store(header), Vec::new());
    for (name, record) in &mut salvage.contents.records {
        let mut stored = StoredTag::of(record)?;
        if stored.stage().is_claim() {
            continue;
        }
        // The damage may have cost a closed tag its final marks, so that moves too.
        distance.apply(&mut stored, &mut record.marks).with_context(|| format!("tag '{name}'"))?;
        if stored.stage().is_open() {
            stored.skipped = header.skips.since(before.since(stored.skipped));
        }
        if salvage.may_have_lost_retirements {
            let halt = Halt { below: stored.definition.floor, cause: HaltCause::MayHaveMoved };
            stored.try_apply(Event::Halt(halt), "repaired")?;
        }
        all_used_up.extend(used_up(&stored.definition)?.map(|what| (name.clone(), what)));
        record.definition = Some(stored.encode());
    }
    Ok(Rebuilt {
        salvaged: count,
        lost,
        ids,
        window_end_ms: salvage.latest_window_end_ms,
        lost_tags_are_below_ids: lost > 0 && skip.is_none() && !has_families,
        halted_all: salvage.may_have_lost_retirements,
        new_tags: forgot.then_some(new_tags),
        used_up: all_used_up,
        kept: salvage.rebuild(now_ms)?,
    })
}

/// How far a repair moves each tag.
#[derive(Clone, Copy)]
struct Distance {
    /// How far the marks may have got unrecorded, counting all IDs, whichever stripe owns them.
    ids: u64,
    /// The operator's skip on top of that, counting only the IDs that the stripe owns.
    skip: (u64, Stripe),
    /// The latest end of any window that is known of.
    window_end_ms: u64,
    /// The present, if windows may have been reserved right up to it.
    now_ms: Option<u64>,
    shared: bool,
}

impl Distance {
    /// Moves one tag's marks forward. Its floor rises too: that covers the worker numbers whose
    /// marks are lost, and makes running nodes discard what they hold.
    fn apply(self, stored: &mut StoredTag, marks: &mut Marks) -> Result<()> {
        let start = stored.skip_start(marks.get(&Slot::Segment).copied());
        let (definition, (skip, stripe)) = (&mut stored.definition, self.skip);
        let settings = definition.resolve(self.shared)?;
        let floor = match settings.snowflake() {
            Some(snowflake) => {
                let end_ms = self
                    .end_ms(|now_ms| snowflake.windows_end_ms(now_ms, marks, 1))
                    .min(snowflake.layout.end_ms());
                marks.values_mut().for_each(|mark| *mark = end_ms.max(*mark));
                snowflake.layout.first_id_from(end_ms)
            }
            None => {
                let known =
                    after_skip(&settings, Stripe::WHOLE, start, self.ids, self.window_end_ms);
                let mark = after_skip(&settings, stripe, known, skip, self.forgotten_until_ms());
                marks.extend((!settings.is_family).then_some((Slot::Segment, mark)));
                mark
            }
        };
        definition.skip_to(floor, &settings);
        (definition.version, definition.unused) = (definition.version + 1, false);
        // A family's halt names its furthest member, and the skip moves that one too.
        let reached = if settings.is_family { u64::MAX } else { definition.floor };
        Ok(stored.try_apply(Event::Repair(reached), "repaired")?)
    }

    fn end_ms(self, past_windows: impl FnOnce(u64) -> u64) -> u64 {
        self.window_end_ms.max(self.now_ms.map_or(0, past_windows))
    }

    /// The time up to which a forgotten snowflake tag may have reserved. Its settings are gone too,
    /// so this assumes the defaults, and a tick of up to 1 s.
    fn forgotten_until_ms(self) -> u64 {
        self.end_ms(|now_ms| now_ms + default_reserve_ms(self.shared) + 2000)
    }
}
