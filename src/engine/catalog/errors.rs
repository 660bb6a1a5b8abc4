//! Turns a store's failures into a tag's errors, and logs the errors that no request is waiting for.

use tracing::error;

use crate::engine::error::Error;
use crate::engine::store::{self, Store};

/// The error for a request that a store has failed.
pub fn store_error(store: &Store, error: &store::Error) -> Error {
    let name = store.name().into();
    match error {
        store::Error::Down(_) => Error::StoreDown { store: name },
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

/// Logs an error of background work on a tag, unless it is a passing one.
pub fn log_error(tag: &str, result: Result<(), Error>) {
    match result {
        Err(error) if !error.is_passing() => {
            error!(tag, "the tag is refused: {error}")
        }
        _ => {}
    }
}
