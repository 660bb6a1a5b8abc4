//! The connections to one host: how many there may be, and what becomes of one that is given up.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use super::Standing;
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

/// How to talk to one kind of database.
#[async_trait]
pub trait Connector: Send + Sync + 'static {
    type Connection: Send + 'static;

    /// Logs in, whether or not the host takes writes.
    async fn connect(&self, host: &Endpoint) -> Result<Self::Connection>;

    /// Asks the host what it holds, and what part it plays.
    async fn examine(&self, connection: &mut Self::Connection) -> Result<Standing>;

    /// The cheapest round trip.
    async fn ping(&self, connection: &mut Self::Connection) -> Result<()>;

    /// Takes a connection whose call failed or was dropped, and makes the server end that call. The
    /// connection counts against the limit until this returns.
    async fn abandon(&self, _host: &Endpoint, _connection: Self::Connection) {}
}

pub(super) struct Host<C: Connector> {
    pub endpoint: Endpoint,
    connector: Arc<C>,
    /// Held by each connection that is in use or abandoned. A new one is opened only when none is
    /// idle, so this bounds them all.
    slots: Arc<Semaphore>,
    idle: Mutex<Idle<C::Connection>>,
}

struct Idle<T> {
    /// With the time of their last answer. The newest is used first.
    connections: Vec<(T, Instant)>,
    /// Counts the failures. A connection that was in use during one is not kept.
    generation: u64,
    /// How long the last new connection took to open, which is several round trips.
    connect_time: Duration,
}

/// A connection in use. Unless it is put back, it is abandoned.
pub(super) struct Lease<'a, C: Connector> {
    host: &'a Host<C>,
    held: Option<(C::Connection, OwnedSemaphorePermit)>,
    generation: u64,
    /// It has just been opened, and the name of the host may lead to another server by now.
    pub is_new: bool,
}

impl<C: Connector> Host<C> {
    pub fn new(endpoint: Endpoint, connector: Arc<C>) -> Self {
        let idle = Idle { connections: Vec::new(), generation: 0, connect_time: Duration::ZERO };
        Self { endpoint, connector, slots: Semaphore::new(CONNECTIONS).into(), idle: idle.into() }
    }

    /// Waits for a free slot for as long as the caller does.
    pub async fn lease(&self) -> Result<Lease<'_, C>> {
        let slot = self.slots.clone().acquire_owned().await.map_err(Error::down)?;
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
        Ok(Lease { host: self, held: Some((connection, slot)), generation, is_new })
    }

    pub async fn examine(&self) -> Result<Standing> {
        let mut lease = self.lease().await?;
        let standing = self.connector.examine(lease.connection()).await?;
        lease.put_back();
        Ok(standing)
    }

    /// Closes the idle connections, and those in use once their calls end.
    pub fn disconnect(&self) {
        let mut idle = self.idle.lock();
        idle.connections.clear();
        idle.generation += 1;
    }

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

impl<C: Connector> Lease<'_, C> {
    pub fn connection(&mut self) -> &mut C::Connection {
        &mut self.held.as_mut().expect("it is held until it is put back").0
    }

    /// For a connection whose call has ended.
    pub fn put_back(mut self) {
        let (mut idle, held) = (self.host.idle.lock(), self.held.take());
        if let Some((connection, _slot)) = held.filter(|_| idle.generation == self.generation) {
            idle.connections.push((connection, Instant::now()));
        }
    }
}

impl<C: Connector> Drop for Lease<'_, C> {
    fn drop(&mut self) {
        let Some((connection, slot)) = self.held.take() else { return };
        self.host.disconnect();
        // Without a runtime, the process is ending.
        let Ok(runtime) = Handle::try_current() else { return };
        let (connector, endpoint) = (self.host.connector.clone(), self.host.endpoint.clone());
        runtime.spawn(async move {
            let _slot = slot;
            let _ = timeout(ABANDON_WAIT, connector.abandon(&endpoint, connection)).await;
        });
    }
}
