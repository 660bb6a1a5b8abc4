//! The task that sends one store's strict requests, a batch at a time.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::OptionFuture;
use smol_str::format_smolstr;
use tokio::time::{Instant, sleep_until};

use super::batch::{Batch, BatchBuilder, BatchTag, Counter};
use super::counter::{Plan, Settled, Step};
use super::gather::Gatherer;
use super::locks::{CounterName, Locks};
use super::new_members::{NewMembers, is_barred};
use super::pipeline::{Answer, Operation};
use super::preparations::Preparations;
use super::queue::{Waiting, WriteQueue};
use crate::engine::catalog::{Catalog, busy, note_failure, note_recovery, store_error};
use crate::engine::editor::Editor;
use crate::engine::error::{Error, ErrorKind};
use crate::engine::journal::{self, Line};
use crate::engine::store::{self, ATTEMPTS, CounterAdd, Found, Slot, Store, add_each};
use crate::engine::tag::Reserved;

/// Takes the pipelines from a queue, and commits their requests to its store.
pub struct Writer {
    catalog: Arc<Catalog>,
    index: usize,
    queue: Arc<WriteQueue>,
    /// The pipelines that were taken from the queue and have not ended, oldest first.
    waiting: Vec<Waiting>,
    preparations: Preparations,
    locks: Locks,
    new_members: NewMembers,
    /// The counters that the last batch has found further on than it had thought, with their marks.
    seen: HashMap<CounterName, u64>,
}

/// What a batch has done for one tag or family.
#[derive(Default)]
struct Tally {
    issued: u64,
    has_moved: bool,
    /// Its reading is out of date.
    has_lost: bool,
    /// Where a strict tag's mark stands.
    mark: Option<u64>,
}

impl Writer {
    /// Makes the writer for the store with this index.
    pub fn new(editor: Arc<Editor>, index: usize, queue: Arc<WriteQueue>) -> Self {
        let (catalog, (waiting, locks, new_members, seen)) =
            (editor.catalog.clone(), Default::default());
        let preparations = Preparations::new(editor, index);
        Self { catalog, index, queue, waiting, preparations, locks, new_members, seen }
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
            let (is_empty, next_try) = (batch.counters.is_empty(), batch.next_try);
            let tallies = self.send(store, &mut batch).await;
            self.close(batch, tallies);
            let ended = self.end_answered();
            if is_empty && !catalog.refills.is_closing() {
                self.await_work(next_try).await;
            } else if store.is_shared() && ended > 0 {
                self.queue.take(&mut self.waiting);
                gatherer.expect(ended + self.waiting.len());
            }
        }
        self.queue.take(&mut self.waiting);
        self.waiting.drain(..).for_each(Waiting::end);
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
        // A tag that is in the batch is prepared after it, so that the reading has the batch's mark.
        for BatchTag { tag, awaits, .. } in batch.tags.iter().filter(|it| !it.is_in_batch) {
            awaits.inspect(|purpose| self.preparations.start(tag, *purpose, covers));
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
    async fn send(&mut self, store: &Store, batch: &mut Batch) -> Vec<Tally> {
        let mut tallies: Vec<_> = batch.tags.iter().map(|_| Tally::default()).collect();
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
            let is_served = match outcome {
                Ok(Some(found)) => self.settle(batch, counter, plan, found, tally),
                Ok(None) => {
                    tally.has_lost = true;
                    false
                }
                Err(error) => {
                    self.fail(store, batch, counter, plan, &error);
                    true
                }
            };
            if !is_served {
                losers.extend(batch.steps[counter.steps.clone()].iter().map(|step| step.origin));
            }
        }
        self.count_losses(store, losers);
        tallies
    }

    fn plan(&mut self, batch: &mut Batch) -> Vec<Plan> {
        let now_ms = self.catalog.clock.unix_ms();
        let seen = std::mem::take(&mut self.seen);
        let mut plans = Vec::with_capacity(batch.counters.len());
        for counters in batch.counters.chunk_by(|a, b| a.tag == b.tag) {
            let tag = &batch.tags[counters[0].tag];
            let rules = tag.reading().state.counter_rules();
            let (present, least) = (rules.period_at(now_ms), tag.known_mark());
            for counter in counters {
                let seen = if seen.is_empty() { None } else { seen.get(&batch.name(counter)) };
                let seen = seen.copied().unwrap_or(0);
                plans.push(Plan::new(
                    &mut batch.steps[counter.steps.clone()],
                    rules,
                    present,
                    least,
                    seen,
                ));
            }
        }
        plans
    }

    /// Answers a counter's requests, now that the store has committed its plan. Returns `false` if the plan has
    /// served none.
    fn settle(
        &mut self,
        batch: &Batch,
        counter: &Counter,
        plan: Plan,
        found: Found,
        tally: &mut Tally,
    ) -> bool {
        let (tag, steps) = (&batch.tags[counter.tag], &batch.steps[counter.steps.clone()]);
        if !self.locks.is_empty() {
            self.locks.remove(&batch.name(counter));
        }
        let is_member = tag.reading().state.settings.is_family;
        let stored = match found {
            Found::OwnRecord => {
                self.refuse(steps, &Error::Rerouted);
                return true;
            }
            Found::NoMark if is_member && is_barred(&plan) => {
                return self.admit_or_refuse(batch.name(counter), steps);
            }
            Found::NoMark if is_member => None,
            Found::Mark(mark) if mark >= tag.known_mark() => Some(mark),
            // The tag's mark is gone or has fallen. The next preparation halts it.
            Found::NoMark | Found::Mark(_) => {
                tally.has_lost = true;
                return false;
            }
        };
        let (mut exhausted, waiting) = (None, &mut self.waiting);
        let rules = tag.reading().state.counter_rules();
        let settled = plan.settle(steps, rules, stored, |step, mark, answer| {
            let (place, index) = step.origin;
            if step.raises_to(mark).is_some() {
                let line = || line(batch, counter, plan, step, Some(mark));
                journal::Entry::begin(line).end(true);
            }
            if let Err(error) = &answer
                && error.kind() == ErrorKind::Exhausted
            {
                exhausted = Some(error.clone());
            }
            waiting[place].answer(index, answer);
        });
        let (issued, moved_to) = match settled {
            Settled::Done { issued, moved_to } => (issued, moved_to),
            Settled::Again { mark } => {
                self.seen.insert(batch.name(counter), mark);
                return false;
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
            exhausted.filter(|_| issued == 0).inspect(|error| note_failure(&tag.tag, error));
            if let Some(end) = moved_to {
                let reserved = Reserved { slot: Slot::Segment, end, receipt: None };
                tag.tag.supply.lock().history(self.index).reserved = Some(reserved);
            }
        }
        true
    }

    /// Deals with a new member in a store that is near its limit. Returns whether its requests are answered.
    fn admit_or_refuse(&mut self, name: CounterName, steps: &[Step]) -> bool {
        if self.new_members.admit(name) {
            return false;
        }
        let settings = self.catalog.routes.store(self.index).settings();
        let (store, most) = (&settings.name, settings.max_members);
        for Step { operation, origin: (place, index), .. } in steps {
            let answer = match operation {
                Operation::Read => Ok(Answer { last: None, ids: 0..0 }),
                _ => Err(Error::TooManyMembers { store: store.clone(), most }),
            };
            self.waiting[*place].answer(*index, answer);
        }
        true
    }

    /// Deals with a counter whose add has failed.
    fn fail(
        &mut self,
        store: &Store,
        batch: &Batch,
        counter: &Counter,
        plan: Plan,
        cause: &store::Error,
    ) {
        let (tag, steps) = (&batch.tags[counter.tag], &batch.steps[counter.steps.clone()]);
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
                    let line = || line(batch, counter, plan, step, None);
                    // Left without an outcome, it says that the change may have happened.
                    drop(journal::Entry::begin(line));
                }
                note_failure(&tag.tag, &error);
            }
            store::Error::Rejected(_) | store::Error::Unusable(_) => {}
        }
        self.refuse(steps, &error);
    }

    fn refuse(&mut self, steps: &[Step], error: &Error) {
        for Step { origin: (place, index), .. } in steps {
            self.waiting[*place].answer(*index, Err(error.clone()));
        }
    }

    /// Counts one loss for each pipeline with any of these requests, and refuses them once it has had too many.
    fn count_losses(&mut self, store: &Store, mut requests: Vec<(usize, usize)>) {
        requests.sort_unstable();
        for of_pipeline in requests.chunk_by(|a, b| a.0 == b.0) {
            let waiting = &mut self.waiting[of_pipeline[0].0];
            waiting.losses += 1;
            if waiting.losses >= ATTEMPTS {
                of_pipeline.iter().for_each(|(_, index)| waiting.answer(*index, Err(busy(store))));
            }
        }
    }

    /// Tells each tag how it has fared, and keeps its preparation for the next batch.
    fn close(&mut self, batch: Batch, tallies: Vec<Tally>) {
        for (BatchTag { tag, preparation, refusal, is_in_batch, .. }, tally) in
            batch.tags.into_iter().zip(tallies)
        {
            tag.issued.add(tally.issued);
            let reading = preparation.as_ref().and_then(|it| it.outcome.as_ref().ok());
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
            if let Some(mut preparation) = preparation.filter(|_| !tally.has_lost) {
                preparation.mark = tally.mark.unwrap_or(preparation.mark);
                self.preparations.keep(tag.name.clone(), preparation);
            }
        }
    }

    /// Ends the pipelines that have all their answers, and returns how many those are.
    fn end_answered(&mut self) -> usize {
        let before = self.waiting.len();
        self.waiting.extract_if(.., |waiting| waiting.unanswered() == 0).for_each(Waiting::end);
        before - self.waiting.len()
    }
}

/// Tells each family of the batch where its members now stand, for the reports.
fn note_furthest(batch: &Batch, plans: &[Plan], outcomes: &[store::Result<Option<Found>>]) {
    let mut results = plans.iter().zip(outcomes);
    for counters in batch.counters.chunk_by(|a, b| a.tag == b.tag) {
        let marks =
            counters.iter().zip(results.by_ref()).filter_map(|(counter, (plan, outcome))| {
                let Ok(Some(found)) = outcome else { return None };
                Some((batch.member(counter)?, members_new_mark(plan, *found)?))
            });
        let mut supply = batch.tags[counters[0].tag].tag.supply.lock();
        supply
            .update(|pending| marks.for_each(|(member, mark)| pending.furthest.note(member, mark)));
    }
}

/// Where a member stands after its plan, which has `found` this. `None` if it still has no mark.
fn members_new_mark(plan: &Plan, found: Found) -> Option<u64> {
    match found {
        Found::Mark(old) => Some(plan.rise.of(old).unwrap_or(old)),
        Found::NoMark => plan.rise.of(0),
        Found::OwnRecord => None,
    }
}

/// The journal's line, if the step raises a member. `found` is the mark before it, if the store has answered.
fn line(
    batch: &Batch,
    counter: &Counter,
    plan: Plan,
    step: &Step,
    found: Option<Option<u64>>,
) -> Option<Line> {
    let tag = &batch.tags[counter.tag];
    let old = found.flatten().unwrap_or(0).max(tag.reading().state.floor());
    let new = step.raises_to(found.flatten()).filter(|new| *new > old)?;
    let floor = |id: u64| vec![("floor", id.to_string())];
    Some(Line {
        tag: format_smolstr!("{}{}", tag.tag.name, batch.member(counter)?),
        change: "advance",
        old: found.map(|_| floor(old)).unwrap_or_default(),
        new: floor(new),
        next_id: Some(new.max(plan.terms.floor)),
        author: batch.pipelines[step.origin.0].author.clone()?,
    })
}
