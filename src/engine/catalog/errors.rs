//! Turns a store's failures into a tag's errors, and logs when a tag fails and recovers.

use std::mem::discriminant;
use std::time::Duration;

use tracing::{error, info};

use crate::engine::error::{Error, ErrorKind};
use crate::engine::journal::JOURNAL;
use crate::engine::store::{self, Store};
use crate::engine::tag::Tag;

/// How long a request waits for the store before it is told to try again.
pub const STORE_WAIT: Duration = Duration::from_secs(1);

/// The error for a request that a store has failed.
pub fn store_error(store: &Store, error: &store::Error) -> Error {
    let name = store.name().into();
    match error {
        store::Error::Down(_) => Error::StoreDown { store: name },
        store::Error::Locked => Error::RowLocked { store: name },
        error => Error::StoreRefused { store: name, cause: error.to_string() },
    }
}

/// The error for a request that has lost [`store::ATTEMPTS`] swaps in a row.
pub fn busy(store: &Store) -> Error {
    Error::StoreBusy { store: store.name().into() }
}

/// Refuses to reserve by this node's clock if that is far ahead of the store's. A window or a period
/// from such a clock would leave the mark that far ahead for all nodes.
pub fn check_clock(store: &Store) -> Result<(), Error> {
    let hours = store.clock_error().map(|ahead| ahead.as_secs() / 3600);
    hours.map_or(Ok(()), |hours| Err(Error::ClockAhead { store: store.name().into(), hours }))
}

/// Logs an error of background work on a tag, unless it is a transient one.
pub fn log_error(tag: &str, result: Result<(), Error>) {
    match result {
        Err(error) if !error.is_transient() => {
            error!(tag, "the tag is refused: {error}")
        }
        _ => {}
    }
}

/// Journals that the tag has stopped issuing IDs on this node, unless that is known, or the error is only
/// about one request.
pub fn note_failure(tag: &Tag, error: &Error) {
    use ErrorKind::{Clock, Exhausted, Unavailable, Unsafe};
    if !matches!(error.kind(), Unavailable | Exhausted | Clock | Unsafe)
        || matches!(error, Error::Rerouted | Error::JustChanged | Error::Conflict)
    {
        return;
    }
    let mut supply = tag.supply.lock();
    let failure = Box::new((supply.epoch, error.clone()));
    let before = supply.update(|pending| pending.failure.replace(failure));
    drop(supply);
    // One outage gives several kinds of transient error, and is logged only once.
    let is_same = |old: &Error| {
        old.is_transient() == error.is_transient()
            && (error.is_transient() || discriminant(old) == discriminant(error))
    };
    if before.is_none_or(|before| !is_same(&before.1)) {
        error!(target: JOURNAL, tag = &*tag.name, "the tag has failed: {error}");
    }
}

/// Journals that the tag works again, if it had failed.
pub fn note_recovery(tag: &Tag) {
    if tag.supply.lock().update(|pending| pending.failure.take()).is_some() {
        info!(target: JOURNAL, tag = &*tag.name, "the tag has recovered");
    }
}
