//! [`Store`], through which the rest of the engine uses a store, and the [`Reservation`] that only
//! this file can make.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::watch;

use super::batches::Batches;
use super::link::{BULK_TIMEOUT, Link};
use super::loaded::{LoadedTag, View};
use super::{
    ATTEMPTS, Access, Backend, Error, Header, Loss, Receipt, Result, Skips, Slot, StoreSettings,
    factory, opening,
};
use crate::common::counter::Counter;
use crate::engine::clock::Clock;
use crate::engine::stripe::Stripe;

/// The most tags that one call of [`Store::list`] returns.
pub const PAGE: usize = 10_000;

/// One store, whatever its back end.
///
/// To change a tag, [`load`](Store::load) it, and pass what was read to [`reserve`](Store::reserve),
/// [`move_mark`](Store::move_mark) or [`define`](Store::define). Each is a compare-and-swap, which
/// loses if what it rests on has changed since the read. The caller then loads the tag again.
pub struct Store {
    /// A copy of the settings that the store was made with. Changing it has no effect on the back end.
    pub settings: StoreSettings,
    /// How long calls to the back end have taken, not counting their wait in line.
    pub latency_seconds: Histogram,
    /// Counts the calls that failed or timed out.
    pub failures: Arc<Counter>,
    pub(super) link: Link,
    batches: Batches,
    /// How many calls of [`Store::changes`] have failed in a row.
    failed_listings: Counter,
}

/// Proof that this process alone holds a range, and that the store has committed that.
#[derive(Debug)]
pub struct Reservation {
    slot: Slot,
    range: Range<u64>,
    /// On a shared store.
    pub receipt: Option<Receipt>,
}

impl Reservation {
    pub fn slot(&self) -> Slot {
        self.slot
    }

    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }
}

impl Store {
    /// Does no I/O: the first [`Store::probe`] opens the store.
    pub fn new(settings: StoreSettings, clock: Arc<dyn Clock>) -> Result<Self> {
        let backend = factory::backend(&settings)?;
        Self::with_backend(settings, backend, clock)
    }

    pub fn with_backend(
        settings: StoreSettings,
        backend: Box<dyn Backend>,
        clock: Arc<dyn Clock>,
    ) -> Result<Self> {
        let concurrency = factory::concurrency(&settings.location);
        let link = Link::new(settings.clone(), backend, concurrency, clock)?;
        Ok(Self {
            batches: Batches::new(&settings, concurrency),
            settings,
            // A clone of a histogram shares its figures.
            latency_seconds: link.latency_seconds.clone(),
            failures: link.failures.clone(),
            link,
            failed_listings: Counter::default(),
        })
    }

    pub fn with_access(mut self, access: Access) -> Self {
        self.link.access = access;
        self
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    pub fn is_shared(&self) -> bool {
        self.settings.is_shared()
    }

    /// `None` until the store has been reached.
    pub fn header(&self) -> Option<Header> {
        self.link.last_seen().as_ref().map(|opened| opened.header.clone())
    }

    /// `false` until the store has been reached.
    pub fn header_says(&self, test: impl FnOnce(&Header) -> bool) -> bool {
        self.link.last_seen().as_ref().is_some_and(|opened| test(&opened.header))
    }

    pub fn skips(&self) -> Skips {
        self.link.last_seen().as_ref().map(|opened| opened.header.skips).unwrap_or_default()
    }

    /// As recorded, or until the store has been reached, as configured.
    pub fn stripe(&self) -> Option<Stripe> {
        self.link.last_seen().as_ref().map(|opened| opened.header.stripe).or(self.settings.stripe)
    }

    pub fn fault(&self) -> Option<Error> {
        self.link.fault()
    }

    pub async fn faulted(&self) {
        self.link.faulted().await;
    }

    pub fn upsets(&self) -> watch::Receiver<u64> {
        self.link.upsets()
    }

    /// How far this node's clock is ahead of the store's, if that is too far to reserve time by it.
    pub fn clock_error(&self) -> Option<Duration> {
        self.link.last_seen().as_ref()?.clock_error(&*self.link.clock)
    }

    /// As [`LoadedTag::now_ms`].
    pub fn now_ms(&self) -> u64 {
        let opened = self.link.last_seen();
        opened
            .as_ref()
            .map_or_else(|| self.link.clock.unix_ms(), |opened| opened.now_ms(&*self.link.clock))
    }

    pub async fn probe(&self) -> Result<u64> {
        self.link.probe().await
    }

    pub async fn load(&self, tag: &str) -> Result<LoadedTag> {
        let (opened, resets) = (self.link.opened()?, self.link.receipts.resets());
        let record = self.batches.load_record(&self.link, tag).await?;
        let (now_ms, shared) = (opened.now_ms(&*self.link.clock), self.is_shared());
        Ok(LoadedTag { tag: tag.into(), record, now_ms, shared, view: View { opened, resets } })
    }

    /// `None` if the tag must be read again, as when another writer came first. An error owns
    /// nothing, even if the mark did move.
    pub async fn reserve(
        &self,
        at: &LoadedTag,
        slot: Slot,
        range: Range<u64>,
    ) -> Result<Option<Reservation>> {
        assert!(at.mark(slot).unwrap_or(0) <= range.start && !range.is_empty());
        let receipt = match at.mark(slot) {
            _ if !at.shared => self.move_mark(at, slot, range.end).await?.then_some(None),
            Some(mark) => self
                .batches
                .move_mark_with_receipt(&self.link, at, slot, mark, range.end)
                .await?
                .map(Some),
            // A new mark reserves nothing, so that the definition can first record that it exists.
            None => {
                let start = if slot == Slot::Segment { range.start } else { 0 };
                return self.move_mark(at, slot, start).await.map(|_| None);
            }
        };
        Ok(receipt.map(|receipt| Reservation { slot, range, receipt }))
    }

    /// Lowers a mark that stands at the end of this node's last reservation. On a shared store the
    /// receipt must still be whole: after a rewind, another node's may end at the same value.
    pub async fn give_back(&self, at: &LoadedTag, slot: Slot, unused: Range<u64>) -> Result<()> {
        assert!(at.mark(slot) == Some(unused.end));
        match at.shared {
            true => self
                .batches
                .move_mark_with_receipt(&self.link, at, slot, unused.end, unused.start)
                .await
                .map(drop),
            false => self.move_mark(at, slot, unused.start).await.map(drop),
        }
    }

    /// `false` if another writer came first.
    pub async fn move_mark(&self, at: &LoadedTag, slot: Slot, to: u64) -> Result<bool> {
        assert!(i64::try_from(to).is_ok() && at.record.definition.is_some());
        if let Some(cause) = at.record.no_segment.clone().filter(|_| slot == Slot::Segment) {
            return Err(Error::Rejected(cause));
        }
        self.batches.swap_mark(&self.link, at, slot, to).await
    }

    /// `false` if another writer came first.
    pub async fn define(&self, at: &LoadedTag, definition: &str) -> Result<bool> {
        self.batches.swap_definition(&self.link, at, definition).await
    }

    /// Whether the reservation with this receipt is known to be lost.
    pub fn loss_of(&self, receipt: Receipt) -> Option<Loss> {
        self.link.receipts.loss_of(receipt)
    }

    pub async fn tend_receipts(&self) -> Result<()> {
        self.link.tend_receipts().await
    }

    pub async fn delete_receipts(&self) -> Result<()> {
        self.link.delete_receipts().await
    }

    pub async fn change_header(&self, change: impl Fn(&mut Header)) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let old = self.link.opened()?;
            let mut header = old.header.clone();
            change(&mut header);
            let new = header.encode();
            let swap = self.link.backend.swap_header(Some(&old.text), &new);
            if header == old.header || self.link.call(self.settings.timeout, swap).await? {
                return self.probe().await.map(drop);
            }
            self.link.check_after_lost_swap().await?;
        }
        Err(Error::Down("other processes keep changing its header; try again".into()))
    }

    /// Raises a sled store to format 2. A shared one may still have older nodes, and is refused.
    pub async fn require_format_2(&self, feature: &str) -> Result<()> {
        if self.link.opened()?.header.is_format_1() {
            // `nextid upgrade` may have run since the last poll.
            self.probe().await?;
        }
        match self.link.opened()?.header.is_format_1() {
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
        let changes = self.link.call(limit, self.link.backend.changes(since)).await;
        self.failed_listings.set(if changes.is_ok() { 0 } else { u64::from(doublings) + 1 });
        changes
    }

    /// The next page of names and definitions, after the name `after` in the store's own order of
    /// names. Only an empty page means the end. A tag that changes meanwhile is listed at most once.
    pub async fn list(&self, after: Option<&str>) -> Result<Vec<(String, String)>> {
        // A page is a few megabytes, and so takes longer than other calls.
        self.link.call(self.settings.timeout * 4, self.link.backend.list(after, PAGE)).await
    }

    pub async fn bare_tags(&self) -> Result<Vec<String>> {
        self.link.call(BULK_TIMEOUT, self.link.backend.bare_tags()).await
    }

    pub async fn warnings(&self) -> Result<Vec<String>> {
        self.link.call(self.settings.timeout, self.link.backend.warnings()).await
    }
}
