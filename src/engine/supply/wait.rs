//! Requests that may have to wait, for the store or for the clock, and the limits on that.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::engine::catalog::{STORE_WAIT, note_failure};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::generator::{DrawRequest, Stall, TickWaiter, WithSettings};
use crate::engine::ids::Ids;
use crate::engine::tag::{Tag, TagState};

/// How long a request may wait for ticks while load keeps the borrowing at its limit, besides the
/// length of one tick.
const TICKS_WAIT: Duration = Duration::from_secs(30);

/// After this many refills that left it nothing, a request pauses between them. So it can't spin
/// even if its generator and the refill disagree on what is due.
const EAGER_TRIES: u32 = 32;

/// How long one request has waited.
#[derive(Default)]
struct Wait<'a> {
    tries: u32,
    store_deadline: Option<Instant>,
    /// Its turn among those that wait for ticks, and when it gives up.
    in_queue: Option<(TickWaiter<'a>, Instant)>,
    for_clock: Duration,
}

/// Draws IDs, and waits for the store or the clock if it must. An error consumes no ID.
pub async fn draw_ids(tag: &Arc<Tag>, request: DrawRequest) -> Result<Ids, Error> {
    // Waiting takes a lock, which a request that finds IDs in memory must not.
    if let Ok(ids) = tag.try_draw(&tag.state(), request) {
        return Ok(ids);
    }
    let attempt = |state: &TagState, has_turn| {
        if has_turn { tag.draw_in_turn(state, request) } else { tag.try_draw(state, request) }
    };
    let drawn = keep_trying(tag, request, attempt).await;
    if let Err(error) = &drawn {
        note_failure(tag, error);
    }
    drawn
}

/// Draws IDs if they are in memory. Otherwise it asks for a refill, and returns `None`, or the error
/// of a refill that is failing. It takes the tag's lock only then, and never waits.
pub fn draw_without_waiting(tag: &Arc<Tag>, request: DrawRequest) -> Result<Option<Ids>, Error> {
    if let Ok(ids) = tag.try_draw(&tag.state(), request) {
        return Ok(Some(ids));
    }
    // The fault is read before the attempt, so that it can't be newer than the stall.
    let fault = tag.supply.lock().fault();
    match tag.try_draw(&tag.state(), request) {
        Ok(ids) => Ok(Some(ids)),
        Err(Stall::Refused(error)) => Err(error),
        Err(Stall::Ticks(_) | Stall::Clock { .. }) => Ok(None),
        Err(Stall::Refill) => {
            // A caller that polls is one request, however often it asks.
            tag.supply.lock().update(|pending| {
                pending.demand.total = pending.demand.total.max(request.least());
            });
            tag.request_refill();
            fault.map_or(Ok(None), Err)
        }
    }
}

/// One below the next ID of a segment tag, which is -1 before an ID of 0. It consumes nothing.
pub async fn last_value(tag: &Arc<Tag>) -> Result<i64, Error> {
    let peek = |state: &TagState, _| {
        state.check_reserves().map_err(Stall::Refused)?;
        match tag.generator.with(&state.settings) {
            WithSettings::Segment(generator, settings) => {
                generator.next_id(settings).ok_or(Stall::Refill)
            }
            WithSettings::Snowflake(..) => Err(Stall::Refused(Error::NotACounter)),
        }
    };
    match keep_trying(tag, DrawRequest::UpTo(1), peek).await {
        Err(error) if error.kind() == ErrorKind::Exhausted => {
            Ok(tag.state().settings.max_id() as i64)
        }
        next => Ok(next? as i64 - 1),
    }
}

/// Waits until the tag has something in reserve.
pub async fn wait_for_reserve(tag: &Arc<Tag>) -> Result<(), Error> {
    keep_trying(tag, DrawRequest::UpTo(1), |state, _| {
        state.check_reserves().map_err(Stall::Refused)?;
        let ready = match tag.generator.with(&state.settings) {
            WithSettings::Segment(generator, settings) => generator.next_id(settings).is_some(),
            WithSettings::Snowflake(generator, settings) => generator.window(settings).is_some(),
        };
        if ready { Ok(()) } else { Err(Stall::Refill) }
    })
    .await
}

/// Repeats `attempt`, waiting in between for whatever stalled it. Its second argument says whether
/// the request has had its turn in the queue for ticks.
async fn keep_trying<T>(
    tag: &Arc<Tag>,
    request: DrawRequest,
    attempt: impl Fn(&TagState, bool) -> Result<T, Stall>,
) -> Result<T, Error> {
    let mut wait = Wait::default();
    let mut progress = None;
    loop {
        // The fault is read before the attempt, so that it can't be newer than the stall.
        let fault = tag.supply.lock().fault();
        let outcome = attempt(&tag.state(), wait.in_queue.is_some());
        match (outcome, fault) {
            (Ok(value), _) => return Ok(value),
            (Err(Stall::Refused(error)), _) => return Err(error),
            (Err(Stall::Refill), _) if tag.is_closing() => return Err(Error::Closing),
            (Err(Stall::Refill), Some(fault)) => {
                tag.request_refill();
                return Err(fault);
            }
            (Err(Stall::Refill), None) => match progress.take() {
                // It tries once more when it has begun to listen, so that no wake-up is lost.
                None => progress = Some(tag.supply.lock().next_progress()),
                Some(progress) => wait.for_refill(tag, request, progress).await?,
            },
            (Err(Stall::Ticks(time)), _) => wait.for_ticks(tag, request, time).await?,
            (Err(Stall::Clock { time, limit }), _) => wait.for_clock(tag, time, limit).await?,
        }
    }
}

/// Gives up on the store, and lets the requests behind this one fail at once until the refill gets
/// somewhere.
fn give_up(tag: &Arc<Tag>) -> Error {
    tag.supply.lock().update(|pending| {
        pending.fault.get_or_insert_with(|| Error::StoreSlow.into());
    });
    tag.request_refill();
    Error::StoreSlow
}

impl<'a> Wait<'a> {
    async fn for_refill(
        &mut self,
        tag: &Arc<Tag>,
        request: DrawRequest,
        progress: impl Future,
    ) -> Result<(), Error> {
        self.count(tag);
        let deadline = *self.store_deadline.get_or_insert_with(|| Instant::now() + STORE_WAIT);
        if Instant::now() >= deadline {
            return Err(give_up(tag));
        }
        tag.supply.lock().update(|pending| pending.demand.add(request));
        tag.request_refill();
        if self.tries > EAGER_TRIES {
            sleep(Duration::from_millis(1)).await;
        }
        let _ = timeout_at(deadline, progress).await;
        Ok(())
    }

    /// Returns when it is this request's turn, and `time` has passed if it had its turn already.
    async fn for_ticks(
        &mut self,
        tag: &'a Tag,
        request: DrawRequest,
        time: Duration,
    ) -> Result<(), Error> {
        self.count(tag);
        self.store_deadline = None;
        let time = if self.in_queue.is_some() { time } else { Duration::ZERO };
        let (waiter, deadline) = self.in_queue.get_or_insert_with(|| {
            let queue = tag.generator.tick_queue().expect("only a snowflake has ticks");
            let tick_ms = tag.state().settings.layout().map_or(0, |layout| layout.tick_ms);
            let deadline = Instant::now() + TICKS_WAIT + Duration::from_millis(tick_ms);
            (queue.join(request.least()), deadline)
        });
        if !time.is_zero() {
            sleep(time).await;
        }
        let in_time =
            Instant::now() < *deadline && timeout_at(*deadline, waiter.turn()).await.is_ok();
        if in_time { Ok(()) } else { Err(Error::Overloaded) }
    }

    async fn for_clock(&mut self, tag: &Tag, time: Duration, limit: Duration) -> Result<(), Error> {
        self.count(tag);
        self.in_queue = None;
        self.store_deadline = None;
        self.for_clock += time;
        if self.for_clock > limit {
            return Err(Error::ClockStayedBehind);
        }
        sleep(time).await;
        Ok(())
    }

    fn count(&mut self, tag: &Tag) {
        if self.tries == 0 {
            tag.waits.add(1);
        }
        self.tries = self.tries.saturating_add(1);
    }
}
