//! Keeps a name from changing its owner. A member that became a tag, or a member of another family,
//! would start again.
//!
//! So a new name under a family, and a new family, are written in three steps:
//!
//! 1. Lock the names in the store's header. That fails the fence of every add under way, and no node
//!    sends another while the lock lasts.
//! 2. Check that the name takes over no member, and write its definition under the locked header.
//! 3. End the lock. Each node sees the new version, and reads the new definitions before it next adds
//!    to a member or creates a tag.
//!
//! If the writer dies in between, any node's watcher ends the lock. That changes the header again,
//! so a write that arrives late loses.

use std::time::Duration;

use futures_util::future::join_all;
use smol_str::SmolStr;
use tokio::time::{sleep, timeout};

use super::retry::Attempt;
use super::write::write_tag;
use crate::engine::catalog::{Catalog, busy, store_error};
use crate::engine::definition::StoredTag;
use crate::engine::error::Error;
use crate::engine::store::{LoadedTag, Store};

/// A lock that has lasted this long is taken for that of a writer that has died.
pub const LOCK_LIFE: Duration = Duration::from_secs(1);
const LOOK_AGAIN: Duration = Duration::from_millis(2);

/// Writes a definition or a claim to one store.
pub async fn define(
    catalog: &Catalog,
    index: usize,
    at: &LoadedTag,
    new: &StoredTag,
) -> Result<Attempt, Error> {
    let store = catalog.routes.store(index);
    new.check_halt_is_due(at, store.name())?;
    let failed = |error| store_error(store, &error);
    let is_family = new.definition.settings.is_family();
    let old = at.record.definition.as_deref();
    let is_new = old.is_none_or(|old| is_family && !StoredTag::is_family(old));
    if is_new && !catalog.polls[index].knows_names(at.header()) {
        await_names(catalog, index).await?;
        return Ok(Attempt::Again);
    }
    let above = families_above(catalog, index, &at.tag);
    if !is_new || (!is_family && above.is_empty()) {
        return write_tag(store, at, new).await.map(Attempt::of_swap).map_err(failed);
    }
    // A refusal that is certain is not worth holding up the members for.
    check_takeover(store, &above, &at.tag, is_family).await?;
    let Some(locked) = store.lock_names(at).await.map_err(failed)? else {
        return Ok(Attempt::Again);
    };
    let outcome = match check_takeover(store, &above, &at.tag, is_family).await {
        Ok(()) => write_tag(store, &locked, new).await.map(Attempt::of_swap).map_err(failed),
        Err(refusal) => Err(refusal),
    };
    match &outcome {
        Ok(Attempt::Done(())) if is_family => catalog.note_family(&at.tag, index),
        // The write may yet happen. The watcher finds out when it ends the lock.
        Err(error) if error.is_transient() => return outcome,
        _ => {}
    }
    // If this fails, the watcher ends the lock.
    let _ = store.unlock_names(locked.header().names_version()).await;
    outcome
}

/// The families above `name` of which the store with this index has a record.
pub fn families_above(catalog: &Catalog, index: usize, name: &str) -> Vec<SmolStr> {
    let above = catalog.tags.families.above(name).into_iter();
    above.filter(|(_, stores)| stores.contains(index)).map(|(family, _)| family).collect()
}

/// Refuses a new tag whose name is a member of one of the `families` in this store, or a new family
/// whose name any of their members starts with.
pub async fn check_takeover(
    store: &Store,
    families: &[SmolStr],
    name: &str,
    is_family: bool,
) -> Result<(), Error> {
    for family in families {
        let rest = &name[family.len()..];
        let next =
            store.members(family, rest, 1).await.map_err(|error| store_error(store, &error))?;
        let is_taken = |member: &String| member == rest || (is_family && member.starts_with(rest));
        if let Some(member) = next.into_iter().map(|(member, _)| member).find(is_taken) {
            let member = format!("{family}{member}");
            return Err(Error::WouldTakeMember { family: family.to_string(), member });
        }
    }
    Ok(())
}

/// Waits until this node knows all the families of the store with this index.
pub async fn await_names(catalog: &Catalog, index: usize) -> Result<(), Error> {
    let store = catalog.routes.store(index);
    let polls = &catalog.polls[index];
    let is_known = || match store.fault() {
        None => Ok(store.with_header(|header| polls.knows_names(header))),
        Some(fault) => Err(store_error(store, &fault)),
    };
    let wait = async {
        while !is_known()? {
            polls.poll().await;
            if !is_known()? {
                sleep(LOOK_AGAIN).await;
            }
        }
        Ok(())
    };
    timeout(LOCK_LIFE * 3, wait).await.unwrap_or_else(|_| Err(busy(store)))
}

/// Learns of the families that other nodes have made up to now, in the stores that are up.
pub async fn learn_new_families(catalog: &Catalog) {
    let may_have_news = |(store, _): &(&Store, _)| store.is_shared() && store.is_up();
    let stores = catalog.routes.stores().zip(&catalog.polls).filter(may_have_news);
    join_all(stores.map(|(_, polls)| polls.poll())).await;
}
