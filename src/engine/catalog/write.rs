//! The one way by which a tag is written to a store.

use crate::engine::definition::StoredTag;
use crate::engine::error::{Error, HaltCause};
use crate::engine::store::{self, COPY_ADVICE, LoadedTag, Store};

/// Replaces the tag that was read in `at`. Returns `false` if another writer came first.
pub async fn write_tag(store: &Store, at: &LoadedTag, new: &StoredTag) -> store::Result<bool> {
    let old = StoredTag::of(&at.record).map_err(rejected)?;
    new.assert_follows(&old);
    // The rest of a restore may yet bring the mark, and no skip would lift that halt.
    if lacks_mark(new)
        && !lacks_mark(&old)
        && let Some(copy) = at.header().losses.unanswered_copy()
    {
        return Err(store::Error::Rejected(format!("it {}; {COPY_ADVICE}", copy.doubt())));
    }
    let shifted = new.definition.shift.since(old.definition.shift);
    store.define(at, &new.encode(), shifted).await
}

/// For a tag that can't be read, where the caller expects a store's errors.
pub fn rejected(error: Error) -> store::Error {
    store::Error::Rejected(error.to_string())
}

fn lacks_mark(tag: &StoredTag) -> bool {
    tag.stage().halt().is_some_and(|halt| halt.cause == HaltCause::MarkLost)
}
