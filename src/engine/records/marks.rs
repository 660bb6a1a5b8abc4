//! Raises a mark without reserving anything: to a new floor, or to a migrated tag's old mark.

use super::retry::{Attempt, retry};
use super::write::{rejected, write_tag};
use crate::engine::definition::StoredTag;
use crate::engine::store::{self, LoadedTag, Slot, Store};

/// Tries once to raise a mark of the tag in `at` to `to`.
///
/// Raising a mark would hide that it was deleted or lowered, or that Leaf has moved it. So the
/// definition records that first, and the mark is raised at the next try.
pub async fn raise_mark(
    store: &Store,
    at: &LoadedTag,
    slot: Slot,
    to: u64,
) -> store::Result<Attempt> {
    let old = StoredTag::of(&at.record).map_err(rejected)?;
    let mut checked = old.clone();
    checked.check_mark(at).map_err(rejected)?;
    if (checked.stage(), &checked.definition) != (old.stage(), &old.definition) {
        write_tag(store, at, &checked).await?;
        return Ok(Attempt::Again);
    }
    let is_raised = store.move_mark(at, slot, to).await?;
    if is_raised && at.shared && checked.definition.unused {
        // Without the record, the tag only can't be purged.
        retry(|| record_raise(store, &at.tag, to), || Ok(())).await?;
    }
    Ok(Attempt::of_swap(is_raised))
}

/// Records that this process has raised an unused tag's mark. That the mark equals the floor would not
/// prove it, since one of Leaf's steps may end there too.
async fn record_raise(store: &Store, name: &str, mark: u64) -> store::Result<Attempt> {
    let loaded = store.load(name).await?;
    let mut stored = StoredTag::of(&loaded.record).map_err(rejected)?;
    if !stored.definition.unused || loaded.mark(Slot::Segment) != Some(mark) {
        return Ok(Attempt::Done(()));
    }
    stored.unused_mark = mark;
    write_tag(store, &loaded, &stored).await.map(Attempt::of_swap)
}
