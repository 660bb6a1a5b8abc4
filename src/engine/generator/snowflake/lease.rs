//! One worker number's unbroken window of time, and the lock-free issue of IDs inside it.
//!
//! Uniqueness rests on two atomics alone: `next` only rises, and no draw passes `end_ms`. The
//! others decide when to wait or to refill, and a stale reading of them does no harm.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::engine::clock::Clock;
use crate::engine::definition::{RollbackPolicy, SnowflakeSettings};
use crate::engine::error::Error;
use crate::engine::generator::atomic::{Atomic, Atomics, StdAtomics};
use crate::engine::generator::draw::{Stall, Taken};
use crate::engine::ids::{IdTemplate, Ids};

const CLOSED: u64 = u64::MAX;

/// A worker number, the window that is reserved for it, and the next position to issue.
pub struct Lease<A: Atomics = StdAtomics> {
    pub worker: u32,
    /// The position that it began at.
    pub first: u64,
    template: IdTemplate,
    next: A::U64,
    /// The worker's mark, as this node last saw or set it.
    end_ms: A::U64,
    /// The window is due for renewal at this wall time, or at this position.
    renew_ms: A::U64,
    renew_position: A::U64,
    /// The latest wall time that a request has seen.
    seen_ms: A::U64,
    /// The logical clock minus the monotonic one.
    logical_offset_us: A::I64,
}

/// A reading of the wall clock, and the state of the lease just before it.
#[derive(Clone, Copy)]
pub struct ClockReading {
    pub ms: u64,
    pub seen_ms: u64,
    /// `None` without an open lease.
    pub position: Option<u64>,
}

/// How a call of [`Lease::take`] has ended, unless it stalled.
pub enum TakeAttempt {
    Done(Taken),
    /// The lease has moved on since the clock was read. The caller reads it again, and tries again.
    Retry,
}

impl ClockReading {
    /// How far the wall clock has stepped back: from an earlier reading, or from a position that
    /// neither a crash nor borrowing can explain.
    pub fn rollback_ms(self, settings: &SnowflakeSettings) -> u64 {
        let issued_ms = self.position.map_or(0, |position| settings.layout.time_of(position));
        self.seen_ms.max(issued_ms.saturating_sub(settings.slack_ms())).saturating_sub(self.ms)
    }

    /// Whether the policy calls for another worker number.
    pub fn must_move(self, settings: &SnowflakeSettings) -> bool {
        settings.policy == RollbackPolicy::SpareWorker
            && self.rollback_ms(settings) > settings.max_wait_ms
    }
}

impl<A: Atomics> Lease<A> {
    /// Makes a lease that starts at the position `first`. It owns nothing until it is extended,
    /// since `mark_ms` is not after `first`.
    pub fn new(worker: u32, first: u64, mark_ms: u64, settings: &SnowflakeSettings) -> Self {
        assert!(settings.layout.position_at(mark_ms) <= first);
        Self {
            worker,
            first,
            template: settings.layout.template(worker),
            next: first.into(),
            end_ms: mark_ms.into(),
            renew_ms: 0.into(),
            renew_position: 0.into(),
            seen_ms: 0.into(),
            logical_offset_us: i64::MIN.into(),
        }
    }

    /// Closes `old`, and goes on above it. A new worker number needs a new tick to be higher.
    pub fn follow(&self, old: &Self, settings: &SnowflakeSettings) {
        if let Some(position) = old.close() {
            self.next.fetch_max(position.next_multiple_of(settings.layout.per_tick()), Relaxed);
        }
        self.seen_ms.store(old.seen_ms(), Relaxed);
        self.logical_offset_us.fetch_max(old.logical_offset_us.load(Relaxed), Relaxed);
    }

    /// Moves on to `position`. If that is ahead of the wall clock, the logical one runs from there.
    /// What was borrowed before a crash stays borrowed, or each crash could borrow anew.
    pub fn jump(&self, position: u64, clock: &dyn Clock, settings: &SnowflakeSettings) {
        let time_ms = settings.layout.time_of(position);
        let now_ms = clock.unix_ms();
        let logical_ms = if time_ms <= now_ms + settings.slack_ms() {
            time_ms.min(now_ms + settings.reserve_for_ms)
        } else {
            time_ms
        };
        self.logical_offset_us.fetch_max(offset_us(logical_ms, clock), Relaxed);
        self.next.fetch_max(position, Relaxed);
    }

    /// Lets the window reach to `end_ms`, which must have been reserved.
    pub fn extend(&self, end_ms: u64, now_ms: u64, settings: &SnowflakeSettings) {
        let SnowflakeSettings { layout, reserve_for_ms, .. } = settings;
        let from = self.position().unwrap_or(0).max(layout.position_at(now_ms));
        // The clock may be past the end now and step back later; the end is then still due.
        let end = layout.position_at(end_ms);
        self.renew_position.store(from.min(end).midpoint(end), Relaxed);
        // Renewing early keeps nine tenths of `reserve_for` in hand for an outage.
        self.renew_ms.store(end_ms.saturating_sub(reserve_for_ms - reserve_for_ms / 10), Relaxed);
        // Pairs with the load in `end_ms`.
        self.end_ms.store(end_ms, Release);
    }

    /// Takes the whole window away. The position stays, so that the next lease can follow this one.
    pub fn revoke(&self) {
        self.end_ms.store(0, Release);
        self.renew_ms.store(0, Relaxed);
    }

    /// Stops all taking for good, and returns the first position that was not issued.
    pub fn close(&self) -> Option<u64> {
        let position = self.next.swap(CLOSED, Relaxed);
        (position != CLOSED).then_some(position)
    }

    /// The next position, or `None` once the lease is closed.
    pub fn position(&self) -> Option<u64> {
        let position = self.next.load(Acquire);
        (position != CLOSED).then_some(position)
    }

    /// Where the window ends.
    pub fn end_ms(&self) -> u64 {
        self.end_ms.load(Acquire)
    }

    pub fn seen_ms(&self) -> u64 {
        self.seen_ms.load(Acquire)
    }

    /// Whether the window is due for renewal, at this position or at this time.
    pub fn is_low(&self, position: u64, now_ms: u64) -> bool {
        now_ms >= self.renew_ms.load(Relaxed) || position >= self.renew_position.load(Relaxed)
    }

    /// The latest time that load may push ticks to.
    pub fn borrow_limit_ms(
        &self,
        now_ms: u64,
        clock: &dyn Clock,
        settings: &SnowflakeSettings,
    ) -> u64 {
        let limit_ms = self.logical_ms(now_ms, clock) + settings.max_borrow_ms;
        limit_ms.min(self.cap_ms(now_ms, clock, settings))
    }

    /// The latest time that may be issued or reserved. It keeps marks within the slack, so no
    /// series of crashes can push them on, or look like a rollback. Only `continue` goes further,
    /// and only as far as a wrong wall clock has left the logical one ahead.
    pub fn cap_ms(&self, now_ms: u64, clock: &dyn Clock, settings: &SnowflakeSettings) -> u64 {
        let logical_ms = self.logical_ms(now_ms, clock);
        let window_ms = now_ms + settings.reserve_for_ms;
        match settings.policy {
            RollbackPolicy::Continue if logical_ms > now_ms + settings.slack_ms() => u64::MAX,
            RollbackPolicy::Continue => logical_ms.max(window_ms) + settings.max_borrow_ms,
            _ => window_ms + settings.max_borrow_ms,
        }
    }

    /// The *logical* clock. It is like the wall clock, but neither steps back nor stands still.
    fn logical_ms(&self, now_ms: u64, clock: &dyn Clock) -> u64 {
        let logical_us = micros(clock).saturating_add(self.logical_offset_us.load(Relaxed));
        (logical_us.max(0) as u64 / 1000).max(now_ms)
    }

    /// Takes from `least` to `most` IDs.
    #[inline]
    pub fn take(
        &self,
        (least, most): (u64, u64),
        now: ClockReading,
        clock: &dyn Clock,
        settings: &SnowflakeSettings,
    ) -> Result<TakeAttempt, Stall> {
        let layout = &settings.layout;
        let next = now.position.ok_or(Stall::Refill)?;
        if next < settings.floor {
            self.jump(settings.floor, clock, settings);
            return Ok(TakeAttempt::Retry);
        }
        if now.ms > now.seen_ms {
            // Pairs with the load in `seen_ms`: whoever sees this reads the clock after we did.
            self.seen_ms.fetch_max(now.ms, Release);
        }
        obey_policy(now, settings)?;
        let present = layout.position_at(now.ms);
        let start =
            if next < present { self.rejoin(present, most, now, clock, settings) } else { next };
        if start.saturating_add(least) > layout.end_position() {
            return Err(Stall::Refused(Error::TimeEnded { end_ms: layout.end_ms() }));
        }
        let allowed = self.allowed_end(start, (least, most), now.ms, clock, settings)?;
        let end = allowed.min(layout.position_at(self.end_ms()));
        if end < start + least {
            return Err(Stall::Refill);
        }
        // Pairs with the load in `position`, for the same reason as `seen_ms`.
        if self.next.compare_exchange(next, end, Release, Relaxed).is_err() {
            return Ok(TakeAttempt::Retry);
        }
        Ok(TakeAttempt::Done(Taken {
            ids: Ids::from_template(start..end, self.template),
            low: self.is_low(end, now.ms),
        }))
    }

    /// The wall clock is ahead of all that was issued. Returns where to start in its tick.
    fn rejoin(
        &self,
        present: u64,
        count: u64,
        now: ClockReading,
        clock: &dyn Clock,
        settings: &SnowflakeSettings,
    ) -> u64 {
        self.logical_offset_us.store(offset_us(now.ms, clock), Relaxed);
        // Starting each tick at 0 would put every ID of a quiet tag in a few shards of `id % N`.
        // Under load a tick is reached by counting and not through here, so none of it is skipped.
        let half = settings.layout.per_tick() / 2;
        if count > half { present } else { present + scatter(present) % half }
    }

    /// Where a draw from `start` may end without borrowing too much.
    #[inline]
    fn allowed_end(
        &self,
        start: u64,
        (least, most): (u64, u64),
        now_ms: u64,
        clock: &dyn Clock,
        settings: &SnowflakeSettings,
    ) -> Result<u64, Stall> {
        let layout = &settings.layout;
        let end_at = |limit_ms| layout.position_at(limit_ms) + layout.per_tick();
        let wanted_end = start.saturating_add(most);
        if wanted_end <= end_at(now_ms + settings.max_borrow_ms) {
            return Ok(wanted_end);
        }
        let limit_ms = self.borrow_limit_ms(now_ms, clock, settings);
        if start + least <= end_at(limit_ms) {
            return Ok(end_at(limit_ms).min(wanted_end));
        }
        let wait_ms = layout.time_of(start + least - 1).saturating_sub(limit_ms);
        Err(Stall::Ticks(Duration::from_millis(wait_ms.clamp(1, layout.tick_ms.max(100)))))
    }
}

#[inline]
fn obey_policy(now: ClockReading, settings: &SnowflakeSettings) -> Result<(), Stall> {
    if settings.policy == RollbackPolicy::Continue {
        return Ok(());
    }
    match now.rollback_ms(settings) {
        0 => Ok(()),
        behind_ms if behind_ms <= settings.max_wait_ms => Err(Stall::Clock {
            time: Duration::from_millis(behind_ms),
            limit: Duration::from_millis(settings.max_wait_ms),
        }),
        _ if settings.policy == RollbackPolicy::SpareWorker => Err(Stall::Refill),
        behind_ms => Err(Stall::Refused(Error::ClockBehind { ms: behind_ms })),
    }
}

fn micros(clock: &dyn Clock) -> i64 {
    clock.monotonic().as_micros() as i64
}

/// The offset that makes the logical clock read `unix_ms` now.
fn offset_us(unix_ms: u64, clock: &dyn Clock) -> i64 {
    unix_ms as i64 * 1000 - micros(clock)
}

/// A fixed hash, so that a simulation replays.
fn scatter(position: u64) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), position)
}
