//! The connections to one host: how many there may be, and what becomes of one that is given up.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use super::HostStatus;
use crate::common::endpoint::Endpoint;
use crate::engine::store::{Error, Result};

/// Connections to one host, whether idle, in use or abandoned. [`Connector::abandon`] may open one
/// more.
const CONNECTIONS: usize = 8;

/// A connection that has been idle for longer is pinged first, since a firewall may have cut it.
const TRUSTED_IDLE: Duration = Duration::from_millis(20);
const LEAST_PING_WAIT: Duration = Duration::from_millis(250);

/// After this long, an abandoned connection is closed even if the server has not ended its work.
const ABANDON_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Opens, checks and gives up connections to one kind of database.
#[async_trait]
pub trait Connector: Send + Sync + 'static {
    type Connection: Send + 'static;

    /// Logs in, whether or not the host takes writes.
    async fn connect(&self, host: &Endpoint) -> Result<Self::Connection>;

    /// Asks the host what it holds, and what part it plays.
    async fn examine(&self, connection: &mut Self::Connection) -> Result<HostStatus>;

    /// Checks that a connection still works, by the cheapest round trip.
    async fn ping(&self, connection: &mut Self::Connection) -> Result<()>;

    /// Takes a connection whose call failed or was dropped, and makes the server end that call. The
    /// connection counts against the limit until this returns.
    async fn abandon(&self, _host: &Endpoint, _connection: Self::Connection) {}
}

/// The pool of connections to one host.
pub(super) struct HostPool<C: Connector> {
    pub endpoint: Endpoint,
    connector: Arc<C>,
    /// One permit for each connection that is in use or abandoned. A new connection is opened only
    /// when none is idle, so this bounds them all.
    permits: Arc<Semaphore>,
    idle: Mutex<Idle<C::Connection>>,
}

struct Idle<T> {
    /// The idle connections, each with the time of its last answer. The newest is used first.
    connections: Vec<(T, Instant)>,
    /// Counts the failures. A connection that was in use during one is not kept.
    generation: u64,
    /// How long the last new connection took to open, which is several round trips.
    connect_time: Duration,
}

/// A connection in use. Unless it is put back, it is abandoned.
pub(super) struct PooledConnection<'a, C: Connector> {
    host: &'a HostPool<C>,
    held: Option<(C::Connection, OwnedSemaphorePermit)>,
    generation: u64,
    /// Whether it has just been opened. If so, the host's name may lead to another server by now.
    pub is_new: bool,
}

impl<C: Connector> HostPool<C> {
    /// Makes an empty pool. Connections are opened as they are needed.
    pub fn new(endpoint: Endpoint, connector: Arc<C>) -> Self {
        let idle = Idle { connections: Vec::new(), generation: 0, connect_time: Duration::ZERO };
        Self { endpoint, connector, permits: Semaphore::new(CONNECTIONS).into(), idle: idle.into() }
    }

    /// Takes an idle connection, or opens one. If the host has its full number, this waits, with no
    /// timeout of its own.
    pub async fn check_out(&self) -> Result<PooledConnection<'_, C>> {
        let permit = self.permits.clone().acquire_owned().await.map_err(Error::down)?;
        let (connection, is_new) = match self.reuse().await {
            Some(connection) => (connection, false),
            None => {
                let started = Instant::now();
                let connection = self.connector.connect(&self.endpoint).await?;
                self.idle.lock().connect_time = started.elapsed();
                (connection, true)
            }
        };
        let generation = self.idle.lock().generation;
        Ok(PooledConnection { host: self, held: Some((connection, permit)), generation, is_new })
    }

    /// Asks the host what it holds and what part it plays, on any of its connections.
    pub async fn examine(&self) -> Result<HostStatus> {
        let mut pooled = self.check_out().await?;
        let status = self.connector.examine(pooled.connection()).await?;
        pooled.put_back();
        Ok(status)
    }

    /// Closes the idle connections, and those in use once their calls end.
    pub fn disconnect(&self) {
        let mut idle = self.idle.lock();
        idle.connections.clear();
        idle.generation += 1;
    }

    /// Takes the newest idle connection, if it still works.
    async fn reuse(&self) -> Option<C::Connection> {
        let (mut connection, answered) = self.idle.lock().connections.pop()?;
        if answered.elapsed() > TRUSTED_IDLE {
            let wait = self.idle.lock().connect_time.max(LEAST_PING_WAIT);
            if !matches!(timeout(wait, self.connector.ping(&mut connection)).await, Ok(Ok(()))) {
                // The others have been idle for even longer.
                self.idle.lock().connections.clear();
                return None;
            }
        }
        Some(connection)
    }
}

impl<C: Connector> PooledConnection<'_, C> {
    pub fn connection(&mut self) -> &mut C::Connection {
        &mut self.held.as_mut().expect("it is held until it is put back").0
    }

    /// Returns the connection to the pool after its call has ended. It is closed instead if the
    /// host was disconnected meanwhile.
    pub fn put_back(mut self) {
        let mut idle = self.host.idle.lock();
        if let Some((connection, _permit)) = self.held.take()
            && idle.generation == self.generation
        {
            idle.connections.push((connection, Instant::now()));
        }
    }
}

impl<C: Connector> Drop for PooledConnection<'_, C> {
    fn drop(&mut self) {
        let Some((connection, permit)) = self.held.take() else { return };
        self.host.disconnect();
        // Without a runtime, the process is ending.
        let Ok(runtime) = Handle::try_current() else { return };
        let connector = self.host.connector.clone();
        let endpoint = self.host.endpoint.clone();
        runtime.spawn(async move {
            let _permit = permit;
            let _ = timeout(ABANDON_WAIT, connector.abandon(&endpoint, connection)).await;
        });
    }
}
