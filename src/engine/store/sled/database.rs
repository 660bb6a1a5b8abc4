//! The store on disk as one whole: sled and its witness, and the write-ahead log in front of them.
//!
//! A transaction that only raises the marks of strict tags and members goes to the log, and those
//! marks follow to sled later. Every other transaction goes straight to sled.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::disk::{Disk, damaged};
use super::files::{self, DirectoryLock, WAL};
use super::recent::{CounterKey, Recent, SLICE};
use super::records::Ledger;
use super::transaction::Transaction;
use super::wal::{self, MOST_MOVED, Sectors, Wal};
use super::witness;
use crate::engine::store::{Error, Result};

/// An open store. After any error it must be dropped, since it may then hold marks that its files lack.
pub struct Database {
    pub disk: Disk,
    directory: PathBuf,
    /// The disk's ledger, and the moves that were logged after it.
    ledger: Ledger,
    /// The log is made by the first add.
    wal: Option<Wal>,
    recent: Recent,
    /// How much of the ledger's `unsettled` was logged before the present lap, and is settled by it.
    before_lap: u64,
}

impl Database {
    /// Opens the store as [`Disk::open`] does, and moves what a crash has left in the log to sled.
    pub fn open(lock: &DirectoryLock, create: bool, latest: u64) -> Result<Self> {
        let mut database = Self::new(Disk::open(lock, create, latest)?, &lock.directory);
        let ledger = &mut database.ledger;
        let logged = wal::read(&lock.directory, ledger.wal).map_err(Error::down)?;
        if let Some(how) = logged.damage {
            return Err(damaged(format!("its {WAL} file is {how}")));
        } else if logged.stamp > ledger.commit.max(latest + 1) {
            return Err(damaged(format!("it is rewound: its {WAL} file is from a later time")));
        }
        if let Some(state) = &mut ledger.wal {
            state.unsettled += logged.moved.saturating_sub(ledger.moved) as u64;
            ledger.moved = ledger.moved.max(logged.moved);
            database.end_log(logged.marks.into_iter().collect())?;
        }
        Ok(database)
    }

    /// Wraps a disk whose log is not open.
    pub fn new(disk: Disk, directory: &Path) -> Self {
        let (ledger, (wal, recent, before_lap)) = (disk.ledger.clone(), Default::default());
        Self { disk, directory: directory.into(), ledger, wal, recent, before_lap }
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
        let mut transaction = Transaction::new(&self.disk.db, &self.ledger, &mut self.recent);
        work(&mut transaction)?;
        transaction.check()?;
        let (changes_sled, Transaction { raised, ledger, .. }) =
            (transaction.changes_sled(), &mut transaction);
        if !raised.is_empty() {
            let log = match &mut self.wal {
                Some(log) => log,
                none => none.insert(Wal::create(&self.directory).map_err(Error::down)?),
            };
            let state = ledger.wal.get_or_insert_default();
            let sectors = Sectors::of(raised, self.ledger.commit, ledger.moved);
            if let Some(sectors) = &sectors
                && !changes_sled
                && ledger.moved - self.disk.ledger.moved <= MOST_MOVED
                && log.append(sectors, state).map_err(Error::down)?
            {
                state.unsettled += (ledger.moved - self.ledger.moved) as u64;
                self.ledger = transaction.ledger;
                return witness::note_logged(&self.disk.witness, self.ledger.moved)
                    .map_err(Error::down);
            }
            log.grow(sectors.map_or(1, |it| it.count()), state, &self.ledger)
                .map_err(Error::down)?;
        } else if !changes_sled {
            return Ok(());
        }
        let (batch, ledger) = transaction.finish()?;
        self.ledger = ledger.clone();
        self.disk.commit(batch, ledger)
    }

    /// Moves as many marks from the log to sled as are due, so that the log doesn't fill up.
    pub fn catch_up(&mut self) -> Result<()> {
        while let Some(log) = &mut self.wal
            && self.recent.is_slice_due(log.share_of_lap())
        {
            let (marks, ends_lap) = self.recent.take_slice();
            let settled = if ends_lap { self.before_lap } else { 0 };
            if ends_lap {
                log.end_lap();
                self.before_lap = self.ledger.wal.map_or(0, |state| state.unsettled) - settled;
            }
            self.transact(|transaction| {
                transaction.ledger.wal.iter_mut().for_each(|state| state.unsettled -= settled);
                transaction.raise(marks)
            })?;
        }
        self.recent.trim();
        Ok(())
    }

    /// Leaves the whole store in sled, so that the next start has no log to read. A later add makes a new
    /// log.
    pub fn close_log(&mut self) -> Result<()> {
        let marks = std::mem::take(&mut self.recent).into_dirty();
        self.before_lap = 0;
        if self.wal.take().is_some() { self.end_log(marks) } else { Ok(()) }
    }

    /// Raises sled's own marks to these, in commits of a limited size.
    pub fn raise(&mut self, mut marks: Vec<(CounterKey, u64)>) -> Result<()> {
        marks.sort_unstable();
        marks.chunks(SLICE).try_for_each(|slice| self.transact(|it| it.raise(slice.to_vec())))
    }

    /// Gives sled the last marks that it lacks, and deletes the log.
    fn end_log(&mut self, marks: Vec<(CounterKey, u64)>) -> Result<()> {
        self.raise(marks)?;
        self.transact(|transaction| {
            transaction.ledger.wal = None;
            Ok(())
        })?;
        witness::note_logged(&self.disk.witness, 0).map_err(Error::down)?;
        files::unless_missing(fs::remove_file(self.directory.join(WAL))).map_err(Error::down)
    }
}
