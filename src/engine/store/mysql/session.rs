//! One connection, and the checks around each write on it.

use std::collections::HashMap;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, Row};

use super::abandon::ServerThread;
use super::dialect::{Dialect, UNWRITABLE};
use super::leaf_table::LeafTable;
use super::replies::{code, failure, parse};
use super::sql::{bytes, error_if};
use super::swaps::SwapSql;
use crate::engine::store::{Error, Result};

const DUPLICATE_KEY: u16 = 1062;
/// The error codes for a deadlock. MariaDB gives the second when the lock in question is that of an
/// `AUTO_INCREMENT` column.
const DEADLOCKS: [u16; 2] = [1213, 1467];
/// The error codes for a lock that was waited for in vain, and for one that was not waited for.
const LOCKED: [u16; 2] = [1205, 3572];
const SUBQUERY_HAS_TWO_ROWS: u16 = 1242;

/// The error codes for a missing right, and for a row that doesn't fit its table: a column without a
/// default, a number out of range, a trigger's signal, a foreign key and a check.
const REFUSALS: [u16; 9] = [1044, 1142, 1143, 1364, 1264, 1644, 1452, 3819, 4025];

/// How many times a swap is sent while it meets deadlocks, which say nothing of whether it would
/// win. On Galera, any two swaps that overlap have one.
const DEADLOCK_ATTEMPTS: usize = 100;

/// How long a write that gives way waits for a lock. It is the least that MySQL can wait.
pub const LOCK_WAIT_SECONDS: &str = "1";

/// The settings of every session, whatever the server's defaults and its `init_connect` say. A
/// comment is read only by the servers that have its variable.
///
/// | Setting | Without it |
/// |---|---|
/// | `autocommit`, `completion_type` | A swap can be part of a transaction that is never committed |
/// | `sql_mode` | A name is stored with `?` for what the table's character set lacks |
/// | `sql_safe_updates`, `sql_big_selects` | Statements are refused for their plans |
/// | `sql_select_limit`, `group_concat_max_len` | Rows, or the old marks of a batch of adds, are left out |
/// | `max_sort_length` | Long names are sorted by their start alone, and a page can miss some |
/// | `unique_checks` | InnoDB may let a duplicate key in |
/// | `timestamp` | The server's clock can stand still |
/// | `information_schema_stats_expiry` | The estimate of the members can be a day old |
/// | `skip_replication` | Replicas can leave a commit out |
/// | `max_statement_time` | The server can end a statement as `KILL QUERY` does |
/// | `system_versioning_asof` | The place is read as it once was |
const SETTINGS: [&str; 5] = [
    // These two commit an open transaction. A Galera member that is cut off would refuse `COMMIT`,
    // before it could be asked what is wrong.
    "SET SESSION autocommit = 0",
    "SET SESSION autocommit = 1",
    "SET NAMES utf8mb4",
    "SET SESSION completion_type = 'NO_CHAIN',
        sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',
        sql_safe_updates = 0, sql_big_selects = 1,
        sql_select_limit = 18446744073709551615, group_concat_max_len = 65536,
        max_sort_length = 1024, unique_checks = 1, timestamp = DEFAULT
        /*!80003 , information_schema_stats_expiry = 0 */
        /*M!100000 , skip_replication = 0 */
        /*M!100101 , max_statement_time = 0 */
        /*M!100304 , system_versioning_asof = DEFAULT */",
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
];

/// The variables that only some servers have.
const VARIABLES: &str = "SHOW VARIABLES WHERE variable_name IN (
    'server_uuid', 'wsrep_on', 'innodb_snapshot_isolation', 'group_replication_group_name')";

/// With this on, a transaction fails if it locks a row that has changed since its first read.
/// MariaDB added it in the middle of several series, so no version number tells who has it.
const NO_SNAPSHOT_ISOLATION: &str = "SET SESSION innodb_snapshot_isolation = OFF";

/// Further settings on Galera. Each read and write first waits for what other members have
/// committed. A transaction that an error leaves open doesn't keep its locks for long, even if this
/// node is paused.
const GALERA_SETTINGS: &str = "SET SESSION wsrep_sync_wait = 7, wsrep_dirty_reads = OFF
    /*M!100300 , idle_transaction_timeout = 2 */";

/// The rows of the last statement, or the first error.
type MysqlReply = mysql_async::Result<Vec<Row>>;

/// A connection that has been set up, and what is known of its server.
pub struct MysqlSession {
    pub connection: Conn,
    pub dialect: Dialect,
    pub table: LeafTable,
    pub thread: Option<ServerThread>,
    /// The server may still be working on the last call.
    pub is_busy: bool,
}

impl MysqlSession {
    /// Applies the session's settings, and finds out the kind of server and the thread that serves
    /// it.
    pub async fn start(mut connection: Conn, table: LeafTable) -> Result<Self> {
        // Sent together, since a node that is looking for a host gives each one little time.
        let statements: Vec<_> = SETTINGS.into_iter().chain([VARIABLES]).map(Into::into).collect();
        let rows = run_all(&mut connection, &statements).await.map_err(failure)?;
        let variables: HashMap<String, String> = parse(rows)?.into_iter().collect();
        let is_on = |name: &str| variables.get(name).is_some_and(|value| value == "ON");
        let dialect = Dialect {
            is_mariadb: !variables.contains_key("server_uuid"),
            is_galera: is_on("wsrep_on"),
            has_group_plugin: variables.contains_key("group_replication_group_name"),
        };
        if is_on("innodb_snapshot_isolation") {
            connection.query_drop(NO_SNAPSHOT_ISOLATION).await.map_err(failure)?;
        }
        let thread = ServerThread::of(&mut connection).await?;
        if dialect.is_galera {
            connection.query_drop(GALERA_SETTINGS).await.map_err(failure)?;
        }
        Ok(Self { connection, dialect, table, thread, is_busy: false })
    }

    pub async fn query(&mut self, sql: &str) -> MysqlReply {
        self.run(&[sql.into()]).await
    }

    /// Runs a query of which no error is expected, and converts its rows.
    pub async fn select<T: FromRow>(&mut self, sql: &str) -> Result<Vec<T>> {
        parse(self.query(sql).await.map_err(failure)?)
    }

    /// Runs a batch of swaps, and returns whether each has won.
    pub async fn swap(&mut self, swap: SwapSql) -> Result<Vec<bool>> {
        let items = swap.items;
        match self.write(swap).await? {
            None => Ok(vec![false; items]),
            Some(won) if won.len() == items => Ok(won.chars().map(|digit| digit == '1').collect()),
            Some(_) => Err(broken_off()),
        }
    }

    /// Like [`MysqlSession::swap`], but returns `false` if this user or the table will never allow it.
    pub async fn swap_unless_refused(&mut self, swap: SwapSql) -> Result<bool> {
        let items = swap.items;
        let reply = self.send(swap).await;
        let is_refused = has_code(&reply, &REFUSALS);
        let won = self.settle(reply, items).await;
        if is_refused { Ok(false) } else { won.map(|_| true) }
    }

    /// Runs the statements, and returns what they have left in `@won`. Returns `None` if they have
    /// lost as a whole.
    pub async fn write(&mut self, swap: SwapSql) -> Result<Option<String>> {
        let SwapSql { items, gives_way, .. } = swap;
        let reply = self.send(swap).await;
        if gives_way && has_code(&reply, &LOCKED) {
            self.query("ROLLBACK").await.map_err(failure)?;
            return Err(Error::Locked);
        }
        self.settle(reply, items).await
    }

    /// Sends the statements between two checks of the server, and again while they meet deadlocks.
    ///
    /// A privileged user can write to a read-only server, and a proxy can change servers under a
    /// connection. So the same round trip checks the server before the swap, and again after it: a
    /// commit that came after `read_only` may be missing from the next primary. The second check
    /// also fails to come if `KILL QUERY` ends a wait for a replica, which MariaDB calls a success.
    ///
    /// The checks are statements of their own, which no replica is sent. As a condition of the swap
    /// they would be evaluated again there, and fail.
    async fn send(&mut self, swap: SwapSql) -> MysqlReply {
        let mut wrong = format!("{UNWRITABLE} IS NOT NULL");
        if let Some(server) = &swap.server {
            let actual = self.dialect.server();
            wrong += &format!(" OR NOT CAST({actual} AS BINARY) <=> {}", bytes(server));
        }
        let wait = if swap.gives_way { LOCK_WAIT_SECONDS } else { "DEFAULT" };
        let before =
            format!("SET @won = {}, SESSION innodb_lock_wait_timeout = {wait}", error_if(&wrong));
        let in_place = swap.in_place.as_deref().unwrap_or("TRUE");
        let after = format!(
            "SELECT @won, COALESCE({UNWRITABLE}, IF({in_place}, NULL, 'it has just been restored'))"
        );
        let statements = [vec![before], swap.statements, vec![after]].concat();
        let together = if swap.one_by_one { 1 } else { statements.len() };
        let mut reply = self.run_in_parts(&statements, together).await;
        for _ in 1..DEADLOCK_ATTEMPTS {
            if !has_code(&reply, &DEADLOCKS) {
                break;
            }
            if statements.iter().any(|statement| statement == "BEGIN") {
                // The next `BEGIN` would commit whatever the server has not undone by itself.
                self.query("ROLLBACK").await?;
            }
            reply = self.run_in_parts(&statements, together).await;
        }
        reply
    }

    /// Reads the reply to a write of this many items, and undoes one that has failed.
    async fn settle(&mut self, mut reply: MysqlReply, items: usize) -> Result<Option<String>> {
        if let Some(code) = reply.as_ref().err().and_then(code) {
            // An error may leave a transaction open.
            let none_won = format!("SELECT NULL, {UNWRITABLE}");
            let lost = self.run(&["ROLLBACK".into(), none_won]).await;
            if lost.is_ok() && code == DUPLICATE_KEY && items > 1 {
                return Err(Error::Rejected("a row of the batch has a duplicate key".into()));
            }
            let has_lost =
                DEADLOCKS.contains(&code) || [DUPLICATE_KEY, SUBQUERY_HAS_TWO_ROWS].contains(&code);
            if lost.is_err() || has_lost {
                reply = lost;
            }
        }
        match parse::<(Option<String>, Option<String>)>(reply.map_err(failure)?)?.pop() {
            Some((_, Some(cause))) => Err(Error::Down(cause)),
            Some((won, None)) => Ok(won),
            None => Err(broken_off()),
        }
    }

    async fn run_in_parts(&mut self, statements: &[String], together: usize) -> MysqlReply {
        let mut rows = Vec::new();
        for part in statements.chunks(together) {
            rows = self.run(part).await?;
        }
        Ok(rows)
    }

    async fn run(&mut self, statements: &[String]) -> MysqlReply {
        self.is_busy = true;
        let rows = run_all(&mut self.connection, statements).await;
        self.is_busy = rows.as_ref().is_err_and(|error| code(error).is_none());
        rows
    }
}

/// The error for a write whose reply is not whole.
pub fn broken_off() -> Error {
    Error::Down("it broke off a write".into())
}

fn has_code(reply: &MysqlReply, codes: &[u16]) -> bool {
    reply.as_ref().err().and_then(code).is_some_and(|code| codes.contains(&code))
}

/// Runs statements in one round trip, up to the first error. Returns the rows of the last.
async fn run_all(connection: &mut Conn, statements: &[String]) -> MysqlReply {
    let mut results = connection.query_iter(statements.join(";\n")).await?;
    // The driver reports an error only when that statement's rows are asked for.
    for _ in 1..statements.len() {
        results.collect::<Row>().await?;
    }
    results.collect().await
}
