//! The reads and writes of the calls that share one commit.

use std::cell::Cell;
use std::collections::BTreeMap;

use sled::IVec;

use super::cache::{Cache, CachedValue};
use super::chunks;
use super::mark_list::{self, MarkList};
use super::records::{
    FIRST_TAG_KEY, LEDGER_KEY, Ledger, decode, definition_key, definition_value, digest, mark_key,
    number,
};
use crate::engine::old_formats::plain_chunk;
use crate::engine::store::add::{Add, Found, by_tag};
use crate::engine::store::backend::Head;
use crate::engine::store::{Error, Header, Record, Result, Slot};

/// The calls that share one commit. Swaps see the transaction's own writes. Reads see definitions as
/// of the last commit, and so can tell which revisions they have covered.
pub struct Transaction<'a> {
    db: &'a sled::Db,
    /// The ledger of the last commit.
    pub before: &'a Ledger,
    pub ledger: Ledger,
    /// It is changed at once. If the commit fails, the store is opened again without it.
    cache: &'a mut Cache,
    /// The marks that adds have raised. They are in the cache, and not among the `writes`.
    pub raised: MarkList,
    /// How much of the ledger's `moved` those adds account for.
    pub added: u128,
    /// A call asks for the write-ahead log to be closed after this commit.
    pub closes_log: bool,
    writes: BTreeMap<Vec<u8>, IVec>,
    failure: Cell<Option<Error>>,
}

impl<'a> Transaction<'a> {
    /// Starts a transaction on a database whose last commit has the ledger `before`.
    pub fn new(db: &'a sled::Db, before: &'a Ledger, cache: &'a mut Cache) -> Self {
        Self {
            db,
            before,
            ledger: before.clone(),
            cache,
            raised: MarkList::default(),
            added: 0,
            closes_log: false,
            writes: BTreeMap::new(),
            failure: Cell::new(None),
        }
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

    pub fn cache_bytes(&self) -> usize {
        self.cache.bytes()
    }

    pub fn member_count(&self) -> u64 {
        self.cache.members
    }

    /// Returns the batch that commits the writes to sled, and the ledger in it.
    pub fn finish(mut self) -> (sled::Batch, Ledger) {
        self.ledger.commit += 1;
        let mut batch = sled::Batch::default();
        for (key, value) in self.writes {
            batch.insert(key, value);
        }
        batch.insert(LEDGER_KEY, serde_json::to_vec(&self.ledger).expect("plain data"));
        (batch, self.ledger)
    }

    /// The header and the revision as of the last commit.
    pub fn head(&self) -> Head {
        Head { header: self.before.header.clone(), revision: self.before.commit, ..Head::default() }
    }

    pub fn load(&self, tag: &str) -> Result<Record> {
        let mut record = Record::default();
        for pair in self.db.scan_prefix([tag.as_bytes(), b"\0"].concat()) {
            let (key, value) = self.checked(pair)?;
            self.checked(decode(&key, &value, &mut record).ok_or("a record is malformed"))?;
        }
        if let Some(cached) = self.cache.get(&mark_key(tag, Slot::Segment))
            && let Some(mark) = number(&cached.bytes)
        {
            record.marks.insert(Slot::Segment, mark);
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
    pub fn fence_holds(&self, header: &str, tag: &str, revision: u64) -> Result<bool> {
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
        let latest = self.cache.get(&key).map(|cached| &cached.bytes[..]).or(stored.as_deref());
        if latest.and_then(number) != old {
            return Ok(false);
        }
        let Ledger { moved, latest_window_end_ms, .. } = &mut self.ledger;
        match slot {
            Slot::Segment => *moved += u128::from(new.saturating_sub(old.unwrap_or(0))),
            Slot::Worker(_) => *latest_window_end_ms = new.max(*latest_window_end_ms),
        }
        self.cache.remove(&key);
        self.replace(key, stored, &new.to_be_bytes());
        Ok(true)
    }

    /// Applies a batch of adds, and returns what each has found. The caller checks the fence.
    pub fn add(&mut self, adds: &[Add<'_>]) -> Result<Vec<Found>> {
        let mut all_found = Vec::with_capacity(adds.len());
        let mut by_tags = 0;
        let mut furthest_member = 0;
        for adds in by_tag(adds) {
            let mut has_tags_under = None;
            for add in adds {
                let found = self.add_one(add, &mut has_tags_under)?;
                all_found.push(found);
                let Some(new) = add.new_mark(found) else { continue };
                let old = if let Found::Mark(old) = found { old } else { 0 };
                let (first_id, start_ms) = add.rise.period.map_or((0, 0), |p| (p.id, p.unix_ms));
                self.ledger.latest_window_end_ms = start_ms.max(self.ledger.latest_window_end_ms);
                if add.member.is_some() {
                    furthest_member = new.saturating_sub(old.max(first_id)).max(furthest_member);
                } else {
                    by_tags += u128::from(new - old);
                }
                self.raised.push(add.tag, add.member, new);
            }
        }
        let moved = by_tags + u128::from(furthest_member);
        self.added += moved;
        self.ledger.moved += moved;
        Ok(all_found)
    }

    /// The first `most` members of a family from the name `from` on.
    pub fn members(&self, family: &str, from: &str, most: usize) -> Result<Vec<(String, u64)>> {
        let last = chunks::last_key(family);
        let mut stored = self.db.range(&chunks::key(family, from.as_bytes())[..]..=&last[..]);
        let mut found = Vec::new();
        while found.len() < most {
            // A family's first chunk is in the cache before sled has it.
            let pair = self.checked(stored.next().transpose())?;
            let (key, chunk) = pair.unwrap_or_else(|| (last[..].into(), IVec::default()));
            let latest = self.cache.get(&key).map_or(&chunk[..], |cached| &cached.bytes);
            for (name, mark) in chunks::members(latest) {
                if name[..] >= *from.as_bytes() {
                    found.push((self.checked(String::from_utf8(name))?, mark));
                }
            }
            if key == last {
                break;
            }
        }
        found.truncate(most);
        Ok(found)
    }

    /// Raises the cache's marks to these, unless they are higher. The ledger doesn't count that as a move.
    pub fn raise<'k>(&mut self, marks: impl Iterator<Item = (&'k str, u64)>) -> Result<()> {
        for (key, mark) in marks {
            let raise = |old| Ok((old < Some(mark)).then_some(mark));
            let raised = self.cache.update(self.db, mark_list::parts(key), raise);
            self.checked(raised)?;
        }
        Ok(())
    }

    /// Writes the marks that this transaction's adds have raised, in place of logging them.
    pub fn write_raised(&mut self) {
        let counters = self.raised.iter().map(|(key, _)| mark_list::parts(key));
        let keys: Vec<_> = counters.filter_map(|counter| self.cache.key_of(counter)).collect();
        self.write_back(&keys);
    }

    /// Writes those of the cache's values that are dirty, and splits the chunks that are too large.
    pub fn write_back(&mut self, keys: &[IVec]) {
        let header = self.before.header.as_deref().and_then(|text| Header::parse(text).ok());
        let is_plain = header.is_some_and(|header| header.has_old_format());
        for key in keys {
            if self.cache.get(key).is_some_and(|value| value.is_dirty)
                && let Some(value) = self.cache.remove(key)
            {
                self.write_value(key, value, is_plain);
            }
        }
    }

    /// Writes a definition, with this commit's number as its revision. It moves a family's members by
    /// `shifted`. The caller checks the fence.
    pub fn define(&mut self, tag: &str, definition: &str, shifted: u64) -> Result<()> {
        let key = definition_key(tag);
        let present = self.get(&key)?;
        self.ledger.tags += u64::from(present.is_none());
        self.ledger.moved += u128::from(shifted);
        self.replace(key, present, &definition_value(tag, self.before.commit + 1, definition));
        Ok(())
    }

    /// Applies one add. `has_tags_under` remembers whether any tag's name starts with the family's.
    fn add_one(&mut self, add: &Add<'_>, has_tags_under: &mut Option<bool>) -> Result<Found> {
        if add.member.is_none() {
            self.cache_swapped_mark(add.tag);
        }
        let db = self.db;
        let mut found = Found::NoMark;
        let updated = self.cache.update(db, (add.tag, add.member), |mark| {
            // Only a new member can have a record of its own, since nobody defines the name of an old one.
            found = match (mark, add.member) {
                (Some(mark), _) => Found::Mark(mark),
                (None, Some(member)) if is_defined(db, add.tag, member, has_tags_under)? => {
                    Found::OwnRecord
                }
                (None, _) => Found::NoMark,
            };
            Ok(add.new_mark(found))
        });
        self.checked(updated).map(|()| found)
    }

    /// Gives the cache the mark that a swap of this transaction has written, since sled lacks it so far.
    fn cache_swapped_mark(&mut self, tag: &str) {
        let key = mark_key(tag, Slot::Segment);
        if let Some(mark) = self.writes.get(&key)
            && self.cache.get(&key).is_none()
        {
            self.cache.insert(&key, mark.to_vec(), digest(&key, mark), true);
        }
    }

    /// Writes a value that was taken from the cache, and puts it back there. A chunk gets the layout of an
    /// earlier format if `is_plain`.
    fn write_value(&mut self, key: &IVec, value: CachedValue, is_plain: bool) {
        let CachedValue { bytes, stored_digest, is_warm, .. } = value;
        self.ledger.digest = self.ledger.digest.wrapping_sub(stored_digest);
        if let Some(family) = chunks::family_of(key)
            && (is_plain || bytes.len() > chunks::MAX_BYTES)
        {
            self.write_split(family, key, &bytes, is_warm, is_plain);
        } else {
            let digest = self.put(key.to_vec(), &bytes);
            self.cache.insert(key, bytes, digest, is_warm);
        }
    }

    /// Writes a chunk in as many parts as it needs. The last keeps its key.
    fn write_split(
        &mut self,
        family: &str,
        key: &IVec,
        chunk: &[u8],
        is_warm: bool,
        is_plain: bool,
    ) {
        let members = chunks::members(chunk);
        let parts = chunks::split(&members);
        for (index, part) in parts.iter().enumerate() {
            let key = match part.last() {
                Some((bound, _)) if index + 1 < parts.len() => chunks::key(family, bound),
                _ => key.to_vec(),
            };
            let packed = chunks::pack(part);
            let stored = if is_plain { &plain_chunk::write(part) } else { &packed };
            let digest = self.put(key.clone(), stored);
            self.cache.insert(&key, packed, digest, is_warm);
        }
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
                && let Some(definition) = record.definition
            {
                found.push((tag.into(), definition));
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

    fn replace(&mut self, key: Vec<u8>, old: Option<IVec>, new: &[u8]) {
        let old = old.map_or(0, |old| digest(&key, &old));
        self.ledger.digest = self.ledger.digest.wrapping_sub(old);
        self.put(key, new);
    }

    /// Writes a value whose old digest, if any, has been taken from the ledger's. Returns its new one.
    fn put(&mut self, key: Vec<u8>, value: &[u8]) -> u64 {
        let digest = digest(&key, value);
        self.ledger.digest = self.ledger.digest.wrapping_add(digest);
        self.writes.insert(key, value.into());
        digest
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

/// Whether a member's whole name has a definition. Such a name is defined under a lock that fails every add,
/// and so never in the same transaction.
fn is_defined(
    db: &sled::Db,
    family: &str,
    member: &str,
    has_tags_under: &mut Option<bool>,
) -> sled::Result<bool> {
    if has_tags_under.is_none() {
        let next = db.range([family.as_bytes(), b"\x01"].concat()..).next().transpose()?;
        *has_tags_under = Some(next.is_some_and(|(key, _)| key.starts_with(family.as_bytes())));
    }
    Ok(*has_tags_under == Some(true)
        && db.contains_key(definition_key(&[family, member].concat()))?)
}
