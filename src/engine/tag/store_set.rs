//! A set of the node's stores. The set that holds a tag is its *route*.

use crate::common::pattern::{Pattern, any_matches};

/// The most stores that one node can have.
pub const MAX_STORES: usize = u64::BITS as usize;

/// Some of the stores, by their index in the node's list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoreSet(u64);

impl StoreSet {
    /// Whether the store is in the set.
    pub fn contains(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }

    /// Whether the set has no store.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether a store is in both sets.
    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Adds the store, or removes it if `member` is false.
    pub fn set(&mut self, index: usize, member: bool) {
        self.0 = self.0 & !(1 << index) | u64::from(member) << index;
    }

    /// The indices of the stores, rising.
    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..MAX_STORES - self.0.leading_zeros() as usize).filter(move |index| self.contains(*index))
    }

    /// The stores that a tag lives in: each one with a pattern that matches its name, or else the
    /// first.
    pub fn route<'a>(patterns: impl Iterator<Item = &'a [Pattern]>, tag: &str) -> Self {
        let mut route = Self::default();
        patterns
            .enumerate()
            .for_each(|(index, patterns)| route.set(index, any_matches(patterns, tag)));
        Self(route.0.max(1))
    }
}
