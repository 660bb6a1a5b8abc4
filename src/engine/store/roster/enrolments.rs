//! The header's count of enrolments, by which a process is missed even if the store has lost its entry.
//! There is no I/O here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A replica would have to lack this many losses before a count is overlooked.
const ERAS_KEPT: usize = 8;

/// How many processes have enrolled in each *era*, which is named by the time of the loss that began it.
///
/// A new primary counts in a new era, so it never gives out a number that the old one has given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Enrolments(BTreeMap<u64, u64>);

impl Enrolments {
    /// Counts one more, and returns its number.
    pub fn add(&mut self, era: u64) -> String {
        let count = self.0.entry(era).or_default();
        *count += 1;
        let number = number(era, *count);
        self.forget_old_eras();
        number
    }

    /// Raises each count to the one that a process has `known`. Returns up to `most` of the numbers that
    /// the store had forgotten.
    pub fn put_back(&mut self, known: &Self, most: usize) -> Vec<String> {
        // If the list is full, an era before its first was dropped, and not lost.
        let oldest = match self.0.first_key_value() {
            Some((era, _)) if self.0.len() == ERAS_KEPT => *era,
            _ => 0,
        };
        let mut forgotten = Vec::new();
        for (era, known_count) in known.0.range(oldest..) {
            let count = self.0.entry(*era).or_default();
            let numbers = (*count + 1..=*known_count).map(|count| number(*era, count));
            forgotten.extend(numbers.take(most - forgotten.len()));
            *count = (*count).max(*known_count);
        }
        self.forget_old_eras();
        forgotten
    }

    fn forget_old_eras(&mut self) {
        while self.0.len() > ERAS_KEPT {
            self.0.pop_first();
        }
    }
}

fn number(era: u64, count: u64) -> String {
    format!("{era}.{count}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn exactly_the_numbers_that_a_replica_lacks_are_missed_and_only_once(
            mut eras in prop::collection::vec(0..ERAS_KEPT as u64 - 1, 0..30),
            replicated in 0..30usize,
            newcomers in 0..5,
        ) {
            eras.sort_unstable();
            let (replicated, lost) = eras.split_at(replicated.min(eras.len()));
            let mut replica = Enrolments::default();
            replicated.iter().for_each(|era| drop(replica.add(*era)));
            let mut primary = replica.clone();
            let lost: Vec<_> = lost.iter().map(|era| primary.add(*era)).collect();
            (0..newcomers).for_each(|_| drop(replica.add(100)));
            prop_assert_eq!(replica.put_back(&primary, 100), lost);
            prop_assert!(replica.put_back(&primary, 100).is_empty());
        }
    }

    #[test]
    fn an_era_that_the_store_has_dropped_is_not_taken_for_a_lost_one() {
        let mut known = Enrolments::default();
        known.add(0);
        let mut store = known.clone();
        (1..20).for_each(|era| drop(store.add(era)));
        assert!(store.put_back(&known, 100).is_empty());
    }
}
