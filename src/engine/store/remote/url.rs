//! Parses a store's URL: `scheme://user:password@host:port,host:port/path?sslmode=…`. The usual URL
//! crates refuse a list of hosts, and each driver has its own idea of the options.

use std::fmt;
use std::path::Path;

use percent_encoding::percent_decode_str;

use super::tls::Tls;
use crate::common::endpoint::Endpoint;
use crate::common::secret::Secret;

/// The kinds of database that this build can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    #[cfg(feature = "postgres")]
    Postgres,
    #[cfg(feature = "mysql")]
    Mysql,
    #[cfg(feature = "etcd")]
    Etcd,
}

/// Each scheme's name in a URL, and its default port.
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

/// The URL of a shared store, in its parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub scheme: Scheme,
    /// The scheme as it was written, such as `mariadb` for `Scheme::Mysql`.
    scheme_name: &'static str,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub hosts: Vec<Endpoint>,
    /// The database, or etcd's key prefix. It may be empty.
    pub path: String,
    pub tls: Option<Tls>,
}

impl Url {
    /// Reads a URL from the parts before and after its `://`. Paths in its options start at `base`.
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
            scheme,
            scheme_name: name,
            user: given(decode(user)?),
            password: given(decode(password)?).map(Secret::new),
            hosts: hosts
                .split(',')
                .map(|host| Endpoint::parse(host, Some(port)))
                .collect::<Option<_>>()
                .ok_or("expected host or host:port in the URL, with commas between several")?,
            path: decode(path)?,
            tls: Tls::parse(query, base)?,
        })
    }
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| "a %-escape in the URL is not UTF-8".into())
}

/// Prints the URL without its password.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        let hosts: Vec<_> = self.hosts.iter().map(Endpoint::to_string).collect();
        let tls = if self.tls.is_some() { "?sslmode=verify-full" } else { "" };
        write!(f, "{}://{user}{}/{}{tls}", self.scheme_name, hosts.join(","), self.path)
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
