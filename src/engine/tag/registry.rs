//! From a name to its tag. Looking one up takes no lock.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tracing::error;

use super::claims::{Trace, Traces};
use super::index::{Index, Table};
use super::report::{StoreReport, TagReport};
use super::routes::Routes;
use super::state::TagState;
use super::{Shared, Tag};
use crate::common::counter::Counter;
use crate::common::pattern::Pattern;
use crate::engine::clock::Clock;
use crate::engine::definition::{
    ChangeContext, Definition, GivenSettings, Keys, Stage, StoredTag, WorkerPin,
};
use crate::engine::error::Error;
use crate::engine::store::{self, Store, StoreSettings};

/// Dropped tags are swept from memory after this many drops, or with many tags, after one drop for
/// each [`LIVE_PER_DROP`] of them, since a sweep visits them all.
const DROPS_PER_SWEEP: u64 = 1024;
const LIVE_PER_DROP: u64 = 32;

/// How many states are kept for other tags to share.
const COMMON_STATES: usize = 16;

/// What a reload can change.
#[derive(Clone, Default)]
pub struct DeclaredTags {
    /// What the log calls whoever declared them.
    pub origin: &'static str,
    pub tags: BTreeMap<String, GivenSettings>,
    pub keys: Keys,
    /// The names that first use may create. `None` is all on sled, and none on a shared store.
    pub auto_create: Option<Vec<Pattern>>,
}

#[derive(Clone)]
pub struct EngineSettings {
    pub configured: DeclaredTags,
    pub node: WorkerPin,
    pub max_tags: u64,
}

pub struct Registry {
    pub(super) shared: Arc<Shared>,
    index: Index<Tag>,
    /// Held while a tag is added, or any tag's state is replaced.
    book: Mutex<Book>,
    pub(super) configured: ArcSwap<DeclaredTags>,
    pub(super) node: WorkerPin,
    pub(super) max_tags: u64,
    live: Counter,
    readings: Counter,
    pub(super) being_created: Counter,
    pub(super) ready: AtomicBool,
}

#[derive(Default)]
struct Book {
    /// Empty with one store, unless other nodes have more.
    traces: BTreeMap<String, Traces>,
    /// Tags that may have yet to claim their names in some store.
    unclaimed: BTreeSet<String>,
    /// Tags of the config file whose settings have not been written yet.
    unsettled: BTreeSet<String>,
    drops_since_sweep: u64,
    /// The latest states that nothing but a definition and the kind of store went into. Where tags
    /// are many, most are alike.
    common: VecDeque<(bool, Arc<TagState>)>,
}

impl Registry {
    /// Does no I/O until [`Registry::start`].
    pub fn new(
        stores: Vec<(StoreSettings, Vec<Pattern>)>,
        settings: EngineSettings,
        clock: Arc<dyn Clock>,
    ) -> store::Result<Arc<Self>> {
        let open = |(store, tags)| Ok((Store::new(store, clock.clone())?, tags));
        let routes = Routes::new(stores.into_iter().map(open).collect::<store::Result<_>>()?);
        Ok(Self::with_routes(routes, settings, clock))
    }

    pub fn report(&self, tag: &Tag) -> TagReport {
        tag.report()
    }

    pub async fn highest_mark(&self, tag: &Tag, worker: Option<u32>) -> Option<u64> {
        tag.mark(worker).await
    }

    pub fn store_names<'a>(&'a self, tag: &'a Tag) -> Vec<&'a str> {
        tag.store_names()
    }

    pub fn store_reports(&self) -> Vec<StoreReport> {
        self.routes().stores().map(StoreReport::of).collect()
    }

    pub fn with_routes(
        routes: Routes,
        options: EngineSettings,
        clock: Arc<dyn Clock>,
    ) -> Arc<Self> {
        let EngineSettings { configured, node, max_tags } = options;
        let unsettled = configured.tags.keys().cloned().collect();
        Arc::new_cyclic(|registry| {
            let (retry_now, closing, refills) = Default::default();
            let shared =
                Shared { registry: registry.clone(), routes, clock, retry_now, closing, refills };
            Self {
                shared: shared.into(),
                index: Index::new(),
                book: Book { unsettled, ..Book::default() }.into(),
                configured: ArcSwap::from_pointee(configured),
                node,
                max_tags,
                live: Counter::default(),
                readings: Counter::default(),
                being_created: Counter::default(),
                ready: false.into(),
            }
        })
    }

    /// Only what this node has in memory, dropped or not. [`Registry::find`] asks the store.
    pub fn get(&self, name: &[u8]) -> Option<Arc<Tag>> {
        self.by_name().get(name).cloned()
    }

    /// For look-ups without a wait between them. It may lack the tags that are made meanwhile.
    #[inline]
    pub fn by_name(&self) -> Guard<Arc<Table<Tag>>> {
        self.index.table()
    }

    /// The tags from `cursor` on, dropped or not, each with its own cursor.
    pub fn from(&self, cursor: u64) -> impl Iterator<Item = (u64, Arc<Tag>)> + use<> {
        self.index.from(cursor)
    }

    /// Dropped or not, in the order that they were first seen.
    pub fn all(&self) -> impl Iterator<Item = Arc<Tag>> + use<> {
        self.from(0).map(|(_, tag)| tag)
    }

    pub fn live(&self) -> impl Iterator<Item = Arc<Tag>> + use<> {
        self.all().filter(|tag| !tag.is_dropped())
    }

    pub fn live_count(&self) -> u64 {
        self.live.get()
    }

    pub fn routes(&self) -> &Routes {
        &self.shared.routes
    }

    pub fn is_configured(&self, name: &str) -> bool {
        self.configured.load().tags.contains_key(name)
    }

    pub(super) fn change_context<'a>(&self, name: &str, keys: &'a Keys) -> ChangeContext<'a> {
        let shared = self.routes().is_shared(self.routes().route(name));
        ChangeContext { now_ms: self.shared.clock.unix_ms(), keys, shared }
    }

    /// Numbers a read of a store, before it begins.
    pub(super) fn next_reading(&self) -> u64 {
        self.readings.add(1)
    }

    /// Takes in what a store was seen to hold. Readings may arrive in any order. Returns the tag if
    /// the store has it; even a dropped one stays in the registry while that is kept.
    pub(super) fn learn(
        &self,
        name: &str,
        index: usize,
        asked: u64,
        stored: &StoredTag,
    ) -> Result<Option<Arc<Tag>>, Error> {
        let (routed, stage) = (self.routes().route(name).contains(index), stored.stage());
        self.note_trace(name, index, asked, Trace::of(stage, routed))?;
        if !routed || stage.is_claim() || *stage == Stage::Absent {
            return Ok(None);
        }
        let mut book = self.book.lock();
        let tag = match self.get(name.as_bytes()).map(|tag| (tag.state(), tag)) {
            None => self.install(&mut book, name, stored.definition.clone())?,
            Some((state, tag)) if state.definition == stored.definition => tag,
            Some((state, tag)) if state.definition.agrees_with(&stored.definition) => {
                let merged = state.definition.merged(&stored.definition);
                if merged != state.definition {
                    self.install(&mut book, name, merged)?;
                    tag.replace_lost_reserve(state.definition.floor);
                }
                tag
            }
            Some(_) => {
                let store = self.routes().store(index).name();
                return Err(Error::StoresDisagree { store: store.into() });
            }
        };
        if stage.is_open() && self.lacks_claim_in(&book, name) {
            book.unclaimed.insert(name.into());
        }
        let (mut control, halted) = (tag.control.lock(), stage.halt().is_some());
        let memory = control.memory(index);
        if stored.definition.version >= memory.version {
            let known =
                if stored.definition.version == memory.version { memory.failovers } else { 0 };
            memory.failovers = known.max(stored.skipped.failovers);
            memory.version = stored.definition.version;
            memory.skipped = memory.skipped.with_failovers_of(stored.skipped);
        }
        let was_halted = std::mem::replace(&mut memory.halted, halted);
        drop(control);
        if halted {
            tag.drop_unsafe_reserve();
        } else if was_halted {
            tag.reconsider();
        }
        Ok(Some(tag))
    }

    pub(super) fn note_trace(
        &self,
        name: &str,
        index: usize,
        asked: u64,
        trace: Trace,
    ) -> Result<(), Error> {
        let mut book = self.book.lock();
        if trace == Trace::Nothing && !book.traces.contains_key(name) {
            return Ok(());
        }
        let is_stray = trace == Trace::Stray;
        if !book.traces.entry(name.into()).or_default().note(index, asked, trace) {
            return Ok(());
        }
        if is_stray {
            let store = self.routes().store(index).name();
            error!(
                tag = name,
                store, "a store outside the tag's route holds it; run `nextid migrate`"
            );
        }
        drop(book);
        self.review_traces(name)
    }

    /// Works out again whether other stores keep this node from serving the tag, or lack its claim.
    pub(super) fn review_traces(&self, name: &str) -> Result<(), Error> {
        let mut book = self.book.lock();
        let Some(state) = self.get(name.as_bytes()).map(|tag| tag.state()) else { return Ok(()) };
        if self.obstacle_in(&book, name, Some(&state.definition)).as_ref()
            != state.obstacle.as_deref()
        {
            self.install(&mut book, name, state.definition.clone())?;
        }
        if self.lacks_claim_in(&book, name) {
            book.unclaimed.insert(name.into());
        }
        Ok(())
    }

    /// What another store holds that keeps this node from serving or creating the tag.
    pub(super) fn obstacle(&self, name: &str) -> Option<Error> {
        let book = self.book.lock();
        let state = self.get(name.as_bytes()).map(|tag| tag.state());
        self.obstacle_in(&book, name, state.as_ref().map(|state| &state.definition))
    }

    pub(super) fn lacks_claim(&self, name: &str) -> bool {
        self.lacks_claim_in(&self.book.lock(), name)
    }

    pub(super) fn unclaimed(&self) -> Vec<String> {
        self.book.lock().unclaimed.iter().cloned().collect()
    }

    pub(super) fn mark_claimed(&self, name: &str) {
        self.book.lock().unclaimed.remove(name);
    }

    pub(super) fn is_unsettled(&self, name: &str) -> bool {
        self.book.lock().unsettled.contains(name)
    }

    pub(super) fn mark_settled(&self, name: &str) -> Result<(), Error> {
        self.book.lock().unsettled.remove(name);
        self.refresh(name)
    }

    /// Makes a tag's state anew, after something that goes into it has changed.
    pub(super) fn refresh(&self, name: &str) -> Result<(), Error> {
        let mut book = self.book.lock();
        let Some(tag) = self.get(name.as_bytes()) else { return Ok(()) };
        self.install(&mut book, name, tag.state().definition.clone()).map(drop)
    }

    /// A reload doesn't stop tags that are being served, but first use must not invent settings.
    pub(super) fn unsettle_unknown(&self, names: impl Iterator<Item = String>) {
        let mut book = self.book.lock();
        book.unsettled = names
            .filter(|name| book.unsettled.contains(name) || self.get(name.as_bytes()).is_none())
            .collect();
    }

    fn obstacle_in(&self, book: &Book, name: &str, tag: Option<&Definition>) -> Option<Error> {
        book.traces.get(name)?.obstacle(self.routes(), name, tag)
    }

    fn lacks_claim_in(&self, book: &Book, name: &str) -> bool {
        book.traces.get(name).unwrap_or(&Traces::default()).lack_claim(self.routes(), name)
    }

    fn install(
        &self,
        book: &mut Book,
        name: &str,
        definition: Definition,
    ) -> Result<Arc<Tag>, Error> {
        let (state, known) = (self.state_of(book, name, definition)?, self.get(name.as_bytes()));
        let (is_live, was_dropped) =
            (!state.definition.dropped, known.as_ref().map(|tag| tag.is_dropped()));
        self.live.add(is_live.into());
        self.live.subtract((was_dropped == Some(false)).into());
        let tag = match known {
            Some(tag) => {
                tag.set_state(state);
                tag
            }
            None => {
                let tag = Arc::new(Tag::new(name, state, &self.shared));
                self.index.insert(tag.clone());
                tag
            }
        };
        book.drops_since_sweep += u64::from(!is_live && was_dropped != Some(true));
        if book.drops_since_sweep >= DROPS_PER_SWEEP.max(self.live.get() / LIVE_PER_DROP) {
            self.sweep(book);
        }
        Ok(tag)
    }

    fn state_of(
        &self,
        book: &mut Book,
        name: &str,
        definition: Definition,
    ) -> Result<Arc<TagState>, Error> {
        let shared = self.routes().is_shared(self.routes().route(name));
        let (unsettled, obstacle) =
            (book.unsettled.contains(name), self.obstacle_in(book, name, Some(&definition)));
        let is_common = !unsettled && obstacle.is_none();
        let is_same = |(its, state): &&(bool, Arc<TagState>)| {
            is_common && *its == shared && state.definition == definition
        };
        if let Some((_, state)) = book.common.iter().find(is_same) {
            return Ok(state.clone());
        }
        let mut state =
            TagState::new(name, definition, shared, self.node, &self.configured.load().keys)?;
        (state.unsettled, state.obstacle) = (unsettled, obstacle.map(Into::into));
        let state = Arc::new(state);
        // The tag's name goes into its tokens.
        if is_common && state.settings.token.is_none() {
            book.common.truncate(COMMON_STATES - 1);
            book.common.push_front((shared, state.clone()));
        }
        Ok(state)
    }

    /// Forgets, as a restart would, the tags that were dropped before the last sweep and that
    /// nothing is at work on. The stores keep their marks. The latest drops stay, because this node
    /// writes a drop again if a failover loses it. So does a tag whose IDs are ahead of the clock.
    fn sweep(&self, book: &mut Book) {
        book.drops_since_sweep = 0;
        self.index.retain(|tag| {
            let state = tag.state();
            let is_stale = state.definition.dropped && tag.seen_dropped.swap(true, Relaxed);
            let stays = !is_stale
                || Arc::strong_count(tag) > 1
                || state.obstacle.is_some()
                || tag.generator.with(&state.settings).is_ahead();
            if !stays {
                book.traces.remove(&*tag.name);
                book.unclaimed.remove(&*tag.name);
            }
            stays
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use futures_util::FutureExt;
    use tokio::runtime::Handle;

    use crate::engine::ids::DrawRequest;
    use crate::simulation::Setup;

    #[tokio::test(start_paused = true)]
    async fn a_draw_from_memory_passes_every_held_lock() {
        let node = Setup::alone().start().await;
        for (name, settings) in [("count", ""), ("time", "kind snowflake")] {
            node.create(name, settings).await.unwrap();
            let registry = &node.registry;
            let draw = async || registry.open(name).await?.draw(DrawRequest::UpTo(1)).await;
            let first = draw().await.unwrap().last().unwrap();
            let (tag, runtime) = (&registry.get(name.as_bytes()).unwrap(), Handle::current());
            let (sender, receiver) = mpsc::channel();
            let second = std::thread::scope(|scope| {
                let _held = (registry.book.lock(), tag.control.lock(), tag.review.lock());
                scope.spawn(|| {
                    let _context = runtime.enter();
                    sender.send(draw().now_or_never())
                });
                receiver.recv_timeout(Duration::from_secs(20)).expect("it waits for no lock")
            });
            assert!(second.expect("it waits for no task").unwrap().last().unwrap() > first);
        }
    }
}
