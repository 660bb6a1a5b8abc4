//! The MySQL and MariaDB store. Segment marks live in Leaf's `leaf_alloc`, so that nextid can run
//! beside Leaf. Each batch of swaps is one round trip, so a paused node holds no lock, unless an
//! error has just broken off its batch. Only on Galera do adds and a tag's first mark take several.

mod abandon;
mod adds;
mod connector;
mod dialect;
mod host_status;
mod leaf;
mod load;
mod replies;
mod session;
mod sql;
mod swaps;

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use connector::MysqlConnector;
use dialect::Dialect;
use mysql_async::prelude::FromRow;
use replies::{NO_SUCH_TABLE, parse, rows_unless};
use session::MysqlSession;
use sql::{bytes, receipts_under};
use swaps::SwapSql;

use super::add::{Add, Found};
use super::backend::{
    BatchLimits, DefinitionSwap, Fence, Head, MarkSwap, ReceiptStep, can_lose_commits,
};
use super::remote::{Pool, Url};
use super::{Backend, Error, Record, Result, StoreSettings};

/// The tables. Our own hold names as bytes, so that no collation takes two names for one.
const SCHEMA: [&str; 5] = [
    "leaf_alloc (
        biz_tag varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL PRIMARY KEY,
        max_id bigint NOT NULL DEFAULT 1, step int NOT NULL, description varchar(256),
        update_time timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP)",
    "nextid_tags (
        tag varbinary(512) PRIMARY KEY, revision bigint NOT NULL, definition blob, KEY (revision))",
    "nextid_workers (
        tag varbinary(512), worker int, mark bigint NOT NULL, PRIMARY KEY (tag, worker))",
    MEMBER_TABLE,
    "nextid_store (one int PRIMARY KEY, header blob NOT NULL, revision bigint NOT NULL)",
];

const MEMBER_TABLE: &str = "nextid_members (
    family varbinary(512), `member` varbinary(512), mark bigint NOT NULL, 
    PRIMARY KEY (family, `member`))";

/// The most tags in one batch. Each adds a statement or a `SELECT`, which scans `leaf_alloc` if
/// that has no index. The replies to this many fit in a socket's buffer, so the server commits even
/// if the node is paused.
const BATCH: usize = 128;

/// The most counters in one batch of adds. Its members share two statements.
const ADDS: usize = 256;

/// The back end for MySQL, MariaDB and Galera.
pub struct Mysql {
    pool: Pool<MysqlConnector>,
    has_several_hosts: bool,
    /// Whether the server was a Galera member at the last load. A load comes before every swap.
    is_galera: AtomicBool,
}

impl Mysql {
    /// Makes the back end for the database at `url`. It doesn't connect.
    pub fn new(url: &Url, settings: &StoreSettings) -> Result<Self> {
        let connector = MysqlConnector::new(url, settings)?;
        let has_several_hosts = connector.has_several_hosts;
        Ok(Self {
            pool: Pool::new(connector, url, settings),
            has_several_hosts,
            is_galera: false.into(),
        })
    }

    /// Runs a query on the chosen host. An error whose code is in `expected` reads as no rows.
    async fn query<T: FromRow>(&self, sql: &str, expected: &[u16]) -> Result<Vec<T>> {
        let query =
            async |session: &mut MysqlSession| rows_unless(session.query(sql).await, expected);
        parse(self.pool.read(query).await?.unwrap_or_default())
    }

    async fn create(&self, tables: &[&str]) -> Result<()> {
        let create = |table| format!("CREATE TABLE IF NOT EXISTS {table} ENGINE = InnoDB");
        let statements = tables.iter().map(create).collect();
        self.swap(|_| SwapSql { server: None, statements, items: 0, one_by_one: false })
            .await
            .map(drop)
    }

    async fn swap(&self, swap: impl FnOnce(Dialect) -> SwapSql + Send) -> Result<Vec<bool>> {
        self.pool
            .write(async |session: &mut MysqlSession| {
                let swap = swap(session.dialect);
                // Galera may abort a transaction between two of its statements, and not say so.
                if swap.items > 1 && session.dialect.is_galera {
                    return Err(Error::Rejected("Galera takes one swap at a time".into()));
                }
                session.swap(swap).await
            })
            .await
    }
}

#[async_trait]
impl Backend for Mysql {
    async fn head(&self) -> Result<Head> {
        self.pool.head().await
    }

    async fn swap_header(&self, old: Option<&str>, new: &str) -> Result<bool> {
        if old.is_none() {
            self.create(&SCHEMA).await?;
        }
        Ok(self.swap(|_| swaps::header(old, new)).await? == [true])
    }

    fn batch_limits(&self) -> BatchLimits {
        let swaps = if self.is_galera.load(Relaxed) { 1 } else { BATCH };
        BatchLimits { loads: BATCH, swaps, adds: ADDS }
    }

    async fn load(&self, tags: &[&str]) -> Result<Vec<Record>> {
        let load = async |session: &mut MysqlSession| {
            self.is_galera.store(session.dialect.is_galera, Relaxed);
            load::records(session, tags).await
        };
        self.pool.read(load).await
    }

    async fn swap_marks(
        &self,
        at: Fence<'_>,
        swaps: &[MarkSwap<'_>],
        receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Vec<bool>> {
        let mut sorted = swaps.to_vec();
        sorted.sort_unstable_by_key(|swap| swap.tag);
        let won = self.swap(|dialect| swaps::marks(dialect, at, &sorted, receipt)).await?;
        Ok(swaps.iter().map(|swap| won[sorted.partition_point(|s| s.tag < swap.tag)]).collect())
    }

    async fn swap_definitions(
        &self,
        at: Fence<'_>,
        swaps: &[DefinitionSwap<'_>],
    ) -> Result<Vec<bool>> {
        if let [swap @ DefinitionSwap { revision: 0, .. }] = swaps {
            // One statement can't both insert and count.
            self.swap(|_| swaps::blank_definition(at, swap.tag)).await?;
        }
        self.swap(|_| swaps::definitions(at, swaps)).await
    }

    async fn add(
        &self,
        at: Fence<'_>,
        adds: &[Add<'_>],
        receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Option<Vec<Found>>> {
        self.pool
            .write(async |session: &mut MysqlSession| adds::add(session, at, adds, receipt).await)
            .await
    }

    async fn members(&self, family: &str, from: &str, most: usize) -> Result<Vec<(String, u64)>> {
        let (family, from) = (bytes(family), bytes(from));
        let sql = format!(
            "SELECT m.member, mark FROM nextid_members m WHERE family = {family} AND m.member >= {from}
            ORDER BY m.member LIMIT {most}"
        );
        self.query(&sql, &[]).await
    }

    async fn create_member_table(&self) -> Result<()> {
        self.create(&[MEMBER_TABLE]).await
    }

    async fn receipts(&self, prefix: &str) -> Result<Vec<(String, u64)>> {
        let sql = format!("SELECT SUBSTRING(tag, 2), mark FROM {}", receipts_under(prefix));
        self.query(&sql, &[]).await
    }

    async fn swap_receipt(&self, name: &str, old: Option<u64>, new: Option<u64>) -> Result<bool> {
        Ok(self.swap(|_| swaps::receipt(name, old, new)).await? == [true])
    }

    async fn changes(&self, since: u64) -> Result<Vec<(String, String)>> {
        let sql = format!("SELECT tag, definition FROM nextid_tags WHERE revision > {since}");
        self.query(&sql, &[]).await
    }

    async fn list(&self, after: Option<&str>, most: usize) -> Result<Vec<(String, String)>> {
        let later = after.map(|after| format!("AND tag > {}", bytes(after))).unwrap_or_default();
        let sql = format!(
            "SELECT tag, definition FROM nextid_tags FORCE INDEX (PRIMARY)
            WHERE revision > 0 {later} ORDER BY tag LIMIT {most}"
        );
        self.query(&sql, &[]).await
    }

    async fn bare_tags(&self) -> Result<Vec<String>> {
        let sql = "SELECT biz_tag FROM leaf_alloc WHERE biz_tag IS NOT NULL";
        let all = BTreeSet::<String>::from_iter(self.query(sql, &[NO_SUCH_TABLE]).await?);
        // Read second, since a definition is always written before its mark.
        let sql = "SELECT tag FROM nextid_tags WHERE revision > 0";
        let defined = HashSet::<String>::from_iter(self.query(sql, &[NO_SUCH_TABLE]).await?);
        Ok(all.into_iter().filter(|tag| !defined.contains(tag)).collect())
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        let sql = "
            SELECT 'innodb_flush_log_at_trx_commit is not 1' FROM DUAL
                WHERE @@innodb_flush_log_at_trx_commit NOT IN (1, 3)
            UNION ALL SELECT 'sync_binlog is not 1' FROM DUAL WHERE @@log_bin AND @@sync_binlog <> 1
            UNION ALL SELECT 'leaf_alloc is not an InnoDB table' FROM information_schema.tables
                WHERE table_schema = DATABASE() AND table_name = 'leaf_alloc' AND engine <> 'InnoDB'";
        let mut warnings: Vec<_> =
            self.query(sql, &[]).await?.into_iter().map(can_lose_commits).collect();
        if self.query::<String>(leaf::UNIQUE_KEYS, &[]).await?.is_empty() {
            warnings.push(leaf::NO_UNIQUE_KEY.into());
        }
        if self.has_several_hosts {
            warnings.extend(self.pool.read(host_status::missing_grant).await?);
        }
        Ok(warnings)
    }
}
