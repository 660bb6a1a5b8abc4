//! Inspects the tags that no request has asked for: after a start, and after a store's fault.
//!
//! Every node does this at the same moment, to a store that has only just come back. So it is paced.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::coop::consume_budget;

use super::errors::log_error;
use super::inspect::inspect;
use super::known::Catalog;
use super::lookup::find;
use super::pacing::{GROUP, paced};
use crate::engine::definition::check_name;
use crate::engine::directory::Source;
use crate::engine::tag::Tag;

const CORRECTIONS: usize = 5;
const LEAST_PAUSE: Duration = Duration::from_millis(50);

/// Gives Leaf's `bare` rows definitions, so that they are listed before their first use. Then
/// records which of the `uncounted` tags have a mark, so that its deletion would be noticed.
pub async fn adopt(catalog: Arc<Catalog>, index: usize, bare: Vec<String>, uncounted: Vec<String>) {
    let catalog = &catalog;
    paced(&bare, LEAST_PAUSE, |name| async move {
        let adopted = async { find(catalog, check_name(name.as_bytes())?).await.map(drop) };
        log_error(name, adopted.await);
    })
    .await;
    paced(&uncounted, LEAST_PAUSE, |name| async move {
        // A dropped one may have left memory already.
        if let Ok(Some(Source { tag, member: None })) = find(catalog, name).await {
            correct(catalog, &tag, index).await;
        }
    })
    .await;
}

/// Inspects the tags that this node has reserved for in one store, or `all` that the store has
/// held.
///
/// A failover can lose commits. Looking now halts a tag, or writes a lost change again, long before
/// its next refill would. The tags with reservations come first, and those whose reservation is
/// known to be lost wait for no pause.
pub async fn audit(catalog: Arc<Catalog>, index: usize, all: bool) {
    let catalog = &catalog;
    let (mut lost, mut reserved, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for tag in catalog.tags.all() {
        let history = tag.supply.lock().histories().iter().find(|it| it.store == index).copied();
        match history.unwrap_or_default().reserved {
            Some(last) if last.fall(catalog.routes.store(index)).is_some() => lost.push(tag),
            Some(_) => reserved.push(tag),
            None if all && history.is_some_and(|history| history.version > 0) => others.push(tag),
            None => {}
        }
        consume_budget().await;
    }
    for group in lost.chunks(GROUP) {
        join_all(group.iter().map(|tag| correct(catalog, tag, index))).await;
    }
    reserved.append(&mut others);
    paced(&reserved, LEAST_PAUSE, |tag| correct(catalog, tag, index)).await;
}

/// Inspects the tag until the store needs no more correction. If the store fails, the tag's next
/// refill makes up for it.
async fn correct(catalog: &Catalog, tag: &Tag, index: usize) {
    for _ in 0..CORRECTIONS {
        if !matches!(inspect(catalog, tag, index).await, Ok(None)) {
            break;
        }
    }
    consume_budget().await;
}
