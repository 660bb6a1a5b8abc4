//! The kinds of call that tags share, and how a batch of each is sent to the back end.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::backend::{DefinitionSwap, MarkSwap};
use super::group::{Group, Item};
use super::link::Link;
use super::loaded::View;
use super::receipts::{LANES, lane_of};
use super::{Error, LoadedTag, Receipt, Record, Result, Slot, StoreSettings};

pub(super) struct Batches {
    loads: Group<Load>,
    definitions: Group<Swap<Definition>>,
    /// Apart from the moves, since a transaction that both inserts and updates could deadlock.
    first_marks: Group<Swap<Mark>>,
    moves: Group<Swap<Mark>>,
    /// One for each receipt.
    lanes: [Group<Swap<MarkWithReceipt>>; LANES],
}

impl Batches {
    pub fn new(settings: &StoreSettings, concurrency: usize) -> Self {
        // Sled's thread commits all the calls that wait for it together, so none is held back.
        let local = settings.location.directory().map(|_| concurrency);
        let (turns, patience) = (|shared| local.unwrap_or(shared), settings.patience());
        Self {
            loads: Group::new(turns(2), patience),
            definitions: Group::new(turns(1), patience),
            first_marks: Group::new(turns(1), patience),
            moves: Group::new(turns(2), patience),
            lanes: std::array::from_fn(|_| Group::new(1, patience)),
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

    pub async fn swap_definition(&self, link: &Link, at: &LoadedTag, new: &str) -> Result<bool> {
        Ok(swap(link, &self.definitions, at, Definition(new.into())).await?.is_some())
    }

    pub async fn swap_mark(
        &self,
        link: &Link,
        at: &LoadedTag,
        slot: Slot,
        new: u64,
    ) -> Result<bool> {
        let old = at.mark(slot);
        let group = if old.is_some() { &self.moves } else { &self.first_marks };
        Ok(swap(link, group, at, Mark { slot, old, new }).await?.is_some())
    }

    pub async fn move_mark_with_receipt(
        &self,
        link: &Link,
        at: &LoadedTag,
        slot: Slot,
        old: u64,
        new: u64,
    ) -> Result<Option<Receipt>> {
        assert!(i64::try_from(new).is_ok() && at.record.definition.is_some());
        let mark = MarkWithReceipt(Mark { slot, old: Some(old), new });
        Ok(swap(link, &self.lanes[lane_of(&at.tag)], at, mark).await?.flatten())
    }
}

/// `None` if the swap has lost, and otherwise its receipt, if it has one.
async fn swap<C: Change>(
    link: &Link,
    group: &Group<Swap<C>>,
    at: &LoadedTag,
    change: C,
) -> Result<Option<Option<Receipt>>> {
    link.opened()?;
    let (view, tag, revision) = (at.view.clone(), at.tag.clone(), at.record.revision);
    let outcome = group.call(link, Swap { view, tag, revision, change }).await;
    let unknown = || Err(Error::Down("a call that shared this commit was given up".into()));
    match outcome.unwrap_or_else(unknown)? {
        Outcome::Won(receipt) => Ok(Some(receipt)),
        Outcome::Lost(check) => {
            let checked = check.get_or_init(|| Box::pin(link.check_after_lost_swap())).await;
            checked.clone().map(|()| None)
        }
    }
}

struct Load(String);

/// One tag's part in a batch of swaps.
struct Swap<C> {
    view: View,
    tag: String,
    revision: u64,
    change: C,
}

struct Definition(String);

struct Mark {
    slot: Slot,
    old: Option<u64>,
    new: u64,
}

struct MarkWithReceipt(Mark);

enum Outcome {
    Won(Option<Receipt>),
    /// The losers of a batch share one check of the header, which its winners don't wait for.
    Lost(Arc<OnceCell<Result<()>>>),
}

/// A kind of swap.
#[async_trait]
trait Change: Send + Sync + Sized {
    /// Returns which swaps have won, and the receipt that rose with them.
    async fn send(link: &Link, batch: &[Swap<Self>]) -> Result<(Vec<bool>, Option<Receipt>)>;
}

#[async_trait]
impl Item for Load {
    type Runner = Link;
    type Answer = Record;

    fn most(link: &Link) -> usize {
        link.backend.most().loads
    }

    /// One read answers all who ask for the same tag.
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
impl<C: Change> Item for Swap<C> {
    type Runner = Link;
    type Answer = Outcome;

    fn most(link: &Link) -> usize {
        link.backend.most().swaps
    }

    fn key(&self) -> Option<&str> {
        Some(&self.tag)
    }

    /// A batch has one fence, so it must be each item's own.
    fn fits(&self, leader: &Self) -> bool {
        self.view.fence() == leader.view.fence() && self.view.resets == leader.view.resets
    }

    async fn run(link: &Link, batch: &[Self]) -> Result<Vec<Outcome>> {
        let ((won, receipt), check) = (C::send(link, batch).await?, Arc::default());
        let outcome = |won| match won {
            true => Outcome::Won(receipt),
            false => Outcome::Lost(Arc::clone(&check)),
        };
        Ok(won.into_iter().map(outcome).collect())
    }
}

#[async_trait]
impl Change for Definition {
    async fn send(link: &Link, batch: &[Swap<Self>]) -> Result<(Vec<bool>, Option<Receipt>)> {
        let swaps = batch.iter().map(|Swap { tag, revision, change, .. }| DefinitionSwap {
            tag,
            revision: *revision,
            new: &change.0,
        });
        let swaps: Vec<_> = swaps.collect();
        let swap = link.backend.swap_definitions(batch[0].view.fence(), &swaps);
        Ok((link.call(link.settings.timeout, swap).await?, None))
    }
}

#[async_trait]
impl Change for Mark {
    async fn send(link: &Link, batch: &[Swap<Self>]) -> Result<(Vec<bool>, Option<Receipt>)> {
        let swaps: Vec<_> = batch.iter().map(|swap| swap.of_mark(&swap.change)).collect();
        let swap = link.backend.swap_marks(batch[0].view.fence(), &swaps, None);
        Ok((link.call(link.settings.timeout, swap).await?, None))
    }
}

#[async_trait]
impl Change for MarkWithReceipt {
    async fn send(link: &Link, batch: &[Swap<Self>]) -> Result<(Vec<bool>, Option<Receipt>)> {
        let swaps: Vec<_> = batch.iter().map(|swap| swap.of_mark(&swap.change.0)).collect();
        let Swap { view, tag, .. } = &batch[0];
        let turn = link.queue(link.receipts.turn(lane_of(tag))).await?;
        let (backend, now_ms) = (&*link.backend, link.receipt_time_ms(&view.opened));
        let swap = async {
            turn.prepare(backend, now_ms).await?;
            let Some(step) = turn.step(view.resets, now_ms) else {
                return Ok((vec![false; swaps.len()], None));
            };
            let won = backend.swap_marks(view.fence(), &swaps, Some(step)).await?;
            let receipt = won.contains(&true).then(|| turn.confirm(step.new));
            Ok((won, receipt))
        };
        link.call(link.settings.timeout, swap).await
    }
}

impl<C> Swap<C> {
    fn of_mark(&self, &Mark { slot, old, new }: &Mark) -> MarkSwap<'_> {
        MarkSwap { tag: &self.tag, revision: self.revision, slot, old, new }
    }
}
