//! What every running node does for a store's roster: it ends a roll call that is complete, and strikes
//! off the entries of dead processes.
//!
//! Clocks differ, so the time in an entry doesn't show that its process is dead. A node must itself watch the
//! entry stay the same for a minute of good polls. The header records the strike, so that the process, if it
//! still runs, can tell that from a store that has lost its entry.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::info;

use super::attendance::delete_rows;
use super::enrolments::Enrolments;
use super::entry::{EntryRows, Roster, RosterEntry};
use super::roll_call::MOST_ABSENT;
use crate::engine::clock::rfc3339;
use crate::engine::journal::JOURNAL;
use crate::engine::store::backend::Result;
use crate::engine::store::header::Header;
use crate::engine::store::link::Link;

/// A roll call lasts at least this long, so that a running process that nobody had seen can show itself. If
/// one comes later and has lost commits, it opens another loss, and halts the tags that went on.
const LEAST_ROLL_CALL: Duration = Duration::from_secs(3);

const READ_EVERY: Duration = Duration::from_secs(5);
const STRIKE_OFF_AFTER: Duration = Duration::from_secs(60);
const STRIKES_AT_ONCE: usize = 16;

/// Where no process runs for a minute, nobody watches an entry for that long. So on a roster that is too
/// long for a roll call, an entry is also struck off at this age.
const CROWDED_AGE_MS: u64 = 3_600_000;

/// A process that was absent when a loss was answered keeps its receipts for this long, so that it can
/// still tell what was lost.
const ABSENT_KEPT_MS: u64 = 24 * 3_600_000;

/// What one node has seen of the roster. Times are on the monotonic clock.
#[derive(Default)]
pub struct Upkeep {
    /// The time of the store's latest loss, and when this node first saw it.
    loss: Option<(u64, Duration)>,
    last_reading: Option<LastReading>,
    /// For each id, the time in its rows, and since when that has stayed the same.
    watched: BTreeMap<String, (u64, Duration)>,
}

struct LastReading {
    at: Duration,
    enrolments: Enrolments,
    /// How many calls to the store had failed.
    failures: u64,
}

impl Upkeep {
    /// Records that nothing is lost, for each loss whose roll call is complete.
    pub async fn end_roll_calls(&mut self, link: &Link) -> Result<()> {
        let opened = link.opened()?;
        let now = link.clock.monotonic();
        let latest_ms = opened.header.losses.latest_ms();
        let first_seen = match self.loss {
            Some((seen_ms, first_seen)) if seen_ms == latest_ms => first_seen,
            _ => now,
        };
        self.loss = Some((latest_ms, first_seen));
        if now - first_seen < LEAST_ROLL_CALL || opened.header.losses.first_open().is_none() {
            return Ok(());
        }
        let now_ms = opened.now_ms(&*link.clock);
        link.change_header(|header| {
            if header.losses.latest_ms() == latest_ms {
                header.losses.end_roll_calls(link.settings.trust_failover, now_ms);
            }
        })
        .await
    }

    /// Reads the roster if that is due, and strikes off the dead. Returns the entries if it has read them.
    pub async fn review(&mut self, link: &Link) -> Result<Option<Vec<RosterEntry>>> {
        let opened = link.opened()?;
        let now = link.clock.monotonic();
        let enrolments = opened.header.enrolments.clone();
        let failures = link.failures.get();
        if let Some(last) = &self.last_reading {
            if now - last.at < READ_EVERY && last.enrolments == enrolments {
                return Ok(None);
            }
            // The others may have been as cut off, or as paused, as this node.
            if last.failures != failures || now - last.at > READ_EVERY * 3 {
                self.watched.clear();
            }
        }
        // It is read first, so that an entry that is made meanwhile is not taken for a former one.
        let own_id = link.receipts.entry_id();
        let roster = link.call(link.settings.timeout, Roster::read(&*link.backend, "")).await?;
        self.last_reading = Some(LastReading { at: now, enrolments, failures });
        self.watch(&roster, now);

        let now_ms = link.receipt_time_ms(&opened);
        let is_crowded = roster.0.len() > MOST_ABSENT;
        let is_dead = |id: &String, rows: &EntryRows| {
            if link.receipts.is_own(id) {
                return own_id.as_ref().is_some_and(|own| own != id)
                    && own_id == link.receipts.entry_id();
            }
            let (_, unchanged_since) = self.watched[id];
            now - unchanged_since >= STRIKE_OFF_AFTER
                || (is_crowded && rows.latest_ms() + CROWDED_AGE_MS < now_ms)
        };
        let mut dead: Vec<_> = roster.0.iter().filter(|(id, rows)| is_dead(id, rows)).collect();
        dead.sort_by_key(|(id, rows)| (opened.header.losses.lists_absent(id), rows.latest_ms()));
        dead.truncate(STRIKES_AT_ONCE);
        let struck_off = strike_off(link, &dead, opened.now_ms(&*link.clock)).await?;

        let mut entries = roster.entries();
        for entry in entries.extract_if(.., |entry| struck_off.contains(&entry.id)) {
            if !link.receipts.is_own(&entry.id) {
                // A successor may have the same address, and only its start tells the two apart.
                info!(
                    target: JOURNAL,
                    store = link.settings.name,
                    node = entry.address,
                    started = rfc3339(entry.started_ms),
                    "a silent node is struck off the roster"
                );
            }
        }
        Ok(Some(entries))
    }

    fn watch(&mut self, roster: &Roster, now: Duration) {
        self.watched.retain(|id, (seen_ms, _)| {
            roster.0.get(id).is_some_and(|rows| rows.latest_ms() == *seen_ms)
        });
        for (id, rows) in &roster.0 {
            self.watched.entry(id.clone()).or_insert((rows.latest_ms(), now));
        }
    }
}

/// Records the strikes in the header, and then deletes the rows that no loss needs. Returns their ids.
async fn strike_off(
    link: &Link,
    dead: &[(&String, &EntryRows)],
    now_ms: u64,
) -> Result<Vec<String>> {
    let record = |header: &mut Header| {
        header.losses.forget_absent_before(now_ms.saturating_sub(ABSENT_KEPT_MS));
        for (id, rows) in dead {
            if header.losses.lists_absent(id) {
                header.losses.strike_off(id);
            } else {
                // It must change, to fail the fence of a write that the process has planned.
                header.struck_off_ms = rows.latest_ms().max(header.struck_off_ms + 1);
            }
        }
    };
    link.change_header(record).await?;
    let basis = link.basis()?;
    let mut deleted = Vec::new();
    for (id, rows) in dead {
        let header = &basis.opened.header;
        let is_recorded = rows.latest_ms() <= header.struck_off_ms;
        if is_recorded && !header.losses.lists_absent(id) && delete_rows(link, &basis, rows).await?
        {
            deleted.push(id.to_string());
        }
    }
    Ok(deleted)
}
