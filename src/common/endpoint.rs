//! A host, by name or by address, with a port.

use std::fmt;

use hyper::http::uri::Authority;
use serde::{Deserialize, Serialize};

/// A host and a port, written as `example.com:80` or `[::1]:80`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// Reads `host:port`, or a host alone if there is a `default_port`. An IPv6 address is in
    /// brackets.
    pub fn parse(text: &str, default_port: Option<u16>) -> Option<Self> {
        let authority: Authority = text.trim().parse().ok()?;
        let bare = authority.as_str() == authority.host();
        let port = if bare { default_port } else { authority.port_u16() }?;
        let host = authority.host().trim_matches(['[', ']']);
        if host.is_empty() { None } else { Some(Self { host: host.into(), port }) }
    }

    /// Whether the host is the path of a Unix socket, as a store's URL may give.
    #[cfg(feature = "remote")]
    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }
}

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text, None).ok_or("expected HOST:PORT")
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
