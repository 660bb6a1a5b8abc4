//! The MySQL and MariaDB store. Segment marks live in Leaf's `leaf_alloc`, so that nextid can run
//! beside Leaf. Each batch of swaps is one round trip, so a paused node holds no lock, unless an
//! error has just broken off its batch. Only on Galera does each statement of a transaction take one.

mod abandon;
mod adds;
mod connector;
mod dialect;
mod first_segments;
mod gaps;
mod host_status;
mod leaf;
mod leaf_table;
mod load;
mod locked;
mod place;
mod plain_hosts;
mod replies;
mod schema;
mod session;
mod sql;
mod stamping;
mod swaps;

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use connector::MysqlConnector;
use dialect::Dialect;
use gaps::LockedGaps;
use leaf_table::{LOOK_ALIKES, LeafTable};
use mysql_async::prelude::FromRow;
use parking_lot::Mutex;
use place::Stamped;
use replies::{NO_SUCH_TABLE, parse, rows_unless};
use session::MysqlSession;
use sql::{bytes, receipts_under, text};
use stamping::Stamper;
use swaps::SwapSql;

use super::add::{Add, Found};
use super::backend::{
    BatchLimits, DefinitionSwap, Fence, FirstSegment, Head, MarkName, MarkSwap, ReceiptStep,
    can_lose_commits, may_be_half_restored,
};
use super::place::cannot_see_restores;
use super::remote::{Pool, Precautions, Url, replica_warning};
use super::{Backend, Error, Place, Record, Result, StoreSettings};

/// The most tags in one batch. Each adds a statement or a `SELECT`, which scans `leaf_alloc` if
/// that has no index. The replies to this many fit in a socket's buffer, so the server commits even
/// if the node is paused.
const BATCH: usize = 128;

/// The most counters in one batch of adds. Its members share a statement that reads, and those of one
/// family share one that writes.
const ADDS: usize = 256;

/// The most members that are counted one by one. InnoDB's estimate serves for more.
const MOST_COUNTED: u64 = 100_000;

/// An add that follows another so closely doesn't check the place's birth, which would take MySQL half as
/// long again. The receipt shows a backup from before the last add, and no later one can have been restored.
const BUSY_WITHIN: Duration = Duration::from_millis(50);

/// The back end for MySQL, MariaDB and Galera.
pub struct Mysql {
    pool: Pool<MysqlConnector>,
    table: LeafTable,
    /// Whether the URL has a `table` option, be it only `leaf_alloc`.
    names_table: bool,
    /// How many hosts the URL lists beside the primary.
    other_hosts: usize,
    precautions: Precautions,
    /// Whether the server was a Galera member at the last load. A load comes before every swap.
    is_galera: AtomicBool,
    stamper: Stamper,
    /// When the last add began that has raised its receipt.
    last_add: Mutex<Option<Instant>>,
    gaps: LockedGaps,
}

impl Mysql {
    /// This doesn't connect.
    pub fn new(url: &Url, settings: &StoreSettings) -> Result<Self> {
        let connector = MysqlConnector::new(url, settings)?;
        Ok(Self {
            pool: Pool::new(connector, url, settings),
            table: LeafTable::of(url),
            names_table: url.table.is_some(),
            other_hosts: url.hosts.len() - 1,
            precautions: Precautions::of(settings),
            is_galera: false.into(),
            stamper: Stamper::new(settings.timeout),
            last_add: Mutex::default(),
            gaps: LockedGaps::default(),
        })
    }

    /// Runs a query on the chosen host. An error whose code is in `expected` reads as no rows.
    async fn query<T: FromRow>(&self, sql: &str, expected: &[u16]) -> Result<Vec<T>> {
        let query =
            async |session: &mut MysqlSession| rows_unless(session.query(sql).await, expected);
        parse(self.pool.read(query).await?.unwrap_or_default())
    }

    /// Keeps a new store from starting a second table beside the one that Leaf counts in. Fails if a
    /// renamed table is missing. Otherwise it returns `may_not_be_new`, or a cause of its own.
    async fn check_table_of_new_store(
        &self,
        may_not_be_new: Option<Error>,
    ) -> Result<Option<Error>> {
        let sql = format!("SELECT COUNT(*) FROM (SELECT 1 FROM {} LIMIT 1) t", self.table);
        if !self.query::<u8>(&sql, &[NO_SUCH_TABLE]).await?.is_empty() {
            return Ok(may_not_be_new);
        }
        if self.table.is_renamed() {
            return Err(may_not_be_new.unwrap_or(Error::Unusable(format!(
                "its database has no table {}; correct the URL's table, or create it as Leaf does",
                self.table.name()
            ))));
        }
        let other = self.query::<String>(LOOK_ALIKES, &[]).await?.pop();
        // Another node may have made `leaf_alloc` just now.
        if may_not_be_new.is_none()
            && !self.names_table
            && let Some(other) = other
            && other != self.table.name()
        {
            return Ok(Some(Error::Unusable(format!(
                "its database has no leaf_alloc, but {other:?} looks like Leaf's table; name that \
                 with table= in the URL, or to start a new one, give table=leaf_alloc"
            ))));
        }
        Ok(may_not_be_new)
    }

    async fn create(&self, tables: &[&str]) -> Result<()> {
        let create = |table| format!("CREATE TABLE IF NOT EXISTS {table} ENGINE = InnoDB");
        let statements = tables.iter().map(create).collect();
        self.swap(|_| SwapSql::unanswered(statements)).await.map(drop)
    }

    /// Whether the table of segment marks is one that a store has used.
    async fn has_stamp(&self) -> Result<bool> {
        Ok(!self.query::<u8>(&place::any_stamp(&self.table), &[NO_SUCH_TABLE]).await?.is_empty())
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
        let mut head = self.pool.head().await?;
        if head.header.is_none() && self.has_stamp().await? {
            // Another node may have made the store just now.
            head = self.pool.head().await?;
            head.may_not_be_new = head.header.is_none().then(may_be_half_restored);
        }
        match head.header {
            None => {
                head.may_not_be_new = self.check_table_of_new_store(head.may_not_be_new).await?
            }
            Some(_) => head.place = self.stamper.read(&self.pool).await?,
        }
        Ok(head)
    }

    async fn swap_header(
        &self,
        old: Option<&str>,
        new: &str,
        server: Option<&str>,
    ) -> Result<bool> {
        if old.is_none() {
            let mut tables = Vec::new();
            if !self.table.is_renamed() {
                tables.push(schema::LEAF_ALLOC);
            }
            tables.extend(schema::OWN_TABLES);
            self.create(&tables).await?;
        }
        Ok(self.swap(|_| swaps::header(old, new, server)).await? == [true])
    }

    async fn stamp(&self, found: &Place, now_ms: u64) -> Result<()> {
        self.stamper.stamp(&self.pool, found, now_ms).await
    }

    async fn renew_stamp(&self, found: &Place, _now_ms: u64) -> Result<bool> {
        self.stamper.renew(&self.pool, found).await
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
        self.stamper.renew_after_pause(&self.pool).await?;
        let at = self.stamper.checkable(at);
        let mut sorted = swaps.to_vec();
        sorted.sort_unstable_by_key(|swap| swap.tag);
        let written = &[Stamped::Segments, Stamped::Workers];
        let sql = |dialect| SwapSql {
            in_place: Some(place::is_unchanged(dialect, &self.table, at.signals, written)),
            gives_way: true,
            ..swaps::marks(dialect, &self.table, at, &sorted, receipt)
        };
        let won = self.swap(sql).await?;
        let index_of = |tag| sorted.partition_point(|swap| swap.tag < tag);
        Ok(swaps.iter().map(|swap| won[index_of(swap.tag)]).collect())
    }

    async fn swap_definitions(
        &self,
        at: Fence<'_>,
        swaps: &[DefinitionSwap<'_>],
    ) -> Result<Vec<bool>> {
        self.stamper.renew_after_pause(&self.pool).await?;
        if let [swap @ DefinitionSwap { revision: 0, .. }] = swaps {
            // One statement can't both insert and count.
            self.swap(|_| swaps::blank_definition(at, swap.tag)).await?;
        }
        self.swap(|_| swaps::definitions(at, swaps)).await
    }

    async fn first_segments(
        &self,
        at: Fence<'_>,
        firsts: &[FirstSegment<'_>],
        receipt: ReceiptStep<'_>,
    ) -> Result<Vec<bool>> {
        self.stamper.renew_after_pause(&self.pool).await?;
        let at = self.stamper.checkable(at);
        let written = &[Stamped::Segments, Stamped::Workers];
        let sql = |dialect: Dialect| SwapSql {
            in_place: Some(place::is_unchanged(dialect, &self.table, at.signals, written)),
            one_by_one: dialect.is_galera,
            ..first_segments::statements(&self.table, at, firsts, receipt)
        };
        let has_won = self.swap(sql).await? == [true];
        if !has_won && firsts.len() > 1 {
            return Err(Error::Rejected("one of the batch's tags has changed".into()));
        }
        Ok(vec![has_won; firsts.len()])
    }

    async fn add(
        &self,
        at: Fence<'_>,
        adds: &[Add<'_>],
        receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Option<Vec<Found>>> {
        if adds.iter().any(|add| add.rise.may_write()) {
            self.stamper.renew_after_pause(&self.pool).await?;
        }
        let mut at = self.stamper.checkable(at);
        let began = Instant::now();
        let is_busy = self.last_add.lock().is_some_and(|last| began - last < BUSY_WITHIN);
        let without_birth;
        if is_busy && receipt.is_some() {
            without_birth = place::without_birth(at.signals);
            at.signals = &without_birth;
        }
        let add = async |session: &mut MysqlSession| {
            adds::add(session, &self.gaps, at, adds, receipt).await
        };
        let found = self.pool.write(add).await?;
        if found.is_some() && receipt.is_some() {
            *self.last_add.lock() = Some(began);
        }
        Ok(found)
    }

    async fn locked(&self, marks: &[MarkName<'_>]) -> Result<Vec<bool>> {
        self.pool
            .write(async |session: &mut MysqlSession| {
                locked::find(session, &self.gaps, marks).await
            })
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

    async fn count_members(&self) -> Result<u64> {
        let estimate = "SELECT COALESCE(table_rows, 0) FROM information_schema.tables
            WHERE table_schema = DATABASE() AND table_name = 'nextid_members'";
        let estimate = self.query::<u64>(estimate, &[]).await?.pop().unwrap_or(0);
        if estimate > MOST_COUNTED / 2 {
            return Ok(estimate);
        }
        // The stamp's rows start with a control character.
        let count = format!(
            "SELECT COUNT(*) FROM (
                SELECT 1 FROM nextid_members WHERE family >= ' ' LIMIT {MOST_COUNTED}) counted"
        );
        Ok(self.query::<u64>(&count, &[]).await?.pop().unwrap_or(0))
    }

    async fn create_member_table(&self) -> Result<()> {
        self.create(&[schema::MEMBER_TABLE]).await
    }

    async fn receipts(&self, prefix: &str) -> Result<Vec<(String, u64)>> {
        let sql = format!("SELECT SUBSTRING(tag, 2), mark FROM {}", receipts_under(prefix));
        self.query(&sql, &[]).await
    }

    async fn swap_receipt(
        &self,
        at: Fence<'_>,
        name: &str,
        old: Option<u64>,
        new: Option<u64>,
    ) -> Result<bool> {
        Ok(self.swap(|dialect| swaps::receipt(dialect, at, name, old, new)).await? == [true])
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
        let sql = format!("SELECT biz_tag FROM {} WHERE biz_tag IS NOT NULL", self.table);
        let all = BTreeSet::<String>::from_iter(self.query(&sql, &[NO_SUCH_TABLE]).await?);
        // Read second, since a definition is always written before its mark.
        let sql = "SELECT tag FROM nextid_tags WHERE revision > 0";
        let defined = HashSet::<String>::from_iter(self.query(sql, &[NO_SUCH_TABLE]).await?);
        Ok(all.into_iter().filter(|tag| !defined.contains(tag) && tag != place::STAMP).collect())
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        let name = self.table.name();
        let sql = format!(
            "SELECT 'innodb_flush_log_at_trx_commit is not 1' FROM DUAL
                WHERE @@innodb_flush_log_at_trx_commit NOT IN (1, 3)
            UNION ALL SELECT 'sync_binlog is not 1' FROM DUAL WHERE @@log_bin AND @@sync_binlog <> 1
            UNION ALL SELECT {} FROM information_schema.tables WHERE {} AND engine <> 'InnoDB'",
            text(&format!("{name} is not an InnoDB table")),
            self.table.in_catalog()
        );
        let mut warnings: Vec<_> =
            self.query(&sql, &[]).await?.into_iter().map(can_lose_commits).collect();
        if self.query::<String>(&leaf::unique_keys(&self.table), &[]).await?.is_empty() {
            warnings.push(leaf::no_unique_key(&self.table));
        }
        let found = self.stamper.read(&self.pool).await?;
        if let Some(cause) = place::shortcoming(&found, &self.table) {
            warnings.push(cannot_see_restores(cause));
        }
        if self.other_hosts > 0 {
            warnings.extend(self.pool.read(host_status::missing_grant).await?);
        }
        let precautions = self.precautions.with_recorded(&self.pool.head().await?);
        let synchrony = async |session: &mut MysqlSession| {
            host_status::synchrony(session, self.other_hosts).await
        };
        warnings.extend(replica_warning(self.pool.read(synchrony).await?, precautions));
        Ok(warnings)
    }
}
