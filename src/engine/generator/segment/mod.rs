//! The generator of tags that count: it reserves *segments* of numbers, and serves them from a
//! ring.
//!
//! The ring is refilled when it holds less than its *target*, and a refill brings it to twice that,
//! within `max_step`. This is Leaf's double buffer with more buffers. The target is at least `step`, and
//! follows the traffic (`pace`). A request that is larger than the reserve gets what it needs reserved,
//! and counts as traffic only up to the target.

mod pace;
mod rate;
mod ring;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use once_cell::race::OnceBox;
use pace::Pace;
use parking_lot::Mutex;
pub use ring::{Ring, Run};

use super::draw::{Demand, DrawRequest, Stall, Taken};
use crate::common::statistic::Statistic;
use crate::engine::definition::SegmentSettings;
use crate::engine::error::Error;
use crate::engine::ids::{IdTemplate, Ids};
use crate::engine::store::Reservation;
use crate::engine::stripe::{BLOCK, Stripe};

/// Segments that follow one another share a slot, and a refill adds most of the target, so few are
/// ever in use.
const SLOTS: usize = 16;

/// A ring of reserved IDs, and how full it should be. The fields that a draw touches come first.
#[derive(Default)]
#[repr(C)]
pub struct Segments {
    /// A refill may be due once the cursor is past this. Like `target`, it is only a hint.
    refill_after: AtomicU64,
    /// How many IDs the ring should hold.
    target: AtomicU64,
    ring: Ring<SLOTS>,
    /// What single requests took beyond the target. It says nothing of the traffic to come.
    oversized: Statistic,
    /// When it was last seen to have issued nothing, on the monotonic clock.
    idle_at_ns: AtomicU64,
    /// Made once the tag has issued enough for its target to be more than a step.
    pace: OnceBox<Mutex<Pace>>,
}

impl Segments {
    /// Takes the IDs from the ring, all or none.
    #[inline]
    pub fn draw(&self, request: DrawRequest, settings: &SegmentSettings) -> Result<Taken, Stall> {
        let limit = settings.limit();
        let one_run =
            |(run, low)| Taken { ids: Ids::from_template(run, IdTemplate::default()), low };
        let drawn = match request {
            DrawRequest::UpTo(most) => self.take(1, most, limit).map(one_run),
            DrawRequest::Consecutive(count) => self.take(count, count, limit).map(one_run),
            DrawRequest::Exactly(count) => self.ring.gather(count, limit).map(|runs| Taken {
                low: self.note_taken(count, runs.last().map_or(0, |run| run.end)),
                ids: Ids::from_runs(runs.into_iter()),
            }),
            DrawRequest::From { first, count } => {
                Some(one_run(self.take_from(first, count, limit)?))
            }
        };
        drawn.ok_or(Stall::Refill)
    }

    /// Like [`Segments::take`], if the next ID is `first`.
    fn take_from(&self, first: u64, count: u64, limit: u64) -> Result<(Range<u64>, bool), Stall> {
        let conflict = || Stall::Refused(Error::Conflict);
        if self.ring.peek(1, limit).ok_or(Stall::Refill)? != first {
            return Err(conflict());
        }
        // The stretch at `first` may be too short. It is then skipped, as any draw would skip it.
        self.ring.advance(self.ring.peek(count, limit).ok_or(Stall::Refill)?);
        let ids = self.ring.take_from(first, count, limit).ok_or_else(conflict)?;
        let low = self.note_taken(count, ids.end);
        Ok((ids, low))
    }

    /// Takes from `least` to `most` consecutive IDs below `limit`. Returns them, and whether a
    /// refill may be due.
    #[inline]
    pub fn take(&self, least: u64, most: u64, limit: u64) -> Option<(Range<u64>, bool)> {
        let ids = self.ring.take(least, most, limit)?;
        let low = self.note_taken(ids.end - ids.start, ids.end);
        Some((ids, low))
    }

    /// Notes that `count` IDs were taken. Returns whether a refill may be due.
    #[inline]
    fn note_taken(&self, count: u64, cursor: u64) -> bool {
        let target = self.target.load(Relaxed);
        if count > target {
            self.oversized.add(count - target);
        }
        cursor > self.refill_after.load(Relaxed)
    }

    /// The ID that the next draw would get, or `None` if the ring is empty.
    pub fn next_id(&self, settings: &SegmentSettings) -> Option<u64> {
        self.ring.peek(1, settings.limit())
    }

    /// How many IDs are in reserve.
    pub fn held(&self, settings: &SegmentSettings) -> u64 {
        self.ring.held(settings.limit()).iter().map(Run::count).sum()
    }

    /// The next ID, or a bound below it while the ring is empty.
    pub fn position(&self) -> u64 {
        self.ring.peek(1, u64::MAX).unwrap_or_else(|| self.ring.frontier())
    }

    /// Notes that the settings have changed. No ID below `floor` is issued or reserved after this.
    pub fn configure(&self, floor: u64) {
        self.ring.advance(floor);
        if let Some(pace) = self.pace.get() {
            pace.lock().left = u64::MAX;
        }
        // The next draw has the refill look at the new settings.
        self.refill_after.store(0, Relaxed);
    }

    /// Sets the target from the traffic so far, and says whether a reservation is needed.
    pub fn is_due(
        &self,
        demand: Demand,
        issued: u64,
        now: Duration,
        settings: &SegmentSettings,
    ) -> bool {
        let traffic = issued.saturating_sub(self.oversized.get());
        if traffic == 0 {
            self.idle_at_ns.store(now.as_nanos() as u64, Relaxed);
        }
        if self.pace.get().is_none() && traffic <= Pace::matters_from(settings) {
            self.target.store(settings.step, Relaxed);
        } else {
            let idle_at = Duration::from_nanos(self.idle_at_ns.load(Relaxed));
            let start = || Mutex::new(Pace::starting(idle_at)).into();
            let mut pace = self.pace.get_or_init(start).lock();
            pace.sample(traffic, now, settings.reserve_for);
            self.set_target(&pace, settings);
        }
        self.shortfall(demand, settings) > 0 || self.is_low(settings)
    }

    /// Whether the ring is within a third of its target, and has a slot and room for a reservation now.
    pub fn is_nearly_due(&self, settings: &SegmentSettings) -> bool {
        let held = self.ring.held(settings.limit());
        let target = self.target.load(Relaxed);
        held.len() < SLOTS - 1
            && held.iter().map(Run::count).sum::<u64>() < target.saturating_add(target / 3)
            && self.room(settings) >= settings.step
    }

    /// The segment to reserve from a store whose mark is `mark`. `None` if so little is left there
    /// that the ring holds enough after all.
    pub fn plan(
        &self,
        demand: Demand,
        mark: u64,
        stripe: Stripe,
        settings: &SegmentSettings,
    ) -> Result<Option<Range<u64>>, Error> {
        let start = mark.max(self.ring.frontier());
        if let Some(mut pace) = self.pace.get().map(Mutex::lock) {
            pace.left = stripe.count_in(start..settings.limit());
            self.set_target(&pace, settings);
        }
        let room = self.room(settings);
        let mut needed = self.shortfall(demand, settings);
        if needed == 0 && room < settings.step && !self.is_low(settings) {
            return Ok(None);
        }
        if stripe != Stripe::WHOLE && needed > 0 && demand.consecutive > 1 {
            if demand.consecutive > BLOCK {
                return Err(Error::TooManyInARow { most: BLOCK });
            }
            // What is left of the first block may be too short.
            needed = needed.saturating_add(demand.consecutive);
        }
        let count = room.clamp(settings.step, settings.max_step).saturating_add(needed);
        let ids = start..stripe.end_of(start, count).min(settings.limit());
        if stripe.count_in(ids.clone()) == 0 {
            return Err(Error::MaxReached { max: settings.max });
        }
        Ok(Some(ids))
    }

    /// Adds a reserved segment to the ring. Returns whether the ring is still low.
    pub fn publish(
        &self,
        reservation: Reservation,
        stripe: Stripe,
        settings: &SegmentSettings,
    ) -> bool {
        self.ring.push(Run { ids: reservation.range(), stripe });
        self.is_low(settings)
    }

    /// Empties the ring.
    pub fn discard(&self) {
        self.ring.advance(self.ring.frontier());
    }

    /// The unissued IDs that end at this node's last reservation.
    pub fn unissued_tail(&self) -> Option<Range<u64>> {
        self.ring.held(u64::MAX).pop().map(|run| run.ids)
    }

    /// Stops issuing, and returns the unissued IDs that end at this node's last reservation.
    pub fn close(&self) -> Option<Range<u64>> {
        self.ring.close()
    }

    fn set_target(&self, pace: &Pace, settings: &SegmentSettings) {
        let most = settings.max_step.saturating_mul(SLOTS as u64 - 1);
        self.target.store(pace.target(settings).min(most).max(settings.step), Relaxed);
    }

    /// How many more IDs the ring may hold, besides those for waiting requests.
    fn room(&self, settings: &SegmentSettings) -> u64 {
        let target = self.target.load(Relaxed).max(settings.step);
        target.saturating_mul(2).saturating_sub(self.held(settings))
    }

    /// How many more IDs the waiting requests need.
    fn shortfall(&self, demand: Demand, settings: &SegmentSettings) -> u64 {
        let held = self.ring.held(settings.limit());
        let missing = demand.total.saturating_sub(held.iter().map(Run::count).sum());
        let fits = demand.consecutive == 0
            || self.ring.peek(demand.consecutive, settings.limit()).is_some();
        // A new run won't join the old ones, or will push the oldest out of a full ring.
        if !fits || (missing > 0 && held.len() >= SLOTS - 1) { demand.total } else { missing }
    }

    /// After how many IDs the target is worked out again: half a second's worth, and at least a step.
    fn review_after(&self, settings: &SegmentSettings) -> u64 {
        let per_second = self.pace.get().map_or(0.0, |pace| pace.lock().per_second());
        ((per_second / 2.0) as u64).max(settings.step)
    }

    /// Whether the ring holds less than its target. It also works out when to look again.
    fn is_low(&self, settings: &SegmentSettings) -> bool {
        let held = self.ring.held(settings.limit());
        let total: u64 = held.iter().map(Run::count).sum();
        let mut spare = total.checked_sub(self.target.load(Relaxed));
        if held.len() >= SLOTS - 1 {
            // No slot is free until the oldest run is used up.
            spare = spare.max(Some(held[0].count().saturating_sub(1)));
        }
        // The target is looked at again after each stretch of traffic, so that it follows a rise.
        let ids_until_next_look = spare.unwrap_or(0).min(self.review_after(settings));
        self.refill_after.store(cursor_after(&held, ids_until_next_look).unwrap_or(0), Relaxed);
        spare.is_none()
    }
}

/// Where the cursor stands once `count` IDs of these runs are taken. `None` if that leaves none.
fn cursor_after(runs: &[Run], mut count: u64) -> Option<u64> {
    for run in runs {
        if count < run.count() {
            return Some(run.stripe.end_of(run.ids.start, count));
        }
        count -= run.count();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_take_overflows_on_an_open_or_a_closed_ring() {
        let (ring, limit) = (Ring::<2>::new(), i64::MAX as u64);
        for ids in [10..20, limit - 5..limit] {
            ring.push(Run { ids: ids.clone(), stripe: Stripe::WHOLE });
            assert_eq!(ring.take(1, 1, limit), Some(ids.start..ids.start + 1));
            assert_eq!(ring.take(1, u64::MAX, limit), Some(ids.start + 1..ids.end));
        }
        let ring = Ring::<2>::new();
        ring.push(Run { ids: 5..9, stripe: Stripe::WHOLE });
        assert_eq!(ring.take(1, u64::MAX, limit), Some(5..9));
        ring.close();
        assert_eq!(ring.take(1, u64::MAX, limit), None);
    }
}
