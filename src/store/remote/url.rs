//! `scheme://user:password@host:port,host:port/path?sslmode=…`. The usual URL crates refuse a list
//! of hosts, and each driver has its own idea of the options.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::http::uri::Authority;
use percent_encoding::percent_decode_str;

use crate::secret::Secret;
use crate::store::{self, Backend};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scheme {
    #[cfg(feature = "postgres")]
    Postgres,
    #[cfg(feature = "mysql")]
    Mysql,
    #[cfg(feature = "etcd")]
    Etcd,
}

/// With their default ports.
const SCHEMES: &[(&str, Scheme, u16)] = &[
    #[cfg(feature = "postgres")]
    ("postgres", Scheme::Postgres, 5432),
    #[cfg(feature = "postgres")]
    ("postgresql", Scheme::Postgres, 5432),
    #[cfg(feature = "mysql")]
    ("mysql", Scheme::Mysql, 3306),
    #[cfg(feature = "mysql")]
    ("mariadb", Scheme::Mysql, 3306),
    #[cfg(feature = "etcd")]
    ("etcd", Scheme::Etcd, 2379),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    scheme: (&'static str, Scheme),
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub hosts: Vec<Host>,
    /// The database, or etcd's key prefix. It may be empty.
    pub path: String,
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

/// The server's certificate and name are always verified.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// Replaces the usual roots.
    pub root: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Url {
    pub fn parse(scheme: &str, rest: &str, base: &Path) -> Result<Self, String> {
        let &(name, scheme, port) =
            SCHEMES.iter().find(|known| known.0 == scheme).ok_or_else(|| {
                let known: Vec<_> = SCHEMES.iter().map(|known| known.0).collect();
                format!("unknown kind of store; this build knows {}", known.join(", "))
            })?;
        // The last `@` counts, so that no part of a password is ever taken for a host and logged.
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if credentials.contains('?') && credentials.contains('=') {
            return Err("percent-encode any ?, = or @ in the password or the options".into());
        }
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let given = |text: String| (!text.is_empty()).then_some(text);
        Ok(Self {
            scheme: (name, scheme),
            user: given(decode(user)?),
            password: given(decode(password)?).map(Secret::new),
            hosts: hosts
                .split(',')
                .map(|host| Host::parse(host, port))
                .collect::<Result<_, _>>()?,
            path: decode(path)?,
            tls: Tls::parse(query, base)?,
        })
    }

    pub(in crate::store) fn backend(&self, timeout: Duration) -> store::Result<Box<dyn Backend>> {
        Ok(match self.scheme.1 {
            #[cfg(feature = "postgres")]
            Scheme::Postgres => Box::new(store::postgres::Postgres::new(self, timeout)?),
            #[cfg(feature = "mysql")]
            Scheme::Mysql => Box::new(store::mysql::Mysql::new(self, timeout)?),
            #[cfg(feature = "etcd")]
            Scheme::Etcd => Box::new(store::etcd::Etcd::new(self, timeout)?),
        })
    }
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| "a %-escape in the URL is not UTF-8".into())
}

impl Host {
    fn parse(text: &str, default_port: u16) -> Result<Self, String> {
        let authority = text.trim().parse::<Authority>().ok();
        let host = authority.and_then(|authority| {
            let bare = authority.as_str() == authority.host();
            let port = if bare { default_port } else { authority.port_u16()? };
            Some(Self { name: authority.host().trim_matches(['[', ']']).into(), port })
        });
        host.filter(|host| !host.name.is_empty())
            .ok_or("expected host or host:port in the URL, with commas between several".into())
    }
}

impl Tls {
    fn parse(query: &str, base: &Path) -> Result<Option<Self>, String> {
        let (mut on, mut root, mut certificate, mut key) = (None, None, None, None);
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match (&*name, &*value) {
                ("sslmode", "disable") => on = Some(false),
                ("sslmode", "require" | "verify-ca" | "verify-full") => on = Some(true),
                ("sslmode", _) => return Err("sslmode is disable or verify-full".into()),
                ("sslrootcert", path) => root = Some(base.join(path)),
                ("sslcert", path) => certificate = Some(base.join(path)),
                ("sslkey", path) => key = Some(base.join(path)),
                ("target_session_attrs", "read-write" | "primary") => {}
                _ => {
                    return Err(
                        "a URL's options are sslmode, sslrootcert, sslcert and sslkey".into()
                    );
                }
            }
        }
        if certificate.is_some() != key.is_some() {
            return Err("sslcert and sslkey go together".into());
        }
        let tls = Self { root, identity: certificate.zip(key) };
        Ok(on.unwrap_or(tls != Self::default()).then_some(tls))
    }
}

/// Trusts nobody if the URL asks for no TLS, since it is then never used.
#[cfg(any(feature = "postgres", feature = "etcd"))]
impl Url {
    pub fn tls_client(&self) -> store::Result<rustls::ClientConfig> {
        let build = || -> anyhow::Result<_> {
            let mut roots = rustls::RootCertStore::empty();
            match self.tls.as_ref().map(|tls| &tls.root) {
                Some(Some(root)) => roots = crate::pem::roots(root)?,
                Some(None) => {
                    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                }
                None => {}
            }
            let builder = rustls::ClientConfig::builder_with_provider(crate::pem::provider())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots);
            Ok(match self.tls.as_ref().and_then(|tls| tls.identity.as_ref()) {
                Some((chain, key)) => builder.with_client_auth_cert(
                    crate::pem::certificates(chain)?,
                    crate::pem::key(key)?,
                )?,
                None => builder.with_no_client_auth(),
            })
        };
        build().map_err(|error| store::Error::Unusable(format!("{error:#}")))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

/// Without the password.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        let tls = if self.tls.is_some() { "?sslmode=verify-full" } else { "" };
        write!(f, "{}://{user}{}/{}{tls}", self.scheme.0, hosts.join(","), self.path)
    }
}

#[cfg(all(test, feature = "postgres"))]
mod tests {
    use super::*;

    #[test]
    fn reads_hosts_and_hides_the_password() {
        let parse = |rest| Url::parse("postgres", rest, Path::new("/etc"));
        let url = parse("me:p@ss/w%3Ard@a,[::1]:7/ids?sslrootcert=ca.pem").unwrap();
        assert_eq!(url.to_string(), "postgres://me@a:5432,[::1]:7/ids?sslmode=verify-full");
        assert_eq!(url.password.unwrap().expose(), "p@ss/w:rd");
        assert_eq!(url.tls.unwrap().root.unwrap(), Path::new("/etc/ca.pem"));
        for bad in ["me:hunter2", "a/db?password=hunter2", "a/db?password=x@hunter2", "a,/hunter2"]
        {
            assert!(!parse(bad).unwrap_err().contains("hunter2"));
        }
    }
}
