//! Prepares the tags that no request has asked for: after a start, and after a store's fault.
//!
//! Every node does this at the same moment, to a store that has only just come back. So it is paced: up to
//! 2,000 tags a second, and fewer if the store is slow.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::coop::consume_budget;

use crate::common::pacing::paced;
use crate::engine::catalog::log_error;
use crate::engine::definition::check_name;
use crate::engine::directory::Source;
use crate::engine::editor::{Editor, find};
use crate::engine::readiness::{Preparer, Purpose};
use crate::engine::tag::Tag;

const LEAST_PAUSE: Duration = Duration::from_millis(50);

/// Gives Leaf's `bare` rows definitions, so that they are listed before their first use. Then
/// records which of the `uncounted` tags have a mark, so that its deletion would be noticed.
pub async fn adopt(editor: Arc<Editor>, index: usize, bare: Vec<String>, uncounted: Vec<String>) {
    let editor = &editor;
    paced(&bare, LEAST_PAUSE, |name| async move {
        let adopted = async { find(editor, check_name(name.as_bytes())?).await.map(drop) };
        log_error(name, adopted.await);
    })
    .await;
    paced(&uncounted, LEAST_PAUSE, |name| async move {
        // A dropped one may have left memory already.
        if let Ok(Some(Source { tag, member: None })) = find(editor, name).await {
            correct(editor, &tag, index).await;
        }
    })
    .await;
}

/// Prepares the tags that this node has reserved for in one store. A mark that was lowered during an outage
/// shows only until another node moves it on, which may be long before the tag's next refill.
pub async fn audit(editor: Arc<Editor>, index: usize) {
    let mut reserved = Vec::new();
    for tag in editor.catalog.tags.all() {
        if tag.supply.lock().history(index).reserved.is_some() {
            reserved.push(tag);
        }
        consume_budget().await;
    }
    paced(&reserved, LEAST_PAUSE, |tag| correct(&editor, tag, index)).await;
}

/// Writes what the store should hold of the tag. If that fails, the tag's next refill makes up for it.
async fn correct(editor: &Editor, tag: &Tag, index: usize) {
    drop(Preparer { editor, tag, index }.prepare(Purpose::Look).await);
    consume_budget().await;
}
