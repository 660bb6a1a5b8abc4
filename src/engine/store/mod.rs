//! Durable marks and definitions. [`Store`] wraps any back end with timeouts and health, and alone
//! makes the [`Reservation`] that a generator needs before it may issue anything.
//!
//! The calls on one tag are in `tags`. Those that wait at the same time become one call to the back
//! end: `group` gathers them, and `batches` sends them.

mod backend;
mod batches;
#[cfg(test)]
mod contract;
#[cfg(feature = "etcd")]
mod etcd;
mod group;
mod header;
mod location;
#[cfg(test)]
pub mod memory;
#[cfg(feature = "mysql")]
mod mysql;
mod opening;
#[cfg(feature = "postgres")]
mod postgres;
mod receipts;
#[cfg(feature = "remote")]
mod remote;
mod settings;
pub mod sled;
mod tags;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
pub use backend::{Backend, Error, Marks, Record, Result, Slot};
use batches::Groups;
pub use header::{FORMAT, Header, Skips};
pub use location::Location;
pub use opening::{Access, empty};
use opening::{Opened, Opener};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use receipts::Receipts;
pub use receipts::{Loss, Receipt};
pub use settings::{DEFAULT_TIMEOUT, StoreSettings};
pub use tags::{LoadedTag, Reservation};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};
use tracing::{error, info, warn};

use crate::common::counter::Counter;
use crate::engine::clock::Clock;
use crate::engine::stripe::Stripe;

/// How often a lost swap is tried again. Each is another writer's win, so this many in a row is a
/// very busy tag.
pub const ATTEMPTS: usize = 200;

/// The most tags that one call of [`Store::list`] returns.
pub const PAGE: usize = 10_000;

/// Opening sled or listing a million tags is slow without being a fault.
const BULK_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Store {
    pub settings: StoreSettings,
    pub latency_seconds: Histogram,
    pub failures: Counter,
    failed_listings: Counter,
    backend: Box<dyn Backend>,
    opened: ArcSwapOption<Opened>,
    /// While there is a fault, every call but `probe` fails at once.
    fault: watch::Sender<Option<Error>>,
    /// Calls queue here, so that a long queue is not taken for a slow store.
    permits: Semaphore,
    groups: Groups,
    access: Access,
    clock: Arc<dyn Clock>,
    receipts: Receipts,
    /// Counts the failovers and the losses that this process has noticed.
    upsets: watch::Sender<u64>,
}

impl Store {
    /// Does no I/O: the first [`Store::probe`] opens the store.
    pub fn new(settings: StoreSettings, clock: Arc<dyn Clock>) -> Result<Self> {
        let backend = settings.location.backend(&settings)?;
        Self::with_backend(settings, backend, clock)
    }

    pub fn with_backend(
        settings: StoreSettings,
        backend: Box<dyn Backend>,
        clock: Arc<dyn Clock>,
    ) -> Result<Self> {
        Ok(Self {
            permits: Semaphore::new(settings.location.concurrency()),
            groups: Groups::new(&settings),
            settings,
            latency_seconds: Histogram::new(exponential_buckets(0.000_125, 4.0, 9)),
            failures: Counter::default(),
            failed_listings: Counter::default(),
            backend,
            opened: ArcSwapOption::empty(),
            fault: watch::Sender::new(Some(Error::Down("it is not open yet".into()))),
            access: Access::Serve,
            clock,
            receipts: Receipts::new(&random_id()?),
            upsets: watch::Sender::new(0),
        })
    }

    pub fn with_access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    pub fn is_shared(&self) -> bool {
        self.settings.location.directory().is_none()
    }

    /// `None` until the store has been reached.
    pub fn header(&self) -> Option<Header> {
        self.opened.load().as_ref().map(|opened| opened.header.clone())
    }

    /// `false` until the store has been reached.
    pub fn header_says(&self, test: impl FnOnce(&Header) -> bool) -> bool {
        self.opened.load().as_ref().is_some_and(|opened| test(&opened.header))
    }

    pub fn skips(&self) -> Skips {
        self.opened.load().as_ref().map(|opened| opened.header.skips).unwrap_or_default()
    }

    /// As recorded, or until the store has been reached, as configured.
    pub fn stripe(&self) -> Option<Stripe> {
        self.opened.load().as_ref().map(|opened| opened.header.stripe).or(self.settings.stripe)
    }

    pub fn fault(&self) -> Option<Error> {
        self.fault.borrow().clone()
    }

    pub async fn faulted(&self) {
        // The sender lives as long as `self`, so this can't fail.
        let _ = self.fault.subscribe().wait_for(Option::is_some).await;
    }

    /// Rises when a failover or a lost commit is noticed.
    pub fn upsets(&self) -> watch::Receiver<u64> {
        self.upsets.subscribe()
    }

    /// How far this node's clock is ahead of the store's, if that is too far to reserve time by it.
    pub fn clock_error(&self) -> Option<Duration> {
        self.opened.load().as_ref()?.clock_error(&*self.clock)
    }

    /// As [`LoadedTag::now_ms`].
    pub fn now_ms(&self) -> u64 {
        let opened = self.opened.load();
        opened.as_ref().map_or_else(|| self.clock.unix_ms(), |opened| opened.now_ms(&*self.clock))
    }

    /// Opens the store or checks it again, and ends a fault. Returns the latest revision.
    pub async fn probe(&self) -> Result<u64> {
        let limit = if self.is_shared() { self.settings.timeout * 2 } else { BULK_TIMEOUT };
        let first = self.opened.load().is_none();
        let revision = self.timed(limit, self.check_header()).await?;
        if self.fault.send_if_modified(|fault| fault.take().is_some()) && !first {
            info!(store = self.name(), "the store is back");
        }
        Ok(revision)
    }

    /// Whether the reservation with this receipt is known to be lost.
    pub fn loss_of(&self, receipt: Receipt) -> Option<Loss> {
        self.receipts.loss_of(receipt)
    }

    /// Renews and sweeps receipts when that is due.
    pub async fn tend_receipts(&self) -> Result<()> {
        let now_ms = self.receipt_time_ms(&*self.opened()?);
        if !self.is_shared() || !self.receipts.need_tending(now_ms) {
            return Ok(());
        }
        self.call(self.settings.timeout * 2, self.receipts.tend(&*self.backend, now_ms)).await
    }

    /// For a node that has stopped issuing.
    pub async fn delete_receipts(&self) -> Result<()> {
        self.call(self.settings.timeout, self.receipts.delete(&*self.backend)).await
    }

    pub async fn change_header(&self, change: impl Fn(&mut Header)) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let old = self.opened()?;
            let mut header = old.header.clone();
            change(&mut header);
            let new = header.encode();
            let swap = self.backend.swap_header(Some(&old.text), &new);
            if header == old.header || self.call(self.settings.timeout, swap).await? {
                return self.probe().await.map(drop);
            }
            self.check_after_lost_swap().await?;
        }
        Err(Error::Down("other processes keep changing its header; try again".into()))
    }

    /// Raises a sled store to format 2. A shared one may still have older nodes, and is refused.
    pub async fn require_format_2(&self, feature: &str) -> Result<()> {
        if self.opened()?.header.is_format_1() {
            // `nextid upgrade` may have run since the last poll.
            self.probe().await?;
        }
        match self.opened()?.header.is_format_1() {
            false => Ok(()),
            true if self.is_shared() => Err(Error::Rejected(opening::needs_format_2(feature))),
            true => self.change_header(Header::upgrade).await,
        }
    }

    pub async fn changes(&self, since: u64) -> Result<Vec<(String, String)>> {
        // A few changes come quickly, and a dead connection must not hold up the next poll for long.
        // If they are many after all, each failure doubles the patience.
        let doublings = self.failed_listings.get().min(16) as u32;
        let brief = BULK_TIMEOUT.min(self.settings.timeout * 2u32.pow(doublings));
        let limit = if since > 0 && self.is_shared() { brief } else { BULK_TIMEOUT };
        let changes = self.call(limit, self.backend.changes(since)).await;
        self.failed_listings.set(if changes.is_ok() { 0 } else { u64::from(doublings) + 1 });
        changes
    }

    /// The next page of names and definitions, after the name `after` in the store's own order of
    /// names. Only an empty page means the end. A tag that changes meanwhile is listed at most once.
    pub async fn list(&self, after: Option<&str>) -> Result<Vec<(String, String)>> {
        // A page is a few megabytes, and so takes longer than other calls.
        self.call(self.settings.timeout * 4, self.backend.list(after, PAGE)).await
    }

    pub async fn bare_tags(&self) -> Result<Vec<String>> {
        self.call(BULK_TIMEOUT, self.backend.bare_tags()).await
    }

    pub async fn warnings(&self) -> Result<Vec<String>> {
        self.call(self.settings.timeout, self.backend.warnings()).await
    }

    fn opened(&self) -> Result<Arc<Opened>> {
        self.fault().map_or_else(|| Ok(self.opened.load_full().expect("no fault, so open")), Err)
    }

    /// Waiting in line is no fault of the store's.
    async fn queue<T>(&self, turn: impl Future<Output = T>) -> Result<T> {
        timeout(self.settings.patience(), turn).await.map_err(|_| group::crowded())
    }

    /// The header, the server or a receipt may be what changed, and then no retry could succeed
    /// without this.
    async fn check_after_lost_swap(&self) -> Result<()> {
        self.call(self.settings.timeout, self.check_header()).await.map(drop)
    }

    async fn call<T>(&self, limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.opened()?;
        let _permit = self.queue(self.permits.acquire()).await?;
        self.opened()?;
        let started = Instant::now();
        let result = self.timed(limit, call).await;
        self.latency_seconds.observe(started.elapsed().as_secs_f64());
        result
    }

    async fn timed<T>(&self, limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
        let result = timeout(limit, call).await;
        let result = result.unwrap_or_else(|_| Err(Error::Down(format!("no answer in {limit:?}"))));
        if let Err(error @ (Error::Down(_) | Error::Unusable(_))) = &result {
            self.failures.add(1);
            if self.fault.send_replace(Some(error.clone())).is_none() {
                warn!(
                    store = self.name(),
                    "the store failed; tags go on from their reserve: {error}"
                );
            }
        }
        result
    }

    /// Also checks the receipts. Returns the latest revision.
    async fn check_header(&self) -> Result<u64> {
        let known = self.opened.load_full();
        let known = known.as_ref().map(|known| &known.header);
        let (backend, settings, store) = (&*self.backend, &self.settings, self.name());
        let opener = Opener { backend, settings, access: self.access, clock: &*self.clock };
        let opened = opener.open(known).await?;
        let loss = self.receipts.check(backend).await?;
        match loss {
            Some(Loss::Rewound) => error!(store, "the store has lost commits of this node"),
            Some(Loss::Swept) => warn!(store, "this node was away for long; it drops its reserves"),
            None => {}
        }
        let term = |header: &Header| header.primary.as_ref().map(|primary| primary.term);
        let failed_over = known.is_some_and(|known| term(known) < term(&opened.header));
        if failed_over {
            warn!(store, server = opened.server, "the store has a new primary");
        }
        let revision = opened.revision;
        self.opened.store(Some(opened.into()));
        if failed_over || loss.is_some() {
            self.upsets.send_modify(|count| *count += 1);
        }
        Ok(revision)
    }

    /// Receipts are dated by the store's clock, which all nodes share.
    fn receipt_time_ms(&self, opened: &Opened) -> u64 {
        opened.store_time_ms(&*self.clock).unwrap_or_else(|| self.clock.unix_ms())
    }
}

fn random_id() -> Result<String> {
    Ok(format!("{:016x}", getrandom::u64().map_err(|error| Error::Down(error.to_string()))?))
}
