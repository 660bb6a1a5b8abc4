//! What this node knows of every name, put together from the stores' answers. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tracing::error;

use super::correction::drop_unsafe_reserve;
use super::failures::{log_error, note_failure, note_recovery};
use super::polls::Polls;
use super::routes::Routes;
use super::settings::DeclaredTags;
use super::traces::{Trace, Traces};
use crate::common::statistic::Statistic;
use crate::engine::clock::Clock;
use crate::engine::definition::{
    ChangeContext, Definition, GivenSettings, Stage, StoredTag, TokenKeys, WorkerPin,
};
use crate::engine::directory::Directory;
use crate::engine::error::Error;
use crate::engine::tag::{RefillQueue, Tag, TagState};

/// Dropped tags are swept from memory after this many drops, or with many tags, after one drop for
/// each [`LIVE_PER_DROP`] of them, since a sweep visits them all.
const DROPS_PER_SWEEP: u64 = 1024;
const LIVE_PER_DROP: u64 = 32;

/// How many states are kept for other tags to share.
const COMMON_STATES: usize = 16;

/// The definitions that this node has learnt, and what it needs to judge them.
pub struct Catalog {
    pub tags: Directory,
    pub routes: Routes,
    pub clock: Arc<dyn Clock>,
    pub refills: Arc<RefillQueue<Tag>>,
    pub declared: ArcSwap<DeclaredTags>,
    /// One for each store.
    pub polls: Vec<Polls>,
    pub node: WorkerPin,
    readings: Statistic,
    /// Held while a tag is added, or any tag's state is replaced.
    notes: Mutex<Notes>,
}

/// What is known of names besides their definitions.
#[derive(Default)]
struct Notes {
    /// What stores outside a tag's route hold of its name. It is empty with one store, unless other
    /// nodes have more.
    traces: BTreeMap<String, Traces>,
    /// Tags that may have yet to claim their names in some store.
    unclaimed: BTreeSet<String>,
    /// Declared tags whose settings have not been written to the stores yet.
    unwritten: BTreeSet<String>,
    drops_since_sweep: u64,
    /// Recent states that other tags can share.
    common: VecDeque<Arc<TagState>>,
}

impl Catalog {
    pub fn new(
        routes: Routes,
        declared: DeclaredTags,
        node: WorkerPin,
        clock: Arc<dyn Clock>,
        refills: Arc<RefillQueue<Tag>>,
    ) -> Self {
        let unwritten = declared.tags.keys().cloned().collect();
        let tags = Directory::new();
        tags.families.declare(declared.families());
        Self {
            tags,
            polls: routes.stores().map(|_| Polls::default()).collect(),
            routes,
            clock,
            refills,
            declared: ArcSwap::from_pointee(declared),
            node,
            readings: Statistic::default(),
            notes: Notes { unwritten, ..Notes::default() }.into(),
        }
    }

    /// What a change to this tag must be judged against.
    pub fn change_context<'a>(&self, name: &str, keys: &'a TokenKeys) -> ChangeContext<'a> {
        let shared = self.routes.is_shared(self.routes.route(name));
        ChangeContext { now_ms: self.clock.unix_ms(), keys, shared }
    }

    /// The settings of a declared tag. `None` for any other name.
    pub fn declaration(&self, name: &str) -> Option<GivenSettings> {
        self.declared.load().tags.get(name).cloned()
    }

    pub fn is_declared(&self, name: &str) -> bool {
        self.declared.load().tags.contains_key(name)
    }

    /// Whether any declared tag's name starts with this one, and is longer.
    pub fn has_declared_under(&self, name: &str) -> bool {
        let declared = self.declared.load();
        let mut later = declared.tags.range::<str, _>((Excluded(name), Unbounded));
        later.next().is_some_and(|(next, _)| next.starts_with(name))
    }

    /// Fails if the directory lacks a store's tags, because that has been down since this node started.
    pub fn check_listed(&self) -> Result<(), Error> {
        let mut stores = self.routes.stores().zip(&self.polls);
        match stores.find(|(_, polls)| !polls.has_listed()) {
            Some((store, _)) => Err(Error::StoreDown { store: store.name().into() }),
            None => Ok(()),
        }
    }

    /// Gives a read of a store its number, before it begins. Answers can arrive out of order, and
    /// the numbers tell which is the latest.
    pub fn next_read_number(&self) -> u64 {
        self.readings.add(1)
    }

    /// Takes in what the store with this `index` was seen to hold, in the read numbered `asked`.
    /// Returns the tag if the store has it. Even a dropped one stays in memory while the caller
    /// keeps it.
    pub fn learn(
        &self,
        name: &str,
        index: usize,
        asked: u64,
        stored: &StoredTag,
    ) -> Result<Option<Arc<Tag>>, Error> {
        let routed = self.routes.route(name).contains(index);
        let stage = stored.stage();
        if stored.definition.settings.is_family() {
            self.note_family(name, index);
        } else if stored.definition.purges > 0 && self.tags.families.forget(name, index, asked) {
            self.tags.families.declare(self.declared.load().families());
        }
        self.note_trace(name, index, asked, Trace::of(stage, routed))?;
        let is_tag = !stage.is_claim() && *stage != Stage::Absent;
        if !routed || (!is_tag && stored.definition.purges == 0) {
            return Ok(None);
        }
        let mut notes = self.notes.lock();
        let theirs = &stored.definition;
        let mut known = None;
        if let Some(tag) = self.tags.get(name.as_bytes()) {
            let ours = tag.state().definition();
            if ours.is_purged_by(theirs) || (is_tag && theirs.replaces(&ours)) {
                let purged = tag.state().changed(|state| state.is_purged = true);
                self.tags.remove(&tag, purged.into());
            } else if is_tag && ours.replaces(theirs) {
                return Ok(Some(tag));
            } else {
                known = Some((ours, tag));
            }
        }
        if !is_tag {
            return Ok(None);
        }
        let tag = match known {
            None => self.install(&mut notes, name, theirs.clone())?,
            Some((ours, tag)) if ours == *theirs => tag,
            Some((ours, tag)) if ours.agrees_with(theirs) => {
                let merged = ours.merged(theirs);
                if merged != ours {
                    self.install(&mut notes, name, merged)?;
                    replace_discarded_reserve(&tag, ours.floor);
                    // A declared tag is ready for an outage, once it may have a reserve.
                    if ours.blank && !tag.is_blank() && self.is_declared(name) {
                        tag.request_refill();
                    }
                }
                tag
            }
            Some(_) => {
                let store = self.routes.store(index).name();
                return Err(Error::StoresDisagree { store: store.into() });
            }
        };
        if stage.is_open() && self.lacks_claim_in(&notes, name) {
            notes.unclaimed.insert(name.into());
        }
        self.note_history(&tag, index, stored);
        Ok(Some(tag))
    }

    /// Records what one store holds of the tag, and acts if the tag has stopped or resumed there.
    fn note_history(&self, tag: &Tag, index: usize, stored: &StoredTag) {
        let store = self.routes.store(index);
        let stage = stored.stage();
        let halted = stage.halt().is_some();
        let stopped = halted || !stage.is_open();

        let mut supply = tag.supply.lock();
        let history = supply.history_mut(index);
        if stored.definition.version > history.version {
            history.version = stored.definition.version;
            history.taken_at_version_ms = 0;
            history.seen = store.is_shared().then(|| store.roster().receipt_for_now());
        }
        if stored.definition.version == history.version {
            history.taken_at_version_ms = history.taken_at_version_ms.max(stored.taken_ms);
            history.taken_ms = history.taken_ms.max(stored.taken_ms);
        }
        let was_halted = std::mem::replace(&mut history.halted, halted);
        let was_stopped = std::mem::replace(&mut history.stopped, stopped);
        drop(supply);

        if halted {
            drop_unsafe_reserve(&self.routes, tag);
        } else if was_halted {
            tag.forget_fault();
        }
        if stopped {
            note_failure(tag, &stage.error(store.name()));
        } else if was_stopped {
            note_recovery(tag);
        }
    }

    /// Records that a store holds a family of this name, or a claim for one.
    pub fn note_family(&self, name: &str, index: usize) {
        self.tags.families.note(name, index, self.next_read_number());
    }

    /// Records what a store holds of a name, if that is not the tag itself.
    pub fn note_trace(
        &self,
        name: &str,
        index: usize,
        asked: u64,
        trace: Trace,
    ) -> Result<(), Error> {
        let mut notes = self.notes.lock();
        if trace == Trace::Nothing && !notes.traces.contains_key(name) {
            return Ok(());
        }
        let is_stray = trace == Trace::Stray;
        let has_changed = notes.traces.entry(name.into()).or_default().note(index, asked, trace);
        if !has_changed {
            return Ok(());
        }
        if is_stray {
            let store = self.routes.store(index).name();
            error!(
                tag = name,
                store, "a store outside the tag's route holds it; run `nextid migrate`"
            );
        }
        drop(notes);
        self.review_traces(name)
    }

    /// Works out again whether other stores keep this node from serving the tag, or lack its claim.
    pub fn review_traces(&self, name: &str) -> Result<(), Error> {
        let mut notes = self.notes.lock();
        let Some(state) = self.tags.get(name.as_bytes()).map(|tag| tag.state()) else {
            return Ok(());
        };
        let definition = state.definition();
        if self.obstacle_in(&notes, name, &definition).as_ref() != state.obstacle.as_deref() {
            self.install(&mut notes, name, definition)?;
        }
        if self.lacks_claim_in(&notes, name) {
            notes.unclaimed.insert(name.into());
        }
        Ok(())
    }

    /// What another store holds that keeps this node from serving or creating the tag.
    pub fn obstacle(&self, name: &str) -> Option<Error> {
        let notes = self.notes.lock();
        let traces = notes.traces.get(name)?;
        let definition = self.tags.get(name.as_bytes()).map(|tag| tag.state().definition());
        traces.obstacle(&self.routes, name, definition.as_ref())
    }

    /// Whether a store that is up lacks the tag's claim.
    pub fn lacks_claim(&self, name: &str) -> bool {
        self.lacks_claim_in(&self.notes.lock(), name)
    }

    /// The tags that may have yet to claim their names.
    pub fn unclaimed(&self) -> Vec<String> {
        self.notes.lock().unclaimed.iter().cloned().collect()
    }

    /// Takes the tag off the list of [`Catalog::unclaimed`].
    pub fn note_claimed(&self, name: &str) {
        self.notes.lock().unclaimed.remove(name);
    }

    /// Whether the tag is declared, and its settings have yet to be written.
    pub fn is_unwritten(&self, name: &str) -> bool {
        self.notes.lock().unwritten.contains(name)
    }

    /// Lets a declared tag serve, now that the stores have its settings.
    pub fn note_written(&self, name: &str) -> Result<(), Error> {
        self.notes.lock().unwritten.remove(name);
        self.refresh(name)
    }

    /// Makes a tag's state anew, after something that goes into it has changed.
    fn refresh(&self, name: &str) -> Result<(), Error> {
        let mut notes = self.notes.lock();
        let Some(tag) = self.tags.get(name.as_bytes()) else { return Ok(()) };
        self.install(&mut notes, name, tag.state().definition()).map(drop)
    }

    /// Replaces the declared tags and keys. Tags that are being served go on. A newly declared one
    /// waits for its settings to be written, or first use would create it with the defaults.
    pub fn declare(&self, declared: DeclaredTags) {
        let mut notes = self.notes.lock();
        let must_wait = |name: &&String| {
            notes.unwritten.contains(*name) || self.tags.get(name.as_bytes()).is_none()
        };
        notes.unwritten = declared.tags.keys().filter(must_wait).cloned().collect();
        drop(notes);
        self.tags.families.declare(declared.families());
        self.declared.store(declared.into());
        for tag in self.tags.all() {
            if tag.state().settings.token.is_some() || tag.state().unwritten {
                log_error(&tag.name, self.refresh(&tag.name));
            }
        }
    }

    fn obstacle_in(&self, notes: &Notes, name: &str, definition: &Definition) -> Option<Error> {
        notes.traces.get(name)?.obstacle(&self.routes, name, Some(definition))
    }

    fn lacks_claim_in(&self, notes: &Notes, name: &str) -> bool {
        notes.traces.get(name).unwrap_or(&Traces::default()).lack_claim(&self.routes, name)
    }

    /// Gives the tag a state with this definition, and adds the tag if it is new.
    fn install(
        &self,
        notes: &mut Notes,
        name: &str,
        definition: Definition,
    ) -> Result<Arc<Tag>, Error> {
        let state = self.state_of(notes, name, definition)?;
        let known = self.tags.get(name.as_bytes());
        let is_new_drop = state.is_dropped() && known.as_ref().is_none_or(|tag| !tag.is_dropped());
        let had_obstacle = known.as_ref().is_some_and(|tag| tag.state().obstacle.is_some());
        let obstacle = state.obstacle.clone();
        let tag = match known {
            Some(tag) => {
                self.tags.set_state(&tag, state);
                tag
            }
            None => {
                let tag = Arc::new(Tag::new(name, state, &self.clock, self.refills.clone()));
                self.tags.insert(tag.clone());
                tag
            }
        };
        match obstacle {
            Some(obstacle) => note_failure(&tag, &obstacle),
            None if had_obstacle => note_recovery(&tag),
            None => {}
        }
        if is_new_drop {
            notes.drops_since_sweep += 1;
        }
        if notes.drops_since_sweep >= DROPS_PER_SWEEP.max(self.tags.live_count() / LIVE_PER_DROP) {
            self.sweep(notes);
        }
        Ok(tag)
    }

    /// Forgets, as a restart would, the tags that were dropped before the last sweep and that
    /// nothing is at work on. The stores keep their marks. The latest drops stay, because this node
    /// writes a drop again if a failover loses it. So does a tag whose IDs are ahead of the clock,
    /// and a family, whose members would otherwise be taken for new tags.
    fn sweep(&self, notes: &mut Notes) {
        notes.drops_since_sweep = 0;
        self.tags.forget_dropped(|tag| {
            let state = tag.state();
            let was_dropped_at_last_sweep = tag.seen_dropped.swap(true, Relaxed);
            let stays = !was_dropped_at_last_sweep
                || Arc::strong_count(tag) > 1
                || state.obstacle.is_some()
                || state.settings.is_family
                || tag.generator.with(&state.settings).is_ahead();
            if !stays {
                notes.traces.remove(&*tag.name);
                notes.unclaimed.remove(&*tag.name);
            }
            !stays
        });
    }

    /// The state for this definition, shared with other tags where that can be.
    fn state_of(
        &self,
        notes: &mut Notes,
        name: &str,
        definition: Definition,
    ) -> Result<Arc<TagState>, Error> {
        let route = self.routes.route(name);
        let shared = self.routes.is_shared(route);
        let unwritten = notes.unwritten.contains(name);
        let obstacle = self.obstacle_in(notes, name, &definition);
        let make = |definition| {
            TagState::new(name, definition, route, shared, self.node, &self.declared.load().keys)
        };
        if unwritten || obstacle.is_some() {
            let state = make(definition)?.changed(|state| {
                state.unwritten = unwritten;
                state.obstacle = obstacle.map(Into::into);
            });
            return Ok(state.into());
        }
        let floor = definition.floor;
        let rest = Definition { floor: 0, ..definition };
        let mut alike = notes.common.iter().filter(|state| state.route == route);
        if let Some(state) = alike.find_map(|state| state.share(floor, &rest)) {
            return Ok(state);
        }
        let state = Arc::new(make(Definition { floor, ..rest })?);
        // A state with tokens can't be shared, because the tag's name goes into its cipher.
        if state.settings.token.is_none() {
            notes.common.truncate(COMMON_STATES - 1);
            notes.common.push_front(state.clone());
        }
        Ok(state)
    }
}

/// A higher floor discards the reserve. It is replaced at once, since an outage may come before the
/// next request does.
fn replace_discarded_reserve(tag: &Arc<Tag>, old_floor: u64) {
    let in_use = tag.supply.lock().histories().iter().any(|history| history.reserved.is_some());
    if in_use && tag.state().floor() > old_floor {
        tag.request_refill();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use futures_util::FutureExt;
    use tokio::runtime::Handle;

    use crate::engine::internals::{DrawRequest, draw_ids};
    use crate::simulation::Setup;

    #[tokio::test(start_paused = true)]
    async fn a_draw_from_memory_passes_every_held_lock() {
        let node = Setup::alone().start().await;
        for (name, settings) in [("count", ""), ("time", "kind snowflake")] {
            node.create(name, settings).await.unwrap();
            let registry = &node.registry;
            let draw =
                async || draw_ids(&registry.open(name).await?.tag, DrawRequest::UpTo(1)).await;
            let first = draw().await.unwrap().last().unwrap();
            let tag = &registry.tags().get(name.as_bytes()).unwrap();
            let runtime = Handle::current();
            let (sender, receiver) = mpsc::channel();
            let second = std::thread::scope(|scope| {
                let _held = (registry.catalog().notes.lock(), tag.supply.lock(), tag.activity());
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
