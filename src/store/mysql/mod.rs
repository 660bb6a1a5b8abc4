//! The MySQL and MariaDB store. Segment marks live in Leaf's `leaf_alloc`, so that nextid can run
//! beside Leaf. Each swap is one round trip, so a paused node holds no lock. Only on Galera does a
//! tag's first mark take several.

mod abandon;
mod dialect;
mod leaf;
mod login;
mod session;
mod sql;
mod standing;
mod swaps;

use std::collections::{BTreeSet, HashSet};

use async_trait::async_trait;
use dialect::Dialect;
use login::Login;
use mysql_async::prelude::FromRow;
use session::{NO_SUCH_TABLE, Session, failure, parse, rows_unless};
use sql::{bytes, receipts_under, text};
use swaps::Swap;

use super::backend::{Fence, Head, ReceiptStep, can_lose_commits};
use super::remote::{Pool, Url};
use super::{Backend, Record, Result, Settings, Slot};

/// Our own tables hold names as bytes, which no collation merges.
const SCHEMA: [&str; 4] = [
    "leaf_alloc (
        biz_tag varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL PRIMARY KEY,
        max_id bigint NOT NULL DEFAULT 1, step int NOT NULL, description varchar(256),
        update_time timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP)",
    "nextid_tags (
        tag varbinary(512) PRIMARY KEY, revision bigint NOT NULL, definition blob, KEY (revision))",
    "nextid_workers (
        tag varbinary(512), worker int, mark bigint NOT NULL, PRIMARY KEY (tag, worker))",
    "nextid_store (one int PRIMARY KEY, header blob NOT NULL, revision bigint NOT NULL)",
];

/// What `load` has in place of a worker's number, for the rows of the other two tables.
const DEFINITION: i32 = -2;
const SEGMENT: i32 = -1;

pub struct Mysql {
    pool: Pool<Login>,
    has_several_hosts: bool,
}

impl Mysql {
    pub fn new(url: &Url, settings: &Settings) -> Result<Self> {
        let login = Login::new(url, settings)?;
        let has_several_hosts = login.has_several_hosts;
        Ok(Self { pool: Pool::new(login, url, settings), has_several_hosts })
    }

    /// Any error in `expected` reads as no rows.
    async fn query<T: FromRow>(&self, sql: &str, expected: &[u16]) -> Result<Vec<T>> {
        let query = async |session: &mut Session| rows_unless(session.query(sql).await, expected);
        parse(self.pool.read(query).await?.unwrap_or_default())
    }

    async fn swap(&self, swap: impl FnOnce(Dialect) -> Swap + Send) -> Result<bool> {
        self.pool
            .write(async |session: &mut Session| session.swap(swap(session.dialect)).await)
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
            let tables =
                SCHEMA.map(|table| format!("CREATE TABLE IF NOT EXISTS {table} ENGINE = InnoDB"));
            let create = Swap { server: None, statements: tables.into(), one_by_one: false };
            self.swap(|_| create).await?;
        }
        self.swap(|_| swaps::header(old, new)).await
    }

    async fn load(&self, tag: &str) -> Result<Record> {
        let ours = format!(
            "SELECT {DEFINITION}, revision, definition FROM nextid_tags WHERE tag = {tag}
            UNION ALL SELECT worker, mark, NULL FROM nextid_workers WHERE tag = {tag}",
            tag = bytes(tag)
        );
        // One statement reads all three tables as they were at one moment.
        let all = format!(
            "{ours} UNION ALL SELECT {SEGMENT}, max_id, CAST(CONVERT(biz_tag USING utf8mb4) AS BINARY)
            FROM leaf_alloc WHERE biz_tag = {}",
            text(tag)
        );
        let load = async |session: &mut Session| match session.query(&all).await {
            Ok(rows) => Ok((rows, None)),
            Err(error) => match leaf::cannot_hold(&error) {
                None => Err(failure(error)),
                cause => Ok((session.query(&ours).await.map_err(failure)?, cause)),
            },
        };
        let (rows, cannot_hold) = self.pool.read(load).await?;
        let (leaf_rows, our_rows) = rows.into_iter().partition(|row| row.get(0) == Some(SEGMENT));
        let mut record = Record::default();
        for (part, number, definition) in parse::<(i32, u64, Option<String>)>(our_rows)? {
            match part {
                DEFINITION => (record.revision, record.definition) = (number, definition),
                worker => drop(record.marks.insert(Slot::Worker(worker as u32), number)),
            }
        }
        let leaf_rows = parse::<(i32, _, _)>(leaf_rows)?.into_iter();
        let leaf_rows: Vec<_> =
            leaf_rows.map(|(_, max_id, biz_tag)| leaf::Row { biz_tag, max_id }).collect();
        record.marks.extend(leaf::mark(tag, &leaf_rows).map(|mark| (Slot::Segment, mark)));
        record.no_segment = cannot_hold.or_else(|| leaf::trouble(tag, &leaf_rows));
        Ok(record)
    }

    async fn swap_mark(
        &self,
        at: Fence<'_>,
        slot: Slot,
        old: Option<u64>,
        new: u64,
    ) -> Result<bool> {
        match old {
            None => self.swap(|dialect| swaps::first_mark(dialect, at, slot, new)).await,
            Some(old) => self.swap(|dialect| swaps::mark(dialect, at, slot, old, new, None)).await,
        }
    }

    async fn swap_mark_and_receipt(
        &self,
        at: Fence<'_>,
        slot: Slot,
        old: u64,
        new: u64,
        receipt: ReceiptStep<'_>,
    ) -> Result<bool> {
        self.swap(|dialect| swaps::mark(dialect, at, slot, old, new, Some(receipt))).await
    }

    async fn swap_definition(&self, at: Fence<'_>, new: &str) -> Result<bool> {
        if at.revision == 0 {
            // One statement can't both insert and count.
            self.swap(|_| swaps::blank_definition(at)).await?;
        }
        self.swap(|_| swaps::definition(at, new)).await
    }

    async fn receipts(&self, prefix: &str) -> Result<Vec<(String, u64)>> {
        let sql = format!("SELECT SUBSTRING(tag, 2), mark FROM {}", receipts_under(prefix));
        self.query(&sql, &[]).await
    }

    async fn swap_receipt(&self, name: &str, old: Option<u64>, new: Option<u64>) -> Result<bool> {
        self.swap(|_| swaps::receipt(name, old, new)).await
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
            warnings.extend(self.pool.read(standing::missing_grant).await?);
        }
        Ok(warnings)
    }
}
