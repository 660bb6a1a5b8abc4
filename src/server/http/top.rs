//! Picks the few tags that a report shows, out of as many as a million.

use std::collections::BTreeMap;

/// The items with the lowest ranks among those that were offered. It never holds more than it keeps.
pub struct TopN<R, T> {
    most: usize,
    offered: u64,
    kept: BTreeMap<(R, u64), T>,
}

impl<R: Ord, T: Clone> TopN<R, T> {
    pub fn new(most: usize) -> Self {
        Self { most, offered: 0, kept: BTreeMap::new() }
    }

    /// Keeps a copy of the item if it is among the best so far. Among equals, the earlier one wins.
    pub fn offer(&mut self, rank: R, item: &T) {
        let key = (rank, self.offered);
        self.offered += 1;
        if self.kept.len() < self.most
            || self.kept.last_key_value().is_some_and(|(last, _)| key < *last)
        {
            self.kept.insert(key, item.clone());
        }
        if self.kept.len() > self.most {
            self.kept.pop_last();
        }
    }

    /// The items that were kept, in the order of their ranks.
    pub fn into_items(self) -> Vec<T> {
        self.kept.into_values().collect()
    }
}
