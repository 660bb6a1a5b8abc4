//! Repairs a store: rebuilds a damaged one, gives a restored one its skips, and frees the names of a
//! lost one.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::effects::LossChange;
use super::fold::fold_losses;
use super::names::names;
use super::opening::{existing, open, open_to_plan, open_to_write, reader, then_leave};
use super::outcome::{Effects, Rebuilt, Repaired, WitnessLost};
use super::skip::{SkipPlan, WithoutDoubt, open_loss};
use super::steps::{for_each, retry, write};
use crate::common::pattern::Pattern;
use crate::engine::clock::Clock;
use crate::engine::definition::{Halt, Stage, StageEvent, StoredTag};
use crate::engine::error::{HaltCause, LossCause};
use crate::engine::records::Attempt;
use crate::engine::store::sled::Salvage;
use crate::engine::store::{Access, Bound, Concerns, Location, Loss, Skip, Store, StoreSettings};

/// An operator's word that no tag that matches has lost more than `ids`.
#[derive(Clone)]
pub struct AskedSkip {
    pub tags: Pattern,
    pub ids: u64,
}

/// Rebuilds a sled store that is damaged, and gives any store the `skip`. A `dry_run` changes nothing.
///
/// Fails with [`WitnessLost`] if nothing shows how far a damaged store had got, and `skip` is
/// `None`.
pub async fn repair(
    settings: StoreSettings,
    skip: Option<AskedSkip>,
    dry_run: bool,
    clock: Arc<dyn Clock>,
) -> Result<Repaired> {
    let location = settings.location.clone();
    let salvage = location.directory().map(Salvage::read).transpose();
    let salvage = salvage.with_context(|| format!("the store at {location} can't be repaired"))?;
    let effects = match (salvage.flatten(), skip) {
        (Some(salvage), skip) if dry_run => {
            let (salvage, copy) = salvage.into_temporary_copy()?;
            let location = Location::Directory(copy.path().into());
            return repair_damaged(salvage, StoreSettings { location, ..settings }, skip, clock)
                .await;
        }
        (Some(salvage), skip) => return repair_damaged(salvage, settings, skip, clock).await,
        (None, None) => {
            let (store, _) = open(reader(settings, clock)?).await?;
            doubts(&store).await?
        }
        (None, Some(AskedSkip { tags, ids })) if dry_run => {
            let (store, _) = open_to_plan(reader(settings, clock)?).await?;
            SkipPlan::new(&store, &tags, ids, WithoutDoubt::OpensLoss).await?.effects
        }
        (None, Some(skip)) => skip_ahead(existing(settings, &clock)?, skip).await?,
    };
    Ok(Repaired { rebuilt: None, effects })
}

/// Frees the names that were claimed for, or migrated to, the store with the id `lost`, which is
/// gone for good. Returns how many those are, and what is in doubt. A `dry_run` changes nothing.
pub async fn release_claims(store: Store, lost: &str, dry_run: bool) -> Result<(usize, Effects)> {
    let (store, header) =
        if dry_run { open_to_plan(store).await? } else { open_to_write(store).await? };
    ensure!(
        header.id != lost,
        "{lost} is this store's own id; --lost names the store that is gone"
    );
    let release = async |name: &str| {
        let loaded = store.load(name).await?;
        let old = StoredTag::of(&loaded.record)?;
        let mut new = old.clone();
        let released = new.apply(StageEvent::Lose(lost.into()));
        if dry_run {
            return Ok(Attempt::Done(released));
        }
        Ok(write(&store, &loaded, &old, &new).await?.map(|()| released))
    };
    let names = names(&store).await?;
    let released = for_each(&names, async |name| retry(async || release(name).await).await);
    let released = then_leave(&[&store], released).await?;
    Ok((released.iter().filter(|released| **released).count(), doubts(&store).await?))
}

/// Gives the skip to a store that is whole.
pub async fn skip_ahead(store: Store, skip: AskedSkip) -> Result<Effects> {
    // A backup of a retired store may be from before a migration back into it.
    let (store, _) = open_to_write(store.with_access(Access::Migrate)).await?;
    let give = async || {
        let plan = SkipPlan::new(&store, &skip.tags, skip.ids, WithoutDoubt::OpensLoss).await?;
        let is_written = plan.write(&store).await?;
        Ok(if is_written { Attempt::Done(plan) } else { Attempt::Again })
    };
    let repair = async {
        let plan = retry(give).await?;
        plan.lift_halts(&store).await?;
        plan.move_leafs_rows(&store).await?;
        fold_losses(&store, &plan.effects).await?;
        Ok(plan.effects)
    };
    then_leave(&[&store], repair).await
}

/// What is in doubt in the store as it stands.
async fn doubts(store: &Store) -> Result<Effects> {
    let now = LossChange::none(store);
    let names = if now.after.can_leave_doubt() { names(store).await? } else { Vec::new() };
    now.effects(store, &names).await
}

async fn repair_damaged(
    salvage: Salvage,
    settings: StoreSettings,
    skip: Option<AskedSkip>,
    clock: Arc<dyn Clock>,
) -> Result<Repaired> {
    let before = salvage.contents.header.losses.clone();
    let rebuilt = rebuild(salvage, skip.clone(), clock.unix_ms())?;
    let store = existing(settings, &clock)?.with_access(Access::Migrate);
    let (store, header) = open_to_write(store).await?;
    let change = LossChange { before, after: header.losses };
    let plan = SkipPlan::of_change(&store, change, names(&store).await?).await?;
    if skip.is_some() {
        plan.lift_halts(&store).await?;
    }
    fold_losses(&store, &plan.effects).await?;
    let resumed = if skip.is_some() { plan.effects.resumed } else { Vec::new() };
    Ok(Repaired { rebuilt: Some(rebuilt), effects: Effects { resumed, ..plan.effects } })
}

/// Replaces a damaged store by what was salvaged from it, with its losses. Everything goes into one
/// commit, so that no half-repaired store can be started.
fn rebuild(mut salvage: Salvage, skip: Option<AskedSkip>, now_ms: u64) -> Result<Rebuilt> {
    let has_skip = skip.is_some();
    let ids = match salvage.slack {
        Some(slack) => slack,
        None if has_skip => salvage.lost_with_log,
        None => return Err(WitnessLost.into()),
    };
    // A tag that was made after a purge has the old one's record, and so is not counted as lost.
    let hides_a_tag = |stored: StoredTag| {
        *stored.stage() == Stage::Purged
            || (stored.definition.unused && salvage.may_have_lost_families)
    };
    let mut records = salvage.contents.records.values();
    let has_lost_names = salvage.may_have_lost_tags
        || records.any(|record| StoredTag::of(record).is_ok_and(hides_a_tag));

    let header = &mut salvage.contents.header;
    header.begin_upgrade();
    let bound = Bound::Skips(vec![Skip::general(ids, salvage.latest_window_end_ms)]);
    let damage = Loss::new(LossCause::Damage, &header.id, now_ms, bound);
    let concerns = if has_skip || has_lost_names { Concerns::All } else { Concerns::StoredTags };
    header.losses.add(Loss { concerns, ..damage.clone() });
    // The witness bounds a lost counter, but not if it was a family, a snowflake tag, or migrated.
    let has_families = !header.never_had_families();
    let has_other_kinds = has_families || salvage.latest_window_end_ms > 0;
    if has_lost_names && (salvage.may_have_lost_retirements || (has_other_kinds && !has_skip)) {
        header.losses.add(Loss { concerns: Concerns::NewNames, bound: Bound::Unknown, ..damage });
    }
    // The witness of a copy knows nothing of what the original has issued since.
    let is_copy = header.record_place(&salvage.place, now_ms);
    match skip.map(|AskedSkip { tags, ids }| Skip { tags, ids, at_ms: now_ms }) {
        Some(skip) if is_copy => header.losses.answer(&skip, Loss::is_open),
        Some(skip) => open_loss(&mut header.losses, &header.id, skip),
        None => {}
    }

    if salvage.may_have_lost_retirements {
        for record in salvage.contents.records.values_mut() {
            let mut stored = StoredTag::of(record)?;
            let halt = Halt { below: stored.definition.floor, cause: HaltCause::MayHaveMoved };
            if stored.apply(StageEvent::Halt(halt)) {
                record.definition = Some(stored.encode());
            }
        }
    }
    Ok(Rebuilt {
        salvaged: salvage.contents.records.len(),
        lost: if salvage.slack.is_some() { Some(salvage.lost_tags) } else { None },
        ids,
        lost_tags_are_below_ids: salvage.lost_tags > 0 && !has_skip && !has_families,
        halted_all: salvage.may_have_lost_retirements,
        kept: salvage.rebuild(now_ms)?,
    })
}
