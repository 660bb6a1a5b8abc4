//! Reads and writes the stamps of `place.rs`, and remembers those that this user can't make.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::connector::MysqlConnector;
use super::place::{self, GENERATION, PLACE_TABLE, Stamped};
use super::replies::{NO_SUCH_TABLE, failure, rows_unless};
use super::session::MysqlSession;
use super::swaps::SwapSql;
use crate::engine::store::remote::Pool;
use crate::engine::store::{Place, Result};

/// The signals whose stamps the server has refused to make.
#[derive(Default)]
pub struct Stamper {
    refused: Mutex<BTreeSet<&'static str>>,
}

impl Stamper {
    /// Reads the place, without the signals that are missing for good.
    pub async fn read(&self, pool: &Pool<MysqlConnector>) -> Result<Place> {
        let mut found = pool.read(place::read).await?;
        let refused = self.refused.lock();
        let lacks_table =
            found.signals.get(GENERATION) == Some(&None) && refused.contains(GENERATION);
        found
            .signals
            .retain(|name, value| value.is_some() || !(lacks_table || refused.contains(name)));
        Ok(found)
    }

    /// Takes the next step towards a place that needs no stamp.
    pub async fn stamp(
        &self,
        pool: &Pool<MysqlConnector>,
        found: &Place,
        now_ms: u64,
    ) -> Result<()> {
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
                let sql = place::new_stamp(session.dialect, &leaf, table, now_ms);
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
