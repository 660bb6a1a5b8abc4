//! Requests that may have to wait, for the store or for the clock, and the limits on that.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::generator::Bound;
use super::{State, Tag};
use crate::ids::{Ids, Stall, Want};
use crate::refusal::{Code, Refusal};

/// How long a request waits for the store before it gets `LOADING`.
pub(super) const STORE_WAIT: Duration = Duration::from_secs(1);

/// After this many refills that left it nothing, a request pauses between them. So it can't spin
/// even if its generator and the refill disagree on what is due.
const EAGER_TRIES: u32 = 32;

/// How long one request has waited.
#[derive(Default)]
struct Wait {
    tries: u32,
    store_deadline: Option<Instant>,
    /// The limit of the latest cause for sleeping, and the sleep so far for that cause.
    sleep_limit: Duration,
    slept: Duration,
}

impl Tag {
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
    pub(super) async fn warm(self: &Arc<Self>) -> Result<(), Refusal> {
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
        let mut wait = Wait::default();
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
                (Err(Stall::Refill), None) => wait.for_refill(self, want, progress).await?,
                (Err(Stall::Sleep { time, limit, refusal }), _) => {
                    wait.for_clock(self, time, limit).await.ok_or_else(refusal)?
                }
            }
        }
    }

    /// Lets the requests behind this one fail at once, until the refill gets somewhere.
    fn give_up(self: &Arc<Self>) -> Refusal {
        self.control.lock().fault.get_or_insert_with(slow_store);
        self.request_refill();
        slow_store()
    }
}

impl Wait {
    async fn for_refill(
        &mut self,
        tag: &Arc<Tag>,
        want: Want,
        progress: impl Future,
    ) -> Result<(), Refusal> {
        self.count(tag);
        let deadline = *self.store_deadline.get_or_insert_with(|| Instant::now() + STORE_WAIT);
        if Instant::now() >= deadline {
            return Err(tag.give_up());
        }
        tag.control.lock().demand.add(want);
        tag.request_refill();
        if self.tries > EAGER_TRIES {
            sleep(Duration::from_millis(1)).await;
        }
        let _ = timeout_at(deadline, progress).await;
        Ok(())
    }

    /// `None` if this would pass the limit.
    async fn for_clock(&mut self, tag: &Tag, time: Duration, limit: Duration) -> Option<()> {
        self.count(tag);
        self.slept = if self.sleep_limit == limit { self.slept + time } else { time };
        (self.sleep_limit, self.store_deadline) = (limit, None);
        if self.slept > limit {
            return None;
        }
        sleep(time).await;
        Some(())
    }

    fn count(&mut self, tag: &Tag) {
        tag.waits.add((self.tries == 0).into());
        self.tries = self.tries.saturating_add(1);
    }
}

pub(super) fn shutting_down() -> Refusal {
    Code::Loading.because("this node is shutting down; try another")
}

pub(super) fn slow_store() -> Refusal {
    Code::Loading.because("nothing is in reserve and the store gave nothing within 1 s; try again")
}
