//! A set of the node's stores. The set that holds a tag is its *route*.

use crate::common::pattern::{Pattern, any_matches};

pub const MAX_STORES: usize = u64::BITS as usize;

/// Some of the stores, by their index in the node's list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoreSet(u64);

impl StoreSet {
    pub fn contains(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }

    pub fn set(&mut self, index: usize, member: bool) {
        self.0 = self.0 & !(1 << index) | u64::from(member) << index;
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..MAX_STORES - self.0.leading_zeros() as usize).filter(move |index| self.contains(*index))
    }

    /// A tag lives in each store with a pattern that matches it, or else in the first store.
    pub fn route<'a>(patterns: impl Iterator<Item = &'a [Pattern]>, tag: &str) -> Self {
        let mut route = Self::default();
        patterns
            .enumerate()
            .for_each(|(index, patterns)| route.set(index, any_matches(patterns, tag)));
        Self(route.0.max(1))
    }
}
