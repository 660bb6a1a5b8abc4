//! How a process learns that a shared store has lost its commits, and which.
//!
//! Comparing marks is not enough: after a failover, a busier node may already have moved the mark
//! past the lost one. So a process keeps *receipts* in the store. A receipt is a number that only this
//! process writes, and that rises in the same commit as each of its reservations. If one is found
//! lower than it was, the reservations in between are lost.
//!
//! There are several receipts, so that several commits can be under way. A tag always uses the same one,
//! and each has one write in flight, which all the reservations of a batch share. The last is the entry
//! on the roster, whose renewal vouches for all that the process saw before it.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::MutexGuard;

use super::commits::{Commit, CommitLog, LANES, Receipt};
use super::entry::{Roster, lane_row};
use crate::engine::store::backend::{Backend, Fence, ReceiptStep, Result};

/// The lanes that refills share.
pub const SWAP_LANES: usize = LANES - 2;
/// The lane of strict tags and members. It is their own, so that they never hold up a refill.
pub const ADD_LANE: usize = LANES - 2;
/// The lane of the entry on the roster.
pub const ENTRY_LANE: usize = LANES - 1;

/// How many falls are remembered for each receipt. Beyond this, the two oldest are merged.
const FALLS_KEPT: usize = 16;

/// How many of its own enrolments a process remembers, and so can answer for.
const NUMBERS_KEPT: usize = 64;

/// This process's receipts in one store, and the losses that they have shown.
pub struct Receipts {
    /// The start of the id of each of its entries.
    pub prefix: String,
    /// One lock for each receipt, held during a write to it.
    write_locks: [tokio::sync::Mutex<()>; LANES],
    state: Mutex<ReceiptsState>,
}

#[derive(Default)]
struct ReceiptsState {
    entry: Option<OwnEntry>,
    entries_begun: u64,
    /// The numbers of its enrolments, oldest first.
    numbers: Vec<String>,
    lanes: [Lane; LANES],
    resets: u64,
    log: CommitLog,
}

/// The entry that the store has confirmed.
#[derive(Clone)]
struct OwnEntry {
    id: String,
    row: String,
    /// The header's count includes it.
    is_counted: bool,
    /// When its last renewal was sent, on the monotonic clock.
    renewed: Duration,
}

/// What this process knows of one of its receipts.
#[derive(Default)]
struct Lane {
    /// The store has confirmed at least this value.
    confirmed: Option<u64>,
    /// The highest value that the store was seen to have. `None` while it has no such receipt.
    seen: Option<u64>,
    /// The highest value that was ever sent, whatever came of it.
    sent: u64,
    /// The values up to this were sent before the present entry was made.
    before_entry: u64,
    /// The ranges of values that can't be trusted, oldest first.
    falls: Vec<RangeInclusive<u64>>,
}

/// What a process must do before it writes.
pub enum Duty {
    Nothing,
    MakeEntry,
    RaiseCount,
    RenewEntry,
}

/// The receipts as the store has them, and as it had confirmed them before they were read.
pub struct ReceiptReading {
    resets: u64,
    entry_id: Option<String>,
    confirmed: [Option<u64>; LANES],
    found: [Option<u64>; LANES],
}

/// What a reading means, together with the header.
#[derive(Clone, Copy)]
pub enum ReceiptVerdict {
    Intact,
    /// The entry was struck off, or there was none during a loss. Nothing is known to be lost, but a loss
    /// could no longer be noticed.
    StruckOff,
    /// The store has had a loss at this time, and has only what the reading shows.
    Loss {
        since_ms: u64,
    },
}

/// The exclusive right to write one receipt. It ends with the next reset.
pub struct ReceiptWriter<'a> {
    receipts: &'a Receipts,
    lane: usize,
    name: String,
    resets: u64,
    _held: MutexGuard<'a, ()>,
}

impl Receipts {
    /// Starts with no receipts, for the process with this random name.
    pub fn new(process: &str) -> Self {
        Self {
            prefix: format!("{process}/"),
            write_locks: Default::default(),
            state: Mutex::default(),
        }
    }

    /// How often this process has noticed a loss, or given up an entry. If that has changed since a tag
    /// was read, the reading is out of date, and no commit that rests on it is owned.
    pub fn resets(&self) -> u64 {
        self.state.lock().resets
    }

    /// Whether the commit with this receipt can no longer be trusted.
    pub fn has_fallen(&self, receipt: Receipt) -> bool {
        let state = self.state.lock();
        state.lanes[receipt.lane()].falls.iter().any(|it| it.contains(&receipt.value()))
    }

    /// The receipt for all that this process has seen so far: that of the entry's next renewal.
    pub fn next_renewal(&self) -> Receipt {
        self.state.lock().next_renewal()
    }

    pub fn with_log<T>(&self, work: impl FnOnce(&mut CommitLog) -> T) -> T {
        work(&mut self.state.lock().log)
    }

    /// Notes that the store makes up for the tag's lost commits, unless there was a reset since.
    pub fn recover(&self, tag: &str, resets: u64) {
        let mut state = self.state.lock();
        if state.resets == resets {
            let receipt = state.next_renewal();
            state.log.recover(tag, receipt);
        }
    }

    pub fn entry_id(&self) -> Option<String> {
        self.state.lock().entry.as_ref().map(|entry| entry.id.clone())
    }

    pub fn has_tried_to_enrol(&self) -> bool {
        self.state.lock().entries_begun > 0
    }

    /// Whether this is the id of one of its entries, or the number of one of its enrolments.
    pub fn is_own(&self, id: &str) -> bool {
        id.starts_with(&self.prefix) || self.state.lock().numbers.iter().any(|own| own == id)
    }

    /// The number of its last enrolment.
    pub fn number(&self) -> Option<String> {
        self.state.lock().numbers.last().cloned()
    }

    /// What is left to do for an entry that was renewed after the time `since`.
    pub fn duty(&self, since: Duration) -> Duty {
        match &self.state.lock().entry {
            None => Duty::MakeEntry,
            Some(entry) if !entry.is_counted => Duty::RaiseCount,
            Some(entry) if entry.renewed < since => Duty::RenewEntry,
            Some(_) => Duty::Nothing,
        }
    }

    /// Returns the id and the first value for a new entry. No id is used twice, so a new row never
    /// collides with one that a restore brings back.
    pub fn begin_entry(&self, now_ms: u64) -> (String, u64) {
        let mut state = self.state.lock();
        state.entries_begun += 1;
        for lane in &mut state.lanes {
            lane.before_entry = lane.sent;
        }
        let value = state.lanes[ENTRY_LANE].next(now_ms);
        (format!("{}{}", self.prefix, state.entries_begun), value)
    }

    /// Notes that the store has made the entry's row, unless there was a reset since.
    pub fn confirm_entry(&self, id: String, row: String, value: u64, resets: u64, now: Duration) {
        let mut state = self.state.lock();
        if state.resets == resets {
            state.entry = Some(OwnEntry { id, row, is_counted: false, renewed: now });
            state.lanes[ENTRY_LANE].confirm(value);
        }
    }

    /// Notes that the header has counted the entry with this id.
    pub fn confirm_count(&self, id: &str, number: String) {
        let mut state = self.state.lock();
        if state.numbers.len() == NUMBERS_KEPT {
            state.numbers.remove(0);
        }
        state.numbers.push(number);
        if let Some(entry) = state.entry.as_mut().filter(|entry| entry.id == id) {
            entry.is_counted = true;
        }
    }

    /// Stops using the present entry and its receipts.
    pub fn give_up_entry(&self) {
        self.state.lock().give_up_entry();
    }

    /// Waits until nobody else is writing the receipt of this lane. Returns `None` if there was a reset
    /// since `resets` was read, or if there is no entry.
    pub async fn writer(&self, lane: usize, resets: u64) -> Option<ReceiptWriter<'_>> {
        let _held = self.write_locks[lane].lock().await;
        let state = self.state.lock();
        if state.resets != resets {
            return None;
        }
        let name = state.entry.as_ref()?.row_of(lane);
        Some(ReceiptWriter { receipts: self, lane, name, resets, _held })
    }

    /// Reads the receipts of the present entry.
    pub async fn read(&self, backend: &dyn Backend) -> Result<ReceiptReading> {
        // These are noted first, so the store can be behind them only if it went backwards.
        let (entry, mut reading) = {
            let state = self.state.lock();
            let reading = ReceiptReading {
                resets: state.resets,
                entry_id: state.entry.as_ref().map(|entry| entry.id.clone()),
                confirmed: state.lanes.each_ref().map(|lane| lane.confirmed),
                found: [None; LANES],
            };
            (state.entry.clone(), reading)
        };
        if let Some(entry) = entry {
            let Roster(mut by_id) = Roster::read(backend, &format!("{}/", entry.id)).await?;
            let rows = by_id.remove(&entry.id).unwrap_or_default();
            reading.found = std::array::from_fn(|lane| rows.value_of(&entry.row_of(lane)));
        }
        Ok(reading)
    }

    /// Whether there was no reset since the reading.
    pub fn is_current(&self, reading: &ReceiptReading) -> bool {
        self.resets() == reading.resets
    }

    /// Takes in a reading. Returns `false`, and changes nothing, if it is out of date.
    pub fn apply(&self, reading: &ReceiptReading, verdict: ReceiptVerdict) -> bool {
        let mut state = self.state.lock();
        if state.resets != reading.resets
            || state.entry.as_ref().map(|entry| &entry.id) != reading.entry_id.as_ref()
        {
            return false;
        }
        match verdict {
            ReceiptVerdict::Intact => {
                for (lane, found) in state.lanes.iter_mut().zip(reading.found) {
                    lane.seen = lane.seen.max(found);
                }
            }
            ReceiptVerdict::StruckOff => {
                state.distrust_reserves();
                state.give_up_entry();
            }
            ReceiptVerdict::Loss { since_ms } => state.fall_to(reading.found, since_ms),
        }
        true
    }

    /// Makes every reservation so far count as fallen, although none is known to be lost.
    pub fn distrust_reserves(&self) {
        self.state.lock().distrust_reserves();
    }
}

impl ReceiptsState {
    fn next_renewal(&self) -> Receipt {
        Receipt::new(ENTRY_LANE, self.lanes[ENTRY_LANE].sent + 1)
    }

    fn give_up_entry(&mut self) {
        self.resets += 1;
        self.entry = None;
        for lane in &mut self.lanes {
            lane.confirmed = None;
            lane.seen = None;
        }
    }

    fn distrust_reserves(&mut self) {
        for lane in &mut self.lanes[..SWAP_LANES] {
            lane.distrust_above(0);
        }
    }

    /// Notes that the store has only the receipts that were `found`.
    fn fall_to(&mut self, found: [Option<u64>; LANES], since_ms: u64) {
        // Nothing vouches for what was seen since the last renewal.
        self.lanes[ENTRY_LANE].sent += 1;
        let has_entry = found[ENTRY_LANE].is_some();
        let mut kept = [0; LANES];
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let earlier = if has_entry { lane.before_entry } else { 0 };
            kept[index] = found[index].unwrap_or(earlier);
            lane.distrust_above(kept[index]);
            lane.confirmed = found[index];
            lane.seen = found[index];
        }
        self.log.lose_above(&kept, since_ms);
        self.resets += 1;
        if !has_entry {
            self.give_up_entry();
        }
    }
}

impl OwnEntry {
    fn row_of(&self, lane: usize) -> String {
        if lane == ENTRY_LANE { self.row.clone() } else { lane_row(&self.id, lane) }
    }
}

impl ReceiptReading {
    /// Whether the store has less than it had confirmed.
    pub fn has_fallen(&self) -> bool {
        self.found.iter().zip(&self.confirmed).any(|(found, confirmed)| found < confirmed)
    }

    pub fn had_entry(&self) -> bool {
        self.entry_id.is_some()
    }

    /// If the entry is gone, the last value that the store had confirmed for it.
    pub fn missing_entry(&self) -> Option<u64> {
        if self.found[ENTRY_LANE].is_none() { self.confirmed[ENTRY_LANE] } else { None }
    }
}

impl ReceiptWriter<'_> {
    /// Plans the receipt's next rise, to be sent with a batch of marks, and first creates the receipt if
    /// the store lacks it. Returns `None` if the header and the receipts must be read again.
    pub async fn step(
        &self,
        backend: &dyn Backend,
        at: Fence<'_>,
        now_ms: u64,
    ) -> Result<Option<ReceiptStep<'_>>> {
        let Some(is_missing) = self.with_lane(|lane| lane.seen.is_none()) else { return Ok(None) };
        if is_missing && !self.swap(backend, at, now_ms).await? {
            return Ok(None);
        }
        Ok(self.with_lane(|lane| ReceiptStep {
            name: &self.name,
            least: lane.confirmed.unwrap_or(0),
            new: lane.next(now_ms),
        }))
    }

    /// Notes that the store has made the `commits` and raised the receipt to `value`. Returns `None` if
    /// there was a reset meanwhile. The caller then owns nothing, since this process may have answered a
    /// roll call without them.
    pub fn confirm(&self, value: u64, commits: impl Iterator<Item = Commit>) -> Option<Receipt> {
        let mut state = self.receipts.state.lock();
        if state.resets != self.resets {
            return None;
        }
        let receipt = Receipt::new(self.lane, value);
        state.lanes[self.lane].confirm(value);
        for commit in commits {
            state.log.add(commit, receipt);
        }
        Some(receipt)
    }

    /// Renews the entry. Returns `false` if the header and the receipts must be read again.
    pub async fn renew(
        &self,
        backend: &dyn Backend,
        at: Fence<'_>,
        now_ms: u64,
        now: Duration,
    ) -> Result<bool> {
        let is_renewed = self.swap(backend, at, now_ms).await?;
        if is_renewed && let Some(entry) = &mut self.receipts.state.lock().entry {
            entry.renewed = now;
        }
        Ok(is_renewed)
    }

    /// Raises the receipt by itself, from the value that it was last seen to have.
    async fn swap(&self, backend: &dyn Backend, at: Fence<'_>, now_ms: u64) -> Result<bool> {
        let Some((old, new)) = self.with_lane(|lane| (lane.seen, lane.next(now_ms))) else {
            return Ok(false);
        };
        let has_won = backend.swap_receipt(at, &self.name, old, Some(new)).await?;
        Ok(has_won && self.confirm(new, std::iter::empty()).is_some())
    }

    /// Returns `None` after a reset.
    fn with_lane<T>(&self, work: impl FnOnce(&mut Lane) -> T) -> Option<T> {
        let mut state = self.receipts.state.lock();
        if state.resets == self.resets { Some(work(&mut state.lanes[self.lane])) } else { None }
    }
}

impl Lane {
    /// The values follow the clock, and so show when the process was last seen.
    fn next(&mut self, now_ms: u64) -> u64 {
        self.sent = now_ms.max(self.sent + 1);
        self.sent
    }

    fn confirm(&mut self, value: u64) {
        self.confirmed = Some(value);
        self.seen = self.seen.max(Some(value));
    }

    fn distrust_above(&mut self, kept: u64) {
        if kept < self.sent {
            self.falls.push(kept + 1..=self.sent);
        }
        if self.falls.len() > FALLS_KEPT {
            let first = self.falls.remove(0);
            let second = &self.falls[0];
            self.falls[0] = *first.start().min(second.start())..=*second.end();
        }
    }
}

/// Which receipt a tag's refills use.
pub fn lane_of(tag: &str) -> usize {
    foldhash::quality::FixedState::default().hash_one(tag) as usize % SWAP_LANES
}
