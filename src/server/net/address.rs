//! The addresses that a node listens on, as the command line and the config file write them.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

/// Where a listener listens, and what kind of listener it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Tls(SocketAddr),
    /// A plain TCP listener on which `ROLE` and `INFO` say sentinel, which some clients insist on.
    Sentinel(SocketAddr),
    /// The same with TLS.
    SentinelTls(SocketAddr),
    /// A plain TCP listener that answers as a Redis Cluster of one shard.
    Cluster(SocketAddr),
    /// The same with TLS.
    ClusterTls(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// Reads `HOST:PORT` or `tls:HOST:PORT`, either of them after `cluster:` or `sentinel:`, or
    /// `unix:PATH`. A relative path starts at `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self, String> {
        let address = match text.split_once(':') {
            Some(("unix", path)) if !path.is_empty() => Some(Self::Unix(base.join(path))),
            Some(("tls", address)) => resolve(address).map(Self::Tls),
            Some(("sentinel", address)) if address.contains(':') => {
                match address.strip_prefix("tls:") {
                    Some(address) => resolve(address).map(Self::SentinelTls),
                    None => resolve(address).map(Self::Sentinel),
                }
            }
            Some(("cluster", address)) if address.contains(':') => {
                match address.strip_prefix("tls:") {
                    Some(address) => resolve(address).map(Self::ClusterTls),
                    None => resolve(address).map(Self::Cluster),
                }
            }
            _ => resolve(text).map(Self::Tcp),
        };
        let forms = "HOST:PORT, tls:HOST:PORT, cluster:HOST:PORT, cluster:tls:HOST:PORT, \
                     sentinel:HOST:PORT, sentinel:tls:HOST:PORT or unix:PATH";
        address.ok_or_else(|| format!("expected {forms}"))
    }

    /// The IP address and port, or `None` for a Unix socket.
    pub fn socket(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(address)
            | Self::Tls(address)
            | Self::Sentinel(address)
            | Self::SentinelTls(address)
            | Self::Cluster(address)
            | Self::ClusterTls(address) => Some(*address),
            Self::Unix(_) => None,
        }
    }

    /// Whether its clients must use TLS.
    pub fn has_tls(&self) -> bool {
        matches!(self, Self::Tls(_) | Self::SentinelTls(_) | Self::ClusterTls(_))
    }

    /// Whether it is one of the two `sentinel:` kinds.
    pub fn is_sentinel(&self) -> bool {
        matches!(self, Self::Sentinel(_) | Self::SentinelTls(_))
    }

    /// Whether it is one of the two `cluster:` kinds.
    pub fn is_cluster(&self) -> bool {
        matches!(self, Self::Cluster(_) | Self::ClusterTls(_))
    }

    /// For a `sentinel:` address, the port that it sends clients to: that of the first ordinary
    /// address in `all` that uses TLS if this one does.
    pub fn master_port(&self, all: &[Self]) -> Option<u16> {
        all.iter().find_map(|other| match (self, other) {
            (Self::Sentinel(_), Self::Tcp(at)) | (Self::SentinelTls(_), Self::Tls(at)) => {
                Some(at.port())
            }
            _ => None,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Tls(address) => write!(f, "tls:{address}"),
            Self::Sentinel(address) => write!(f, "sentinel:{address}"),
            Self::SentinelTls(address) => write!(f, "sentinel:tls:{address}"),
            Self::Cluster(address) => write!(f, "cluster:{address}"),
            Self::ClusterTls(address) => write!(f, "cluster:tls:{address}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// Resolves `HOST:PORT`. If the host has both kinds of address, as `localhost` does, this takes the
/// IPv4 one.
fn resolve(text: &str) -> Option<SocketAddr> {
    text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)
}

/// Whether the address is on loopback, counting an IPv4 address that is mapped into IPv6.
pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
