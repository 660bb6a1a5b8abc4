//! What a tag's refill and its waiting requests tell each other, and what the tag remembers of each
//! store.

use std::time::Duration;

use smallvec::SmallVec;

use crate::engine::definition::StoredTag;
use crate::engine::error::Error;
use crate::engine::generator::Demand;
use crate::engine::store::{LoadedTag, Receipt, Slot, Store};

/// The part of a tag that is behind a lock. Only refills, waiting requests and reports need it.
#[derive(Default)]
pub struct SupplyState {
    /// What the waiting requests need.
    pub demand: Demand,
    /// Why the last round failed. It lasts only while the task runs, and so is never stale.
    pub fault: Option<Box<Error>>,
    /// Why the tag last failed, until it recovers, with the `epoch` of that time.
    pub failure: Option<Box<(u64, Error)>>,
    /// Counts the changes that make a round's failure out of date.
    pub epoch: u64,
    /// The next *beat*: a whole second at which a timer asks for a round, so that the tags that are
    /// nearly due reserve together.
    pub next_beat: Option<Duration>,
    histories: SmallVec<[StoreHistory; 1]>,
}

/// What this node knows that one store has held of the tag. A store that holds less has gone
/// backwards.
#[derive(Clone, Copy, Default)]
pub struct StoreHistory {
    /// The store's index.
    pub store: usize,
    /// The highest version of the definition that the store has held.
    pub version: u64,
    /// If this falls, a shared store may have lost that version.
    pub seen: Option<Receipt>,
    /// How far the tag had taken the store's losses when the store last held that version.
    pub taken_at_version_ms: u64,
    /// The furthest that it is known to have taken them. A late answer from an old primary can bring a
    /// higher version that has taken fewer.
    pub taken_ms: u64,
    /// Where a skip would have counted from when its marks were last read. Only reports use this.
    pub position: u64,
    pub reserved: Option<Reserved>,
    /// The generator may still have IDs from this store.
    pub holds_ids: bool,
    /// The tag was halted there when the store was last read.
    pub halted: bool,
    /// It was halted, or a migration had closed it.
    pub stopped: bool,
    /// The last try to reserve there has met someone else's lock.
    pub locked: bool,
}

/// This node's last reservation in one store.
#[derive(Clone, Copy)]
pub struct Reserved {
    pub slot: Slot,
    pub end: u64,
    pub receipt: Option<Receipt>,
}

impl StoreHistory {
    /// Keeps the position of a tag that was just read, unless that includes losses that `taken_ms` doesn't.
    pub fn note_position(&mut self, stored: &StoredTag, loaded: &LoadedTag) {
        if stored.taken_ms <= self.taken_ms {
            self.position = stored.position(loaded.mark(Slot::Segment));
        }
    }
}

impl Reserved {
    /// Whether the store can no longer be trusted to have this reservation.
    pub fn has_fallen(&self, store: &Store) -> bool {
        self.receipt.is_some_and(|receipt| store.roster().has_fallen(receipt))
    }
}

impl SupplyState {
    /// Forgets why the last round failed, and ignores the failure of one that is under way.
    pub fn forget_fault(&mut self) {
        self.fault = None;
        self.epoch += 1;
    }

    /// Ends a round. A round that is to be tried again doesn't call this, and so keeps its fault
    /// and its beat.
    pub fn end_round(&mut self, now: Duration) {
        self.fault = None;
        self.next_beat.take_if(|beat| now >= *beat);
    }

    /// What is known of the store with this index.
    pub fn history(&mut self, store: usize) -> &mut StoreHistory {
        let at =
            self.histories.iter().position(|history| history.store == store).unwrap_or_else(|| {
                self.histories.push(StoreHistory { store, ..StoreHistory::default() });
                self.histories.len() - 1
            });
        &mut self.histories[at]
    }

    /// Notes that the generator has no IDs from any store.
    pub fn hold_nothing(&mut self) {
        self.histories.iter_mut().for_each(|history| history.holds_ids = false);
    }

    /// What is known of each store that has been read.
    pub fn histories(&self) -> &[StoreHistory] {
        &self.histories
    }
}
