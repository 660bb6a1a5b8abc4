//! The PostgreSQL store. Each swap is one statement, so a paused node holds no lock.

use async_trait::async_trait;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::backend::{Fence, Head, can_lose_commits};
use super::remote::{Connector, Pool, Standing, Url, tls};
use super::{Backend, Error, Record, Result, Settings, Slot};
use crate::endpoint::Endpoint;

/// One implicit transaction. The lock is for nodes that start together, whose `IF NOT EXISTS`
/// would otherwise collide. Names are ordered by their bytes, because an index under a locale can miss
/// rows on a standby with another C library, and a mark that is missed starts again.
const SCHEMA: &str = "
    SELECT pg_advisory_xact_lock(6390);
    CREATE TABLE IF NOT EXISTS nextid_store (
        one boolean PRIMARY KEY DEFAULT true CHECK (one), header text NOT NULL, revision bigint NOT NULL);
    CREATE TABLE IF NOT EXISTS nextid_tags (
        tag text COLLATE \"C\" PRIMARY KEY, revision bigint NOT NULL UNIQUE, definition text NOT NULL);
    CREATE TABLE IF NOT EXISTS nextid_marks (
        tag text COLLATE \"C\", slot integer, mark bigint NOT NULL CHECK (mark >= 0),
        PRIMARY KEY (tag, slot))";

/// A stricter isolation level would turn a lost swap into an error.
const SESSION: &str = "
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') IN ('off', 'local')";

/// The share locks make a change to the header or the definition wait for this swap, or win over it.
const MARK_FENCE: &str = "
    WITH store AS (SELECT FROM nextid_store WHERE header = $1 FOR SHARE),
    fence AS (SELECT FROM nextid_tags WHERE tag = $2 AND revision = $3 AND EXISTS (TABLE store) FOR SHARE)";

/// The lock on the counter's row makes revisions commit in order.
const NEXT_REVISION: &str = "
    WITH store AS (UPDATE nextid_store SET revision = revision + 1 WHERE header = $1 RETURNING revision)";

const SEGMENT_SLOT: i32 = -1;

type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub struct Postgres {
    pool: Pool<Login>,
}

struct Login {
    config: Config,
    tls: MakeRustlsConnect,
}

#[async_trait]
impl Connector for Login {
    /// The task is aborted, because it would wait for ever for a server that hangs.
    type Connection = (Client, AbortOnDropHandle<()>);

    async fn connect(&self, at: &Endpoint) -> Result<Self::Connection> {
        let mut config = self.config.clone();
        config.host(&at.host).port(at.port);
        let (client, driver) = config.connect(self.tls.clone()).await.map_err(failure)?;
        let driver = AbortOnDropHandle::new(tokio::spawn(async { drop(driver.await) }));
        client.batch_execute(SESSION).await.map_err(failure)?;
        Ok((client, driver))
    }

    async fn examine(&self, (client, _): &mut Self::Connection) -> Result<Standing> {
        let query = async |sql| client.query_typed(sql, &[]).await.map_err(failure);
        let mut standing = Standing { sources: Some(Vec::new()), ..Standing::default() };
        if !query("SELECT WHERE to_regclass('nextid_store') IS NOT NULL").await?.is_empty()
            && let Some(row) = query("SELECT header, revision FROM nextid_store").await?.first()
        {
            standing.head.header = column(row, 0)?;
            standing.head.revision = column::<i64>(row, 1)? as u64;
        }
        Ok(standing)
    }

    async fn ping(&self, (client, _): &mut Self::Connection) -> Result<()> {
        client.batch_execute("").await.map_err(failure)
    }
}

impl Postgres {
    pub fn new(url: &Url, settings: &Settings) -> Result<Self> {
        let mut config = Config::new();
        config.application_name("nextid").target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.ssl_mode(if url.tls.is_some() { SslMode::Require } else { SslMode::Disable });
        if let Some(user) = &url.user {
            config.user(user);
        }
        if let Some(password) = &url.password {
            config.password(password.expose());
        }
        if !url.path.is_empty() {
            config.dbname(&url.path);
        }
        let login =
            Login { config, tls: MakeRustlsConnect::new(tls::client_config(url.tls.as_ref())?) };
        Ok(Self { pool: Pool::new(login, url, settings) })
    }

    /// Returns only once the server is ready for the next query, which is after the commit.
    async fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        self.pool
            .read(async |(client, _)| client.query_typed(sql, parameters).await.map_err(failure))
            .await
    }

    async fn swap(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<bool> {
        Ok(!self.query(&format!("{sql} RETURNING true"), parameters).await?.is_empty())
    }

    /// The fence is `$1` to `$3`.
    async fn fenced(&self, sql: &str, at: Fence<'_>, more: &[Parameter<'_>]) -> Result<bool> {
        let revision = at.revision as i64;
        let fence: [Parameter<'_>; 3] =
            [(&at.header, Type::TEXT), (&at.tag, Type::TEXT), (&revision, Type::INT8)];
        self.swap(sql, &[&fence, more].concat()).await
    }
}

#[async_trait]
impl Backend for Postgres {
    async fn head(&self) -> Result<Head> {
        self.pool.head().await
    }

    async fn swap_header(&self, old: Option<&str>, new: &str) -> Result<bool> {
        if let Some(old) = old {
            let sql = "UPDATE nextid_store SET header = $1 WHERE header = $2";
            return self.swap(sql, &[(&new, Type::TEXT), (&old, Type::TEXT)]).await;
        }
        self.pool
            .read(async |(client, _)| client.batch_execute(SCHEMA).await.map_err(failure))
            .await?;
        let sql = "INSERT INTO nextid_store VALUES (true, $1, 0) ON CONFLICT DO NOTHING";
        self.swap(sql, &[(&new, Type::TEXT)]).await
    }

    async fn load(&self, tag: &str) -> Result<Record> {
        let sql = "SELECT NULL, revision, definition FROM nextid_tags WHERE tag = $1
            UNION ALL SELECT slot, mark, NULL FROM nextid_marks WHERE tag = $1";
        let mut record = Record::default();
        for row in self.query(sql, &[(&tag, Type::TEXT)]).await? {
            let number = column::<i64>(&row, 1)? as u64;
            match column(&row, 0)? {
                None => (record.revision, record.definition) = (number, column(&row, 2)?),
                Some(SEGMENT_SLOT) => drop(record.marks.insert(Slot::Segment, number)),
                Some(worker) => drop(record.marks.insert(Slot::Worker(worker as u32), number)),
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
        let slot = if let Slot::Worker(worker) = slot { worker as i32 } else { SEGMENT_SLOT };
        let (old, new) = (old.map(|old| old as i64), new as i64);
        let swap = match old {
            None => "INSERT INTO nextid_marks SELECT $2, $4, $6 FROM fence ON CONFLICT DO NOTHING",
            Some(_) => {
                "UPDATE nextid_marks SET mark = $6
                WHERE tag = $2 AND slot = $4 AND mark = $5 AND EXISTS (TABLE fence)"
            }
        };
        let marks: [Parameter<'_>; 3] =
            [(&slot, Type::INT4), (&old, Type::INT8), (&new, Type::INT8)];
        self.fenced(&format!("{MARK_FENCE} {swap}"), at, &marks).await
    }

    async fn swap_definition(&self, at: Fence<'_>, new: &str) -> Result<bool> {
        let swap = match at.revision {
            0 => {
                "INSERT INTO nextid_tags SELECT $2, revision, $4 FROM store ON CONFLICT DO NOTHING"
            }
            _ => {
                "UPDATE nextid_tags t SET revision = store.revision, definition = $4
                FROM store WHERE tag = $2 AND t.revision = $3"
            }
        };
        self.fenced(&format!("{NEXT_REVISION} {swap}"), at, &[(&new, Type::TEXT)]).await
    }

    async fn changes(&self, since: u64) -> Result<Vec<(String, String)>> {
        let sql = "SELECT tag, definition FROM nextid_tags WHERE revision > $1";
        let rows = self.query(sql, &[(&(since as i64), Type::INT8)]).await?;
        rows.iter().map(|row| Ok((column(row, 0)?, column(row, 1)?))).collect()
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        let sql = "
            SELECT name || ' is off' FROM pg_settings
            WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'
            UNION ALL SELECT 'synchronous_commit is ' || reset_val || ' (nextid turns it on for itself)'
            FROM pg_settings WHERE name = 'synchronous_commit' AND reset_val IN ('off', 'local')
            UNION ALL SELECT 'it has replicas and none is synchronous'
            WHERE current_setting('synchronous_standby_names') = '' AND EXISTS (TABLE pg_stat_replication)";
        self.query(sql, &[]).await?.iter().map(|row| column(row, 0).map(can_lose_commits)).collect()
    }
}

fn column<'a, T: tokio_postgres::types::FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(failure)
}

fn failure(error: tokio_postgres::Error) -> Error {
    match error.as_db_error() {
        // A data exception, such as a name that the database's encoding can't hold.
        Some(db) if db.code().code().starts_with("22") => Error::Rejected(db.message().into()),
        Some(db) => Error::Down(db.message().into()),
        None => Error::down(error),
    }
}
