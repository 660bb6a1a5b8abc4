//! The store on disk as one whole: sled and its witness, and the write-ahead log in front of them.
//!
//! A commit to sled and the witness takes two syncs in a row, and rewrites a chunk of over a hundred members to
//! change one. That is nothing to a refill, but a strict draw waits for it. So the marks that adds raise go to
//! the log, with one sync, and to the cache. They follow to sled later, when one write of a chunk does for many
//! draws. All else goes straight to sled.
//!
//! A start moves the log's marks to sled and deletes the log, before it serves anything. So does a clean stop.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sled::IVec;

use super::cache::{Cache, SLICE};
use super::disk::{Disk, damaged};
use super::files::{self, DirectoryLock, WAL};
use super::mark_list::{self, MarkList};
use super::records::Ledger;
use super::transaction::Transaction;
use super::wal::{self, MOST_MOVED, Sectors, Wal};
use super::witness;
use crate::engine::store::{Error, Result};

/// If a commit goes to sled anyway, up to this many marks go with it, which saves a sync of the log.
const FEW_MARKS: usize = 64;

/// How many of the log's marks are sorted at a time, so that each such part reads a chunk at most once.
const REPLAYED_AT_ONCE: usize = if cfg!(test) { 5000 } else { 1 << 20 };

/// How many marks are raised before the cache is brought within its limits again.
const RAISED_AT_ONCE: usize = 4096;

/// An open store. After any error it must be dropped, since it may then hold marks that its files lack.
pub struct Database {
    pub disk: Disk,
    directory: PathBuf,
    /// The disk's ledger, and the moves that were logged after it.
    ledger: Ledger,
    /// The log is made by the first add.
    wal: Option<Wal>,
    cache: Cache,
    /// How much of the ledger's `unsettled` was logged before the present lap, and is settled by it.
    before_lap: u64,
}

impl Database {
    /// Opens the store as [`Disk::open`] does, and moves what a crash has left in the log to sled.
    pub fn open(lock: &DirectoryLock, create: bool, latest: u64, cache: usize) -> Result<Self> {
        let mut database = Self::new(Disk::open(lock, create, latest)?, &lock.directory, cache);
        let ledger = &mut database.ledger;
        let logged = wal::check(&lock.directory, ledger.wal).map_err(Error::down)?;
        if let Some(how) = logged.damage {
            return Err(damaged(format!("its {WAL} file is {how}")));
        } else if logged.commit > ledger.commit.max(latest + 1) {
            return Err(damaged(format!("it is rewound: its {WAL} file is from a later time")));
        }
        if let Some(state) = &mut ledger.wal {
            state.unsettled += logged.moved.saturating_sub(ledger.moved) as u64;
            ledger.moved = ledger.moved.max(logged.moved);
            database.replay(&lock.directory, true)?;
            database.end_log()?;
        }
        Ok(database)
    }

    /// Wraps a disk whose log is not open. `cache` is the most memory for marks, in bytes.
    pub fn new(disk: Disk, directory: &Path, cache: usize) -> Self {
        let ledger = disk.ledger.clone();
        let cache = Cache::new(cache, disk.members_at_open);
        Self { disk, directory: directory.into(), ledger, wal: None, cache, before_lap: 0 }
    }

    /// The ledger of all that is durable.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Whether the files that are open are still those in the directory.
    pub fn is_in_place(&self) -> io::Result<bool> {
        Ok(self.disk.is_in(&self.directory)?
            && self.wal.as_ref().map_or(Ok(true), |log| log.is_in(&self.directory))?)
    }

    /// Runs `work` in a transaction, and makes all that it has written durable.
    pub fn transact(
        &mut self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut transaction = Transaction::new(&self.disk.db, &self.ledger, &mut self.cache);
        work(&mut transaction)?;
        transaction.check()?;
        let mut needs_sled = transaction.changes_sled();
        let mut is_logged = false;
        if !transaction.raised.is_empty() {
            needs_sled |= transaction.ledger.moved - self.disk.ledger.moved > MOST_MOVED;
            let log = match &mut self.wal {
                Some(log) => log,
                none => none.insert(Wal::create(&self.directory).map_err(Error::down)?),
            };
            let sectors_before = transaction.ledger.wal.map(|state| state.sectors);
            is_logged = log_adds(log, &mut transaction, needs_sled).map_err(Error::down)?;
            if !is_logged {
                transaction.write_raised();
            }
            needs_sled |= !is_logged;
            needs_sled |= transaction.ledger.wal.map(|state| state.sectors) != sectors_before;
        }
        let moved = transaction.ledger.moved;
        if needs_sled {
            let (batch, ledger) = transaction.finish();
            self.ledger = ledger.clone();
            self.disk.commit(batch, ledger)?;
        } else if is_logged {
            self.ledger = transaction.ledger;
        }
        if is_logged {
            witness::note_logged(&self.disk.witness, moved).map_err(Error::down)?;
        }
        Ok(())
    }

    /// Writes as many of the cache's values to sled as are due, so that neither the cache nor the log fills up.
    pub fn catch_up(&mut self) -> Result<()> {
        while let keys @ [_, ..] = &self.cache.take_oversized()[..] {
            self.write_back(keys)?;
        }
        while let keys @ [_, ..] = &self.cache.choose_cold()[..] {
            self.write_back(keys)?;
            for key in keys {
                self.cache.remove(key);
            }
        }
        while let Some(log) = &mut self.wal
            && self.cache.is_slice_due(log.share_of_lap())
        {
            let (keys, ends_lap) = self.cache.next_slice();
            let settled = if ends_lap { self.before_lap } else { 0 };
            if ends_lap {
                log.end_lap();
                self.before_lap = self.ledger.wal.map_or(0, |state| state.unsettled) - settled;
            }
            self.transact(|transaction| {
                if let Some(state) = &mut transaction.ledger.wal {
                    state.unsettled -= settled;
                }
                transaction.write_back(&keys);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Leaves the whole store in sled, so that the next start has no log to read. A later add makes a new
    /// log.
    pub fn close_log(&mut self) -> Result<()> {
        self.before_lap = 0;
        if self.wal.take().is_some() { self.end_log() } else { Ok(()) }
    }

    /// Raises marks to these, without logging them. They are durable after [`Database::write_cache`].
    pub fn raise(&mut self, mut marks: MarkList) -> Result<()> {
        marks.sort();
        let mut rest = marks.iter().peekable();
        while rest.peek().is_some() {
            self.transact(|transaction| transaction.raise(rest.by_ref().take(RAISED_AT_ONCE)))?;
            self.catch_up()?;
        }
        Ok(())
    }

    /// Raises marks to those in the log of the store in `directory`: the members', and `with_tags` all.
    pub fn replay(&mut self, directory: &Path, with_tags: bool) -> Result<()> {
        let mut part = MarkList::default();
        for of_sector in wal::marks(directory).map_err(Error::down)? {
            for (key, mark) in of_sector.map_err(Error::down)?.iter() {
                let (tag, member) = mark_list::parts(key);
                if with_tags || member.is_some() {
                    part.push(tag, member, mark);
                }
            }
            if part.len() >= REPLAYED_AT_ONCE {
                self.raise(std::mem::take(&mut part))?;
            }
        }
        self.raise(part)
    }

    /// Gives sled all that it lacks of the cache, in commits of a limited size.
    pub fn write_cache(&mut self) -> Result<()> {
        self.cache.dirty_keys().chunks(SLICE * 8).try_for_each(|keys| self.write_back(keys))
    }

    fn write_back(&mut self, keys: &[IVec]) -> Result<()> {
        self.transact(|transaction| {
            transaction.write_back(keys);
            Ok(())
        })
    }

    /// Gives sled the last marks that it lacks, and deletes the log.
    fn end_log(&mut self) -> Result<()> {
        self.write_cache()?;
        self.transact(|transaction| {
            transaction.ledger.wal = None;
            Ok(())
        })?;
        witness::note_logged(&self.disk.witness, 0).map_err(Error::down)?;
        files::unless_missing(fs::remove_file(self.directory.join(WAL))).map_err(Error::down)
    }
}

/// Logs the marks that the transaction has raised, and keeps the log large enough for the next. Returns
/// `false` if they must go to sled instead.
fn log_adds(
    log: &mut Wal,
    transaction: &mut Transaction<'_>,
    needs_sled: bool,
) -> io::Result<bool> {
    log.follow_cache(transaction.cache_bytes());
    let Transaction { raised, added, before, ledger, .. } = transaction;
    let sectors = Sectors::of(raised, before.commit, ledger.moved);
    let state = ledger.wal.get_or_insert_default();
    let is_logged = match &sectors {
        Some(_) if needs_sled && raised.len() <= FEW_MARKS => false,
        Some(sectors) => log.append(sectors, state)?,
        None => false,
    };
    if is_logged {
        state.unsettled = state.unsettled.saturating_add((*added).try_into().unwrap_or(u64::MAX));
    }
    log.grow(2 * sectors.map_or(1, |it| it.count()), state, before)?;
    Ok(is_logged)
}
