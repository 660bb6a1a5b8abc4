//! Finds a tag by its name, with no lock and two loads from memory: a bucket, and the tag itself.
//!
//! Over many tags those loads are most of what a request costs, and a general concurrent map takes
//! four. This one can be so plain because it has one writer, and a table only ever gains items. To
//! grow or to lose some, the writer makes a new table, and the old one ends with its last reader. A
//! single item that is removed keeps its bucket until then, marked as gone.

use std::hash::{BuildHasher, Hasher};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, Guard};
use foldhash::fast::RandomState;

use crate::common::statistic::Statistic;

const LEAST_ROOM: usize = 8;

/// An item that an [`Index`] can find.
pub trait HasName {
    /// The name that the item is found by. It never changes.
    fn name(&self) -> &str;
}

/// Items by name, and in the order that they were inserted.
pub struct Index<T> {
    table: ArcSwap<Table<T>>,
    inserted: Statistic,
}

/// One generation of an [`Index`]: a hash table with open addressing, at most half full.
pub struct Table<T> {
    buckets: Box<[Bucket<T>]>,
    /// Seeded at random, so that clients can't choose names that collide.
    hasher: RandomState,
    /// The first `len` are the items, oldest first.
    insertions: Box<[Insertion]>,
    len: AtomicUsize,
}

type Bucket<T> = OnceLock<Filled<T>>;

struct Filled<T> {
    /// The hash of the item's name.
    hash: u32,
    is_gone: AtomicBool,
    item: Arc<T>,
}

#[derive(Default)]
struct Insertion {
    /// How many items were inserted before it. It is the same in every table, and so is a cursor.
    serial: AtomicU64,
    bucket: AtomicUsize,
}

impl<T: HasName> Index<T> {
    pub fn new() -> Self {
        let table = ArcSwap::from_pointee(Table::new(0, RandomState::default()));
        Self { table, inserted: Statistic::default() }
    }

    /// The present table, which has every item that was inserted before this call. Don't keep it
    /// across a wait.
    #[inline]
    pub fn table(&self) -> Guard<Arc<Table<T>>> {
        self.table.load()
    }

    /// The items with their serial numbers, from `serial` on. It may lack those that come meanwhile.
    pub fn from(&self, serial: u64) -> impl Iterator<Item = (u64, Arc<T>)> + use<T> {
        let table = self.table.load_full();
        let mut at =
            table.insertions().partition_point(|insertion| insertion.serial.load(Relaxed) < serial);
        std::iter::from_fn(move || {
            loop {
                let (serial, filled) = table.read(table.insertions().get(at)?);
                at += 1;
                if !filled.is_gone.load(Relaxed) {
                    return Some((serial, filled.item.clone()));
                }
            }
        })
    }

    /// Adds an item whose name is not there. Only one thread at a time may write.
    pub fn insert(&self, item: Arc<T>) {
        if self.table().is_full() {
            self.retain(|_| true);
        }
        let table = self.table();
        table.insert(self.inserted.add(1) - 1, table.hash(item.name().as_bytes()), item);
    }

    /// Removes the item of that name. It is a write.
    pub fn remove(&self, name: &str) {
        if let Some(filled) = self.table().find(name.as_bytes()) {
            filled.is_gone.store(true, Relaxed);
        }
    }

    /// Removes the items that `keep` turns down. It is a write, and takes as long as inserting all
    /// the items did.
    pub fn retain(&self, mut keep: impl FnMut(&Arc<T>) -> bool) {
        let old = self.table.load_full();
        let mut kept = Vec::new();
        for insertion in old.insertions() {
            let (_, filled) = old.read(insertion);
            if !filled.is_gone.load(Relaxed) && keep(&filled.item) {
                kept.push(insertion);
            }
        }
        let new = Table::new(kept.len(), old.hasher.clone());
        for insertion in kept {
            let (serial, filled) = old.read(insertion);
            new.insert(serial, filled.hash, filled.item.clone());
        }
        self.table.store(new.into());
    }
}

impl<T: HasName> Table<T> {
    /// Makes a table with room for more than `items`.
    fn new(items: usize, hasher: RandomState) -> Self {
        let room = (items + 1).next_power_of_two().max(LEAST_ROOM);
        let buckets = (0..2 * room).map(|_| OnceLock::new()).collect();
        Self {
            buckets,
            hasher,
            insertions: (0..room).map(|_| Insertion::default()).collect(),
            len: 0.into(),
        }
    }

    #[inline(always)]
    pub fn get(&self, name: &[u8]) -> Option<&Arc<T>> {
        self.find(name).map(|filled| &filled.item)
    }

    #[inline(always)]
    fn find(&self, name: &[u8]) -> Option<&Filled<T>> {
        let hash = self.hash(name);
        self.probe(hash).map_while(|at| self.buckets[at].get()).find(|filled| {
            filled.hash == hash
                && !filled.is_gone.load(Relaxed)
                && filled.item.name().as_bytes() == name
        })
    }

    fn is_full(&self) -> bool {
        self.insertions().len() == self.insertions.len()
    }

    fn insertions(&self) -> &[Insertion] {
        &self.insertions[..self.len.load(Acquire)]
    }

    fn read(&self, insertion: &Insertion) -> (u64, &Filled<T>) {
        let filled =
            self.buckets[insertion.bucket.load(Relaxed)].get().expect("it is filled first");
        (insertion.serial.load(Relaxed), filled)
    }

    fn insert(&self, serial: u64, hash: u32, item: Arc<T>) {
        let empty = self.probe(hash).find(|at| self.buckets[*at].get().is_none());
        let bucket = empty.expect("it is at most half full");
        let len = self.len.load(Relaxed);
        let filled = Filled { hash, is_gone: false.into(), item };
        assert!(self.buckets[bucket].set(filled).is_ok(), "there is one writer");
        self.insertions[len].serial.store(serial, Relaxed);
        self.insertions[len].bucket.store(bucket, Relaxed);
        // Pairs with the load in `insertions`, and publishes the insertion.
        self.len.store(len + 1, Release);
    }

    /// The buckets where an item with this hash can be. It is before the first empty one.
    #[inline(always)]
    fn probe(&self, hash: u32) -> impl Iterator<Item = usize> {
        (hash as usize..).map(|at| at & (self.buckets.len() - 1))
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

    impl HasName for String {
        fn name(&self) -> &str {
            self
        }
    }

    #[test]
    fn a_cursor_outlasts_removals_and_removed_items_are_freed() {
        let index = Index::<String>::new();
        (0..100).for_each(|number| index.insert(number.to_string().into()));
        let first = Arc::downgrade(index.table().get(b"0").unwrap());
        index.retain(|name| name.ends_with('7'));
        index.insert("new".to_owned().into());
        let rest: Vec<_> =
            index.from(80).map(|(serial, name)| format!("{serial} {name}")).collect();
        assert_eq!(rest, ["87 87", "97 97", "100 new"]);
        assert!(first.upgrade().is_none() && index.table().get(b"0").is_none());
    }

    #[test]
    fn a_removed_name_can_be_used_again_and_again() {
        let index = Index::<String>::new();
        index.insert("other".to_owned().into());
        for serial in 1..100 {
            let item = Arc::new("name".to_owned());
            index.insert(item.clone());
            assert!(Arc::ptr_eq(index.table().get(b"name").unwrap(), &item));
            assert_eq!(index.from(0).map(|(serial, _)| serial).collect::<Vec<_>>(), [0, serial]);
            index.remove("name");
            assert!(index.table().get(b"name").is_none());
        }
        assert_eq!(index.table().insertions.len(), LEAST_ROOM);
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
