//! Opens, checks and commits to sled and its witness, making up for what sled 0.34.7 leaves undone: it never
//! calls fsync, it opens a damaged log without a word, and a kill can leave it unable to start.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::files::{
    CREATING, DirectoryLock, SCRATCH, SLED, WAL, WITNESS, is_at, remove_directory, remove_files,
    sync, sync_if_permitted, sync_tree,
};
use super::records::{LEDGER_KEY, Ledger, digest};
use super::{chunks, witness};
use crate::engine::store::{Error, Header, Result};

/// The size of sled's cache. It is small because sled's pages take several times what it counts,
/// and the kernel caches the file anyway.
const CACHE_BYTES: u64 = 1 << 20;

/// How long commits wait for one copy that a backup makes. It is well below a store's timeout.
const WAIT_FOR_BACKUP: Duration = Duration::from_secs(1);

/// An open sled database and its witness, which are known to agree.
pub struct Disk {
    pub db: sled::Db,
    /// Our own handle on sled's log, to sync it with.
    log: File,
    pub witness: File,
    pub ledger: Ledger,
    pub members_at_open: u64,
    /// Since when a backup has been asking commits to wait.
    held_since: Option<Instant>,
}

impl Disk {
    /// Opens the store and checks it against its witness. If the directory holds no store, this
    /// makes one, provided that `create` is set.
    ///
    /// `latest` is 0, except for a copy of a store in use. Its witness was copied first, and its other
    /// files may have got as far as that commit.
    pub fn open(lock: &DirectoryLock, create: bool, latest: u64) -> Result<Self> {
        let directory = &lock.directory;
        let exists = |name| directory.join(name).try_exists().map_err(Error::down);
        let witnessed = witness::read(&directory.join(WITNESS)).map_err(Error::down)?;
        let unused = !witnessed.as_ref().is_ok_and(|ledger| ledger.commit > 0);
        let has_files = exists(SLED)? || exists(WITNESS)? || exists(WAL)? || exists(SCRATCH)?;
        if (exists(CREATING)? && unused) || !has_files {
            return if create {
                Self::create(directory)
            } else {
                Err(crate::engine::store::empty())
            };
        }
        let witnessed = witnessed.map_err(|how| damaged(format!("its witness file is {how}")))?;
        if let Some(header) = &witnessed.header {
            Header::check_format(header)?;
        }
        if !exists("sled/db")? {
            return Err(damaged("its file sled/db is missing"));
        }
        let (db, (ledger, members_at_open)) = catch_sled_panic(|| {
            let db = open_sled(&directory.join(SLED))?;
            verify(&db, witnessed, latest).map(|found| (db, found))
        })?;
        Ok(Self { members_at_open, ..Self::attach(directory, db, ledger).map_err(Error::down)? })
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
            let disk = Self::attach(directory, db, Ledger::default())?;
            fs::remove_file(directory.join(CREATING))?;
            sync(directory).map(|()| disk)
        };
        finish().map_err(Error::down)
    }

    /// Makes all that sled has just read or written durable, before anything is built on it.
    fn attach(directory: &Path, db: sled::Db, ledger: Ledger) -> io::Result<Self> {
        db.flush()?;
        sync_tree(&directory.join(SLED))?;
        let log = File::open(directory.join("sled/db"))?;
        let witness = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(directory.join(WITNESS))?;
        witness::write(&witness, &ledger)?;
        sync(directory)?;
        Ok(Self { db, log, witness, ledger, members_at_open: 0, held_since: None })
    }

    /// Whether sled's log and the witness are still those in the directory.
    pub fn is_in(&self, directory: &Path) -> io::Result<bool> {
        Ok(is_at(&self.log, &directory.join("sled/db"))?
            && is_at(&self.witness, &directory.join(WITNESS))?)
    }

    /// Commits a batch that has `ledger` in it. Sled is written first and the witness after it, so that
    /// only damage can put sled behind the witness.
    pub fn commit(&mut self, batch: sled::Batch, ledger: Ledger) -> Result<()> {
        self.wait_for_backup().map_err(Error::down)?;
        self.db.apply_batch(batch).and_then(|()| self.db.flush()).map_err(Error::down)?;
        self.log.sync_data().map_err(Error::down)?;
        witness::write(&self.witness, &ledger).map_err(Error::down)?;
        self.ledger = ledger;
        Ok(())
    }

    /// Waits while a backup has a lock on the witness, but not for one that hangs.
    fn wait_for_backup(&mut self) -> io::Result<()> {
        while let Err(TryLockError::WouldBlock) = self.witness.try_lock() {
            if self.held_since.get_or_insert_with(Instant::now).elapsed() >= WAIT_FOR_BACKUP {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        self.held_since = None;
        self.witness.unlock()
    }
}

/// Opens sled's files without checking their contents. Sled then flushes only when it is told to.
pub fn open_sled(path: &Path) -> Result<sled::Db> {
    prepare_files(path).map_err(Error::down)?;
    let config = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None);
    config.open().map_err(|error| match error {
        sled::Error::Io(error) if error.raw_os_error().is_some() => Error::down(error),
        error => damaged(format!("sled can't open it: {error}")),
    })
}

/// Waits for sled's lock to be free, syncs the log, and deletes the half-written snapshots that a
/// kill can leave.
pub fn prepare_files(path: &Path) -> io::Result<()> {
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

/// The ledger that sled holds and its number of members, if sled is whole and has lost nothing. It may be one commit
/// ahead of the witness, or of `latest`.
fn verify(db: &sled::Db, mut witnessed: Ledger, latest: u64) -> Result<(Ledger, u64)> {
    let mut members = 0;
    let (ledger, whole) = scan(db, |key, value| {
        if chunks::family_of(key).is_some() {
            members += chunks::count(value) as u64;
        }
    });
    witness::fill_in_header(&mut witnessed, ledger.header.as_deref());
    let (found, expected) = (ledger.commit, witnessed.commit);
    if !whole {
        Err(damaged("its records don't match their digest"))
    } else if found < expected {
        Err(damaged(format!(
            "it is rewound: sled is at commit {found} and the witness at {expected}"
        )))
    } else if found > expected.max(latest) + 1 || (found == expected && ledger != witnessed) {
        Err(damaged(format!("its witness, at commit {expected}, is not from these files")))
    } else {
        Ok((ledger, members))
    }
}

/// Visits every record that can be read. Returns the ledger, and whether the records match it.
pub fn scan(db: &sled::Db, mut visit: impl FnMut(&[u8], &[u8])) -> (Ledger, bool) {
    let mut ledger = Ledger::default();
    let mut sum = 0u64;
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

/// The error for a store that only `nextid repair` can make usable.
pub fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Unusable(format!("it is damaged: {cause}; run `nextid repair`"))
}
