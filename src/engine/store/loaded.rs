//! A tag as it was read from a store. Every swap is made against such a reading.

use std::sync::Arc;

use super::backend::Fence;
use super::opening::Opened;
use super::{Error, Header, Record, Result, Slot};

/// A tag as it was read at one moment. A swap that is made against it loses if the tag's
/// definition, the mark in question, the header or the primary server has changed since.
pub struct LoadedTag {
    pub tag: String,
    pub record: Record,
    /// The time of reading: the later of this node's clock and the store's, or the store's alone if
    /// this node's is far ahead.
    pub now_ms: u64,
    /// Whether other processes can write to the store.
    pub shared: bool,
    pub(super) basis: Basis,
}

/// What this process knew of the store just before it read a tag, and bases its writes on.
#[derive(Clone)]
pub(super) struct Basis {
    pub opened: Arc<Opened>,
    /// See `Receipts::resets`.
    pub resets: u64,
}

impl LoadedTag {
    /// The store's header as this process knew it when it read the tag.
    pub fn header(&self) -> &Header {
        &self.basis.opened.header
    }

    pub fn mark(&self, slot: Slot) -> Option<u64> {
        self.record.marks.get(&slot).copied()
    }

    /// Refuses a slot in which the store can't keep a mark for this tag.
    pub fn check_slot(&self, slot: Slot) -> Result<()> {
        match &self.record.no_segment {
            Some(cause) if slot == Slot::Segment => Err(Error::Rejected(cause.clone())),
            _ => Ok(()),
        }
    }
}

impl Basis {
    /// Whether writes that were planned on the two may share a batch. A batch has one fence. Nor may
    /// a write that was planned before a loss of receipts join one that was planned after.
    pub fn is_same(&self, other: &Self) -> bool {
        self.resets == other.resets
            && (Arc::ptr_eq(&self.opened, &other.opened) || self.fence() == other.fence())
    }

    /// The header, the server and the place that a swap requires to be unchanged.
    pub fn fence(&self) -> Fence<'_> {
        let Opened { text, server, header, .. } = &*self.opened;
        Fence { header: text, server: server.as_deref(), signals: &header.place }
    }
}
