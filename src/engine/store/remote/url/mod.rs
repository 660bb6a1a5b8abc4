//! Reads a store's URL: `scheme://user:password@host:port,host:port/path?option=value`, as libpq,
//! MySQL's clients, the JDBC drivers, Prisma, SQLAlchemy and Rails write it.
//!
//! No other parser serves. The usual URL crates and MySQL's driver refuse a list of hosts, and
//! PostgreSQL's driver refuses `sslrootcert` and `sslmode=verify-full`.
//!
//! An error never quotes a value from the URL, since any part of a mistyped one may be the password.

mod form;
mod hosts;
mod known;
mod options;
mod search_path;
#[cfg(all(test, feature = "postgres", feature = "mysql", feature = "etcd"))]
mod tests;
mod tls_mode;
mod variables;

use std::fmt;
use std::path::Path;

use form::Form;
pub use form::Scheme;
use known::OptionKey;
use options::{Options, decode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::tls::ClientTls;
use crate::common::endpoint::Endpoint;
use crate::common::secret::{HIDDEN, Secret};
use crate::engine::store::typos;

/// The URL of a shared store, in its parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub scheme: Scheme,
    /// The scheme as it was written, such as `mariadb` for `Scheme::Mysql`, but without `jdbc:`.
    scheme_name: &'static str,
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// Where to connect. One that starts with `/` is a Unix socket, or for PostgreSQL its directory.
    pub hosts: Vec<Endpoint>,
    /// For each of `hosts`, the name that its certificate must have. They differ with `hostaddr`.
    pub host_names: Vec<String>,
    /// The database, or etcd's key prefix. It may be empty.
    pub path: String,
    /// Why etcd's key prefix looks mistyped, so that no new store should be made there.
    pub typo_in_path: Option<&'static str>,
    pub tls: Option<ClientTls>,
    /// Why its mode may verify less than it seems to.
    tls_warning: Option<&'static str>,
    /// MySQL's table of segment marks, if the URL names one. It is safe between backticks.
    pub table: Option<String>,
    pub postgres: PostgresOptions,
}

/// The options that only PostgreSQL has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PostgresOptions {
    /// The schemas to look for the store in, in place of the user's own `search_path`.
    pub search_path: Option<String>,
    /// The rest of libpq's `options`, for the server. They may hold anything.
    pub server_options: Option<Secret>,
    pub application_name: Option<String>,
    /// Whether the login must be bound to the TLS connection, or must not. `None` binds it if it can.
    pub channel_binding: Option<bool>,
}

impl Url {
    /// Reads `text`, or returns `None` if it is not written as a URL. Paths in its options start at
    /// `base`.
    pub fn parse(text: &str, base: &Path) -> Option<Result<Self, String>> {
        let split = Form::split(text)?;
        Some(split.and_then(|(form, rest)| Self::read(form, &rest, base)))
    }

    /// What may not work as its writer thinks, in the URL and in this process's environment.
    pub fn warnings(&self) -> Vec<String> {
        let in_force = variables::InForce {
            user: self.user.as_deref(),
            password: self.password.as_ref().map(Secret::expose),
            port: self.hosts[0].port,
            database: &self.path,
            mode: self.mode(),
        };
        let mut warnings = variables::warnings(self.scheme, in_force);
        if let Some(warning) = self.tls_warning {
            warnings.push(warning.into());
        }
        warnings
    }

    fn mode(&self) -> &'static str {
        self.tls.as_ref().map_or("disable", ClientTls::mode)
    }

    /// The user's name up to its `:`, if it has one. A `:` that was percent-encoded by mistake leaves
    /// the password in that name, so what follows is never shown.
    fn user_before_colon(&self) -> Option<&str> {
        Some(self.user.as_ref()?.split_once(':')?.0)
    }

    /// Cuts a server's error short where it quotes such a name. A server may shorten or escape the
    /// name, so replacing only the name would not do.
    pub fn hide_password(&self, cause: String) -> String {
        let Some(name) = self.user_before_colon() else { return cause };
        let Some((before, _)) = cause.split_once(&format!("{name}:")) else { return cause };
        format!("{before}{name}:{HIDDEN}; if that is a password, write user:password@ without %3A")
    }

    fn read(form: Form, rest: &str, base: &Path) -> Result<Self, String> {
        let (credentials, rest) = split_credentials(form, rest)?;
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = hosts::split(rest);
        let is_etcd = form.scheme == Scheme::Etcd;
        let path_holds_options = typos::holds_options(path);
        if typos::holds_options(user)
            || typos::holds_options(authority)
            || (path_holds_options && !is_etcd)
        {
            return Err(options::MISPLACED.into());
        }
        let listed = hosts::listed(form, authority)?;
        let mut options = Options::parse(form, query)?;
        for (key, what, text) in [
            (OptionKey::User, "the user", user),
            (OptionKey::Password, "the password", password),
            (OptionKey::Database, "the database", path),
        ] {
            if !text.is_empty() {
                options.set(key, what, decode(text)?)?;
            }
        }
        let (hosts, host_names) = hosts::resolve(form, listed, &options)?;
        let postgres = PostgresOptions::read(&mut options)?;
        let text = |key| options.get(key).filter(|text| !text.is_empty()).map(String::from);
        let typo_in_path = if !is_etcd {
            None
        } else if path_holds_options {
            Some("has options in it")
        } else {
            typos::in_name(path)
        };
        let tls = tls_mode::read(form, &options, postgres.channel_binding == Some(true), base)?;
        Ok(Self {
            scheme: form.scheme,
            scheme_name: form.name,
            user: text(OptionKey::User),
            password: text(OptionKey::Password).map(Secret::new),
            hosts,
            host_names,
            path: text(OptionKey::Database).unwrap_or_default(),
            typo_in_path,
            tls_warning: tls_mode::warning(form.scheme, &options, tls.as_ref()),
            tls,
            table: text(OptionKey::Table).map(check_table).transpose()?,
            postgres,
        })
    }
}

impl PostgresOptions {
    fn read(options: &mut Options) -> Result<Self, String> {
        let (paths, rest) =
            search_path::take(options.get(OptionKey::ServerOptions).unwrap_or_default());
        for path in paths {
            options.set(OptionKey::SearchPath, "the search_path", path)?;
        }
        if let Some(path) = options.get(OptionKey::Schema).map(search_path::of_schema) {
            options.set(OptionKey::SearchPath, "the schema", path)?;
        }
        if options.get(OptionKey::SearchPath).is_some_and(typos::holds_options) {
            return Err(options::MISPLACED.into());
        }
        let name = options.get(OptionKey::ApplicationName).filter(|name| !name.is_empty());
        Ok(Self {
            search_path: options.get(OptionKey::SearchPath).map(Into::into),
            server_options: if rest.is_empty() { None } else { Some(Secret::new(rest)) },
            application_name: name.map(Into::into),
            channel_binding: match options.get(OptionKey::ChannelBinding) {
                None | Some("prefer") => None,
                Some("require") => Some(true),
                Some("disable") => Some(false),
                Some(_) => return Err("channel_binding is require, prefer or disable".into()),
            },
        })
    }
}

/// Splits off `user:password@`. The last `@` counts, so that no part of a password is ever taken for
/// a host and logged, unless it clearly lies among the options.
fn split_credentials(form: Form, text: &str) -> Result<(&str, &str), String> {
    let Some((credentials, rest)) = text.rsplit_once('@') else { return Ok(("", text)) };
    if credentials.contains('=')
        && let Some((before, query)) = credentials.split_once('?')
    {
        if !options::starts_with_known(form, query) {
            return Err("percent-encode any ?, = or @ in the password or the options".into());
        }
        return Ok(before.rfind('@').map_or(("", text), |at| (&text[..at], &text[at + 1..])));
    }
    // As in `host:3306/ids;password=p@ss`.
    if typos::sets_password(credentials.split_once('/').unwrap_or_default().1) {
        return Err(options::MISPLACED.into());
    }
    Ok((credentials, rest))
}

/// Refuses a name that could be more than one table's name in SQL, or is one of the store's own.
fn check_table(name: String) -> Result<String, String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$-".contains(&byte));
    if !is_plain || name.len() > 64 {
        Err("table is the name of a table in the URL's database: up to 64 ASCII letters, digits, \
             _, $ and -"
            .into())
    } else if name.to_ascii_lowercase().starts_with("nextid_") {
        Err("table can't start with nextid_, as the store's other tables do".into())
    } else {
        Ok(name)
    }
}

/// Prints what tells one store from another, and how it is secured, but no password.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const IN_SOCKET: &AsciiSet = &CONTROLS.add(b'/').add(b':').add(b',').add(b'%').add(b' ');
        let user = match (&self.user, self.user_before_colon()) {
            (_, Some(name)) => format!("{name}%3A{HIDDEN}@"),
            (Some(user), None) => format!("{user}@"),
            (None, None) => String::new(),
        };
        let host = |at: &Endpoint| {
            if at.is_socket() {
                Endpoint { host: utf8_percent_encode(&at.host, IN_SOCKET).collect(), ..*at }
            } else {
                at.clone()
            }
        };
        let hosts: Vec<_> = self.hosts.iter().map(|at| host(at).to_string()).collect();
        let path = if typos::holds_options(&self.path) { HIDDEN } else { &self.path };
        write!(f, "{}://{user}{}/{path}", self.scheme_name, hosts.join(","))?;
        let usual_mode = if self.scheme == Scheme::Etcd { "disable" } else { "prefer" };
        let options = [
            ("sslmode", Some(self.mode()).filter(|mode| *mode != usual_mode)),
            ("currentSchema", self.postgres.search_path.as_deref()),
            ("table", self.table.as_deref()),
        ];
        let mut separator = '?';
        for (name, value) in options {
            if let Some(value) = value {
                write!(f, "{separator}{name}={value}")?;
                separator = '&';
            }
        }
        Ok(())
    }
}
