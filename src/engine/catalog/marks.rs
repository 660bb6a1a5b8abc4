//! Raises a mark without reserving anything: to a new floor, or to a migrated tag's old mark.

use crate::engine::definition::StoredTag;
use crate::engine::error::Error;
use crate::engine::store::{self, LoadedTag, Slot, Store};

/// Tries once to raise a mark of the tag in `at` to `to`. Returns `false` if the caller must read the
/// tag again and retry.
///
/// Raising a mark that was deleted or lowered would hide that. So such a tag is halted first, and
/// its mark is raised at the next try.
pub async fn raise_mark(store: &Store, at: &LoadedTag, slot: Slot, to: u64) -> store::Result<bool> {
    let rejected = |error: Error| store::Error::Rejected(error.to_string());
    let old = StoredTag::of(&at.record).map_err(rejected)?;
    let mut checked = old.clone();
    checked.check_mark(at).map_err(rejected)?;
    if checked.stage() != old.stage() {
        return store.define(at, &checked.encode()).await.map(|_| false);
    }
    store.move_mark(at, slot, to).await
}
