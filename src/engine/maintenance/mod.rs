//! Work on stores without serving: creating, listing, backing up, upgrading, migrating and repairing them.
//!
//! Each function returns what it did as facts, and leaves the report to the caller.

mod effects;
mod fold;
mod listing;
mod migrate;
mod outcome;
mod repair;
mod skip;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
pub use listing::{ListedStore, ListedTag, Listing};
pub use migrate::{migrate, plan};
pub use outcome::{
    BackedUp, Effects, Initialized, ListedNodes, Migrated, MigrationPlan, NewTags, Rebuilt,
    Repaired, StoreSummary, TargetState, Upgraded, WitnessLost,
};
#[cfg(test)]
pub use repair::skip_ahead;
pub use repair::{AskedSkip, release_claims, repair};
pub(super) use skip::{SkipPlan, WithoutDoubt};
use smol_str::SmolStr;

use crate::engine::clock::Clock;
use crate::engine::definition::{Definition, Event, Stage, StoredTag};
use crate::engine::records::{self, check_takeover, raise_mark, write_tag};
use crate::engine::report::report_on_nodes;
use crate::engine::store::{
    self, ATTEMPTS, Access, FORMAT, Header, LoadedTag, Marks, Slot, Store, StoreSettings,
};

/// How many tags are worked on together: enough to share sled's commits, few enough not to queue
/// long.
const AT_ONCE: usize = 64;

/// Creates each store that doesn't exist, even where a node would refuse to for fear that it exists
/// elsewhere.
pub async fn init(stores: Vec<StoreSettings>, clock: Arc<dyn Clock>) -> Result<Vec<Initialized>> {
    let mut outcomes = Vec::new();
    for settings in stores {
        // A directory's doubt would fail this before the probe.
        let settings = StoreSettings { create_despite_doubt: !settings.is_shared(), ..settings };
        let before = existing(settings.clone(), &clock)?.probe().await;
        let settings = StoreSettings { create: true, create_despite_doubt: true, ..settings };
        let store = Store::new(settings, clock.clone())?.with_access(Access::Maintain);
        let (store, header) = open(store).await?;
        outcomes.push(Initialized {
            store: StoreSummary::of(&store, &header),
            existed: before.is_ok(),
            doubt: before.err().filter(|error| *error != store::empty()).map(|why| why.to_string()),
        });
    }
    Ok(outcomes)
}

/// Raises the stores to the latest format, even if older nodes are using them. It also makes the tables
/// that a node may lack the right to make.
pub async fn upgrade(stores: Vec<Store>) -> Result<Vec<Upgraded>> {
    let mut outcomes = Vec::new();
    for store in stores {
        let (store, header) = open(store.with_access(Access::Look)).await?;
        store.create_member_table().await?;
        records::upgrade(&store, true).await?;
        let location = store.settings().location.clone();
        if !header.retired {
            // This gives it its place.
            open(store.with_access(Access::Maintain)).await?;
        }
        outcomes.push(Upgraded { location, format: FORMAT, was_older: header.upgrading.is_some() });
    }
    Ok(outcomes)
}

/// Makes a consistent copy of a sled store in the directory `to`, even while a node uses the store. The
/// copy is in doubt wherever it is opened.
pub fn back_up(settings: &StoreSettings, to: &Path) -> Result<BackedUp> {
    let location = &settings.location;
    let from = location.directory().with_context(|| {
        format!("the store at {location} is no directory; back it up with its database's own tools")
    })?;
    let (header, names) = match store::sled::back_up(from, to) {
        Err(error) if error.downcast_ref() == Some(&store::empty()) => {
            anyhow::bail!("there is no store at {location}")
        }
        copied => copied.with_context(|| format!("the store at {location} was not backed up"))?,
    };
    Ok(BackedUp { has_old_format: header.has_old_format(), id: header.id, names })
}

/// Reads the roster of a shared store, and changes nothing.
pub async fn nodes(settings: StoreSettings, clock: Arc<dyn Clock>) -> Result<ListedNodes> {
    let store = reader(settings, clock)?;
    match store.probe().await {
        Err(error) if error == store::empty() => anyhow::bail!("there is no store there"),
        opened => opened?,
    };
    let header = store.header().expect("the probe has read it");
    Ok(ListedNodes {
        store: StoreSummary::of(&store, &header),
        nodes: report_on_nodes(&store, store.roster().read().await?),
        doubt: header.losses.doubt(store.now_ms()),
        is_on_read_only_host: store.is_on_read_only_host().await?,
    })
}

/// Makes a handle on a store for maintenance that must not create it.
pub fn existing(settings: StoreSettings, clock: &Arc<dyn Clock>) -> Result<Store> {
    let store = Store::new(StoreSettings { create: false, ..settings }, clock.clone())?;
    Ok(store.with_access(Access::Maintain))
}

/// Makes a handle on the store that a migration goes to. It is created if its settings allow that.
pub fn target(settings: StoreSettings, clock: &Arc<dyn Clock>) -> Result<Store> {
    Ok(Store::new(settings, clock.clone())?)
}

/// Makes a handle that changes nothing in the store, and needs no right to.
fn reader(settings: StoreSettings, clock: Arc<dyn Clock>) -> Result<Store> {
    let settings = StoreSettings { create: false, only_reads: true, ..settings };
    Ok(Store::new(settings, clock)?.with_access(Access::Look))
}

async fn open(store: Store) -> Result<(Store, Header)> {
    store.probe().await.with_context(|| refused(&store))?;
    let header = store.header().expect("the probe has read it");
    Ok((store, header))
}

/// Like [`open`], and upgrades a store of an earlier format.
async fn open_to_write(store: Store) -> Result<(Store, Header)> {
    let (store, _) = open(store).await?;
    records::upgrade(&store, false).await.with_context(|| refused(&store))?;
    let header = store.header().expect("the probe has read it");
    Ok((store, header))
}

/// Opens a store for a dry run. It fails where [`open_to_write`] would, and changes nothing.
async fn open_to_plan(store: Store) -> Result<(Store, Header)> {
    let (store, header) = open(store.with_access(Access::Look)).await?;
    records::check_no_old_nodes(&store).await.with_context(|| refused(&store))?;
    Ok((store, header))
}

/// Does a tool's `work`, and then takes it off the rosters that it has joined, even if the work has failed.
async fn then_leave<T>(stores: &[&Store], work: impl Future<Output = T>) -> T {
    let outcome = work.await;
    for store in stores.iter().filter(|store| store.is_shared()) {
        // If this fails, a node strikes the entry off.
        let _ = store.leave().await;
    }
    outcome
}

fn refused(store: &Store) -> String {
    format!("the store at {} is refused", store.settings().location)
}

/// The name of every tag, sorted. That includes dropped tags, and rows of Leaf's that have no
/// definition yet.
async fn names(store: &Store) -> Result<Vec<String>> {
    Ok(Names::of(store).await?.all)
}

/// The names in a store.
#[derive(Default)]
struct Names {
    /// As [`names`] gives them.
    all: Vec<String>,
    /// Those that are families, or claims for one.
    families: BTreeSet<String>,
    purged: BTreeSet<String>,
}

impl Names {
    async fn of(store: &Store) -> Result<Self> {
        // Bare rows first: one that a node adopts meanwhile then shows up in the other list.
        let mut names = Self { all: store.bare_tags().await?, ..Self::default() };
        let mut page = store.list(None).await?;
        while let Some((last, _)) = page.last() {
            let next = store.list(Some(last)).await?;
            for (name, definition) in std::mem::replace(&mut page, next) {
                let (is_family, is_purged) = match StoredTag::parse(&definition) {
                    Ok(it) => (it.definition.settings.is_family(), *it.stage() == Stage::Purged),
                    Err(_) => (StoredTag::is_family(&definition), false),
                };
                names.families.extend(is_family.then(|| name.clone()));
                names.purged.extend(is_purged.then(|| name.clone()));
                names.all.push(name);
            }
        }
        names.all.sort_unstable();
        names.all.dedup();
        Ok(names)
    }
}

/// Those of the `families` that `name` starts with and is longer than.
fn above(families: &BTreeSet<String>, name: &str) -> Vec<SmolStr> {
    let prefixes = name.char_indices().map(|(end, _)| &name[..end]);
    prefixes.filter(|prefix| families.contains(*prefix)).map(Into::into).collect()
}

/// Refuses a row of Leaf's that has the name of a member. Giving it a definition would start that
/// member again.
async fn check_bare_rows(store: &Store) -> Result<()> {
    if store.header_says(Header::never_had_families) {
        return Ok(());
    }
    let rows = store.bare_tags().await?;
    if rows.is_empty() {
        return Ok(());
    }
    let families = Names::of(store).await?.families;
    let families = &families;
    let check =
        |name| async move { Ok(check_takeover(store, &above(families, name), name, false).await?) };
    for_each_of(AT_ONCE, &rows, check)
        .await
        .map(drop)
        .context("delete its row from Leaf's table first")
}

/// Runs `work` on each name, [`AT_ONCE`] at a time. An error names its tag.
async fn for_each<T>(names: &[String], work: impl AsyncFn(&str) -> Result<T>) -> Result<Vec<T>> {
    for_each_of(AT_ONCE, names, |name| work(name)).await
}

async fn for_each_of<'a, T, F: Future<Output = Result<T>>>(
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

/// Repeats a step until it wins its swap, which it shows by returning `Some`.
async fn retry<T, F: Future<Output = Result<Option<T>>>>(step: impl Fn() -> F) -> Result<T> {
    for _ in 0..ATTEMPTS {
        if let Some(done) = step().await? {
            return Ok(done);
        }
    }
    anyhow::bail!("other writers keep changing it; run the command again")
}

/// Raises each of the tag's marks to at least its value in `marks`.
async fn raise_marks(store: &Store, name: &str, marks: &Marks) -> Result<()> {
    for (slot, mark) in marks {
        let raise = || async {
            let loaded = store.load(name).await?;
            if loaded.mark(*slot) >= Some(*mark) {
                return Ok(Some(()));
            }
            Ok(raise_mark(store, &loaded, *slot, *mark).await?.then_some(()))
        };
        retry(raise).await?;
    }
    Ok(())
}

/// The tag's stored definition. A row of Leaf's that has none gets the one that a node would give
/// it.
fn stored_or_adopted(loaded: &LoadedTag) -> Result<StoredTag> {
    let stored = StoredTag::of(&loaded.record)?;
    if *stored.stage() == Stage::Absent { adopted(&stored, loaded) } else { Ok(stored) }
}

/// A live tag for the row of a name that has no definition, or only the record of a purge.
fn adopted(old: &StoredTag, loaded: &LoadedTag) -> Result<StoredTag> {
    let mut stored = StoredTag::default();
    stored.definition = Definition::adopted(loaded.mark(Slot::Segment).unwrap_or(0))?;
    stored.definition.purges = old.definition.purges;
    assert!(stored.apply(Event::Define));
    Ok(stored)
}

/// Replaces `old`, the definition in `at`, by `new`. Returns `None` if another writer came first.
async fn write(
    store: &Store,
    at: &LoadedTag,
    old: &StoredTag,
    new: &StoredTag,
) -> Result<Option<()>> {
    Ok((old == new || write_tag(store, at, new).await?).then_some(()))
}
