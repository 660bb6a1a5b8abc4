//! Ends the server's work on a call that was given up. Closing the connection is not enough: a thread
//! that waits for a lock or a replica doesn't notice, and keeps its place among `max_connections`.

use std::sync::{Arc, Weak};
use std::time::Duration;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::replies::{failure, parse, rows_unless};
use super::sql::bytes;
use crate::common::endpoint::Endpoint;
use crate::engine::store::Result;

const NO_SUCH_THREAD: u16 = 1094;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The server's side of a connection.
pub struct ServerThread {
    id: u64,
    /// The client's address and port. After a restart or a failover, the id alone is someone else's.
    /// A Unix socket has no port, so there the thread must at least be using the store's database.
    client: String,
}

impl ServerThread {
    /// Looks up the thread that serves `connection`. `None` if the server doesn't list it.
    pub async fn of(connection: &mut Conn) -> Result<Option<Self>> {
        let sql = "SELECT id, host FROM information_schema.processlist WHERE id = CONNECTION_ID()";
        let mut rows = parse(connection.query(sql).await.map_err(failure)?)?;
        Ok(rows.pop().map(|(id, client)| Self { id, client }))
    }

    /// Kills it if it is working, and says whether it was. An idle one ends when it sees the close.
    ///
    /// In MariaDB, one thread waits for the replica on behalf of a whole group of commits. If that
    /// thread is killed, the others are reported as done although no replica has them. So while
    /// commits wait for replicas there, a thread is left to end by itself.
    async fn kill(&self, helper: &mut Conn) -> Result<bool> {
        let id = self.id;
        let client = bytes(&self.client);
        let sql = format!(
            "SELECT 1 FROM information_schema.processlist
            WHERE id = {id} AND CAST(host AS BINARY) = {client} AND db = DATABASE()
                AND command <> 'Sleep'"
        );
        let is_working = helper.query_first::<u8, _>(sql).await.map_err(failure)?.is_some();
        if is_working && !is_semi_synchronous(helper).await? {
            rows_unless(helper.query(format!("KILL {id}")).await, &[NO_SUCH_THREAD])?;
        }
        Ok(is_working)
    }
}

/// Whether commits wait for replicas. MySQL 8.4 has another name for this status, and there a
/// `KILL` doesn't end such waits.
async fn is_semi_synchronous(helper: &mut Conn) -> Result<bool> {
    let sql = "SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_master_status'";
    let row = helper.query_first::<(String, String), _>(sql).await.map_err(failure)?;
    Ok(row.is_some_and(|(_, value)| value == "ON"))
}

/// The one extra connection to a host. It is closed when no thread is left to end there.
type Helper = tokio::sync::Mutex<Option<Conn>>;

/// Ends the server threads of abandoned connections, over one extra connection to each host.
pub struct ThreadKiller {
    helpers: Mutex<Vec<(Endpoint, Weak<Helper>)>>,
    attempt_timeout: Duration,
}

impl ThreadKiller {
    pub fn new(attempt_timeout: Duration) -> Self {
        Self { helpers: Mutex::default(), attempt_timeout }
    }

    /// Kills the thread, again and again if need be, since `KILL` doesn't always end it. Returns
    /// once it is no longer working. The caller limits the wait.
    pub async fn end<F>(&self, host: &Endpoint, thread: ServerThread, connect: impl Fn() -> F)
    where
        F: Future<Output = Result<Conn>>,
    {
        let helper = self.helper(host);
        let mut pause = FIRST_PAUSE;
        loop {
            let mut kept = helper.lock().await;
            let attempt = async {
                let mut connection = match kept.take() {
                    Some(connection) => connection,
                    None => connect().await?,
                };
                let was_working = thread.kill(&mut connection).await;
                if was_working.is_ok() {
                    *kept = Some(connection);
                }
                was_working
            };
            if let Ok(Ok(false)) = timeout(self.attempt_timeout, attempt).await {
                return;
            }
            drop(kept);
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn helper(&self, host: &Endpoint) -> Arc<Helper> {
        let mut helpers = self.helpers.lock();
        helpers.retain(|(_, helper)| helper.strong_count() > 0);
        for (other, helper) in helpers.iter() {
            if other == host
                && let Some(helper) = helper.upgrade()
            {
                return helper;
            }
        }
        let helper = Arc::default();
        helpers.push((host.clone(), Arc::downgrade(&helper)));
        helper
    }
}
