//! The task that sends one store's strict requests, a batch at a time.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep_until};

use super::batch::{Batch, BatchBuilder, BatchCounter, BatchTag};
use super::counter::{CounterStep, Plan, Settled};
use super::gather::Gatherer;
use super::locks::{CounterName, Locks};
use super::new_members::{NewMembers, is_barred};
use super::notes::{journal_line, members_new_mark, note_furthest};
use super::pipeline::{CounterAnswer, Operation, Origin};
use super::preparations::{Preparation, Preparations};
use super::queue::{WaitingPipeline, WriteQueue};
use crate::engine::catalog::{Catalog, busy, note_failure, note_recovery, store_error};
use crate::engine::editor::Editor;
use crate::engine::error::{Error, ErrorKind};
use crate::engine::journal;
use crate::engine::store::{self, ATTEMPTS, CounterAdd, Found, Slot, Store, add_each};
use crate::engine::tag::Reserved;

/// Takes the pipelines from a queue, and commits their requests to its store.
pub struct Writer {
    catalog: Arc<Catalog>,
    index: usize,
    queue: Arc<WriteQueue>,
    /// The pipelines that were taken from the queue and have not ended, oldest first.
    waiting: Vec<WaitingPipeline>,
    preparations: Preparations,
    locks: Locks,
    new_members: NewMembers,
    /// The counters that the last batch has found further on than it had thought, with their marks.
    seen: HashMap<CounterName, u64>,
}

/// What a batch has done for one tag or family.
#[derive(Default)]
struct TagTally {
    issued: u64,
    has_moved: bool,
    /// Its reading is out of date.
    has_lost: bool,
    /// Where a strict tag's mark stands.
    mark: Option<u64>,
}

/// What a batch leaves to be done for one counter.
#[derive(PartialEq, Eq)]
enum Next {
    /// Its requests are answered, or wait for something else: a rise of their own, or the end of a lock.
    Nothing,
    /// The plan has served none. They join the next batch, and this one counts against their attempts.
    Retry,
}

impl Writer {
    pub fn new(editor: Arc<Editor>, index: usize, queue: Arc<WriteQueue>) -> Self {
        Self {
            catalog: editor.catalog.clone(),
            index,
            queue,
            waiting: Vec::new(),
            preparations: Preparations::new(editor, index),
            locks: Locks::default(),
            new_members: NewMembers::default(),
            seen: HashMap::default(),
        }
    }

    /// Sends batches until the engine closes.
    pub async fn run(mut self) {
        let catalog = self.catalog.clone();
        let store = catalog.routes.store(self.index);
        let mut gatherer = Gatherer::default();
        while !catalog.refills.is_closing() {
            self.queue.take(&mut self.waiting);
            if !self.waiting.is_empty() {
                gatherer.gather(&self.queue, &mut self.waiting, store.max_adds()).await;
            }
            let mut batch = self.next_batch(store);
            let is_empty = batch.counters.is_empty();
            let next_try = batch.next_try;
            let tallies = self.send(store, &mut batch).await;
            self.finish(batch, tallies);
            let ended = self.end_answered();
            if is_empty && !catalog.refills.is_closing() {
                self.await_work(next_try).await;
            } else if store.is_shared() && ended > 0 {
                self.queue.take(&mut self.waiting);
                gatherer.expect(ended + self.waiting.len());
            }
        }
        self.queue.take(&mut self.waiting);
        self.waiting.drain(..).for_each(WaitingPipeline::end);
        while self.preparations.next().await.is_some() {}
    }

    fn next_batch(&mut self, store: &Store) -> Batch {
        self.waiting.retain(|waiting| !waiting.is_abandoned());
        self.preparations.collect();
        if !self.locks.is_empty() {
            self.locks.forget_old(Instant::now());
        }
        let builder = BatchBuilder::new(&self.catalog, store, &mut self.preparations, &self.locks);
        let batch = builder.fill(&mut self.waiting);
        let covers = self.waiting.last().map_or(0, |waiting| waiting.number);
        for BatchTag { tag, awaits, is_in_batch, .. } in &batch.tags {
            // A tag that is in the batch is prepared after it, so that the reading has the batch's mark.
            if let Some(purpose) = awaits
                && !is_in_batch
            {
                self.preparations.start(tag, *purpose, covers);
            }
        }
        batch
    }

    /// Waits for a new pipeline, the end of a preparation, or the next try of a locked counter.
    async fn await_work(&mut self, next_try: Option<Instant>) {
        tokio::select! {
            biased;
            () = self.queue.woken() => {}
            Some(()) = self.preparations.next() => {}
            Some(()) = OptionFuture::from(next_try.map(sleep_until)) => {}
        }
    }

    /// Commits the batch, and answers the requests that it has served. Returns a tally for each tag.
    async fn send(&mut self, store: &Store, batch: &mut Batch) -> Vec<TagTally> {
        let mut tallies: Vec<_> = batch.tags.iter().map(|_| TagTally::default()).collect();
        if batch.counters.is_empty() {
            return tallies;
        }
        let mut plans = self.plan(batch);
        self.new_members.bar(batch, &mut plans, store.room_for_members());
        let adds = batch.counters.iter().zip(&plans).map(|(counter, plan)| CounterAdd {
            at: &batch.tags[counter.tag].reading().loaded,
            member: batch.member(counter),
            rise: plan.rise,
            shift: plan.shift,
        });
        let outcomes = add_each(store, &adds.collect::<Vec<_>>()).await;
        note_furthest(batch, &plans, &outcomes);
        let mut losers = Vec::new();
        for ((counter, plan), outcome) in batch.counters.iter().zip(plans).zip(outcomes) {
            let tally = &mut tallies[counter.tag];
            let next = match outcome {
                Ok(Some(found)) => self.settle(batch, counter, plan, found, tally),
                Ok(None) => {
                    tally.has_lost = true;
                    Next::Retry
                }
                Err(error) => {
                    self.fail(store, batch, counter, plan, &error);
                    Next::Nothing
                }
            };
            if next == Next::Retry {
                losers.extend(batch.steps[counter.steps.clone()].iter().map(|step| step.origin));
            }
        }
        self.count_lost_batch(store, losers);
        tallies
    }

    fn plan(&mut self, batch: &mut Batch) -> Vec<Plan> {
        let now_ms = self.catalog.clock.unix_ms();
        let seen = std::mem::take(&mut self.seen);
        let mut plans = Vec::with_capacity(batch.counters.len());
        for counters in batch.counters.chunk_by(|a, b| a.tag == b.tag) {
            let tag = &batch.tags[counters[0].tag];
            let rules = tag.reading().state.counter_rules();
            let present = rules.period_at(now_ms);
            let least = tag.known_mark();
            for counter in counters {
                let seen = if seen.is_empty() { None } else { seen.get(&batch.name(counter)) };
                let seen = seen.copied().unwrap_or(0);
                let steps = &mut batch.steps[counter.steps.clone()];
                plans.push(Plan::new(steps, rules, present, least, seen));
            }
        }
        plans
    }

    /// Answers a counter's requests, now that the store has committed its plan.
    fn settle(
        &mut self,
        batch: &Batch,
        counter: &BatchCounter,
        plan: Plan,
        found: Found,
        tally: &mut TagTally,
    ) -> Next {
        let tag = &batch.tags[counter.tag];
        let steps = &batch.steps[counter.steps.clone()];
        if !self.locks.is_empty() {
            self.locks.remove(&batch.name(counter));
        }
        let is_member = tag.reading().state.settings.is_family;
        let stored = match found {
            Found::OwnRecord => {
                self.refuse(steps, &Error::Rerouted);
                return Next::Nothing;
            }
            Found::NoMark if is_member && is_barred(&plan) => {
                return self.admit_or_refuse(batch.name(counter), steps);
            }
            Found::NoMark if is_member => None,
            Found::Mark(mark) if mark >= tag.known_mark() => Some(mark),
            // The tag's mark is gone or has fallen. The next preparation halts it.
            Found::NoMark | Found::Mark(_) => {
                tally.has_lost = true;
                return Next::Retry;
            }
        };
        let mut exhausted = None;
        let rules = tag.reading().state.counter_rules();
        let settled = plan.settle(steps, rules, stored, |step, mark, answer| {
            if step.raises_to(mark).is_some() {
                let line = || journal_line(batch, counter, plan, step, Some(mark));
                journal::PendingLine::begin(line).end(true);
            }
            if let Err(error) = &answer
                && error.kind() == ErrorKind::Exhausted
            {
                exhausted = Some(error.clone());
            }
            self.answer(step.origin, answer);
        });
        let (issued, moved_to) = match settled {
            Settled::Done { issued, moved_to } => (issued, moved_to),
            Settled::Again { mark } => {
                self.seen.insert(batch.name(counter), mark);
                return Next::Retry;
            }
        };
        tally.issued += issued;
        tally.has_moved |= moved_to.is_some();
        // A member at its end is no failure of its family. Reports find it among the furthest.
        if let Some(member) = batch.member(counter) {
            if exhausted.is_some()
                && let Some(mark) = members_new_mark(&plan, found)
            {
                tag.tag.supply.lock().update(|pending| pending.furthest.put_first(member, mark));
            }
        } else {
            tally.mark = moved_to.or(stored);
            if let Some(error) = &exhausted
                && issued == 0
            {
                note_failure(&tag.tag, error);
            }
            if let Some(end) = moved_to {
                let reserved = Reserved { slot: Slot::Segment, end, receipt: None };
                tag.tag.supply.lock().history_mut(self.index).reserved = Some(reserved);
            }
        }
        Next::Nothing
    }

    /// Deals with a new member in a store that is near its limit.
    fn admit_or_refuse(&mut self, name: CounterName, steps: &[CounterStep]) -> Next {
        if self.new_members.admit(name) {
            return Next::Retry;
        }
        let settings = self.catalog.routes.store(self.index).settings();
        let most = settings.max_members;
        for step in steps {
            let answer = match step.operation {
                Operation::Read => Ok(CounterAnswer { last: None, ids: 0..0 }),
                _ => Err(Error::TooManyMembers { store: settings.name.clone(), most }),
            };
            self.waiting[step.origin.pipeline].answer(step.origin.request, answer);
        }
        Next::Nothing
    }

    /// Deals with a counter whose add has failed.
    fn fail(
        &mut self,
        store: &Store,
        batch: &Batch,
        counter: &BatchCounter,
        plan: Plan,
        cause: &store::Error,
    ) {
        let tag = &batch.tags[counter.tag];
        let steps = &batch.steps[counter.steps.clone()];
        let error = store_error(store, cause);
        match cause {
            store::Error::Locked => {
                if !self.locks.note(batch.name(counter)).is_lasting() {
                    return;
                }
                if batch.member(counter).is_none() {
                    note_failure(&tag.tag, &error);
                }
            }
            store::Error::Down(_) => {
                for step in &steps[..plan.steps] {
                    let line = || journal_line(batch, counter, plan, step, None);
                    // Left without an outcome, it says that the change may have happened.
                    drop(journal::PendingLine::begin(line));
                }
                note_failure(&tag.tag, &error);
            }
            store::Error::Rejected(_) | store::Error::Unusable(_) => {}
        }
        self.refuse(steps, &error);
    }

    fn refuse(&mut self, steps: &[CounterStep], error: &Error) {
        for step in steps {
            self.answer(step.origin, Err(error.clone()));
        }
    }

    #[inline]
    fn answer(&mut self, origin: Origin, answer: Result<CounterAnswer, Error>) {
        self.waiting[origin.pipeline].answer(origin.request, answer);
    }

    /// Counts a lost batch for each pipeline with any of these requests, and refuses them once it has had too many.
    fn count_lost_batch(&mut self, store: &Store, mut requests: Vec<Origin>) {
        requests.sort_unstable();
        for of_pipeline in requests.chunk_by(|a, b| a.pipeline == b.pipeline) {
            let waiting = &mut self.waiting[of_pipeline[0].pipeline];
            waiting.lost_batches += 1;
            if waiting.lost_batches >= ATTEMPTS {
                for origin in of_pipeline {
                    waiting.answer(origin.request, Err(busy(store)));
                }
            }
        }
    }

    /// Tells each tag how it has fared, and keeps its preparation for the next batch.
    fn finish(&mut self, batch: Batch, tallies: Vec<TagTally>) {
        for (of_tag, tally) in batch.tags.into_iter().zip(tallies) {
            let BatchTag { tag, preparation, refusal, is_in_batch, .. } = of_tag;
            tag.issued.add(tally.issued);
            let reading = preparation.as_ref().and_then(Preparation::reading);
            let doubt = reading.and_then(|reading| reading.doubt());
            if is_in_batch || refusal.is_some() {
                let lasting =
                    refusal.as_ref().filter(|it| !it.is_transient() && Some(*it) != doubt);
                tag.supply.lock().update(|pending| pending.fault = lasting.cloned().map(Box::new));
                match refusal.as_ref().or(doubt) {
                    Some(error) => note_failure(&tag, error),
                    None if tally.has_moved => note_recovery(&tag),
                    None => {}
                }
            }
            if let Some(mut preparation) = preparation
                && !tally.has_lost
            {
                preparation.mark = tally.mark.unwrap_or(preparation.mark);
                self.preparations.keep(tag.name.clone(), preparation);
            }
        }
    }

    /// Ends the pipelines that have all their answers, and returns how many those are.
    fn end_answered(&mut self) -> usize {
        let before = self.waiting.len();
        self.waiting
            .extract_if(.., |waiting| waiting.unanswered() == 0)
            .for_each(WaitingPipeline::end);
        before - self.waiting.len()
    }
}
