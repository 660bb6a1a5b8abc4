//! A set of the node's stores. The set that holds a tag is its *route*.

use crate::common::pattern::{Pattern, any_matches};

/// The most stores that one node can have.
pub const MAX_STORES: usize = u64::BITS as usize;

/// Some of the stores, by their index in the node's list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoreSet(u64);

impl StoreSet {
    pub fn contains(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn set(&mut self, index: usize, is_in_set: bool) {
        if is_in_set {
            self.0 |= 1 << index;
        } else {
            self.0 &= !(1 << index);
        }
    }

    /// The indices of the stores, rising.
    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..MAX_STORES - self.0.leading_zeros() as usize).filter(move |index| self.contains(*index))
    }

    /// The stores that a tag lives in: each one with a pattern that matches its name, or else the
    /// first.
    pub fn route<'a>(patterns: impl Iterator<Item = &'a [Pattern]>, tag: &str) -> Self {
        let mut route = Self::default();
        for (index, patterns) in patterns.enumerate() {
            route.set(index, any_matches(patterns, tag));
        }
        if route.is_empty() {
            route.set(0, true);
        }
        route
    }
}
