//! The one loop that moves IDs from a store to a generator.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::engine::catalog::{busy, check_clock, drop_unsafe_reserve, note_recovery, store_error};
use crate::engine::editor::Editor;
use crate::engine::error::Error;
use crate::engine::generator::{Demand, StoreMarks};
use crate::engine::readiness::{Preparer, Purpose, TagReading};
use crate::engine::store::{ATTEMPTS, Reservation, Slot};
use crate::engine::tag::{Reserved, Tag};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LAST_BACKOFF: Duration = Duration::from_secs(5);

/// How long a refusal that retrying won't mend is repeated before the store is asked again.
const REFUSAL_LIFE: Duration = Duration::from_millis(250);

/// The task that refills one tag. A tag has at most one at a time.
pub struct Refill {
    pub editor: Arc<Editor>,
    pub tag: Arc<Tag>,
}

impl Refill {
    /// Does rounds until the tag has enough in reserve, and nobody has asked for another.
    pub async fn run(self) {
        self.tag.activate(self.editor.catalog.clock.monotonic());
        let mut backoff = FIRST_BACKOFF;
        loop {
            self.tag.trigger.begin();
            let (demand, epoch) = {
                let mut supply = self.tag.supply.lock();
                (supply.update(|pending| std::mem::take(&mut pending.demand)), supply.epoch)
            };
            let retry_now = self.editor.catalog.refills.next_retry();
            let is_more_due = match self.round(demand).await {
                Ok(is_more_due) => {
                    backoff = FIRST_BACKOFF;
                    is_more_due
                }
                Err(_) if self.tag.is_closing() => false,
                Err(error) if error.is_transient() => {
                    self.report_fault(error, epoch, backoff, retry_now).await;
                    backoff = LAST_BACKOFF.min(backoff * 2);
                    // The fault stays, so that requests don't wait for a store that is known to fail.
                    continue;
                }
                Err(error) => {
                    self.report_fault(error, epoch, REFUSAL_LIFE, retry_now).await;
                    false
                }
            };
            self.tag.supply.lock().end_round(self.editor.catalog.clock.monotonic());
            if !is_more_due && self.tag.trigger.finish() {
                return;
            }
        }
    }

    /// Tells the waiting requests, and pauses until there is reason to try again.
    async fn report_fault(
        &self,
        error: Error,
        epoch: u64,
        pause: Duration,
        retry_now: impl Future,
    ) {
        let changed = {
            let mut supply = self.tag.supply.lock();
            if supply.epoch != epoch {
                return;
            }
            supply.update(|pending| pending.fault = Some(error.into()));
            supply.wake_waiters();
            supply.next_progress()
        };
        tokio::select! {
            biased;
            () = changed => {}
            _ = retry_now => {}
            () = sleep(pause) => {}
        }
    }

    /// Makes at most one reservation, in the first store that gives one. Returns whether more is
    /// due.
    async fn round(&self, demand: Demand) -> Result<bool, Error> {
        let needs_none = {
            let state = self.tag.state();
            state.settings.is_strict || state.is_purged
        };
        if needs_none || !self.should_reserve(demand) {
            return Ok(false);
        }
        let mut errors = Vec::new();
        for index in self.tag.route().iter() {
            match self.reserve_from(index, demand).await {
                Ok(is_more_due) => return Ok(is_more_due),
                Err(error) => errors.push(error),
            }
        }
        // If any store may yet answer, the client should try again.
        let reported = errors.iter().position(Error::is_transient).unwrap_or(0);
        Err(errors.swap_remove(reported))
    }

    /// Whether this round should reserve. A tag that can wait does so at the next whole second, so
    /// that busy tags share a commit.
    fn should_reserve(&self, demand: Demand) -> bool {
        let state = self.tag.state();
        let now = self.editor.catalog.clock.monotonic();
        let generator = self.tag.generator.with(&state.settings);
        let mut supply = self.tag.supply.lock();
        let next_beat = supply.pending().and_then(|pending| pending.next_beat);
        if generator.is_due(demand, self.tag.issued.get(), now) {
            return true;
        }
        if !generator.is_nearly_due() {
            return false;
        }
        if let Some(beat) = next_beat {
            return now >= beat;
        }
        let beat = Duration::from_secs(now.as_secs() + 1);
        supply.update(|pending| pending.next_beat = Some(beat));
        let tag = Arc::downgrade(&self.tag);
        tokio::spawn(async move {
            sleep(beat - now).await;
            if let Some(tag) = tag.upgrade() {
                tag.request_refill();
            }
        });
        false
    }

    /// Plans a reservation in one store, makes it, and publishes it. Returns whether more is due.
    async fn reserve_from(&self, index: usize, demand: Demand) -> Result<bool, Error> {
        let store = self.editor.catalog.routes.store(index);
        let preparer = Preparer { editor: &self.editor, tag: &self.tag, index };
        let mut reading = preparer.prepare(Purpose::Look).await?;
        for _ in 0..ATTEMPTS {
            // The plan comes first, so that a draw which is refused leaves the tag unused.
            let Some((slot, range)) = self.plan(&reading, index, demand)? else { return Ok(false) };
            if !reading.is_ready_for(Purpose::Reserve) {
                reading = preparer.prepare_from(reading, Purpose::Reserve).await?;
                continue;
            }
            match self.reserve(&preparer, &reading, slot, range).await? {
                Some(reservation) => return Ok(self.publish(reservation, &reading, index)),
                None => reading = preparer.prepare(Purpose::Look).await?,
            }
        }
        Err(busy(store))
    }

    /// `None` if the swap has lost. A write that waits for a locked row holds up the store's other writers. So after
    /// one has, the store is first asked whether the row is free.
    async fn reserve(
        &self,
        preparer: &Preparer<'_>,
        reading: &TagReading,
        slot: Slot,
        range: Range<u64>,
    ) -> Result<Option<Reservation>, Error> {
        let index = preparer.index;
        let store = self.editor.catalog.routes.store(index);
        let was_locked = self.tag.supply.lock().history(index).locked;
        if was_locked {
            let unlocked = store.check_unlocked(&self.tag.name, slot).await;
            unlocked.map_err(|error| store_error(store, &error))?;
        }
        let reserved = preparer.reserve(reading, slot, range).await;
        self.tag.supply.lock().history_mut(index).locked =
            matches!(reserved, Err(Error::RowLocked { .. }));
        reserved
    }

    /// Which mark to move, and over what range. `None` if nothing is to be reserved after all.
    fn plan(
        &self,
        reading: &TagReading,
        index: usize,
        demand: Demand,
    ) -> Result<Option<(Slot, Range<u64>)>, Error> {
        let routes = &self.editor.catalog.routes;
        let state = self.tag.state();
        routes.check_stripe(self.tag.route(), index)?;
        if state.settings.is_strict {
            return Ok(None);
        } else if state.settings.snowflake().is_some() {
            check_clock(routes.store(index))?;
        }
        let loaded = &reading.loaded;
        let stripe = loaded.header().stripe;
        let marks = StoreMarks { marks: &loaded.record.marks, stripe, shared: loaded.shared };
        let plan = self.tag.generator.with(&state.settings).plan(demand, marks)?;
        // Only a draw may end a tag's being blank, and not a refill that nobody waits for.
        Ok(if reading.is_blank() && demand.total == 0 { None } else { plan })
    }

    /// Hands a reservation to the generator. Returns whether more is due.
    fn publish(&self, reservation: Reservation, reading: &TagReading, index: usize) -> bool {
        let end = reservation.range().end;
        let reserved = Reserved { slot: reservation.slot(), end, receipt: reservation.receipt };
        self.tag.supply.lock().history_mut(index).reserved = Some(reserved);
        let state = self.tag.state();
        let generator = self.tag.generator.with(&state.settings);
        state.note_reserved_below(generator.floor_at(end));
        let is_more_due = generator.publish(reservation, reading.loaded.header().stripe);
        self.tag.supply.lock().history_mut(index).holds_ids = true;
        // A loss or a halt may have been noticed while the store's answer was on its way.
        if drop_unsafe_reserve(&self.editor.catalog.routes, &self.tag) {
            return true;
        }
        note_recovery(&self.tag);
        is_more_due
    }
}
