//! Lists what a store holds, a page at a time, and changes nothing in it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::opening::open_to_list;
use super::outcome::StoreSummary;
use crate::common::pattern::Pattern;
use crate::engine::clock::Clock;
use crate::engine::definition::{Definition, GivenSettings, Stage, StageEvent, StoredTag, TagKind};
use crate::engine::error::Error;
use crate::engine::store::{LoadedTag, Losses, PAGE, Slot, Store, StoreSettings};

/// How many tags are read together. That fills one batch on any store.
const READS_AT_ONCE: usize = 512;

/// A store that is being listed.
pub struct Listing {
    pub summary: ListedStore,
    store: Store,
    pattern: Pattern,
    /// The last name that the store has listed.
    after: Option<String>,
    /// The matching rows of Leaf's that have no definition and are still to come, in order.
    bare_rows: VecDeque<String>,
    /// The matching names that have been listed by the store, and are still to be read.
    names: VecDeque<String>,
    has_listed_all: bool,
}

/// What a store says of itself.
pub struct ListedStore {
    pub store: StoreSummary,
    pub format: u32,
    pub is_retired: bool,
    pub losses: Losses,
    /// It is read from a host that takes no writes, and that may lack the latest ones.
    pub is_on_read_only_host: bool,
}

/// One name, as a node would find it: with the skips that it owes, and halted if its mark is lost.
#[derive(Default)]
pub struct ListedTag {
    pub name: String,
    /// One word for its stage in this store, or `in_doubt`.
    pub state: &'static str,
    /// `None` if it is purged or its definition can't be read, as is `floor`.
    pub kind: Option<TagKind>,
    /// The segment mark, or the latest of a snowflake tag's marks, in Unix milliseconds.
    pub mark: Option<u64>,
    pub floor: Option<u64>,
    /// Where the next reservation of a live segment tag would begin.
    pub next_id: Option<u64>,
    /// It is such a tag, and all its IDs, or those of its present period, have been reserved.
    pub is_used_up: bool,
    pub settings: GivenSettings,
    /// The keys that have replaced its first token key, each with its first ID.
    pub later_keys: Vec<(String, u64)>,
    /// The ids of the stores that have the tag instead, or that it is arriving from.
    pub elsewhere: Vec<String>,
    /// What keeps the tag from reserving, unless the state and `elsewhere` say it all.
    pub problem: Option<Error>,
}

impl Listing {
    /// Opens a store, even a retired one, to list the names that match.
    pub async fn open(
        settings: StoreSettings,
        pattern: Pattern,
        clock: Arc<dyn Clock>,
    ) -> Result<Self> {
        let (store, header) = open_to_list(settings, clock).await?;
        let summary = ListedStore {
            store: StoreSummary::of(&store, &header),
            format: header.format(),
            is_retired: header.retired,
            losses: header.losses.clone(),
            is_on_read_only_host: store.is_on_read_only_host().await?,
        };
        // Bare rows first: one that a node adopts meanwhile then shows up in the other list.
        // They are not paged: to find them, all the names in Leaf's table are loaded into memory.
        let mut bare_rows = VecDeque::from(store.bare_tags().await?);
        bare_rows.retain(|name| pattern.matches(name));
        Ok(Self {
            summary,
            store,
            pattern,
            after: None,
            bare_rows,
            names: VecDeque::new(),
            has_listed_all: false,
        })
    }

    /// The next tags, in the store's order of names. Only an empty page means the end.
    pub async fn next_page(&mut self) -> Result<Vec<ListedTag>> {
        while self.names.len() < PAGE && !self.has_listed_all {
            self.list_more().await?;
        }
        let store = &self.store;
        let count = self.names.len().min(PAGE);
        let read = async |name: String| store.load(&name).await.map(|it| describe(store, &it));
        let reads = stream::iter(self.names.drain(..count)).map(read).buffered(READS_AT_ONCE);
        Ok(reads.try_collect().await?)
    }

    /// Adds the store's next page to `names`, and the bare rows that belong among them.
    async fn list_more(&mut self) -> Result<()> {
        let page = self.store.list(self.after.as_deref()).await?;
        self.after = page.last().map(|(name, _)| name.clone());
        self.has_listed_all = page.is_empty();
        let matching = page.into_iter().map(|(name, _)| name).filter(|it| self.pattern.matches(it));
        let is_due = |name: &String| self.after.as_ref().is_none_or(|last| name <= last);
        match self.bare_rows.partition_point(is_due) {
            0 => self.names.extend(matching),
            due => {
                self.names.extend(BTreeSet::from_iter(matching.chain(self.bare_rows.drain(..due))))
            }
        }
        Ok(())
    }
}

fn describe(store: &Store, loaded: &LoadedTag) -> ListedTag {
    let tag = read(store, loaded).unwrap_or_else(|error| ListedTag {
        state: "unreadable",
        mark: loaded.mark(Slot::Segment).or(latest_window_end(loaded)),
        problem: Some(error),
        ..ListedTag::default()
    });
    ListedTag { name: loaded.tag.clone(), ..tag }
}

fn read(store: &Store, loaded: &LoadedTag) -> Result<ListedTag, Error> {
    let mut stored = StoredTag::of(&loaded.record)?;
    // It has no settings, and so no kind.
    if *stored.stage() == Stage::Purged {
        return Ok(ListedTag { state: word(stored.stage()), ..Default::default() });
    }
    let is_leafs = *stored.stage() == Stage::Absent;
    if is_leafs {
        stored.definition = Definition::adopted(loaded.mark(Slot::Segment).unwrap_or(0))?;
        stored.try_apply(StageEvent::Define, store.name())?;
    }
    let doubt = stored.catch_up(loaded)?;
    let stage = stored.stage();
    let definition = &stored.definition;
    let settings = definition.resolve(loaded.shared)?;
    let kind = settings.kind();
    let mark = match kind {
        TagKind::Segment => loaded.mark(Slot::Segment),
        TagKind::Snowflake => latest_window_end(loaded),
        TagKind::Family => None,
    };
    let rotations = definition.rotations.finished().iter();
    let mut tag = ListedTag {
        state: word(if is_leafs { &Stage::Absent } else { stage }),
        kind: Some(kind),
        mark,
        floor: if stage.is_claim() { None } else { Some(definition.floor) },
        settings: definition.settings.clone(),
        later_keys: rotations.map(|it| (it.key.clone(), it.from)).collect(),
        elsewhere: stage.elsewhere().iter().map(|other| other.id.clone()).collect(),
        ..ListedTag::default()
    };
    match (stage, doubt) {
        (Stage::Halted(_), _) => tag.problem = Some(stage.error(store.name())),
        (Stage::Live, Some(doubt)) => {
            tag.state = "in_doubt";
            tag.problem = Some(Error::in_doubt(store.name(), &loaded.tag, doubt));
        }
        (Stage::Live, None) if kind == TagKind::Segment => match &loaded.record.no_segment {
            Some(cause) => tag.problem = Some(Error::BadSetting(cause.clone())),
            None => {
                let rules = definition.counter_rules(&settings);
                tag.next_id =
                    rules.next_id(loaded.now_ms, mark.unwrap_or(0), loaded.header().stripe);
                tag.is_used_up = tag.next_id.is_none();
            }
        },
        _ => {}
    }
    Ok(tag)
}

fn word(stage: &Stage) -> &'static str {
    match stage {
        // Only a row of Leaf's is listed without a definition.
        Stage::Absent => "leaf",
        Stage::Live => "live",
        Stage::Dropped => "dropped",
        Stage::Halted(_) => "halted",
        Stage::Claimed(_) => "claimed",
        Stage::Orphaned(_) => "orphaned",
        Stage::Purged => "purged",
        Stage::Arriving { .. } => "arriving",
        Stage::Moved { .. } => "moved",
    }
}

fn latest_window_end(loaded: &LoadedTag) -> Option<u64> {
    loaded.record.marks.range(Slot::Worker(0)..).map(|(_, end_ms)| *end_ms).max()
}
