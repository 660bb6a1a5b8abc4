//! Chooses the requests of the next batch: the oldest ones whose tags are ready, grouped by counter.
//!
//! A request that must wait stays where it is, and so do all later ones for its name. That keeps their order.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use smol_str::{SmolStr, format_smolstr};
use tokio::time::Instant;

use super::counter::CounterStep;
use super::locks::{CounterName, Locks};
use super::pipeline::{Operation, Origin, Pipeline};
use super::preparations::{Preparation, Preparations};
use super::queue::WaitingPipeline;
use crate::common::names::first_bytes;
use crate::engine::catalog::{Catalog, check_clock};
use crate::engine::error::Error;
use crate::engine::readiness::{Purpose, TagReading};
use crate::engine::store::Store;
use crate::engine::tag::Tag;

/// The most requests that are looked at for one batch. Any number of them can share a counter.
const MOST_REQUESTS: usize = 8192;

/// The counters of one commit, and every tag that was looked at for it.
#[derive(Default)]
pub struct Batch {
    pub tags: Vec<BatchTag>,
    /// Sorted as the store wants them.
    pub counters: Vec<BatchCounter>,
    pub steps: Vec<CounterStep>,
    /// The pipelines that were looked at, in the order of those that wait.
    pub pipelines: Vec<Arc<Pipeline>>,
    /// When the first locked counter that has a request may be tried again.
    pub next_try: Option<Instant>,
}

/// A strict tag or a family.
pub struct BatchTag {
    pub tag: Arc<Tag>,
    pub preparation: Option<Preparation>,
    /// What the tag must be prepared for, once a request waits for that.
    pub awaits: Option<Purpose>,
    /// Some of its requests are in the batch.
    pub is_in_batch: bool,
    /// Why the tag as a whole has refused a request.
    pub refusal: Option<Error>,
    is_current: bool,
    may_add: bool,
    is_purged: bool,
    has_families_under: bool,
    clock_error: Option<Error>,
}

/// The requests for one name, in their order.
pub struct BatchCounter {
    /// An index into [`Batch::tags`].
    pub tag: usize,
    /// Its part of [`Batch::steps`].
    pub steps: Range<usize>,
}

/// A request that is to be sent.
#[derive(Clone, Copy)]
struct Pick {
    /// Most comparisons need only these two, which stand for the names of the tag and of the member.
    rank: u32,
    first_bytes: u64,
    tag: u32,
    /// Its [`Origin`], in half the size.
    pipeline: u32,
    request: u32,
}

/// What is done with one request.
enum Decision {
    Send,
    Wait,
    Refuse(Box<Error>),
}

/// A batch in the making.
pub struct BatchBuilder<'a> {
    catalog: &'a Catalog,
    store: &'a Store,
    preparations: &'a mut Preparations,
    locks: &'a Locks,
    now: Instant,
    batch: Batch,
    /// The index of each tag.
    tags: HashMap<SmolStr, usize>,
    picks: Vec<Pick>,
}

impl<'a> BatchBuilder<'a> {
    pub fn new(
        catalog: &'a Catalog,
        store: &'a Store,
        preparations: &'a mut Preparations,
        locks: &'a Locks,
    ) -> Self {
        Self {
            catalog,
            store,
            preparations,
            locks,
            now: Instant::now(),
            batch: Batch::default(),
            tags: HashMap::default(),
            picks: Vec::new(),
        }
    }

    /// Fills the batch from the pipelines, and answers the requests that are refused.
    pub fn fill(mut self, pipelines: &mut [WaitingPipeline]) -> Batch {
        for waiting in pipelines {
            if self.picks.len() >= MOST_REQUESTS {
                break;
            }
            self.pick_from(waiting);
        }
        self.sort_picks();
        self.group_picks();
        self.batch
    }

    fn pick_from(&mut self, waiting: &mut WaitingPipeline) {
        let pipeline = waiting.pipeline.clone();
        // The last request's tag: its index in the pipeline, and in the batch.
        let mut last = None;
        for (index, request) in pipeline.requests.iter().enumerate() {
            if waiting.is_answered(index) {
                continue;
            }
            let tag = match last {
                Some((of_pipeline, tag)) if of_pipeline == request.tag => tag,
                _ => self.look_at(&pipeline.tags[request.tag]),
            };
            last = Some((request.tag, tag));
            let Some(tag) = tag else {
                waiting.answer(index, Err(Error::Rerouted));
                continue;
            };
            let member = pipeline.member(request);
            match self.judge(tag, member, request.operation, waiting.number) {
                Decision::Wait => {}
                Decision::Refuse(error) => waiting.answer(index, Err(*error)),
                Decision::Send => self.picks.push(Pick {
                    rank: 0,
                    first_bytes: first_bytes(member.unwrap_or_default().as_bytes()),
                    tag: tag as u32,
                    pipeline: self.batch.pipelines.len() as u32,
                    request: index as u32,
                }),
            }
        }
        self.batch.pipelines.push(pipeline);
    }

    /// Sorts them by tag and member, and then by age.
    fn sort_picks(&mut self) {
        let batch = &self.batch;
        let mut by_name: Vec<_> = (0..batch.tags.len()).collect();
        by_name.sort_unstable_by_key(|index| &batch.tags[*index].tag.name);
        let mut ranks = vec![0; by_name.len()];
        for (rank, index) in (0..).zip(by_name) {
            ranks[index] = rank;
        }
        for pick in &mut self.picks {
            pick.rank = ranks[pick.tag as usize];
        }
        self.picks.sort_unstable_by_key(|pick| pick.prefix());
        for alike in self.picks.chunk_by_mut(|a, b| a.prefix() == b.prefix()) {
            alike.sort_unstable_by_key(|pick| (batch.member_at(pick.origin()), pick.origin()));
        }
    }

    /// Makes a counter of each name's picks. If those are more than the store takes, the oldest go first.
    fn group_picks(&mut self) {
        let batch = &mut self.batch;
        let is_same = |a: &Pick, b: &Pick| {
            a.prefix() == b.prefix() && batch.member_at(a.origin()) == batch.member_at(b.origin())
        };
        let mut groups: Vec<_> = self.picks.chunk_by(is_same).collect();
        let most = self.store.max_adds();
        if groups.len() > most {
            let mut ages: Vec<_> = groups.iter().map(|picks| picks[0].origin()).collect();
            let first_left_out = *ages.select_nth_unstable(most).1;
            groups.retain(|picks| picks[0].origin() < first_left_out);
        }
        batch.counters.reserve(groups.len());
        batch.steps.reserve(self.picks.len());
        for picks in groups {
            let tag = picks[0].tag as usize;
            let start = batch.steps.len();
            for origin in picks.iter().map(|pick| pick.origin()) {
                let operation = batch.pipelines[origin.pipeline].requests[origin.request].operation;
                batch.steps.push(CounterStep::new(operation, origin));
            }
            batch.counters.push(BatchCounter { tag, steps: start..batch.steps.len() });
            batch.tags[tag].is_in_batch = true;
        }
    }

    /// The tag's index in the batch. `None` if another has its name, as after a purge.
    fn look_at(&mut self, tag: &Arc<Tag>) -> Option<usize> {
        if let Some(index) = self.tags.get(&tag.name) {
            return Arc::ptr_eq(&self.batch.tags[*index].tag, tag).then_some(*index);
        }
        let state = tag.state();
        let preparation = self.preparations.take(tag);
        let reading = preparation.as_ref().and_then(Preparation::reading);
        let has_period = state.settings.calendar.is_some();
        let families = &self.catalog.tags.families;
        self.batch.tags.push(BatchTag {
            tag: tag.clone(),
            awaits: None,
            is_in_batch: false,
            refusal: None,
            is_current: preparation.as_ref().is_some_and(|it| it.is_current(tag, self.store)),
            may_add: reading.is_none_or(|reading| reading.is_ready_for(Purpose::Add)),
            is_purged: state.is_purged,
            has_families_under: state.settings.is_family && families.has_any_under(&tag.name),
            clock_error: if has_period { check_clock(self.store).err() } else { None },
            preparation,
        });
        self.tags.insert(tag.name.clone(), self.batch.tags.len() - 1);
        Some(self.batch.tags.len() - 1)
    }

    /// Judges a request of the pipeline with this number.
    fn judge(
        &mut self,
        tag: usize,
        member: Option<&str>,
        operation: Operation,
        number: u64,
    ) -> Decision {
        let of_tag = &mut self.batch.tags[tag];
        let decision = of_tag.judge(operation, number);
        let name = &of_tag.tag.name;
        match decision {
            Decision::Send => {}
            Decision::Refuse(error) if member.is_some() => {
                return Decision::Refuse(error.in_family(name).into());
            }
            other => return other,
        }
        // This node knows the names of the header that the family was prepared under, so this answer is final.
        if let Some(member) = member
            && of_tag.has_families_under
            && self.catalog.tags.family_of(&format_smolstr!("{name}{member}")).as_ref()
                != Some(name)
        {
            return Decision::Refuse(Error::Rerouted.into());
        }
        if self.locks.is_empty() {
            return Decision::Send;
        }
        match self.locks.get(&(name.clone(), member.map(SmolStr::new)), self.now) {
            None => Decision::Send,
            Some(lock) if lock.is_lasting() => {
                Decision::Refuse(Error::RowLocked { store: self.store.name().into() }.into())
            }
            Some(lock) => {
                let first = self.batch.next_try.map_or(lock.until, |it| it.min(lock.until));
                self.batch.next_try = Some(first);
                Decision::Wait
            }
        }
    }
}

impl Batch {
    /// If the counter is a member, what follows the family's name in its own.
    #[inline]
    pub fn member(&self, counter: &BatchCounter) -> Option<&str> {
        self.member_at(self.steps[counter.steps.start].origin)
    }

    /// The counter's whole name, in its two parts.
    pub fn name(&self, counter: &BatchCounter) -> CounterName {
        (self.tags[counter.tag].tag.name.clone(), self.member(counter).map(SmolStr::new))
    }

    #[inline]
    fn member_at(&self, origin: Origin) -> Option<&str> {
        let pipeline = &self.pipelines[origin.pipeline];
        pipeline.member(&pipeline.requests[origin.request])
    }
}

impl Pick {
    fn prefix(self) -> u128 {
        u128::from(self.rank) << 64 | u128::from(self.first_bytes)
    }

    fn origin(self) -> Origin {
        Origin { pipeline: self.pipeline as usize, request: self.request as usize }
    }
}

impl BatchTag {
    /// The reading of a tag that has a request in the batch.
    pub fn reading(&self) -> &TagReading {
        let reading = self.preparation.as_ref().and_then(Preparation::reading);
        reading.expect("only a tag that is ready is in a batch")
    }

    /// The highest mark that a strict tag is known to have reached. It is 0 for a family.
    pub fn known_mark(&self) -> u64 {
        self.preparation.as_ref().map_or(0, |preparation| preparation.mark)
    }

    fn judge(&mut self, operation: Operation, number: u64) -> Decision {
        if self.is_purged {
            return Decision::Refuse(Error::Rerouted.into());
        }
        let writes = !matches!(operation, Operation::Read);
        let serves = |preparation: &&Preparation| {
            self.awaits.is_none()
                && (self.is_current || number <= preparation.covers)
                && (self.may_add || !writes)
        };
        let Some(preparation) = self.preparation.as_ref().filter(serves) else {
            if self.awaits != Some(Purpose::Add) {
                self.awaits = Some(if writes { Purpose::Add } else { Purpose::Read });
            }
            return Decision::Wait;
        };
        let refusal = match &preparation.outcome {
            Err(error) => Some(error),
            Ok(reading) if reading.doubt().is_some() && !operation.only_raises() => reading.doubt(),
            Ok(_) if matches!(operation, Operation::Draw(_)) => self.clock_error.as_ref(),
            Ok(_) => None,
        };
        let Some(error) = refusal else { return Decision::Send };
        self.refusal.get_or_insert_with(|| error.clone());
        Decision::Refuse(error.clone().into())
    }
}
