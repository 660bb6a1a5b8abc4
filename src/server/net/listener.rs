//! Listening sockets: binding them, and accepting their connections.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tracing::{info, warn};

use super::address::Address;

/// How many connections may wait to be accepted. The kernel cuts this down to its own limit.
const BACKLOG: i32 = 16_384;
const KEEPALIVE: Duration = Duration::from_secs(300);

/// A socket that is bound for RESP. Clients wait in its backlog until it is served.
pub enum Listener {
    /// A TCP socket. The address holds the port that it really got, even if port 0 was asked for.
    Tcp(TcpListener, Address),
    Unix(UnixSocket),
}

impl Listener {
    pub fn address(&self) -> Address {
        match self {
            Self::Tcp(_, address) => address.clone(),
            Self::Unix(socket) => Address::Unix(socket.path.clone()),
        }
    }
}

/// A listening socket, TCP or Unix.
pub trait Accept: Send + Sync + 'static {
    type Connection: Send;

    /// Waits for the next client. It never fails: an error is retried.
    fn next_connection(&self) -> impl Future<Output = Self::Connection> + Send;
}

/// Binds and logs each RESP address. An IPv6 socket takes IPv4 clients too, unless the list has an
/// IPv4 address with the same port.
pub fn bind_resp(addresses: &[Address]) -> Result<Vec<Listener>> {
    let sockets = || addresses.iter().filter_map(Address::socket);
    let bind = |mut address: Address| {
        let listener = match &mut address {
            Address::Unix(path) => Listener::Unix(UnixSocket::bind(path)?),
            Address::Tcp(at)
            | Address::Tls(at)
            | Address::Sentinel(at)
            | Address::SentinelTls(at)
            | Address::Cluster(at)
            | Address::ClusterTls(at) => {
                let dual_stack =
                    !sockets().any(|other| other.is_ipv4() && other.port() == at.port());
                let socket = bind_tcp(*at, dual_stack)?;
                *at = socket.local_addr()?;
                Listener::Tcp(socket, address.clone())
            }
        };
        info!(%address, "listening");
        Ok(listener)
    };
    addresses.iter().map(|address| name_failure(bind(address.clone()), address)).collect()
}

/// Binds and logs the HTTP address. An IPv6 socket takes IPv4 clients too.
pub fn bind_http(address: SocketAddr) -> Result<TcpListener> {
    let socket = name_failure(bind_tcp(address, true), address)?;
    info!(http = %socket.local_addr()?, "listening");
    Ok(socket)
}

impl Accept for TcpListener {
    type Connection = (TcpStream, SocketAddr);

    async fn next_connection(&self) -> Self::Connection {
        let (stream, peer) = keep_accepting(|| self.accept()).await;
        // These fail only on a connection that is already gone, and the first read finds that out.
        let _ = stream.set_nodelay(true);
        let _ = SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
        (stream, peer)
    }
}

/// A listening Unix socket, which removes its file when it is dropped.
pub struct UnixSocket {
    listener: UnixListener,
    pub path: PathBuf,
}

impl UnixSocket {
    fn bind(path: &Path) -> io::Result<Self> {
        let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
        let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
            // A process that was killed left it behind.
            std::fs::remove_file(path)?;
        }
        Ok(Self { listener: UnixListener::bind(path)?, path: path.into() })
    }
}

impl Accept for UnixSocket {
    type Connection = UnixStream;

    async fn next_connection(&self) -> UnixStream {
        keep_accepting(|| self.listener.accept()).await.0
    }
}

impl Drop for UnixSocket {
    fn drop(&mut self) {
        drop(std::fs::remove_file(&self.path));
    }
}

fn name_failure<T>(bound: io::Result<T>, address: impl Display) -> Result<T> {
    bound.with_context(|| format!("can't listen on {address}"))
}

/// Opens a TCP listener. `SO_REUSEPORT` stays off: it would let a second server, with another
/// store, share the port.
fn bind_tcp(address: SocketAddr, dual_stack: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(!dual_stack)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Retries `accept` until it succeeds. When the process is out of file descriptors, the backlog
/// holds new clients until others have left.
async fn keep_accepting<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn!("can't accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}
