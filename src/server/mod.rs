//! The RESP listeners: who is let in, and the task that serves each one.

mod buffers;
mod connection;
mod listener;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use arc_swap::ArcSwapOption;
use bytes::BytesMut;
use connection::Connection;
pub use listener::{Address, accept_tcp, bind_tcp, is_loopback, resolve};
use socket2::SockRef;
pub use tls::Tls;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{debug, info};

use crate::refusal::Code;
use crate::resp::{self, Protocol};
use crate::service::Service;

pub struct Listener(Socket);

enum Socket {
    Tcp(TcpListener),
    Tls(TcpListener),
    Unix(listener::Unix),
}

/// An IPv6 socket takes IPv4 clients too, unless another address is there for them.
pub fn bind(addresses: &[Address]) -> Result<Vec<Listener>> {
    let sockets = || addresses.iter().filter_map(Address::socket);
    let tcp = |address: SocketAddr| {
        let dual_stack = !sockets().any(|other| other.is_ipv4() && other.port() == address.port());
        bind_tcp(address, dual_stack).and_then(|listener| Ok((listener.local_addr()?, listener)))
    };
    let bind = |address: &Address| {
        let bound = match address {
            Address::Tcp(at) => {
                tcp(*at).map(|(at, listener)| (Address::Tcp(at), Socket::Tcp(listener)))
            }
            Address::Tls(at) => {
                tcp(*at).map(|(at, listener)| (Address::Tls(at), Socket::Tls(listener)))
            }
            Address::Unix(path) => {
                listener::Unix::bind(path).map(|unix| (address.clone(), Socket::Unix(unix)))
            }
        };
        let (address, socket) = bound.with_context(|| format!("can't listen on {address}"))?;
        info!(%address, "listening");
        Ok(Listener(socket))
    };
    addresses.iter().map(bind).collect()
}

pub struct Server {
    service: Arc<Service>,
    /// A reload replaces it, and open connections keep the old one.
    pub tls: ArcSwapOption<rustls::ServerConfig>,
    places: Arc<Semaphore>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

/// Who is at the other end of a connection.
struct Peer {
    address: String,
    local_address: String,
    trusted: bool,
    _place: OwnedSemaphorePermit,
}

impl Server {
    pub fn start(
        service: Arc<Service>,
        listeners: Vec<Listener>,
        tls: Option<Arc<rustls::ServerConfig>>,
    ) -> Arc<Self> {
        let places = (service.limits.connections.get() as usize).min(Semaphore::MAX_PERMITS);
        let (places, stop, tasks) =
            (Semaphore::new(places).into(), CancellationToken::new(), TaskTracker::new());
        let server = Arc::new(Self { service, tls: tls.into(), places, stop, tasks });
        for Listener(socket) in listeners {
            server.tasks.spawn(
                server.stop.clone().run_until_cancelled_owned(server.clone().accept(socket)),
            );
        }
        server
    }

    /// Stops accepting and reading, and waits until every connection has been sent what it is owed.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn accept(self: Arc<Self>, socket: Socket) {
        loop {
            match &socket {
                Socket::Tcp(listener) => {
                    let (stream, from) = accept_tcp(listener).await;
                    if let Some(peer) = self.admit_tcp(&stream, from) {
                        self.tasks.spawn(self.clone().serve(stream, peer));
                    }
                }
                Socket::Tls(listener) => {
                    let (stream, from) = accept_tcp(listener).await;
                    if let Some(peer) = self.admit_tcp(&stream, from) {
                        self.tasks.spawn(self.clone().serve_tls(stream, peer));
                    }
                }
                Socket::Unix(unix) => {
                    let (stream, address) = (unix.accept().await, unix.path.display().to_string());
                    if let Some(peer) = self.admit((&stream).into(), address.clone(), address, true)
                    {
                        self.tasks.spawn(self.clone().serve(stream, peer));
                    }
                }
            }
        }
    }

    fn admit_tcp(&self, stream: &TcpStream, from: SocketAddr) -> Option<Peer> {
        let text = |at: SocketAddr| SocketAddr::new(at.ip().to_canonical(), at.port()).to_string();
        self.admit(stream.into(), text(from), text(stream.local_addr().ok()?), is_loopback(from))
    }

    /// Past the limit, the refusal is written once without waiting, so it costs no task.
    fn admit(
        &self,
        socket: SockRef<'_>,
        address: String,
        local_address: String,
        trusted: bool,
    ) -> Option<Peer> {
        if let Ok(_place) = self.places.clone().try_acquire_owned() {
            return Some(Peer { address, local_address, trusted, _place });
        }
        self.service.stats.connections_rejected.add(1);
        self.service.stats.count_error(Code::Limit);
        let mut reply = BytesMut::new();
        Protocol::Resp2
            .write(resp::error(&Code::Limit.because("max number of clients reached")), &mut reply);
        drop(socket.send(&reply));
        None
    }

    async fn serve_tls(self: Arc<Self>, stream: TcpStream, mut peer: Peer) {
        let Some(config) = self.tls.load_full() else { return };
        let handshake =
            timeout(self.service.limits.auth_timeout, TlsAcceptor::from(config).accept(stream));
        match self.stop.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) => {
                peer.trusted |= stream.get_ref().1.peer_certificates().is_some();
                self.serve(stream, peer).await;
            }
            Some(Ok(Err(error))) => debug!(peer = peer.address, "a TLS handshake failed: {error}"),
            _ => {}
        }
    }

    async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer) {
        let Service { stats, users, clock, .. } = &*self.service;
        let client = stats.connect(peer.address, peer.local_address, clock.monotonic());
        // Its own token, so that polling it takes no lock that other connections take.
        let mut connection =
            Connection::new(stream, &self.service, client.clone(), self.stop.child_token());
        if let Err(refusal) = users.load().admit(peer.trusted) {
            stats.connections_rejected.add(1);
            connection.refuse(refusal);
        }
        // A reset is how load balancers end their checks, and says nothing about this server.
        drop(connection.run().await);
        stats.disconnect(&client);
    }
}
