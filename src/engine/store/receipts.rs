//! How a node learns that a shared store has lost its commits.
//!
//! Comparing marks is not enough: after a failover, a busier node may already have moved the mark
//! past the lost one. So a node keeps *receipts* in the store. A receipt is a number that only this
//! node writes, and that rises in the same commit as each of its reservations. If one is found
//! lower than it was, the reservations in between are lost.
//!
//! A node has several receipts, so that it can have several commits under way. A tag always uses the
//! same one, and each has one write in flight, which all the reservations of a batch share. The
//! numbers follow the clock, which shows when a receipt's node is long gone.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use parking_lot::Mutex;
use tokio::sync::MutexGuard;

use super::backend::ReceiptStep;
use super::{Backend, Result};

/// How many receipts a node has in each store. A *lane* is the index of one of them.
const LANES: usize = SWAP_LANES + 1;
/// The lanes that refills share.
pub(super) const SWAP_LANES: usize = 8;
/// The lane of strict tags and members. It is their own, so that they never hold up a refill.
pub(super) const ADD_LANE: usize = SWAP_LANES;

/// A running node renews its receipts once they are this old, and sweeps as often.
const RENEW_AFTER_MS: u64 = 3_600_000;
/// A receipt that has not been renewed for this long is a dead node's, and is *swept*: deleted.
const SWEEP_AFTER_MS: u64 = 24 * RENEW_AFTER_MS;
const SWEEP_AT_ONCE: usize = 100;

/// The name under which the store records that receipts below its value may have been swept.
const SWEPT: &str = "swept";

/// How many falls are remembered for each receipt. Beyond this, the two oldest are merged.
const FALLS_KEPT: usize = 16;

/// Ties a reservation to the receipt that rose with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    lane: u8,
    value: u64,
}

/// Why a reservation can no longer be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fall {
    /// The node was away for so long that its receipt was swept. There is no sign of a rewind, but
    /// one could no longer be noticed.
    Swept,
    /// The store has lost the commit.
    Rewound,
}

/// This node's receipts in one store, and the falls that they have shown.
pub(super) struct Receipts {
    /// The start of each receipt's name, which is unique to this run of this node.
    prefix: String,
    /// One lock for each receipt, held during a write to it.
    write_locks: [tokio::sync::Mutex<()>; LANES],
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lanes: [Lane; LANES],
    /// Counts the times that receipts were found lower or deleted.
    resets: u64,
    tended_ms: Option<u64>,
}

/// What this node knows of one of its receipts.
#[derive(Default)]
struct Lane {
    /// The store has confirmed at least this value. `None` while it has no such receipt.
    stored: Option<u64>,
    /// The highest value that was ever sent, whatever came of it.
    sent: u64,
    /// The ranges of values whose commits are lost, oldest first.
    falls: Vec<(RangeInclusive<u64>, Fall)>,
}

/// The exclusive right to write one receipt.
pub(super) struct ReceiptWriter<'a> {
    receipts: &'a Receipts,
    lane: usize,
    name: String,
    _held: MutexGuard<'a, ()>,
}

impl Receipts {
    /// Starts with no receipts. Each is created in the store before its first use.
    pub fn new(node_id: &str) -> Self {
        Self {
            prefix: format!("{node_id}/"),
            write_locks: Default::default(),
            state: Mutex::default(),
        }
    }

    /// Waits until nobody else is writing the receipt of this lane.
    pub async fn writer(&self, lane: usize) -> ReceiptWriter<'_> {
        ReceiptWriter {
            receipts: self,
            lane,
            name: self.name(lane),
            _held: self.write_locks[lane].lock().await,
        }
    }

    /// How often receipts have been found lower, or deleted. If it has changed since a tag was
    /// read, that reading may be from before a loss.
    pub fn resets(&self) -> u64 {
        self.state.lock().resets
    }

    /// How the reservation with this receipt was lost. `None` if no loss is known.
    pub fn fall_of(&self, receipt: Receipt) -> Option<Fall> {
        let state = self.state.lock();
        let falls = state.lanes[usize::from(receipt.lane)].falls.iter();
        falls.filter(|(values, _)| values.contains(&receipt.value)).map(|(_, fall)| *fall).max()
    }

    /// Compares the store's receipts with what it has confirmed, and returns the worst new loss.
    pub async fn check(&self, backend: &dyn Backend) -> Result<Option<Fall>> {
        // These are noted before the read, so the store can be behind them only if it went
        // backwards.
        let (confirmed, resets) = {
            let state = self.state.lock();
            (state.lanes.each_ref().map(|lane| lane.stored), state.resets)
        };
        if confirmed == [None; LANES] {
            return Ok(None);
        }
        let found = self.own(&backend.receipts(&self.prefix).await?);
        let fallen: Vec<_> = (0..LANES).filter(|lane| found[*lane] < confirmed[*lane]).collect();
        if fallen.is_empty() {
            return Ok(None);
        }
        let swept_below = value_of(&backend.receipts(SWEPT).await?, SWEPT);
        let mut state = self.state.lock();
        if state.resets != resets {
            return Ok(None);
        }
        state.resets += 1;
        let note = |lane: usize| {
            let swept = found[lane].is_none() && confirmed[lane] < swept_below;
            let fall = if swept { Fall::Swept } else { Fall::Rewound };
            state.lanes[lane].fall_to(found[lane], fall);
            fall
        };
        Ok(fallen.into_iter().map(note).max())
    }

    /// Whether [`Receipts::tend`] is due.
    pub fn need_tending(&self, now_ms: u64) -> bool {
        self.state.lock().tended_ms.is_none_or(|then| then.abs_diff(now_ms) >= RENEW_AFTER_MS)
    }

    /// Renews this node's receipts, and sweeps some of those of dead nodes.
    pub async fn tend(&self, backend: &dyn Backend, now_ms: u64) -> Result<()> {
        let all = backend.receipts("").await?;
        for (lane, found) in self.own(&all).into_iter().enumerate() {
            if let Some(found) = found.filter(|found| found + RENEW_AFTER_MS <= now_ms) {
                self.writer(lane).await.renew(backend, found, now_ms).await?;
            }
        }
        let below = now_ms.saturating_sub(SWEEP_AFTER_MS);
        let is_dead = |(name, value): &&(String, u64)| {
            *value < below && name != SWEPT && !name.starts_with(&self.prefix)
        };
        let (dead, recorded): (Vec<_>, _) =
            (all.iter().filter(is_dead).collect(), value_of(&all, SWEPT));
        // The sweep is recorded first, so that a node that was only paused doesn't mistake it for a
        // rewind.
        if !dead.is_empty()
            && (recorded >= Some(below)
                || backend.swap_receipt(SWEPT, recorded, Some(below)).await?)
        {
            for (name, value) in dead.iter().take(SWEEP_AT_ONCE) {
                backend.swap_receipt(name, Some(*value), None).await?;
            }
        }
        self.state.lock().tended_ms = (dead.len() <= SWEEP_AT_ONCE).then_some(now_ms);
        Ok(())
    }

    /// Deletes this node's receipts from the store, once it has stopped issuing.
    pub async fn delete(&self, backend: &dyn Backend) -> Result<()> {
        {
            let mut state = self.state.lock();
            state.lanes.iter_mut().for_each(|lane| lane.stored = None);
            state.resets += 1;
        }
        for (name, value) in backend.receipts(&self.prefix).await? {
            backend.swap_receipt(&name, Some(value), None).await?;
        }
        Ok(())
    }

    fn name(&self, lane: usize) -> String {
        format!("{}{lane}", self.prefix)
    }

    /// The value of each of this node's receipts among those `listed`.
    fn own(&self, listed: &[(String, u64)]) -> [Option<u64>; LANES] {
        std::array::from_fn(|lane| value_of(listed, &self.name(lane)))
    }
}

impl ReceiptWriter<'_> {
    /// Creates the receipt, unless the store is known to have it.
    pub async fn prepare(&self, backend: &dyn Backend, now_ms: u64) -> Result<()> {
        if let Some(value) = self.with_lane(|lane| lane.stored.is_none().then(|| lane.next(now_ms)))
        {
            // If it exists, an earlier try made it, with a value that was never confirmed.
            let made = backend.swap_receipt(&self.name, None, Some(value)).await?;
            self.confirm(if made { value } else { 0 });
        }
        Ok(())
    }

    /// Plans the receipt's next rise, to be sent with a batch of marks.
    ///
    /// Returns `None` if a loss was found since `resets` was read. The tag must then be read and
    /// checked again first, or its new reservation would hide a lost one.
    pub fn step(&self, resets: u64, now_ms: u64) -> Option<ReceiptStep<'_>> {
        let mut state = self.receipts.state.lock();
        let unchanged = state.resets == resets;
        let lane = &mut state.lanes[self.lane];
        let least = lane.stored.filter(|_| unchanged)?;
        Some(ReceiptStep { name: &self.name, least, new: lane.next(now_ms) })
    }

    /// Notes that the store has committed `value`, and returns the receipt for it.
    pub fn confirm(&self, value: u64) -> Receipt {
        self.with_lane(|lane| lane.stored = Some(value));
        Receipt { lane: self.lane as u8, value }
    }

    async fn renew(&self, backend: &dyn Backend, found: u64, now_ms: u64) -> Result<()> {
        // Writing over a receipt that has fallen would hide the loss.
        let is_whole = |lane: &Lane| lane.stored.is_some_and(|stored| stored <= found);
        if let Some(new) = self.with_lane(|lane| is_whole(lane).then(|| lane.next(now_ms)))
            && backend.swap_receipt(&self.name, Some(found), Some(new)).await?
        {
            self.confirm(new);
        }
        Ok(())
    }

    fn with_lane<T>(&self, work: impl FnOnce(&mut Lane) -> T) -> T {
        work(&mut self.receipts.state.lock().lanes[self.lane])
    }
}

impl Lane {
    fn next(&mut self, now_ms: u64) -> u64 {
        self.sent = now_ms.max(self.sent + 1);
        self.sent
    }

    /// Notes that the store has only `found`, so that every higher value that was sent is lost.
    fn fall_to(&mut self, found: Option<u64>, fall: Fall) {
        self.stored = found;
        self.falls.push((found.map_or(0, |found| found + 1)..=self.sent, fall));
        if self.falls.len() > FALLS_KEPT {
            let ((first, a), (second, b)) = (self.falls.remove(0), self.falls[0].clone());
            self.falls[0] = (*first.start().min(second.start())..=*second.end(), a.max(b));
        }
    }
}

/// Whether the store has a receipt that a running node may have left.
pub(super) async fn any_is_recent(backend: &dyn Backend, now_ms: u64) -> Result<bool> {
    // A node looks only once in each `RENEW_AFTER_MS`, so its receipts get twice that old.
    let recent_ms = now_ms.saturating_sub(3 * RENEW_AFTER_MS);
    Ok(backend.receipts("").await?.iter().any(|(_, value)| *value >= recent_ms))
}

/// Which receipt a tag's refills use.
pub(super) fn lane_of(tag: &str) -> usize {
    foldhash::quality::FixedState::default().hash_one(tag) as usize % SWAP_LANES
}

fn value_of(listed: &[(String, u64)], name: &str) -> Option<u64> {
    listed.iter().find(|(listed, _)| listed == name).map(|(_, value)| *value)
}
