//! The reads and writes of the calls that share one commit.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Bound;

use sled::IVec;

use super::chunks::{self, Chunk};
use super::recent::{CounterKey, Recent};
use super::records::{
    FIRST_TAG_KEY, LEDGER_KEY, Ledger, decode, definition_key, definition_value, digest, mark_key,
    number,
};
use crate::engine::store::add::{Add, Found};
use crate::engine::store::backend::Head;
use crate::engine::store::{Error, Record, Result, Slot};

/// The calls that share one commit. Swaps see the transaction's own writes. Reads see definitions as
/// of the last commit, and so can tell which revisions they have covered.
pub struct Transaction<'a> {
    db: &'a sled::Db,
    /// The ledger of the last commit.
    pub before: &'a Ledger,
    pub ledger: Ledger,
    /// It is changed at once. If the commit fails, the store is opened again without it.
    recent: &'a mut Recent,
    /// The marks that adds have raised. They are in `recent`, and not among the `writes`.
    pub raised: Vec<(CounterKey, u64)>,
    /// A call asks for the write-ahead log to be closed after this commit.
    pub closes_log: bool,
    writes: BTreeMap<Vec<u8>, IVec>,
    failure: Cell<Option<Error>>,
}

impl<'a> Transaction<'a> {
    /// Starts a transaction on a database whose last commit has the ledger `before`.
    pub fn new(db: &'a sled::Db, before: &'a Ledger, recent: &'a mut Recent) -> Self {
        let (raised, closes_log, writes, failure) = Default::default();
        Self { db, before, ledger: before.clone(), recent, raised, closes_log, writes, failure }
    }

    /// Fails if any read has failed.
    pub fn check(&self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Whether there is anything to commit besides `raised` and how far that has moved.
    pub fn changes_sled(&self) -> bool {
        let unmoved = Ledger { moved: self.before.moved, ..self.ledger.clone() };
        !self.writes.is_empty() || unmoved != *self.before
    }

    /// Returns the batch that commits all this to sled, and the ledger in it.
    pub fn finish(mut self) -> Result<(sled::Batch, Ledger)> {
        let mut raised = std::mem::take(&mut self.raised);
        // A swap may have followed an add.
        raised.iter_mut().for_each(|(key, mark)| *mark = self.recent.get(key).unwrap_or(*mark));
        self.raise(raised)?;
        self.ledger.commit += 1;
        let mut batch = sled::Batch::default();
        self.writes.into_iter().for_each(|(key, value)| batch.insert(key, value));
        batch.insert(LEDGER_KEY, serde_json::to_vec(&self.ledger).expect("plain data"));
        Ok((batch, self.ledger))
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
        let recent = self.recent.get(&CounterKey::new(tag, None));
        record.marks.extend(recent.map(|mark| (Slot::Segment, mark)));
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
        let stored = self.get(&key)?;
        let counter = CounterKey::new(tag, None);
        let recent = self.recent.get(&counter).filter(|_| slot == Slot::Segment);
        if recent.or(stored.as_deref().and_then(number)) != old {
            return Ok(false);
        }
        if recent.is_some() {
            self.recent.set(&counter, new);
        }
        let Ledger { moved, latest_window_end_ms, .. } = &mut self.ledger;
        match slot {
            Slot::Segment => *moved += u128::from(new.saturating_sub(old.unwrap_or(0))),
            Slot::Worker(_) => *latest_window_end_ms = new.max(*latest_window_end_ms),
        }
        self.put(key, stored, &new.to_be_bytes());
        Ok(true)
    }

    /// Applies a batch of adds, and returns what each has found. The caller checks the fence.
    pub fn add(&mut self, adds: &[Add<'_>]) -> Result<Vec<Found>> {
        let (mut all_found, mut furthest) = (Vec::with_capacity(adds.len()), 0);
        let keys: Vec<_> = adds.iter().map(|add| CounterKey::new(add.tag, add.member)).collect();
        // A batch names each counter once. Looked up in one go, they wait for memory together.
        let recent: Vec<_> = keys.iter().map(|key| self.recent.get(key)).collect();
        for ((add, key), recent) in adds.iter().zip(keys).zip(recent) {
            let found = recent.map_or_else(|| self.find(add), |mark| Ok(Found::Mark(mark)))?;
            if let Some(new) = add.new_mark(found) {
                let (first_id, start_ms) = add.rise.period.map_or((0, 0), |p| (p.id, p.unix_ms));
                let old = if let Found::Mark(old) = found { old } else { 0 };
                let Ledger { moved, latest_window_end_ms, .. } = &mut self.ledger;
                *latest_window_end_ms = start_ms.max(*latest_window_end_ms);
                match add.member {
                    Some(_) => furthest = new.saturating_sub(old.max(first_id)).max(furthest),
                    None => *moved += u128::from(new - old),
                }
                self.recent.set(&key, new);
                self.raised.push((key, new));
            }
            all_found.push(found);
        }
        self.ledger.moved += u128::from(furthest);
        Ok(all_found)
    }

    /// The first `most` members of a family from the name `from` on.
    pub fn members(&self, family: &str, from: &str, most: usize) -> Result<Vec<(String, u64)>> {
        let mut found = BTreeMap::<String, _>::new();
        for pair in self.db.range(chunks::key(family, from.as_bytes())..=chunks::last_key(family)) {
            let (_, chunk) = self.checked(pair)?;
            let later = Chunk(&chunk).members().filter(|(name, _)| *name >= from);
            found.extend(later.map(|(name, mark)| (name.into(), mark)));
            if found.len() >= most {
                break;
            }
        }
        let recent = self.recent.members(family, from).take(most);
        found.extend(recent.map(|(name, mark)| (name.into(), mark)));
        Ok(found.into_iter().take(most).collect())
    }

    /// Raises sled's own marks to these, unless they are higher. The ledger doesn't count that as a
    /// move.
    pub fn raise(&mut self, mut marks: Vec<(CounterKey, u64)>) -> Result<()> {
        marks.sort_unstable();
        let mut rest = &marks[..];
        while let Some((counter, mark)) = rest.first() {
            let raised = match counter.parts() {
                (tag, None) => self.raise_tag(tag, *mark).map(|()| 1)?,
                (family, Some(first)) => self.raise_chunk(family, first, rest)?,
            };
            rest = &rest[raised..];
        }
        Ok(())
    }

    /// Writes a definition, with this commit's number as its revision. It moves a family's members by
    /// `shifted`. The caller checks the fence.
    pub fn define(&mut self, tag: &str, definition: &str, shifted: u64) -> Result<()> {
        let key = definition_key(tag);
        let present = self.get(&key)?;
        self.ledger.tags += u64::from(present.is_none());
        self.ledger.moved += u128::from(shifted);
        self.put(key, present, &definition_value(tag, self.before.commit + 1, definition));
        Ok(())
    }

    /// What sled itself has for an add. Only a new member can have a record of its own, since nobody
    /// defines the name of an old one.
    fn find(&self, add: &Add<'_>) -> Result<Found> {
        let Some(member) = add.member else {
            let mark = self.get(&mark_key(add.tag, Slot::Segment))?.as_deref().and_then(number);
            return Ok(mark.map_or(Found::NoMark, Found::Mark));
        };
        let (_, chunk) = self.chunk_of(add.tag, member)?;
        Ok(match chunk.as_deref().and_then(|chunk| Chunk(chunk).mark(member)) {
            Some(mark) => Found::Mark(mark),
            None if self.get(&definition_key(&[add.tag, member].concat()))?.is_some() => {
                Found::OwnRecord
            }
            None => Found::NoMark,
        })
    }

    fn raise_tag(&mut self, tag: &str, mark: u64) -> Result<()> {
        let key = mark_key(tag, Slot::Segment);
        let old = self.get(&key)?;
        if old.as_deref().and_then(number) < Some(mark) {
            self.put(key, old, &mark.to_be_bytes());
        }
        Ok(())
    }

    /// Writes the marks that belong in the chunk of the member `first`, which `marks` begins with, and
    /// returns how many those are. The chunk is split if it must be.
    fn raise_chunk(
        &mut self,
        family: &str,
        first: &str,
        marks: &[(CounterKey, u64)],
    ) -> Result<usize> {
        let (key, old) = self.chunk_of(family, first)?;
        let bound = chunks::bound(&key, family);
        let members = marks.iter().map_while(|(counter, mark)| {
            counter.member_of(family).filter(|name| name.as_bytes() <= bound).zip(Some(*mark))
        });
        let count = members.clone().count();
        let chunk = Chunk(old.as_deref().unwrap_or_default()).raised(members);
        let mut rest = &chunk[..];
        while let Some((bound, at)) = Chunk(rest).split() {
            self.put(chunks::key(family, bound), None, &rest[..at]);
            rest = &rest[at..];
        }
        self.put(key, old, rest);
        Ok(count)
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
