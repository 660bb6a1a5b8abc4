//! The values of sled that adds have used lately: chunks of members, and the marks of strict tags.
//!
//! An add changes only the copy here. That is *dirty* while only the write-ahead log has the change. Dirty
//! values go back to sled in the order of their keys, a slice at a time. One pass over all keys is a *lap*.
//! When it ends, sled has all that was logged before it began.
//!
//! A chunk is split only as it is written. So each key here is also sled's, unless it is a family's first.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use sled::IVec;

use super::chunks::{self, Position};
use super::records::{digest, mark_key, number};
use crate::engine::store::Slot;

/// The most values that go to sled in one commit. Adds wait for it, some milliseconds.
pub const SLICE: usize = if cfg!(test) { 16 } else { 256 };

/// The limit on the cache where a store is only checked, copied or rebuilt.
pub const OF_TOOLS: usize = 128 << 20;

/// The memory that a value takes besides its bytes, in the tree and in the allocator.
const OVERHEAD_BYTES: usize = 160;

/// The latest of some values, among them all that sled is behind on.
pub struct Cache {
    values: BTreeMap<IVec, Value>,
    bytes: usize,
    most_bytes: usize,
    /// The chunks that have grown too large.
    to_split: Vec<IVec>,
    /// The last key that this lap has passed, and how many it has passed.
    lap: (IVec, usize),
    /// The last key that the search for cold values has passed.
    hand: IVec,
    /// A buffer for the key that is looked for.
    key: Vec<u8>,
}

/// The copy of one value. That of a tag without a mark is empty.
pub struct Value {
    pub bytes: Vec<u8>,
    /// What sled's own copy adds to the ledger's digest.
    pub stored_digest: u64,
    pub is_dirty: bool,
    /// It was used since the hand last passed.
    pub is_warm: bool,
}

impl Cache {
    /// An empty cache that may take about this much memory.
    pub fn new(most_bytes: usize) -> Self {
        let (values, bytes, to_split, lap, hand, key) = Default::default();
        Self { values, bytes, most_bytes, to_split, lap, hand, key }
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The copy of the value with this key. If there is none, sled has the latest.
    pub fn get(&self, key: &[u8]) -> Option<&Value> {
        self.values.get(key)
    }

    /// Gives `change` the counter's mark, and takes the new one that it returns, if any.
    pub fn update(
        &mut self,
        db: &sled::Db,
        (tag, member): (&str, Option<&str>),
        change: impl FnOnce(Option<u64>) -> sled::Result<Option<u64>>,
    ) -> sled::Result<()> {
        match member {
            Some(member) => self.update_member(db, tag, member.as_bytes(), change),
            None => self.update_tag(db, tag, change),
        }
    }

    /// The key of the value that has a counter which was just updated.
    pub fn key_of(&self, (tag, member): (&str, Option<&str>)) -> Option<IVec> {
        let from = match member {
            Some(member) => chunks::key(tag, member.as_bytes()),
            None => mark_key(tag, Slot::Segment),
        };
        let mut later = self.values.range::<[u8], _>((Included(&from[..]), Unbounded));
        later.next().map(|(key, _)| key.clone())
    }

    /// Takes a value out, as to write it.
    pub fn remove(&mut self, key: &[u8]) -> Option<Value> {
        let value = self.values.remove(key)?;
        self.bytes -= size(key, &value);
        Some(value)
    }

    /// Keeps a value that sled has too, or is about to have.
    pub fn insert(&mut self, key: IVec, bytes: Vec<u8>, stored_digest: u64, is_warm: bool) {
        let value = Value { bytes, stored_digest, is_dirty: false, is_warm };
        self.bytes += size(&key, &value);
        self.values.insert(key, value);
    }

    /// Some of the chunks that must be written so that they are split.
    pub fn take_oversized(&mut self) -> Vec<IVec> {
        self.to_split.split_off(self.to_split.len().saturating_sub(SLICE))
    }

    /// If it is over its limit, the keys of some values that were not used lately. The caller writes and
    /// removes them.
    pub fn choose_cold(&mut self) -> Vec<IVec> {
        let mut cold = Vec::new();
        // More than the excess is freed, so that many values share the commit.
        let wanted = SLICE.min(self.values.len().div_ceil(4));
        while self.bytes > self.most_bytes && cold.is_empty() {
            let hand = std::mem::take(&mut self.hand);
            for (key, value) in self.values.range_mut((Excluded(hand), Unbounded)) {
                if !std::mem::take(&mut value.is_warm) {
                    cold.push(key.clone());
                }
                if cold.len() == wanted {
                    self.hand = key.clone();
                    break;
                }
            }
        }
        cold
    }

    /// Whether the next slice is due, if this share of the lap should be over by now.
    pub fn is_slice_due(&self, share: f64) -> bool {
        share >= 1.0 || (self.lap.1 + SLICE) as f64 <= self.values.len() as f64 * share
    }

    /// The keys of the lap's next values, for the caller to write, and whether they end it.
    pub fn next_slice(&mut self) -> (Vec<IVec>, bool) {
        let (last, passed) = std::mem::take(&mut self.lap);
        let later = self.values.range((Excluded(last), Unbounded));
        let keys: Vec<_> = later.take(SLICE).map(|(key, _)| key.clone()).collect();
        let ends_lap = keys.len() < SLICE;
        if !ends_lap {
            self.lap = (keys[SLICE - 1].clone(), passed + SLICE);
        }
        (keys, ends_lap)
    }

    /// The keys of all dirty values.
    pub fn dirty_keys(&self) -> Vec<IVec> {
        self.values.iter().filter(|(_, value)| value.is_dirty).map(|(key, _)| key.clone()).collect()
    }

    fn update_tag(
        &mut self,
        db: &sled::Db,
        tag: &str,
        change: impl FnOnce(Option<u64>) -> sled::Result<Option<u64>>,
    ) -> sled::Result<()> {
        let key = mark_key(tag, Slot::Segment);
        if self.get(&key).is_none() {
            let stored = db.get(&key)?;
            let stored_digest = stored.as_ref().map_or(0, |value| digest(&key, value));
            let mut bytes = Vec::with_capacity(8);
            bytes.extend(stored.as_deref().unwrap_or_default());
            self.insert(key[..].into(), bytes, stored_digest, true);
        }
        let value = self.values.get_mut(&key[..]).expect("it was just read");
        value.is_warm = true;
        if let Some(mark) = change(number(&value.bytes))? {
            value.bytes.clear();
            value.bytes.extend(mark.to_be_bytes());
            value.is_dirty = true;
        }
        Ok(())
    }

    fn update_member(
        &mut self,
        db: &sled::Db,
        family: &str,
        name: &[u8],
        change: impl FnOnce(Option<u64>) -> sled::Result<Option<u64>>,
    ) -> sled::Result<()> {
        chunks::write_key(&mut self.key, family, name);
        let of_family = self.key.len() - name.len();
        let mut later = self.values.range_mut::<[u8], _>((Included(&self.key[..]), Unbounded));
        let next = later.next().filter(|(key, _)| key.starts_with(&self.key[..of_family]));
        let next = next.map(|(key, value)| (chunks::find(&value.bytes, name), key, value));
        let (position, key, value) = match next {
            // A name below the chunk's first may belong to one that only sled has.
            None | Some((Position::Before { row: 0 }, ..)) => {
                let key = self.read_chunk(db, family)?;
                let found = self.values.range_mut(key..).next();
                let (key, value) = found.expect("it was just read");
                (chunks::find(&value.bytes, name), key, value)
            }
            Some(found) => found,
        };
        value.is_warm = true;
        let old = if let Position::At { mark, .. } = position { Some(mark) } else { None };
        let Some(mark) = change(old)? else { return Ok(()) };
        let (old_len, old_size) = (value.bytes.len(), size(key, value));
        chunks::set(&mut value.bytes, &position, name, mark);
        value.is_dirty = true;
        self.bytes = self.bytes + size(key, value) - old_size;
        if value.bytes.len() > old_len.max(chunks::MAX_BYTES) && self.to_split.last() != Some(key) {
            self.to_split.push(key.clone());
        }
        Ok(())
    }

    /// Sees to it that the family's chunk for `self.key` is here, and returns that chunk's key.
    fn read_chunk(&mut self, db: &sled::Db, family: &str) -> sled::Result<IVec> {
        let last = chunks::last_key(family);
        let stored = db.range(&self.key[..]..=&last[..]).next().transpose()?;
        let key = stored.as_ref().map_or_else(|| last.into(), |(key, _)| key.clone());
        if self.get(&key).is_none() {
            let (bytes, stored_digest) = match &stored {
                Some((key, chunk)) => (chunks::packed(chunk), digest(key, chunk)),
                None => (chunks::pack(&[]), 0),
            };
            self.insert(key.clone(), bytes, stored_digest, true);
        }
        Ok(key)
    }
}

fn size(key: &[u8], value: &Value) -> usize {
    key.len() + value.bytes.capacity() + OVERHEAD_BYTES
}
