//! The commands that take a store as a whole: `init`, `upgrade`, `backup` and `nodes`.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::opening::{existing, open, open_to_list};
use super::outcome::{BackedUp, Initialized, ListedNodes, StoreSummary, Upgraded};
use crate::engine::clock::Clock;
use crate::engine::records;
use crate::engine::report::report_on_nodes;
use crate::engine::store::{self, Access, FORMAT, Store, StoreSettings};

/// Creates each store that doesn't exist, even where a node would refuse to for fear that it exists
/// elsewhere.
pub async fn init(stores: Vec<StoreSettings>, clock: Arc<dyn Clock>) -> Result<Vec<Initialized>> {
    let mut outcomes = Vec::new();
    for settings in stores {
        // A directory's doubt would fail this before the probe.
        let settings = StoreSettings { create_anyway: !settings.is_shared(), ..settings };
        let before = existing(settings.clone(), &clock)?.probe().await;
        let settings = StoreSettings { create: true, create_anyway: true, ..settings };
        let store = Store::new(settings, clock.clone())?.with_access(Access::Maintain);
        let (store, header) = open(store).await?;
        outcomes.push(Initialized {
            store: StoreSummary::of(&store, &header),
            existed: before.is_ok(),
            doubt: before.err().filter(|error| *error != store::empty()).map(|why| why.to_string()),
        });
    }
    Ok(outcomes)
}

/// Raises the stores to the latest format, even if older nodes are using them. It also makes the tables
/// that a node may lack the right to make.
pub async fn upgrade(stores: Vec<Store>) -> Result<Vec<Upgraded>> {
    let mut outcomes = Vec::new();
    for store in stores {
        let (store, header) = open(store.with_access(Access::Look)).await?;
        store.create_member_table().await?;
        records::upgrade(&store, true).await?;
        let location = store.settings().location.clone();
        if !header.retired {
            // This gives it its place.
            open(store.with_access(Access::Maintain)).await?;
        }
        outcomes.push(Upgraded { location, format: FORMAT, was_older: header.upgrading.is_some() });
    }
    Ok(outcomes)
}

/// Makes a consistent copy of a sled store in the directory `to`, even while a node uses the store. The
/// copy is in doubt wherever it is opened.
pub fn back_up(settings: &StoreSettings, to: &Path) -> Result<BackedUp> {
    let location = &settings.location;
    let from = location.directory().with_context(|| {
        format!("the store at {location} is no directory; back it up with its database's own tools")
    })?;
    let (header, names) = match store::sled::back_up(from, to) {
        Err(error) if error.downcast_ref() == Some(&store::empty()) => {
            anyhow::bail!("there is no store at {location}")
        }
        copied => copied.with_context(|| format!("the store at {location} was not backed up"))?,
    };
    Ok(BackedUp { has_old_format: header.has_old_format(), id: header.id, names })
}

/// Reads the roster of a shared store, and changes nothing.
pub async fn nodes(settings: StoreSettings, clock: Arc<dyn Clock>) -> Result<ListedNodes> {
    let (store, header) = open_to_list(settings, clock).await?;
    Ok(ListedNodes {
        store: StoreSummary::of(&store, &header),
        nodes: report_on_nodes(&store, store.roster().read().await?),
        doubt: header.losses.doubt(store.now_ms()),
        is_on_read_only_host: store.is_on_read_only_host().await?,
    })
}
