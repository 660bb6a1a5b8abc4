//! One tag in this node's memory, and drawing the IDs that it has in reserve. There is no I/O here.
//!
//! A [`Tag`] knows neither its stores nor the catalog that keeps it. When its reserve runs low, it
//! puts itself into a [`RefillQueue`]. A change of its definition replaces only its [`TagState`], so
//! the generator, and with it the order of IDs, carries on.
//!
//! A draw from memory takes no lock of ours, and stays in its task. It allocates only if its IDs span several runs.

mod activity;
mod furthest;
mod history;
mod queue;
mod state;
mod store_set;
mod supply_state;
mod tokens;
mod trigger;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

pub use activity::{Activity, Trend};
use arc_swap::{ArcSwap, Guard};
use furthest::Furthest;
pub use history::{Reserved, StoreHistory};
use once_cell::race::OnceBox;
use parking_lot::{Mutex, MutexGuard};
pub use queue::{RefillQueue, RefillRequests};
use smol_str::SmolStr;
pub use state::{TagState, TokenAnswer};
pub use store_set::{MAX_STORES, StoreSet};
pub use supply_state::SupplyState;
pub use trigger::Trigger;

use crate::common::statistic::Statistic;
use crate::engine::clock::Clock;
use crate::engine::generator::{DrawRequest, Generator, Stall};
use crate::engine::ids::Ids;

/// One tag, as this node holds it.
///
/// Finding a tag and [`Tag::try_count`] touch only its first 80 bytes. Those hold the name too, if it
/// has at most 23 bytes. A node may have a million tags, so what few of them need is allocated apart.
#[repr(C)]
pub struct Tag {
    pub name: SmolStr,
    /// A copy of [`TagState::plain_limit`], or 0 while the state is being replaced.
    plain_limit: AtomicU64,
    pub(in crate::engine) issued: Statistic,
    pub(in crate::engine) generator: Generator,
    state: ArcSwap<TagState>,
    /// Counts the requests that found no ID ready.
    pub(in crate::engine) waits: Statistic,
    pub(in crate::engine) trigger: Trigger,
    /// A sweep of the catalog has found the tag dropped, and it has not changed since.
    pub(in crate::engine) seen_dropped: AtomicBool,
    /// A request that finds IDs in memory never takes this lock.
    pub(in crate::engine) supply: Mutex<SupplyState>,
    /// Made once some node uses the tag. It is never locked together with `supply`.
    activity: OnceBox<Mutex<Activity>>,
    refills: Arc<RefillQueue<Tag>>,
}

/// What a node has counted of one tag, or of several, since it started. None of it ever falls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub issued: u64,
    /// Requests that found no ID ready.
    pub waits: u64,
    pub clock_steps: u64,
}

impl Counts {
    pub fn add(&mut self, other: Self) {
        self.issued = self.issued.saturating_add(other.issued);
        self.waits = self.waits.saturating_add(other.waits);
        self.clock_steps = self.clock_steps.saturating_add(other.clock_steps);
    }
}

impl Tag {
    /// Makes a tag with nothing in reserve.
    pub(in crate::engine) fn new(
        name: &str,
        state: Arc<TagState>,
        clock: &Arc<dyn Clock>,
        refills: Arc<RefillQueue<Tag>>,
    ) -> Self {
        let name = SmolStr::new(name);
        let generator = Generator::new(&name, &state.settings, clock);
        generator.with(&state.settings).configure(state.floor());
        Self {
            name,
            plain_limit: state.plain_limit().into(),
            issued: Statistic::default(),
            generator,
            state: ArcSwap::new(state),
            waits: Statistic::default(),
            trigger: Trigger::default(),
            seen_dropped: false.into(),
            supply: Mutex::default(),
            activity: OnceBox::new(),
            refills,
        }
    }

    /// The tag's definition and settings at this moment. Don't keep the guard across a wait.
    #[inline]
    pub fn state(&self) -> Guard<Arc<TagState>> {
        self.state.load()
    }

    /// The stores that hold it. They never change.
    pub(in crate::engine) fn route(&self) -> StoreSet {
        self.state().route
    }

    /// Whether the tag was dropped. It stays in memory for a while after that.
    pub fn is_dropped(&self) -> bool {
        self.state().is_dropped()
    }

    /// Whether the tag is a counter without a value, as far as this node knows. It then holds no reserve.
    pub fn is_blank(&self) -> bool {
        self.state().is_blank()
    }

    /// What this node has counted of the tag. Dropping it and creating it again resets nothing.
    pub fn counts(&self) -> Counts {
        let clock_steps = match &self.generator {
            Generator::Segment(_) => 0,
            Generator::Snowflake(generator) => generator.clock_steps.get(),
        };
        Counts { issued: self.issued.get(), waits: self.waits.get(), clock_steps }
    }

    /// Whether requests are waiting for a snowflake's clock to tick.
    pub fn is_crowded(&self) -> bool {
        self.generator.tick_queue().is_some_and(|queue| queue.bars(0))
    }

    /// Whether the engine is closing or has closed.
    #[inline]
    pub fn is_closing(&self) -> bool {
        self.refills.is_closing()
    }

    /// Draws from 1 to `most` IDs of a plain counter, without loading its state. This is the fastest
    /// way. If it gives `None`, ask [`Tag::try_draw`], which serves every tag and knows the reason.
    #[inline(always)]
    pub fn try_count(self: &Arc<Self>, most: u64) -> Option<Range<u64>> {
        let Generator::Segment(generator) = &self.generator else { return None };
        // Pairs with the last store in `set_state`, so the ring has been advanced to that floor.
        let (ids, low) = generator.take(1, most, self.plain_limit.load(Acquire))?;
        self.note_draw(ids.end - ids.start, low);
        Some(ids)
    }

    /// Draws from the reserve, with no lock, no allocation and no waiting. After a stall, a caller
    /// that can wait goes on with `draw_ids`.
    #[inline]
    pub fn try_draw(
        self: &Arc<Self>,
        state: &TagState,
        request: DrawRequest,
    ) -> Result<Ids, Stall> {
        if self.generator.tick_queue().is_some_and(|queue| queue.bars(request.least())) {
            return Err(Stall::Ticks(Duration::ZERO));
        }
        self.draw_in_turn(state, request)
    }

    /// Like [`Tag::try_draw`], for a request that has already waited its turn for ticks.
    #[inline]
    pub(in crate::engine) fn draw_in_turn(
        self: &Arc<Self>,
        state: &TagState,
        request: DrawRequest,
    ) -> Result<Ids, Stall> {
        state.check_reserves().map_err(Stall::Refused)?;
        let taken = self.generator.with(&state.settings).draw(request)?;
        self.note_draw(taken.ids.remaining(), taken.low);
        Ok(taken.ids)
    }

    /// Sees to it that a round of the refill starts after this call.
    pub(in crate::engine) fn request_refill(self: &Arc<Self>) {
        if self.trigger.request() {
            self.refills.push(self.clone());
        }
    }

    /// The tag's figures, which begin at the monotonic time `now` if it has had none.
    pub(in crate::engine) fn activate(&self, now: Duration) -> &Mutex<Activity> {
        self.activity.get_or_init(|| Mutex::new(Activity::starting(now)).into())
    }

    /// The tag's figures, if some node has been seen to use it.
    pub(in crate::engine) fn activity(&self) -> Option<MutexGuard<'_, Activity>> {
        self.activity.get().map(Mutex::lock)
    }

    /// For a family, the members that have got furthest.
    pub(in crate::engine) fn furthest(&self) -> Furthest {
        self.supply.lock().pending().map(|pending| pending.furthest.clone()).unwrap_or_default()
    }

    /// Stops issuing from what is reserved, which becomes a gap.
    pub(in crate::engine) fn drop_reserve(&self) {
        let mut supply = self.supply.lock();
        supply.hold_nothing();
        self.generator.with(&self.state().settings).discard();
    }

    /// Replaces the state. Only one thread at a time may call this.
    pub(in crate::engine) fn set_state(&self, state: Arc<TagState>) {
        let plain_limit = state.plain_limit();
        // Whoever sees the new state finds the old limit gone: storing the state publishes this.
        self.plain_limit.store(0, Relaxed);
        self.generator.with(&state.settings).configure(state.floor());
        self.state.store(state);
        self.plain_limit.store(plain_limit, Release);
        self.seen_dropped.store(false, Relaxed);
        self.forget_fault();
    }

    /// Forgets why the refill failed, since that may no longer hold, and has the waiters try again.
    pub(in crate::engine) fn forget_fault(&self) {
        self.supply.lock().forget_fault();
    }

    #[inline]
    fn note_draw(self: &Arc<Self>, count: u64, low: bool) {
        self.issued.add(count);
        if low {
            self.request_refill();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::internals::draw_ids;
    use crate::simulation::Setup;

    #[tokio::test(start_paused = true)]
    async fn a_tag_that_has_been_refilled_keeps_nothing_pending() {
        let node = Setup::alone().start().await;
        node.create("t", "").await.unwrap();
        let tag = node.registry.tags().get(b"t").unwrap();
        draw_ids(&tag, DrawRequest::UpTo(1)).await.unwrap();
        tokio::time::sleep(Duration::from_secs(5)).await;
        assert_eq!(tag.counts().waits, 1);
        assert!(tag.supply.lock().pending().is_none());
    }

    /// The allocator rounds up, to 384 and 160 bytes next. An `Arc` adds 16.
    #[test]
    fn a_tag_and_its_figures_stay_small() {
        assert!(size_of::<Tag>() + 16 <= 320, "{}", size_of::<Tag>());
        assert!(size_of::<Mutex<Activity>>() <= 128, "{}", size_of::<Mutex<Activity>>());
        assert!(size_of::<TagState>() + 16 <= 32, "{}", size_of::<TagState>());
    }
}
