//! The way to one back end. It limits how many calls are in flight and how long each may take,
//! remembers whether the store has failed, and checks the store's header and this node's receipts.

use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::{ArcSwapOption, Guard};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};
use tracing::{error, info, warn};

use super::group::too_many_waiting;
use super::opening::{Opened, Opener};
use super::random::random_id;
use super::receipts::{Receipts, any_is_recent};
use super::{Access, Backend, COPY_ADVICE, Error, Fall, Header, Result, StoreSettings};
use crate::common::counter::Counter;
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
    pub failures: Counter,
    /// Whether this process has written a tag since it last renewed the stamp.
    pub has_written: AtomicBool,
    /// What the last successful check of the header found.
    opened: ArcSwapOption<Opened>,
    /// Why the store can't be used. While there is a fault, every call but `probe` fails at once.
    fault: watch::Sender<Option<Error>>,
    /// One for each call in flight. A call's timeout starts once it has a permit, so that a long
    /// queue is not taken for a slow store.
    permits: Semaphore,
    /// Counts the changes to the store's losses, and the receipts that have fallen.
    upsets: watch::Sender<u64>,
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
            failures: Counter::default(),
            has_written: AtomicBool::new(false),
            opened: ArcSwapOption::empty(),
            fault: watch::Sender::new(Some(Error::Down("it is not open yet".into()))),
            permits: Semaphore::new(concurrency),
            upsets: watch::Sender::new(0),
        })
    }

    /// The store as it was last seen, even during a fault. `None` until it has been reached.
    pub fn last_seen(&self) -> Guard<Option<Arc<Opened>>> {
        self.opened.load()
    }

    /// The store as it was last seen, or the fault if there is one.
    pub fn opened(&self) -> Result<Arc<Opened>> {
        self.fault().map_or_else(|| Ok(self.opened.load_full().expect("no fault, so open")), Err)
    }

    /// Why the store can't be used at the moment.
    pub fn fault(&self) -> Option<Error> {
        self.fault.borrow().clone()
    }

    /// Waits until the store has a fault.
    pub async fn faulted(&self) {
        // The sender lives as long as `self`, so this can't fail.
        let _ = self.fault.subscribe().wait_for(Option::is_some).await;
    }

    /// Subscribes to a count that rises whenever a loss, a skip or a fallen receipt is noticed.
    pub fn upsets(&self) -> watch::Receiver<u64> {
        self.upsets.subscribe()
    }

    /// Opens the store or checks it again, even during a fault, which success ends. Returns the
    /// latest revision.
    pub async fn probe(&self) -> Result<u64> {
        let limit =
            if self.settings.is_shared() { self.settings.timeout * 2 } else { BULK_TIMEOUT };
        let revision = self.timed(limit, self.check_header()).await?;
        if self.fault.send_if_modified(|fault| fault.take().is_some()) && self.failures.get() > 0 {
            info!(target: JOURNAL, store = self.name(), "the store is back");
        }
        Ok(revision)
    }

    /// Renews this node's receipts and sweeps those of dead nodes, if that is due.
    pub async fn tend_receipts(&self) -> Result<()> {
        let now_ms = self.receipt_time_ms(&*self.opened()?);
        if !self.settings.is_shared() || !self.receipts.need_tending(now_ms) {
            return Ok(());
        }
        self.call(self.settings.timeout * 2, self.receipts.tend(&*self.backend, now_ms)).await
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
        self.has_written.fetch_or(renewed != Ok(true), Relaxed);
        renewed.map(drop)
    }

    /// Whether some node has renewed a receipt so lately that it may still be running.
    pub async fn has_running_nodes(&self) -> Result<bool> {
        let now_ms = self.receipt_time_ms(&*self.opened()?);
        self.call(self.settings.timeout, any_is_recent(&*self.backend, now_ms)).await
    }

    /// Deletes this node's receipts, once it has stopped issuing.
    pub async fn delete_receipts(&self) -> Result<()> {
        self.call(self.settings.timeout, self.receipts.delete(&*self.backend)).await
    }

    /// Waits for a permit or a lock, up to the queue timeout. Running out of time fails this call
    /// but sets no fault, since a long queue is not the store's failure.
    pub async fn queue<T>(&self, turn: impl Future<Output = T>) -> Result<T> {
        timeout(self.settings.queue_timeout(), turn).await.map_err(|_| too_many_waiting())
    }

    /// Reads the header and the receipts again after a swap has lost. The header, the server or a
    /// receipt may be what changed, and then every retry would lose until this node has seen that.
    pub async fn check_after_lost_swap(&self) -> Result<()> {
        self.call(self.settings.timeout, self.check_header()).await.map(drop)
    }

    /// Runs a call to the back end once it has a permit, and gives it `limit` to finish. It fails
    /// at once during a fault. A timeout, or any error but [`Error::Rejected`], becomes the fault.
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
            // Whoever opens the store reports a failure of the very first call.
            let is_first = self.failures.add(1) == 1 && self.opened.load().is_none();
            // A store that was down may come back as one that is refused.
            let old = self.fault.send_replace(Some(error.clone()));
            let is_news = old.is_none_or(|old| discriminant(&old) != discriminant(error));
            if is_news && !is_first {
                warn!(
                    target: JOURNAL,
                    store = self.name(),
                    "the store failed; tags go on from their reserve: {error}"
                );
            }
        }
        result
    }

    /// Reads and checks the header and this node's receipts, and announces a failover or a loss.
    /// Returns the latest revision.
    async fn check_header(&self) -> Result<u64> {
        let known = self.opened.load_full();
        let known = known.as_ref().map(|known| &known.header);
        let (backend, settings, store) = (&*self.backend, &self.settings, self.name());
        let opener = Opener { backend, settings, access: self.access, clock: &*self.clock };
        let opened = opener.open(known).await?;
        let fall = self.receipts.check(backend).await?;
        match fall {
            Some(Fall::Rewound) => {
                error!(target: JOURNAL, store, "the store has lost commits of this node")
            }
            Some(Fall::Swept) => {
                warn!(target: JOURNAL, store, "this node was away for long; it drops its reserves")
            }
            None => {}
        }
        let term = |header: &Header| header.primary.as_ref().map(|primary| primary.term);
        let failed_over = known.is_some_and(|known| term(known) < term(&opened.header));
        if failed_over {
            warn!(target: JOURNAL, store, server = opened.server, "the store has a new primary");
        }
        let has_new_losses = known.is_some_and(|known| known.losses != opened.header.losses);
        if let Some(open) = opened.header.losses.first_open()
            && known.is_none_or(|known| known.losses.first_open().is_none())
        {
            let doubt = open.doubt();
            error!(target: JOURNAL, store, "the store is in doubt: it {doubt}; {COPY_ADVICE}");
        }
        let revision = opened.revision;
        self.opened.store(Some(opened.into()));
        if has_new_losses || fall.is_some() {
            self.upsets.send_modify(|count| *count += 1);
        }
        Ok(revision)
    }

    fn name(&self) -> &str {
        &self.settings.name
    }
}
