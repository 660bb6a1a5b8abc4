//! Keeps idle connections, and finds a host that works. `Store` bounds how many are in use.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::endpoint::Endpoint;
use crate::store::{Error, Result};

#[async_trait]
pub trait Connector: Send + Sync {
    type Connection: Send;

    /// Succeeds only on a host that can take writes.
    async fn connect(&self, host: &Endpoint) -> Result<Self::Connection>;
}

pub struct Pool<C: Connector> {
    connector: C,
    hosts: Vec<Endpoint>,
    /// For one host: short enough to leave a call the time to try another.
    connect_timeout: Duration,
    state: Mutex<State<C::Connection>>,
}

struct State<T> {
    /// Used in turn, so that the regular probe keeps them all alive.
    idle: VecDeque<T>,
    /// The host to try first.
    host: usize,
}

impl<C: Connector> Pool<C> {
    pub fn new(connector: C, hosts: &[Endpoint], timeout: Duration) -> Self {
        let connect_timeout = if hosts.len() > 1 { timeout / 2 } else { timeout };
        let state = State { idle: VecDeque::new(), host: 0 }.into();
        Self { connector, hosts: hosts.into(), connect_timeout, state }
    }

    /// A call that fails or is dropped closes its connection, whose state is then unknown.
    pub async fn with<T>(
        &self,
        call: impl AsyncFnOnce(&mut C::Connection) -> Result<T>,
    ) -> Result<T> {
        let idle = self.state.lock().idle.pop_front();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let suspicion = Suspicion(&self.state);
        let result = call(&mut connection).await;
        if !matches!(result, Err(Error::Down(_))) {
            std::mem::forget(suspicion);
            self.state.lock().idle.push_back(connection);
        }
        result
    }

    async fn connect(&self) -> Result<C::Connection> {
        let first = self.state.lock().host;
        let mut failures = Vec::new();
        for index in (0..self.hosts.len()).map(|turn| (first + turn) % self.hosts.len()) {
            let host = &self.hosts[index];
            let attempt = tokio::time::timeout(self.connect_timeout, self.connector.connect(host));
            match attempt.await.unwrap_or_else(|_| Err(Error::Down("no answer".into()))) {
                Ok(connection) => {
                    self.state.lock().host = index;
                    return Ok(connection);
                }
                Err(error) => failures.push(format!("{host}: {error}")),
            }
            // Recorded now, since the caller may give up before the next host answers.
            self.state.lock().host = index + 1;
        }
        Err(Error::Down(failures.join("; ")))
    }
}

/// Unless it is forgotten, closes the idle connections too: they lead to the same failed host.
struct Suspicion<'a, T>(&'a Mutex<State<T>>);

impl<T> Drop for Suspicion<'_, T> {
    fn drop(&mut self) {
        self.0.lock().idle.clear();
    }
}
