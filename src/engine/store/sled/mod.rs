//! The back end on local disk. Sled 0.34.7 is pinned, and is not trusted alone:
//!
//! | Its fault | The answer | Module |
//! |---|---|---|
//! | `flush` doesn't call fsync | Its log is synced through a handle of our own, and its directories at each open | `disk` |
//! | It takes a bad checksum for the end of its log, and opens with older values | Each commit writes a ledger, with its number and a digest of all records, to sled and then to the witness. At open, sled must match the digest and must not be behind the witness. | `records`, `witness` |
//! | A kill during start-up can leave a file that blocks every later start | The directory is locked, and such files are deleted | `files`, `disk` |
//! | Losing the end of its file loses the root of its tree, and so every key | Each definition has a label and a checksum, by which a repair finds it in the raw file | `search`, `salvage` |
//! | Concurrent flushes hang | One thread owns it, and commits all waiting calls together | `owner` |
//! | After a failed flush it serves values that are not on disk | After any error, it is reopened and checked | `owner` |
//!
//! `database` puts a write-ahead log and a cache in front of it, for strict tags and members.

mod backup;
mod cache;
mod chunks;
mod copy;
mod database;
mod disk;
mod file_system;
mod files;
mod mark_list;
mod marker;
mod owner;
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
pub use backup::back_up;
pub(super) use files::check_none_is_nested;
use marker::Marker;
pub(super) use owner::CALLS_PER_COMMIT;
use owner::{Owner, QueuedCall};
use parking_lot::Mutex;
pub use salvage::Salvage;
use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot};
use transaction::Transaction;

use super::add::{Add, Found, OwnedAdds, revisions};
use super::backend::{BatchLimits, DefinitionSwap, Fence, Head, MarkSwap, ReceiptStep};
use super::place::cannot_see_restores;
use super::{Backend, Error, Place, Record, Result};

/// The most counters in one batch of adds. A refill that comes just after it waits for that commit.
const ADDS_PER_COMMIT: usize = 4096;

/// Disconnects when the thread has closed the files.
type Ended = std::sync::mpsc::Receiver<()>;

/// How long dropping the back end waits for its thread, which only a hanging disk delays.
const CLOSE_WITHIN: Duration = Duration::from_secs(5);

/// The sled back end: a handle on the thread that owns the files.
pub(super) struct Sled {
    directory: PathBuf,
    running: Option<(mpsc::Sender<QueuedCall>, Mutex<Ended>)>,
    /// The directory of the copy that is read in the store's place. Dropping it deletes the copy.
    _copy: Option<TempDir>,
}

/// One tag's part in a batch of swaps, which can be sent to the thread.
struct TagChange<C> {
    tag: String,
    revision: u64,
    change: C,
}

impl Sled {
    /// Starts the thread. It opens the store at the first call, and with `create` may make a new
    /// one. `cache` is the most memory for marks, in bytes.
    pub fn start(directory: PathBuf, create: bool, cache: usize) -> Result<Self> {
        Self::spawn(Owner::new(directory.clone(), create, cache, None), directory, None)
    }

    /// Starts the thread on a temporary copy of the store in `original`, which stays as it is.
    pub fn start_on_copy(original: PathBuf) -> Result<Self> {
        let copy = copy::temporary_directory()?;
        let owner = Owner::new(copy.path().into(), false, cache::OF_TOOLS, Some(original));
        Self::spawn(owner, copy.path().into(), Some(copy))
    }

    fn spawn(owner: Owner, directory: PathBuf, copy: Option<TempDir>) -> Result<Self> {
        let (calls, queue) = mpsc::channel(CALLS_PER_COMMIT);
        let thread = std::thread::Builder::new().name("sled-owner".into());
        let (running, ended) = std::sync::mpsc::channel();
        let run = move || {
            let _running = running;
            owner.run(queue);
        };
        thread.spawn(run).map_err(Error::down)?;
        Ok(Self { directory, running: Some((calls, ended.into())), _copy: copy })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_with_marker(|transaction, _| work(transaction)).await
    }

    async fn run_with_marker<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>, &mut Marker) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let call: QueuedCall = Box::new(|opened| {
            let result = opened.and_then(|(transaction, marker)| work(transaction, marker));
            Box::new(|committed| drop(answer.send(committed.and(result))))
        });
        let stopped = || Error::Unusable("its thread has stopped; restart nextid".into());
        let (calls, _) = self.running.as_ref().ok_or_else(stopped)?;
        calls.send(call).await.map_err(|_| stopped())?;
        answered.await.map_err(|_| stopped())?
    }

    /// Makes each change whose fence holds. Returns whether each has won.
    async fn fenced<C>(&self, at: Fence<'_>, changes: Vec<TagChange<C>>) -> Result<Vec<bool>>
    where
        C: FnOnce(&mut Transaction<'_>, &str) -> Result<bool> + Send + 'static,
    {
        let header = at.header.to_owned();
        self.run(move |t| {
            let mut won = Vec::with_capacity(changes.len());
            for TagChange { tag, revision, change } in changes {
                won.push(t.fence_holds(&header, &tag, revision)? && change(t, &tag)?);
            }
            Ok(won)
        })
        .await
    }
}

#[async_trait]
impl Backend for Sled {
    async fn head(&self) -> Result<Head> {
        self.run_with_marker(|t, marker| Ok(Head { place: marker.place(t.before), ..t.head() }))
            .await
    }

    async fn swap_header(
        &self,
        old: Option<&str>,
        new: &str,
        _server: Option<&str>,
    ) -> Result<bool> {
        let (old, new) = (old.map(str::to_owned), new.to_owned());
        self.run(move |t| Ok(t.swap_header(old.as_deref(), new))).await
    }

    async fn stamp(&self, _found: &Place, now_ms: u64) -> Result<()> {
        let directory = self.directory.clone();
        self.run_with_marker(move |t, marker| {
            t.ledger.written_ms.get_or_insert(now_ms);
            marker.make(&directory, t.before).map_err(Error::down)
        })
        .await
    }

    /// The time is kept in the ledger, since a copy may lack the marker.
    async fn renew_stamp(&self, _found: &Place, now_ms: u64) -> Result<bool> {
        self.run(move |t| {
            t.ledger.written_ms = Some(now_ms);
            Ok(true)
        })
        .await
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
        let mut changes = Vec::with_capacity(swaps.len());
        for &MarkSwap { tag, revision, slot, old, new } in swaps {
            let change = move |t: &mut Transaction<'_>, tag: &str| t.swap_mark(tag, slot, old, new);
            changes.push(TagChange { tag: tag.into(), revision, change });
        }
        self.fenced(at, changes).await
    }

    async fn swap_definitions(
        &self,
        at: Fence<'_>,
        swaps: &[DefinitionSwap<'_>],
    ) -> Result<Vec<bool>> {
        let mut changes = Vec::with_capacity(swaps.len());
        for &DefinitionSwap { tag, revision, new, shifted } in swaps {
            let new = new.to_owned();
            let change = move |t: &mut Transaction<'_>, tag: &str| {
                t.define(tag, &new, shifted)?;
                Ok(true)
            };
            changes.push(TagChange { tag: tag.into(), revision, change });
        }
        self.fenced(at, changes).await
    }

    async fn add(
        &self,
        at: Fence<'_>,
        adds: &[Add<'_>],
        _receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Option<Vec<Found>>> {
        let header = at.header.to_owned();
        let adds = OwnedAdds::of(adds);
        self.run(move |t| {
            let adds = adds.get();
            for (tag, revision) in revisions(&adds) {
                if !t.fence_holds(&header, tag, revision)? {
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

    async fn count_members(&self) -> Result<u64> {
        self.run(|t| Ok(t.member_count())).await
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

    async fn warnings(&self) -> Result<Vec<String>> {
        let marker = self.run_with_marker(|_, marker| Ok(marker.clone())).await?;
        if let Marker::One { born: None, .. } = marker {
            let cause = "its file system doesn't say when a file was made";
            return Ok(vec![cannot_see_restores(cause)]);
        }
        Ok(Vec::new())
    }
}

impl Drop for Sled {
    /// Waits for the files to be closed and unlocked.
    fn drop(&mut self) {
        if let Some((calls, ended)) = self.running.take() {
            drop(calls);
            let _ = ended.into_inner().recv_timeout(CLOSE_WITHIN);
        }
    }
}
