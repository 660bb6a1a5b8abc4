//! Sends the reads and swaps of single tags to the back end in batches.
//!
//! Each kind of call has its own [`Group`], which gathers the calls that wait at the same time.
//! This file says which of them may share a batch, and how each kind of batch is sent.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::backend::{Backend, DefinitionSwap, Fence, FirstSegment, MarkSwap, ReceiptStep};
use super::committer::{self, Write};
use super::group::{BatchItem, Group};
use super::link::Link;
use super::loaded::Basis;
use super::roster::commits::{Commit, MarkKey};
use super::roster::receipts::{SWAP_LANES, lane_of};
use super::{Error, LoadedTag, Receipt, Record, Result, Slot, StoreSettings};

/// One store's queues, one for each kind of call.
pub(super) struct Batches {
    loads: Group<Load>,
    definitions: Group<PendingSwap<NewDefinition>>,
    /// Swaps that create a mark. They are kept apart from `moves`, since a transaction that both
    /// inserts and updates could deadlock.
    first_marks: Group<PendingSwap<NewMark>>,
    moves: Group<PendingSwap<NewMark>>,
    /// Moves of a mark that also raise a receipt, in one queue for each receipt.
    lanes: [Group<PendingSwap<NewMarkWithReceipt>>; SWAP_LANES],
    first_segments: [Group<PendingSwap<NewSegment>>; SWAP_LANES],
}

impl Batches {
    /// Makes the queues. `concurrency` is how many calls the link allows in flight.
    pub fn new(settings: &StoreSettings, concurrency: usize) -> Self {
        // Sled's thread commits all the calls that wait for it together, so none is held back.
        let turns = |if_shared| if settings.is_shared() { if_shared } else { concurrency };
        let queue_timeout = settings.queue_timeout();
        Self {
            loads: Group::new(turns(2), queue_timeout),
            definitions: Group::new(turns(1), queue_timeout),
            first_marks: Group::new(turns(1), queue_timeout),
            moves: Group::new(turns(2), queue_timeout),
            lanes: std::array::from_fn(|_| Group::new(1, queue_timeout)),
            first_segments: std::array::from_fn(|_| Group::new(1, queue_timeout)),
        }
    }

    pub async fn load_record(&self, link: &Link, tag: &str) -> Result<Record> {
        loop {
            // A read does no harm, so it queues again if its leader is dropped.
            if let Some(record) = self.loads.call(link, Load(tag.into())).await {
                return record;
            }
        }
    }

    /// Replaces the definition that was read in `at`. Returns `false` if the swap has lost.
    pub async fn swap_definition(
        &self,
        link: &Link,
        at: &LoadedTag,
        text: &str,
        shifted: u64,
    ) -> Result<bool> {
        let change = NewDefinition { text: text.into(), shifted };
        Ok(swap(link, &self.definitions, at, change).await?.has_won())
    }

    /// Creates the mark in `slot`, or moves it from where it was read in `at`. Returns `false` if
    /// the swap has lost.
    pub async fn swap_mark(
        &self,
        link: &Link,
        at: &LoadedTag,
        slot: Slot,
        new: u64,
    ) -> Result<bool> {
        let old = at.mark(slot);
        let group = if old.is_some() { &self.moves } else { &self.first_marks };
        Ok(swap(link, group, at, NewMark { slot, old, new }).await?.has_won())
    }

    /// Moves a mark, and raises the tag's receipt in the same commit. Returns that receipt, or
    /// `None` if the swap has lost.
    pub async fn move_mark_with_receipt(
        &self,
        link: &Link,
        at: &LoadedTag,
        slot: Slot,
        old: u64,
        new: u64,
    ) -> Result<Option<Receipt>> {
        assert!(i64::try_from(new).is_ok() && at.record.definition.is_some());
        let mark = NewMarkWithReceipt(NewMark { slot, old: Some(old), new });
        Ok(swap(link, &self.lanes[lane_of(&at.tag)], at, mark).await?.receipt())
    }

    /// Like [`Batches::move_mark_with_receipt`] for a segment mark that is missing, with a new definition.
    pub async fn first_segment(
        &self,
        link: &Link,
        at: &LoadedTag,
        definition: &str,
        end: u64,
    ) -> Result<Option<Receipt>> {
        let segment = NewSegment { definition: definition.into(), end };
        Ok(swap(link, &self.first_segments[lane_of(&at.tag)], at, segment).await?.receipt())
    }
}

/// Queues one swap and waits for its outcome. If it has lost, this also waits for the check of the header.
async fn swap<C: SwapKind>(
    link: &Link,
    group: &Group<PendingSwap<C>>,
    at: &LoadedTag,
    change: C,
) -> Result<SwapOutcome> {
    link.opened()?;
    let pending = PendingSwap {
        basis: at.basis.clone(),
        tag: at.tag.clone(),
        revision: at.record.revision,
        change,
    };
    let Some(outcome) = group.call(link, pending).await else {
        return Err(Error::Down("a call that shared this commit was given up".into()));
    };
    let outcome = outcome?;
    if let SwapOutcome::Lost(check) = &outcome {
        check.get_or_init(|| Box::pin(link.recheck())).await.clone()?;
    }
    Ok(outcome)
}

struct Load(String);

/// One tag's part in a batch of swaps.
struct PendingSwap<C> {
    basis: Basis,
    tag: String,
    revision: u64,
    change: C,
}

struct NewDefinition {
    text: String,
    shifted: u64,
}

struct NewMark {
    slot: Slot,
    old: Option<u64>,
    new: u64,
}

struct NewMarkWithReceipt(NewMark);

struct NewSegment {
    definition: String,
    end: u64,
}

enum SwapOutcome {
    Won(Option<Receipt>),
    /// The losers of a batch share one check of the header, which its winners don't wait for.
    Lost(Arc<OnceCell<Result<()>>>),
}

impl SwapOutcome {
    fn has_won(&self) -> bool {
        matches!(self, Self::Won(_))
    }

    fn receipt(&self) -> Option<Receipt> {
        match self {
            Self::Won(receipt) => *receipt,
            Self::Lost(_) => None,
        }
    }
}

/// Which swaps of a batch have won, and the receipt that rose with them.
struct SentBatch {
    won: Vec<bool>,
    receipt: Option<Receipt>,
}

/// A kind of swap, which knows how to send a batch of its kind.
#[async_trait]
trait SwapKind: Send + Sync + Sized {
    async fn send(link: &Link, batch: &[PendingSwap<Self>]) -> Result<SentBatch>;
}

#[async_trait]
impl BatchItem for Load {
    type Runner = Link;
    type Answer = Record;

    fn max_batch(link: &Link) -> usize {
        link.backend.batch_limits().loads
    }

    /// Loads need no key: those of one tag may share a batch, where one read answers them all.
    fn key(&self) -> Option<&str> {
        None
    }

    fn fits(&self, _: &Self) -> bool {
        true
    }

    async fn run(link: &Link, batch: &[Self]) -> Result<Vec<Record>> {
        let asked = || batch.iter().map(|load| load.0.as_str());
        let mut tags: Vec<_> = asked().collect();
        tags.sort_unstable();
        tags.dedup();
        let records = link.call(link.settings.timeout, link.backend.load(&tags)).await?;
        if batch.len() == 1 {
            return Ok(records);
        }
        Ok(asked().map(|tag| records[tags.partition_point(|other| *other < tag)].clone()).collect())
    }
}

#[async_trait]
impl<C: SwapKind> BatchItem for PendingSwap<C> {
    type Runner = Link;
    type Answer = SwapOutcome;

    fn max_batch(link: &Link) -> usize {
        link.backend.batch_limits().swaps
    }

    fn key(&self) -> Option<&str> {
        Some(&self.tag)
    }

    fn fits(&self, leader: &Self) -> bool {
        self.basis.is_same(&leader.basis)
    }

    async fn run(link: &Link, batch: &[Self]) -> Result<Vec<SwapOutcome>> {
        let SentBatch { won, receipt } = C::send(link, batch).await?;
        let check = Arc::default();
        let outcome = |won| {
            if won { SwapOutcome::Won(receipt) } else { SwapOutcome::Lost(Arc::clone(&check)) }
        };
        Ok(won.into_iter().map(outcome).collect())
    }
}

#[async_trait]
impl SwapKind for NewDefinition {
    async fn send(link: &Link, batch: &[PendingSwap<Self>]) -> Result<SentBatch> {
        let swaps = batch.iter().map(|PendingSwap { tag, revision, change, .. }| DefinitionSwap {
            tag,
            revision: *revision,
            new: &change.text,
            shifted: change.shifted,
        });
        let swaps: Vec<_> = swaps.collect();
        let swap = link.backend.swap_definitions(batch[0].basis.fence(), &swaps);
        Ok(SentBatch { won: link.call(link.settings.timeout, swap).await?, receipt: None })
    }
}

#[async_trait]
impl SwapKind for NewMark {
    async fn send(link: &Link, batch: &[PendingSwap<Self>]) -> Result<SentBatch> {
        let swaps: Vec<_> = batch.iter().map(|swap| swap.of_mark(&swap.change)).collect();
        let swap = link.backend.swap_marks(batch[0].basis.fence(), &swaps, None);
        Ok(SentBatch { won: link.call(link.settings.timeout, swap).await?, receipt: None })
    }
}

#[async_trait]
impl SwapKind for NewMarkWithReceipt {
    async fn send(link: &Link, batch: &[PendingSwap<Self>]) -> Result<SentBatch> {
        let swaps: Vec<_> = batch.iter().map(|swap| swap.of_mark(&swap.change.0)).collect();
        commit(link, batch, Moves(&swaps)).await
    }
}

#[async_trait]
impl SwapKind for NewSegment {
    async fn send(link: &Link, batch: &[PendingSwap<Self>]) -> Result<SentBatch> {
        let firsts = batch.iter().map(|PendingSwap { tag, revision, change, .. }| FirstSegment {
            tag,
            revision: *revision,
            definition: &change.definition,
            end: change.end,
        });
        commit(link, batch, Firsts(&firsts.collect::<Vec<_>>())).await
    }
}

/// Sends the `write` that stands for a batch with the receipt of its lane.
async fn commit<C>(
    link: &Link,
    batch: &[PendingSwap<C>],
    write: impl Write<Outcome = Vec<bool>>,
) -> Result<SentBatch> {
    let PendingSwap { basis, tag, .. } = &batch[0];
    Ok(match committer::commit(link, lane_of(tag), basis, write).await? {
        Some((won, receipt)) => SentBatch { won, receipt: Some(receipt) },
        None => SentBatch { won: vec![false; batch.len()], receipt: None },
    })
}

/// Swaps that move marks with a receipt.
struct Moves<'a>(&'a [MarkSwap<'a>]);

impl Write for Moves<'_> {
    type Outcome = Vec<bool>;

    async fn send(
        &self,
        backend: &dyn Backend,
        at: Fence<'_>,
        step: ReceiptStep<'_>,
    ) -> Result<Option<Vec<bool>>> {
        let won = backend.swap_marks(at, self.0, Some(step)).await?;
        Ok(won.contains(&true).then_some(won))
    }

    fn commits(&self, won: &Vec<bool>) -> impl Iterator<Item = Commit> {
        let rises = self.0.iter().zip(won).filter(|(swap, won)| **won && Some(swap.new) > swap.old);
        rises.map(|(swap, _)| Commit {
            tag: swap.tag.into(),
            key: MarkKey::Slot(swap.slot),
            end: swap.new,
        })
    }
}

struct Firsts<'a>(&'a [FirstSegment<'a>]);

impl Write for Firsts<'_> {
    type Outcome = Vec<bool>;

    async fn send(
        &self,
        backend: &dyn Backend,
        at: Fence<'_>,
        step: ReceiptStep<'_>,
    ) -> Result<Option<Vec<bool>>> {
        let won = backend.first_segments(at, self.0, step).await?;
        Ok(won.contains(&true).then_some(won))
    }

    fn commits(&self, won: &Vec<bool>) -> impl Iterator<Item = Commit> {
        let winners = self.0.iter().zip(won).filter(|(_, won)| **won);
        winners.map(|(first, _)| Commit {
            tag: first.tag.into(),
            key: MarkKey::Slot(Slot::Segment),
            end: first.end,
        })
    }
}

impl<C> PendingSwap<C> {
    fn of_mark(&self, &NewMark { slot, old, new }: &NewMark) -> MarkSwap<'_> {
        MarkSwap { tag: &self.tag, revision: self.revision, slot, old, new }
    }
}
