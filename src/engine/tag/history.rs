//! What a tag remembers of each of its stores.

use crate::engine::definition::StoredTag;
use crate::engine::store::{LoadedTag, Receipt, Slot, Store};

/// What this node knows that one store has held of the tag. A store that holds less has gone
/// backwards.
#[derive(Clone, Copy, Default)]
pub struct StoreHistory {
    store: u8,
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
    /// The first ID that nobody held there, if `has_read_mark`. An `Option` would make every tag larger.
    /// Only reports use this.
    read_mark: u64,
    has_read_mark: bool,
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
    /// Knows nothing yet of the store with this index.
    pub fn new(store: usize) -> Self {
        Self { store: store.try_into().expect("a node has few stores"), ..Self::default() }
    }

    pub fn store(&self) -> usize {
        self.store.into()
    }

    /// The segment mark that a report has last read.
    pub fn read_mark(&self) -> Option<u64> {
        self.has_read_mark.then_some(self.read_mark)
    }

    /// Notes the mark that a report has just read. It may be lower than the last, if IDs were given back.
    pub fn set_read_mark(&mut self, mark: u64) {
        self.read_mark = mark;
        self.has_read_mark = true;
    }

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
