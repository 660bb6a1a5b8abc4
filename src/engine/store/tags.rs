//! Reading one tag, and swapping its definition and its marks against what was read.

use std::ops::Range;
use std::sync::Arc;

use super::backend::Fence;
use super::opening::Opened;
use super::{Error, Header, Receipt, Record, Result, Slot, Store};

/// Proof that this process alone holds a range, and that the store has committed that.
#[derive(Debug)]
pub struct Reservation {
    slot: Slot,
    range: Range<u64>,
    /// On a shared store.
    pub receipt: Option<Receipt>,
}

impl Reservation {
    pub fn slot(&self) -> Slot {
        self.slot
    }

    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }
}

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

impl Store {
    pub async fn load(&self, tag: &str) -> Result<LoadedTag> {
        let (opened, resets) = (self.opened()?, self.receipts.resets());
        let record = self.load_record(tag).await?;
        let (now_ms, shared) = (opened.now_ms(&*self.clock), self.is_shared());
        Ok(LoadedTag { tag: tag.into(), record, now_ms, shared, view: View { opened, resets } })
    }

    /// `None` if the tag must be read again, as when another writer came first. An error owns
    /// nothing, even if the mark did move.
    pub async fn reserve(
        &self,
        at: &LoadedTag,
        slot: Slot,
        range: Range<u64>,
    ) -> Result<Option<Reservation>> {
        assert!(at.mark(slot).unwrap_or(0) <= range.start && !range.is_empty());
        let receipt = match at.mark(slot) {
            _ if !at.shared => self.move_mark(at, slot, range.end).await?.then_some(None),
            Some(mark) => self.move_mark_with_receipt(at, slot, mark, range.end).await?.map(Some),
            // A new mark reserves nothing, so that the definition can first record that it exists.
            None => {
                let start = if slot == Slot::Segment { range.start } else { 0 };
                return self.move_mark(at, slot, start).await.map(|_| None);
            }
        };
        Ok(receipt.map(|receipt| Reservation { slot, range, receipt }))
    }

    /// Lowers a mark that stands at the end of this node's last reservation. On a shared store the
    /// receipt must still be whole: after a rewind, another node's may end at the same value.
    pub async fn give_back(&self, at: &LoadedTag, slot: Slot, unused: Range<u64>) -> Result<()> {
        assert!(at.mark(slot) == Some(unused.end));
        match at.shared {
            true => self.move_mark_with_receipt(at, slot, unused.end, unused.start).await.map(drop),
            false => self.move_mark(at, slot, unused.start).await.map(drop),
        }
    }

    /// `false` if another writer came first.
    pub async fn move_mark(&self, at: &LoadedTag, slot: Slot, to: u64) -> Result<bool> {
        assert!(i64::try_from(to).is_ok() && at.record.definition.is_some());
        if let Some(cause) = at.record.no_segment.clone().filter(|_| slot == Slot::Segment) {
            return Err(Error::Rejected(cause));
        }
        self.swap_mark(at, slot, to).await
    }

    /// `false` if another writer came first.
    pub async fn define(&self, at: &LoadedTag, definition: &str) -> Result<bool> {
        self.swap_definition(at, definition).await
    }
}
