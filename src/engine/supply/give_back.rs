//! Gives the unused part of each reserve back to its store, so that a clean stop leaves no gap.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::task::coop::consume_budget;
use tracing::warn;

use crate::common::statistic::Statistic;
use crate::engine::catalog::Catalog;
use crate::engine::definition::{Stage, StoredTag};
use crate::engine::records::write_tag;
use crate::engine::store::{self, ATTEMPTS, Slot};
use crate::engine::tag::{Reserved, Tag};

/// Tags that are worked on together, so that they share commits.
const AT_ONCE: usize = 512;

/// Stops every tag that holds IDs, and gives them back. No refill may be running. Returns whether
/// every store answered.
pub async fn give_all_back(catalog: &Catalog) -> bool {
    // In the store's own order, it reads each of its pages once.
    let mut holders = BTreeMap::new();
    for tag in catalog.tags.all() {
        if tag.supply.lock().histories().iter().any(|history| history.holds_ids) {
            holders.insert(tag.name.clone(), tag);
        }
        consume_budget().await;
    }
    let failures = &Statistic::default();
    let each = |tag: Arc<Tag>| async move {
        if let Err(error) = give_back(catalog, &tag).await {
            warn!(tag = &*tag.name, "the IDs in reserve become a gap: {error}");
            failures.add(1);
        }
        consume_budget().await;
    };
    stream::iter(holders.into_values()).for_each_concurrent(AT_ONCE, each).await;
    failures.get() == 0
}

/// Stops the tag, and lowers its mark over the IDs that it has not issued.
///
/// Nothing else lowers the mark of a tag that was used. The swap is never retried: had the first
/// applied, another node could have reserved up to the same value since, and a second would take
/// that back.
async fn give_back(catalog: &Catalog, tag: &Tag) -> store::Result<()> {
    let Some((slot, unused)) = tag.generator.with(&tag.state().settings).close() else {
        return Ok(());
    };
    let Some((index, last)) = reservation_ending_at(tag, slot, unused.end) else { return Ok(()) };
    let store = catalog.routes.store(index);
    for _ in 0..ATTEMPTS {
        let loaded = store.load(&tag.name).await?;
        let Ok(mut stored) = StoredTag::of(&loaded.record) else { break };
        // A window's skip is counted from its mark, so one that is owed must not start lower.
        let mut caught_up = stored.clone();
        let is_sound = caught_up.catch_up(&loaded) == Ok(None)
            && caught_up.definition == stored.definition
            && matches!(caught_up.stage(), Stage::Live | Stage::Dropped)
            && stored.definition.resolve(loaded.shared).is_ok_and(|settings| !settings.is_strict)
            && !last.has_fallen(store)
            && store.roster().lost_of(&tag.name).is_none();
        let is_segment = slot == Slot::Segment;
        let to = unused.start.max(if is_segment { stored.definition.floor } else { 0 });
        if !is_sound || loaded.mark(slot) != Some(unused.end) || to >= unused.end {
            break;
        }
        if !is_segment || !loaded.shared || stored.lowered_from >= unused.end {
            return store.give_back(&loaded, slot, to..unused.end).await;
        }
        stored.lowered_from = unused.end;
        write_tag(store, &loaded, &stored).await?;
    }
    Ok(())
}

/// The last reservation in a store from which the tag holds IDs, if it ends here, with that store's index.
fn reservation_ending_at(tag: &Tag, slot: Slot, end: u64) -> Option<(usize, Reserved)> {
    for history in tag.supply.lock().histories() {
        if let Some(last) = history.reserved
            && history.holds_ids
            && last.slot == slot
            && last.end == end
        {
            return Some((history.store(), last));
        }
    }
    None
}
