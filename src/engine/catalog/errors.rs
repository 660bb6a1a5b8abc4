//! Turns a store's failures and limits into a tag's errors.

use std::time::Duration;

use crate::engine::definition::{TagKind, TagSettings};
use crate::engine::error::Error;
use crate::engine::store::{self, LoadedTag, Slot, Store};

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
    let Some(ahead) = store.clock_error() else { return Ok(()) };
    Err(Error::ClockAhead { store: store.name().into(), hours: ahead.as_secs() / 3600 })
}

/// Refuses a segment tag whose mark the store can't keep.
pub fn check_segment(
    settings: &TagSettings,
    loaded: &LoadedTag,
    store: &Store,
) -> Result<(), Error> {
    if settings.kind() == TagKind::Segment {
        loaded.check_slot(Slot::Segment).map_err(|error| store_error(store, &error))?;
    }
    Ok(())
}
