//! Keeps a counter that the store refuses, or whose row is locked, from failing the others of its batch.

use super::api::Store;
use super::counters::CounterAdd;
use super::parts::Parts;
use super::{Error, Found, Result};

/// Like [`Store::add`], with an outcome for each counter. If one fails, the others may take several commits.
pub async fn add_each(store: &Store, batch: &[CounterAdd<'_>]) -> Vec<Result<Option<Found>>> {
    let mut outcomes = Vec::with_capacity(batch.len());
    let mut parts = Parts::new(batch.len(), store.settings().timeout);
    while let Some(part) = parts.next() {
        let is_whole = part.len() == batch.len();
        match store.add(&batch[part.clone()]).await {
            Ok(Some(found)) => outcomes.extend(found.into_iter().map(|found| Ok(Some(found)))),
            Ok(None) => outcomes.resize(part.end, Ok(None)),
            Err(error) => {
                // Asking is quicker than halving, which waits for the lock at each step.
                if is_whole
                    && matches!(error, Error::Locked)
                    && let Some(locked) = find_locked(store, batch).await
                {
                    return Box::pin(add_unlocked(store, batch, &locked)).await;
                }
                if !parts.halve(&part, &error) {
                    outcomes.resize(part.end, Err(error));
                }
            }
        }
    }
    outcomes
}

/// Which counters are locked, if there is a choice and the store can name any.
async fn find_locked(store: &Store, batch: &[CounterAdd<'_>]) -> Option<Vec<bool>> {
    if batch.len() == 1 {
        return None;
    }
    let marks: Vec<_> = batch.iter().map(CounterAdd::mark_name).collect();
    let locked = store.locked(&marks).await.ok()?;
    locked.contains(&true).then_some(locked)
}

async fn add_unlocked(
    store: &Store,
    batch: &[CounterAdd<'_>],
    locked: &[bool],
) -> Vec<Result<Option<Found>>> {
    let free = batch.iter().zip(locked).filter(|(_, is_locked)| !**is_locked);
    let free: Vec<_> = free.map(|(add, _)| *add).collect();
    let mut outcomes = add_each(store, &free).await.into_iter();
    let outcome = |is_locked: &bool| {
        if *is_locked { Err(Error::Locked) } else { outcomes.next().expect("each has one") }
    };
    locked.iter().map(outcome).collect()
}
