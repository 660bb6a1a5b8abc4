//! The figures about connections that `INFO`, `CLIENT LIST` and the metrics read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::common::statistic::Statistic;
use crate::server::refusal::{Code, PREFIXES};

/// The node's counters, and its open RESP connections.
#[derive(Default)]
pub struct Stats {
    pub connections_received: Statistic,
    pub connections_rejected: Statistic,
    pub blocked_clients: Statistic,
    pub auth_failures: Statistic,
    errors: [Statistic; PREFIXES.len()],
    clients: Mutex<Clients>,
}

/// The record of one RESP connection. Only its own task writes here, so counting shares no cache
/// line.
pub struct Client {
    pub id: u64,
    pub addresses: Addresses,
    pub opened: Duration,
    pub commands: Statistic,
    pub labels: Mutex<Labels>,
}

/// The two ends of a connection, and what follows from them.
#[derive(Default)]
pub struct Addresses {
    /// The peer's address, or the path of a Unix socket.
    pub address: String,
    pub local_address: String,
    /// Whether the peer is on this machine, or showed a client certificate.
    pub trusted: bool,
    /// On a `sentinel:` listener, the port to send the client to.
    pub sentinel_for: Option<u16>,
    /// Whether it came to a `cluster:` listener.
    pub is_cluster: bool,
}

/// What a connection has said about itself, for `CLIENT LIST`.
#[derive(Clone, Default)]
pub struct Labels {
    pub name: String,
    pub lib_name: String,
    pub lib_version: String,
    pub user: String,
    pub resp3: bool,
    /// The index of the last `SELECT`.
    pub database: i64,
}

impl Labels {
    /// The connection's version of RESP: 2 or 3.
    pub fn protocol_version(&self) -> u8 {
        if self.resp3 { 3 } else { 2 }
    }
}

impl Stats {
    pub fn count_error(&self, code: Code) {
        self.errors[code as usize].add(1);
    }

    /// Each error prefix, with the number of replies that had it.
    pub fn errors(&self) -> impl Iterator<Item = (&'static str, u64)> {
        PREFIXES.into_iter().map(|(_, prefix)| prefix).zip(self.errors.iter().map(Statistic::get))
    }

    /// Records a new connection, and gives it the next number.
    pub fn connect(&self, addresses: Addresses, now: Duration) -> Arc<Client> {
        let id = self.connections_received.add(1);
        let client = Arc::new(Client {
            id,
            addresses,
            opened: now,
            commands: Statistic::default(),
            labels: Mutex::default(),
        });
        self.clients.lock().open.insert(id, client.clone());
        client
    }

    /// Forgets a connection. Its commands stay in the total.
    pub fn disconnect(&self, client: &Client) {
        let mut clients = self.clients.lock();
        clients.open.remove(&client.id);
        clients.commands_of_closed += client.commands.get();
    }

    /// The open connections, oldest first. Each step takes the lock anew, so the iterator can be
    /// kept between turns. It leaves out those that connect meanwhile.
    pub fn clients(&self) -> impl Iterator<Item = Arc<Client>> {
        let end = self.connections_received.get() + 1;
        let from = move |id| {
            let clients = self.clients.lock();
            let (_, client) = clients.open.range(id..end).next()?;
            Some(client.clone())
        };
        std::iter::successors(from(0), move |last| from(last.id + 1))
    }

    /// How many RESP connections are open.
    pub fn connected(&self) -> u64 {
        self.clients.lock().open.len() as u64
    }

    /// How many commands have run, on open and closed connections.
    pub fn commands(&self) -> u64 {
        let clients = self.clients.lock();
        clients.commands_of_closed + clients.open.values().map(|c| c.commands.get()).sum::<u64>()
    }
}

/// The process's resident memory, or 0 if the system doesn't tell.
pub fn resident_bytes() -> u64 {
    memory_stats::memory_stats().map_or(0, |memory| memory.physical_mem as u64)
}

#[derive(Default)]
struct Clients {
    open: BTreeMap<u64, Arc<Client>>,
    commands_of_closed: u64,
}
