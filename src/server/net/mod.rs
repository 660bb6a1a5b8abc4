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
use tracing::{debug, info};

use crate::server::refusal::Code;
use crate::server::resp::{self, Protocol};
use crate::server::service::Service;
use crate::server::service::stats::Addresses;

pub struct Listener(Socket);

enum Socket {
    /// With the port that it really got.
    Tcp(TcpListener, Address),
    Unix(listener::Unix),
}

/// An IPv6 socket takes IPv4 clients too, unless another address is there for them.
pub fn bind(addresses: &[Address]) -> Result<Vec<Listener>> {
    let sockets = || addresses.iter().filter_map(Address::socket);
    let bind = |mut address: Address| {
        let socket = match &mut address {
            Address::Unix(path) => Socket::Unix(listener::Unix::bind(path)?),
            Address::Tcp(at) | Address::Tls(at) | Address::Sentinel(at) => {
                let dual_stack =
                    !sockets().any(|other| other.is_ipv4() && other.port() == at.port());
                let listener = bind_tcp(*at, dual_stack)?;
                *at = listener.local_addr()?;
                Socket::Tcp(listener, address.clone())
            }
        };
        info!(%address, "listening");
        std::io::Result::Ok(Listener(socket))
    };
    addresses
        .iter()
        .map(|address| bind(address.clone()).with_context(|| format!("can't listen on {address}")))
        .collect()
}

pub struct Server {
    service: Arc<Service>,
    /// A reload replaces it, and open connections keep the old one.
    pub tls: ArcSwapOption<rustls::ServerConfig>,
    places: Arc<Semaphore>,
}

/// Who is at the other end of a connection.
struct Peer {
    addresses: Addresses,
    _place: OwnedSemaphorePermit,
}

impl Server {
    pub fn start(
        service: Arc<Service>,
        listeners: Vec<Listener>,
        tls: Option<Arc<rustls::ServerConfig>>,
    ) -> Arc<Self> {
        let places = (service.limits.connections.get() as usize).min(Semaphore::MAX_PERMITS);
        let places = Semaphore::new(places).into();
        let server = Arc::new(Self { service, tls: tls.into(), places });
        let first_port = listeners.iter().find_map(|listener| match listener {
            Listener(Socket::Tcp(_, Address::Tcp(address))) => Some(address.port()),
            _ => None,
        });
        for Listener(socket) in listeners {
            server.service.tasks.spawn_until_stop(server.clone().accept(socket, first_port));
        }
        server
    }

    /// `first_port` is that of the first plain listener.
    async fn accept(self: Arc<Self>, socket: Socket, first_port: Option<u16>) {
        let tasks = &self.service.tasks;
        loop {
            match &socket {
                Socket::Tcp(listener, address) => {
                    let (stream, from) = accept_tcp(listener).await;
                    let text = |at: SocketAddr| {
                        SocketAddr::new(at.ip().to_canonical(), at.port()).to_string()
                    };
                    let addresses = Addresses {
                        address: text(from),
                        local_address: stream.local_addr().map(text).unwrap_or_default(),
                        trusted: is_loopback(from),
                        sentinel_for: first_port
                            .filter(|_| matches!(address, Address::Sentinel(_))),
                    };
                    let Some(peer) = self.admit((&stream).into(), addresses) else {
                        continue;
                    };
                    match address {
                        Address::Tls(_) => tasks.spawn(self.clone().serve_tls(stream, peer)),
                        _ => tasks.spawn(self.clone().serve(stream, peer)),
                    }
                }
                Socket::Unix(unix) => {
                    let (stream, path) = (unix.accept().await, unix.path.display().to_string());
                    let addresses = Addresses {
                        address: path.clone(),
                        local_address: path,
                        trusted: true,
                        sentinel_for: None,
                    };
                    if let Some(peer) = self.admit((&stream).into(), addresses) {
                        tasks.spawn(self.clone().serve(stream, peer));
                    }
                }
            }
        }
    }

    /// Past the limit, the refusal is written once without waiting, so it costs no task.
    fn admit(&self, socket: SockRef<'_>, addresses: Addresses) -> Option<Peer> {
        if let Ok(_place) = self.places.clone().try_acquire_owned() {
            return Some(Peer { addresses, _place });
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
        let shaken = tokio::select! {
            shaken = handshake => shaken,
            () = self.service.tasks.stop_signal() => return,
        };
        match shaken {
            Ok(Ok(stream)) => {
                peer.addresses.trusted |= stream.get_ref().1.peer_certificates().is_some();
                self.serve(stream, peer).await;
            }
            Ok(Err(error)) => {
                debug!(peer = peer.addresses.address, "a TLS handshake failed: {error}")
            }
            Err(_) => debug!(peer = peer.addresses.address, "a TLS handshake took too long"),
        }
    }

    async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer) {
        let Service { stats, users, clock, .. } = &*self.service;
        let client = stats.connect(peer.addresses, clock.monotonic());
        let mut connection = Connection::new(stream, &self.service, client.clone());
        if let Err(refusal) = users.load().admit(client.addresses.trusted) {
            stats.connections_rejected.add(1);
            connection.refuse(refusal);
        }
        // A reset is how load balancers end their checks, and says nothing about this server.
        drop(connection.run().await);
        stats.disconnect(&client);
    }
}
