//! The write-ahead log against a model, with crashes, power cuts and damage. In these tests the log is
//! small, so that it is soon overwritten.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use fastrand::Rng;
use tempfile::TempDir;

use super::Salvage;
use super::database::Database;
use super::files::{DirectoryLock, SLED, WAL, WITNESS};
use super::wal::{MOST_MOVED, SECTORS};
use super::witness::SECTOR_BYTES;
use crate::engine::store::add::{Add, Found, Rise};
use crate::engine::store::{Error, Header, Result, Slot};

const FAMILY: &str = "seq:";
const TAG: &str = "strict";

/// All the members of a test fit in the one, and about a quarter in the other.
const LARGE_CACHE: usize = 1 << 24;
const SMALL_CACHE: usize = 1 << 16;

/// The mark of each member, and under the empty name that of the strict tag.
type MarksByName = BTreeMap<String, u64>;

/// A store in use, and the marks that it has acknowledged.
struct ModelledStore {
    database: Database,
    marks: MarksByName,
    random: Rng,
    directory: TempDir,
}

impl ModelledStore {
    fn new(seed: u64) -> Self {
        Self::with_cache(seed, LARGE_CACHE)
    }

    fn with_cache(seed: u64, cache: usize) -> Self {
        let directory = TempDir::new().unwrap();
        let lock = DirectoryLock::take(directory.path(), true).unwrap();
        let mut database = Database::open(&lock, true, 0, cache).unwrap();
        let mut header = Header::new("0/1".to_owned().try_into().unwrap()).unwrap();
        header.names = 2;
        let created = database.transact(|transaction| {
            transaction.swap_header(None, header.encode());
            transaction.define(TAG, "{}", 0)?;
            transaction.swap_mark(TAG, Slot::Segment, None, 1).map(drop)
        });
        created.unwrap();
        Self {
            database,
            marks: [(String::new(), 1)].into(),
            random: Rng::with_seed(seed),
            directory,
        }
    }

    /// Commits one batch of about this many adds, and checks what each has found.
    fn add(&mut self, size: usize) {
        let mut names: Vec<_> = (0..size).map(|_| self.random.u32(..30_000).to_string()).collect();
        // Such a name is too long for the log.
        if self.random.u8(..50) == 0 {
            names.push("𝄞".repeat(124));
        }
        if self.random.bool() {
            names.push(String::new());
        }
        names.sort();
        names.dedup();
        let count = self.random.u64(1..2000);
        self.add_to(names, count);
    }

    fn add_to(&mut self, names: Vec<String>, count: u64) {
        let rise = Rise { most: u64::MAX, count, ..Rise::default() };
        let adds: Vec<_> = names.iter().map(|name| add(name, rise)).collect();
        let mut found = Vec::new();
        self.database.transact(|it| it.add(&adds).map(|all| found = all)).unwrap();
        for (name, found) in names.into_iter().zip(found) {
            assert_eq!(found, self.marks.get(&name).map_or(Found::NoMark, |it| Found::Mark(*it)));
            *self.marks.entry(name).or_default() += rise.count;
        }
    }

    /// Adds until the log has taken a commit that sled has not.
    fn add_to_the_log(&mut self, size: usize) {
        loop {
            let before = self.database.disk.ledger.commit;
            self.add(size);
            if self.database.disk.ledger.commit == before {
                return;
            }
        }
    }

    fn add_and_catch_up(&mut self, batches: usize, size: usize) {
        for _ in 0..batches {
            self.add(size);
            self.database.catch_up().unwrap();
        }
    }

    /// The files as a crash would leave them now.
    fn copy(&self) -> TempDir {
        let copy = TempDir::new().unwrap();
        super::copy::copy_store(self.directory.path(), copy.path()).unwrap();
        copy
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.directory.path().join(file)).unwrap()
    }
}

fn add(name: &str, rise: Rise) -> Add<'_> {
    let member = Some(name).filter(|name| !name.is_empty());
    let tag = if member.is_some() { FAMILY } else { TAG };
    Add { tag, revision: 0, member, rise }
}

/// Lists the members in pages, as `SCAN` does.
fn marks_of(database: &mut Database) -> MarksByName {
    let (mut marks, mut from) = (MarksByName::new(), String::new());
    let read = database.transact(|transaction| {
        marks.insert(String::new(), transaction.load(TAG)?.marks[&Slot::Segment]);
        while let page @ [.., (last, _)] = &transaction.members(FAMILY, &from, 999)?[..] {
            from = format!("{last} ");
            marks.extend(page.iter().cloned());
        }
        Ok(())
    });
    read.map(|()| marks).unwrap()
}

fn open(directory: &Path) -> Result<MarksByName> {
    let lock = DirectoryLock::take(directory, false)?;
    let mut database = Database::open(&lock, false, 0, SMALL_CACHE)?;
    Ok(marks_of(&mut database))
}

/// Rebuilds a store that must be refused for this cause. Returns its marks, and the slack.
fn repair(directory: &Path, cause: &str) -> (MarksByName, Option<u64>) {
    let refusal = open(directory).map(drop).unwrap_err();
    assert!(matches!(&refusal, Error::Unusable(text) if text.contains(cause)), "{refusal:?}");
    let salvage = Salvage::read(directory).unwrap().unwrap();
    let slack = salvage.slack;
    salvage.rebuild(0).unwrap();
    (open(directory).unwrap(), slack)
}

#[track_caller]
fn assert_covers((found, slack): (MarksByName, Option<u64>), marks: &MarksByName) {
    for (name, mark) in marks {
        assert!(found.get(name).unwrap_or(&0) + slack.unwrap() >= *mark, "{name} at {mark}");
    }
}

#[test]
fn a_crash_loses_no_mark_while_the_log_is_overwritten() {
    let mut store = ModelledStore::new(1);
    for batch in 0..400 {
        store.add([1, 40, 1000][batch % 3]);
        // For a while sled falls behind, until the log is full.
        if !(200..300).contains(&batch) {
            store.database.catch_up().unwrap();
        }
        if batch % 23 == 0 {
            assert!(marks_of(&mut store.database) == store.marks, "batch {batch}");
            assert!(open(store.copy().path()).unwrap() == store.marks, "batch {batch}");
        }
    }
    assert_eq!(store.read(WAL).len(), *SECTORS.end() as usize * SECTOR_BYTES);
    store.database.close_log().unwrap();
    drop(store.database);
    assert!(!store.directory.path().join(WAL).exists());
    assert!(open(store.directory.path()).unwrap() == store.marks);
}

#[test]
fn a_small_cache_keeps_to_its_limit_and_forgets_no_mark() {
    for cache in [0, SMALL_CACHE] {
        let mut store = ModelledStore::with_cache(10, cache);
        for batch in 0..120 {
            store.add([1, 40, 1000][batch % 3]);
            store.database.catch_up().unwrap();
            let held = store.database.transact(|it| {
                assert!(it.cache_bytes() <= cache);
                Ok(())
            });
            held.unwrap();
            if batch % 17 == 0 {
                assert!(marks_of(&mut store.database) == store.marks, "batch {batch}");
                assert!(open(store.copy().path()).unwrap() == store.marks, "batch {batch}");
            }
        }
    }
}

#[test]
fn adds_and_swaps_of_one_commit_see_each_other() {
    let mut store = ModelledStore::new(11);
    let adds = [add("", Rise { most: u64::MAX, count: 10, ..Rise::default() })];
    for round in 0..3 {
        let at = 1 + 110 * round;
        let done = store.database.transact(|transaction| {
            assert_eq!(transaction.add(&adds)?, [Found::Mark(at)]);
            assert!(transaction.swap_mark(TAG, Slot::Segment, Some(at + 10), at + 100)?);
            assert_eq!(transaction.add(&adds)?, [Found::Mark(at + 100)]);
            Ok(())
        });
        done.unwrap();
        assert_eq!(open(store.copy().path()).unwrap()[""], at + 110);
    }
}

#[test]
fn a_power_cut_may_keep_any_sectors_of_an_unfinished_commit() {
    let mut store = ModelledStore::new(2);
    for _ in 0..10 {
        store.add_and_catch_up(15, 300);
        // The files are from before the commit, except for the log.
        let (before, old, copy) = loop {
            let state = (store.marks.clone(), store.read(WAL), store.copy());
            let commit = store.database.disk.ledger.commit;
            store.add(300);
            if commit == store.database.disk.ledger.commit {
                break state;
            }
        };
        let new = store.read(WAL);
        let sectors = old.chunks(SECTOR_BYTES).zip(new.chunks(SECTOR_BYTES));
        let torn = sectors.flat_map(|(old, new)| if store.random.bool() { old } else { new });
        fs::write(copy.path().join(WAL), torn.copied().collect::<Vec<_>>()).unwrap();
        let found = open(copy.path()).unwrap();
        for name in store.marks.keys() {
            assert!([before.get(name), store.marks.get(name)].contains(&found.get(name)), "{name}");
        }
    }
}

#[test]
fn a_swap_sees_a_logged_mark_and_outlasts_a_crash() {
    let mut store = ModelledStore::new(3);
    let rise = Rise { most: u64::MAX, count: 10, ..Rise::default() };
    for _ in 0..2 {
        store.database.transact(|it| it.add(&[add("", rise)]).map(drop)).unwrap();
    }
    // The tag is loose again: it reserves, and gives some back.
    for (old, new, wins) in [(11, 500, false), (21, 1000, true), (1000, 30, true)] {
        let swapped = store.database.transact(|transaction| {
            assert_eq!(transaction.swap_mark(TAG, Slot::Segment, Some(old), new)?, wins);
            Ok(())
        });
        swapped.unwrap();
    }
    assert_eq!(open(store.copy().path()).unwrap()[""], 30);
    store.database.close_log().unwrap();
    drop(store.database);
    assert_eq!(open(store.directory.path()).unwrap()[""], 30);
}

#[test]
fn a_damaged_log_is_refused_and_the_witness_bounds_what_it_held() {
    let mut store = ModelledStore::new(4);
    (0..80).for_each(|_| store.add(40));
    let earlier = store.read(WAL);
    for kind in ["flipped", "cut", "zeroed", "missing", "from an earlier time"].repeat(3) {
        store.add_and_catch_up(40, 40);
        store.add_to_the_log(40);
        let (copy, mut log) = (store.copy(), store.read(WAL));
        let (path, at) = (copy.path().join(WAL), store.random.usize(..log.len()));
        match kind {
            "flipped" => log[at] ^= 1,
            "cut" => log.truncate(at - at % SECTOR_BYTES),
            "zeroed" => log.fill(0),
            _ => log = earlier.iter().cycle().take(log.len()).copied().collect(),
        }
        if kind == "missing" { fs::remove_file(path) } else { fs::write(path, log) }.unwrap();
        let cause = if ["flipped", "cut", "zeroed"].contains(&kind) { "damaged" } else { kind };
        let repaired = repair(copy.path(), &format!("its wal file is {cause}"));
        assert!(repaired.1 >= Some(MOST_MOVED as u64));
        assert_covers(repaired, &store.marks);
    }
}

/// With many counters, the slack is the sum of all their moves and far more than any one needs. With one
/// counter it has nothing to spare.
#[test]
fn a_lost_log_is_covered_when_one_tag_has_made_all_its_moves() {
    let most = MOST_MOVED as u64;
    for counts in [&[most][..], &[most + 1], &[most - 1, 1], &[most + 1, most]] {
        let mut store = ModelledStore::new(8);
        // The first add makes the log, and itself goes to sled.
        [1].iter().chain(counts).for_each(|count| store.add_to(vec![String::new()], *count));
        let copy = store.copy();
        fs::remove_file(copy.path().join(WAL)).unwrap();
        let (found, slack) = repair(copy.path(), "its wal file is missing");
        assert_eq!(slack, Some(most), "{counts:?}");
        assert_covers((found, slack), &store.marks);
    }
}

#[test]
fn the_log_is_counted_when_sled_is_rewound_and_read_when_the_witness_is_lost() {
    let mut store = ModelledStore::new(5);
    for _ in 0..6 {
        let earlier = store.copy();
        store.add_and_catch_up(60, 200);
        store.add_to_the_log(200);

        let copy = store.copy();
        fs::remove_file(copy.path().join(WITNESS)).unwrap();
        assert!(repair(copy.path(), "witness file is missing") == (store.marks.clone(), None));

        // With the log gone too, sled still tells how much that can have held.
        let copy = store.copy();
        [WITNESS, WAL].iter().for_each(|file| fs::remove_file(copy.path().join(file)).unwrap());
        let lost_with_log = Salvage::read(copy.path()).unwrap().unwrap().lost_with_log;
        assert_covers((repair(copy.path(), "missing").0, Some(lost_with_log)), &store.marks);

        let copy = store.copy();
        fs::remove_dir_all(copy.path().join(SLED)).unwrap();
        fs::rename(earlier.path().join(SLED), copy.path().join(SLED)).unwrap();
        assert_covers(repair(copy.path(), "it is rewound"), &store.marks);
    }
}

#[test]
fn a_backup_that_is_restored_beside_a_later_log_is_refused() {
    let mut store = ModelledStore::new(6);
    store.add_to_the_log(10);
    let backup = store.copy();
    (0..200).for_each(|_| store.add(10));
    fs::write(backup.path().join(WAL), store.read(WAL)).unwrap();
    assert_eq!(repair(backup.path(), "from a later time").1, None);
}

#[test]
fn a_log_that_is_all_that_is_left_calls_for_a_backup() {
    let mut store = ModelledStore::new(9);
    store.add_to_the_log(10);
    let left = TempDir::new().unwrap();
    fs::write(left.path().join(WAL), store.read(WAL)).unwrap();
    let refusal = Salvage::read(left.path()).map(drop).unwrap_err();
    assert!(refusal.to_string().contains("restore a backup"), "{refusal}");
    assert_eq!(fs::read(left.path().join(WAL)).unwrap(), store.read(WAL));
}

#[test]
fn a_log_that_lacks_only_its_last_commit_is_refused() {
    let mut store = ModelledStore::new(7);
    for _ in 0..20 {
        store.add_to_the_log(3);
        let earlier = store.read(WAL);
        store.add_to_the_log(3);
        let copy = store.copy();
        fs::write(copy.path().join(WAL), earlier).unwrap();
        assert_covers(repair(copy.path(), "its wal file is"), &store.marks);
    }
}
