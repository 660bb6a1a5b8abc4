//! Finds the tags in this node's memory by name, without a lock, and the family of a member, under a
//! read lock. It never asks a store.

mod counts;
mod families;
mod index;
mod source;

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use arc_swap::Guard;
use counts::Departed;
use families::FamilyNames;
use index::{HasName, Index, Table};
use parking_lot::Mutex;
use smol_str::SmolStr;
pub use source::Source;

use crate::common::pattern::Pattern;
use crate::common::statistic::Statistic;
use crate::engine::tag::{Counts, Tag, TagState};

/// Joins a hash's key and one of its fields into the name of a counter.
pub const FIELD_SEPARATOR: char = '#';

/// The name of the counter that is this field of this key.
pub fn field_name(key: &str, field: &str) -> String {
    format!("{key}{FIELD_SEPARATOR}{field}")
}

/// Every tag that this node knows, including recently dropped ones.
///
/// Any thread may read. Only one thread at a time may call the methods that write.
pub struct Directory {
    index: Index<Tag>,
    /// The names in the index that have a [`FIELD_SEPARATOR`], so that a key's fields can be listed.
    fields: Mutex<BTreeSet<SmolStr>>,
    live: Statistic,
    /// Locked while tags leave the index, so that each is counted either here or there.
    departed: Mutex<Departed>,
    pub(in crate::engine) families: FamilyNames,
}

impl Directory {
    pub fn new() -> Self {
        Self {
            index: Index::new(),
            fields: Mutex::default(),
            live: Statistic::default(),
            departed: Mutex::new(Departed::new()),
            families: FamilyNames::default(),
        }
    }

    /// The tag of that name, dropped or not.
    pub fn get(&self, name: &[u8]) -> Option<Arc<Tag>> {
        self.by_name().get(name).cloned()
    }

    /// The tag of that name, or else the member, if its family is in memory. Either may be dropped.
    ///
    /// A name that looks like a member may still have a record of its own in the store, which then
    /// says so.
    pub fn source(&self, name: &str) -> Option<Source> {
        if let Some(tag) = self.get(name.as_bytes()) {
            return Some(Source::from(tag));
        }
        let family = self.get(self.family_of(name)?.as_bytes())?;
        Some(Source { tag: family, member: Some(name.into()) })
    }

    /// The name of the longest family that `name` is under. That family may be unknown here, except
    /// for a claim or a declaration.
    ///
    /// A claim counts against a shorter family only in that one's own store. Elsewhere it may be left
    /// from a creation that was refused.
    pub fn family_of(&self, name: &str) -> Option<SmolStr> {
        let mut unknown = Vec::new();
        for (family, stores) in self.families.above(name) {
            match self.get(family.as_bytes()) {
                None => unknown.push((family, stores)),
                Some(tag) if tag.state().settings.is_family => {
                    unknown.retain(|(_, stores)| stores.is_empty() || stores.overlaps(tag.route()));
                    return Some(unknown.into_iter().next().map_or(family, |first| first.0));
                }
                Some(_) => {}
            }
        }
        unknown.into_iter().next().map(|first| first.0)
    }

    /// The first name from `from` on that has a [`FIELD_SEPARATOR`].
    pub fn next_field(&self, from: Bound<SmolStr>) -> Option<SmolStr> {
        self.fields.lock().range((from, Bound::Unbounded)).next().cloned()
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

    /// All tags as [`Directory::all`] gives them, and the counts of those that match `patterns` and
    /// are no longer among them. Added to the counts of the matching tags, those never fall. It can
    /// block for as long as a sweep takes.
    pub fn all_and_departed(
        &self,
        patterns: &[Pattern],
    ) -> (impl Iterator<Item = Arc<Tag>> + use<>, Counts) {
        let mut departed = self.departed.lock();
        (self.all(), departed.total(patterns))
    }

    /// How many tags are not dropped.
    pub fn live_count(&self) -> u64 {
        self.live.get()
    }

    /// Adds a tag whose name is not there yet.
    pub fn insert(&self, tag: Arc<Tag>) {
        if !tag.is_dropped() {
            self.live.add(1);
        }
        if tag.name.contains(FIELD_SEPARATOR) {
            self.fields.lock().insert(tag.name.clone());
        }
        self.index.insert(tag);
    }

    /// Gives one of the tags a new state, which may drop it or bring it back.
    pub fn set_state(&self, tag: &Tag, state: Arc<TagState>) {
        if !state.is_dropped() {
            self.live.add(1);
        }
        if !tag.is_dropped() {
            self.live.subtract(1);
        }
        tag.set_state(state);
    }

    /// Takes a purged tag out, so that another can have its name. Whoever still holds it sees `state`.
    pub fn remove(&self, tag: &Tag, state: Arc<TagState>) {
        let mut departed = self.departed.lock();
        self.count_out(tag, &mut departed);
        self.index.remove(&tag.name);
        tag.set_state(state);
    }

    /// Forgets the dropped tags for which `forget` says so. It visits every tag.
    pub fn forget_dropped(&self, mut forget: impl FnMut(&Arc<Tag>) -> bool) {
        let mut departed = self.departed.lock();
        self.index.retain(|tag| {
            let leaves = tag.is_dropped() && forget(tag);
            if leaves {
                self.count_out(tag, &mut departed);
            }
            !leaves
        });
    }

    /// Keeps the counts of a tag that leaves memory.
    fn count_out(&self, tag: &Tag, departed: &mut Departed) {
        if !tag.is_dropped() {
            self.live.subtract(1);
        }
        self.fields.lock().remove(&tag.name);
        departed.add(tag);
    }
}

impl HasName for Tag {
    #[inline]
    fn name(&self) -> &str {
        &self.name
    }
}
