//! The addresses that a node listens on, as the command line and the config file write them.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

/// Where a RESP listener listens, and what kind of listener it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Tls(SocketAddr),
    /// A plain TCP listener on which `ROLE` answers sentinel, which some clients insist on.
    Sentinel(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// Reads `HOST:PORT`, `tls:HOST:PORT`, `sentinel:HOST:PORT` or `unix:PATH`. A relative path
    /// starts at `base`.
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

    /// The IP address and port, or `None` for a Unix socket.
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

/// Resolves `HOST:PORT`. If the host has both kinds of address, as `localhost` does, this takes the
/// IPv4 one.
pub fn resolve(text: &str) -> Result<SocketAddr, String> {
    let first = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    first.ok_or("expected HOST:PORT, with a host that resolves".into())
}

/// Whether the address is on loopback, counting an IPv4 address that is mapped into IPv6.
pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
