//! Writes the declared tags to the stores and fills their reserves, and so decides when a node is ready.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use crate::engine::catalog::log_error;
use crate::engine::editor::{Editor, open_tag, write_declared};
use crate::engine::error::Error;
use crate::engine::supply::wait_for_reserve;

/// Tags that are worked on together, so that they share commits.
const AT_ONCE: usize = 512;
const WARM_RETRY: Duration = Duration::from_millis(200);

/// Makes the declared tags ready to serve.
pub struct WarmUp {
    editor: Arc<Editor>,
    ready: AtomicBool,
}

impl WarmUp {
    pub fn new(editor: Arc<Editor>) -> Arc<Self> {
        Self { editor, ready: false.into() }.into()
    }

    /// Whether a store has been reached, and each declared tag has had IDs in reserve or waits for
    /// another store that is down. A later outage doesn't change this: the node is then as useful as
    /// any other.
    pub fn is_ready(&self) -> bool {
        self.ready.load(SeqCst)
    }

    /// Warms the tags again and again, until none waits for a store.
    pub async fn keep_warming(self: Arc<Self>, mut waiting: Vec<String>) {
        loop {
            waiting = self.warm(waiting).await;
            if self.finish_warming(&waiting) {
                return;
            }
            sleep(WARM_RETRY).await;
        }
    }

    /// Makes the node ready if it is of use with these tags still `waiting`. Returns whether
    /// nothing more is awaited.
    pub fn finish_warming(&self, waiting: &[String]) -> bool {
        let routes = &self.editor.catalog.routes;
        let is_up = |index| routes.store(index).is_up();
        // A new tag needs every store, and an old one those of its route.
        let waits_for_outage = |name: &String| match self.editor.catalog.tags.get(name.as_bytes()) {
            Some(tag) => !tag.route().iter().all(is_up),
            None => !(0..routes.stores().len()).all(is_up),
        };
        let serves_some =
            || self.editor.catalog.tags.live().any(|tag| tag.route().iter().any(is_up));
        let done = waiting.is_empty() && routes.stores().any(|store| store.header().is_some());
        if done || (waiting.iter().all(waits_for_outage) && serves_some()) {
            self.ready.store(true, SeqCst);
        }
        done
    }

    /// Writes each tag's settings, and waits for its first reservation, unless it is strict or blank. Returns
    /// the tags that still wait for a store.
    pub async fn warm(&self, names: Vec<String>) -> Vec<String> {
        let each = |name: String| async move {
            let result = self.warm_tag(&name).await;
            let waiting = result.as_ref().is_err_and(Error::is_transient);
            log_error(&name, result);
            waiting.then_some(name)
        };
        let results = stream::iter(names).map(each).buffer_unordered(AT_ONCE);
        results.filter_map(std::future::ready).collect().await
    }

    async fn warm_tag(&self, name: &str) -> Result<(), Error> {
        write_declared(&self.editor, name).await?;
        let tag = open_tag(&self.editor, name).await?;
        if tag.state().settings.is_strict || tag.is_blank() {
            return Ok(());
        }
        wait_for_reserve(&tag).await
    }
}
