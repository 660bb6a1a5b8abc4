//! The task that sends one store's strict requests, a batch at a time.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use futures_util::future::join_all;
use smol_str::SmolStr;

use super::counter::{Counter, Plan};
use super::gather::Gatherer;
use super::queue::{Request, WriteQueue};
use crate::engine::catalog::{
    Catalog, busy, check_clock, note_failure, note_recovery, store_error,
};
use crate::engine::editor::Editor;
use crate::engine::error::Error;
use crate::engine::journal;
use crate::engine::readiness::{Inspector, Purpose};
use crate::engine::store::{self, ATTEMPTS, CounterAdd, Found, LoadedTag, Slot, Store};
use crate::engine::tag::{Reserved, Tag, TagState};

/// The most tags whose inspection is remembered. Beyond it, all are inspected again.
const MOST_CHECKED: usize = 50_000;

/// Takes the requests from a queue, and commits them to its store.
pub struct Writer {
    catalog: Arc<Catalog>,
    editor: Arc<Editor>,
    index: usize,
    queue: Arc<WriteQueue>,
    /// The requests that were taken from the queue, and are in no batch yet.
    pending: VecDeque<Request>,
    checked: HashMap<SmolStr, Checked>,
    /// The most counters in the next batch. It halves while the store rejects batches, until the name
    /// that is at fault comes alone.
    most: usize,
}

/// A tag that was found safe to add to. That holds until a batch loses, or this node learns more.
struct Checked {
    loaded: LoadedTag,
    state: Arc<TagState>,
    /// The highest mark that a strict tag is known to have reached. It is 0 for a family.
    mark: u64,
    /// The tag may only be read, until the store records that it is used.
    is_unused: bool,
    /// The refusal of a tag in doubt. Its members may only be raised.
    doubt: Option<Error>,
}

impl Writer {
    /// Makes the writer for the store with this index.
    pub fn new(editor: Arc<Editor>, index: usize, queue: Arc<WriteQueue>) -> Self {
        let catalog = editor.catalog.clone();
        let (pending, checked) = Default::default();
        Self {
            most: catalog.routes.store(index).max_adds(),
            catalog,
            editor,
            index,
            queue,
            pending,
            checked,
        }
    }

    /// Sends batches until the engine closes.
    pub async fn run(mut self) {
        let mut gatherer = Gatherer::default();
        loop {
            let is_closing = self.catalog.refills.is_closing();
            self.queue.take(&mut self.pending);
            if is_closing {
                return;
            } else if self.pending.is_empty() {
                self.queue.woken().await;
            } else {
                gatherer.gather(&self.queue, &mut self.pending, self.most).await;
                let batch = self.next_batch();
                let batch = self.without_refused(batch).await;
                let (sent, behind): (usize, _) =
                    (batch.iter().map(Counter::len).sum(), self.pending.len());
                self.send(batch).await;
                if self.store().is_shared() && self.pending.len() == behind {
                    gatherer.expect(sent + self.queue.waiting());
                }
            }
        }
    }

    fn store(&self) -> &Store {
        self.catalog.routes.store(self.index)
    }

    /// Takes the oldest requests, for as many names as fit, and sorts them as the store wants them.
    fn next_batch(&mut self) -> Vec<Counter> {
        let room = self.pending.len().min(self.most);
        let mut batch = Vec::<Counter>::with_capacity(room);
        let mut places = HashMap::<SmolStr, usize>::with_capacity(room);
        for _ in 0..self.pending.len() {
            let Some(request) = self.pending.pop_front().filter(|it| !it.is_abandoned()) else {
                continue;
            };
            let name = request.source.member.as_ref().unwrap_or(&request.source.tag.name);
            let later = match places.entry(name.clone()) {
                Entry::Occupied(place) => batch[*place.get()].join(request),
                Entry::Vacant(_) if batch.len() == self.most => Some(request),
                Entry::Vacant(place) => {
                    place.insert(batch.len());
                    batch.push(Counter::new(request));
                    None
                }
            };
            self.pending.extend(later);
        }
        batch.sort_unstable_by(|a, b| {
            let (a, b) = (a.source(), b.source());
            let is_same_tag = Arc::ptr_eq(&a.tag, &b.tag);
            let by_tag = if is_same_tag { Ordering::Equal } else { a.tag.name.cmp(&b.tag.name) };
            by_tag.then_with(|| a.member.cmp(&b.member))
        });
        batch
    }

    /// Inspects the batch's tags where that is due, and answers the requests that can't be served.
    async fn without_refused(&mut self, batch: Vec<Counter>) -> Vec<Counter> {
        if self.checked.len() > MOST_CHECKED {
            self.checked.clear();
        }
        // Each tag, and whether the batch may move a mark of it.
        let tags: Vec<_> = batch
            .chunk_by(|a, b| a.source().tag.name == b.source().tag.name)
            .map(|counters| (&counters[0].source().tag, counters.iter().any(Counter::writes)))
            .collect();
        let mut refused = HashMap::new();
        let due: Vec<_> =
            tags.iter().filter(|(tag, writes)| !self.is_checked(tag, *writes)).collect();
        let checks = join_all(due.iter().map(|(tag, writes)| self.check(tag, *writes))).await;
        for ((tag, _), checked) in due.iter().zip(checks) {
            match checked {
                Ok(checked) => drop(self.checked.insert(tag.name.clone(), checked)),
                Err(error) => drop(refused.insert(tag.name.clone(), error)),
            }
        }
        if let Err(error) = check_clock(self.store()) {
            let drawn = batch.iter().filter(|it| it.draws()).map(|it| &it.source().tag);
            for tag in drawn.filter(|tag| tag.state().settings.calendar.is_some()) {
                refused.entry(tag.name.clone()).or_insert(error.clone());
            }
        }
        for (tag, _) in tags {
            if let Some(doubt) = self.checked.get(&tag.name).and_then(|it| it.doubt.as_ref()) {
                note_failure(tag, doubt);
            }
            tag.supply.lock().fault =
                refused.get(&tag.name).filter(|it| !it.is_passing()).cloned().map(Box::new);
            refused.get(&tag.name).inspect(|error| note_failure(tag, error));
        }
        let mut served = Vec::with_capacity(batch.len());
        for counter in batch {
            let source = counter.source();
            // Its family's header is one whose names this node knows, so this answer is final.
            let has_left = |name: &SmolStr| {
                self.catalog.tags.family_of(name).as_ref() != Some(&source.tag.name)
            };
            let doubt =
                || self.checked[&source.tag.name].doubt.as_ref().filter(|_| !counter.only_raises());
            match refused
                .get(&source.tag.name)
                .or_else(doubt)
                .map(|error| source.explain(error.clone()))
            {
                Some(error) => counter.fail(&error),
                None if source.member.as_ref().is_some_and(has_left)
                    || source.tag.state().is_purged =>
                {
                    counter.fail(&Error::Rerouted)
                }
                None => served.push(counter),
            }
        }
        served
    }

    fn is_checked(&self, tag: &Tag, writes: bool) -> bool {
        self.checked.get(&tag.name).is_some_and(|checked| {
            Arc::ptr_eq(&checked.state, &tag.state())
                && self.store().is_current(&checked.loaded)
                && !(writes && checked.is_unused)
                && checked.doubt.is_none()
        })
    }

    /// Inspects a tag as a refill does, and gives a strict tag its mark.
    async fn check(&self, tag: &Tag, writes: bool) -> Result<Checked, Error> {
        tag.start_usage(self.catalog.clock.monotonic());
        let inspector = Inspector { editor: &self.editor, tag, index: self.index };
        let purpose = if writes { Purpose::Add } else { Purpose::Read };
        let reading = inspector.prepare(purpose).await?;
        let state = reading.state.clone();
        if !state.settings.is_strict {
            return Err(Error::Rerouted);
        }
        state.definition.check_stripe(reading.loaded.header().stripe)?;
        self.catalog.routes.check_stripe(tag.route, self.index)?;
        let (is_unused, doubt) = (!reading.is_ready_for(Purpose::Add), reading.doubt().cloned());
        let mark =
            reading.loaded.mark(Slot::Segment).filter(|_| !state.settings.is_family).unwrap_or(0);
        Ok(Checked { loaded: reading.loaded, state, mark, is_unused, doubt })
    }

    /// Commits the batch, and answers its requests or queues them again.
    async fn send(&mut self, mut batch: Vec<Counter>) {
        if batch.is_empty() {
            return;
        }
        let now_ms = self.catalog.clock.unix_ms();
        let plan = |counter: &mut Counter| {
            let Checked { state, mark, .. } = &self.checked[&counter.source().tag.name];
            let rules = state.counter_rules();
            counter.plan(rules, rules.period_at(now_ms), *mark)
        };
        let plans: Vec<_> = batch.iter_mut().map(plan).collect();
        let adds = batch.iter().zip(&plans).map(|(counter, plan)| CounterAdd {
            at: &self.checked[&counter.source().tag.name].loaded,
            member: counter.source().suffix(),
            rise: plan.rise,
            shift: plan.shift,
        });
        let outcome = self.store().add(&adds.collect::<Vec<_>>()).await;
        match outcome {
            Ok(Some(found)) => {
                self.most = self.store().max_adds().min(self.most * 2);
                self.settle(batch, plans, found);
            }
            Ok(None) => {
                for counter in batch {
                    self.checked.remove(&counter.source().tag.name);
                    self.retry(counter);
                }
            }
            Err(store::Error::Rejected(_)) if batch.len() > 1 => {
                self.most = batch.len() / 2;
                batch.into_iter().flat_map(Counter::into_requests).rev().for_each(|request| {
                    self.pending.push_front(request);
                });
            }
            Err(error) => {
                let error = store_error(self.store(), &error);
                for (counter, plan) in batch.into_iter().zip(plans) {
                    let tag = &counter.source().tag;
                    if error.is_passing() {
                        let rules = self.checked[&tag.name].state.counter_rules();
                        // Left without an outcome, it says that the change may have happened.
                        drop(journal::Entry::begin(|| counter.line(rules, plan, None)));
                        note_failure(tag, &error);
                    }
                    counter.fail(&error);
                }
            }
        }
    }

    fn settle(&mut self, batch: Vec<Counter>, plans: Vec<Plan>, found: Vec<Found>) {
        for ((counter, plan), found) in batch.into_iter().zip(plans).zip(found) {
            let (tag, is_member) =
                (counter.source().tag.clone(), counter.source().member.is_some());
            let checked = self.checked.get_mut(&tag.name).expect("each tag of a batch is checked");
            match found {
                _ if is_member => {}
                Found::Mark(mark) if mark >= checked.mark => {
                    checked.mark = plan.rise.of(mark).unwrap_or(mark)
                }
                // The mark is gone or has fallen. The next inspection halts the tag.
                _ => {
                    self.checked.remove(&tag.name);
                    self.retry(counter);
                    continue;
                }
            }
            let rules = checked.state.counter_rules();
            if is_member && !counter.draws() {
                journal::Entry::begin(|| counter.line(rules, plan, Some(found))).end(true);
            }
            match counter.settle(rules, plan, found) {
                Err(counter) => self.retry(*counter),
                Ok(settled) => {
                    tag.issued.add(settled.issued);
                    // A member at its end is no failure of its family.
                    settled
                        .refusal
                        .filter(|_| !is_member)
                        .inspect(|error| note_failure(&tag, error));
                    let Some(end) = settled.moved_to else { continue };
                    let mut supply = tag.supply.lock();
                    if !is_member {
                        let reserved = Reserved { slot: Slot::Segment, end, receipt: None };
                        supply.history(self.index).reserved = Some(reserved);
                    }
                    if supply.failure.is_some() && checked.doubt.is_none() {
                        drop(supply);
                        note_recovery(&tag);
                    }
                }
            }
        }
    }

    /// Puts the counter's requests back, ahead of all later ones for its name.
    fn retry(&mut self, counter: Counter) {
        for mut request in counter.into_requests().rev() {
            request.tries += 1;
            if request.tries < ATTEMPTS {
                self.pending.push_front(request);
            } else {
                request.answer(Err(busy(self.store())));
            }
        }
    }
}
