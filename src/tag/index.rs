//! Finds a tag by its name, with no lock and two loads from memory: a slot, and the tag itself.
//!
//! Over many tags those loads are most of what a request costs, and a general concurrent map takes
//! four. This one can be so plain because it has one writer and nothing is ever removed.

use std::hash::{BuildHasher, Hasher};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;

const FIRST_SLOTS: usize = 16;

pub trait Named {
    fn name(&self) -> &str;
}

pub struct Index<T> {
    /// Each is twice as large as the one before, and has all its items. The old ones stay, because
    /// a reader may still be in one; together they are smaller than the newest.
    tables: [OnceLock<Table<T>>; 32],
    newest: AtomicUsize,
    len: AtomicUsize,
}

/// Open addressing, and at most half full.
pub struct Table<T> {
    slots: Box<[Slot<T>]>,
    /// Seeded at random, so that clients can't choose names that collide.
    hasher: RandomState,
}

/// An item, with the hash of its name.
type Slot<T> = OnceLock<(u32, Arc<T>)>;

impl<T: Named> Index<T> {
    pub fn new() -> Self {
        let (mut tables, newest, len): ([_; 32], _, _) = Default::default();
        tables[0] = Table::new(FIRST_SLOTS, RandomState::default()).into();
        Self { tables, newest, len }
    }

    /// It has every item that was inserted before this call.
    #[inline]
    pub fn table(&self) -> &Table<T> {
        self.tables[self.newest.load(Acquire)].get().expect("it is made before it is counted")
    }

    /// Only one thread at a time may insert, and only a name that is not there.
    pub fn insert(&self, item: Arc<T>) {
        if self.len.fetch_add(1, Relaxed) == self.table().slots.len() / 2 {
            self.grow();
        }
        let table = self.table();
        table.insert(table.hash(item.name().as_bytes()), item);
    }

    fn grow(&self) {
        let (old, next) = (self.table(), self.newest.load(Relaxed) + 1);
        let new =
            self.tables[next].get_or_init(|| Table::new(old.slots.len() * 2, old.hasher.clone()));
        for (hash, item) in old.slots.iter().filter_map(OnceLock::get) {
            new.insert(*hash, item.clone());
        }
        // Pairs with the load in `table`, and publishes the filled table.
        self.newest.store(next, Release);
    }
}

impl<T: Named> Table<T> {
    fn new(slots: usize, hasher: RandomState) -> Self {
        Self { slots: (0..slots).map(|_| OnceLock::new()).collect(), hasher }
    }

    #[inline(always)]
    pub fn get(&self, name: &[u8]) -> Option<&Arc<T>> {
        let hash = self.hash(name);
        let mut items = self.probe(hash).map_while(OnceLock::get);
        let (_, item) = items.find(|(its, item)| *its == hash && item.name().as_bytes() == name)?;
        Some(item)
    }

    fn insert(&self, hash: u32, item: Arc<T>) {
        let empty = self.probe(hash).find(|slot| slot.get().is_none());
        assert!(empty.is_some_and(|slot| slot.set((hash, item)).is_ok()), "there is one writer");
    }

    /// The slots where an item with this hash can be. It is before the first empty one.
    #[inline(always)]
    fn probe(&self, hash: u32) -> impl Iterator<Item = &Slot<T>> {
        (hash as usize..).map(|at| &self.slots[at & (self.slots.len() - 1)])
    }

    #[inline(always)]
    fn hash(&self, name: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(name);
        hasher.finish() as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Named for String {
        fn name(&self) -> &str {
            self
        }
    }

    #[test]
    fn readers_find_all_that_was_inserted_while_it_grows() {
        const NAMES: usize = 200_000;
        let (index, inserted) = (Index::<String>::new(), AtomicUsize::new(0));
        let find = |name: String| index.table().get(name.as_bytes()).map(|found| **found == name);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in 0..NAMES {
                    index.insert(format!("t{number}").into());
                    inserted.store(number + 1, Release);
                }
            });
            let mut random = fastrand::Rng::with_seed(1);
            while let count @ ..NAMES = inserted.load(Acquire) {
                if count > 0 {
                    assert_eq!(find(format!("t{}", count - 1)), Some(true));
                    assert_eq!(find(format!("t{}", random.usize(..count))), Some(true));
                }
            }
        });
        for number in 0..NAMES {
            assert_eq!(
                (find(format!("t{number}")), find(format!("u{number}"))),
                (Some(true), None)
            );
        }
    }
}
