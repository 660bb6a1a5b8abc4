//! The RESP listeners: who is let in, and the task that serves each one.

use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::BytesMut;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connection::Connection;
use crate::engine::Author;
use crate::server::net::{Address, Listener, is_loopback};
use crate::server::refusal::Code;
use crate::server::resp::{self, Protocol};
use crate::server::service::Service;
use crate::server::service::stats::Addresses;

/// Lets RESP clients in, up to `limits.connections`.
pub struct RespServer {
    service: Arc<Service>,
    permits: Arc<Semaphore>,
}

/// A client that has been let in. It counts against the limit until this is dropped.
struct AdmittedPeer {
    addresses: Addresses,
    _permit: OwnedSemaphorePermit,
}

impl RespServer {
    /// Starts accepting on each listener, until the node stops.
    pub fn start(service: Arc<Service>, listeners: Vec<Listener>) {
        let permits = (service.limits.connections.get() as usize).min(Semaphore::MAX_PERMITS);
        let permits = Semaphore::new(permits).into();
        let server = Arc::new(Self { service, permits });
        let all: Vec<_> = listeners.iter().map(Listener::address).collect();
        for listener in listeners {
            server.listen(listener, &all);
        }
    }

    /// Serves one listener. `all` has the address of every listener.
    fn listen(self: &Arc<Self>, listener: Listener, all: &[Address]) {
        let tasks = &self.service.tasks;
        let server = self.clone();
        match listener {
            Listener::Tcp(socket, address) => {
                let sentinel_for = address.master_port(all);
                let is_cluster = address.is_cluster();
                let admit = move |(stream, from): (TcpStream, _)| {
                    let addresses = tcp_addresses(&stream, from, sentinel_for, is_cluster);
                    Some((server.clone(), server.admit((&stream).into(), addresses)?, stream))
                };
                // Two loops, so that a plain connection's task has no room for TLS.
                if address.has_tls() {
                    tasks.serve(socket, move |new| {
                        ready(
                            admit(new).map(|(server, peer, stream)| server.serve_tls(stream, peer)),
                        )
                    });
                } else {
                    tasks.serve(socket, move |new| {
                        ready(admit(new).map(|(server, peer, stream)| server.serve(stream, peer)))
                    });
                }
            }
            Listener::Unix(socket) => {
                let path = socket.path.display().to_string();
                tasks.serve(socket, move |stream| {
                    let peer = server.admit((&stream).into(), unix_addresses(&path));
                    ready(peer.map(|peer| server.clone().serve(stream, peer)))
                });
            }
        }
    }

    /// Counts a client against the limit on connections. Past the limit, the refusal is written
    /// once without waiting, so it costs no task.
    fn admit(&self, socket: SockRef<'_>, addresses: Addresses) -> Option<AdmittedPeer> {
        if let Ok(_permit) = self.permits.clone().try_acquire_owned() {
            return Some(AdmittedPeer { addresses, _permit });
        }
        self.service.stats.connections_rejected.add(1);
        self.service.stats.count_error(Code::Limit);
        let mut reply = BytesMut::new();
        Protocol::Resp2
            .write(resp::error(&Code::Limit.because("max number of clients reached")), &mut reply);
        drop(socket.send(&reply));
        None
    }

    async fn serve_tls(self: Arc<Self>, stream: TcpStream, mut peer: AdmittedPeer) {
        let accepted = self.service.accept_tls(stream, &peer.addresses.address).await;
        let Some((stream, has_certificate)) = accepted else { return };
        peer.addresses.trusted |= has_certificate;
        self.serve(stream, peer).await;
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: AdmittedPeer,
    ) {
        let Service { stats, users, clock, .. } = &*self.service;
        let client = stats.connect(peer.addresses, clock.monotonic());
        let serve = async {
            let mut connection = Connection::new(stream, &self.service, client.clone());
            if let Err(refusal) = users.load().admit(client.addresses.trusted) {
                stats.connections_rejected.add(1);
                connection.refuse(refusal);
            }
            connection.run().await
        };
        // An error is not worth a line in the log. HAProxy's check, for one, resets the connection
        // after its `PING`, and that says nothing about this server.
        drop(Author::at(&client.addresses.address).does(serve).await);
        stats.disconnect(&client);
    }
}

fn tcp_addresses(
    stream: &TcpStream,
    from: SocketAddr,
    sentinel_for: Option<u16>,
    is_cluster: bool,
) -> Addresses {
    let text = |at: SocketAddr| SocketAddr::new(at.ip().to_canonical(), at.port()).to_string();
    Addresses {
        address: text(from),
        local_address: stream.local_addr().map(text).unwrap_or_default(),
        trusted: is_loopback(from),
        sentinel_for,
        is_cluster,
    }
}

fn unix_addresses(path: &str) -> Addresses {
    Addresses {
        address: path.into(),
        local_address: path.into(),
        trusted: true,
        sentinel_for: None,
        is_cluster: false,
    }
}
