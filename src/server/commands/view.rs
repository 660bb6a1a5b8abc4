//! What one transaction or script has seen of each counter, and has done to it. There is no I/O here.
//!
//! Counters only rise, so other clients' IDs may fall between its commands without harm. The exception
//! is code that reads a counter and acts on the value. So a read gives the view's own value, and a write
//! is conditional on what was read.
//!
//! The engine knows no script or transaction. The view picks one of its two conditional writes: `DrawRequest::From`, or
//! for a counter without a value, `Operation::Start`.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use smol_str::SmolStr;

use super::held::HeldCounters;
use crate::engine::FIELD_SEPARATOR;
use crate::server::refusal::{Code, Refusal};

/// The most keys and fields that one connection watches.
pub const MOST_WATCHED: usize = 1024;

/// The most events in one view.
const MOST_EVENTS: usize = 1_000_000;

/// Events of one counter, each after the ordinal of its command.
type Events = [(usize, CounterEvent)];

/// What one command has found or done.
#[derive(Clone, Copy)]
pub enum CounterEvent {
    /// It has read the value, or has found that there is none.
    Read(Option<i64>),
    /// It has found only that the counter exists.
    Found,
    Drew {
        first: u64,
        last: u64,
    },
    Set(u64),
}

/// Why a transaction or script can't go on.
#[derive(Clone)]
pub enum ViewFailure {
    /// A counter has moved since it was read.
    Conflict,
    Refused(Refusal),
}

/// A view, as one command sees it. Clones share their events.
#[derive(Clone, Default)]
pub struct View {
    shared: Arc<Mutex<Shared>>,
    /// The command's ordinal, from 1. What is read between `WATCH` and `EXEC` has the ordinal 0.
    ordinal: usize,
    /// In a script every read is a condition, and in a transaction only those of the watched keys.
    is_script: bool,
}

#[derive(Default)]
struct Shared {
    watched: HashSet<String>,
    /// The events of each counter, in the order of their ordinals.
    counters: HashMap<SmolStr, SmallVec<[(usize, CounterEvent); 2]>>,
    /// The keys that were seen to have no fields but those in `counters`.
    listed: HashSet<String>,
    events: usize,
    /// How many draws there were, held or not.
    draws: usize,
    /// A script's writes to counters that have no value. They become events once a store has them.
    held: HeldCounters,
    failure: Option<ViewFailure>,
    /// For a script in a transaction, that one's view.
    outer: Option<View>,
}

impl View {
    /// The empty view of a script. Its first read of a counter goes by the view `outer`, if that has a value.
    pub fn of_script(outer: Option<View>) -> Self {
        let shared = Shared { outer, ..Shared::default() };
        Self { shared: Arc::new(shared.into()), ordinal: 0, is_script: true }
    }

    /// The same view, for the command at `ordinal`.
    pub fn at(&self, ordinal: usize) -> Self {
        Self { ordinal, ..self.clone() }
    }

    pub fn is_script(&self) -> bool {
        self.is_script
    }

    /// Makes the reads of this key and of its fields conditions.
    pub fn watch(&self, key: &str) -> Result<(), Refusal> {
        let mut shared = self.shared.lock();
        if shared.watched.len() >= MOST_WATCHED && !shared.watched.contains(key) {
            return Err(too_many_watched());
        }
        shared.watched.insert(key.into());
        Ok(())
    }

    /// Whether a read of this counter is a condition.
    pub fn covers(&self, name: &str) -> bool {
        self.is_script || self.shared.lock().watches(name)
    }

    /// Records what this command has found or done.
    pub fn note(&self, name: &str, event: CounterEvent) {
        let mut shared = self.shared.lock();
        if self.ordinal == 0 {
            return shared.note_watched(name, event);
        }
        shared.events += 1;
        shared.draws += usize::from(event.is_draw());
        if shared.events > MOST_EVENTS {
            let cause = format!(
                "a MULTI reads and writes at most {MOST_EVENTS} values; use a plain pipeline"
            );
            shared.failure.get_or_insert(ViewFailure::Refused(Code::Limit.because(cause)));
            return;
        }
        if let Some(events) = shared.counters.get_mut(name) {
            let index = events.partition_point(|(ordinal, _)| *ordinal <= self.ordinal);
            events.insert(index, (self.ordinal, event));
        } else {
            shared.counters.insert(name.into(), smallvec![(self.ordinal, event)]);
        }
    }

    /// Calls `work` with the counters that the script holds.
    pub fn held<T>(&self, work: impl FnOnce(&mut HeldCounters) -> T) -> T {
        work(&mut self.shared.lock().held)
    }

    /// Holds a `SET` or a draw that takes a counter to `last`. The store has no value for it.
    pub fn hold(&self, name: &str, last: u64, is_set: bool) {
        let mut shared = self.shared.lock();
        let seen_at = shared.counters.get(name).map(|events| events[0].0);
        shared.draws += usize::from(!is_set);
        shared.held.raise(name, last, is_set, seen_at);
    }

    /// How many counters have been written, held or not.
    pub fn written(&self) -> usize {
        let shared = self.shared.lock();
        let stored =
            shared.counters.values().filter(|events| events.iter().any(|it| it.1.is_write()));
        stored.count() + shared.held.len()
    }

    /// Whether it is a script's, and that has drawn from any counter but this one.
    pub fn has_drawn_beside(&self, name: &str) -> bool {
        let shared = self.shared.lock();
        let own_draws = || {
            let noted =
                shared.split(name, self.ordinal).0.iter().filter(|it| it.1.is_draw()).count();
            noted + shared.held.get(name).map_or(0, |held| held.draws)
        };
        self.is_script && shared.draws > own_draws()
    }

    /// Records that the key has no fields but those that were read.
    pub fn note_listed(&self, key: &str) {
        let mut shared = self.shared.lock();
        if self.is_script || shared.watches(key) {
            shared.listed.insert(key.into());
        }
    }

    /// The value that a read must give, or `None` if it must ask the engine.
    pub fn value(&self, name: &str) -> Option<Option<i64>> {
        if self.ordinal == 0 {
            return None;
        }
        let shared = self.shared.lock();
        if let Some(held) = shared.held.get(name) {
            return Some(Some(held.last as i64));
        }
        let (earlier, later) = shared.split(name, self.ordinal);
        if earlier.is_empty()
            && let Some(outer) = &shared.outer
        {
            return outer.value(name);
        }
        let mut read = None;
        for (ordinal, event) in earlier.iter().rev() {
            match *event {
                CounterEvent::Drew { last, .. } => return Some(Some(last as i64)),
                // Others may have set the same value, so a later draw has the last word.
                CounterEvent::Set(value) => {
                    read = Some(Some(value as i64));
                    break;
                }
                CounterEvent::Read(value)
                    if *ordinal == self.ordinal || self.is_script || shared.watches(name) =>
                {
                    read = Some(value)
                }
                CounterEvent::Read(_) | CounterEvent::Found => {}
            }
        }
        // Only a transaction's second pass has later events.
        let next_write = later.iter().map(|(_, event)| *event).find(|event| event.is_write());
        match next_write {
            Some(CounterEvent::Drew { first: 1, .. }) => read.or(Some(None)),
            Some(CounterEvent::Drew { first, .. }) => Some(Some(first as i64 - 1)),
            Some(_) => read.or(Some(None)),
            None => read,
        }
    }

    /// Whether the counter exists, if a condition has settled that.
    pub fn exists(&self, name: &str) -> Option<bool> {
        self.latest_condition(name).map(|event| !matches!(event, CounterEvent::Read(None)))
    }

    /// The value on which a write is conditional: `Some(None)` if the counter must still be absent.
    pub fn condition(&self, name: &str) -> Option<Option<i64>> {
        match self.latest_condition(name)? {
            CounterEvent::Read(value) => Some(value),
            CounterEvent::Drew { last, .. } | CounterEvent::Set(last) => Some(Some(last as i64)),
            CounterEvent::Found => None,
        }
    }

    /// The watched counters that have not been written, each with what was first seen of it.
    pub fn unwritten(&self) -> Vec<(String, CounterEvent)> {
        let shared = self.shared.lock();
        let mut found = Vec::new();
        for (name, events) in &shared.counters {
            let is_written = events.iter().any(|(_, event)| event.is_write());
            if !is_written && let Some((0, first)) = events.first() {
                found.push((name.to_string(), *first));
            }
        }
        found
    }

    /// Records a script's writes in the view of its transaction, and each value that it has only read.
    pub fn pass_to(&self, outer: &View) {
        for (name, events) in &self.shared.lock().counters {
            let mut has_write = false;
            for (_, event) in events {
                if event.is_write() {
                    has_write = true;
                    outer.note(name, *event);
                }
            }
            if !has_write && let Some((_, read @ CounterEvent::Read(_))) = events.last() {
                outer.note(name, *read);
            }
        }
    }

    /// The ordinals of the reads whose value had moved by the time of the counter's first draw.
    pub fn overtaken_reads(&self) -> HashSet<usize> {
        let mut ordinals = HashSet::default();
        for events in self.shared.lock().counters.values() {
            let mut reads = Vec::new();
            for (ordinal, event) in events {
                match *event {
                    CounterEvent::Read(value) => reads.push((*ordinal, value.unwrap_or(0) + 1)),
                    CounterEvent::Set(_) => reads.clear(),
                    CounterEvent::Found => {}
                    CounterEvent::Drew { first, .. } => {
                        reads.retain(|(_, next)| *next != first as i64);
                        ordinals.extend(reads.iter().map(|(ordinal, _)| *ordinal));
                        break;
                    }
                }
            }
        }
        ordinals
    }

    /// Ends the transaction or the script's run. The first failure stands.
    pub fn fail(&self, failure: ViewFailure) {
        self.shared.lock().failure.get_or_insert(failure);
    }

    /// Why it can't go on, if it can't.
    pub fn failure(&self) -> Option<ViewFailure> {
        self.shared.lock().failure.clone()
    }

    /// Like [`View::failure`], as an error.
    pub fn check(&self) -> Result<(), ViewFailure> {
        match self.failure() {
            Some(failure) => Err(failure),
            None => Ok(()),
        }
    }

    /// Whether any counter was written after its value had been read.
    pub fn has_conditional_write(&self) -> bool {
        let is_conditional = |pair: &Events| {
            matches!(pair[0].1, CounterEvent::Read(Some(_)) | CounterEvent::Drew { .. })
                && pair[1].1.is_write()
        };
        self.shared.lock().counters.values().any(|events| events.windows(2).any(is_conditional))
    }

    fn latest_condition(&self, name: &str) -> Option<CounterEvent> {
        let shared = self.shared.lock();
        if self.ordinal == 0 || !(self.is_script || shared.watches(name)) {
            return None;
        }
        let held = shared.held.get(name).map(|held| CounterEvent::Set(held.last));
        held.or_else(|| shared.split(name, self.ordinal).0.last().map(|(_, event)| *event))
    }
}

impl CounterEvent {
    fn is_draw(self) -> bool {
        matches!(self, Self::Drew { .. })
    }

    fn is_write(self) -> bool {
        matches!(self, Self::Drew { .. } | Self::Set(_))
    }
}

impl Shared {
    fn watches(&self, name: &str) -> bool {
        self.watched.contains(name) || keys_of(name).any(|key| self.watched.contains(key))
    }

    /// The counter's events up to `ordinal`, and those after it.
    fn split(&self, name: &str, ordinal: usize) -> (&Events, &Events) {
        match self.counters.get(name) {
            Some(events) => events.split_at(events.partition_point(|it| it.0 <= ordinal)),
            None if keys_of(name).any(|key| self.listed.contains(key)) => {
                (&[(0, CounterEvent::Read(None))], &[])
            }
            None => (&[], &[]),
        }
    }

    /// Before `EXEC`, only the first read of a watched counter counts. A write by the connection itself
    /// is then a conflict, as in Redis.
    fn note_watched(&mut self, name: &str, event: CounterEvent) {
        if event.is_write() || !self.watches(name) {
            return;
        }
        let news = match self.split(name, 0).0 {
            [] => event,
            // The field was missing when the key was listed.
            [(_, missing)] if !self.counters.contains_key(name) => *missing,
            [(_, CounterEvent::Found)] if matches!(event, CounterEvent::Read(Some(_))) => event,
            _ => return,
        };
        if self.counters.len() >= MOST_WATCHED {
            self.failure.get_or_insert(ViewFailure::Refused(too_many_watched()));
        } else {
            self.counters.insert(name.into(), smallvec![(0, news)]);
        }
    }
}

/// Each key of which the name could be a field.
fn keys_of(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices(FIELD_SEPARATOR).map(|(at, _)| &name[..at])
}

/// The refusal past [`MOST_WATCHED`].
pub fn too_many_watched() -> Refusal {
    Code::Limit.because(format!("a connection watches at most {MOST_WATCHED} keys and fields"))
}
