//! Logs when a tag fails and when it recovers, once for each outage.

use std::mem::discriminant;

use tracing::{error, info};

use crate::engine::error::{Error, ErrorKind};
use crate::engine::journal::JOURNAL;
use crate::engine::tag::Tag;

/// Logs an error of background work on a tag, unless it is a transient one.
pub fn log_error(tag: &str, result: Result<(), Error>) {
    if let Err(error) = result
        && !error.is_transient()
    {
        error!(tag, "the tag is refused: {error}");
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
    let failure = tag.supply.lock().update(|pending| pending.failure.take());
    if failure.is_some() {
        info!(target: JOURNAL, tag = &*tag.name, "the tag has recovered");
    }
}
