//! [`Store`], through which the rest of the engine uses a store, and the [`Reservation`] that only
//! this file can make.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::watch;

use super::backend::MarkName;
use super::batches::Batches;
use super::counters::{self, CounterAdd};
use super::link::{BULK_TIMEOUT, Link, overtaken};
use super::loaded::LoadedTag;
use super::roster::handle::{RosterHandle, RosterState};
use super::usage::StoreUsage;
use super::{
    ATTEMPTS, Access, Backend, Error, Found, Header, NamesVersion, Receipt, Result, Slot,
    StoreSettings, factory, names_lock,
};
use crate::common::statistic::Statistic;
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
    pub(super) link: Link,
    batches: Batches,
    roster: RosterState,
    usage: StoreUsage,
    /// How many calls of [`Store::changes`] have failed in a row.
    failed_listings: Statistic,
}

/// Proof that this process alone holds a range of IDs or of time, and that the store has committed
/// the move of the mark past it. Only [`Store::reserve`] and [`Store::reserve_first`] make one.
#[derive(Debug)]
pub struct Reservation {
    slot: Slot,
    range: Range<u64>,
    /// The receipt that rose in the same commit. Only a shared store gives one.
    pub receipt: Option<Receipt>,
}

impl Reservation {
    pub fn slot(&self) -> Slot {
        self.slot
    }

    /// The IDs that were reserved, or for a worker number, the window in Unix milliseconds.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }
}

impl Store {
    /// Makes a store with the back end that its settings name. This neither opens nor connects to
    /// it: the first [`Store::probe`] does.
    pub fn new(settings: StoreSettings, clock: Arc<dyn Clock>) -> Result<Self> {
        let backend = factory::backend(&settings)?;
        Self::with_backend(settings, backend, clock)
    }

    /// Makes a store on the given back end, as tests do with one in memory.
    pub fn with_backend(
        settings: StoreSettings,
        backend: Box<dyn Backend>,
        clock: Arc<dyn Clock>,
    ) -> Result<Self> {
        let concurrency = factory::concurrency(&settings.location);
        let batches = Batches::new(&settings, concurrency);
        let link = Link::new(settings, backend, concurrency, clock)?;
        Ok(Self {
            link,
            batches,
            roster: RosterState::default(),
            usage: StoreUsage::default(),
            failed_listings: Statistic::default(),
        })
    }

    /// Sets what this process may do with the store. The default is [`Access::Serve`].
    pub fn with_access(mut self, access: Access) -> Self {
        self.link.access = access;
        self
    }

    pub fn settings(&self) -> &StoreSettings {
        &self.link.settings
    }

    pub fn name(&self) -> &str {
        &self.settings().name
    }

    /// Whether other processes can write to the store, as they can to any but sled.
    pub fn is_shared(&self) -> bool {
        self.settings().is_shared()
    }

    /// The store's header as it was last read. `None` until the store has been reached.
    pub fn header(&self) -> Option<Header> {
        self.link.last_seen().as_ref().map(|opened| opened.header.clone())
    }

    /// Applies `read` to the header as it was last read, without copying it. Until the store has been
    /// reached, this returns the default, such as `false` or `None`.
    pub fn with_header<T: Default>(&self, read: impl FnOnce(&Header) -> T) -> T {
        self.link.last_seen().as_ref().map(|opened| read(&opened.header)).unwrap_or_default()
    }

    /// The version of the families in the header as it was last read, unless that was read at a later
    /// revision than this one.
    pub fn names_version_up_to(&self, revision: u64) -> Option<NamesVersion> {
        let opened = self.link.last_seen();
        let opened = opened.as_ref()?;
        (opened.revision <= revision).then(|| opened.header.names_version())
    }

    /// The stripe that the store's header records. Until the store has been reached, this is the
    /// one in its settings, if any.
    pub fn stripe(&self) -> Option<Stripe> {
        self.link.last_seen().as_ref().map(|opened| opened.header.stripe).or(self.settings().stripe)
    }

    /// Why the store can't be used at the moment. While there is a fault, every call but
    /// [`Store::probe`] fails at once.
    pub fn fault(&self) -> Option<Error> {
        self.link.fault()
    }

    pub fn is_up(&self) -> bool {
        self.fault().is_none()
    }

    /// Whether it is a local store that this process can't use again.
    pub fn needs_restart(&self) -> bool {
        !self.is_shared() && matches!(self.fault(), Some(Error::Unusable(_)))
    }

    /// How many calls have failed or timed out.
    pub fn failures(&self) -> u64 {
        self.link.failures.get()
    }

    /// How long calls to the back end have taken, not counting their wait in line.
    pub fn latency_seconds(&self) -> &Histogram {
        &self.link.latency_seconds
    }

    pub async fn faulted(&self) {
        self.link.faulted().await;
    }

    /// Subscribes to a count that rises whenever this process notices a loss, a skip or a fallen receipt.
    pub fn loss_events(&self) -> watch::Receiver<u64> {
        self.link.loss_events()
    }

    /// How far this node's clock is ahead of the store's, if that is too far to reserve time by it.
    pub fn clock_error(&self) -> Option<Duration> {
        self.link.last_seen().as_ref()?.clock_error(&*self.link.clock)
    }

    /// The time in Unix milliseconds: the later of this node's clock and the store's, or the
    /// store's alone if this node's is far ahead.
    pub fn now_ms(&self) -> u64 {
        match &*self.link.last_seen() {
            Some(opened) => opened.now_ms(&*self.link.clock),
            None => self.link.clock.unix_ms(),
        }
    }

    /// Opens the store, or checks its header and this node's receipts again. Success ends a fault.
    /// Returns the latest revision, which a later call of [`Store::changes`] can start from.
    pub async fn probe(&self) -> Result<u64> {
        self.link.probe().await
    }

    /// Reads a tag's definition and marks. A name that the store doesn't know has an empty record.
    pub async fn load(&self, tag: &str) -> Result<LoadedTag> {
        let loaded = self.load_to_upgrade(tag).await?;
        if loaded.header().upgrading.is_some() && self.link.access != Access::Look {
            return Err(Error::Down("it has yet to be upgraded".into()));
        }
        Ok(loaded)
    }

    /// Like [`Store::load`], even if the tag may still have an earlier format.
    pub async fn load_to_upgrade(&self, tag: &str) -> Result<LoadedTag> {
        for _ in 0..ATTEMPTS {
            let basis = self.link.basis()?;
            let record = self.batches.load_record(&self.link, tag).await?;
            if basis.resets == self.link.receipts.resets() {
                let now_ms = basis.opened.now_ms(&*self.link.clock);
                let shared = self.is_shared();
                return Ok(LoadedTag { tag: tag.into(), record, now_ms, shared, basis });
            }
        }
        Err(overtaken())
    }

    /// Reserves `range` by moving the mark in `slot` to its end.
    ///
    /// Returns `None` if the tag must be read again: another writer came first, or the mark did not
    /// exist on a shared store and this call has only created it. After an error the caller owns
    /// nothing, even if the mark did move.
    pub async fn reserve(
        &self,
        at: &LoadedTag,
        slot: Slot,
        range: Range<u64>,
    ) -> Result<Option<Reservation>> {
        assert!(at.mark(slot).unwrap_or(0) <= range.start && !range.is_empty());
        self.roster().attend().await?;
        if !at.shared {
            let has_won = self.move_mark(at, slot, range.end).await?;
            return Ok(has_won.then_some(Reservation { slot, range, receipt: None }));
        }
        let Some(mark) = at.mark(slot) else {
            // Creating a mark reserves nothing. That lets the definition record that the mark
            // exists before any ID depends on it.
            let start = if slot == Slot::Segment { range.start } else { 0 };
            self.move_mark(at, slot, start).await?;
            return Ok(None);
        };
        let receipt =
            self.batches.move_mark_with_receipt(&self.link, at, slot, mark, range.end).await?;
        self.note_write(receipt.is_some());
        Ok(receipt.is_some().then_some(Reservation { slot, range, receipt }))
    }

    /// Like [`Store::reserve`], for a segment tag that has no mark yet in a shared store. The same commit writes the
    /// `definition`, which must record that the mark exists.
    pub async fn reserve_first(
        &self,
        at: &LoadedTag,
        definition: &str,
        range: Range<u64>,
    ) -> Result<Option<Reservation>> {
        assert!(at.shared && at.record.definition.is_some() && at.mark(Slot::Segment).is_none());
        assert!(i64::try_from(range.end).is_ok() && !range.is_empty());
        at.check_slot(Slot::Segment)?;
        self.roster().attend().await?;
        let receipt = self.batches.first_segment(&self.link, at, definition, range.end).await?;
        self.note_write(receipt.is_some());
        Ok(receipt.is_some().then_some(Reservation { slot: Slot::Segment, range, receipt }))
    }

    /// Gives back the `unused` end of this node's last reservation, by lowering the mark if it
    /// still stands there.
    ///
    /// On a shared store the swap also requires that this node's receipt has not fallen. After a
    /// rewind, another node's reservation may end at the same value as this one's.
    pub async fn give_back(&self, at: &LoadedTag, slot: Slot, unused: Range<u64>) -> Result<()> {
        assert!(at.mark(slot) == Some(unused.end));
        self.roster().attend().await?;
        let Range { start, end } = unused;
        if at.shared {
            self.batches.move_mark_with_receipt(&self.link, at, slot, end, start).await?;
        } else {
            self.move_mark(at, slot, start).await?;
        }
        Ok(())
    }

    /// Sets or creates a mark without reserving anything. Returns `false` if another writer came
    /// first.
    pub async fn move_mark(&self, at: &LoadedTag, slot: Slot, to: u64) -> Result<bool> {
        assert!(i64::try_from(to).is_ok() && at.record.definition.is_some());
        at.check_slot(slot)?;
        self.roster().attend().await?;
        let has_won = self.batches.swap_mark(&self.link, at, slot, to).await?;
        self.note_write(has_won);
        Ok(has_won)
    }

    /// Whether this process knows of nothing about the store as a whole that has changed since the
    /// tag was read. If so, the reading is still good for an [`add`](Store::add).
    pub fn is_current(&self, at: &LoadedTag) -> bool {
        self.link.basis().is_ok_and(|basis| at.basis.is_same(&basis))
    }

    /// The most counters in one call of [`Store::add`].
    pub fn max_adds(&self) -> usize {
        self.link.backend.batch_limits().adds
    }

    /// Raises the marks of several counters in one commit. The batch is sorted by tag and member.
    ///
    /// Returns what each add has found, and this process alone then holds the IDs that the marks passed.
    /// Returns `None` if nothing was done, and the tags must be read again. After an error the caller
    /// owns nothing, even if the marks did move.
    pub async fn add(&self, batch: &[CounterAdd<'_>]) -> Result<Option<Vec<Found>>> {
        self.roster().attend().await?;
        let with_receipt = self.is_shared() && self.link.access == Access::Serve;
        let Some(found) = counters::add(&self.link, batch, with_receipt).await? else {
            return Ok(None);
        };
        self.note_write(batch.iter().any(|add| add.rise.may_write()));
        let new_members = batch.iter().zip(&found).filter(|(add, found)| add.makes_member(**found));
        self.usage.made.add(new_members.count() as u64);
        Ok(Some(found))
    }

    /// Fails if someone else's transaction holds this mark. Unlike a write, it holds up nobody meanwhile.
    pub async fn check_unlocked(&self, tag: &str, slot: Slot) -> Result<()> {
        let locked = self.locked(&[MarkName { tag, slot, member: None }]).await?;
        if locked == [true] { Err(Error::Locked) } else { Ok(()) }
    }

    /// Which of these marks someone else's transaction holds.
    pub(super) async fn locked(&self, marks: &[MarkName<'_>]) -> Result<Vec<bool>> {
        self.link.call(self.settings().timeout, self.link.backend.locked(marks)).await
    }

    /// Up to `most` members of a family from the name `from` on, with their marks as they are stored.
    /// Names lack the family's own, and are in the order of their bytes.
    pub async fn members(
        &self,
        family: &str,
        from: &str,
        most: usize,
    ) -> Result<Vec<(String, u64)>> {
        self.link
            .call(self.settings().timeout * 4, self.link.backend.members(family, from, most))
            .await
    }

    pub fn usage(&self) -> &StoreUsage {
        &self.usage
    }

    /// About how many members may yet be made.
    pub fn room_for_members(&self) -> u64 {
        self.settings().max_members.saturating_sub(self.usage.members())
    }

    /// Asks the back end how full it is.
    pub async fn measure(&self) -> Result<()> {
        let limit = self.settings().timeout;
        let has_families = !self.link.opened()?.header.never_had_families();
        let ask = async {
            self.usage.measure(&*self.link.backend, has_families, limit).await;
            Ok(())
        };
        self.link.call(limit * 3, ask).await
    }

    /// See [`names_lock::lock`].
    pub async fn lock_names(&self, at: &LoadedTag) -> Result<Option<LoadedTag>> {
        names_lock::lock(&self.link, self.roster(), at).await
    }

    /// See [`names_lock::unlock`].
    pub async fn unlock_names(&self, locked: NamesVersion) -> Result<()> {
        names_lock::unlock(&self.link, self.roster(), locked).await
    }

    /// Writes the tag's definition. Returns `false` if another writer came first.
    ///
    /// `shifted` is how far the change moves a family's members.
    pub async fn define(&self, at: &LoadedTag, definition: &str, shifted: u64) -> Result<bool> {
        self.roster().attend().await?;
        let won = self.batches.swap_definition(&self.link, at, definition, shifted).await?;
        self.note_write(won);
        if won && self.is_shared() && at.basis.resets != self.link.receipts.resets() {
            return Err(overtaken());
        }
        Ok(won)
    }

    /// This process's part in the roster of a shared store, and what that has lost of its commits.
    pub fn roster(&self) -> RosterHandle<'_> {
        RosterHandle { link: &self.link, state: &self.roster }
    }

    /// Notes the time in the store's stamp, if this process has written a tag since it last did. Call it
    /// after a [`Store::probe`].
    pub async fn renew_stamp(&self) -> Result<()> {
        self.link.renew_stamp().await
    }

    /// Renews the stamp, and leaves the roster of a shared store, or deletes the write-ahead log of a
    /// local one. Call it only once the process has stopped issuing.
    pub async fn leave(&self) -> Result<()> {
        let is_enrolled = self.link.receipts.has_tried_to_enrol();
        // Once the entry is gone, only the stamp shows how lately the store was in use.
        self.note_write(is_enrolled);
        if self.link.has_written.load(Relaxed) {
            self.link.recheck().await?;
            self.renew_stamp().await?;
        }
        if is_enrolled {
            self.roster().leave().await?;
        }
        self.link.call(self.settings().timeout * 4, self.link.backend.prepare_to_stop()).await
    }

    /// Applies `change` to the header and writes the result. If another writer comes first,
    /// `change` is applied again to that writer's header.
    pub async fn change_header(&self, change: impl Fn(&mut Header)) -> Result<()> {
        self.roster().attend().await?;
        self.link.change_header(change).await
    }

    /// Makes the table of members if it is missing. One that has gone missing is not made anew, since
    /// the members would start again. A failure is no fault of the store, which can do without.
    pub async fn create_member_table(&self) -> Result<()> {
        if !self.link.opened()?.header.never_had_families() {
            return Ok(());
        }
        let create = async { Ok(self.link.backend.create_member_table().await) };
        self.link.call(BULK_TIMEOUT, create).await?
    }

    /// The name and definition of each tag whose definition has changed after the revision `since`.
    pub async fn changes(&self, since: u64) -> Result<Vec<(String, String)>> {
        // The timeout is short, since there are usually few changes and a dead connection must not
        // hold up the next poll. In case there are many, each failure doubles it.
        let doublings = self.failed_listings.get().min(16) as u32;
        let brief = BULK_TIMEOUT.min(self.settings().timeout * 2u32.pow(doublings));
        let limit = if self.is_shared() { brief } else { BULK_TIMEOUT };
        let changes = self.unless_overtaken(limit, self.link.backend.changes(since)).await;
        self.failed_listings.set(if changes.is_ok() { 0 } else { u64::from(doublings) + 1 });
        changes
    }

    /// The next page of names and definitions, after the name `after` in the store's own order of
    /// names. Only an empty page means the end. A tag that changes meanwhile is listed at most once.
    pub async fn list(&self, after: Option<&str>) -> Result<Vec<(String, String)>> {
        // A page is a few megabytes, and so takes longer than other calls.
        self.unless_overtaken(self.settings().timeout * 4, self.link.backend.list(after, PAGE))
            .await
    }

    /// The names that have a mark and no definition, which are the rows that Leaf made.
    pub async fn bare_tags(&self) -> Result<Vec<String>> {
        self.link.call(BULK_TIMEOUT, self.link.backend.bare_tags()).await
    }

    /// Whether the server in use takes no writes, as a replica doesn't.
    pub async fn is_on_read_only_host(&self) -> Result<bool> {
        Ok(self.link.call(self.settings().timeout, self.link.backend.head()).await?.is_read_only)
    }

    /// What an operator should mend in the store's server, each as a whole sentence.
    pub async fn warnings(&self) -> Result<Vec<String>> {
        self.link.call(self.settings().timeout, self.link.backend.warnings()).await
    }

    /// Runs a read, and fails if this process has noticed a loss meanwhile.
    async fn unless_overtaken<T>(
        &self,
        limit: Duration,
        read: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let resets = self.link.receipts.resets();
        let found = self.link.call(limit, read).await?;
        if self.is_shared() && resets != self.link.receipts.resets() {
            return Err(overtaken());
        }
        Ok(found)
    }

    fn note_write(&self, has_won: bool) {
        self.link.has_written.fetch_or(has_won, Relaxed);
    }
}
