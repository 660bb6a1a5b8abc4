//! Reads and writes one tag of a store, and repeats such a step for many tags.

use anyhow::{Context, Result, bail};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::engine::definition::{Definition, Stage, StageEvent, StoredTag};
use crate::engine::records::{self, Attempt, raise_mark, write_tag};
use crate::engine::store::{LoadedTag, Marks, Slot, Store};

/// Enough tags to share sled's commits, and few enough not to queue long.
pub const FEW_AT_ONCE: usize = 64;

/// Runs `work` on each name, [`FEW_AT_ONCE`] at a time. An error names its tag.
pub async fn for_each<T>(
    names: &[String],
    work: impl AsyncFn(&str) -> Result<T>,
) -> Result<Vec<T>> {
    for_each_of(FEW_AT_ONCE, names, |name| work(name)).await
}

pub async fn for_each_of<'a, T, F: Future<Output = Result<T>>>(
    at_once: usize,
    names: &'a [String],
    work: impl Fn(&'a str) -> F,
) -> Result<Vec<T>> {
    let each = |index: usize| {
        let name = names[index].as_str();
        work(name).map(move |done| done.with_context(|| format!("tag '{}'", name.escape_debug())))
    };
    stream::iter(0..names.len()).map(each).buffered(at_once).try_collect().await
}

/// Repeats a step until it wins its swap.
pub async fn retry<T, F: Future<Output = Result<Attempt<T>>>>(step: impl Fn() -> F) -> Result<T> {
    records::retry(step, || bail!("other writers keep changing it; run the command again")).await
}

/// Raises each of the tag's marks to at least its value in `marks`.
pub async fn raise_marks(store: &Store, name: &str, marks: &Marks) -> Result<()> {
    for (slot, mark) in marks {
        let raise = || async {
            let loaded = store.load(name).await?;
            if loaded.mark(*slot) >= Some(*mark) {
                return Ok(Attempt::Done(()));
            }
            Ok(raise_mark(store, &loaded, *slot, *mark).await?)
        };
        retry(raise).await?;
    }
    Ok(())
}

/// The tag's stored definition. A row of Leaf's that has none gets the one that a node would give
/// it.
pub fn stored_or_adopted(loaded: &LoadedTag) -> Result<StoredTag> {
    let stored = StoredTag::of(&loaded.record)?;
    if *stored.stage() == Stage::Absent { adopted(&stored, loaded) } else { Ok(stored) }
}

/// A live tag for the row of a name that has no definition, or only the record of a purge.
pub fn adopted(old: &StoredTag, loaded: &LoadedTag) -> Result<StoredTag> {
    let mut stored = StoredTag::default();
    stored.definition = Definition::adopted(loaded.mark(Slot::Segment).unwrap_or(0))?;
    stored.definition.purges = old.definition.purges;
    assert!(stored.apply(StageEvent::Define));
    Ok(stored)
}

/// Replaces `old`, the definition in `at`, by `new`.
pub async fn write(
    store: &Store,
    at: &LoadedTag,
    old: &StoredTag,
    new: &StoredTag,
) -> Result<Attempt> {
    if old == new {
        return Ok(Attempt::Done(()));
    }
    Ok(Attempt::of_swap(write_tag(store, at, new).await?))
}
