//! The names of all families that this node has heard of, and which of them a name starts with.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};

use parking_lot::RwLock;
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::engine::tag::StoreSet;

/// Every family that a store holds, dropped or not, every claim for one, and every declared one. A
/// name that a store holds is forgotten only when it is purged.
#[derive(Default)]
pub struct FamilyNames(RwLock<NameTable>);

#[derive(Default)]
struct NameTable {
    /// Each name, with the stores that have a record of it. A family that is only declared has none.
    stores: BTreeMap<SmolStr, StoreSet>,
    /// The lengths of the names, in bytes.
    lengths: BTreeSet<usize>,
    /// For each name that a store holds, the number of the first reading that began after it was noted.
    noted: HashMap<SmolStr, u64, foldhash::fast::RandomState>,
}

impl NameTable {
    fn entry(&mut self, name: &str) -> &mut StoreSet {
        self.lengths.insert(name.len());
        self.stores.entry(name.into()).or_default()
    }
}

impl FamilyNames {
    /// Notes that the store with this index holds the family, or a claim for it. `reading` is above
    /// the numbers of all readings that have begun.
    pub fn note(&self, name: &str, index: usize, reading: u64) {
        let mut names = self.0.write();
        names.entry(name).set(index, true);
        let noted = names.noted.entry(name.into()).or_default();
        *noted = reading.max(*noted);
    }

    /// Notes that the store has purged the family, as the reading numbered `asked` has shown. One that
    /// began before the family was last seen may be stale, and is ignored. Returns whether anything
    /// changed; the name then goes at the next [`FamilyNames::declare`].
    pub fn forget(&self, name: &str, index: usize, asked: u64) -> bool {
        let mut names = self.0.write();
        if names.noted.get(name).is_none_or(|noted| *noted >= asked) {
            return false;
        }
        let Some(stores) = names.stores.get_mut(name) else { return false };
        let was_held = stores.contains(index);
        stores.set(index, false);
        was_held
    }

    /// Replaces the declared families. Until a store has them, their members must wait, and not be
    /// created as tags.
    pub fn declare<'a>(&self, declared: impl Iterator<Item = &'a str>) {
        let mut names = self.0.write();
        let NameTable { stores, noted, .. } = &mut *names;
        stores.retain(|_, stores| !stores.is_empty());
        noted.retain(|name, _| stores.contains_key(name));
        for name in declared {
            names.entry(name);
        }
    }

    /// Whether any family's name starts with this one, and is longer.
    pub fn has_any_under(&self, name: &str) -> bool {
        let names = self.0.read();
        let mut later = names.stores.range::<str, _>((Excluded(name), Unbounded));
        later.next().is_some_and(|(next, _)| next.starts_with(name))
    }

    /// The first name that follows this one.
    pub fn next_after(&self, name: &str) -> Option<SmolStr> {
        let names = self.0.read();
        let mut later = names.stores.range::<str, _>((Excluded(name), Unbounded));
        later.next().map(|(next, _)| next.clone())
    }

    /// The families that `name` starts with and is longer than, longest first, each with its stores.
    pub fn above(&self, name: &str) -> SmallVec<[(SmolStr, StoreSet); 1]> {
        let names = self.0.read();
        let prefixes = names.lengths.range(..name.len()).rev().filter_map(|len| name.get(..*len));
        let found = prefixes.filter_map(|prefix| names.stores.get_key_value(prefix));
        found.map(|(family, stores)| (family.clone(), *stores)).collect()
    }
}
