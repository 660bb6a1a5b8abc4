//! The counters that a script has given their first value, and that no store has yet. There is no I/O
//! here.
//!
//! Code that seeds a counter often takes several writes, as in `INCR`, and then `SET` if that gave 1.
//! Another node must not draw between them. So they are held until the script ends, and become one write.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::engine::field_name;

/// What a script has done to one counter that had no value.
#[derive(Clone, Copy)]
pub struct HeldCounter {
    /// The lowest value that the script may take for an ID.
    pub first: u64,
    pub last: u64,
    /// Whether it began with a `SET`, and not with a draw.
    pub was_set: bool,
    pub draws: usize,
    /// The ordinal of the command that found the counter absent. `None` if a listing of its key did.
    pub seen_at: Option<usize>,
}

/// A script's held counters, by name.
#[derive(Default)]
pub struct HeldCounters(BTreeMap<String, HeldCounter>);

impl HeldCounters {
    pub fn get(&self, name: &str) -> Option<HeldCounter> {
        self.0.get(name).copied()
    }

    /// Takes the counter to `last`, by a `SET` or a draw.
    pub fn raise(&mut self, name: &str, last: u64, is_set: bool, seen_at: Option<usize>) {
        let first = if is_set { last.max(1) } else { 1 };
        let new = HeldCounter { first, last, was_set: is_set, draws: 0, seen_at };
        let held = self.0.entry(name.into()).or_insert(new);
        held.last = last;
        held.draws += usize::from(!is_set);
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The whole names of the key's fields.
    pub fn fields_of(&self, key: &str) -> Vec<String> {
        let prefix = field_name(key, "");
        let names = self.0.range(prefix.clone()..).map(|(name, _)| name);
        names.take_while(|name| name.starts_with(&prefix)).cloned().collect()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The name of a counter that starts above 1, if there is one.
    pub fn seeded(&self) -> Option<String> {
        self.0.iter().find(|(_, held)| held.last > 1).map(|(name, _)| name.clone())
    }

    /// All names, in the order in which to create them. A script may look at one counter to decide on
    /// the others, and its next run must not find that one alone. So the first seen comes last.
    pub fn in_order(&self) -> Vec<String> {
        let mut all: Vec<_> = self.0.iter().collect();
        all.sort_by_key(|(_, held)| Reverse(held.seen_at));
        all.into_iter().map(|(name, _)| name.clone()).collect()
    }
}
