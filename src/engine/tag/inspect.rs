//! Judges what a store holds of a tag before anything is reserved there. Where the store went
//! backwards and no skip covers the loss, the tag is halted and its reserve is dropped.

use tracing::error;

use super::Tag;
use super::control::Memory;
use super::routes::store_error;
use crate::engine::definition::{
    Event, Halt, Stage, StoreId, StoredTag, TagSettings, moves_at_failover,
};
use crate::engine::error::{Error, HaltCause};
use crate::engine::store::{self, LoadedTag, Loss, Store};

impl Tag {
    /// Reads the tag from one store, and refuses it unless it is safe to reserve there. `None` if
    /// the store needed a correction, and must be read again.
    pub(super) async fn inspect(&self, index: usize) -> Result<Option<LoadedTag>, Error> {
        let store = self.shared.routes.store(index);
        let registry = self.shared.registry.upgrade().ok_or(Error::Closing)?;
        let failed = |error| store_error(store, &error);
        // Taken before the read, so that only a store that went backwards can be behind it.
        let (memory, asked) = (*self.control.lock().memory(index), registry.next_reading());
        let loaded = store.load(&self.name).await.map_err(failed)?;
        self.drop_unsafe_reserve();
        let stored = StoredTag::of(&loaded.record)?;
        registry.learn(&self.name, index, asked, &stored)?;
        check_segment(&self.state().settings, &loaded, store)?;
        let corrected = self.correction(&stored, &loaded, memory, store)?;
        if corrected.stage().halt() != stored.stage().halt() {
            self.drop_reserve();
            error!(tag = &*self.name, "{}", corrected.stage().error(store.name()));
        }
        // A skip that doesn't move the tag is not worth a write.
        if corrected.differs_beyond_skips(&stored) {
            store.define(&loaded, &corrected.encode()).await.map_err(failed)?;
            return Ok(None);
        }
        if *stored.stage() != Stage::Live {
            return Err(stored.stage().error(store.name()));
        }
        self.state().check_open().map(|()| Some(loaded))
    }

    /// What the store should hold: the latest definition, past the store's skips, and halted if
    /// the store has lost something that they don't cover.
    pub(super) fn correction(
        &self,
        stored: &StoredTag,
        loaded: &LoadedTag,
        memory: Memory,
        store: &Store,
    ) -> Result<StoredTag, Error> {
        // Giving IDs back lowers a mark, and that would look like a rewind.
        if self.is_closing() {
            return Err(Error::Closing);
        }
        let (state, header, mut corrected) = (self.state(), loaded.header(), stored.clone());
        // A claim by other stripes is from before this store joined the tag's route.
        let is_rival = |other: &StoreId| other.rivals(&StoreId::of(header));
        if stored.stage().is_claim() && !stored.stage().elsewhere().iter().any(is_rival) {
            corrected.try_apply(Event::Unclaim, store.name())?;
        }
        let absent = *corrected.stage() == Stage::Absent;
        if absent && memory.version == 0 && state.definition.migrated {
            return Err(not_migrated(store));
        }
        let (found, skips_taken) = (corrected.definition.clone(), corrected.skipped);
        corrected.definition = found.merged(&state.definition);
        // A floor that is written again must not take a skip twice: the next failover's skip is
        // counted from where the tag should be, and would land among its IDs.
        corrected.skipped = corrected.skipped.with_failovers_of(memory.skipped);
        if !corrected.apply(Event::Define) {
            return Ok(stored.clone());
        }
        corrected.catch_up(loaded, header)?;

        let generator = self.generator.with(&state.settings);
        let lost_end = memory.reserved.and_then(|reserved| {
            let lost = loaded.mark(reserved.slot).unwrap_or(0) < reserved.end
                || reserved.loss(store) == Some(Loss::Rewound);
            Some(generator.floor_at(reserved.end))
                .filter(|end| lost && corrected.definition.floor < *end)
        });
        // A failover's skip covers a lost change too, unless it was taken from below a lost floor.
        let skipped = header.skips.failovers > memory.failovers
            && moves_at_failover(&state.settings, state.definition.floor, header)
            && (skips_taken != header.skips || found.floor >= state.definition.floor);
        let lost_change = found.version < memory.version && !skipped;
        let forgotten = absent && memory.version == 0 && header.forgot_until_ms.is_some();
        // Only a first sighting or a higher mark is written, or the clock would make it churn.
        let is_news = match corrected.stage().halt() {
            None => lost_end.is_some() || lost_change || forgotten,
            Some(halt) => lost_end > Some(halt.below),
        };
        if is_news {
            // How far other nodes got is unknown, except that no window ends past the slack.
            let reserved = memory.reserved.map_or(0, |reserved| generator.floor_at(reserved.end));
            let windows = state.settings.floor_past_windows(loaded.now_ms, &loaded.record.marks);
            let below = reserved.max(windows).max(state.definition.floor);
            corrected
                .try_apply(Event::Halt(Halt { below, cause: HaltCause::Rewound }), store.name())?;
        }
        Ok(corrected)
    }

    /// Drops the reserve if another node may hold the same IDs: a store has lost the reservation,
    /// or has halted the tag. Returns whether it did.
    pub(super) fn drop_unsafe_reserve(&self) -> bool {
        let is_unsafe = |memory: &Memory| {
            let store = self.shared.routes.store(memory.store);
            memory.holding
                && (memory.halted || memory.reserved.is_some_and(|last| last.loss(store).is_some()))
        };
        let is_unsafe = self.control.lock().memories().iter().any(is_unsafe);
        if is_unsafe {
            self.drop_reserve();
        }
        is_unsafe
    }

    fn drop_reserve(&self) {
        let mut control = self.control.lock();
        control.hold_nothing();
        self.generator.with(&self.state().settings).discard();
    }
}

/// Refuses a segment tag whose mark the store can't keep.
pub fn check_segment(
    settings: &TagSettings,
    loaded: &LoadedTag,
    store: &Store,
) -> Result<(), Error> {
    match &loaded.record.no_segment {
        Some(cause) if settings.snowflake().is_none() => {
            Err(store_error(store, &store::Error::Rejected(cause.clone())))
        }
        _ => Ok(()),
    }
}

pub(super) fn not_migrated(store: &Store) -> Error {
    Error::NotMigrated { store: store.name().into() }
}
