//! Named sources of IDs: their definitions, their generators, and the registry that finds them.
//!
//! A [`Tag`] lives until long after it is dropped. A change of its definition replaces only its
//! [`TagState`], so the generator, and with it the order of IDs, carries on.

mod audit;
mod change;
mod claims;
mod control;
mod index;
mod inspect;
mod lifecycle;
mod marks;
mod operations;
mod refill;
mod registry;
mod report;
mod routes;
mod state;
mod survey;
mod sync;
mod trigger;
mod wait;

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use control::Control;
use index::Named;
pub use inspect::check_segment;
pub use lifecycle::StartError;
pub use marks::raise_mark;
use parking_lot::Mutex;
pub use registry::{DeclaredTags, EngineSettings, Registry};
use report::Review;
pub use report::{StoreReport, TagReport};
pub use routes::{MAX_STORES, Routes, StoreSet};
use smol_str::SmolStr;
pub use state::TagState;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use trigger::Trigger;
pub use wait::{draw_ids, last_value};

use crate::common::counter::Counter;
use crate::engine::clock::Clock;
use crate::engine::generator::Generator;
use crate::engine::ids::{DrawRequest, Ids, Stall};

/// What all the tags of a node share.
pub struct Shared {
    /// A refill passes on the definitions that it reads.
    registry: Weak<Registry>,
    routes: Routes,
    clock: Arc<dyn Clock>,
    /// Ends the back-off of every refill: a store is back, or the node is closing.
    retry_now: Notify,
    closing: AtomicBool,
    refills: TaskTracker,
}

/// Finding a tag and [`Tag::try_count`] touch only its first 80 bytes, which hold a name of up to
/// 23 bytes too.
#[repr(C)]
pub struct Tag {
    pub name: SmolStr,
    /// [`TagState::plain_limit`], or 0 while the state is being replaced.
    plain_limit: AtomicU64,
    issued: Counter,
    generator: Generator,
    route: StoreSet,
    state: ArcSwap<TagState>,
    waits: Counter,
    trigger: Trigger,
    /// A sweep of the registry has found it dropped, and it has not changed since.
    seen_dropped: AtomicBool,
    /// Fires after each round of the refill, and after each change of state.
    progress: Notify,
    /// Never touched by a request that finds IDs in memory.
    control: Mutex<Control>,
    /// `None` until its first refill.
    review: Mutex<Option<Box<Review>>>,
    shared: Arc<Shared>,
}

impl Tag {
    fn new(name: &str, state: Arc<TagState>, shared: &Arc<Shared>) -> Self {
        let name = SmolStr::new(name);
        let generator = Generator::new(&name, &state.settings, &shared.clock);
        generator.with(&state.settings).configure();
        Self {
            plain_limit: state.plain_limit().into(),
            route: shared.routes.route(&name),
            name,
            state: ArcSwap::new(state),
            generator,
            issued: Counter::default(),
            waits: Counter::default(),
            trigger: Trigger::default(),
            seen_dropped: false.into(),
            progress: Notify::new(),
            control: Mutex::default(),
            review: Mutex::default(),
            shared: shared.clone(),
        }
    }

    #[inline]
    pub fn state(&self) -> Guard<Arc<TagState>> {
        self.state.load()
    }

    pub fn is_dropped(&self) -> bool {
        self.state().definition.dropped
    }

    /// Whether requests are waiting for ticks.
    pub fn is_crowded(&self) -> bool {
        self.generator.tick_queue().is_some_and(|line| line.bars(0))
    }

    /// From 1 to `most` IDs of a plain counter, without loading its state. `None` says nothing but
    /// that [`Tag::try_draw`] must be asked.
    #[inline(always)]
    pub fn try_count(self: &Arc<Self>, most: u64) -> Option<Range<u64>> {
        let Generator::Segment(generator) = &self.generator else { return None };
        // Pairs with the last store in `set_state`, so the ring has been advanced to that floor.
        let (ids, low) = generator.take(1, most, self.plain_limit.load(Acquire))?;
        self.note_draw(ids.end - ids.start, low);
        Some(ids)
    }

    /// No lock, no allocation, no waiting. After any stall, call [`Tag::draw`].
    #[inline]
    pub fn try_draw(
        self: &Arc<Self>,
        state: &TagState,
        request: DrawRequest,
    ) -> Result<Ids, Stall> {
        if self.generator.tick_queue().is_some_and(|line| line.bars(request.least())) {
            return Err(Stall::Ticks(Duration::ZERO));
        }
        self.claim(state, request)
    }

    /// For a request that has waited its turn, or needn't.
    #[inline]
    fn claim(self: &Arc<Self>, state: &TagState, request: DrawRequest) -> Result<Ids, Stall> {
        state.check_open().map_err(Stall::Refused)?;
        let drawn = self.generator.with(&state.settings).draw(request)?;
        self.note_draw(drawn.ids.remaining(), drawn.low);
        Ok(drawn.ids)
    }

    #[inline]
    fn note_draw(self: &Arc<Self>, count: u64, low: bool) {
        self.issued.add(count);
        if low {
            self.request_refill();
        }
    }

    fn is_closing(&self) -> bool {
        self.shared.closing.load(SeqCst)
    }

    /// Only one thread at a time may call this.
    fn set_state(&self, state: Arc<TagState>) {
        let plain_limit = state.plain_limit();
        // Whoever sees the new state finds the old limit gone: storing the state publishes this.
        self.plain_limit.store(0, Relaxed);
        self.generator.with(&state.settings).configure();
        self.state.store(state);
        self.plain_limit.store(plain_limit, Release);
        self.seen_dropped.store(false, Relaxed);
        self.reconsider();
    }

    /// What stopped the refill may no longer hold.
    fn reconsider(&self) {
        self.control.lock().forget_fault();
        self.progress.notify_waiters();
    }
}

impl Named for Tag {
    #[inline]
    fn name(&self) -> &str {
        &self.name
    }
}
