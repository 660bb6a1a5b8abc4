//! The thread that owns a store's files. It takes all the calls that are waiting, and commits them
//! together.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::copy::{self, Busy};
use super::database::Database;
use super::files::DirectoryLock;
use super::marker::{self, Marker};
use super::transaction::Transaction;
use crate::engine::store::{Error, Result};

/// The most calls in one commit.
pub const CALLS_PER_COMMIT: usize = 512;

/// How often a busy thread checks that its files are still those in the directory.
const CHECK_EVERY: Duration = Duration::from_millis(100);

/// One call's work, which runs in a transaction. It returns the [`AfterCommit`] to run afterwards.
pub type QueuedCall =
    Box<dyn FnOnce(Result<(&mut Transaction<'_>, &mut Marker)>) -> AfterCommit + Send>;
/// Replies to a caller once the transaction has committed or failed.
pub type AfterCommit = Box<dyn FnOnce(Result<()>)>;

pub struct Owner {
    directory: PathBuf,
    create: bool,
    /// The most memory for marks, in bytes.
    cache: usize,
    /// The store that `directory` gets a copy of, each time that it is opened.
    original: Option<PathBuf>,
    database: Option<Database>,
    /// The lock outlives each `database`, so that no other process gets in while the store is reopened.
    lock: Option<DirectoryLock>,
    /// `None` until the store has been opened.
    marker: Option<Marker>,
    checked: Instant,
    /// The files were removed or replaced. What is there now may be half a restore, and is never opened.
    has_lost_files: bool,
}

impl Owner {
    /// It opens the store at the first call, and with `create` may make a new one.
    pub fn new(directory: PathBuf, create: bool, cache: usize, original: Option<PathBuf>) -> Self {
        Self {
            directory,
            create,
            cache,
            original,
            database: None,
            lock: None,
            marker: None,
            checked: Instant::now(),
            has_lost_files: false,
        }
    }

    /// Serves calls until there is no caller.
    pub fn run(mut self, mut queue: mpsc::Receiver<QueuedCall>) {
        let mut calls = Vec::new();
        while queue.blocking_recv_many(&mut calls, CALLS_PER_COMMIT) > 0 {
            let mut answers = Vec::with_capacity(calls.len());
            let committed = self.commit(&mut calls, &mut answers);
            let outcome = committed.as_ref().map(drop).map_err(Error::clone);
            // Calls are left only if the store didn't open.
            if let Err(error) = &outcome {
                answers.extend(calls.drain(..).map(|call| call(Err(error.clone()))));
            }
            for answer in answers {
                answer(outcome.clone());
            }
            // After a failure sled serves values that are not on disk, so the next call reopens it.
            if let Ok(mut database) = committed
                && database.catch_up().is_ok()
            {
                self.database = Some(database);
            } else {
                self.database = None;
            }
        }
        // If this fails, the next start reads the log, as after a crash.
        if self.check_files().is_ok()
            && let Some(mut database) = self.database.take()
        {
            drop(database.close_log());
        }
    }

    fn commit(
        &mut self,
        calls: &mut Vec<QueuedCall>,
        answers: &mut Vec<AfterCommit>,
    ) -> Result<Database> {
        if self.database.is_none() || self.checked.elapsed() >= CHECK_EVERY {
            self.check_files()?;
        }
        let mut database = match self.database.take() {
            Some(database) => database,
            None => self.open()?,
        };
        let marker = self.marker.as_mut().expect("opening has found it");
        let mut closes_log = false;
        database.transact(|transaction| {
            answers.extend(calls.drain(..).map(|call| call(Ok((transaction, marker)))));
            closes_log = transaction.closes_log;
            Ok(())
        })?;
        if self.original.is_none() {
            marker.follow(&self.directory, database.ledger()).map_err(Error::down)?;
        }
        if closes_log {
            database.close_log()?;
        }
        Ok(database)
    }

    fn open(&mut self) -> Result<Database> {
        let lock = match &mut self.lock {
            Some(lock) => lock,
            empty => empty.insert(DirectoryLock::take(&self.directory, self.create)?),
        };
        let (database, marker) = match &self.original {
            Some(original) => copy::open(original, lock, Busy::GoesOn)?,
            None => open_in_place(lock, self.create, self.cache)?,
        };
        self.marker = Some(marker);
        // A directory that empties later was lost, and is not new.
        self.create = false;
        Ok(database)
    }

    /// Fails for good once the directory, or a file in it, is not the one that was opened.
    fn check_files(&mut self) -> Result<()> {
        if !self.has_lost_files && self.original.is_none() {
            self.has_lost_files = !self.has_its_files().map_err(Error::down)?;
            self.checked = Instant::now();
        }
        if self.has_lost_files {
            self.database = None;
            return Err(Error::Unusable(
                "its files were removed or replaced while it was open; put the whole store in its \
                 place, and restart nextid"
                    .into(),
            ));
        }
        Ok(())
    }

    fn has_its_files(&self) -> io::Result<bool> {
        let (Some(lock), Some(marker)) = (&self.lock, &self.marker) else { return Ok(true) };
        Ok(lock.is_in_place()?
            && Marker::find(&self.directory)? == *marker
            && self.database.as_ref().map_or(Ok(true), Database::is_in_place)?)
    }
}

fn open_in_place(lock: &DirectoryLock, create: bool, cache: usize) -> Result<(Database, Marker)> {
    let directory = &lock.directory;
    let found = Marker::find(directory).map_err(Error::down)?;
    let database = Database::open(lock, create, 0, cache)?;
    let marker = found.clone().beside(database.ledger());
    // Later commits would catch up with its name.
    if marker != found {
        marker::mark_as_copy(directory).map_err(Error::down)?;
    }
    Ok((database, marker))
}
