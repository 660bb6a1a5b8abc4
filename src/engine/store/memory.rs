//! A back end in memory for tests, which fails on demand.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::add::{Add, Found, OwnedAdds};
use super::backend::{
    BatchLimits, DefinitionSwap, Fence, FirstSegment, Head, MarkSwap, ReceiptStep,
};
use super::{Backend, Error, Location, Place, Record, Result, Slot, Store, StoreSettings};
use crate::engine::clock::TestClock;
use crate::engine::stripe::Stripe;

/// All that the store holds. A test can copy it and put it back, to play a restore or a failover.
#[derive(Clone, Default)]
pub struct Data {
    pub head: Head,
    pub records: BTreeMap<String, Record>,
    /// By family, and the rest of the name.
    pub members: BTreeMap<(String, String), u64>,
    pub receipts: BTreeMap<String, u64>,
    /// Every mark that was ever moved, in order.
    pub moves: Vec<Move>,
}

impl Data {
    fn revision(&self, tag: &str) -> u64 {
        self.records.get(tag).map_or(0, |record| record.revision)
    }

    fn define(&mut self, tag: String, definition: String) {
        self.head.revision += 1;
        let record = self.records.entry(tag).or_default();
        record.revision = self.head.revision;
        record.definition = Some(definition);
    }

    fn is_on(&self, server: Option<&str>) -> bool {
        server.is_none() || server == self.head.server.as_deref()
    }

    fn swap_mark(&mut self, old: Option<u64>, change: Move) -> bool {
        let marks = &mut self.records.entry(change.tag.clone()).or_default().marks;
        let swapped = marks.get(&change.slot).copied() == old;
        if swapped {
            marks.insert(change.slot, change.new);
            self.moves.push(change);
        }
        swapped
    }

    /// Applies one add. A member's move is recorded under its whole name.
    fn add(&mut self, add: Add<'_>, client: usize, acknowledged: bool) -> Found {
        let key = add.member.map(|member| (add.tag.to_owned(), member.to_owned()));
        let tag = add.member_name().unwrap_or(add.tag.into());
        let old = match (&key, self.records.get(&tag)) {
            (Some(_), Some(own)) if *own != Record::default() => return Found::OwnRecord,
            (Some(key), _) => self.members.get(key).copied(),
            (None, own) => own.and_then(|own| own.marks.get(&Slot::Segment).copied()),
        };
        let found = old.map_or(Found::NoMark, Found::Mark);
        if let Some(new) = add.new_mark(found) {
            let slot = Slot::Segment;
            match key {
                Some(key) => self.members.insert(key, new),
                None => self.records.entry(tag.clone()).or_default().marks.insert(slot, new),
            };
            self.moves.push(Move { client, tag, slot, old: old.unwrap_or(0), new, acknowledged });
        }
        found
    }

    fn can_step(&self, step: Option<&OwnedStep>) -> bool {
        step.is_none_or(|OwnedStep { name, from }| {
            self.receipts.get(name).is_some_and(|value| from.contains(value))
        })
    }

    fn take_step(&mut self, step: Option<OwnedStep>) {
        if let Some(OwnedStep { name, from }) = step {
            self.receipts.insert(name, from.end);
        }
    }
}

/// A [`ReceiptStep`] that can outlive its call. It leads from any of these values to their end.
struct OwnedStep {
    name: String,
    from: Range<u64>,
}

impl From<ReceiptStep<'_>> for OwnedStep {
    fn from(step: ReceiptStep<'_>) -> Self {
        Self { name: step.name.into(), from: step.least..step.new }
    }
}

/// One tag's part in a batch, which can outlive its call.
struct OwnedSwap<C> {
    tag: String,
    revision: u64,
    change: C,
}

impl<C> OwnedSwap<C> {
    fn new(tag: &str, revision: u64, change: C) -> Self {
        Self { tag: tag.into(), revision, change }
    }
}

#[derive(Clone, Debug)]
pub struct Move {
    pub client: usize,
    pub tag: String,
    pub slot: Slot,
    pub old: u64,
    pub new: u64,
    /// Whether the caller was told.
    pub acknowledged: bool,
}

/// What happens to one call.
#[derive(Clone, Copy, Debug)]
pub enum Fate {
    Works,
    Fails,
    Hangs,
    Slow(Duration),
    /// It takes effect, and the answer is lost.
    Unanswered,
    /// It fails, and takes effect at [`Memory::deliver_delayed`] all the same.
    Delayed,
}

type DelayedCall = Box<dyn FnOnce(&mut Data) + Send>;

/// One client's handle on a store in memory. Clones share both the data and the fate of calls.
#[derive(Clone)]
pub struct Memory {
    pub data: Arc<Mutex<Data>>,
    delayed: Arc<Mutex<Vec<DelayedCall>>>,
    client: usize,
    fate: Arc<Mutex<Box<dyn FnMut() -> Fate + Send>>>,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            data: Arc::default(),
            delayed: Arc::default(),
            client: 0,
            fate: Arc::new(Mutex::new(Box::new(|| Fate::Works))),
        }
    }
}

impl Memory {
    /// A handle on the same data for another client, whose calls have a fate of their own.
    pub fn client(&self, client: usize) -> Self {
        Self { data: self.data.clone(), delayed: self.delayed.clone(), client, ..Self::default() }
    }

    /// Sets the function that chooses the fate of each later call.
    pub fn decide(&self, fate: impl FnMut() -> Fate + Send + 'static) {
        *self.fate.lock() = Box::new(fate);
    }

    /// Lets every call that was [`Fate::Delayed`] take effect, in order.
    pub fn deliver_delayed(&self) {
        for call in self.delayed.lock().drain(..) {
            call(&mut self.data.lock());
        }
    }

    /// Makes a [`Store`] on this data, with a test clock of its own.
    pub fn store(&self, name: &str, shared: bool, stripe: Option<Stripe>) -> Store {
        Store::with_backend(
            Self::settings(name, shared, stripe),
            Box::new(self.clone()),
            TestClock::new(),
        )
        .unwrap()
    }

    /// Settings for a store in memory that behaves as a shared store, or else as sled.
    pub fn settings(name: &str, shared: bool, stripe: Option<Stripe>) -> StoreSettings {
        let location =
            if shared { Location::SharedMemory } else { Location::Directory(name.into()) };
        StoreSettings { stripe, ..StoreSettings::new(name, location) }
    }

    async fn run<T>(&self, work: impl FnOnce(&mut Data, bool) -> T + Send + 'static) -> Result<T> {
        let fate = self.fate.lock()();
        match fate {
            Fate::Works => {
                tokio::task::yield_now().await;
                return Ok(work(&mut self.data.lock(), true));
            }
            Fate::Slow(delay) => {
                tokio::time::sleep(delay / 2).await;
                let result = work(&mut self.data.lock(), true);
                tokio::time::sleep(delay / 2).await;
                return Ok(result);
            }
            Fate::Fails => {}
            Fate::Hangs => std::future::pending().await,
            Fate::Unanswered => drop(work(&mut self.data.lock(), false)),
            Fate::Delayed => self.delayed.lock().push(Box::new(|data| drop(work(data, false)))),
        }
        Err(Error::Down("an injected fault".into()))
    }

    /// Runs `swaps`, and tells it whether the fence holds and whether the caller gets the answer.
    async fn fenced<T>(
        &self,
        at: Fence<'_>,
        swaps: impl FnOnce(&mut Data, bool, bool) -> T + Send + 'static,
    ) -> Result<T> {
        let header = at.header.to_owned();
        let server = at.server.map(str::to_owned);
        let signals = at.signals.clone();
        self.run(move |data, answered| {
            let holds = data.head.header == Some(header)
                && data.is_on(server.as_deref())
                && !data.head.place.is_other_than(&signals);
            swaps(data, holds, answered)
        })
        .await
    }
}

#[async_trait]
impl Backend for Memory {
    async fn head(&self) -> Result<Head> {
        self.run(|data, _| data.head.clone()).await
    }

    async fn swap_header(
        &self,
        old: Option<&str>,
        new: &str,
        server: Option<&str>,
    ) -> Result<bool> {
        let old = old.map(str::to_owned);
        let new = new.to_owned();
        let server = server.map(str::to_owned);
        self.run(move |data, _| {
            let has_won = data.head.header == old && data.is_on(server.as_deref());
            if has_won {
                data.head.header = Some(new);
            }
            has_won
        })
        .await
    }

    async fn stamp(&self, found: &Place, now_ms: u64) -> Result<()> {
        let found = found.clone();
        self.run(move |data, _| {
            if data.head.place == found {
                let name = format!("{now_ms}/{}", data.moves.len());
                let place = &mut data.head.place;
                place.signals.insert("stamp", Some(name));
                place.is_foreign = false;
                place.written_ms = Some(now_ms);
            }
        })
        .await
    }

    async fn renew_stamp(&self, found: &Place, now_ms: u64) -> Result<bool> {
        if found.signals.is_empty() {
            return Ok(true);
        }
        let found = found.clone();
        self.run(move |data, _| {
            let is_same = data.head.place == found;
            if is_same {
                data.head.place.written_ms = Some(now_ms);
            }
            is_same
        })
        .await
    }

    fn batch_limits(&self) -> BatchLimits {
        BatchLimits { loads: 64, swaps: 64, adds: 64 }
    }

    async fn load(&self, tags: &[&str]) -> Result<Vec<Record>> {
        let tags: Vec<_> = tags.iter().map(|tag| tag.to_string()).collect();
        self.run(move |data, _| {
            tags.iter().map(|tag| data.records.get(tag).cloned().unwrap_or_default()).collect()
        })
        .await
    }

    async fn swap_marks(
        &self,
        at: Fence<'_>,
        swaps: &[MarkSwap<'_>],
        receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Vec<bool>> {
        let client = self.client;
        let own = |&MarkSwap { tag, revision, slot, old, new }| {
            OwnedSwap::new(tag, revision, (slot, old, new))
        };
        let swaps: Vec<_> = swaps.iter().map(own).collect();
        let step = receipt.map(OwnedStep::from);
        self.fenced(at, move |data, holds, acknowledged| {
            let may_write = holds && data.can_step(step.as_ref());
            let mut won = Vec::new();
            for OwnedSwap { tag, revision, change: (slot, old, new) } in swaps {
                let is_current = data.revision(&tag) == revision;
                let change = Move { client, tag, slot, old: old.unwrap_or(0), new, acknowledged };
                won.push(may_write && is_current && data.swap_mark(old, change));
            }
            if won.contains(&true) {
                data.take_step(step);
            }
            won
        })
        .await
    }

    async fn first_segments(
        &self,
        at: Fence<'_>,
        firsts: &[FirstSegment<'_>],
        receipt: ReceiptStep<'_>,
    ) -> Result<Vec<bool>> {
        let client = self.client;
        let own = |&FirstSegment { tag, revision, definition, end }| {
            OwnedSwap::new(tag, revision, (definition.to_owned(), end))
        };
        let firsts: Vec<_> = firsts.iter().map(own).collect();
        let step = Some(OwnedStep::from(receipt));
        self.fenced(at, move |data, holds, acknowledged| {
            let may_write = holds && data.can_step(step.as_ref());
            let mut won = Vec::new();
            for OwnedSwap { tag, revision, change: (definition, new) } in firsts {
                let slot = Slot::Segment;
                let change = Move { client, tag: tag.clone(), slot, old: 0, new, acknowledged };
                let has_won =
                    may_write && data.revision(&tag) == revision && data.swap_mark(None, change);
                if has_won {
                    data.define(tag, definition);
                }
                won.push(has_won);
            }
            if won.contains(&true) {
                data.take_step(step);
            }
            won
        })
        .await
    }

    async fn add(
        &self,
        at: Fence<'_>,
        adds: &[Add<'_>],
        receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Option<Vec<Found>>> {
        let client = self.client;
        let adds = OwnedAdds::of(adds);
        let step = receipt.map(OwnedStep::from);
        self.fenced(at, move |data, holds, acknowledged| {
            let adds = adds.get();
            let are_current = adds.iter().all(|add| data.revision(add.tag) == add.revision);
            if !(holds && are_current && data.can_step(step.as_ref())) {
                return None;
            }
            data.take_step(step);
            Some(adds.into_iter().map(|add| data.add(add, client, acknowledged)).collect())
        })
        .await
    }

    /// It has no fate, so that background work takes none that a test has meant for another call.
    async fn count_members(&self) -> Result<u64> {
        Ok(self.data.lock().members.len() as u64)
    }

    async fn members(&self, family: &str, from: &str, most: usize) -> Result<Vec<(String, u64)>> {
        let (family, from) = (family.to_owned(), from.to_owned());
        self.run(move |data, _| {
            let later = data.members.range((family.clone(), from)..);
            let own = later.take_while(|(key, _)| key.0 == family).take(most);
            own.map(|(key, mark)| (key.1.clone(), *mark)).collect()
        })
        .await
    }

    async fn receipts(&self, prefix: &str) -> Result<Vec<(String, u64)>> {
        let prefix = prefix.to_owned();
        self.run(move |data, _| {
            data.receipts
                .clone()
                .into_iter()
                .filter(|(name, _)| name.starts_with(&prefix))
                .collect()
        })
        .await
    }

    async fn swap_receipt(
        &self,
        at: Fence<'_>,
        name: &str,
        old: Option<u64>,
        new: Option<u64>,
    ) -> Result<bool> {
        let name = name.to_owned();
        self.fenced(at, move |data, holds, _| {
            if !holds || data.receipts.get(&name).copied() != old {
                return false;
            }
            match new {
                Some(new) => data.receipts.insert(name, new),
                None => data.receipts.remove(&name),
            };
            true
        })
        .await
    }

    async fn swap_definitions(
        &self,
        at: Fence<'_>,
        swaps: &[DefinitionSwap<'_>],
    ) -> Result<Vec<bool>> {
        let own = |&DefinitionSwap { tag, revision, new, .. }| {
            OwnedSwap::new(tag, revision, new.to_owned())
        };
        let swaps: Vec<_> = swaps.iter().map(own).collect();
        self.fenced(at, move |data, holds, _| {
            let mut won = Vec::new();
            for OwnedSwap { tag, revision, change } in swaps {
                let has_won = holds && data.revision(&tag) == revision;
                if has_won {
                    data.define(tag, change);
                }
                won.push(has_won);
            }
            won
        })
        .await
    }

    async fn list(&self, after: Option<&str>, most: usize) -> Result<Vec<(String, String)>> {
        let from = after.map_or(Bound::Unbounded, |after| Bound::Excluded(after.to_owned()));
        self.run(move |data, _| {
            let later = data.records.range((from, Bound::Unbounded));
            later
                .filter_map(|(tag, record)| Some((tag.clone(), record.definition.clone()?)))
                .take(most)
                .collect()
        })
        .await
    }

    async fn changes(&self, since: u64) -> Result<Vec<(String, String)>> {
        self.run(move |data, _| {
            let changed = data.records.iter().filter(|(_, record)| record.revision > since);
            changed
                .filter_map(|(tag, record)| Some((tag.clone(), record.definition.clone()?)))
                .collect()
        })
        .await
    }
}
