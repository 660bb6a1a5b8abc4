//! Judges what a store holds of a tag before anything is reserved there, and halts the tag in a
//! store that went backwards.

use tracing::error;

use super::control::Memory;
use super::routes::store_refusal;
use super::state::dropped;
use super::wait::shutting_down;
use super::{Stored, Tag};
use crate::refusal::{Code, Refusal};
use crate::store::{Loaded, Store};

impl Tag {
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
