//! This node's answer to a loss in one store: it drops the reserves that the store lacks, puts back the
//! definitions and marks that it knows, and then says so in the roll call.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use smol_str::SmolStr;
use tokio::task::coop::consume_budget;
use tokio::time::{sleep, timeout};
use tracing::error;

use crate::engine::catalog::{Catalog, drop_unsafe_reserve};
use crate::engine::directory::Source;
use crate::engine::editor::{Editor, find};
use crate::engine::error::Error;
use crate::engine::journal::JOURNAL;
use crate::engine::readiness::{Preparer, Recovery};
use crate::engine::records::{Attempt, TAGS_AT_ONCE};
use crate::engine::store::Store;
use crate::engine::tag::Tag;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(2);

/// How long a node that is stopping waits for its own answer. Without it every tag needs an admin, so it
/// comes before giving IDs back. The caller's own limit may be shorter.
const LAST_ANSWER_WAIT: Duration = Duration::from_secs(60);

/// How often it tries to reach the store for that. The first tries may still go to the old primary.
const LAST_POLLS: usize = 4;
const BETWEEN_LAST_POLLS: Duration = Duration::from_millis(250);

/// Answers for this node in one store.
pub struct Answerer {
    editor: Arc<Editor>,
    index: usize,
    /// The store's resets when the tags in memory were last looked through.
    resets: u64,
    /// The tags whose latest definition the store may have lost.
    changed: BTreeSet<SmolStr>,
    /// The log has said that this node can't answer since those resets.
    has_complained: bool,
}

impl Answerer {
    pub fn new(editor: Arc<Editor>, index: usize) -> Self {
        Self { editor, index, resets: 0, changed: BTreeSet::new(), has_complained: false }
    }

    /// Answers whenever the store's losses change.
    pub async fn run(mut self) {
        let mut loss_events = self.store().loss_events();
        loop {
            let mut retry = FIRST_RETRY;
            while self.answer().await.is_again() {
                let _ = timeout(retry, loss_events.changed()).await;
                retry = LAST_RETRY.min(retry * 2);
            }
            if loss_events.changed().await.is_err() {
                return;
            }
        }
    }

    /// A task that drops each reserve that the store has lost, and replaces it once the doubt has ended. It
    /// runs apart from the answers, which can wait long for a store.
    pub fn drop_lost_reserves(&self) -> impl Future<Output = ()> + use<> {
        let catalog = self.editor.catalog.clone();
        let index = self.index;
        let mut loss_events = self.store().loss_events();
        async move {
            let store = catalog.routes.store(index);
            let mut resets_seen = 0;
            let mut dropped = Vec::new();
            while loss_events.changed().await.is_ok() {
                let resets = store.roster().resets();
                if resets != resets_seen {
                    resets_seen = resets;
                    for tag in catalog.tags.all() {
                        if drop_unsafe_reserve(&catalog.routes, &tag) {
                            dropped.push(tag);
                        }
                    }
                }
                if store.with_header(|header| header.losses.first_doubt().is_none()) {
                    for tag in dropped.drain(..) {
                        tag.request_refill();
                    }
                }
                catalog.refills.retry_now();
            }
        }
    }

    fn store(&self) -> &Store {
        self.editor.catalog.routes.store(self.index)
    }

    async fn answer(&mut self) -> Attempt {
        let catalog = self.editor.catalog.clone();
        let store = catalog.routes.store(self.index);
        let roster = store.roster();
        if !store.is_shared() || catalog.refills.is_closing() {
            return Attempt::Done(());
        }
        if !store.is_up() {
            return Attempt::Again;
        }
        let resets = roster.resets();
        if resets != self.resets {
            self.resets = resets;
            self.has_complained = false;
            self.find_changed().await;
        }
        if !self.recover_all().await {
            return Attempt::Again;
        }
        if !roster.is_absent() {
            return Attempt::Done(());
        }
        if roster.has_forgotten() {
            if !self.has_complained {
                self.has_complained = true;
                error!(
                    target: JOURNAL,
                    store = store.name(),
                    "this node can't answer the roll call: the store has lost more of its commits than \
                     it remembers"
                );
            }
            return Attempt::Done(());
        }
        let answered = roster.answer(self.resets).await;
        if answered.is_ok() && !roster.is_absent() { Attempt::Done(()) } else { Attempt::Again }
    }

    async fn find_changed(&mut self) {
        let roster = self.editor.catalog.routes.store(self.index).roster();
        for tag in self.editor.catalog.tags.all() {
            let seen = tag.supply.lock().history(self.index).seen;
            if seen.is_some_and(|seen| roster.has_fallen(seen)) {
                self.changed.insert(tag.name.clone());
            }
            consume_budget().await;
        }
    }

    /// Returns whether the store now has all that it lacked, apart from the tags that wait for a skip.
    async fn recover_all(&mut self) -> bool {
        let editor = &*self.editor;
        let index = self.index;
        let mut names = self.changed.clone();
        names.extend(self.store().roster().lost_tags());
        let mut outcomes = stream::iter(names)
            .map(async |name| (recover_name(editor, &name, index).await, name))
            .buffer_unordered(TAGS_AT_ONCE);
        let mut is_whole = true;
        let mut has_refusal = false;
        while let Some((outcome, name)) = outcomes.next().await {
            match outcome {
                Ok(Recovery::WaitsForSkip) => {}
                Ok(Recovery::Done) => {
                    self.changed.remove(&name);
                }
                Err(error) => {
                    is_whole = false;
                    has_refusal |= !error.is_transient();
                    if !self.has_complained && !error.is_transient() {
                        let tag = name.as_str();
                        error!(tag, "this node can't answer the roll call for the tag: {error}");
                    }
                }
            }
            consume_budget().await;
        }
        self.has_complained |= has_refusal;
        is_whole
    }
}

/// Gives a node that is stopping the time to notice a failover and to answer for it. Otherwise it would be
/// absent for good.
pub async fn await_answer(catalog: &Catalog, index: usize) {
    let store = catalog.routes.store(index);
    if store.with_header(|header| header.primary.is_none()) {
        return;
    }
    let answered = async {
        for _ in 0..LAST_POLLS {
            catalog.polls[index].poll().await;
            if store.is_up() {
                break;
            }
            sleep(BETWEEN_LAST_POLLS).await;
        }
        while store.is_up() && store.roster().is_absent() && !store.roster().has_forgotten() {
            sleep(FIRST_RETRY).await;
        }
    };
    let _ = timeout(LAST_ANSWER_WAIT, answered).await;
}

async fn recover_name(editor: &Editor, name: &str, index: usize) -> Result<Recovery, Error> {
    let catalog = &editor.catalog;
    let tag: Arc<Tag> = match catalog.tags.get(name.as_bytes()) {
        Some(tag) => tag,
        // It was purged, so it had reserved nothing.
        None if catalog.routes.store(index).roster().lost_of(name).is_none() => {
            return Ok(Recovery::Done);
        }
        // It was dropped, and has left memory.
        None => match find(editor, name).await? {
            Some(Source { tag, member: None }) => tag,
            _ => return Err(Error::NoSuchTag),
        },
    };
    Preparer { editor, tag: &tag, index }.recover().await
}
