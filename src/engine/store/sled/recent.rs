//! The marks that adds have raised lately, in memory. There is no I/O here.
//!
//! A mark is *dirty* while only the write-ahead log has it. Dirty marks go to sled in the order of their
//! names, a slice at a time, so that neighbours share a write. One pass over all names is a *lap*. When
//! it ends, sled has all that was logged before it began.

use std::collections::BTreeSet;

use foldhash::HashMap;
use smol_str::{SmolStr, SmolStrBuilder};

/// How many marks go to sled in one commit.
pub const SLICE: usize = 2048;

/// The most dirty marks. Beyond that, a slice goes to sled however little the log has grown.
const MOST_DIRTY: usize = if cfg!(test) { 15_000 } else { 500_000 };

/// With this many marks, the clean ones are forgotten. The table then still has 2^21 places.
const MOST_KEPT: usize = if cfg!(test) { 20_000 } else { 1_800_000 };

/// The name of a strict tag, or that of a family, `\0`, and the rest of a member's. No name has a
/// control character.
#[derive(Clone, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct CounterKey(pub SmolStr);

impl CounterKey {
    /// The key of a tag, or of a member of that family.
    pub fn new(tag: &str, member: Option<&str>) -> Self {
        let Some(member) = member else { return Self(tag.into()) };
        let mut key = SmolStrBuilder::new();
        [tag, "\0", member].into_iter().for_each(|part| key.push_str(part));
        Self(key.finish())
    }

    /// What [`CounterKey::new`] was given.
    pub fn parts(&self) -> (&str, Option<&str>) {
        self.0.split_once('\0').map_or((&self.0, None), |(family, name)| (family, Some(name)))
    }

    /// The rest of the name, if this is a member of `family`.
    pub fn member_of(&self, family: &str) -> Option<&str> {
        self.0.strip_prefix(family)?.strip_prefix('\0')
    }
}

/// The latest marks of some counters, among them all that sled is behind on.
#[derive(Default)]
pub struct Recent {
    marks: HashMap<CounterKey, Kept>,
    /// The last key that this lap has passed.
    cursor: CounterKey,
    /// The dirty keys up to the cursor, which wait for the next lap, and those above it.
    behind: BTreeSet<CounterKey>,
    ahead: BTreeSet<CounterKey>,
    /// How many marks this lap has handed out.
    taken: usize,
}

struct Kept {
    mark: u64,
    is_dirty: bool,
}

impl Recent {
    /// The counter's latest mark. If it is not here, sled has it.
    pub fn get(&self, key: &CounterKey) -> Option<u64> {
        self.marks.get(key).map(|kept| kept.mark)
    }

    /// Sets a counter's mark, and takes it that sled is behind.
    pub fn set(&mut self, key: &CounterKey, mark: u64) {
        let old = self.marks.insert(key.clone(), Kept { mark, is_dirty: true });
        if old.is_none_or(|old| !old.is_dirty) {
            if *key <= self.cursor { &mut self.behind } else { &mut self.ahead }
                .insert(key.clone());
        }
    }

    /// A family's dirty members from the name `from` on, in order.
    pub fn members(&self, family: &str, from: &str) -> impl Iterator<Item = (&str, u64)> {
        let from = CounterKey::new(family, Some(from));
        let later = self.behind.range(&from..).chain(self.ahead.range(&from..));
        later.map_while(move |key| key.member_of(family).zip(self.get(key)))
    }

    /// Whether the next slice is due, if this share of the lap should be over by now.
    pub fn is_slice_due(&self, share: f64) -> bool {
        let in_lap = self.taken + self.ahead.len();
        share >= 1.0
            || (self.taken + SLICE) as f64 <= in_lap as f64 * share
            || self.behind.len() + self.ahead.len() > MOST_DIRTY
    }

    /// Makes the next marks clean, and returns them for the caller to commit to sled. It also says
    /// whether they end the lap.
    pub fn take_slice(&mut self) -> (Vec<(CounterKey, u64)>, bool) {
        let keys = std::iter::from_fn(|| self.ahead.pop_first()).take(SLICE);
        let clean = |key| {
            let kept = self.marks.get_mut(&key).expect("a dirty mark is never forgotten");
            kept.is_dirty = false;
            (key, kept.mark)
        };
        let slice: Vec<_> = keys.map(clean).collect();
        let ends_lap = self.ahead.is_empty();
        (self.cursor, self.taken) = match slice.last().filter(|_| !ends_lap) {
            Some((last, _)) => (last.clone(), self.taken + SLICE),
            None => {
                std::mem::swap(&mut self.ahead, &mut self.behind);
                Default::default()
            }
        };
        (slice, ends_lap)
    }

    /// Forgets the clean marks, if there are too many.
    pub fn trim(&mut self) {
        if self.marks.len() > MOST_KEPT {
            // Removing them one by one would leave their places taken, and the table would double.
            let dirty: Vec<_> = self.marks.drain().filter(|(_, kept)| kept.is_dirty).collect();
            self.marks.extend(dirty);
        }
    }

    /// All the dirty marks.
    pub fn into_dirty(self) -> Vec<(CounterKey, u64)> {
        let dirty = self.marks.into_iter().filter(|(_, kept)| kept.is_dirty);
        dirty.map(|(key, kept)| (key, kept.mark)).collect()
    }
}
