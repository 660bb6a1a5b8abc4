//! Opens a store with the access that a command needs, and leaves its roster afterwards.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use crate::engine::clock::Clock;
use crate::engine::records;
use crate::engine::store::{self, Access, Header, Store, StoreSettings};

/// Makes a handle on a store for maintenance that must not create it.
pub fn existing(settings: StoreSettings, clock: &Arc<dyn Clock>) -> Result<Store> {
    let store = Store::new(StoreSettings { create: false, ..settings }, clock.clone())?;
    Ok(store.with_access(Access::Maintain))
}

/// Makes a handle on the store that a migration goes to. It is created if its settings allow that.
pub fn target(settings: StoreSettings, clock: &Arc<dyn Clock>) -> Result<Store> {
    Ok(Store::new(settings, clock.clone())?)
}

/// Makes a handle that changes nothing in the store, and needs no right to.
pub fn reader(settings: StoreSettings, clock: Arc<dyn Clock>) -> Result<Store> {
    let settings = StoreSettings { create: false, only_reads: true, ..settings };
    Ok(Store::new(settings, clock)?.with_access(Access::Look))
}

pub async fn open(store: Store) -> Result<(Store, Header)> {
    store.probe().await.with_context(|| refused(&store))?;
    let header = store.header().expect("the probe has read it");
    Ok((store, header))
}

/// Like [`open`], and upgrades a store of an earlier format.
pub async fn open_to_write(store: Store) -> Result<(Store, Header)> {
    let (store, _) = open(store).await?;
    records::upgrade(&store, false).await.with_context(|| refused(&store))?;
    let header = store.header().expect("the probe has read it");
    Ok((store, header))
}

/// Opens a store for a dry run. It fails where [`open_to_write`] would, and changes nothing.
pub async fn open_to_plan(store: Store) -> Result<(Store, Header)> {
    let (store, header) = open(store.with_access(Access::Look)).await?;
    records::check_no_old_nodes(&store).await.with_context(|| refused(&store))?;
    Ok((store, header))
}

/// Opens a store, even a retired one, only to read it.
pub async fn open_to_list(
    settings: StoreSettings,
    clock: Arc<dyn Clock>,
) -> Result<(Store, Header)> {
    let store = reader(settings, clock)?;
    match store.probe().await {
        Err(error) if error == store::empty() => bail!("there is no store there"),
        opened => opened?,
    };
    let header = store.header().context("it has no header")?;
    Ok((store, header))
}

/// Does a tool's `work`, and then takes it off the rosters that it has joined, even if the work has failed.
pub async fn then_leave<T>(stores: &[&Store], work: impl Future<Output = T>) -> T {
    let outcome = work.await;
    for store in stores.iter().filter(|store| store.is_shared()) {
        // If this fails, a node strikes the entry off.
        let _ = store.leave().await;
    }
    outcome
}

fn refused(store: &Store) -> String {
    format!("the store at {} is refused", store.settings().location)
}
