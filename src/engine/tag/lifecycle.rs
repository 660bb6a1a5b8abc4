//! Starting, reloading and closing the registry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::task::JoinSet;
use tokio::task::coop::consume_budget;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Tag;
use super::control::Memory;
use super::registry::{DeclaredTags, Registry};
use super::sync::{Watcher, log_error};
use crate::engine::definition::{Definition, Stage, StoredTag};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::store::{self, ATTEMPTS, Slot, Store};

/// Tags that are worked on together, so that they share commits.
const AT_ONCE: usize = 512;
const WARM_RETRY: Duration = Duration::from_millis(200);
/// With very many tags, the rest are claimed while the node serves.
const CLAIMS_HOLD_START: Duration = Duration::from_secs(5);
const REFILLS_END_WITHIN: Duration = Duration::from_secs(5);

/// Why a node can't start, or can't take new declarations.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the store at {location} is refused: {cause}")]
    Store { location: String, cause: store::Error },
    #[error("tag '{name}': {cause}")]
    Tag { name: String, cause: Error },
}

impl Registry {
    /// Opens the stores and checks the config file against them. A shared store that is down is no
    /// error. The node runs for as long as the returned tasks are kept.
    pub async fn start(self: &Arc<Self>) -> Result<JoinSet<()>, StartError> {
        let mut watchers: Vec<_> = (0..self.routes().stores().len())
            .map(|index| Watcher::new(self.clone(), index))
            .collect();
        let polls = join_all(watchers.iter_mut().map(Watcher::poll)).await;
        for (store, poll) in self.routes().stores().zip(polls) {
            match poll {
                Err(error @ store::Error::Down(_)) if store.is_shared() => {
                    warn!(store = store.name(), location = %store.settings.location, "starting without the store: {error}");
                }
                poll => poll.map_err(|cause| StartError::Store {
                    location: store.settings.location.to_string(),
                    cause,
                })?,
            }
        }
        self.check(&self.configured.load())?;
        let mut tasks = JoinSet::new();
        tasks.spawn(self.clone().review_regularly());
        for watcher in watchers {
            tasks.spawn(watcher.drop_lost_reserves());
            tasks.spawn(watcher.run());
        }
        if self.routes().stores().len() > 1 {
            let _ = timeout(CLAIMS_HOLD_START, self.claim_pending()).await;
            tasks.spawn(self.clone().keep_claiming());
        }
        let waiting = self.warm(self.configured.load().tags.keys().cloned().collect()).await;
        if !self.finish_warming(&waiting) {
            tasks.spawn(self.clone().keep_warming(waiting));
        }
        Ok(tasks)
    }

    /// A store has been reached, and each tag of the config file has had IDs in reserve, or waits
    /// for another store that is down. A later outage doesn't change this: the node is then as
    /// useful as any other.
    pub fn is_ready(&self) -> bool {
        self.ready.load(SeqCst)
    }

    /// Nothing changes if this fails. Otherwise the returned task writes the settings to the stores.
    pub fn reload(
        self: &Arc<Self>,
        configured: DeclaredTags,
    ) -> Result<impl Future<Output = ()> + use<>, StartError> {
        self.check(&configured)?;
        let names: Vec<_> = configured.tags.keys().cloned().collect();
        self.unsettle_unknown(names.iter().cloned());
        self.configured.store(configured.into());
        for tag in self.all() {
            if tag.state().settings.token.is_some() || tag.state().unsettled {
                log_error(&tag.name, self.refresh(&tag.name));
            }
        }
        Ok(self.clone().keep_warming(names))
    }

    /// Stops all tags, and gives back what they hold. If it is cut short, the rest is a gap.
    pub async fn close(&self) {
        self.shared.closing.store(true, SeqCst);
        self.shared.retry_now.notify_waiters();
        self.shared.refills.close();
        if timeout(REFILLS_END_WITHIN, self.shared.refills.wait()).await.is_err() {
            return warn!("a store is not answering; the IDs in reserve become a gap");
        }
        let give_back = async |tag: Arc<Tag>| {
            if let Err(error) = tag.give_back().await {
                warn!(tag = &*tag.name, "the IDs in reserve become a gap: {error}");
            }
            consume_budget().await;
        };
        // In the store's own order, it reads each of its pages once.
        let mut holding = BTreeMap::new();
        for tag in self.all() {
            if tag.control.lock().memories().iter().any(|memory| memory.holding) {
                holding.insert(tag.name.clone(), tag);
            }
            consume_budget().await;
        }
        stream::iter(holding.into_values()).for_each_concurrent(AT_ONCE, give_back).await;
        // Another node sweeps any that are left.
        let shared = self.routes().stores().filter(|store| store.is_shared());
        join_all(shared.map(Store::delete_receipts)).await;
    }

    /// Whether the file's tags and keys agree with what is known of the stores.
    fn check(&self, configured: &DeclaredTags) -> Result<(), StartError> {
        for (name, file) in &configured.tags {
            let at = self.change_context(name, &configured.keys);
            let known = self.get(name.as_bytes()).map(|tag| tag.state().definition.clone());
            let new = match &known {
                // Settling the tag reports a `max` that is too low, and goes on without it.
                Some(old) if !old.dropped && old.floor_above_max(file).is_some() => {
                    old.altered(&file.without_max(), at)
                }
                Some(old) if !old.dropped => old.altered(file, at),
                dropped => Definition::draft(file, dropped.as_ref(), 0, at),
            };
            new.and_then(|new| self.check_workers(name, &new))
                .map_err(|cause| StartError::Tag { name: name.clone(), cause })?;
        }
        for tag in self.live() {
            match tag.state().definition.key(&configured.keys) {
                Err(changed) if changed.kind() == ErrorKind::Unsafe => {
                    return Err(StartError::Tag { name: tag.name.to_string(), cause: changed });
                }
                Err(missing) => {
                    warn!(tag = &*tag.name, "the tag gives IDs but no tokens: {}", missing)
                }
                Ok(_) => {}
            }
        }
        Ok(())
    }

    async fn keep_warming(self: Arc<Self>, mut waiting: Vec<String>) {
        loop {
            waiting = self.warm(waiting).await;
            if self.finish_warming(&waiting) {
                return;
            }
            sleep(WARM_RETRY).await;
        }
    }

    /// Makes the node ready if it is of use, and returns whether nothing more is awaited.
    fn finish_warming(&self, waiting: &[String]) -> bool {
        let routes = self.routes();
        let is_up = |index| routes.store(index).fault().is_none();
        // A new tag needs every store, and an old one those of its route.
        let waits_for_outage = |name: &String| match self.get(name.as_bytes()) {
            Some(tag) => !tag.route.iter().all(is_up),
            None => !(0..routes.stores().len()).all(is_up),
        };
        let serves_some = || self.live().any(|tag| tag.route.iter().any(is_up));
        let done = waiting.is_empty() && routes.stores().any(|store| store.header().is_some());
        if done || (waiting.iter().all(waits_for_outage) && serves_some()) {
            self.ready.store(true, SeqCst);
        }
        done
    }

    /// Returns the tags that are still waiting for a store.
    async fn warm(&self, names: Vec<String>) -> Vec<String> {
        let warm = |name: String| async move {
            let result = async {
                self.settle(&name).await?;
                self.open(&name).await?.warm().await
            }
            .await;
            let waiting = result.as_ref().is_err_and(|refusal| refusal.is_passing());
            log_error(&name, result);
            waiting.then_some(name)
        };
        stream::iter(names)
            .map(warm)
            .buffer_unordered(AT_ONCE)
            .filter_map(std::future::ready)
            .collect()
            .await
    }
}

impl Tag {
    /// The only place where a mark falls. That swap is never retried: had the first applied, another
    /// node could have reserved up to the same value since, and a second would take that back.
    async fn give_back(&self) -> store::Result<()> {
        let Some((slot, unused)) = self.generator.with(&self.state().settings).close() else {
            return Ok(());
        };
        let ends_here = |memory: &Memory| {
            let last = memory.reserved.filter(|last| (last.slot, last.end) == (slot, unused.end));
            Some((self.shared.routes.store(memory.store), last.filter(|_| memory.holding)?))
        };
        let Some((store, last)) = self.control.lock().memories().iter().find_map(ends_here) else {
            return Ok(());
        };
        for _ in 0..ATTEMPTS {
            let loaded = store.load(&self.name).await?;
            let Ok(mut stored) = StoredTag::of(&loaded.record) else { break };
            // A window's skip is counted from its mark, so one that is owed must not start lower.
            let mut caught_up = stored.clone();
            let is_sound = caught_up.catch_up(&loaded, loaded.header()).is_ok()
                && caught_up.definition == stored.definition
                && matches!(caught_up.stage(), Stage::Live | Stage::Dropped)
                && last.loss(store).is_none();
            let counts = slot == Slot::Segment;
            let to = unused.start.max(if counts { stored.definition.floor } else { 0 });
            if !is_sound || loaded.mark(slot) != Some(unused.end) || to >= unused.end {
                break;
            }
            if !counts || !loaded.shared || stored.lowered_from >= unused.end {
                return store.give_back(&loaded, slot, to..unused.end).await;
            }
            stored.lowered_from = unused.end;
            store.define(&loaded, &stored.encode()).await?;
        }
        Ok(())
    }
}
