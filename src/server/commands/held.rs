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
pub struct Held {
    /// The lowest value that the script may take for an ID.
    pub first: u64,
    pub last: u64,
    /// Whether it began with a `SET`, and not with a draw.
    pub was_set: bool,
    /// The place of the command that began it.
    pub place: usize,
}

impl Held {
    /// Whether the counter is given a start. A key that only says "done" mostly gets a 1.
    pub fn has_start(&self) -> bool {
        self.last > 1
    }
}

/// A script's held counters, by name.
#[derive(Default)]
pub struct HeldCounters(BTreeMap<String, Held>);

impl HeldCounters {
    /// What is held of this counter.
    pub fn get(&self, name: &str) -> Option<Held> {
        self.0.get(name).copied()
    }

    /// Takes the counter to `last`, by a `SET` or a draw of the command at `place`.
    pub fn raise(&mut self, name: &str, last: u64, is_set: bool, place: usize) {
        let first = if is_set { last.max(1) } else { 1 };
        let new = Held { first, last, was_set: is_set, place };
        self.0.entry(name.into()).or_insert(new).last = last;
    }

    /// Stops holding the counter.
    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Whether nothing is held.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The whole names of the key's fields.
    pub fn fields_of(&self, key: &str) -> Vec<String> {
        let prefix = field_name(key, "");
        let names = self.0.range(prefix.clone()..).map(|(name, _)| name);
        names.take_while(|name| name.starts_with(&prefix)).cloned().collect()
    }

    /// The names of two counters that have a start, or of as many as there are.
    pub fn with_start(&self) -> Vec<String> {
        self.0
            .iter()
            .filter(|(_, held)| held.has_start())
            .map(|(name, _)| name.clone())
            .take(2)
            .collect()
    }

    /// All names, in the order in which to create them. A script may test one counter to decide on
    /// another, and whoever finds the tested one must find the other too. So those with a start come
    /// first, and then those that were begun last.
    pub fn in_order(&self) -> Vec<String> {
        let mut all: Vec<_> = self.0.iter().collect();
        all.sort_by_key(|(_, held)| Reverse((held.has_start(), held.place)));
        all.into_iter().map(|(name, _)| name.clone()).collect()
    }
}
