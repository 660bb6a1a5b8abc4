//! Keeps a tag that a command has created unused until its first draw, so that it can be purged.

use tokio::time::timeout;

use super::errors::busy;
use super::inspect::inspect;
use super::known::Catalog;
use super::lookup::STORE_WAIT;
use super::members::define;
use crate::engine::definition::StoredTag;
use crate::engine::error::Error;
use crate::engine::store::{ATTEMPTS, LoadedTag, Slot};
use crate::engine::tag::Tag;

/// Tries once to record that the tag is about to be used. The tag must then be read again, and
/// nothing may be reserved on a reading in which it is unused.
pub async fn note_use(
    catalog: &Catalog,
    index: usize,
    at: &LoadedTag,
    mut stored: StoredTag,
) -> Result<(), Error> {
    stored.definition.unused = false;
    define(catalog, index, at, &stored).await.map(drop)
}

/// One below the first ID of a loose segment tag, if its store says that it is still unused. Nothing is
/// reserved.
pub async fn last_of_unused(catalog: &Catalog, tag: &Tag) -> Result<Option<i64>, Error> {
    let may_be_unused = || {
        let state = tag.state();
        state.definition.unused && state.settings.snowflake().is_none() && !state.settings.is_strict
    };
    let ask = async |index| {
        for _ in 0..ATTEMPTS {
            let Some((loaded, _)) = inspect(catalog, tag, index).await? else { continue };
            let (state, mark) = (tag.state(), loaded.mark(Slot::Segment).unwrap_or(0));
            let next = state.counter_rules().next_id(loaded.now_ms, mark, loaded.header().stripe);
            let last = next.map_or(state.settings.max_id() as i64, |next| next as i64 - 1);
            return Ok(may_be_unused().then_some(last));
        }
        Err(busy(catalog.routes.store(index)))
    };
    let mut answer = Ok(None);
    for index in tag.route.iter().filter(|_| may_be_unused()) {
        answer = timeout(STORE_WAIT, ask(index)).await.unwrap_or(Err(Error::StoreSlow));
        if answer.is_ok() {
            break;
        }
    }
    answer
}
