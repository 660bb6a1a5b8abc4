//! Brings a store of an earlier format up to the latest, in three steps. Any process can finish what
//! another has begun, and no tag is served in between.
//!
//! 1. Raise the format in the header. That fails the fence of every write of an older node, so all marks
//!    are final from here on.
//! 2. Write each tag in the new form, moved by the skips that it owed.
//! 3. Remove from the header what only step 2 needed.

use futures_util::{StreamExt, TryStreamExt, stream};
use tracing::{info, warn};

use super::retry::{Attempt, retry};
use super::write::{rejected, write_tag};
use crate::engine::definition::StoredTag;
use crate::engine::store::{Error, FORMAT, Header, Result, Store};

/// Enough tags to fill a batch of reads while another is being written.
pub const TAGS_AT_ONCE: usize = 1024;

/// Upgrades a store that has been opened, unless that is done. Older nodes can't use it afterwards, so a
/// shared store that they may be using is refused, unless `stops_old_nodes`.
pub async fn upgrade(store: &Store, stops_old_nodes: bool) -> Result<()> {
    let Some(old) = store.with_header(|header| header.upgrading.clone()) else { return Ok(()) };
    if store.with_header(Header::has_old_format) {
        if !stops_old_nodes {
            check_no_old_nodes(store).await?;
        }
        if !old.has_receipts()
            && let Err(error) = store.create_member_table().await
        {
            warn!(
                store = store.name(),
                "families need `nextid upgrade`, to make their table: {error}"
            );
        }
        store.change_header(Header::begin_upgrade).await?;
    }
    info!(store = store.name(), "upgrading the store to format {FORMAT}");
    let mut page = store.list(None).await?;
    while let Some((last, _)) = page.last().cloned() {
        // A tag that can't be read stays as it is, and is refused as before.
        page.retain(|(_, text)| StoredTag::parse(text).is_ok_and(|tag| tag.has_old_format()));
        let names = stream::iter(page).map(|(name, _)| Ok(name));
        names.try_for_each_concurrent(TAGS_AT_ONCE, |name| upgrade_tag(store, name)).await?;
        page = store.list(Some(&last)).await?;
    }
    let finish = |header: &mut Header| {
        // A failover may have lost the first step.
        if !header.has_old_format() {
            header.upgrading = None;
        }
    };
    store.change_header(finish).await
}

/// Refuses a shared store of an earlier format that older nodes may be using.
pub async fn check_no_old_nodes(store: &Store) -> Result<()> {
    let Some(header) = store.header() else { return Ok(()) };
    if !store.is_shared() || !header.has_old_format() {
        return Ok(());
    }
    let Some(old) = header.upgrading else { return Ok(()) };
    if old.has_receipts() && !store.roster().has_old_nodes().await? {
        return Ok(());
    }
    Err(Error::Unusable(format!(
        "it has an earlier format, and older nodes may be using it, which would reserve no more in \
         format {FORMAT}. Nothing was changed: when they may stop, run `nextid upgrade`, and then this again"
    )))
}

async fn upgrade_tag(store: &Store, name: String) -> Result<()> {
    retry(|| try_upgrade_tag(store, &name), || Err(keeps_changing())).await
}

async fn try_upgrade_tag(store: &Store, name: &str) -> Result<Attempt> {
    let loaded = store.load_to_upgrade(name).await?;
    // A failover has lost the first step.
    if loaded.header().has_old_format() {
        return Err(keeps_changing());
    }
    let Some(text) = &loaded.record.definition else { return Ok(Attempt::Done(())) };
    let mut stored = StoredTag::parse(text).map_err(rejected)?;
    if !stored.has_old_format() {
        return Ok(Attempt::Done(()));
    }
    stored.upgrade(&loaded);
    write_tag(store, &loaded, &stored).await.map(Attempt::of_swap)
}

fn keeps_changing() -> Error {
    Error::Down("it keeps changing during its upgrade".into())
}
