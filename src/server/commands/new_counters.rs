//! A script's draws from counters that have no value, and the writes that create what it has
//! [held](super::held).

use super::counters::Counters;
use super::held::HeldCounter;
use super::view::{CounterEvent, View};
use crate::engine::{DrawRequest, Error, Ids, MAX_NARROW_ID, Operation};
use crate::server::refusal::Refusal;
use crate::server::wording::about;

/// Holds a draw of `count` IDs, and gives them. `None` if the draw must go to the engine: the counter
/// exists, or wouldn't simply count up.
pub async fn hold_draw(
    counters: &Counters<'_>,
    view: &View,
    name: &str,
    count: u64,
) -> Result<Option<Ids>, Refusal> {
    let registry = &counters.service.registry;
    let held = view.held(|held| held.get(name));
    let last = held.map_or(0, |held| held.last) + count;
    let counts_up = match registry.find(name).await.map_err(about(name))? {
        Some(source) => {
            let settings = &source.tag.state().settings;
            source.check_open().is_ok() && settings.calendar.is_none() && last <= settings.max_id()
        }
        None => last <= MAX_NARROW_ID && (held.is_some() || registry.may_create(name)),
    };
    if !counts_up || (held.is_none() && counters.exists(name).wait().await?) {
        return Ok(None);
    }
    view.hold(name, last, false);
    Ok(Some(Ids::from_runs(std::iter::once(last + 1 - count..last + 1))))
}

/// Creates the counter now, if it is held.
pub async fn create(counters: &Counters<'_>, view: &View, name: &str) -> Result<(), Refusal> {
    let Some(held) = view.held(|held| held.get(name)) else { return Ok(()) };
    view.held(|held| held.remove(name));
    match held {
        // One ID can't be a start, so it is drawn and counted like any other.
        HeldCounter { last: 1, was_set: false, .. } => draw_first(counters, name).await,
        HeldCounter { first, last, .. } => counters.start(name, first, last).await,
    }
}

/// Creates all held counters, for a script that has ended.
pub async fn create_all(counters: &Counters<'_>, view: &View) -> Result<(), Refusal> {
    for name in view.held(|held| held.in_order()) {
        create(counters, view, &name).await?;
    }
    Ok(())
}

async fn draw_first(counters: &Counters<'_>, name: &str) -> Result<(), Refusal> {
    let registry = &counters.service.registry;
    let source = registry.open_to_draw(name, false).await.map_err(about(name))?;
    match registry.begin(source, Operation::Draw(DrawRequest::From { first: 1, count: 1 })).await {
        Ok(_) => counters.note(name, CounterEvent::Drew { first: 1, last: 1 }),
        Err(Error::Conflict) => return Err(counters.conflict(name)),
        Err(error) => return Err(about(name)(error)),
    }
    Ok(())
}
