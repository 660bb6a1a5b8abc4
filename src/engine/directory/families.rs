//! The names of all families that this node has heard of, and which of them a name starts with.

use std::collections::{BTreeSet, HashMap};

use parking_lot::RwLock;
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::engine::tag::StoreSet;

/// Every family that a store holds, dropped or not, every claim for one, and every declared one. A
/// name that a store holds is never forgotten.
#[derive(Default)]
pub struct Families(RwLock<Names>);

#[derive(Default)]
struct Names {
    /// Each name, with the stores that have a record of it. A family that is only declared has none.
    stores: HashMap<SmolStr, StoreSet, foldhash::fast::RandomState>,
    /// The lengths of the names, in bytes.
    lengths: BTreeSet<usize>,
}

impl Names {
    fn entry(&mut self, name: &str) -> &mut StoreSet {
        self.lengths.insert(name.len());
        self.stores.entry(name.into()).or_default()
    }
}

impl Families {
    /// Notes that the store with this index holds the family, or a claim for it.
    pub fn note(&self, name: &str, index: usize) {
        self.0.write().entry(name).set(index, true);
    }

    /// Replaces the declared families. Until a store has them, their members must wait, and not be
    /// created as tags.
    pub fn declare<'a>(&self, declared: impl Iterator<Item = &'a str>) {
        let mut names = self.0.write();
        names.stores.retain(|_, stores| !stores.is_empty());
        declared.for_each(|name| _ = names.entry(name));
    }

    /// The families that `name` starts with and is longer than, longest first, each with its stores.
    pub fn above(&self, name: &str) -> SmallVec<[(SmolStr, StoreSet); 1]> {
        let names = self.0.read();
        let prefixes = names.lengths.range(..name.len()).rev().filter_map(|len| name.get(..*len));
        let found = prefixes.filter_map(|prefix| names.stores.get_key_value(prefix));
        found.map(|(family, stores)| (family.clone(), *stores)).collect()
    }
}
