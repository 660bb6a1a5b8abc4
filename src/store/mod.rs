//! Durable marks and definitions. [`Store`] wraps any back end with timeouts and health, and alone
//! makes the [`Reservation`] that a generator needs before it may issue anything.

mod backend;
#[cfg(test)]
mod contract;
#[cfg(feature = "etcd")]
mod etcd;
mod header;
mod location;
#[cfg(test)]
pub mod memory;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "remote")]
mod remote;
pub mod sled;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
pub use backend::{Backend, Error, Marks, Record, Result, Slot};
use backend::{Fence, Head};
pub use header::Header;
pub use location::Location;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use crate::counter::Counter;
use crate::stripe::Stripe;

/// How often a lost swap is tried again. Each is another writer's win, so this many in a row is a
/// very busy tag.
pub const ATTEMPTS: usize = 200;

/// It covers a busy disk and an election.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);

/// Opening sled or listing a million tags is slow without being a fault.
const BULK_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    pub location: Location,
    /// Whether an empty store may be initialised.
    pub create: bool,
    /// Whether it may be even while the real store could be elsewhere. Only `nextid init` says so.
    pub create_despite_doubt: bool,
    /// Any store with another id is refused.
    pub id: Option<String>,
    /// `None` accepts the stripe that the store has recorded.
    pub stripe: Option<Stripe>,
    pub timeout: Duration,
}

impl Settings {
    /// The defaults of the config file.
    pub fn new(name: impl Into<String>, location: Location) -> Self {
        Self {
            name: name.into(),
            location,
            create: true,
            create_despite_doubt: false,
            id: None,
            stripe: None,
            timeout: DEFAULT_TIMEOUT,
        }
    }
}

/// Proof that this process alone holds a range, and that the store will never forget it.
#[derive(Debug)]
pub struct Reservation {
    slot: Slot,
    range: Range<u64>,
}

impl Reservation {
    pub fn slot(&self) -> Slot {
        self.slot
    }

    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }
}

/// A tag as it was read, which is what a swap is made against.
pub struct Loaded {
    pub tag: String,
    pub record: Record,
    opened: Arc<Opened>,
}

impl Loaded {
    pub fn header(&self) -> &Header {
        &self.opened.header
    }

    pub fn mark(&self, slot: Slot) -> Option<u64> {
        self.record.marks.get(&slot).copied()
    }

    fn fence(&self) -> Fence<'_> {
        let (header, server) = (&self.opened.text, self.opened.server.as_deref());
        Fence { header, server, tag: &self.tag, revision: self.record.revision }
    }
}

struct Opened {
    header: Header,
    text: String,
    server: Option<String>,
}

pub struct Store {
    pub settings: Settings,
    pub latency_seconds: Histogram,
    pub failures: Counter,
    failed_listings: Counter,
    backend: Box<dyn Backend>,
    opened: ArcSwapOption<Opened>,
    /// While there is a fault, every call but `probe` fails at once.
    fault: watch::Sender<Option<Error>>,
    /// Calls queue here, so that a long queue is not taken for a slow store.
    permits: Semaphore,
    accept_retired: bool,
}

impl Store {
    /// Does no I/O: the first [`Store::probe`] opens the store.
    pub fn new(settings: Settings) -> Result<Self> {
        let backend = settings.location.backend(&settings)?;
        Ok(Self::with_backend(settings, backend))
    }

    pub fn with_backend(settings: Settings, backend: Box<dyn Backend>) -> Self {
        Self {
            permits: Semaphore::new(settings.location.concurrency()),
            settings,
            latency_seconds: Histogram::new(exponential_buckets(0.000_125, 4.0, 9)),
            failures: Counter::default(),
            failed_listings: Counter::default(),
            backend,
            opened: ArcSwapOption::empty(),
            fault: watch::Sender::new(Some(Error::Down("it is not open yet".into()))),
            accept_retired: false,
        }
    }

    /// For `nextid migrate`, which reads what it has retired.
    pub fn accepting_retired(self) -> Self {
        Self { accept_retired: true, ..self }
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

    pub async fn load(&self, tag: &str) -> Result<Loaded> {
        let opened = self.opened()?;
        let record = self.call(self.settings.timeout, self.backend.load(tag)).await?;
        Ok(Loaded { tag: tag.into(), record, opened })
    }

    /// `None` if another writer came first. An error owns nothing, even if the mark did move.
    pub async fn reserve(
        &self,
        at: &Loaded,
        slot: Slot,
        range: Range<u64>,
    ) -> Result<Option<Reservation>> {
        assert!(at.mark(slot).unwrap_or(0) <= range.start && !range.is_empty());
        let swapped = self.move_mark(at, slot, range.end).await?;
        Ok(swapped.then_some(Reservation { slot, range }))
    }

    /// `false` if another writer came first.
    pub async fn move_mark(&self, at: &Loaded, slot: Slot, to: u64) -> Result<bool> {
        assert!(i64::try_from(to).is_ok() && at.record.definition.is_some());
        self.swap(self.backend.swap_mark(at.fence(), slot, at.mark(slot), to)).await
    }

    /// `false` if another writer came first.
    pub async fn define(&self, at: &Loaded, definition: &str) -> Result<bool> {
        self.swap(self.backend.swap_definition(at.fence(), definition)).await
    }

    pub async fn change_header(&self, change: impl FnOnce(&mut Header)) -> Result<()> {
        let old = self.opened()?;
        let mut header = old.header.clone();
        change(&mut header);
        let new = header.encode();
        if new != old.text && !self.swap(self.backend.swap_header(Some(&old.text), &new)).await? {
            return Err(Error::Down("another process changed its header; try again".into()));
        }
        self.probe().await.map(drop)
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

    pub async fn bare_tags(&self) -> Result<Vec<String>> {
        self.call(BULK_TIMEOUT, self.backend.bare_tags()).await
    }

    pub async fn warnings(&self) -> Result<Vec<String>> {
        self.call(self.settings.timeout, self.backend.warnings()).await
    }

    fn opened(&self) -> Result<Arc<Opened>> {
        self.fault().map_or_else(|| Ok(self.opened.load_full().expect("no fault, so open")), Err)
    }

    async fn swap(&self, swap: impl Future<Output = Result<bool>>) -> Result<bool> {
        let swapped = self.call(self.settings.timeout, swap).await?;
        if !swapped {
            // The header may be what changed, and then no retry could succeed without this.
            self.call(self.settings.timeout, self.check_header()).await?;
        }
        Ok(swapped)
    }

    async fn call<T>(&self, limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.opened()?;
        let _permit = timeout(self.settings.timeout * 2, self.permits.acquire())
            .await
            .map_err(|_| Error::Down("too many calls are waiting for it".into()))?;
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

    async fn check_header(&self) -> Result<u64> {
        let known = self.opened.load_full();
        let known = known.as_ref().map(|known| &known.header);
        let mut created = false;
        for _ in 0..ATTEMPTS {
            let head = self.backend.head().await?;
            let Some(text) = &head.header else {
                if known.is_some() {
                    return Err(Error::Unusable(
                        "it is empty now; restore it and run `nextid repair`".into(),
                    ));
                }
                created |= self.initialise(head).await?;
                continue;
            };
            let found = Header::parse(text)?;
            self.accept(&found, known)?;
            let mut header = found.clone();
            header.meet(&head, known);
            if header != found {
                self.backend.swap_header(Some(text), &header.encode()).await?;
                continue;
            }
            if known.is_none() {
                let state = if created { "created" } else { "resumed" };
                let Settings { name: store, location, .. } = &self.settings;
                info!(store, %location, id = header.id, stripe = %header.stripe, "store {state}");
            }
            let opened = Opened { header, text: text.clone(), server: head.server };
            self.opened.store(Some(opened.into()));
            return Ok(head.revision);
        }
        Err(Error::Down("its header keeps changing".into()))
    }

    async fn initialise(&self, head: Head) -> Result<bool> {
        if let Some(doubt) = head.doubt.filter(|_| !self.settings.create_despite_doubt) {
            return Err(doubt);
        }
        if let Some(id) = &self.settings.id {
            return Err(Error::Unusable(format!(
                "it is empty, and the config file expects the store {id}; check the URL"
            )));
        }
        if !self.settings.create {
            return Err(empty());
        }
        let stripe = self.settings.stripe.unwrap_or(Stripe::WHOLE);
        if stripe != Stripe::WHOLE && !self.backend.bare_tags().await?.is_empty() {
            return Err(Error::Unusable(
                "it shares leaf_alloc with Leaf, which knows no stripes; remove `stripe`".into(),
            ));
        }
        self.backend.swap_header(None, &Header::new(stripe)?.encode()).await
    }

    fn accept(&self, header: &Header, known: Option<&Header>) -> Result<()> {
        let Header { id, stripe, .. } = header;
        let cause = if known.is_some_and(|known| known.id != *id) {
            format!("another store, {id}, has taken its place; check the URL")
        } else if let Some(wanted) = self.settings.id.as_ref().filter(|wanted| *wanted != id) {
            format!("it is the store {id}, and the config file expects {wanted}; check the URL")
        } else if let Some(wanted) = self.settings.stripe.filter(|wanted| wanted != stripe) {
            format!("its stripe is {stripe} for good, not {wanted}; migrate it into a new store")
        } else if header.retired && !self.accept_retired {
            "`nextid migrate` has retired it; use the store that it was migrated to".into()
        } else {
            return Ok(());
        };
        Err(Error::Unusable(cause))
    }
}

fn empty() -> Error {
    Error::Unusable(
        "it is empty and may not be created here; if it is new, run `nextid init`".into(),
    )
}
