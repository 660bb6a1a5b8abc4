//! The back end on local disk. Concurrent flushes make sled hang, so one thread owns it. That
//! thread takes all the calls that are waiting, and commits them together.

mod chunks;
mod copy;
mod database;
mod disk;
mod files;
mod recent;
mod records;
mod salvage;
mod search;
#[cfg(test)]
mod tests;
mod transaction;
mod wal;
mod witness;

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use database::Database;
use files::DirectoryLock;
use parking_lot::Mutex;
pub use salvage::Salvage;
use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot};
use transaction::Transaction;

use super::add::{Add, Found, OwnedAdd, revisions};
use super::backend::{BatchLimits, DefinitionSwap, Fence, Head, MarkSwap, ReceiptStep};
use super::{Backend, Error, Record, Result};

/// The most calls in one commit.
pub(super) const CALLS_PER_COMMIT: usize = 512;

/// The most counters in one batch of adds. A refill that comes just after it waits for that commit.
const ADDS_PER_COMMIT: usize = 1024;

/// One call's work, which runs in a transaction. It returns the [`Answer`] to run afterwards.
type Job = Box<dyn FnOnce(Result<&mut Transaction<'_>>) -> Answer + Send>;
/// Replies to a caller once the transaction has committed or failed.
type Answer = Box<dyn FnOnce(Result<()>)>;

/// Disconnects when the thread has closed the files.
type Ended = std::sync::mpsc::Receiver<()>;

/// How long dropping the back end waits for its thread, which only a hanging disk delays.
const CLOSE_WITHIN: Duration = Duration::from_secs(5);

/// The sled back end: a handle on the thread that owns the files.
pub(super) struct Sled {
    running: Option<(mpsc::Sender<Job>, Mutex<Ended>)>,
    /// The directory of the copy that is read in the store's place. Dropping it deletes the copy.
    _copy: Option<TempDir>,
}

impl Sled {
    /// Starts the thread. It opens the store at the first call, and with `create` may make a new
    /// one.
    pub fn start(directory: PathBuf, create: bool) -> Result<Self> {
        Self::spawn(
            SledThread { directory, create, original: None, database: None, lock: None },
            None,
        )
    }

    /// Starts the thread on a temporary copy of the store in `original`, which stays as it is.
    pub fn start_on_copy(original: PathBuf) -> Result<Self> {
        let (copy, original) = (copy::temporary_directory()?, Some(original));
        let directory = copy.path().into();
        let owner = SledThread { directory, create: false, original, database: None, lock: None };
        Self::spawn(owner, Some(copy))
    }

    fn spawn(owner: SledThread, copy: Option<TempDir>) -> Result<Self> {
        let (jobs, queue) = mpsc::channel(CALLS_PER_COMMIT);
        let thread = std::thread::Builder::new().name("sled-owner".into());
        let (running, ended) = std::sync::mpsc::channel();
        let run = move || {
            let _running = running;
            owner.run(queue);
        };
        thread.spawn(run).map_err(Error::down)?;
        Ok(Self { running: Some((jobs, ended.into())), _copy: copy })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let job: Job = Box::new(|transaction| {
            let result = transaction.and_then(work);
            Box::new(|committed| drop(answer.send(committed.and(result))))
        });
        let stopped = || Error::Unusable("its thread has stopped; restart nextid".into());
        let (jobs, _) = self.running.as_ref().ok_or_else(stopped)?;
        jobs.send(job).await.map_err(|_| stopped())?;
        answered.await.map_err(|_| stopped())?
    }

    /// Runs `swap` for each tag whose fence holds. An item is a tag, its revision and its change.
    async fn fenced<C: Send + 'static>(
        &self,
        at: Fence<'_>,
        items: Vec<(String, u64, C)>,
        swap: fn(&mut Transaction<'_>, &str, C) -> Result<bool>,
    ) -> Result<Vec<bool>> {
        let header = at.header.to_owned();
        self.run(move |t| {
            let each = |(tag, revision, change): (String, _, _)| {
                Ok(t.holds(&header, &tag, revision)? && swap(t, &tag, change)?)
            };
            items.into_iter().map(each).collect()
        })
        .await
    }
}

#[async_trait]
impl Backend for Sled {
    async fn head(&self) -> Result<Head> {
        self.run(|t| Ok(t.head())).await
    }

    async fn swap_header(&self, old: Option<&str>, new: &str) -> Result<bool> {
        let (old, new) = (old.map(str::to_owned), new.to_owned());
        self.run(move |t| Ok(t.swap_header(old.as_deref(), new))).await
    }

    /// Calls share a commit anyway, so a batch forms only when more than [`CALLS_PER_COMMIT`] wait.
    fn batch_limits(&self) -> BatchLimits {
        BatchLimits { loads: 16, swaps: 16, adds: ADDS_PER_COMMIT }
    }

    async fn load(&self, tags: &[&str]) -> Result<Vec<Record>> {
        let tags: Vec<_> = tags.iter().map(|tag| tag.to_string()).collect();
        self.run(move |t| tags.iter().map(|tag| t.load(tag)).collect()).await
    }

    async fn swap_marks(
        &self,
        at: Fence<'_>,
        swaps: &[MarkSwap<'_>],
        _receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Vec<bool>> {
        let items =
            swaps.iter().map(|s| (s.tag.into(), s.revision, (s.slot, s.old, s.new))).collect();
        self.fenced(at, items, |t, tag, (slot, old, new)| t.swap_mark(tag, slot, old, new)).await
    }

    async fn swap_definitions(
        &self,
        at: Fence<'_>,
        swaps: &[DefinitionSwap<'_>],
    ) -> Result<Vec<bool>> {
        let items = swaps
            .iter()
            .map(|s| (s.tag.into(), s.revision, (s.new.to_owned(), s.shifted)))
            .collect();
        self.fenced(at, items, |t, tag, (new, shifted)| t.define(tag, &new, shifted).map(|()| true))
            .await
    }

    async fn add(
        &self,
        at: Fence<'_>,
        adds: &[Add<'_>],
        _receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Option<Vec<Found>>> {
        let (header, adds): (_, Vec<_>) =
            (at.header.to_owned(), adds.iter().map(OwnedAdd::of).collect());
        self.run(move |t| {
            let adds: Vec<_> = adds.iter().map(OwnedAdd::get).collect();
            for (tag, revision) in revisions(&adds) {
                if !t.holds(&header, tag, revision)? {
                    return Ok(None);
                }
            }
            t.add(&adds).map(Some)
        })
        .await
    }

    async fn members(&self, family: &str, from: &str, most: usize) -> Result<Vec<(String, u64)>> {
        let (family, from) = (family.to_owned(), from.to_owned());
        self.run(move |t| t.members(&family, &from, most)).await
    }

    async fn prepare_to_stop(&self) -> Result<()> {
        self.run(|t| {
            t.closes_log = true;
            Ok(())
        })
        .await
    }

    async fn changes(&self, since: u64) -> Result<Vec<(String, String)>> {
        self.run(move |t| t.changes(since)).await
    }

    async fn list(&self, after: Option<&str>, most: usize) -> Result<Vec<(String, String)>> {
        let after = after.map(str::to_owned);
        self.run(move |t| t.list(after.as_deref(), most)).await
    }
}

impl Drop for Sled {
    /// Waits for the files to be closed and unlocked.
    fn drop(&mut self) {
        if let Some((jobs, ended)) = self.running.take() {
            drop(jobs);
            let _ = ended.into_inner().recv_timeout(CLOSE_WITHIN);
        }
    }
}

/// The state of the thread that owns sled.
struct SledThread {
    directory: PathBuf,
    create: bool,
    /// The store that `directory` gets a copy of, each time that it is opened.
    original: Option<PathBuf>,
    database: Option<Database>,
    /// The lock outlives each `database`, so that no other process gets in while the store is reopened.
    lock: Option<DirectoryLock>,
}

impl SledThread {
    fn run(mut self, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        while queue.blocking_recv_many(&mut jobs, CALLS_PER_COMMIT) > 0 {
            let mut answers = Vec::with_capacity(jobs.len());
            let committed = self.open().and_then(|mut database| {
                let mut closes_log = false;
                database.transact(|transaction| {
                    answers.extend(jobs.drain(..).map(|job| job(Ok(transaction))));
                    closes_log = transaction.closes_log;
                    Ok(())
                })?;
                if closes_log {
                    database.close_log()?;
                }
                Ok(database)
            });
            let outcome = committed.as_ref().map(drop).map_err(Error::clone);
            // Jobs are left only if the store didn't open.
            if let Err(error) = &outcome {
                answers.extend(jobs.drain(..).map(|job| job(Err(error.clone()))));
            }
            answers.into_iter().for_each(|answer| answer(outcome.clone()));
            // After a failure sled serves values that are not on disk, so the next call reopens it.
            self.database = committed.and_then(|mut it| it.catch_up().map(|()| it)).ok();
        }
        // If this fails, the next start reads the log, as after a crash.
        drop(self.database.take().map(|mut database| database.close_log()));
    }

    fn open(&mut self) -> Result<Database> {
        if let Some(database) = self.database.take().filter(|it| !it.disk.needs_larger_cache()) {
            return Ok(database);
        }
        let lock = match &mut self.lock {
            Some(lock) => lock,
            empty => empty.insert(DirectoryLock::take(&self.directory, self.create)?),
        };
        let database = match &self.original {
            Some(original) => copy::open(original, lock)?,
            None => Database::open(lock, self.create, 0)?,
        };
        // A directory that empties later was lost, and is not new.
        self.create = false;
        Ok(database)
    }
}
