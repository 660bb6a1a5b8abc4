//! The way to one back end. It limits how many calls are in flight and how long each may take,
//! remembers whether the store has failed, and checks the store's header and this node's receipts.

use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::{ArcSwapOption, Guard};
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::group::too_many_waiting;
use super::loaded::Basis;
use super::news::{self, LoggedDoubt};
use super::opening::{Opened, Opener};
use super::random::random_id;
use super::roster::receipts::{ReceiptReading, ReceiptVerdict, Receipts};
use super::{ATTEMPTS, Access, Backend, Error, Header, Loss, Result, StoreSettings};
use crate::common::statistic::Statistic;
use crate::engine::clock::Clock;
use crate::engine::journal::JOURNAL;

/// The timeout for work that is slow even on a healthy store, such as opening sled or listing a
/// million tags.
pub(super) const BULK_TIMEOUT: Duration = Duration::from_secs(120);

/// A back end, and what this process knows of its state.
pub(super) struct Link {
    /// The database itself. Run each call to it through [`Link::call`].
    pub backend: Box<dyn Backend>,
    pub settings: StoreSettings,
    pub access: Access,
    pub clock: Arc<dyn Clock>,
    pub receipts: Receipts,
    pub latency_seconds: Histogram,
    pub failures: Statistic,
    /// Whether this process has written a tag since it last renewed the stamp.
    pub has_written: AtomicBool,
    /// What the last successful check of the header found.
    opened: ArcSwapOption<Opened>,
    /// Held while `opened` and the receipts change together.
    accepting: Mutex<LoggedDoubt>,
    /// Why the store can't be used. While there is a fault, every call but `probe` fails at once.
    fault: watch::Sender<Option<Error>>,
    /// One for each call in flight. A call's timeout starts once it has a permit, so that a long
    /// queue is not taken for a slow store.
    permits: Semaphore,
    /// Counts the changes to the store's losses, and the resets of the receipts.
    loss_events: watch::Sender<u64>,
}

impl Link {
    /// Makes a link that allows `concurrency` calls in flight. It has a fault until the first
    /// [`Link::probe`] succeeds.
    pub fn new(
        settings: StoreSettings,
        backend: Box<dyn Backend>,
        concurrency: usize,
        clock: Arc<dyn Clock>,
    ) -> Result<Self> {
        Ok(Self {
            backend,
            settings,
            access: Access::Serve,
            clock,
            receipts: Receipts::new(&random_id()?),
            latency_seconds: Histogram::new(exponential_buckets(0.000_125, 4.0, 9)),
            failures: Statistic::default(),
            has_written: AtomicBool::new(false),
            opened: ArcSwapOption::empty(),
            accepting: Mutex::default(),
            fault: watch::Sender::new(Some(Error::Down("it is not open yet".into()))),
            permits: Semaphore::new(concurrency),
            loss_events: watch::Sender::new(0),
        })
    }

    /// The store as it was last seen, even during a fault. `None` until it has been reached.
    pub fn last_seen(&self) -> Guard<Option<Arc<Opened>>> {
        self.opened.load()
    }

    /// The store as it was last seen, or the fault if there is one.
    pub fn opened(&self) -> Result<Arc<Opened>> {
        match self.fault() {
            Some(fault) => Err(fault),
            None => Ok(self.opened.load_full().expect("no fault, so open")),
        }
    }

    /// What a write that is planned now takes for granted, or the fault if there is one.
    pub fn basis(&self) -> Result<Basis> {
        let _accepting = self.accepting.lock();
        Ok(Basis { opened: self.opened()?, resets: self.receipts.resets() })
    }

    pub fn fault(&self) -> Option<Error> {
        self.fault.borrow().clone()
    }

    pub async fn faulted(&self) {
        // The sender lives as long as `self`, so this can't fail.
        let _ = self.fault.subscribe().wait_for(Option::is_some).await;
    }

    pub fn loss_events(&self) -> watch::Receiver<u64> {
        self.loss_events.subscribe()
    }

    /// Opens the store or checks it again, even during a fault, which success ends. Returns the
    /// latest revision.
    pub async fn probe(&self) -> Result<u64> {
        let limit =
            if self.settings.is_shared() { self.settings.timeout * 2 } else { BULK_TIMEOUT };
        let revision = self.timed(limit, self.check_header()).await?;
        let had_fault = self.fault.send_if_modified(|fault| fault.take().is_some());
        if had_fault && self.failures.get() > 0 {
            info!(target: JOURNAL, store = self.name(), "the store is back");
        }
        Ok(revision)
    }

    /// Replaces the header that was `opened`. Returns `false` if another writer came first.
    pub async fn swap_header(&self, opened: &Opened, new: &Header) -> Result<bool> {
        let new = new.encode();
        let swap = self.backend.swap_header(Some(&opened.text), &new, opened.server.as_deref());
        self.call(self.settings.timeout, swap).await
    }

    /// Applies `change` to the header and writes the result, if that differs. If another writer comes
    /// first, `change` is applied again to that writer's header.
    pub async fn change_header(&self, change: impl Fn(&mut Header)) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let old = self.opened()?;
            let mut header = old.header.clone();
            change(&mut header);
            if header == old.header {
                return Ok(());
            }
            let has_won = self.swap_header(&old, &header).await?;
            self.recheck().await?;
            if has_won {
                return Ok(());
            }
        }
        Err(header_is_contended())
    }

    /// Notes the time in the stamp, if this process has written since it last did. The header must just
    /// have been checked.
    pub async fn renew_stamp(&self) -> Result<()> {
        let opened = self.opened()?;
        if !self.has_written.swap(false, Relaxed) {
            return Ok(());
        }
        let renew = self.backend.renew_stamp(&opened.place, opened.now_ms(&*self.clock));
        let renewed = self.call(self.settings.timeout, renew).await;
        if renewed != Ok(true) {
            self.has_written.store(true, Relaxed);
        }
        renewed.map(drop)
    }

    /// Waits for a permit or a lock, up to the queue timeout. Running out of time fails this call
    /// but sets no fault, since a long queue is not the store's failure.
    pub async fn queue<T>(&self, turn: impl Future<Output = T>) -> Result<T> {
        timeout(self.settings.queue_timeout(), turn).await.map_err(|_| too_many_waiting())
    }

    /// Reads the header and the receipts again. Each lost swap calls for this: the header, the server
    /// or a receipt may be what changed, and then every retry would lose until this node has seen that.
    pub async fn recheck(&self) -> Result<()> {
        // Boxed, since every write may come here, and would otherwise be kilobytes larger.
        self.call(self.settings.timeout, Box::pin(self.check_header())).await.map(drop)
    }

    /// Runs a call to the back end once it has a permit, and gives it `limit` to finish. It fails
    /// at once during a fault. A timeout, or an error of the store as a whole, becomes the fault.
    pub async fn call<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.opened()?;
        let _permit = self.queue(self.permits.acquire()).await?;
        self.opened()?;
        let started = Instant::now();
        let result = self.timed(limit, call).await;
        self.latency_seconds.observe(started.elapsed().as_secs_f64());
        result
    }

    /// The time that dates a receipt. It is the store's, which all nodes share, or this node's if
    /// the store doesn't tell its own.
    pub fn receipt_time_ms(&self, opened: &Opened) -> u64 {
        opened.store_time_ms(&*self.clock).unwrap_or_else(|| self.clock.unix_ms())
    }

    /// Runs a call with a timeout, and records a failure as the fault.
    async fn timed<T>(&self, limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
        let result = timeout(limit, call).await;
        let result = result.unwrap_or_else(|_| Err(Error::Down(format!("no answer in {limit:?}"))));
        if let Err(error @ (Error::Down(_) | Error::Unusable(_))) = &result {
            self.set_fault(error);
        }
        result
    }

    fn set_fault(&self, error: &Error) {
        let is_first_call = self.failures.add(1) == 1 && self.opened.load().is_none();
        let old = self.fault.send_replace(Some(error.clone()));
        // Whoever opens the store reports a failure of the very first call.
        if is_first_call {
            return;
        }
        // A store that was down may come back as one that is refused.
        if old.as_ref().is_none_or(|old| discriminant(old) != discriminant(error)) {
            warn!(
                target: JOURNAL,
                store = self.name(),
                "the store failed; tags go on from their reserve: {error}"
            );
        } else if old.as_ref() != Some(error) {
            warn!(store = self.name(), "the store still fails, for another reason: {error}");
        }
    }

    /// Reads and checks the header and this node's receipts. Returns the latest revision.
    async fn check_header(&self) -> Result<u64> {
        let backend = &*self.backend;
        let opener =
            Opener { backend, settings: &self.settings, access: self.access, clock: &*self.clock };
        for _ in 0..ATTEMPTS {
            let last_seen = self.opened.load_full();
            let known = last_seen.as_ref().map(|known| &known.header);
            let mut opened = opener.open(known, |_| false).await?;
            let reading = self.receipts.read(backend).await?;
            if reading.has_fallen() || !new_losses(known, &opened.header).is_empty() {
                // The receipts count only if the same primary answers before and after them.
                let has_lost_commits = |header: &Header| {
                    reading.has_fallen()
                        && self.receipts.is_current(&reading)
                        && !self.is_struck_off(&reading, known, header)
                };
                let latest_before_ms = opened.header.losses.latest_ms();
                opened = opener.open(known, has_lost_commits).await?;
                if opened.header.losses.latest_ms() != latest_before_ms {
                    continue;
                }
            }
            let revision = opened.revision;
            if self.accept(last_seen.as_deref(), opened, &reading) {
                return Ok(revision);
            }
        }
        Err(Error::Down("its header keeps changing".into()))
    }

    /// Takes what was read for the store's present state. Returns `false` if it must be read again, because
    /// another task has learnt something else since this process `knew`.
    fn accept(&self, knew: Option<&Opened>, opened: Opened, reading: &ReceiptReading) -> bool {
        let mut logged = self.accepting.lock();
        let present = self.opened.load_full();
        let text = present.as_ref().map(|present| &present.text);
        if text != knew.map(|knew| &knew.text) && text != Some(&opened.text) {
            return false;
        }
        let known = present.as_ref().map(|present| &present.header);
        let header = &opened.header;
        let verdict = self.judge(reading, known, header);
        if !self.receipts.apply(reading, verdict) {
            return false;
        }
        if known.is_some_and(|known| header.losses.since(&known.losses).any(|loss| loss.is_late)) {
            self.receipts.distrust_reserves();
        }
        if self.receipts.entry_id().is_some_and(|id| header.losses.has_struck_off(&id)) {
            self.receipts.give_up_entry();
        }
        if !header.losses.has_open_roll_call() {
            self.receipts.with_log(|log| log.is_too_short = false);
        }
        news::log_changes(self.name(), known, &opened, reading, verdict);
        logged.update(self.name(), header, opened.now_ms(&*self.clock));
        let is_loss_event = !matches!(verdict, ReceiptVerdict::Intact)
            || known.is_some_and(|known| known.losses != header.losses);
        self.opened.store(Some(opened.into()));
        if is_loss_event {
            self.loss_events.send_modify(|count| *count += 1);
        }
        true
    }

    /// What the receipts say of this process's commits, given the losses that it has not `known`.
    fn judge(
        &self,
        reading: &ReceiptReading,
        known: Option<&Header>,
        header: &Header,
    ) -> ReceiptVerdict {
        if self.is_struck_off(reading, known, header) {
            return ReceiptVerdict::StruckOff;
        }
        let new_losses = new_losses(known, header);
        // Between two entries it has no receipts. It can put all its commits back, but deny no bound.
        let first = new_losses.iter().find(|loss| reading.had_entry() || loss.is_open());
        match first {
            Some(loss) => ReceiptVerdict::Loss { since_ms: loss.noticed_ms },
            None if !new_losses.is_empty() => ReceiptVerdict::StruckOff,
            // A header of an earlier format has no room for the loss.
            None if reading.has_fallen() => {
                ReceiptVerdict::Loss { since_ms: header.losses.latest_ms() + 1 }
            }
            None => ReceiptVerdict::Intact,
        }
    }

    /// Whether this process's entry is gone because it was struck off, and not because the store has lost
    /// it. A copy that had no roll call kept no list of those who could tell what it lost.
    fn is_struck_off(
        &self,
        reading: &ReceiptReading,
        known: Option<&Header>,
        header: &Header,
    ) -> bool {
        let (Some(renewed_ms), Some(known)) = (reading.missing_entry(), known) else {
            return false;
        };
        renewed_ms <= header.struck_off_ms
            && !self.receipts.number().is_some_and(|number| header.losses.lists_absent(&number))
            && header.losses.since(&known.losses).all(|loss| loss.roll_call.is_some())
    }

    fn name(&self) -> &str {
        &self.settings.name
    }
}

/// The losses in the header that this process did not know of.
fn new_losses<'a>(known: Option<&'a Header>, header: &'a Header) -> Vec<&'a Loss> {
    known.map_or(Vec::new(), |known| header.losses.since(&known.losses).collect())
}

/// The error for a write that has lost to a change of the header at each attempt.
pub(super) fn header_is_contended() -> Error {
    Error::Down("other processes keep changing its header; try again".into())
}

/// The error for a call whose answer has come after a reset, and so may be from the old primary.
pub(super) fn overtaken() -> Error {
    Error::Down("it has just failed over".into())
}
