//! Gives an admin's skip to a store's losses, for a repair and for a running node.
//!
//! That is one write, to the header. Each tag takes the skip before it next reserves.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail};

use super::effects::LossChange;
use super::names::{StoreNames, check_bare_rows};
use super::outcome::Effects;
use super::steps::{adopted, for_each_of, raise_marks, retry, stored_or_adopted, write};
use crate::common::pattern::Pattern;
use crate::engine::definition::{Stage, StageEvent, TagKind};
use crate::engine::error::{Error, LossCause};
use crate::engine::records::{Attempt, TAGS_AT_ONCE};
use crate::engine::store::{Bound, Concerns, Header, Loss, Losses, Marks, Skip, Slot, Store};

/// What a skip does for the tags that it names, and that are not in doubt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WithoutDoubt {
    DoesNothing,
    /// It takes the store for a restored copy.
    OpensLoss,
}

/// A skip that has been worked out, and not yet written.
pub struct SkipPlan {
    change: LossChange,
    names: Vec<String>,
    pub effects: Effects,
}

impl SkipPlan {
    /// Reads the store's tags, to see what a skip of `ids` for those that match would do.
    pub async fn new(
        store: &Store,
        tags: &Pattern,
        ids: u64,
        without_doubt: WithoutDoubt,
    ) -> Result<Self> {
        let skip = Skip { tags: tags.clone(), ids, at_ms: store.now_ms() };
        let names = StoreNames::of(store).await?;
        let matching: Vec<_> =
            names.all.iter().filter(|name| tags.matches(name)).cloned().collect();
        let prefix = tags.prefix();
        let family = names.families.iter().rfind(|family| prefix.starts_with(*family));
        if let Some(family) = family
            && matching.is_empty()
        {
            bail!(Error::PatternInFamily { family: family.clone() });
        }

        let id = store.with_header(|header| header.id.clone());
        let mut change = LossChange::none(store);
        let open_ms = change.before.first_doubt().map(|loss| loss.noticed_ms);
        if skip.is_general() && open_ms.is_none() && without_doubt == WithoutDoubt::OpensLoss {
            // Tags have gone on from these by a standing skip, and must move too.
            change.after.answer(&Skip::general(0, skip.at_ms), Loss::is_open);
            open_loss(&mut change.after, &id, skip);
        } else if skip.is_general() && change.before.first_open().is_some() {
            change.after.answer(&skip, Loss::is_open);
        } else {
            if change.before.is_full() {
                bail!(Error::TooManySkips);
            }
            let effects = change.effect_on_each(store, &matching).await?;
            let doubts = effects.iter().flatten().filter_map(|effect| effect.doubt.as_ref());
            // Without any tag, the pattern is for forgotten names, which an open loss leaves in doubt.
            let has_tags = effects.iter().any(Option::is_some);
            let since_ms = if has_tags { doubts.map(|it| it.noticed_ms).min() } else { open_ms };
            if let Some(since_ms) = since_ms {
                change.after.answer(&skip, |loss| loss.noticed_ms >= since_ms);
            }
            // The store may be a backup with an old doubt, which must not swallow the skip for its restore.
            let has_others = effects.iter().flatten().any(|effect| effect.doubt.is_none());
            let can_match_forgotten = family.is_none() && !tags.is_just(&prefix);
            if without_doubt == WithoutDoubt::OpensLoss {
                if since_ms.is_none() || (open_ms.is_none() && has_others) {
                    open_loss(&mut change.after, &id, skip);
                } else if open_ms.is_none() && can_match_forgotten {
                    add_loss_of_names(&mut change.after, &id, skip);
                }
            }
        }
        Self::of_change(store, change, names.all).await
    }

    /// The plan for a change that is known, in a store with these names.
    pub(super) async fn of_change(
        store: &Store,
        change: LossChange,
        names: Vec<String>,
    ) -> Result<Self> {
        if has_leafs_table(store) && change.after != change.before {
            check_bare_rows(store).await?;
        }
        let effects = change.effects(store, &names).await?;
        Ok(Self { change, names, effects })
    }

    /// Whether the skip has met no doubt, and so does nothing.
    pub fn is_empty(&self) -> bool {
        self.change.after == self.change.before
    }

    /// Writes the skip to the header. Returns `false` if the losses have changed since the plan was made.
    pub async fn write(&self, store: &Store) -> Result<bool> {
        let LossChange { before, after } = &self.change;
        let is_written = AtomicBool::new(false);
        let replace = |header: &mut Header| {
            let is_unchanged = header.losses == *before;
            if is_unchanged {
                header.losses = after.clone();
            }
            is_written.store(is_unchanged, Relaxed);
        };
        store.change_header(replace).await?;
        Ok(is_written.into_inner())
    }

    /// Lifts the halts that the skip has got past. Only a repair does that.
    pub(super) async fn lift_halts(&self, store: &Store) -> Result<()> {
        let lift = |name| async move {
            let loaded = store.load(name).await?;
            let old = stored_or_adopted(&loaded)?;
            let mut new = old.clone();
            let effect = self.change.apply(&mut new, &loaded)?;
            let Some(effect) = effect.filter(|effect| effect.doubt.is_none()) else {
                return Ok(Attempt::Done(()));
            };
            // The tag may not move here, since a running node can have taken the skip for it already.
            let reached = match effect.kind {
                TagKind::Family => u64::MAX,
                _ => new.position(loaded.mark(Slot::Segment)),
            };
            if !new.apply(StageEvent::Skip(reached)) {
                return Ok(Attempt::Done(()));
            }
            new.definition.version += 1;
            write(store, &loaded, &old, &new).await
        };
        for_each_of(TAGS_AT_ONCE, &self.effects.resumed, |name| retry(move || lift(name)))
            .await
            .map(drop)
    }

    /// Moves the rows of Leaf's table at once, since Leaf reads no header. An empty plan finishes what an
    /// interrupted one has left.
    pub async fn move_leafs_rows(&self, store: &Store) -> Result<()> {
        if !has_leafs_table(store) {
            return Ok(());
        }
        let move_row = |name| async move {
            let marks = retry(|| raise_floor(store, name, !self.is_empty())).await?;
            raise_marks(store, name, &marks).await
        };
        let moved = for_each_of(TAGS_AT_ONCE, &self.names, move_row).await;
        moved
            .map(drop)
            .context("not all of Leaf's rows were moved; repair again before Leaf starts")
    }
}

/// Adds a restore to the losses of the store with this id, with its first skip.
pub fn open_loss(losses: &mut Losses, id: &str, skip: Skip) {
    losses.add(Loss::new(LossCause::Copy, id, skip.at_ms, Bound::Skips(vec![skip])));
}

/// Adds a restore that can only have forgotten names that match the skip.
fn add_loss_of_names(losses: &mut Losses, id: &str, skip: Skip) {
    let at_ms = skip.at_ms;
    let bound = Bound::Skips(vec![skip, Skip::general(0, at_ms)]);
    let loss = Loss::new(LossCause::Copy, id, at_ms, bound);
    losses.add(Loss { concerns: Concerns::NewNames, ..loss });
}

fn has_leafs_table(store: &Store) -> bool {
    store.settings().location.backend() == "mysql"
}

/// Writes a segment tag's floor past its losses, and returns the mark that goes with it.
async fn raise_floor(store: &Store, name: &str, adopts_purged: bool) -> Result<Attempt<Marks>> {
    let loaded = store.load(name).await?;
    let Ok(mut new) = stored_or_adopted(&loaded) else { return Ok(Attempt::Done(Marks::new())) };
    // The name may have been used since, and Leaf would start its row again.
    if adopts_purged && *new.stage() == Stage::Purged && !loaded.record.marks.is_empty() {
        new = adopted(&new, &loaded)?;
    }
    let old = new.clone();
    if !new.stage().is_open() || new.definition.resolve(true)?.kind() != TagKind::Segment {
        return Ok(Attempt::Done(Marks::new()));
    }
    new.catch_up(&loaded)?;
    if new.definition.floor == old.definition.floor && loaded.record.definition.is_none() {
        return Ok(Attempt::Done(Marks::new()));
    }
    let mut marks = Marks::new();
    if loaded.mark(Slot::Segment).is_some() {
        marks.insert(Slot::Segment, new.definition.floor);
    }
    Ok(write(store, &loaded, &old, &new).await?.map(|()| marks))
}
