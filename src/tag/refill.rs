//! The one loop that moves IDs from a store to a generator, and watches for a store that went
//! backwards while it does.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::sleep;
use tracing::error;

use super::routes::store_refusal;
use super::state::dropped;
use super::{Stored, Tag, shutting_down};
use crate::ids::Demand;
use crate::refusal::{Code, Refusal};
use crate::snowflake::Source;
use crate::store::{Loaded, Slot, Store};

/// Each lost swap is another writer's win, so this many in a row is a very busy row.
pub(super) const ATTEMPTS: usize = 200;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LAST_BACKOFF: Duration = Duration::from_secs(5);

/// How long a refusal that retrying won't mend is repeated before the store is asked again.
const REFUSAL_LIFE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Control {
    pub demand: Demand,
    /// Why the last round failed. It lasts only while the task runs, and so is never stale.
    pub fault: Option<Refusal>,
    /// Counts the changes that make a round's failure out of date.
    epoch: u64,
    /// When a timer will ask for a round.
    next_beat: Option<Duration>,
    memories: SmallVec<[Memory; 1]>,
}

/// What this node knows that one store has held.
#[derive(Clone, Copy, Default)]
pub(super) struct Memory {
    pub store: usize,
    pub version: u64,
    /// Where this node's last reservation ended.
    pub reserved: Option<(Slot, u64)>,
    pub halted: bool,
}

impl Control {
    pub fn forget_fault(&mut self) {
        self.fault = None;
        self.epoch += 1;
    }

    pub fn memory(&mut self, store: usize) -> &mut Memory {
        let at =
            self.memories.iter().position(|memory| memory.store == store).unwrap_or_else(|| {
                self.memories.push(Memory { store, ..Memory::default() });
                self.memories.len() - 1
            });
        &mut self.memories[at]
    }

    pub fn memories(&self) -> &[Memory] {
        &self.memories
    }
}

impl Tag {
    pub(super) fn request_refill(self: &Arc<Self>) {
        if self.trigger.request() {
            self.shared.refills.spawn(self.clone().refill());
        }
    }

    /// A higher floor discards the reserve, and an outage may come before the next request does.
    pub(super) fn replace_lost_reserve(self: &Arc<Self>, old_floor: u64) {
        let in_use = self.control.lock().memories.iter().any(|memory| memory.reserved.is_some());
        if in_use && self.state().definition.floor > old_floor {
            self.request_refill();
        }
    }

    async fn refill(self: Arc<Self>) {
        let mut backoff = FIRST_BACKOFF;
        loop {
            self.trigger.begin();
            let (demand, epoch) = {
                let mut control = self.control.lock();
                (std::mem::take(&mut control.demand), control.epoch)
            };
            let retry_now = self.shared.retry_now.notified();
            let again = match self.round(demand).await {
                Ok(low) => {
                    backoff = FIRST_BACKOFF;
                    low
                }
                Err(_) if self.is_closing() => false,
                Err(refusal) if refusal.code == Code::Loading => {
                    self.report_fault(refusal, epoch, backoff, retry_now).await;
                    backoff = LAST_BACKOFF.min(backoff * 2);
                    // The fault stays, so that requests don't wait for a store that is known to fail.
                    continue;
                }
                Err(refusal) => {
                    self.report_fault(refusal, epoch, REFUSAL_LIFE, retry_now).await;
                    false
                }
            };
            self.control.lock().fault = None;
            self.progress.notify_waiters();
            if !again && self.trigger.finish() {
                return;
            }
        }
    }

    /// Tells the waiting requests, and pauses until there is reason to try again.
    async fn report_fault(
        &self,
        refusal: Refusal,
        epoch: u64,
        pause: Duration,
        retry_now: impl Future,
    ) {
        let changed = {
            let mut control = self.control.lock();
            if control.epoch != epoch {
                return;
            }
            control.fault = Some(refusal);
            self.progress.notify_waiters();
            self.progress.notified()
        };
        tokio::select! {
            biased;
            () = changed => {}
            _ = retry_now => {}
            () = sleep(pause) => {}
        }
    }

    /// At most one reservation, from the first store that gives one. Returns whether more is due.
    async fn round(self: &Arc<Self>, demand: Demand) -> Result<bool, Refusal> {
        if !self.should_reserve(demand) {
            return Ok(false);
        }
        let mut refusals = Vec::new();
        for index in self.route.iter() {
            match self.reserve_from(index, demand).await {
                Ok(low) => return Ok(low),
                Err(refusal) => refusals.push(refusal),
            }
        }
        // If any store may yet answer, the client should try again.
        Err(refusals
            .into_iter()
            .min_by_key(|refusal| refusal.code != Code::Loading)
            .expect("a route has a store"))
    }

    /// A tag that can wait reserves at the next whole second, so that busy tags share a commit.
    fn should_reserve(self: &Arc<Self>, demand: Demand) -> bool {
        let (state, now) = (self.state(), self.shared.clock.monotonic());
        let generator = self.generator.with(&state.settings);
        let mut control = self.control.lock();
        let on_the_beat = control.next_beat.take_if(|beat| now >= *beat).is_some();
        if generator.is_due(demand, self.issued.get(), now) {
            return true;
        }
        let nearly_due = generator.is_nearly_due();
        if nearly_due && !on_the_beat && control.next_beat.is_none() {
            let (beat, tag) = (Duration::from_secs(now.as_secs() + 1), Arc::downgrade(self));
            control.next_beat = Some(beat);
            tokio::spawn(async move {
                sleep(beat - now).await;
                tag.upgrade().inspect(Tag::request_refill);
            });
        }
        nearly_due && on_the_beat
    }

    async fn reserve_from(&self, index: usize, demand: Demand) -> Result<bool, Refusal> {
        let store = self.shared.routes.store(index);
        for _ in 0..ATTEMPTS {
            let Some(loaded) = self.inspect(index).await? else { continue };
            self.shared.routes.check_stripe(self.route, index)?;
            let stripe = loaded.header().stripe;
            let source = Source { marks: &loaded.record.marks, stripe, shared: store.is_shared() };
            let plan = self.generator.with(&self.state().settings).plan(demand, source)?;
            let Some((slot, range)) = plan else { return Ok(false) };
            let reserved = store.reserve(&loaded, slot, range).await;
            if let Some(reservation) = reserved.map_err(|error| store_refusal(store, &error))? {
                self.control.lock().memory(index).reserved = Some((slot, reservation.range().end));
                return Ok(self
                    .generator
                    .with(&self.state().settings)
                    .publish(reservation, stripe));
            }
        }
        Err(busy(store))
    }

    /// Reads the tag from one store, and refuses it unless it is safe to reserve there. `None` if
    /// the store needed a correction, and must be read again.
    pub(super) async fn inspect(&self, index: usize) -> Result<Option<Loaded>, Refusal> {
        let store = self.shared.routes.store(index);
        let failed = |error| store_refusal(store, &error);
        // Taken before the read, so that only a store that went backwards can be behind it.
        let memory = *self.control.lock().memory(index);
        let loaded = store.load(&self.name).await.map_err(failed)?;
        if self.is_closing() {
            return Err(shutting_down());
        }
        let stored = Stored::of(&loaded.record)?;
        if let (Some(stored), Some(registry)) = (&stored, self.shared.registry.upgrade()) {
            registry.learn(&self.name, index, stored)?;
        }
        let corrected = self.correction(stored.as_ref(), &loaded, memory, store)?;
        if stored.as_ref() != Some(&corrected) {
            store.define(&loaded, &corrected.encode()).await.map_err(failed)?;
            return Ok(None);
        }
        check_usable(&corrected, store)?;
        self.state().check_open().map(|()| Some(loaded))
    }

    /// What the store should hold: the latest definition, halted if the store has lost anything.
    fn correction(
        &self,
        stored: Option<&Stored>,
        loaded: &Loaded,
        memory: Memory,
        store: &Store,
    ) -> Result<Stored, Refusal> {
        let state = self.state();
        let mut corrected = stored.cloned().unwrap_or_default();
        if !corrected.moved_to.is_empty() {
            return Ok(corrected);
        }
        if stored.is_none() && memory.version == 0 && state.definition.migrated {
            return Err(not_migrated(store));
        }
        let generator = self.generator.with(&state.settings);
        let lost_mark = memory.reserved.filter(|(slot, end)| {
            loaded.mark(*slot).unwrap_or(0) < *end
                && corrected.definition.floor < generator.floor_at(*end)
        });
        let forgotten = stored.is_none() && loaded.header().forgot_until_ms.is_some();
        if lost_mark.is_some() || forgotten || corrected.definition.version < memory.version {
            // How far other nodes got is unknown, except that no window ends past the slack.
            let window_end_ms =
                state.settings.snowflake().map(|s| self.shared.clock.unix_ms() + s.slack_ms());
            let known = memory.reserved.map(|(_, end)| end).max(window_end_ms).unwrap_or(0);
            let below = generator.floor_at(known).max(state.definition.floor);
            if corrected.halted_below.is_none() {
                error!(
                    tag = &*self.name,
                    store = store.name(),
                    "the store went backwards; halting the tag"
                );
            }
            // Only a first sighting or a higher mark is written, or the clock would make it churn.
            let recorded = lost_mark.map_or(0, |(_, end)| generator.floor_at(end));
            if corrected.halted_below.is_none_or(|halted| halted < recorded) {
                corrected.halted_below = Some(below);
            }
        }
        corrected.definition = corrected.definition.merged(&state.definition);
        Ok(corrected)
    }
}

pub(super) fn check_present(stored: &Stored, store: &Store) -> Result<(), Refusal> {
    if stored.moved_to.is_empty() {
        return Ok(());
    }
    let name = store.name();
    Err(Code::Unsafe
        .because(format!("a migration has closed it in the store '{name}'; finish that, and route it to its new store")))
}

fn check_usable(stored: &Stored, store: &Store) -> Result<(), Refusal> {
    check_present(stored, store)?;
    match stored.halted_below {
        _ if stored.definition.dropped => Err(dropped()),
        Some(below) => Err(halted(stored, store, below)),
        None => Ok(()),
    }
}

pub(super) fn halted(stored: &Stored, store: &Store, below: u64) -> Refusal {
    let cause = match stored.may_have_moved {
        true => "has forgotten which tags were migrated out of it; only if this one was not,",
        false => "went backwards;",
    };
    Code::Unsafe.because(format!(
        "it is halted, because the store '{}' {cause} TAG ADVANCE it past every ID that any node \
         may hold, and at least to {}",
        store.name(),
        below.saturating_sub(1)
    ))
}

pub(super) fn not_migrated(store: &Store) -> Refusal {
    Code::Unsafe.because(format!(
        "the store '{}' lacks its marks; run `nextid migrate` into it too",
        store.name()
    ))
}

pub(super) fn busy(store: &Store) -> Refusal {
    Code::Loading.because(format!(
        "other writers keep changing it in the store '{}'; try again",
        store.name()
    ))
}
