//! Repairs a damaged sled store: reads what is left, works out how much can be missing, and puts a
//! new store in its place.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use super::copy::temporary_directory;
use super::database::Database;
use super::disk::{self, Disk};
use super::files::{self, DirectoryLock, SCRATCH, SLED, WAL, WITNESS};
use super::mark_list::MarkList;
use super::marker::{self, Marker};
use super::records::{Ledger, decode};
use super::transaction::Transaction;
use super::wal::{self, Logged, MOST_MOVED};
use super::{cache, chunks, search, witness};
use crate::engine::store::{Error, Header, Place, Record, Result, Slot};

/// How many members a rebuild holds in memory, besides the cache.
const COPIED_AT_ONCE: usize = 1 << 14;

/// The header and the tags that could be read, and that the new store will hold.
pub struct Contents {
    pub header: Header,
    pub records: BTreeMap<String, Record>,
}

/// What could be read from a damaged store, and bounds on what could not. The store stays locked
/// while this exists.
pub struct Salvage {
    pub contents: Contents,
    /// No segment mark, not even a lost one, was ever further than this past its salvaged value.
    /// `None` without a witness: then nothing bounds what is missing.
    pub slack: Option<u64>,
    /// How far the marks in a damaged write-ahead log can have been past sled's. Any `slack` includes it.
    pub lost_with_log: u64,
    /// How many tags the ledger counts beyond those that could be read.
    pub lost_tags: u64,
    /// Sled itself lacks tags. The search for their labels may have found as many, but it can find one
    /// that was never committed in the place of one that was.
    pub may_have_lost_tags: bool,
    /// The latest end of any window that was reserved. It is 0 without a witness, since each tag's
    /// own marks then say as much as the ledger does.
    pub latest_window_end_ms: u64,
    /// A tag that looks usable here may in fact have been migrated to another store.
    pub may_have_lost_retirements: bool,
    /// A family may have been made in the commits that are lost.
    pub may_have_lost_families: bool,
    /// Where the damaged files are. They may be a copy too.
    pub place: Place,
    /// How the members were read, if there are any. They may not fit in memory, so the rebuild reads
    /// them once more in the same way.
    members: Option<Method>,
    ledger: Ledger,
    lock: DirectoryLock,
}

/// A way to read damaged files.
#[derive(Clone, Copy)]
enum Method {
    AsItIs,
    /// Sled can do without its other files, and so without the damage in them.
    FromTheLog,
}

/// What one attempt to read a copy of sled has found.
struct Scanned {
    ledger: Ledger,
    /// Whether the records match the ledger's digest.
    whole: bool,
    records: BTreeMap<String, Record>,
    method: Method,
}

impl Salvage {
    /// Reads what is left of the store in `directory`. Returns `None` if the store opens as it is,
    /// and so needs no salvage.
    pub fn read(directory: &Path) -> Result<Option<Self>> {
        let lock = DirectoryLock::take(directory, false)?;
        let witnessed = witness::read(&directory.join(WITNESS)).map_err(Error::down)?.ok();
        if witnessed.is_none() && ![SLED, WAL].iter().any(|name| directory.join(name).exists()) {
            return Err(Error::Unusable("there is no store in this directory".into()));
        }
        let opens = with_copy(directory, |copy| {
            match Database::open(&DirectoryLock::take(copy, false)?, false, 0, cache::OF_TOOLS) {
                Ok(_) => Ok(true),
                Err(Error::Unusable(_)) => Ok(false),
                Err(error) => Err(error),
            }
        })?;
        if opens {
            return Ok(None);
        }
        let as_it_is = with_copy(directory, |copy| read_tags(copy, Method::AsItIs))?;
        let from_the_log = with_copy(directory, |copy| read_tags(copy, Method::FromTheLog))?;
        let merit = |r: &Scanned| (r.whole, r.ledger.commit, r.records.len());
        Self::assess(std::cmp::max_by_key(from_the_log, as_it_is, merit), witnessed, lock).map(Some)
    }

    fn assess(
        scanned: Scanned,
        mut witnessed: Option<Ledger>,
        lock: DirectoryLock,
    ) -> Result<Self> {
        let Scanned { ledger: found, whole, mut records, method } = scanned;
        records.retain(|_, record| record.definition.is_some());
        if let Some(witnessed) = &mut witnessed {
            witness::fill_in_header(witnessed, found.header.as_deref());
        }
        // A witness that is well behind sled is from another time, and proves nothing.
        let witnessed =
            witnessed.filter(|it| it.commit + 1 >= found.commit && !witness::lacks_header(it));
        let accounted = if whole { found.settled() } else { sum_of_marks(&records) };
        let has_witness = witnessed.is_some();
        let seen = match &found.header {
            Some(text) if whole => Header::parse(text).ok(),
            _ => None,
        };
        let mut ledger = witnessed.filter(|w| w.commit >= found.commit).unwrap_or(found);
        let Logged { moved, commit, damage } =
            wal::check(&lock.directory, ledger.wal).map_err(Error::down)?;
        let lost_moves = if damage.is_some() { MOST_MOVED } else { 0 };
        ledger.moved = moved.max(ledger.moved + lost_moves);
        // A witness that is behind the log is from another time too.
        let bounded = has_witness && commit <= ledger.commit;
        // A tag that is found so has no marks. The slack covers them, as it does a lost tag's.
        let may_have_lost_tags = ledger.tags > records.len() as u64;
        let file = lock.directory.join(SLED).join("db");
        for (tag, record) in search::definitions(&file).map_err(Error::down)? {
            records.entry(tag).or_insert(record);
        }
        if !bounded {
            raise_logged_tags(&lock.directory, &mut records).map_err(Error::down)?;
        }
        let Some(header) = &ledger.header else {
            return Err(Error::Unusable(
                "nothing can be read; restore a backup and repair it with --skip".into(),
            ));
        };
        let header = Header::parse(header)?;
        let members = if header.never_had_families() { None } else { Some(method) };
        let slack = ledger.moved.saturating_sub(accounted).try_into().unwrap_or(u64::MAX);
        let marker = Marker::find(&lock.directory).map_err(Error::down)?.beside(&ledger);
        Ok(Self {
            place: marker.place(&ledger),
            slack: bounded.then_some(slack),
            lost_with_log: if damage.is_some() { slack } else { 0 },
            lost_tags: ledger.tags.saturating_sub(records.len() as u64),
            may_have_lost_tags,
            latest_window_end_ms: if bounded { ledger.latest_window_end_ms } else { 0 },
            may_have_lost_families: seen.as_ref().map(Header::names_version).unwrap_or_default()
                != header.names_version(),
            may_have_lost_retirements: seen.map_or(0, |seen| seen.partial_migrations)
                < header.partial_migrations,
            contents: Contents { header, records },
            members,
            ledger,
            lock,
        })
    }

    /// The same salvage, on a copy of the damaged files in a directory that is deleted when it is dropped.
    pub fn into_temporary_copy(self) -> Result<(Self, TempDir)> {
        let copy = temporary_directory()?;
        copy_durably(&self.lock.directory, copy.path()).map_err(Error::down)?;
        Ok((Self { lock: DirectoryLock::take(copy.path(), false)?, ..self }, copy))
    }

    /// Replaces the store with `self.contents`, and returns where the damaged files are kept. The new
    /// store takes a new place, so its header must have recorded the old one.
    pub fn rebuild(mut self, now_ms: u64) -> Result<PathBuf> {
        self.contents.header.forget_place();
        let directory = &self.lock.directory;
        let kept = directory.join(format!("damaged-{now_ms}"));
        copy_durably(directory, &kept).map_err(Error::down)?;
        let scratch = directory.join(SCRATCH);
        fs::create_dir(&scratch).map_err(Error::down)?;
        let mut new = Database::new(Disk::create(&scratch)?, &scratch, cache::OF_TOOLS);
        new.transact(|transaction| self.write_contents(transaction))?;
        if self.slack.is_none() {
            new.replay(directory, false)?;
        }
        if let Some(method) = self.members {
            let copy = scratch.join(SCRATCH);
            copy_durably(directory, &copy).map_err(Error::down)?;
            copy_members(&copy, method, &mut new)?;
            files::remove_directory(&copy).map_err(Error::down)?;
        }
        new.write_cache()?;
        drop(new);
        // Stopping between any two of these leaves a store that is refused, or the new one, perhaps in doubt.
        let replace = || {
            files::remove_directory(&directory.join(SLED))?;
            fs::rename(scratch.join(SLED), directory.join(SLED))?;
            files::sync(directory)?;
            fs::rename(scratch.join(WITNESS), directory.join(WITNESS))?;
            files::unless_missing(fs::remove_file(directory.join(WAL)))?;
            fs::remove_dir(&scratch)?;
            files::sync(directory)?;
            marker::remove_all(directory)
        };
        replace().map_err(Error::down)?;
        Ok(kept)
    }

    fn write_contents(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        // The new ledger goes on from the old one.
        transaction.ledger.commit = self.ledger.commit;
        transaction.ledger.latest_window_end_ms = self.ledger.latest_window_end_ms;
        transaction.ledger.written_ms = self.ledger.written_ms;
        transaction.swap_header(None, self.contents.header.encode());
        for (tag, record) in &self.contents.records {
            transaction.define(tag, record.definition.as_deref().unwrap_or_default(), 0)?;
            for (slot, mark) in &record.marks {
                transaction.swap_mark(tag, *slot, None, *mark)?;
            }
        }
        // No segment mark shows how far the members have moved.
        if self.members.is_some() {
            transaction.ledger.moved += self.ledger.moved;
        }
        Ok(())
    }
}

/// Raises the tags in `records` to their marks in the log of the store in `directory`.
fn raise_logged_tags(directory: &Path, records: &mut BTreeMap<String, Record>) -> io::Result<()> {
    for of_sector in wal::marks(directory)? {
        for (name, mark) in of_sector?.iter() {
            if let Some(record) = records.get_mut(name) {
                let stored = record.marks.entry(Slot::Segment).or_default();
                *stored = mark.max(*stored);
            }
        }
    }
    Ok(())
}

fn sum_of_marks(records: &BTreeMap<String, Record>) -> u128 {
    records.values().filter_map(|r| r.marks.get(&Slot::Segment)).map(|mark| *mark as u128).sum()
}

/// Puts every member that can be read in `copy` into the new store. Damage can leave chunks that
/// overlap, so they are taken apart, and the highest mark of each member counts.
fn copy_members(copy: &Path, method: Method, new: &mut Database) -> Result<()> {
    let mut pending = MarkList::default();
    let mut written = Ok(());
    read_sled(copy, method, |key, value| {
        let Some(family) = chunks::family_of(key) else { return };
        for (name, mark) in chunks::members(value) {
            let Ok(name) = str::from_utf8(&name) else { continue };
            pending.push(family, Some(name), mark);
        }
        if pending.len() >= COPIED_AT_ONCE {
            let marks = std::mem::take(&mut pending);
            if written.is_ok() {
                written = new.raise(marks);
            }
        }
    })?;
    written?;
    new.raise(pending)
}

/// Runs `read` on a temporary copy of the store. Sled cuts a damaged log short when it opens it, so
/// the original is never opened.
fn with_copy<T>(directory: &Path, read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let scratch = directory.join(SCRATCH);
    let clear = || files::remove_directory(&scratch);
    clear().and_then(|()| copy_durably(directory, &scratch)).map_err(Error::down)?;
    let result = read(&scratch);
    clear().map_err(Error::down)?;
    result
}

fn read_tags(copy: &Path, method: Method) -> Result<Scanned> {
    let mut records = BTreeMap::<String, Record>::new();
    let (ledger, whole) = read_sled(copy, method, |key, value| {
        if let Some(tag) = decode(key, value, &mut Record::default()) {
            decode(key, value, records.entry(tag.into()).or_default());
        }
    })?;
    Ok(Scanned { ledger, whole, records, method })
}

/// Visits every record that can be read. Returns the ledger, and whether the records match it.
fn read_sled(
    copy: &Path,
    method: Method,
    visit: impl FnMut(&[u8], &[u8]),
) -> Result<(Ledger, bool)> {
    if let Method::FromTheLog = method {
        let derived = |name: &str| name == "conf" || name.starts_with("snap.");
        files::remove_files(&copy.join(SLED), derived).map_err(Error::down)?;
    }
    match disk::catch_sled_panic(|| Ok(disk::scan(&disk::open_sled(&copy.join(SLED))?, visit))) {
        Err(Error::Unusable(_)) => Ok((Ledger::default(), false)),
        scanned => scanned,
    }
}

fn copy_durably(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.join(SLED))?;
    let in_sled = fs::read_dir(from.join(SLED)).into_iter().flatten().flatten();
    let names = in_sled
        .map(|entry| Path::new(SLED).join(entry.file_name()))
        .chain([WITNESS, WAL].map(Into::into));
    for name in names.filter(|name| from.join(name).is_file()) {
        fs::copy(from.join(&name), to.join(&name))?;
        files::sync(&to.join(&name))?;
    }
    files::sync(&to.join(SLED))?;
    files::sync(to)
}
