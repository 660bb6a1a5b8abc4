//! Keeps this process on a store's roster: enrolling, renewing the entry, answering and leaving.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::entry::{EntryRows, Roster, entry_row};
use super::receipts::{Duty, ENTRY_LANE};
use crate::engine::clock::millis;
use crate::engine::store::backend::{ATTEMPTS, Error, Result};
use crate::engine::store::link::{Link, header_is_contended};
use crate::engine::store::loaded::Basis;
use crate::engine::store::opening::Access;

/// A node renews its entry when it is this old.
pub const RENEW_AFTER: Duration = Duration::from_secs(10);

/// A process whose entry is this old renews it before it writes, well before it could be struck off.
pub const FRESH_FOR: Duration = Duration::from_secs(30);

/// This process's part in one store's roster.
#[derive(Default)]
pub struct Attendance {
    /// Held while the entry is made, renewed or deleted.
    turn: tokio::sync::Mutex<()>,
    has_left: AtomicBool,
}

impl Attendance {
    /// Sees to it that this process is on the roster, with an entry that is no older than `age`.
    pub async fn attend(&self, link: &Link, age: Duration) -> Result<()> {
        let since = link.clock.monotonic().saturating_sub(age);
        if !takes_part(link)? || matches!(link.receipts.duty(since), Duty::Nothing) {
            return Ok(());
        }
        let _turn = link.queue(self.turn.lock()).await?;
        if self.has_left.load(Relaxed) {
            return Err(Error::Down("this process has stopped using it".into()));
        }
        for _ in 0..ATTEMPTS {
            let basis = link.basis()?;
            let must_recheck = match link.receipts.duty(since) {
                Duty::Nothing => return Ok(()),
                Duty::MakeEntry => !make_entry(link, &basis).await?,
                Duty::RenewEntry => !renew_entry(link, &basis).await?,
                // Whether it wins or loses, the header has changed.
                Duty::RaiseCount => {
                    raise_count(link, &basis).await?;
                    true
                }
            };
            if must_recheck {
                link.recheck().await?;
            }
        }
        Err(header_is_contended())
    }

    /// Takes this process off the list of every roll call. The caller has put back all that was lost before
    /// the reset with this number. Nothing is done if there has been another.
    pub async fn answer(&self, link: &Link, resets: u64) -> Result<()> {
        // The renewal vouches for what was put back.
        self.attend(link, RENEW_AFTER).await?;
        let basis = link.basis()?;
        if !renew_entry(link, &basis).await? {
            return link.recheck().await;
        }
        link.change_header(|header| {
            let can_answer = !link.receipts.with_log(|log| log.is_too_short);
            if can_answer && link.receipts.resets() == resets {
                header.losses.answer_roll_calls(|id| link.receipts.is_own(id));
            }
        })
        .await
    }

    /// Takes this process off the roster, unless a roll call waits for it. It can't write afterwards.
    pub async fn leave(&self, link: &Link) -> Result<()> {
        let _turn = link.queue(self.turn.lock()).await?;
        self.has_left.store(true, Relaxed);
        for _ in 0..ATTEMPTS {
            link.recheck().await?;
            link.receipts.give_up_entry();
            let basis = link.basis()?;
            if basis.opened.header.losses.is_waiting_for(|id| link.receipts.is_own(id)) {
                return Ok(());
            }
            let read = Roster::read(&*link.backend, &link.receipts.prefix);
            let mut is_done = true;
            for rows in link.call(link.settings.timeout, read).await?.0.values() {
                is_done &= delete_rows(link, &basis, rows).await?;
            }
            if is_done {
                break;
            }
        }
        Ok(())
    }
}

/// Deletes an entry, and then its receipts. Returns `false` if the header or a row has changed.
pub async fn delete_rows(link: &Link, basis: &Basis, rows: &EntryRows) -> Result<bool> {
    for (name, value) in rows.iter() {
        let delete = link.backend.swap_receipt(basis.fence(), name, Some(*value), None);
        if !link.call(link.settings.timeout, delete).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// An upgrade needs no entry: if a failover loses its writes, the next process makes them again.
fn takes_part(link: &Link) -> Result<bool> {
    let is_writer = link.settings.is_shared() && link.access != Access::Look;
    Ok(is_writer && link.opened()?.header.upgrading.is_none())
}

/// Returns whether the swap has won.
async fn make_entry(link: &Link, basis: &Basis) -> Result<bool> {
    let now_ms = link.receipt_time_ms(&basis.opened);
    let now = link.clock.monotonic();
    let (id, value) = link.receipts.begin_entry(now_ms);
    let row = entry_row(&id, &link.settings.address, now_ms.saturating_sub(millis(now)));
    let create = link.backend.swap_receipt(basis.fence(), &row, None, Some(value));
    let is_made = link.call(link.settings.timeout, create).await?;
    if is_made {
        link.receipts.confirm_entry(id, row, value, basis.resets, now);
    }
    Ok(is_made)
}

/// This changes the header, so no other process writes again before it has seen the new count.
async fn raise_count(link: &Link, basis: &Basis) -> Result<()> {
    let Some(id) = link.receipts.entry_id() else { return Ok(()) };
    let mut header = basis.opened.header.clone();
    let number = header.enrolments.add(header.losses.latest_ms());
    if link.swap_header(&basis.opened, &header).await? {
        link.receipts.confirm_count(&id, number);
    }
    Ok(())
}

/// Returns whether the swap has won.
async fn renew_entry(link: &Link, basis: &Basis) -> Result<bool> {
    let Some(writer) = link.queue(link.receipts.writer(ENTRY_LANE, basis.resets)).await? else {
        return Ok(false);
    };
    let now_ms = link.receipt_time_ms(&basis.opened);
    let now = link.clock.monotonic();
    link.call(link.settings.timeout, writer.renew(&*link.backend, basis.fence(), now_ms, now)).await
}
