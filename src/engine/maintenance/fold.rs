//! Keeps a store's list of losses short, without undoing an admin's answer.
//!
//! Only a repair folds losses that have skips, and only once no tag is in doubt. The tags that the fold would
//! put in doubt, and the live ones that it would move further, first take the losses as they are.

use anyhow::Result;

use super::effects::LossChange;
use super::names::names;
use super::outcome::Effects;
use super::skip::SkipPlan;
use super::steps::{for_each_of, retry, stored_or_adopted, write};
use crate::engine::records::{Attempt, TAGS_AT_ONCE};
use crate::engine::store::Store;

/// Folds the oldest losses after a repair, if there are too many.
pub async fn fold_losses(store: &Store, repair: &Effects) -> Result<()> {
    // The answer for a tag in doubt would replace the skips of all the losses in the fold.
    if !repair.in_doubt.is_empty() {
        return Ok(());
    }
    let mut change = LossChange::none(store);
    change.after.fold_all();
    if change.after == change.before {
        return Ok(());
    }
    let plan = SkipPlan::of_change(store, change, names(store).await?).await?;
    let moved = plan.effects.moved.iter().map(|(name, _)| name);
    let in_doubt = plan.effects.in_doubt.iter().map(|(name, _)| name);
    let affected: Vec<_> = moved.chain(in_doubt).cloned().collect();
    for_each_of(TAGS_AT_ONCE, &affected, |name| retry(move || take_losses(store, name))).await?;
    // If another writer came first, the next repair folds them.
    plan.write(store).await.map(drop)
}

async fn take_losses(store: &Store, name: &str) -> Result<Attempt> {
    let loaded = store.load(name).await?;
    let old = stored_or_adopted(&loaded)?;
    let mut new = old.clone();
    new.catch_up(&loaded)?;
    write(store, &loaded, &old, &new).await
}
