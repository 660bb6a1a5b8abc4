//! What a tag's refill and the requests that wait for it tell each other, and what it remembers.

use std::time::Duration;

use smallvec::SmallVec;

use crate::engine::error::Error;
use crate::engine::ids::Demand;
use crate::engine::store::{Loss, Receipt, Skips, Slot, Store};

#[derive(Default)]
pub struct SupplyState {
    pub demand: Demand,
    /// Why the last round failed. It lasts only while the task runs, and so is never stale.
    pub fault: Option<Box<Error>>,
    /// Counts the changes that make a round's failure out of date.
    pub epoch: u64,
    /// When a timer asks for a round, in which a tag that is nearly due reserves.
    pub next_beat: Option<Duration>,
    histories: SmallVec<[StoreHistory; 1]>,
}

/// What this node knows that one store has held.
#[derive(Clone, Copy, Default)]
pub struct StoreHistory {
    pub store: usize,
    pub version: u64,
    /// How many of the store's failovers the tag had taken when the store last held that version.
    pub failovers: u32,
    /// The most that it is known to have taken. A late answer from an old primary can bring a higher
    /// version with fewer.
    pub skipped: Skips,
    pub reserved: Option<Reserved>,
    /// The generator may still have IDs from this store.
    pub holds_ids: bool,
    pub halted: bool,
}

/// This node's last reservation in one store.
#[derive(Clone, Copy)]
pub struct Reserved {
    pub slot: Slot,
    pub end: u64,
    pub receipt: Option<Receipt>,
}

impl Reserved {
    pub fn loss(&self, store: &Store) -> Option<Loss> {
        store.loss_of(self.receipt?)
    }
}

impl SupplyState {
    pub fn forget_fault(&mut self) {
        self.fault = None;
        self.epoch += 1;
    }

    /// Not for a round that is to be tried again, which keeps its fault and its beat.
    pub fn end_round(&mut self, now: Duration) {
        self.fault = None;
        self.next_beat.take_if(|beat| now >= *beat);
    }

    pub fn history(&mut self, store: usize) -> &mut StoreHistory {
        let at =
            self.histories.iter().position(|history| history.store == store).unwrap_or_else(|| {
                self.histories.push(StoreHistory { store, ..StoreHistory::default() });
                self.histories.len() - 1
            });
        &mut self.histories[at]
    }

    pub fn hold_nothing(&mut self) {
        self.histories.iter_mut().for_each(|history| history.holds_ids = false);
    }

    pub fn histories(&self) -> &[StoreHistory] {
        &self.histories
    }
}
