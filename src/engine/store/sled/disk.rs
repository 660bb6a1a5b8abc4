//! Opens, checks and commits to the files, making up for what sled 0.34.7 leaves undone: it never
//! calls fsync, it opens a damaged log without a word, and a kill can leave it unable to start.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::records::{LEDGER_KEY, Ledger, Transaction, digest};
use super::witness;
use crate::engine::store::{Error, Header, Result};

/// The subdirectory that holds sled's own files.
pub const SLED: &str = "sled";
/// The name of the witness file.
pub const WITNESS: &str = "witness";
/// A file that exists only while a new store is being made. It tells an unfinished store from one
/// that has lost a file.
pub const CREATING: &str = "creating";
/// Where `nextid repair` keeps its copies and builds the new store.
pub const SCRATCH: &str = "repairing";

/// The size of sled's cache. It is small because sled's pages take several times what it counts,
/// and the kernel caches the file anyway.
const CACHE_BYTES: u64 = 1 << 20;

/// The size of the cache in a store with families, where nearly every draw of a member reads a page.
/// It holds about a million members.
const MEMBER_CACHE_BYTES: u64 = 80 << 20;

/// Opening a store with this many tags takes about a second.
const MOST_TAGS_TO_REOPEN: u64 = 250_000;

/// An exclusive lock on the store's directory itself, which has no file that could be deleted.
pub struct DirectoryLock {
    pub directory: PathBuf,
    handle: File,
}

impl DirectoryLock {
    /// Locks the directory, and first makes it if `create` is set. Fails at once if another process
    /// holds the lock.
    pub fn take(directory: &Path, create: bool) -> Result<Self> {
        if create {
            fs::create_dir_all(directory).map_err(Error::down)?;
        } else if !directory.exists() {
            return Err(crate::engine::store::empty());
        }
        let handle = File::open(directory).map_err(Error::down)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { directory: directory.into(), handle }),
            Err(TryLockError::WouldBlock) => Err(Error::Unusable(
                "another process holds it; stop that one, or give this one its own store".into(),
            )),
            Err(TryLockError::Error(error)) => Err(Error::down(error)),
        }
    }
}

impl Drop for DirectoryLock {
    /// Closing the handle is not enough. If another thread is starting a program just then, the child
    /// has a copy of it for a moment, and the lock would outlive the store.
    fn drop(&mut self) {
        drop(self.handle.unlock());
    }
}

/// An open sled database and its witness, which are known to agree.
pub struct Disk {
    db: sled::Db,
    /// Our own handle on sled's log, to sync it with.
    log: File,
    witness: File,
    ledger: Ledger,
    cache_bytes: u64,
}

impl Disk {
    /// Opens the store and checks it against its witness. If the directory holds no store, this
    /// makes one, provided that `create` is set.
    pub fn open(lock: &DirectoryLock, create: bool) -> Result<Self> {
        Self::open_checked(lock, create, 0)
    }

    /// Opens a copy of a store, whose witness was copied first. If the store was in use meanwhile,
    /// sled's files may have got as far as the commit `latest`.
    pub fn open_copy(lock: &DirectoryLock, latest: u64) -> Result<Self> {
        Self::open_checked(lock, false, latest)
    }

    fn open_checked(lock: &DirectoryLock, create: bool, latest: u64) -> Result<Self> {
        let directory = &lock.directory;
        let exists = |name| directory.join(name).try_exists().map_err(Error::down);
        let witnessed = witness::read(&directory.join(WITNESS)).map_err(Error::down)?;
        let unused = !witnessed.as_ref().is_ok_and(|ledger| ledger.commit > 0);
        if (exists(CREATING)? && unused) || !(exists(SLED)? || exists(WITNESS)? || exists(SCRATCH)?)
        {
            return if create {
                Self::create(directory)
            } else {
                Err(crate::engine::store::empty())
            };
        }
        let witnessed = witnessed.map_err(|how| damaged(format!("its witness file is {how}")))?;
        if let Some(header) = &witnessed.header {
            Header::parse(header)?;
        }
        let cache_bytes = cache_bytes(&witnessed);
        if !exists("sled/db")? {
            return Err(damaged("its file sled/db is missing"));
        }
        let (db, ledger) = catch_sled_panic(|| {
            let db = open_with_cache(&directory.join(SLED), cache_bytes)?;
            verify(&db, &witnessed, latest).map(|ledger| (db, ledger))
        })?;
        Self::attach(directory, db, ledger, cache_bytes).map_err(Error::down)
    }

    /// Makes an empty store, in place of any sled files in the directory.
    pub fn create(directory: &Path) -> Result<Self> {
        let prepare = || {
            File::create(directory.join(CREATING))?;
            directory.ancestors().try_for_each(sync_if_permitted)?;
            remove_directory(&directory.join(SLED))
        };
        prepare().map_err(Error::down)?;
        let db = open_sled(&directory.join(SLED))?;
        let finish = || {
            let disk = Self::attach(directory, db, Ledger::default(), CACHE_BYTES)?;
            fs::remove_file(directory.join(CREATING))?;
            sync(directory).map(|()| disk)
        };
        finish().map_err(Error::down)
    }

    /// Makes all that sled has just read or written durable, before anything is built on it.
    fn attach(
        directory: &Path,
        db: sled::Db,
        ledger: Ledger,
        cache_bytes: u64,
    ) -> io::Result<Self> {
        db.flush()?;
        for entry in fs::read_dir(directory.join(SLED))? {
            sync(&entry?.path())?;
        }
        sync(&directory.join(SLED))?;
        let log = File::open(directory.join("sled/db"))?;
        let witness = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(directory.join(WITNESS))?;
        witness::write(&witness, &ledger)?;
        sync(directory)?;
        Ok(Self { db, log, witness, ledger, cache_bytes })
    }

    /// Whether the store has got its first family since it was opened, and should be opened again with
    /// a larger cache. With very many tags that would hold up refills, and is left to the next start.
    pub fn needs_larger_cache(&self) -> bool {
        self.cache_bytes == CACHE_BYTES
            && cache_bytes(&self.ledger) > CACHE_BYTES
            && self.ledger.tags <= MOST_TAGS_TO_REOPEN
    }

    /// Starts a transaction. Pass what it finishes with to [`Disk::commit`].
    pub fn begin(&self) -> Transaction<'_> {
        Transaction::new(&self.db, &self.ledger)
    }

    /// Makes a transaction's writes durable. Sled is written first and the witness after it, so
    /// that only damage can put sled behind the witness.
    pub fn commit(&mut self, writes: Option<(sled::Batch, Ledger)>) -> Result<()> {
        let Some((batch, ledger)) = writes else { return Ok(()) };
        self.db.apply_batch(batch).and_then(|()| self.db.flush()).map_err(Error::down)?;
        self.log.sync_data().map_err(Error::down)?;
        witness::write(&self.witness, &ledger).map_err(Error::down)?;
        self.ledger = ledger;
        Ok(())
    }
}

/// Opens sled's files without checking their contents. Sled then flushes only when it is told to.
pub fn open_sled(path: &Path) -> Result<sled::Db> {
    open_with_cache(path, CACHE_BYTES)
}

fn cache_bytes(ledger: &Ledger) -> u64 {
    let header = ledger.header.as_deref().and_then(|text| Header::parse(text).ok());
    if header.is_none_or(|it| it.never_had_families()) { CACHE_BYTES } else { MEMBER_CACHE_BYTES }
}

fn open_with_cache(path: &Path, cache_bytes: u64) -> Result<sled::Db> {
    prepare_files(path).map_err(Error::down)?;
    let config = sled::Config::new().path(path).cache_capacity(cache_bytes).flush_every_ms(None);
    config.open().map_err(|error| match error {
        sled::Error::Io(error) if error.raw_os_error().is_some() => Error::down(error),
        error => damaged(format!("sled can't open it: {error}")),
    })
}

/// Waits for sled's lock to be free, syncs the log, and deletes the half-written snapshots that a
/// kill can leave.
fn prepare_files(path: &Path) -> io::Result<()> {
    let Ok(log) = File::open(path.join("db")) else { return Ok(()) };
    // Sled's own threads keep its lock for a moment after the last handle is dropped.
    for _ in 0..100 {
        match log.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            _ => break,
        }
    }
    log.try_lock()?;
    log.unlock()?;
    // Sled is about to write a snapshot, which must not describe more than is on disk.
    log.sync_data()?;
    remove_files(path, |name| name.ends_with(".generating"))
}

/// The ledger that sled holds, if sled is whole and has lost nothing. It may be one commit ahead of
/// the witness, or of `latest`.
fn verify(db: &sled::Db, witnessed: &Ledger, latest: u64) -> Result<Ledger> {
    let (ledger, whole) = scan(db, |_, _| {});
    let (found, expected) = (ledger.commit, witnessed.commit);
    if !whole {
        Err(damaged("its records don't match their digest"))
    } else if found < expected {
        Err(damaged(format!(
            "it is rewound: sled is at commit {found} and the witness at {expected}"
        )))
    } else if found > expected.max(latest) + 1 || (found == expected && ledger != *witnessed) {
        Err(damaged(format!("its witness, at commit {expected}, is not from these files")))
    } else {
        Ok(ledger)
    }
}

/// Visits every record that can be read. Returns the ledger, and whether the records match it.
pub fn scan(db: &sled::Db, mut visit: impl FnMut(&[u8], &[u8])) -> (Ledger, bool) {
    let (mut ledger, mut sum) = (Ledger::default(), 0u64);
    for pair in db.iter() {
        let Ok((key, value)) = pair else { return (ledger, false) };
        if key == LEDGER_KEY {
            ledger = serde_json::from_slice(&value).unwrap_or_default();
        } else {
            sum = sum.wrapping_add(digest(&key, &value));
            visit(&key, &value);
        }
    }
    let whole = ledger.digest == sum;
    (ledger, whole)
}

/// Runs `read`, and reports a panic in it as damage to the store. Sled panics on some kinds of
/// damage.
pub fn catch_sled_panic<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = crate::common::panic::catch(read);
    result.unwrap_or_else(|| Err(damaged("sled failed while reading it")))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Unusable(format!("it is damaged: {cause}; run `nextid repair`"))
}

/// Makes a file, or a directory's list of files, durable.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Syncs a directory, unless that is not allowed. One that we may not read or write can't be one
/// that we have just made, so it needs no sync.
fn sync_if_permitted(directory: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    match sync(directory) {
        Err(e) if matches!(e.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput) => {
            Ok(())
        }
        result => result,
    }
}

/// Deletes a directory and all in it, if it exists.
pub fn remove_directory(path: &Path) -> io::Result<()> {
    if path.exists() { fs::remove_dir_all(path) } else { Ok(()) }
}

/// Deletes the files in `directory` whose names are `unwanted`.
pub fn remove_files(directory: &Path, unwanted: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if unwanted(&entry.file_name().to_string_lossy()) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_ends_even_while_a_child_process_has_a_copy_of_its_handle() {
        let directory = tempfile::tempdir().unwrap();
        let take = || DirectoryLock::take(directory.path(), false);
        let lock = take().unwrap();
        let _copy = lock.handle.try_clone().unwrap();
        assert!(take().is_err());
        drop(lock);
        take().unwrap();
    }
}
