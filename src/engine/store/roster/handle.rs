//! The calls about the roster that the rest of the engine makes.

use std::sync::Arc;

use parking_lot::Mutex;
use smol_str::SmolStr;

use super::attendance::{Attendance, FRESH_FOR, RENEW_AFTER};
use super::commits::{LostCommits, Receipt};
use super::entry::{Roster, RosterEntry};
use super::upkeep::Upkeep;
use crate::engine::store::backend::Result;
use crate::engine::store::link::Link;
use crate::engine::store::loaded::LoadedTag;

/// A running node of format 2 renews its receipts when they are one or two hours old.
const OLD_NODES_RENEW_MS: u64 = 3 * 3_600_000;

/// What a store keeps for its [`RosterHandle`].
#[derive(Default)]
pub struct RosterState {
    attendance: Attendance,
    upkeep: tokio::sync::Mutex<Upkeep>,
    last_read: Mutex<Vec<RosterEntry>>,
}

/// One store's roster, as this process takes part in it.
#[derive(Clone, Copy)]
pub struct RosterHandle<'a> {
    pub(in crate::engine::store) link: &'a Link,
    pub(in crate::engine::store) state: &'a RosterState,
}

impl RosterHandle<'_> {
    /// Does what is due of a running node's duties: it ends a roll call that is complete, stays on the
    /// roster, and strikes off the dead. Call it after each poll.
    pub async fn keep_up(self) -> Result<()> {
        if !self.link.settings.is_shared() {
            return Ok(());
        }
        let mut upkeep = self.state.upkeep.lock().await;
        upkeep.end_roll_calls(self.link).await?;
        self.state.attendance.attend(self.link, RENEW_AFTER).await?;
        if let Some(entries) = upkeep.review(self.link).await? {
            *self.state.last_read.lock() = entries;
        }
        Ok(())
    }

    /// Reads the entries from the store, oldest first.
    pub async fn read(self) -> Result<Vec<RosterEntry>> {
        Ok(self.read_rows().await?.entries())
    }

    /// The entries as [`RosterHandle::keep_up`] last read them.
    pub fn last_read(self) -> Vec<RosterEntry> {
        self.state.last_read.lock().clone()
    }

    /// The present time, by the clock that dates the entries.
    pub fn time_ms(self) -> u64 {
        self.link.last_seen().as_ref().map_or(0, |opened| self.link.receipt_time_ms(opened))
    }

    /// Whether the entry or the enrolment with this id is this process's.
    pub fn is_own(self, id: &str) -> bool {
        self.link.receipts.is_own(id)
    }

    /// Whether the receipts in a store of format 2 show a node that may still be running.
    pub async fn has_old_nodes(self) -> Result<bool> {
        let latest_ms = self.read_rows().await?.latest_ms();
        Ok(latest_ms.is_some_and(|latest_ms| latest_ms + OLD_NODES_RENEW_MS >= self.time_ms()))
    }

    /// A count that rises whenever this process notices a loss, or gives up its entry.
    pub fn resets(self) -> u64 {
        self.link.receipts.resets()
    }

    /// Whether what this receipt vouches for can no longer be trusted.
    pub fn has_fallen(self, receipt: Receipt) -> bool {
        self.link.receipts.has_fallen(receipt)
    }

    /// A receipt for all that this process has seen in the store so far.
    pub fn receipt_for_now(self) -> Receipt {
        self.link.receipts.next_renewal()
    }

    /// The tags and families whose commits the store has lost, and has not made up for.
    pub fn lost_tags(self) -> Vec<SmolStr> {
        self.link.receipts.with_log(|log| log.lost_tags())
    }

    /// Those commits, for one tag or family.
    pub fn lost_of(self, tag: &str) -> Option<Arc<LostCommits>> {
        self.link.receipts.with_log(|log| log.lost_of(tag))
    }

    /// Notes that the tag that was read in `at` is past its lost commits, or halted for them.
    pub fn note_recovered(self, at: &LoadedTag) {
        self.link.receipts.recover(&at.tag, at.basis.resets);
    }

    /// Whether this process has forgotten some of its lost commits, and so can't answer a roll call.
    pub fn has_forgotten(self) -> bool {
        self.link.receipts.with_log(|log| log.is_too_short)
    }

    /// Whether a roll call lists this process as absent.
    pub fn is_absent(self) -> bool {
        let opened = self.link.last_seen();
        opened.as_ref().is_some_and(|it| it.header.losses.lists_any(|id| self.is_own(id)))
    }

    /// Whether a loss that has no general skip yet lists this process as absent.
    pub fn is_awaited(self) -> bool {
        let opened = self.link.last_seen();
        opened.as_ref().is_some_and(|it| it.header.losses.is_waiting_for(|id| self.is_own(id)))
    }

    /// Answers the roll calls, unless [`RosterHandle::resets`] has changed since all that was lost was put
    /// back.
    pub async fn answer(self, resets: u64) -> Result<()> {
        self.state.attendance.answer(self.link, resets).await
    }

    /// Sees to it that this process has a fresh entry. It comes before every write. Enrolling changes the
    /// header, so a process's first swap loses.
    pub(in crate::engine::store) async fn attend(self) -> Result<()> {
        self.state.attendance.attend(self.link, FRESH_FOR).await
    }

    /// Takes this process off the roster, unless a roll call waits for it.
    pub(in crate::engine::store) async fn leave(self) -> Result<()> {
        self.state.attendance.leave(self.link).await
    }

    async fn read_rows(self) -> Result<Roster> {
        self.link.call(self.link.settings.timeout, Roster::read(&*self.link.backend, "")).await
    }
}
