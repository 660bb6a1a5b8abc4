//! Reads and writes the stamps of `place.rs`, and remembers those that this user can't make.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connector::MysqlConnector;
use super::place::{self, GENERATION, PLACE_TABLE, Stamped};
use super::replies::{NO_SUCH_TABLE, failure, rows_unless};
use super::session::MysqlSession;
use super::swaps::SwapSql;
use crate::engine::store::backend::Fence;
use crate::engine::store::place::RecordedSignals;
use crate::engine::store::remote::Pool;
use crate::engine::store::{Place, Result};

/// A restore creates a table and fills it a moment later, and fails if it finds a stamp there. So nothing is
/// made until it has been missing for this long.
const MISSING_FOR: Duration = Duration::from_millis(200);

/// A write first renews stamps that are older than this. Otherwise a table from a dump of any age would fit
/// until the next poll. It is longer than a poll, so that a busy node never waits for it.
const FRESH_FOR: Duration = Duration::from_secs(2);

static NO_SIGNALS: RecordedSignals = RecordedSignals::new();

/// What this process knows of the stamps, and of its rights to them.
pub struct Stamper {
    /// The signals whose stamps the server has refused to make.
    refused: Mutex<BTreeSet<&'static str>>,
    /// The last reading. It has no signal if this user can't use `nextid_place`.
    found: Mutex<Place>,
    /// When this process last began a renewal that was committed.
    renewed: Mutex<Option<Instant>>,
    /// Lets writes that come together share one renewal.
    renewing: tokio::sync::Mutex<()>,
    missing_for: Duration,
}

impl Stamper {
    /// For a store whose calls have this timeout.
    pub fn new(timeout: Duration) -> Self {
        Self {
            refused: Mutex::default(),
            found: Mutex::default(),
            renewed: Mutex::default(),
            renewing: tokio::sync::Mutex::default(),
            missing_for: MISSING_FOR.min(timeout / 8),
        }
    }

    /// Reads the place, without the signals that are missing for good.
    pub async fn read(&self, pool: &Pool<MysqlConnector>) -> Result<Place> {
        let mut found = pool.read(place::read).await?;
        let refused = self.refused.lock();
        if refused.contains(GENERATION) && found.signals.get(GENERATION) == Some(&None) {
            found.signals.clear();
        }
        found.signals.retain(|name, value| value.is_some() || !refused.contains(name));
        *self.found.lock() = found.clone();
        Ok(found)
    }

    /// The fence without the signals, if only another user can read them.
    pub fn checkable<'a>(&self, at: Fence<'a>) -> Fence<'a> {
        if self.found.lock().signals.is_empty() { Fence { signals: &NO_SIGNALS, ..at } } else { at }
    }

    /// Gives the stamps a new time. Returns `false` if the store has left the place that was `found`.
    pub async fn renew(&self, pool: &Pool<MysqlConnector>, found: &Place) -> Result<bool> {
        let began = Instant::now();
        let mut recorded = RecordedSignals::new();
        found.record(&mut recorded);
        let renew = async |session: &mut MysqlSession| {
            session.write(place::renewal(session, &recorded)).await
        };
        let is_renewed = recorded.is_empty() || pool.write(renew).await?.is_some();
        if is_renewed {
            *self.renewed.lock() = Some(began);
        }
        Ok(is_renewed)
    }

    /// Call this before a write. If the store has left its place, it is the write's fence that fails.
    pub async fn renew_after_pause(&self, pool: &Pool<MysqlConnector>) -> Result<()> {
        let _turn = self.renewing.lock().await;
        if self.renewed.lock().is_none_or(|renewed| renewed.elapsed() > FRESH_FOR) {
            let found = self.found.lock().clone();
            self.renew(pool, &found).await?;
        }
        Ok(())
    }

    /// Takes the next step towards a place that needs no stamp.
    pub async fn stamp(
        &self,
        pool: &Pool<MysqlConnector>,
        found: &Place,
        now_ms: u64,
    ) -> Result<()> {
        tokio::time::sleep(self.missing_for).await;
        if self.read(pool).await? != *found {
            return Ok(());
        }
        let is_missing = |signal| found.signals.get(signal) == Some(&None);
        let stamp = async |session: &mut MysqlSession| {
            if found.is_foreign {
                return session.swap(place::new_generation(now_ms)).await.map(drop);
            }
            if is_missing(GENERATION) {
                let rows = session.query(&format!("SELECT 1 FROM {PLACE_TABLE}")).await;
                let has_table = rows_unless(rows, &[NO_SUCH_TABLE])?.is_some()
                    || session.swap_unless_refused(place::new_table()).await?;
                if !has_table {
                    self.refused.lock().insert(GENERATION);
                    return Ok(());
                }
                return self.try_write(session, GENERATION, place::new_row(now_ms)).await;
            }
            let leaf = session.table.clone();
            for table in Stamped::ALL.into_iter().filter(|table| is_missing(table.signal())) {
                if table == Stamped::Segments && !has_transactions(session).await? {
                    self.refused.lock().insert(table.signal());
                    continue;
                }
                // A restore that goes on may replace the header, and with it the time of the backup.
                let written_ms = found.written_ms.map_or(now_ms, |written| written + 1);
                let sql = place::new_stamp(session.dialect, &leaf, table, written_ms);
                self.try_write(session, table.signal(), sql).await?;
            }
            Ok(())
        };
        pool.write(stamp).await
    }

    async fn try_write(
        &self,
        session: &mut MysqlSession,
        signal: &'static str,
        sql: SwapSql,
    ) -> Result<()> {
        if !session.swap_unless_refused(sql).await? {
            self.refused.lock().insert(signal);
        }
        Ok(())
    }
}

/// Whether Leaf's table can change in one commit with another. If not, its stamp would seem foreign at times.
async fn has_transactions(session: &mut MysqlSession) -> Result<bool> {
    let table = session.table.in_catalog();
    let sql =
        format!("SELECT 1 FROM information_schema.tables WHERE {table} AND engine = 'InnoDB'");
    Ok(!session.query(&sql).await.map_err(failure)?.is_empty())
}
