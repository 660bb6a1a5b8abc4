//! Named sources of IDs: their definitions, their generators, and the registry that finds them.
//!
//! A [`Tag`] lives as long as the process. A change of its definition replaces only its [`State`],
//! so the generator, and with it the order of IDs, carries on.

mod change;
mod definition;
mod generator;
mod index;
mod lifecycle;
mod operations;
mod refill;
mod registry;
mod report;
mod routes;
mod settings;
mod spec;
mod state;
mod sync;
mod trigger;

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
pub use definition::{Circumstances, Definition, Destination, Keys, Stored};
use generator::{Bound, Generator};
use parking_lot::Mutex;
pub use registry::{Configured, Options, Registry};
pub use report::Report;
pub use routes::{MAX_STORES, Routes, StoreSet};
pub use settings::{Kind, default_reserve_ms};
use smol_str::SmolStr;
#[cfg(test)]
pub use spec::SETTINGS;
pub use spec::{Spec, check_name};
pub use state::State;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::TaskTracker;

use crate::clock::Clock;
use crate::ids::{Ids, Stall, Want};
use crate::refusal::{Code, Refusal};
use crate::stats::Counter;

/// How long a request waits for the store before it gets `LOADING`.
const STORE_WAIT: Duration = Duration::from_secs(1);

/// What all the tags of a node share.
struct Shared {
    /// A refill passes on the definitions that it reads.
    registry: Weak<Registry>,
    routes: Routes,
    clock: Arc<dyn Clock>,
    /// Ends the back-off of every refill: a store is back, or the node is closing.
    retry_now: Notify,
    closing: AtomicBool,
    refills: TaskTracker,
}

/// Finding a tag and [`Tag::try_count`] touch only its first 80 bytes, and so two cache lines.
#[repr(C)]
pub struct Tag {
    pub name: SmolStr,
    /// [`State::plain_limit`], or 0 while the state is being replaced.
    plain_limit: AtomicU64,
    issued: Counter,
    generator: Generator,
    route: StoreSet,
    state: ArcSwap<State>,
    waits: Counter,
    trigger: trigger::Trigger,
    /// Fires after each round of the refill, and after each change of state.
    progress: Notify,
    /// Never touched by a request that finds IDs in memory.
    control: Mutex<refill::Control>,
    review: Mutex<report::Review>,
    shared: Arc<Shared>,
}

impl Tag {
    fn new(name: &str, state: State, shared: &Arc<Shared>) -> Self {
        let name = SmolStr::new(name);
        let generator = Generator::new(&name, &state.settings, &shared.clock);
        generator.with(&state.settings).configure();
        Self {
            plain_limit: state.plain_limit().into(),
            route: shared.routes.route(&name),
            name,
            state: ArcSwap::from_pointee(state),
            generator,
            issued: Counter::default(),
            waits: Counter::default(),
            trigger: trigger::Trigger::default(),
            progress: Notify::new(),
            control: Mutex::default(),
            review: report::Review::new(shared.clock.monotonic()).into(),
            shared: shared.clone(),
        }
    }

    #[inline]
    pub fn state(&self) -> Guard<Arc<State>> {
        self.state.load()
    }

    pub fn is_dropped(&self) -> bool {
        self.state().definition.dropped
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
    pub fn try_draw(self: &Arc<Self>, state: &State, want: Want) -> Result<Ids, Stall> {
        state.check_open().map_err(Stall::Refused)?;
        let drawn = self.generator.with(&state.settings).draw(want)?;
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

    /// Waits for the store or the clock if it must. A refusal consumes no ID.
    pub async fn draw(self: &Arc<Self>, want: Want) -> Result<Ids, Refusal> {
        // Waiting takes a lock, which a request that finds IDs in memory must not.
        if let Ok(ids) = self.try_draw(&self.state(), want) {
            return Ok(ids);
        }
        self.persist(want, |state| self.try_draw(state, want)).await
    }

    /// One below the next ID of a segment tag, which is -1 before an ID of 0.
    pub async fn last_value(self: &Arc<Self>) -> Result<i64, Refusal> {
        let peek = |state: &State| {
            state.check_open().map_err(Stall::Refused)?;
            match self.generator.with(&state.settings) {
                Bound::Segment(generator, settings) => {
                    generator.next_id(settings).ok_or(Stall::Refill)
                }
                Bound::Snowflake(..) => Err(Stall::Refused(
                    Code::WrongKind.because("a snowflake tag is no counter; use NEXTID"),
                )),
            }
        };
        match self.persist(Want::UpTo(1), peek).await {
            Err(refusal) if refusal.code == Code::Exhausted => {
                Ok(self.state().settings.max_id() as i64)
            }
            next => Ok(next? as i64 - 1),
        }
    }

    /// Waits until something is in reserve.
    async fn warm(self: &Arc<Self>) -> Result<(), Refusal> {
        self.persist(Want::UpTo(1), |state| {
            state.check_open().map_err(Stall::Refused)?;
            let ready = match self.generator.with(&state.settings) {
                Bound::Segment(generator, settings) => generator.next_id(settings).is_some(),
                Bound::Snowflake(generator, settings) => generator.window(settings).is_some(),
            };
            ready.then_some(()).ok_or(Stall::Refill)
        })
        .await
    }

    async fn persist<T>(
        self: &Arc<Self>,
        want: Want,
        attempt: impl Fn(&State) -> Result<T, Stall>,
    ) -> Result<T, Refusal> {
        let (mut deadline, mut slept, mut waited) = (None, (Duration::ZERO, Duration::ZERO), false);
        loop {
            // Both come before the attempt: no wake-up is lost, and no fault is newer than it.
            let progress = self.progress.notified();
            let fault = self.control.lock().fault.clone();
            let outcome = attempt(&self.state());
            match (outcome, fault) {
                (Ok(value), _) => return Ok(value),
                (Err(Stall::Refused(refusal)), _) => return Err(refusal),
                (Err(Stall::Refill), _) if self.is_closing() => return Err(shutting_down()),
                (Err(Stall::Refill), Some(fault)) => {
                    self.request_refill();
                    return Err(fault);
                }
                (Err(Stall::Refill), None) => {
                    self.count_wait(&mut waited);
                    let deadline = *deadline.get_or_insert_with(|| Instant::now() + STORE_WAIT);
                    if Instant::now() >= deadline {
                        return Err(self.give_up());
                    }
                    self.control.lock().demand.add(want);
                    self.request_refill();
                    let _ = timeout_at(deadline, progress).await;
                }
                (Err(Stall::Sleep { time, limit, refusal }), _) => {
                    self.count_wait(&mut waited);
                    slept = (limit, if slept.0 == limit { slept.1 + time } else { time });
                    if slept.1 > limit {
                        return Err(refusal());
                    }
                    deadline = None;
                    sleep(time).await;
                }
            }
        }
    }

    fn count_wait(&self, counted: &mut bool) {
        self.waits.add((!std::mem::replace(counted, true)).into());
    }

    /// Lets the requests behind this one fail at once, until the refill gets somewhere.
    fn give_up(self: &Arc<Self>) -> Refusal {
        self.control.lock().fault.get_or_insert_with(slow_store);
        self.request_refill();
        slow_store()
    }

    fn is_closing(&self) -> bool {
        self.shared.closing.load(SeqCst)
    }

    /// Only one thread at a time may call this.
    fn set_state(&self, state: State) {
        let plain_limit = state.plain_limit();
        // Whoever sees the new state finds the old limit gone: storing the state publishes this.
        self.plain_limit.store(0, Relaxed);
        self.generator.with(&state.settings).configure();
        self.state.store(state.into());
        self.plain_limit.store(plain_limit, Release);
        self.reconsider();
    }

    /// What stopped the refill may no longer hold.
    fn reconsider(&self) {
        self.control.lock().forget_fault();
        self.progress.notify_waiters();
    }
}

impl index::Named for Tag {
    #[inline]
    fn name(&self) -> &str {
        &self.name
    }
}

fn shutting_down() -> Refusal {
    Code::Loading.because("this node is shutting down; try another")
}

fn slow_store() -> Refusal {
    Code::Loading.because("nothing is in reserve and the store gave nothing within 1 s; try again")
}
