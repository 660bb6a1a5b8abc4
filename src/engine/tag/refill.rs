//! The one loop that moves IDs from a store to a generator.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Tag;
use super::control::Reserved;
use super::routes::{busy, store_error};
use crate::engine::error::Error;
use crate::engine::generator::StoreMarks;
use crate::engine::ids::Demand;
use crate::engine::store::{ATTEMPTS, Slot, Store};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LAST_BACKOFF: Duration = Duration::from_secs(5);

/// How long a refusal that retrying won't mend is repeated before the store is asked again.
const REFUSAL_LIFE: Duration = Duration::from_millis(250);

impl Tag {
    pub(super) fn request_refill(self: &Arc<Self>) {
        if self.trigger.request() {
            self.shared.refills.spawn(self.clone().refill());
        }
    }

    /// A higher floor discards the reserve, and an outage may come before the next request does.
    pub(super) fn replace_lost_reserve(self: &Arc<Self>, old_floor: u64) {
        let in_use = self.control.lock().memories().iter().any(|memory| memory.reserved.is_some());
        if in_use && self.state().definition.floor > old_floor {
            self.request_refill();
        }
    }

    async fn refill(self: Arc<Self>) {
        self.begin_reviews();
        let mut backoff = FIRST_BACKOFF;
        loop {
            self.trigger.begin();
            let (demand, epoch) = {
                let mut control = self.control.lock();
                (std::mem::take(&mut control.demand), control.epoch)
            };
            let retry_now = self.shared.retry_now.notified();
            let again = match self.round(demand).await {
                Ok(low) => {
                    backoff = FIRST_BACKOFF;
                    low
                }
                Err(_) if self.is_closing() => false,
                Err(refusal) if refusal.is_passing() => {
                    self.report_fault(refusal, epoch, backoff, retry_now).await;
                    backoff = LAST_BACKOFF.min(backoff * 2);
                    // The fault stays, so that requests don't wait for a store that is known to fail.
                    continue;
                }
                Err(refusal) => {
                    self.report_fault(refusal, epoch, REFUSAL_LIFE, retry_now).await;
                    false
                }
            };
            self.control.lock().end_round(self.shared.clock.monotonic());
            self.progress.notify_waiters();
            if !again && self.trigger.finish() {
                return;
            }
        }
    }

    /// Tells the waiting requests, and pauses until there is reason to try again.
    async fn report_fault(
        &self,
        refusal: Error,
        epoch: u64,
        pause: Duration,
        retry_now: impl Future,
    ) {
        let changed = {
            let mut control = self.control.lock();
            if control.epoch != epoch {
                return;
            }
            control.fault = Some(refusal.into());
            self.progress.notify_waiters();
            self.progress.notified()
        };
        tokio::select! {
            biased;
            () = changed => {}
            _ = retry_now => {}
            () = sleep(pause) => {}
        }
    }

    /// At most one reservation, from the first store that gives one. Returns whether more is due.
    async fn round(self: &Arc<Self>, demand: Demand) -> Result<bool, Error> {
        if !self.should_reserve(demand) {
            return Ok(false);
        }
        let mut refusals = Vec::new();
        for index in self.route.iter() {
            match self.reserve_from(index, demand).await {
                Ok(low) => return Ok(low),
                Err(refusal) => refusals.push(refusal),
            }
        }
        // If any store may yet answer, the client should try again.
        Err(refusals
            .into_iter()
            .min_by_key(|refusal| !refusal.is_passing())
            .expect("a route has a store"))
    }

    /// A tag that can wait reserves at the next whole second, so that busy tags share a commit.
    fn should_reserve(self: &Arc<Self>, demand: Demand) -> bool {
        let (state, now) = (self.state(), self.shared.clock.monotonic());
        let generator = self.generator.with(&state.settings);
        let mut control = self.control.lock();
        let on_the_beat = control.next_beat.is_some_and(|beat| now >= beat);
        if generator.is_due(demand, self.issued.get(), now) {
            return true;
        }
        let nearly_due = generator.is_nearly_due();
        if nearly_due && control.next_beat.is_none() {
            let (beat, tag) = (Duration::from_secs(now.as_secs() + 1), Arc::downgrade(self));
            control.next_beat = Some(beat);
            tokio::spawn(async move {
                sleep(beat - now).await;
                tag.upgrade().inspect(Tag::request_refill);
            });
        }
        nearly_due && on_the_beat
    }

    /// A window from a wrong clock would leave a worker number's mark that far ahead for all nodes.
    fn check_clock(&self, store: &Store) -> Result<(), Error> {
        match store.clock_error() {
            Some(ahead) if self.state().settings.snowflake().is_some() => {
                Err(Error::ClockAhead { store: store.name().into(), hours: ahead.as_secs() / 3600 })
            }
            _ => Ok(()),
        }
    }

    async fn reserve_from(&self, index: usize, demand: Demand) -> Result<bool, Error> {
        let store = self.shared.routes.store(index);
        for _ in 0..ATTEMPTS {
            let Some(loaded) = self.inspect(index).await? else { continue };
            self.shared.routes.check_stripe(self.route, index)?;
            self.check_clock(store)?;
            let stripe = loaded.header().stripe;
            let source =
                StoreMarks { marks: &loaded.record.marks, stripe, shared: store.is_shared() };
            let plan = self.generator.with(&self.state().settings).plan(demand, source)?;
            let Some((slot, range)) = plan else { return Ok(false) };
            // The definition records that the mark has reached a new floor before any ID above it is
            // reserved. If the mark ever falls below that floor, any node can then tell.
            let floor = self.state().definition.floor;
            if loaded.shared
                && slot == Slot::Segment
                && loaded.mark(slot).is_some_and(|mark| mark < floor)
            {
                let moved = store.move_mark(&loaded, slot, floor).await;
                moved.map_err(|error| store_error(store, &error))?;
                continue;
            }
            let reserved = store.reserve(&loaded, slot, range).await;
            if let Some(reservation) = reserved.map_err(|error| store_error(store, &error))? {
                let (end, receipt) = (reservation.range().end, reservation.receipt);
                self.control.lock().memory(index).reserved = Some(Reserved { slot, end, receipt });
                let low = self.generator.with(&self.state().settings).publish(reservation, stripe);
                self.control.lock().memory(index).holding = true;
                // A loss or a halt may have been noticed while the store's answer was on its way.
                return Ok(self.drop_unsafe_reserve() || low);
            }
        }
        Err(busy(store))
    }
}
