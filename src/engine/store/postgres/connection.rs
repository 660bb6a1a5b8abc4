//! One connection, and the transactions that run on it.
//!
//! A pooler may give each transaction to another session, so no setting outlasts a transaction.
//! Each is sent whole, from `BEGIN` to `COMMIT`, before any reply is read, so a node that is paused
//! holds no lock.

use std::collections::HashSet;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{join_all, join3};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_postgres::error::{DbError, Severity, SqlState};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{
    AsyncMessage, CancelToken, Client, Row, SimpleQueryMessage, SimpleQueryRow, Socket,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::prepared::{Argument, PLAN_ONCE, Prepared};
use super::replies::failure;
use crate::engine::store::random::random_id;
use crate::engine::store::{Error, Result};

/// Starts every transaction, with these settings for these reasons:
///
/// - A stricter isolation level would turn a lost swap into an error.
/// - A warning is the only sign of a commit that has not reached the standby.
/// - The timeout frees the locks if the network fails between a statement and its `COMMIT`.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL client_min_messages = warning;
    SET LOCAL idle_in_transaction_session_timeout = '5s'";

/// The expressions that every transaction selects next:
///
/// - `remote_apply` is the one level of `synchronous_commit` that is stronger than `on`.
/// - Without statistics a batch can look costly enough to compile, which takes longer than it does.
const SETTINGS: &str = "CASE WHEN current_setting('synchronous_commit') <> 'remote_apply'
        THEN set_config('synchronous_commit', 'on', true) END,
    CASE WHEN current_setting('jit', true) = 'on' THEN set_config('jit', 'off', true) END";

/// A value for a statement, with its SQL type.
pub type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);
pub type Statement<'a> = (&'a str, &'a [Parameter<'a>]);
/// A result with the driver's own error, whose SQL state the caller can still look at.
type DriverResult<T> = std::result::Result<T, tokio_postgres::Error>;

/// The driver's two halves of a connection.
pub type LoggedIn = (Client, tokio_postgres::Connection<Socket, TlsStream>);

/// The schema in which a host's store was found. All connections to that host share it.
pub type FoundSchema = Arc<Mutex<Option<String>>>;

/// One connection to a PostgreSQL server, or to a pooler in front of one.
pub struct PostgresConnection {
    client: Client,
    driver: Driver,
    /// `None` on a Unix socket.
    address: Option<SocketAddr>,
    /// The `search_path` from the URL. It applies until the store's schema is found.
    search_path: Option<String>,
    /// A comment that starts each statement, by which `pg_stat_activity` shows it even behind a pooler.
    label: String,
    pub schema: FoundSchema,
    /// How the server has refused to say which one it is. It is not asked again on this connection.
    pub identity_refusal: Option<DbError>,
    /// The names of the statements that the session has prepared. `None` once the session has changed.
    prepared: Option<HashSet<String>>,
}

/// What is left of a connection that takes no more calls.
pub struct Abandoned {
    pub token: CancelToken,
    pub address: Option<SocketAddr>,
    pub label: String,
    driver: Driver,
}

/// Does the I/O. It is polled by the caller and has no task of its own, so that all the statements
/// of a transaction are queued before the first is written.
struct Driver {
    /// `None` once it has closed.
    socket: Option<tokio_postgres::Connection<Socket, TlsStream>>,
    warning: Option<String>,
}

type TlsStream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

impl PostgresConnection {
    /// Takes over a connection that has logged in, at `address` or without one on a Unix socket.
    pub fn new(
        (client, socket): LoggedIn,
        address: Option<SocketAddr>,
        search_path: Option<String>,
        schema: FoundSchema,
    ) -> Result<Self> {
        let label = format!("/* nextid {} */", random_id()?);
        let driver = Driver { socket: Some(socket), warning: None };
        Ok(Self {
            client,
            driver,
            address,
            search_path,
            label,
            schema,
            identity_refusal: None,
            prepared: Some(HashSet::new()),
        })
    }

    /// Checks the connection with an empty query.
    pub async fn ping(&mut self) -> Result<()> {
        self.driver.run(self.client.batch_execute("")).await.map_err(failure)
    }

    /// Runs a query in the store's schema.
    pub async fn read(
        &mut self,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> DriverResult<Vec<Row>> {
        let schema = self.schema.lock().clone();
        self.transaction(schema.as_deref(), &[(sql, parameters)]).await
    }

    /// Runs statements in the store's schema. Pass the reply to [`PostgresConnection::confirm`].
    pub async fn write(&mut self, statements: &[Statement<'_>]) -> DriverResult<Vec<Row>> {
        let schema = self.schema.lock().clone();
        self.transaction(schema.as_deref(), statements).await
    }

    /// Like [`PostgresConnection::write`], for a statement that is run often. The expression `first` is
    /// evaluated before that takes its snapshot.
    pub async fn write_prepared(
        &mut self,
        first: &str,
        sql: &str,
        arguments: &[Argument<'_>],
    ) -> DriverResult<Vec<SimpleQueryRow>> {
        let first = format!("SELECT {SETTINGS}, {PLAN_ONCE}, {first}");
        let statements = [Prepared::new(&first, &[]), Prepared::new(sql, arguments)];
        let execute = statements.each_ref().map(Prepared::execute);
        let name = &statements[1].name;
        if self.prepared.as_ref().is_some_and(|names| names.contains(name)) {
            match self.write_at_once(&execute).await {
                Err(error) if error.code() == Some(&SqlState::INVALID_SQL_STATEMENT_NAME) => {
                    self.prepared = None;
                }
                reply => return reply,
            }
        }
        let prepare = statements.each_ref().map(Prepared::prepare);
        let rows = self.write_at_once(&[prepare, execute].concat()).await?;
        if let Some(names) = &mut self.prepared {
            names.insert(name.clone());
        }
        Ok(rows)
    }

    /// The rows that a write returned, provided that its commit is durable.
    ///
    /// A cancelled wait for the synchronous standby ends in success, with a warning that has no code
    /// of its own and may be in any language. So every warning makes the outcome unknown.
    pub fn confirm<R>(&mut self, reply: DriverResult<Vec<R>>) -> Result<Vec<R>> {
        let rows = reply.map_err(failure)?;
        match self.driver.warning.take() {
            None => Ok(rows),
            Some(warning) => Err(Error::Down(format!(
                "a commit came with a warning, so it may not be durable: {warning}"
            ))),
        }
    }

    /// Runs statements as one transaction in one round trip, and returns the rows of the last. With
    /// no `schema`, the URL's `search_path` applies, or else the session's.
    pub async fn transaction(
        &mut self,
        schema: Option<&str>,
        statements: &[Statement<'_>],
    ) -> DriverResult<Vec<Row>> {
        let Self { client, driver, label, search_path, .. } = self;
        let urls_path: [Parameter<'_>; 1] = [(&*search_path, Type::TEXT)];
        let mut all = Vec::new();
        if schema.is_none() && search_path.is_some() {
            all.push(("SELECT set_config('search_path', $1, true)", &urls_path[..]));
        }
        all.extend_from_slice(statements);
        let begin = format!("{}; SELECT {SETTINGS}", begin(label, schema));
        let texts: Vec<_> = all.iter().map(|(sql, _)| format!("{label} {sql}")).collect();
        let commit = format!("{label} COMMIT");
        let mut queries = Vec::new();
        for (sql, (_, parameters)) in texts.iter().zip(all) {
            queries.push(client.query_typed(sql, parameters));
        }
        // Each request is queued when it is first polled, which is in this order.
        let requests =
            join3(client.batch_execute(&begin), join_all(queries), client.batch_execute(&commit));
        driver.warning = None;
        let (begun, replies, committed) = driver.run(requests).await;
        begun?;
        // After an error, `COMMIT` rolls back and reports success.
        let mut rows = Vec::new();
        for reply in replies {
            rows = reply?;
        }
        committed?;
        Ok(rows)
    }

    /// Runs statements as one transaction in the store's schema, and returns the rows of the last as text. They
    /// take one message and one reply, which is what makes a small write fast. They must select [`SETTINGS`].
    async fn write_at_once(&mut self, statements: &[String]) -> DriverResult<Vec<SimpleQueryRow>> {
        let begin = begin(&self.label, self.schema.lock().as_deref());
        let sql = format!("{begin}; {}; COMMIT", statements.join("; "));
        self.driver.warning = None;
        let reply = self.driver.run(self.client.simple_query(&sql)).await;
        if reply.is_err() {
            // The error has freed the locks, and skipped the `COMMIT`.
            self.driver.run(self.client.batch_execute("ROLLBACK")).await?;
        }
        let mut rows = Vec::new();
        for message in reply? {
            match message {
                SimpleQueryMessage::RowDescription(_) => rows.clear(),
                SimpleQueryMessage::Row(row) => rows.push(row),
                _ => {}
            }
        }
        Ok(rows)
    }

    /// Gives the connection up, and keeps what is needed to cancel its statement.
    pub fn abandon(self) -> Abandoned {
        let Self { client, driver, address, label, .. } = self;
        Abandoned { token: client.cancel_token(), address, label, driver }
    }
}

/// The start of a transaction in this schema.
fn begin(label: &str, schema: Option<&str>) -> String {
    let path = schema.map(|schema| {
        format!("; SET LOCAL search_path = \"{}\", pg_temp", schema.replace('"', "\"\""))
    });
    format!("{label} {BEGIN}{}", path.unwrap_or_default())
}

impl Abandoned {
    /// Whether, within `limit`, the server answers all that was sent or the connection breaks.
    pub async fn closes_within(&mut self, limit: Duration) -> bool {
        timeout(limit, poll_fn(|context| self.driver.poll(context))).await.is_ok()
    }
}

impl Driver {
    async fn run<T>(&mut self, requests: impl Future<Output = T>) -> T {
        let mut requests = pin!(requests);
        poll_fn(|context| {
            let replies = requests.as_mut().poll(context);
            if replies.is_pending() {
                // A reply wakes the requests, and so does the end of the connection.
                let _ = self.poll(context);
            }
            replies
        })
        .await
    }

    /// Drives the socket, and notes any warning. It is ready once the connection has closed.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while let Some(socket) = &mut self.socket {
            match std::task::ready!(socket.poll_message(context)) {
                Some(Ok(AsyncMessage::Notice(notice))) if casts_doubt(&notice) => {
                    self.warning = Some(notice.message().into());
                }
                Some(Ok(_)) => {}
                Some(Err(_)) | None => self.socket = None,
            }
        }
        Poll::Ready(())
    }
}

/// Whether a notice is a warning that may concern the commit. A database that is overdue for a
/// vacuum warns at every write, which doesn't count.
fn casts_doubt(notice: &DbError) -> bool {
    notice.parsed_severity().is_none_or(|severity| severity == Severity::Warning)
        && notice.routine() != Some("GetNewTransactionId")
}
