//! The families in which someone's open transaction has locked the *gap* where a new member's row would go.
//!
//! No query shows such a lock. Only an insert meets it, and that holds up its whole batch for a second. So each
//! insert first notes its family in `@family`, and the one that is there after a failure takes no new members for a while.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::warn;

use super::session::{LOCK_WAIT_SECONDS, MysqlSession};
use super::sql::bytes;
use crate::engine::store::add::Add;
use crate::engine::store::{Error, Result};

/// Starts each batch, so that a lock that it meets before its first insert is charged to no family.
pub const BEFORE_BATCH: &str = "SET @family = NULL";

/// The shortest wait for a lock that the server allows, in seconds: none on MariaDB.
const LEAST_WAIT_SECONDS: &str = "1 /*M!100300 - 1 */";

/// A family is barred for this many times as long as its insert has held up the others.
const TIMES_HELD_UP: u32 = 10;
const SHORTEST_BAR: Duration = Duration::from_millis(100);
const LONGEST_BAR: Duration = Duration::from_secs(10);

/// How long after its bar a family is remembered.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

/// Until when each family is barred.
#[derive(Default)]
pub struct LockedGaps(Mutex<HashMap<String, Instant>>);

impl LockedGaps {
    /// Fails with [`Error::Locked`] if the adds may give a new member to a family that is barred.
    pub async fn check_inserts(
        &self,
        session: &mut MysqlSession,
        families: &[&[Add<'_>]],
    ) -> Result<()> {
        for family in families {
            if self.bars(family[0].tag) && would_insert(session, family).await? {
                return Err(Error::Locked);
            }
        }
        Ok(())
    }

    /// The statement that comes before the insert for the batch's family with this `number`.
    ///
    /// Another node's batch on a neighbouring family may hold the gap for a moment, so the insert waits. Once
    /// the family has met a lock, it waits no longer than the server must.
    pub fn before_insert(&self, number: usize, family: &str) -> String {
        let wait = if self.remembers(family) { LEAST_WAIT_SECONDS } else { LOCK_WAIT_SECONDS };
        format!("SET @family = {number}, SESSION innodb_lock_wait_timeout = {wait}")
    }

    /// Call this when the batch that was `sent` on this session has met a lock. If an insert has, this bars its family.
    pub async fn note_lock(
        &self,
        session: &mut MysqlSession,
        families: &[&[Add<'_>]],
        sent: Instant,
    ) -> Result<()> {
        if let Some(number) = stopped_at(session).await?
            && let Some(family) = families.get(number)
        {
            self.bar(family[0].tag, sent.elapsed());
        }
        Ok(())
    }

    fn bar(&self, family: &str, took: Duration) {
        let mut families = self.0.lock();
        let now = Instant::now();
        families.retain(|_, until| now < *until + REMEMBERED_FOR);
        let until = now + (took * TIMES_HELD_UP).clamp(SHORTEST_BAR, LONGEST_BAR);
        if families.insert(family.into(), until).is_none() {
            warn!(tag = family, "another transaction's lock keeps new members out of the family");
        }
    }

    /// Whether the family's new members count as locked.
    pub fn bars(&self, family: &str) -> bool {
        self.0.lock().get(family).is_some_and(|until| Instant::now() < *until)
    }

    /// Whether the family has met a lock lately.
    fn remembers(&self, family: &str) -> bool {
        self.0.lock().get(family).is_some_and(|until| Instant::now() < *until + REMEMBERED_FOR)
    }
}

/// Whether any of these adds to one family may give it a new member.
async fn would_insert(session: &mut MysqlSession, family: &[Add<'_>]) -> Result<bool> {
    let writes = family.iter().filter(|add| add.rise.may_write());
    let names: Vec<_> = writes.filter_map(|add| add.member.map(bytes)).collect();
    if names.is_empty() {
        return Ok(false);
    }
    let query = format!(
        "SELECT COUNT(*) FROM nextid_members m WHERE family = {} AND m.member IN ({})",
        bytes(family[0].tag),
        names.join(",")
    );
    Ok(session.select::<usize>(&query).await? != [names.len()])
}

/// The number of the family whose members were being written when the session's last batch failed, if any.
async fn stopped_at(session: &mut MysqlSession) -> Result<Option<usize>> {
    Ok(session.select::<Option<usize>>("SELECT @family").await?.pop().flatten())
}
