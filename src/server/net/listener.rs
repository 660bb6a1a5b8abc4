//! Addresses, and the sockets that listen on them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tracing::warn;

/// The kernel cuts this down to its own limit.
const BACKLOG: i32 = 16_384;
const KEEPALIVE: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Tls(SocketAddr),
    /// Like `Tcp`, but `ROLE` says sentinel, which some clients insist on.
    Sentinel(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// A relative path starts at `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self, String> {
        let expected =
            |_| "expected HOST:PORT, tls:HOST:PORT, sentinel:HOST:PORT or unix:PATH".to_owned();
        match text.split_once(':') {
            Some(("unix", path)) if !path.is_empty() => Ok(Self::Unix(base.join(path))),
            Some(("tls", address)) => resolve(address).map(Self::Tls).map_err(expected),
            Some(("sentinel", address)) if address.contains(':') => {
                resolve(address).map(Self::Sentinel).map_err(expected)
            }
            _ => resolve(text).map(Self::Tcp).map_err(expected),
        }
    }

    pub fn socket(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(address) | Self::Tls(address) | Self::Sentinel(address) => Some(*address),
            Self::Unix(_) => None,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Tls(address) => write!(f, "tls:{address}"),
            Self::Sentinel(address) => write!(f, "sentinel:{address}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// Of a name with both kinds of address, such as `localhost`, this takes the IPv4 one.
pub fn resolve(text: &str) -> Result<SocketAddr, String> {
    let first = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    first.ok_or("expected HOST:PORT, with a host that resolves".into())
}

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// `SO_REUSEPORT` stays off: it would let a second server, with another store, share the port.
pub fn bind_tcp(address: SocketAddr, dual_stack: bool) -> io::Result<TcpListener> {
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

pub async fn accept_tcp(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    let (stream, peer) = keep_accepting(|| listener.accept()).await;
    // These fail only on a connection that is already gone, and the first read finds that out.
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
    (stream, peer)
}

/// Removes its file when it is dropped.
pub struct Unix {
    listener: UnixListener,
    pub path: PathBuf,
}

impl Unix {
    pub fn bind(path: &Path) -> io::Result<Self> {
        let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
        let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
            // A process that was killed left it behind.
            std::fs::remove_file(path)?;
        }
        Ok(Self { listener: UnixListener::bind(path)?, path: path.into() })
    }

    pub async fn accept(&self) -> UnixStream {
        keep_accepting(|| self.listener.accept()).await.0
    }
}

impl Drop for Unix {
    fn drop(&mut self) {
        drop(std::fs::remove_file(&self.path));
    }
}

/// Out of file descriptors, the backlog holds new clients until others have left.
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
