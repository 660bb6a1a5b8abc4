//! The generator of tags whose IDs tell the time: it reserves *windows* of time for one worker
//! number.

mod lease;
mod tick_queue;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use arc_swap::ArcSwapOption;
pub use lease::{ClockReading, Lease, TakeAttempt};
use smol_str::SmolStr;
pub use tick_queue::{TickQueue, TickWaiter};
use tracing::warn;

use super::draw::{Demand, DrawRequest, Stall, Taken};
use crate::common::statistic::Statistic;
use crate::engine::clock::Clock;
use crate::engine::definition::{RollbackPolicy, SnowflakeSettings, mark_of};
use crate::engine::error::Error;
use crate::engine::store::{Marks, Reservation, Slot};
use crate::engine::stripe::Stripe;

/// What a plan must know of a store: the tag's marks, the stripe, and whether other nodes use it.
#[derive(Clone, Copy)]
pub struct StoreMarks<'a> {
    pub marks: &'a Marks,
    pub stripe: Stripe,
    pub shared: bool,
}

/// How far the present window reaches, for reports.
pub struct Window {
    pub worker: u32,
    /// How far the next ID's time is ahead of the wall clock.
    pub drift_ms: u64,
    pub left_ms: u64,
}

/// One tag's lease on a worker number, and its readings of the clock.
pub struct Snowflakes {
    tag: SmolStr,
    clock: Arc<dyn Clock>,
    lease: ArcSwapOption<Lease>,
    /// The last reading of the wall clock, high or low, so that each step is counted once.
    last_reading_ms: AtomicU64,
    pub clock_steps: Statistic,
    pub tick_queue: Box<TickQueue>,
}

impl Snowflakes {
    /// Makes a generator without a worker number. `tag` is for the log.
    pub fn new(tag: SmolStr, clock: Arc<dyn Clock>) -> Self {
        Self {
            tag,
            clock,
            lease: ArcSwapOption::empty(),
            last_reading_ms: AtomicU64::new(0),
            clock_steps: Statistic::default(),
            tick_queue: Box::default(),
        }
    }

    /// Takes IDs from the window, or says what the request must wait for.
    #[inline]
    pub fn draw(&self, request: DrawRequest, settings: &SnowflakeSettings) -> Result<Taken, Stall> {
        let counts = counts(request, settings).map_err(Stall::Refused)?;
        let lease = self.lease.load();
        let lease = lease.as_deref().filter(|lease| settings.workers.contains(lease.worker));
        loop {
            let now = self.read_clock(lease, settings).map_err(Stall::Refused)?;
            let Some(lease) = lease else { return Err(Stall::Refill) };
            match lease.take(counts, now, &*self.clock, settings)? {
                TakeAttempt::Done(taken) => return Ok(taken),
                TakeAttempt::Retry => {}
            }
        }
    }

    /// The present window, or `None` before the first reservation.
    pub fn window(&self, settings: &SnowflakeSettings) -> Option<Window> {
        let lease = self.lease.load_full()?;
        let now_ms = self.clock.unix_ms();
        let next_ms = settings.layout.time_of(lease.position()?).max(now_ms);
        let left_ms = lease.end_ms().saturating_sub(next_ms);
        Some(Window { worker: lease.worker, drift_ms: next_ms - now_ms, left_ms })
    }

    /// Whether an ID of the present tick, or of a later one, may have been issued.
    pub fn is_ahead(&self, settings: &SnowflakeSettings) -> bool {
        let position = self.lease.load().as_deref().and_then(Lease::position);
        position > Some(settings.layout.position_at(self.clock.unix_ms()))
    }

    /// Whether a reservation may be needed.
    pub fn is_due(&self, demand: Demand, settings: &SnowflakeSettings) -> bool {
        let Some(lease) = self.lease.load_full() else { return true };
        let Ok(now) = self.read_clock(Some(&lease), settings) else { return true };
        let start =
            now.position.unwrap_or(0).max(settings.floor).max(settings.layout.position_at(now.ms));
        !settings.workers.contains(lease.worker)
            || now.must_move(settings)
            || lease.is_low(start.saturating_add(demand.total), now.ms)
    }

    /// The worker number and the window to reserve. Returns `None` if only the passing of time can
    /// help.
    pub fn plan(
        &self,
        demand: Demand,
        store: StoreMarks<'_>,
        settings: &SnowflakeSettings,
    ) -> Result<Option<(Slot, Range<u64>)>, Error> {
        let old = self.lease.load_full();
        let now = self.read_clock(old.as_deref(), settings)?;
        let moving = now.must_move(settings);
        if let Some(lease) = &old
            && !moving
            && settings.workers.contains(lease.worker)
            && store.stripe.owns_number(lease.worker.into())
            && mark_of(store.marks, lease.worker) == lease.end_ms()
        {
            let window = lease.end_ms()..self.window_end_ms(lease, demand, now.ms, settings);
            return Ok((!window.is_empty()).then_some((Slot::Worker(lease.worker), window)));
        }
        let (worker, first) = choose_worker(store, now.ms, settings)?;
        let start_ms = settings.layout.time_of(first);
        if moving && start_ms > now.ms {
            return Err(Error::NoSpareWorker);
        }
        let mark_ms = mark_of(store.marks, worker);
        let lease = self.new_lease(worker, first, mark_ms, settings);
        let window = start_ms..self.window_end_ms(&lease, demand, now.ms, settings);
        if window.is_empty() {
            // A lease that owns nothing tells requests how long to wait.
            self.install(lease, settings);
            return Ok(None);
        }
        Ok(Some((Slot::Worker(worker), window)))
    }

    /// Extends the lease by a reserved window, or starts a new lease if that doesn't follow the
    /// last.
    pub fn publish(&self, reservation: Reservation, settings: &SnowflakeSettings) {
        let (Slot::Worker(worker), window) = (reservation.slot(), reservation.range()) else {
            unreachable!("a snowflake plans only windows")
        };
        let now_ms = self.clock.unix_ms();
        match self.lease.load_full() {
            Some(lease) if lease.worker == worker && lease.end_ms() == window.start => {
                lease.extend(window.end, now_ms, settings);
            }
            _ => {
                let first = settings.layout.position_from(window.start);
                let lease = self.new_lease(worker, first, window.start, settings);
                lease.extend(window.end, now_ms, settings);
                self.install(lease, settings);
            }
        }
    }

    /// Stops issuing from the window, which becomes a gap.
    pub fn discard(&self) {
        if let Some(lease) = self.lease.load().as_deref() {
            lease.revoke();
        }
    }

    /// Stops issuing, and returns the unused time that ends at this node's last reservation.
    pub fn close(&self, settings: &SnowflakeSettings) -> Option<(Slot, Range<u64>)> {
        let lease = self.lease.swap(None)?;
        let unused = lease.close()?.next_multiple_of(settings.layout.per_tick());
        let window = settings.layout.time_of(unused)..lease.end_ms();
        (!window.is_empty()).then_some((Slot::Worker(lease.worker), window))
    }

    fn new_lease(
        &self,
        worker: u32,
        first: u64,
        mark_ms: u64,
        settings: &SnowflakeSettings,
    ) -> Lease {
        let lease = Lease::new(worker, first, mark_ms, settings);
        lease.jump(first, &*self.clock, settings);
        lease
    }

    fn install(&self, lease: Lease, settings: &SnowflakeSettings) {
        match self.lease.load().as_deref() {
            Some(old) if settings.policy == RollbackPolicy::SpareWorker => drop(old.close()),
            Some(old) => lease.follow(old, settings),
            None => {
                let now = ClockReading {
                    ms: self.clock.unix_ms(),
                    seen_ms: 0,
                    position: Some(lease.first),
                };
                self.count_step(now.rollback_ms(settings));
            }
        }
        self.lease.store(Some(lease.into()));
    }

    /// Where the next window ends: at `now + reserve_for`, or just past what is needed if that is
    /// later, so that restarts don't pile windows up. The further load has pushed the ticks, the
    /// more is added.
    fn window_end_ms(
        &self,
        lease: &Lease,
        demand: Demand,
        now_ms: u64,
        settings: &SnowflakeSettings,
    ) -> u64 {
        let SnowflakeSettings { layout, reserve_for_ms, max_borrow_ms, .. } = settings;
        let present = layout.position_at(now_ms).max(settings.floor);
        let start = lease.position().unwrap_or(0).max(present);
        let last_needed =
            start.saturating_add(demand.total.saturating_sub(1)).min(layout.end_position());
        let needed_ms =
            layout.time_of(last_needed).min(lease.borrow_limit_ms(now_ms, &*self.clock, settings));
        let pushed_ms = start.saturating_sub(present.max(lease.first)).div_ceil(layout.per_tick())
            * layout.tick_ms;
        let for_load_ms = needed_ms.max(layout.time_of(start))
            + pushed_ms.min(*reserve_for_ms.max(max_borrow_ms));
        let cap_ms = lease.cap_ms(now_ms, &*self.clock, settings);
        let last_ms = for_load_ms.max(now_ms + reserve_for_ms - 1).min(cap_ms);
        (layout.time_of(layout.position_at(last_ms)) + layout.tick_ms).min(layout.end_ms())
    }

    /// Reads the wall clock, and counts a step back. Earlier readings are loaded before the clock
    /// is read, so a slow thread never sees a step that did not happen.
    #[inline]
    fn read_clock(
        &self,
        lease: Option<&Lease>,
        settings: &SnowflakeSettings,
    ) -> Result<ClockReading, Error> {
        let seen_ms = lease.map_or(0, Lease::seen_ms);
        let position = lease.and_then(Lease::position);
        let last_ms = self.last_reading_ms.load(Acquire);
        let ms = self.clock.unix_ms();
        if ms != last_ms
            && self.last_reading_ms.compare_exchange(last_ms, ms, AcqRel, Acquire).is_ok()
        {
            self.count_step(last_ms.saturating_sub(ms));
        }
        if ms >= settings.layout.end_ms() {
            return Err(Error::TimeEnded { end_ms: settings.layout.end_ms() });
        }
        Ok(ClockReading { ms, seen_ms, position })
    }

    fn count_step(&self, back_ms: u64) {
        if back_ms > 0 {
            self.clock_steps.add(1);
            warn!(tag = &*self.tag, back_ms, "the clock stepped back");
        }
    }
}

/// The fewest and the most IDs that satisfy a request.
#[inline]
fn counts(request: DrawRequest, settings: &SnowflakeSettings) -> Result<(u64, u64), Error> {
    let layout = &settings.layout;
    match request {
        DrawRequest::UpTo(most) => Ok((1, most)),
        DrawRequest::From { .. } => Err(Error::NotACounter),
        DrawRequest::Consecutive(2..) => Err(Error::NotConsecutive),
        DrawRequest::Consecutive(count) | DrawRequest::Exactly(count) => {
            let most =
                (settings.max_borrow_ms / layout.tick_ms + 1).saturating_mul(layout.per_tick());
            if count > most {
                return Err(Error::TooManyToBorrow { most });
            }
            Ok((count, count))
        }
    }
}

/// A worker number for a new lease, and the position to begin at.
fn choose_worker(
    store: StoreMarks<'_>,
    now_ms: u64,
    settings: &SnowflakeSettings,
) -> Result<(u32, u64), Error> {
    let SnowflakeSettings { layout, workers, .. } = settings;
    let present = layout.position_at(now_ms);
    let chosen = if store.shared || settings.policy == RollbackPolicy::SpareWorker {
        let worker = workers.least_busy(store.stripe, store.marks, layout.time_of(present));
        worker.map(|worker| (worker, mark_of(store.marks, worker)))
    } else {
        workers.latest(store.stripe, store.marks, now_ms + settings.slack_ms())
    };
    let (worker, from_ms) = chosen.ok_or(Error::NoWorker)?;
    Ok((worker, layout.position_from(from_ms).max(present).max(settings.floor)))
}
