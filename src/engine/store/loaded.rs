//! A tag as it was read from a store. Every swap is made against such a reading.

use std::sync::Arc;

use super::backend::Fence;
use super::opening::Opened;
use super::{Header, Record, Slot};

/// A tag as it was read, which is what a swap is made against.
pub struct LoadedTag {
    pub tag: String,
    pub record: Record,
    /// The time of reading. The store's clock overrules this node's if that is far off.
    pub now_ms: u64,
    /// Whether other processes can write to the store.
    pub shared: bool,
    pub(super) view: View,
}

/// What this process knew of the store before a read.
#[derive(Clone)]
pub(super) struct View {
    pub opened: Arc<Opened>,
    /// As `Receipts::resets` returned it.
    pub resets: u64,
}

impl LoadedTag {
    pub fn header(&self) -> &Header {
        &self.view.opened.header
    }

    pub fn mark(&self, slot: Slot) -> Option<u64> {
        self.record.marks.get(&slot).copied()
    }
}

impl View {
    pub fn fence(&self) -> Fence<'_> {
        Fence { header: &self.opened.text, server: self.opened.server.as_deref() }
    }
}
