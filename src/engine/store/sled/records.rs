//! How tags are laid out in sled, and the ledger that vouches for them.
//!
//! | Key | Value |
//! |---|---|
//! | `\0ledger` | [`Ledger`] as JSON |
//! | `\0m`, family, `\0`, a bound | Some of the family's members; see `chunks.rs` |
//! | tag, `\0d` | Revision, then the definition |
//! | tag, `\0s` | The segment mark |
//! | tag, `\0w`, worker number | That worker's mark |
//!
//! Numbers are big-endian. Values stay small, because sled never syncs the files of large ones.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sled::IVec;

use super::chunks::{self, Chunk};
use crate::engine::store::add::{Add, Found};
use crate::engine::store::backend::Head;
use crate::engine::store::{Error, Record, Result, Slot};

/// The key of the [`Ledger`]. No tag's key starts with a zero byte.
pub const LEDGER_KEY: &[u8] = b"\0ledger";

/// No tag's key is below this, and the ledger and all members are.
const FIRST_TAG_KEY: &[u8] = b"\x01";

/// A summary of the whole store after one commit. It is written in the same atomic batch as that
/// commit, and then to the witness.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Ledger {
    /// How many commits the store has had.
    pub commit: u64,
    /// The wrapping sum of [`digest`] over all other records.
    pub digest: u64,
    pub header: Option<String>,
    /// How many tags have a definition. This and the next two bound what a damaged store may have
    /// lost.
    pub tags: u64,
    /// The sum of every forward move of a segment mark or of a family's shift. Giving IDs back doesn't
    /// reduce it. Of the members in one batch it counts the one that moved furthest, which bounds each of them.
    pub moved: u128,
    /// The latest end of a window, or start of a period, in which IDs were reserved.
    pub latest_window_end_ms: u64,
}

/// A 64-bit hash of one key and its value.
pub fn digest(key: &[u8], value: &[u8]) -> u64 {
    let hash = Sha256::new().chain_update((key.len() as u64).to_be_bytes()).chain_update(key);
    u64::from_be_bytes(*hash.chain_update(value).finalize().first_chunk().expect("32 bytes"))
}

/// Adds one stored pair to its tag's record, and returns the tag's name. `None` if it is malformed.
pub fn decode<'a>(key: &'a [u8], value: &[u8], record: &mut Record) -> Option<&'a str> {
    let (tag, part) = key.split_at(key.iter().position(|byte| *byte == 0)?);
    let (number, rest) = value.split_first_chunk()?;
    let number = u64::from_be_bytes(*number);
    match part {
        b"\0d" => {
            record.revision = number;
            record.definition = Some(str::from_utf8(rest).ok()?.into());
        }
        b"\0s" => drop(record.marks.insert(Slot::Segment, number)),
        _ => {
            let worker = u32::from_be_bytes(part.strip_prefix(b"\0w")?.try_into().ok()?);
            record.marks.insert(Slot::Worker(worker), number);
        }
    }
    str::from_utf8(tag).ok()
}

fn definition_key(tag: &str) -> Vec<u8> {
    [tag.as_bytes(), b"\0d"].concat()
}

fn mark_key(tag: &str, slot: Slot) -> Vec<u8> {
    match slot {
        Slot::Segment => [tag.as_bytes(), b"\0s"].concat(),
        Slot::Worker(worker) => [tag.as_bytes(), b"\0w", &worker.to_be_bytes()].concat(),
    }
}

/// How far a family's definition has moved its members. It is the one part of a definition that moves
/// IDs without moving a mark, so the ledger must count it.
#[derive(Default, Deserialize)]
struct Shift {
    until: u64,
    ids: u64,
}

fn shift(definition: &[u8]) -> Shift {
    #[derive(Deserialize)]
    struct Definition {
        shift: Option<Shift>,
    }
    serde_json::from_slice(definition).ok().and_then(|it: Definition| it.shift).unwrap_or_default()
}

fn number(value: &[u8]) -> Option<u64> {
    value.first_chunk().copied().map(u64::from_be_bytes)
}

/// The calls that share one commit. Swaps see the transaction's own writes. Reads see only what is
/// already durable.
pub struct Transaction<'a> {
    db: &'a sled::Db,
    before: &'a Ledger,
    ledger: Ledger,
    writes: BTreeMap<Vec<u8>, IVec>,
    failure: Cell<Option<Error>>,
}

impl<'a> Transaction<'a> {
    /// Starts a transaction on a database whose last commit has the ledger `before`.
    pub fn new(db: &'a sled::Db, before: &'a Ledger) -> Self {
        Self { db, before, ledger: before.clone(), writes: BTreeMap::new(), failure: None.into() }
    }

    /// Returns the batch to commit and the ledger in it, or `None` if nothing was written.
    pub fn finish(mut self) -> Result<Option<(sled::Batch, Ledger)>> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        if self.writes.is_empty() && self.ledger == *self.before {
            return Ok(None);
        }
        self.ledger.commit += 1;
        let mut batch = sled::Batch::default();
        self.writes.into_iter().for_each(|(key, value)| batch.insert(key, value));
        batch.insert(LEDGER_KEY, serde_json::to_vec(&self.ledger).expect("plain data"));
        Ok(Some((batch, self.ledger)))
    }

    /// The header and the revision as of the last commit.
    pub fn head(&self) -> Head {
        Head { header: self.before.header.clone(), revision: self.before.commit, ..Head::default() }
    }

    /// Reads a tag's definition and marks.
    pub fn load(&self, tag: &str) -> Result<Record> {
        let mut record = Record::default();
        for pair in self.db.scan_prefix([tag.as_bytes(), b"\0"].concat()) {
            let (key, value) = self.checked(pair)?;
            self.checked(decode(&key, &value, &mut record).ok_or("a record is malformed"))?;
        }
        Ok(record)
    }

    /// The name and definition of each tag whose revision is above `since`.
    pub fn changes(&self, since: u64) -> Result<Vec<(String, String)>> {
        self.definitions(self.db.range(FIRST_TAG_KEY..), since, usize::MAX)
    }

    /// The name and definition of the first `most` tags whose names follow `after`.
    pub fn list(&self, after: Option<&str>, most: usize) -> Result<Vec<(String, String)>> {
        // No name has a control character, so this lies between one tag's keys and the next's.
        let from = [after.unwrap_or_default().as_bytes(), b"\x01"].concat();
        self.definitions(self.db.range(from..), 0, most)
    }

    /// Whether these are still the store's header and the tag's revision.
    pub fn holds(&self, header: &str, tag: &str, revision: u64) -> Result<bool> {
        let present = self.get(&definition_key(tag))?.and_then(|value| number(&value));
        Ok(self.ledger.header.as_deref() == Some(header) && present.unwrap_or(0) == revision)
    }

    /// Replaces the header if it is still `old`, and returns whether it was.
    pub fn swap_header(&mut self, old: Option<&str>, new: String) -> bool {
        let swapped = self.ledger.header.as_deref() == old;
        if swapped {
            self.ledger.header = Some(new);
        }
        swapped
    }

    /// Sets a mark if it is still `old`, and returns whether it was. The caller checks the fence.
    pub fn swap_mark(&mut self, tag: &str, slot: Slot, old: Option<u64>, new: u64) -> Result<bool> {
        let key = mark_key(tag, slot);
        let present = self.get(&key)?;
        if present.as_deref().and_then(number) != old {
            return Ok(false);
        }
        let Ledger { moved, latest_window_end_ms, .. } = &mut self.ledger;
        match slot {
            Slot::Segment => *moved += u128::from(new.saturating_sub(old.unwrap_or(0))),
            Slot::Worker(_) => *latest_window_end_ms = new.max(*latest_window_end_ms),
        }
        self.put(key, present, &new.to_be_bytes());
        Ok(true)
    }

    /// Applies a batch of adds, and returns what each has found. The caller checks the fence.
    pub fn add(&mut self, adds: &[Add<'_>]) -> Result<Vec<Found>> {
        let (mut all_found, mut furthest) = (Vec::with_capacity(adds.len()), 0);
        for add in adds {
            let found = match add.member {
                Some(member) => self.add_to_member(add, member)?,
                None => self.add_to_tag(add)?,
            };
            if let Some(new) = add.new_mark(found) {
                let (first_id, start_ms) = add.rise.period.map_or((0, 0), |p| (p.id, p.unix_ms));
                let old = if let Found::Mark(old) = found { old } else { 0 };
                let latest_ms = &mut self.ledger.latest_window_end_ms;
                *latest_ms = start_ms.max(*latest_ms);
                let moved = add.member.map_or(0, |_| new.saturating_sub(old.max(first_id)));
                furthest = moved.max(furthest);
            }
            all_found.push(found);
        }
        self.ledger.moved += u128::from(furthest);
        Ok(all_found)
    }

    /// The first `most` members of a family from the name `from` on.
    pub fn members(&self, family: &str, from: &str, most: usize) -> Result<Vec<(String, u64)>> {
        let mut found = Vec::new();
        for pair in self.db.range(chunks::key(family, from.as_bytes())..=chunks::last_key(family)) {
            let (_, chunk) = self.checked(pair)?;
            let later = Chunk(&chunk).members().filter(|(name, _)| *name >= from);
            found.extend(later.take(most - found.len()).map(|(name, mark)| (name.into(), mark)));
            if found.len() == most {
                break;
            }
        }
        Ok(found)
    }

    /// Raises a salvaged member's mark to `mark`. The ledger doesn't count that as a move.
    pub fn restore_member(&mut self, family: &str, member: &str, mark: u64) -> Result<()> {
        let (key, chunk) = self.chunk_of(family, member)?;
        if chunk.as_deref().and_then(|chunk| Chunk(chunk).mark(member)) < Some(mark) {
            self.put_member(family, member, mark, key, chunk);
        }
        Ok(())
    }

    /// Counts moves that no segment mark shows: those of the members that a rebuilt store has taken
    /// over.
    pub fn inherit_moves(&mut self, moved: u128) {
        self.ledger.moved += moved;
    }

    /// Writes a definition, with this commit's number as its revision. The caller checks the fence.
    pub fn define(&mut self, tag: &str, definition: &str) -> Result<()> {
        let key = definition_key(tag);
        let present = self.get(&key)?;
        self.ledger.tags += u64::from(present.is_none());
        let old =
            present.as_deref().and_then(|value| value.get(8..)).map(shift).unwrap_or_default();
        let new = shift(definition.as_bytes());
        let moved = new.ids.saturating_sub(if new.until == old.until { old.ids } else { 0 });
        self.ledger.moved += u128::from(moved);
        let revision = self.before.commit + 1;
        self.put(key, present, &[&revision.to_be_bytes(), definition.as_bytes()].concat());
        Ok(())
    }

    /// Makes a rebuilt store's ledger go on from that of the store that it replaces.
    pub fn inherit(&mut self, old: &Ledger) {
        let ledger = &mut self.ledger;
        ledger.commit = ledger.commit.max(old.commit);
        ledger.latest_window_end_ms = ledger.latest_window_end_ms.max(old.latest_window_end_ms);
    }

    fn add_to_tag(&mut self, add: &Add<'_>) -> Result<Found> {
        let old = self.get(&mark_key(add.tag, Slot::Segment))?.as_deref().and_then(number);
        let found = old.map_or(Found::NoMark, Found::Mark);
        if let Some(new) = add.new_mark(found) {
            self.swap_mark(add.tag, Slot::Segment, old, new)?;
        }
        Ok(found)
    }

    /// Only a new member can have a record of its own, since nobody defines the name of an old one.
    fn add_to_member(&mut self, add: &Add<'_>, member: &str) -> Result<Found> {
        let (key, chunk) = self.chunk_of(add.tag, member)?;
        let found = match chunk.as_deref().and_then(|chunk| Chunk(chunk).mark(member)) {
            Some(mark) => Found::Mark(mark),
            None if self.get(&definition_key(&[add.tag, member].concat()))?.is_some() => {
                Found::OwnRecord
            }
            None => Found::NoMark,
        };
        if let Some(new) = add.new_mark(found) {
            self.put_member(add.tag, member, new, key, chunk);
        }
        Ok(found)
    }

    /// The key of the chunk that a member belongs in, and that chunk if it exists.
    fn chunk_of(&self, family: &str, member: &str) -> Result<(Vec<u8>, Option<IVec>)> {
        let (from, last) = (chunks::key(family, member.as_bytes()), chunks::last_key(family));
        let bounds = (Bound::Included(&from[..]), Bound::Included(&last[..]));
        let stored = self.checked(self.db.range::<&[u8], _>(bounds).next().transpose())?;
        Ok(match (self.writes.range::<[u8], _>(bounds).next(), stored) {
            (Some((key, chunk)), stored) if stored.as_ref().is_none_or(|s| key[..] <= s.0[..]) => {
                (key.clone(), Some(chunk.clone()))
            }
            (_, Some((key, chunk))) => (key.to_vec(), Some(chunk)),
            (_, None) => (last, None),
        })
    }

    /// Writes a member's mark into the chunk `old` under `key`, which is split if it must be.
    fn put_member(
        &mut self,
        family: &str,
        member: &str,
        mark: u64,
        key: Vec<u8>,
        old: Option<IVec>,
    ) {
        let chunk = Chunk(old.as_deref().unwrap_or_default()).with(member, mark);
        let mut rest = &chunk[..];
        while let Some((bound, at)) = Chunk(rest).split() {
            self.put(chunks::key(family, bound), None, &rest[..at]);
            rest = &rest[at..];
        }
        self.put(key, old, rest);
    }

    /// The first `most` definitions among `pairs` whose revision is above `since`.
    fn definitions(
        &self,
        mut pairs: sled::Iter,
        since: u64,
        most: usize,
    ) -> Result<Vec<(String, String)>> {
        let mut found = Vec::new();
        while found.len() < most
            && let Some(pair) = pairs.next()
        {
            let (key, value) = self.checked(pair)?;
            let mut record = Record::default();
            if let Some(tag) = decode(&key, &value, &mut record)
                && record.revision > since
            {
                found.extend(record.definition.map(|definition| (tag.into(), definition)));
            }
        }
        Ok(found)
    }

    fn get(&self, key: &[u8]) -> Result<Option<IVec>> {
        match self.writes.get(key) {
            Some(value) => Ok(Some(value.clone())),
            None => self.checked(self.db.get(key)),
        }
    }

    fn put(&mut self, key: Vec<u8>, old: Option<IVec>, new: &[u8]) {
        let old = old.map_or(0, |old| digest(&key, &old));
        self.ledger.digest = self.ledger.digest.wrapping_sub(old).wrapping_add(digest(&key, new));
        self.writes.insert(key, new.into());
    }

    /// Passes on the result of a read. A failure also fails the whole transaction, so that the
    /// store is reopened and checked.
    fn checked<T>(&self, result: std::result::Result<T, impl ToString>) -> Result<T> {
        result.map_err(|error| {
            let error = Error::Down(error.to_string());
            self.failure.set(Some(error.clone()));
            error
        })
    }
}
