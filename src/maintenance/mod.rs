//! The commands that work on stores without serving. Each returns what it has to say.

mod migrate;
mod repair;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
#[cfg(test)]
pub use migrate::between;
pub use migrate::migrate;
pub use repair::repair;

use crate::store::{ATTEMPTS, Header, Loaded, Marks, Settings, Slot, Store};
use crate::tag::{Definition, Stored};

/// Tags that are worked on together: enough to share sled's commits, few enough not to queue long.
const AT_ONCE: usize = 64;

pub async fn init(stores: Vec<Settings>) -> Result<String> {
    let mut report = String::new();
    for settings in stores {
        let existed =
            open(Store::new(Settings { create: false, ..settings.clone() })?).await.is_ok();
        let settings = Settings { create: true, create_despite_doubt: true, ..settings };
        let (store, header) = open(Store::new(settings)?).await?;
        let state = if existed { "exists already" } else { "was created" };
        let Header { id, stripe, .. } = header;
        report += &format!(
            "The store at {} {state}: id {id}, stripe {stripe}.\n",
            store.settings.location
        );
    }
    Ok(report)
}

async fn open(store: Store) -> Result<(Store, Header)> {
    store
        .probe()
        .await
        .with_context(|| format!("the store at {} is refused", store.settings.location))?;
    let header = store.header().expect("the probe has read it");
    Ok((store, header))
}

/// Every tag, with the dropped ones and Leaf's bare rows, in order.
async fn names(store: &Store) -> Result<Vec<String>> {
    // Bare rows first: one that a node adopts meanwhile then shows up in the other list.
    let mut names = store.bare_tags().await?;
    names.extend(store.changes(0).await?.into_iter().map(|(name, _)| name));
    names.sort_unstable();
    names.dedup();
    Ok(names)
}

async fn for_each<T>(names: &[String], work: impl AsyncFn(&str) -> Result<T>) -> Result<Vec<T>> {
    let each = async |name: &String| {
        work(name).await.with_context(|| format!("tag '{}'", name.escape_debug()))
    };
    stream::iter(names).map(each).buffered(AT_ONCE).try_collect().await
}

/// Repeats a step until it wins its swap.
async fn retry<T>(step: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
    for _ in 0..ATTEMPTS {
        if let Some(done) = step().await? {
            return Ok(done);
        }
    }
    anyhow::bail!("other writers keep changing it; run the command again")
}

/// Never lowers one.
async fn raise_marks(store: &Store, name: &str, marks: &Marks) -> Result<()> {
    for (slot, mark) in marks {
        let raise = async || {
            let loaded = store.load(name).await?;
            Ok((loaded.mark(*slot) >= Some(*mark)
                || store.move_mark(&loaded, *slot, *mark).await?)
                .then_some(()))
        };
        retry(raise).await?;
    }
    Ok(())
}

/// A bare row of Leaf's gets the definition that a node would give it.
fn stored_or_adopted(loaded: &Loaded) -> Result<Stored> {
    match Stored::of(&loaded.record)? {
        Some(stored) => Ok(stored),
        None => Ok(Stored {
            definition: Definition::adopted(loaded.mark(Slot::Segment).unwrap_or(0))?,
            ..Stored::default()
        }),
    }
}
