//! The one way by which a tag is written to an open store. It first asserts the invariants between the old
//! value and the new.

use std::ops::Range;

use crate::engine::definition::StoredTag;
use crate::engine::error::Error;
use crate::engine::store::{self, LoadedTag, Reservation, Store};

/// Replaces the tag that was read in `at`. Returns whether the swap has won.
pub async fn write_tag(store: &Store, at: &LoadedTag, new: &StoredTag) -> store::Result<bool> {
    let old = StoredTag::of(&at.record).map_err(rejected)?;
    new.assert_follows(&old);
    let shifted = new.definition.shift.since(old.definition.shift);
    store.define(at, &new.encode(), shifted).await
}

/// Like [`write_tag`], in one commit with the first reservation of a segment tag in a shared store.
pub async fn write_tag_and_reserve(
    store: &Store,
    at: &LoadedTag,
    new: &StoredTag,
    ids: Range<u64>,
) -> store::Result<Option<Reservation>> {
    new.assert_follows(&StoredTag::of(&at.record).map_err(rejected)?);
    assert!(ids.start >= new.definition.floor);
    store.reserve_first(at, &new.encode(), ids).await
}

/// For a tag that can't be read, where the caller expects a store's errors.
pub fn rejected(error: Error) -> store::Error {
    store::Error::Rejected(error.to_string())
}
