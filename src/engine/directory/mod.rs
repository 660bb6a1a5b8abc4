//! Finds the tags in this node's memory by name, without a lock. It never asks a store.

mod index;

use std::sync::Arc;

use arc_swap::Guard;
use index::{Index, Named, Table};

use crate::common::counter::Counter;
use crate::engine::tag::{Tag, TagState};

/// Every tag that this node knows, including recently dropped ones.
///
/// Any thread may read. Only one thread at a time may call the methods that write.
pub struct Directory {
    index: Index<Tag>,
    live: Counter,
}

impl Directory {
    /// Makes an empty directory.
    pub fn new() -> Self {
        Self { index: Index::new(), live: Counter::default() }
    }

    /// The tag of that name, dropped or not.
    pub fn get(&self, name: &[u8]) -> Option<Arc<Tag>> {
        self.by_name().get(name).cloned()
    }

    /// A table for several look-ups with no wait between them. It may lack the tags that are made
    /// meanwhile.
    #[inline]
    pub fn by_name(&self) -> Guard<Arc<Table<Tag>>> {
        self.index.table()
    }

    /// The tags from `cursor` on, dropped or not, each with its own cursor.
    pub fn from(&self, cursor: u64) -> impl Iterator<Item = (u64, Arc<Tag>)> + use<> {
        self.index.from(cursor)
    }

    /// All tags, dropped or not, in the order that they were first seen.
    pub fn all(&self) -> impl Iterator<Item = Arc<Tag>> + use<> {
        self.from(0).map(|(_, tag)| tag)
    }

    /// The tags that are not dropped.
    pub fn live(&self) -> impl Iterator<Item = Arc<Tag>> + use<> {
        self.all().filter(|tag| !tag.is_dropped())
    }

    /// How many tags are not dropped.
    pub fn live_count(&self) -> u64 {
        self.live.get()
    }

    /// Adds a tag whose name is not there yet.
    pub fn insert(&self, tag: Arc<Tag>) {
        self.live.add((!tag.is_dropped()).into());
        self.index.insert(tag);
    }

    /// Gives one of the tags a new state, which may drop it or bring it back.
    pub fn set_state(&self, tag: &Tag, state: Arc<TagState>) {
        self.live.add((!state.definition.dropped).into());
        self.live.subtract((!tag.is_dropped()).into());
        tag.set_state(state);
    }

    /// Forgets the dropped tags for which `forget` says so. It visits every tag.
    pub fn forget_dropped(&self, mut forget: impl FnMut(&Arc<Tag>) -> bool) {
        self.index.retain(|tag| !(tag.is_dropped() && forget(tag)));
    }
}

impl Named for Tag {
    #[inline]
    fn name(&self) -> &str {
        &self.name
    }
}
