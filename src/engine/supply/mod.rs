//! Keeps the tags supplied with IDs: refills, the requests that wait for them, and giving back. `strict`
//! serves the tags that keep no reserve.
//!
//! A refill and a strict draw take the same steps:
//!
//! | Step | A refill | A strict draw |
//! |---|---|---|
//! | Prepare the tag, with `readiness` | Before each reservation | Once, for as long as the fence holds |
//! | Plan | The generator picks a range | The requests for each name become one add |
//! | Commit | `Store::reserve`, with the other refills that wait | `Store::add` |
//! | Deliver | The range goes to the generator | Each pipeline gets its answers |

mod give_back;
mod refill;
mod strict;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use give_back::give_all_back;
use parking_lot::Mutex;
use refill::Refill;
pub use strict::{Answers, CounterAnswer, Operation, PendingAnswers, Pipeline, check_set};
use strict::{WriteQueue, Writer};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use tracing::warn;
pub use wait::{draw_ids, draw_without_waiting, last_value, wait_for_reserve};

use crate::common::panic::pass_on_panic;
use crate::engine::directory::Source;
use crate::engine::editor::Editor;
use crate::engine::store::Store;
use crate::engine::tag::{RefillRequests, Tag};

const REFILLS_END_WITHIN: Duration = Duration::from_secs(5);

/// Runs the refills of one node's tags, and a writer for each store's strict ones.
pub struct Supply {
    editor: Arc<Editor>,
    /// `None` once the refills have been started.
    requests: Mutex<Option<RefillRequests<Tag>>>,
    /// One for each store.
    queues: Vec<Arc<WriteQueue>>,
    running: TaskTracker,
}

impl Supply {
    /// `requests` is the other end of the catalog's queue.
    pub fn new(editor: Arc<Editor>, requests: RefillRequests<Tag>) -> Self {
        let queues =
            editor.catalog.routes.stores().map(|store| WriteQueue::new(store).into()).collect();
        Self { editor, requests: Some(requests).into(), queues, running: TaskTracker::new() }
    }

    /// Queues a request to a strict tag or a member, for its store's next batch.
    pub fn queue(&self, source: &Source, operation: Operation) -> PendingAnswers<'_> {
        let mut pipeline = Pipeline::default();
        pipeline.push(&source.tag, source.suffix(), operation);
        self.queue_all(pipeline.into())
    }

    /// Queues a pipeline that has at least one request.
    pub fn queue_all(&self, pipeline: Arc<Pipeline>) -> PendingAnswers<'_> {
        self.queues[pipeline.store().expect("it has a request")].push(pipeline)
    }

    /// How many more strict requests may come before a caller that has one waiting should hold the next back.
    pub fn room(&self) -> usize {
        self.queues.iter().map(|queue| queue.room()).min().unwrap_or(0)
    }

    /// The task that runs the writers, and starts a refill for each tag that asks. Dropping it ends
    /// them all. It panics if one of them does, since its tags would otherwise wait for ever.
    pub fn run(&self) -> impl Future<Output = ()> + use<> {
        let editor = self.editor.clone();
        let running = self.running.clone();
        let mut requests = self.requests.lock().take().expect("an engine is started once");
        let queues = self.queues.clone();
        async move {
            let mut tasks = JoinSet::new();
            for (index, queue) in queues.into_iter().enumerate() {
                let writer = Writer::new(editor.clone(), index, queue);
                tasks.spawn(running.track_future(writer.run()));
            }
            loop {
                tokio::select! {
                    biased;
                    Some(ended) = tasks.join_next() => pass_on_panic(ended),
                    Some(tag) = requests.recv() => {
                        let refill = Refill { editor: editor.clone(), tag };
                        tasks.spawn(running.track_future(refill.run()));
                    }
                }
            }
        }
    }

    /// Ends the refills, stops all tags, and gives back what they hold. Returns whether every store
    /// answered. If one did not, or if this is cut short, what is left becomes a gap.
    pub async fn close(&self) -> bool {
        self.editor.catalog.refills.close();
        for queue in &self.queues {
            queue.wake();
        }
        self.running.close();
        if timeout(REFILLS_END_WITHIN, self.running.wait()).await.is_err() {
            warn!("a store is not answering; the IDs in reserve become a gap");
            return false;
        }
        let is_whole = give_all_back(&self.editor.catalog).await;
        // If this fails, another node or the next start clears up.
        join_all(self.editor.catalog.routes.stores().map(Store::leave)).await;
        is_whole
    }
}
