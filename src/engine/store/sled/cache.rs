//! The values of sled that adds have used lately: chunks of members, and the marks of strict tags.
//!
//! An add changes only the copy here. That is *dirty* while only the write-ahead log has the change. Dirty
//! values go back to sled in the order of their keys, a slice at a time. One pass over all keys is a *lap*.
//! When it ends, sled has all that was logged before it began. Slices keep pace with the log, so there is no
//! checkpoint that would stall a draw for long.
//!
//! Over its limit, the cache writes and drops the values that were not used lately. An add that needs one
//! reads it from sled again.
//!
//! A chunk is split only as it is written. So each key here is also sled's, unless it is a family's first.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use foldhash::HashMap;
use sled::IVec;
use smol_str::SmolStr;

use super::chunks::{self, Lookup};
use super::records::{digest, mark_key, number};
use crate::common::names::first_bytes;
use crate::engine::store::Slot;

/// The most values that go to sled in one commit. Adds wait for it, some milliseconds.
pub const SLICE: usize = if cfg!(test) { 16 } else { 256 };

/// The limit on the cache where a store is only checked, copied or rebuilt.
pub const OF_TOOLS: usize = 128 << 20;

/// The memory that a value takes besides its bytes, in the tree and in the allocator.
const OVERHEAD_BYTES: usize = 160;

const NO_FAMILY: usize = usize::MAX;

/// The latest of some values, among them all that sled is behind on.
pub struct Cache {
    /// How many members the whole store has. Each new one is made here.
    pub members: u64,
    values: BTreeMap<CacheKey, CachedValue>,
    /// The families that have had a chunk here, and the number of each.
    families: Vec<SmolStr>,
    numbers: HashMap<SmolStr, usize>,
    /// The number of the family that was last updated.
    last_family: usize,
    bytes: usize,
    most_bytes: usize,
    /// The chunks that have grown too large.
    to_split: Vec<CacheKey>,
    lap: Lap,
    /// The last key that the search for cold values has passed.
    hand: CacheKey,
}

/// How far the present lap has got.
#[derive(Default)]
struct Lap {
    last_key: CacheKey,
    keys_passed: usize,
}

/// One of sled's keys, in a form that numbers mostly order. The default is below all others.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct CacheKey {
    /// For a chunk its family's number, and its bound in two parts. Any other key is whole, with [`NO_FAMILY`].
    family: usize,
    first_bytes: u64,
    rest: Vec<u8>,
}

/// The copy of one value. That of a tag without a mark is empty.
pub struct CachedValue {
    pub bytes: Vec<u8>,
    /// What sled's own copy adds to the ledger's digest.
    pub stored_digest: u64,
    pub is_dirty: bool,
    /// It was used since the hand last passed.
    pub is_warm: bool,
}

impl Cache {
    /// An empty cache that may take about this much memory, for a store with this many members.
    pub fn new(most_bytes: usize, members: u64) -> Self {
        Self {
            members,
            values: BTreeMap::new(),
            families: Vec::new(),
            numbers: HashMap::default(),
            last_family: 0,
            bytes: 0,
            most_bytes,
            to_split: Vec::new(),
            lap: Lap::default(),
            hand: CacheKey::default(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The copy of the value with this key. If there is none, sled has the latest.
    pub fn get(&self, key: &[u8]) -> Option<&CachedValue> {
        self.values.get(&self.own_key(key)?)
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
        let next = self.values.range(self.own_key(&from)?..).next();
        next.map(|(key, _)| self.sled_key(key))
    }

    /// Takes a value out, as to write it.
    pub fn remove(&mut self, key: &[u8]) -> Option<CachedValue> {
        let key = self.own_key(key)?;
        let value = self.values.remove(&key)?;
        self.bytes -= size(&key, &value);
        Some(value)
    }

    /// Keeps a value that sled has too, or is about to have.
    pub fn insert(&mut self, key: &[u8], bytes: Vec<u8>, stored_digest: u64, is_warm: bool) {
        let key = match chunks::parts(key) {
            Some((family, bound)) => CacheKey::new(self.number_of(family), bound),
            None => CacheKey::new(NO_FAMILY, key),
        };
        let value = CachedValue { bytes, stored_digest, is_dirty: false, is_warm };
        self.bytes += size(&key, &value);
        self.values.insert(key, value);
    }

    /// Some of the chunks that must be written so that they are split.
    pub fn take_oversized(&mut self) -> Vec<IVec> {
        let keys = self.to_split.split_off(self.to_split.len().saturating_sub(SLICE));
        keys.iter().map(|key| self.sled_key(key)).collect()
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
                if !value.is_warm {
                    cold.push(key.clone());
                }
                value.is_warm = false;
                if cold.len() == wanted {
                    self.hand = key.clone();
                    break;
                }
            }
        }
        cold.iter().map(|key| self.sled_key(key)).collect()
    }

    /// Whether the next slice is due, if this share of the lap should be over by now.
    pub fn is_slice_due(&self, share: f64) -> bool {
        share >= 1.0 || (self.lap.keys_passed + SLICE) as f64 <= self.values.len() as f64 * share
    }

    /// The keys of the lap's next values, for the caller to write, and whether they end it.
    pub fn next_slice(&mut self) -> (Vec<IVec>, bool) {
        let Lap { last_key, keys_passed } = std::mem::take(&mut self.lap);
        let later = self.values.range((Excluded(last_key), Unbounded));
        let keys: Vec<_> = later.take(SLICE).map(|(key, _)| key).collect();
        let ends_lap = keys.len() < SLICE;
        if !ends_lap {
            self.lap = Lap { last_key: keys[SLICE - 1].clone(), keys_passed: keys_passed + SLICE };
        }
        (keys.into_iter().map(|key| self.sled_key(key)).collect(), ends_lap)
    }

    pub fn dirty_keys(&self) -> Vec<IVec> {
        self.values
            .iter()
            .filter(|(_, value)| value.is_dirty)
            .map(|(key, _)| self.sled_key(key))
            .collect()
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
            self.insert(&key, bytes, stored_digest, true);
        }
        let value = self.values.get_mut(&CacheKey::new(NO_FAMILY, &key)).expect("it was just read");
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
        let number = self.number_of(family);
        let next = self.values.range_mut(CacheKey::new(number, name)..).next();
        let next = next.filter(|(key, _)| key.family == number);
        let next = next.map(|(key, value)| (chunks::find(&value.bytes, name), key, value));
        let (lookup, key, value) = match next {
            // A name below the chunk's first may belong to one that only sled has.
            None | Some((Lookup::Before { row: 0 }, ..)) => {
                let key = self.read_chunk(db, family, name)?;
                let found = self.values.range_mut(key..).next();
                let (key, value) = found.expect("it was just read");
                (chunks::find(&value.bytes, name), key, value)
            }
            Some(found) => found,
        };
        value.is_warm = true;
        let old = if let Lookup::At { mark, .. } = lookup { Some(mark) } else { None };
        let Some(mark) = change(old)? else { return Ok(()) };
        let old_len = value.bytes.len();
        let old_size = size(key, value);
        chunks::set(&mut value.bytes, &lookup, name, mark);
        self.members += u64::from(old.is_none());
        value.is_dirty = true;
        self.bytes = self.bytes + size(key, value) - old_size;
        if value.bytes.len() > old_len.max(chunks::MAX_BYTES) && self.to_split.last() != Some(key) {
            self.to_split.push(key.clone());
        }
        Ok(())
    }

    /// Sees to it that the family's chunk for this name is here, and returns that chunk's key.
    fn read_chunk(&mut self, db: &sled::Db, family: &str, name: &[u8]) -> sled::Result<CacheKey> {
        let last = chunks::last_key(family);
        let stored = db.range(&chunks::key(family, name)[..]..=&last[..]).next().transpose()?;
        let key = stored.as_ref().map_or(&last[..], |(key, _)| key);
        if self.get(key).is_none() {
            let (bytes, stored_digest) = match &stored {
                Some((key, chunk)) => (chunks::packed(chunk), digest(key, chunk)),
                None => (chunks::pack(&[]), 0),
            };
            self.insert(key, bytes, stored_digest, true);
        }
        Ok(self.own_key(key).expect("its family has a number"))
    }

    #[inline]
    fn number_of(&mut self, family: &str) -> usize {
        if self.families.get(self.last_family).is_none_or(|last| last != family) {
            self.last_family = *self.numbers.entry(family.into()).or_insert_with(|| {
                self.families.push(family.into());
                self.families.len() - 1
            });
        }
        self.last_family
    }

    /// `None` for a chunk of a family that never had one here.
    fn own_key(&self, sled_key: &[u8]) -> Option<CacheKey> {
        Some(match chunks::parts(sled_key) {
            Some((family, bound)) => CacheKey::new(*self.numbers.get(family)?, bound),
            None => CacheKey::new(NO_FAMILY, sled_key),
        })
    }

    fn sled_key(&self, key: &CacheKey) -> IVec {
        let mut bytes = [&key.first_bytes.to_be_bytes()[..], &key.rest].concat();
        // No key ends with a zero, so those at the end have filled it up.
        bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
        match self.families.get(key.family) {
            Some(family) => chunks::key(family, &bytes).into(),
            None => bytes.into(),
        }
    }
}

impl CacheKey {
    #[inline]
    fn new(family: usize, bytes: &[u8]) -> Self {
        let rest = bytes.get(8..).unwrap_or_default().into();
        Self { family, first_bytes: first_bytes(bytes), rest }
    }
}

fn size(key: &CacheKey, value: &CachedValue) -> usize {
    key.rest.len() + value.bytes.capacity() + OVERHEAD_BYTES
}
