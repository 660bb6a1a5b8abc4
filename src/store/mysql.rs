//! The MySQL and MariaDB store. Segment marks live in Leaf's `leaf_alloc`, so that nextid can run
//! beside Leaf. Each swap is one statement, so a paused node holds no lock.

use async_trait::async_trait;
use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{ClientIdentity, Conn, OptsBuilder, Params, Row, SslOpts, params};

use super::backend::{Fence, Head, can_lose_commits};
use super::remote::{Connector, Pool, Standing, Url};
use super::{Backend, Error, Record, Result, Settings, Slot};
use crate::endpoint::Endpoint;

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

/// Strict mode keeps a name from being stored with `?` for what the table's character set lacks.
const SESSION: [&str; 3] = [
    "SET NAMES utf8mb4",
    "SET SESSION autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'",
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
];

/// The share locks make a change to the header or the definition wait for this swap, or win over it.
const FENCE: &str = "EXISTS (
    SELECT 1 FROM nextid_store s STRAIGHT_JOIN nextid_tags t
    WHERE s.one = 1 AND s.header = :header AND t.tag = :tag AND t.revision = :revision
    LOCK IN SHARE MODE)";

const DUPLICATE_KEY: u16 = 1062;
const NO_SUCH_TABLE: u16 = 1146;
const DEADLOCK: u16 = 1213;
/// A name that the table's character set or width can't hold.
const UNFIT_TEXT: [u16; 5] = [1267, 1300, 1366, 1406, 3988];

pub struct Mysql {
    pool: Pool<Login>,
}

struct Login(OptsBuilder);

#[async_trait]
impl Connector for Login {
    type Connection = Conn;

    async fn connect(&self, at: &Endpoint) -> Result<Conn> {
        let options = self.0.clone().ip_or_hostname(&at.host).tcp_port(at.port);
        Conn::new(options).await.map_err(failure)
    }

    async fn examine(&self, connection: &mut Conn) -> Result<Standing> {
        let writable = connection.query_first("SELECT @@read_only IN ('0', 'OFF')").await;
        let unwritable =
            (writable.map_err(failure)? != Some(true)).then(|| "it is read-only".into());
        let sql =
            "SELECT header, (SELECT COALESCE(MAX(revision), 0) FROM nextid_tags) FROM nextid_store";
        let (header, revision) = match connection.query_first(sql).await {
            Err(mysql_async::Error::Server(error)) if error.code == NO_SUCH_TABLE => (None, 0),
            row => row.map_err(failure)?.unwrap_or_default(),
        };
        let head = Head { header, revision, ..Head::default() };
        Ok(Standing { head, unwritable, ..Standing::default() })
    }

    async fn ping(&self, connection: &mut Conn) -> Result<()> {
        connection.ping().await.map_err(failure)
    }
}

impl Mysql {
    pub fn new(url: &Url, settings: &Settings) -> Result<Self> {
        if url.path.is_empty() {
            return Err(Error::Unusable("the URL must name a database: mysql://host/name".into()));
        }
        let tls = url.tls.clone().map(|tls| {
            let identity =
                tls.identity.map(|(chain, key)| ClientIdentity::new(chain.into(), key.into()));
            SslOpts::default()
                .with_disable_built_in_roots(tls.root.is_some())
                .with_root_certs(tls.root.into_iter().map(Into::into).collect())
                .with_client_identity(identity)
        });
        let options = OptsBuilder::default()
            .user(url.user.as_deref())
            .pass(url.password.as_ref().map(|password| password.expose()))
            .db_name(Some(&url.path))
            .prefer_socket(false)
            .client_found_rows(true)
            .init(SESSION.into())
            .ssl_opts(tls);
        Ok(Self { pool: Pool::new(Login(options), url, settings) })
    }

    /// Any error in `expected` reads as no rows. Also returns the number of rows changed.
    async fn run(&self, sql: &str, params: Params, expected: &[u16]) -> Result<(Vec<Row>, u64)> {
        let run = async |connection: &mut Conn| match connection.exec(sql, params).await {
            Ok(rows) => Ok((rows, connection.affected_rows())),
            Err(mysql_async::Error::Server(e)) if expected.contains(&e.code) => Ok((Vec::new(), 0)),
            Err(error) => Err(failure(error)),
        };
        self.pool.read(run).await
    }

    async fn query<T: FromRow>(
        &self,
        sql: &str,
        params: Params,
        expected: &[u16],
    ) -> Result<Vec<T>> {
        let (rows, _) = self.run(sql, params, expected).await?;
        let malformed = |_| Error::Rejected("its row holds a value that is not valid".into());
        rows.into_iter().map(|row| T::from_row_opt(row).map_err(malformed)).collect()
    }

    async fn swap(&self, sql: &str, params: Params) -> Result<bool> {
        Ok(self.run(sql, params, &[DUPLICATE_KEY, DEADLOCK]).await?.1 > 0)
    }
}

#[async_trait]
impl Backend for Mysql {
    async fn head(&self) -> Result<Head> {
        self.pool.head().await
    }

    async fn swap_header(&self, old: Option<&str>, new: &str) -> Result<bool> {
        if let Some(old) = old {
            let sql = "UPDATE nextid_store SET header = :new WHERE header = :old";
            return self.swap(sql, params! { new, old }).await;
        }
        for table in SCHEMA {
            let sql = format!("CREATE TABLE IF NOT EXISTS {table} ENGINE = InnoDB");
            self.run(&sql, Params::Empty, &[]).await?;
        }
        self.swap("INSERT INTO nextid_store VALUES (1, :new, 0)", params! { new }).await
    }

    async fn load(&self, tag: &str) -> Result<Record> {
        let sql = "
            SELECT -2, revision, definition FROM nextid_tags WHERE tag = :tag
            UNION ALL SELECT -1, max_id, CAST(CONVERT(biz_tag USING utf8mb4) AS BINARY)
                FROM leaf_alloc WHERE biz_tag = :tag
            UNION ALL SELECT worker, mark, NULL FROM nextid_workers WHERE tag = :tag";
        let mut record = Record::default();
        for (part, number, text) in
            self.query::<(i32, u64, Option<String>)>(sql, params! { tag }, &[]).await?
        {
            match (part, text) {
                (-2, definition) => (record.revision, record.definition) = (number, definition),
                (-1, Some(other)) if other != tag => {
                    return Err(Error::Rejected(format!(
                        "the collation of leaf_alloc takes this name for {other:?}; choose another"
                    )));
                }
                (-1, _) => drop(record.marks.insert(Slot::Segment, number)),
                (worker, _) => drop(record.marks.insert(Slot::Worker(worker as u32), number)),
            }
        }
        Ok(record)
    }

    async fn swap_mark(
        &self,
        at: Fence<'_>,
        slot: Slot,
        old: Option<u64>,
        new: u64,
    ) -> Result<bool> {
        let swap = match (slot, old) {
            // Leaf needs a step to serve the row; nextid never reads it.
            (Slot::Segment, None) => {
                "INSERT INTO leaf_alloc (biz_tag, max_id, step) SELECT :tag, :new, 1000 FROM DUAL WHERE"
            }
            (Slot::Segment, Some(_)) => {
                "UPDATE leaf_alloc SET max_id = :new WHERE biz_tag = :tag AND max_id = :old AND"
            }
            (_, None) => "INSERT INTO nextid_workers SELECT :tag, :worker, :new FROM DUAL WHERE",
            (_, Some(_)) => {
                "UPDATE nextid_workers SET mark = :new
                WHERE tag = :tag AND worker = :worker AND mark = :old AND"
            }
        };
        let worker = if let Slot::Worker(worker) = slot { Some(worker) } else { None };
        let Fence { header, tag, revision, .. } = at;
        self.swap(&format!("{swap} {FENCE}"), params! { header, tag, revision, worker, old, new })
            .await
    }

    async fn swap_definition(&self, at: Fence<'_>, new: &str) -> Result<bool> {
        let Fence { header, tag, revision, .. } = at;
        if revision == 0 {
            // This row reads as no definition. One statement can't both insert and count.
            self.swap("INSERT INTO nextid_tags VALUES (:tag, 0, NULL)", params! { tag }).await?;
        }
        // The lock on the counter's row makes revisions commit in order. The server may assign in
        // either order, so the tag's revision is the counter's new value or one more.
        let sql = "UPDATE nextid_store s STRAIGHT_JOIN nextid_tags t
            SET t.revision = s.revision + 1, t.definition = :new, s.revision = s.revision + 1
            WHERE s.one = 1 AND s.header = :header AND t.tag = :tag AND t.revision = :revision";
        self.swap(sql, params! { header, tag, revision, new }).await
    }

    async fn changes(&self, since: u64) -> Result<Vec<(String, String)>> {
        let sql = "SELECT tag, definition FROM nextid_tags WHERE revision > :since";
        self.query(sql, params! { since }, &[]).await
    }

    async fn bare_tags(&self) -> Result<Vec<String>> {
        let all =
            self.query("SELECT biz_tag FROM leaf_alloc", Params::Empty, &[NO_SUCH_TABLE]).await?;
        // Read second, since a definition is always written before its mark.
        let sql = "SELECT tag FROM nextid_tags WHERE revision > 0";
        let defined = self.query(sql, Params::Empty, &[NO_SUCH_TABLE]).await?;
        let defined: std::collections::HashSet<String> = defined.into_iter().collect();
        Ok(all.into_iter().filter(|tag| !defined.contains(tag)).collect())
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        let sql = "
            SELECT 'innodb_flush_log_at_trx_commit is not 1' FROM DUAL
                WHERE @@innodb_flush_log_at_trx_commit NOT IN (1, 3)
            UNION ALL SELECT 'sync_binlog is not 1' FROM DUAL WHERE @@log_bin AND @@sync_binlog <> 1
            UNION ALL SELECT 'leaf_alloc is not an InnoDB table' FROM information_schema.tables
                WHERE table_schema = DATABASE() AND table_name = 'leaf_alloc' AND engine <> 'InnoDB'";
        Ok(self.query(sql, Params::Empty, &[]).await?.into_iter().map(can_lose_commits).collect())
    }
}

fn failure(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(error) if UNFIT_TEXT.contains(&error.code) => {
            Error::Rejected(format!("leaf_alloc can't hold this name: {}", error.message))
        }
        error => Error::Down(error.to_string()),
    }
}
