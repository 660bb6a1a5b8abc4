//! Raises a mark without reserving anything: to a new floor, or to a migrated tag's old mark.

use crate::engine::definition::StoredTag;
use crate::engine::error::Error;
use crate::engine::store::{self, LoadedTag, Slot, Store};

/// Tries once to raise a mark of the tag in `at` to `to`. Returns `false` if the caller must read the
/// tag again and retry.
///
/// Raising a mark would hide that it was deleted or lowered, or that Leaf has moved it. So the
/// definition records that first, and the mark is raised at the next try.
pub async fn raise_mark(store: &Store, at: &LoadedTag, slot: Slot, to: u64) -> store::Result<bool> {
    let rejected = |error: Error| store::Error::Rejected(error.to_string());
    let old = StoredTag::of(&at.record).map_err(rejected)?;
    let mut checked = old.clone();
    checked.check_mark(at).map_err(rejected)?;
    if (checked.stage(), &checked.definition) != (old.stage(), &old.definition) {
        return store.define(at, &checked.encode()).await.map(|_| false);
    }
    store.move_mark(at, slot, to).await
}
