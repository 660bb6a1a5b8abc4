//! Turns flags, variables and the file, which win in that order, into each module's own settings.

mod access;
mod effective;
mod file;
mod source;
mod stores;
mod tags;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
pub use effective::need_restart;
use file::File;
use source::Source;

use crate::common::pattern::Pattern;
use crate::common::secret::Secret;
use crate::engine::{EngineSettings, StoreSettings};
use crate::server::app::logging::Log;
use crate::server::http;
use crate::server::net::{self, Address};
use crate::server::service::auth::Users;
use crate::server::service::{Limits, Sentinel};

const DEFAULT_LISTEN: &str = "127.0.0.1:6390";
const MAX_THREADS: usize = 1024;

const VARIABLES: [&str; 7] = [
    "NEXTID_CONFIG",
    "NEXTID_LISTEN",
    "NEXTID_HTTP",
    "NEXTID_STORE",
    "NEXTID_THREADS",
    "NEXTID_PASSWORD",
    "NEXTID_WORKER",
];

pub type Environment = BTreeMap<String, Secret>;

/// What the flags, or their variables, say.
#[derive(Clone, Default)]
pub struct Overrides {
    pub config: Option<PathBuf>,
    pub listen: Vec<String>,
    pub http: Option<String>,
    pub store: Option<Secret>,
    pub threads: Option<NonZeroUsize>,
    /// Like `store`, but only where the file gives no url.
    pub fallback_store: Option<Secret>,
}

pub struct Config {
    pub listen: Vec<Address>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub http: Option<http::HttpSettings>,
    pub threads: usize,
    pub shutdown_delay: Duration,
    pub shutdown_timeout: Duration,
    pub limits: Limits,
    pub log: Log,
    pub sentinel: Sentinel,
    /// The first is `[store]`.
    pub stores: Vec<(StoreSettings, Vec<Pattern>)>,
    pub tags: EngineSettings,
    pub users: Users,
    pub warnings: Vec<String>,
    /// All of it as TOML, without the secrets.
    pub effective: toml::Table,
}

/// What each part of the loading reads from.
struct Inputs<'a> {
    file: &'a File,
    source: &'a Source,
    overrides: &'a Overrides,
    environment: &'a Environment,
    now_ms: u64,
}

pub fn environment() -> Environment {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, Secret::new(value.into_string().ok()?)))
    };
    std::env::vars_os().filter_map(text).collect()
}

impl Config {
    /// `now_ms` is what epochs are checked against.
    pub fn load(overrides: &Overrides, environment: &Environment, now_ms: u64) -> Result<Self> {
        let source = overrides.config.as_deref().map(Source::read).transpose()?.unwrap_or_default();
        let file = source.parse()?;
        let inputs = Inputs { file: &file, source: &source, overrides, environment, now_ms };
        let stores = inputs.stores()?;
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let mut config = Self {
            listen: inputs.listen()?,
            tls: inputs.tls()?,
            http: inputs.http()?,
            threads: overrides
                .threads
                .or(file.server.threads)
                .map_or_else(cores, NonZeroUsize::get),
            shutdown_delay: file.server.shutdown_delay,
            shutdown_timeout: file.server.shutdown_timeout,
            limits: file.limits.clone(),
            log: file.log,
            sentinel: file.sentinel.clone(),
            tags: inputs.tags(&stores)?,
            stores,
            users: inputs.users()?,
            warnings: inputs.unknown_variables(),
            effective: toml::Table::new(),
        };
        config.check(inputs.store_flag().is_some() || file.store.url.is_some())?;
        config.warnings.extend(inputs.private_store_warning(&config.stores));
        config.warnings.extend(inputs.lifetime_warnings(&config.tags.declared));
        config.effective = effective::table(&config, &inputs)?;
        Ok(config)
    }

    fn check(&self, explicit_store: bool) -> Result<()> {
        ensure!(self.threads <= MAX_THREADS, "threads: there can be at most {MAX_THREADS}");
        let has = |kind: fn(&Address) -> bool| self.listen.iter().any(kind);
        if has(|address| matches!(address, Address::Tls(_))) && self.tls.is_none() {
            bail!("a tls: address needs a [tls] section with cert_file and key_file");
        }
        if has(|address| matches!(address, Address::Sentinel(_)))
            && !has(|address| matches!(address, Address::Tcp(_)))
        {
            bail!("a sentinel: address needs a plain HOST:PORT to send clients to");
        }
        let mut sockets = self
            .listen
            .iter()
            .filter_map(Address::socket)
            .chain(self.http.iter().map(|http| http.address));
        match sockets.find(|address| !net::is_loopback(*address)) {
            Some(address) if !explicit_store => Err(anyhow!(
                "listening on {address} needs an explicit store: give --store, NEXTID_STORE or \
                 store.url, on storage that outlives this machine or container"
            )),
            _ => Ok(()),
        }
    }
}

impl Inputs<'_> {
    fn listen(&self) -> Result<Vec<Address>> {
        let flag = |text: &str| {
            Address::parse(text, Path::new("")).map_err(|cause| anyhow!("--listen {text}: {cause}"))
        };
        let mistake = |at, cause| self.source.mistake(at, "server.listen", cause);
        match &self.file.server.listen {
            _ if !self.overrides.listen.is_empty() => {
                self.overrides.listen.iter().map(|text| flag(text)).collect()
            }
            None => Ok(vec![flag(DEFAULT_LISTEN)?]),
            Some(list) if list.get_ref().is_empty() => {
                Err(mistake(list.span(), "give at least one address".into()))
            }
            Some(list) => (list.get_ref().iter())
                .map(|text| {
                    Address::parse(text.get_ref(), &self.source.base)
                        .map_err(|cause| mistake(text.span(), cause))
                })
                .collect(),
        }
    }

    fn tls(&self) -> Result<Option<Arc<rustls::ServerConfig>>> {
        let Some(tls) = &self.file.tls else { return Ok(None) };
        let loaded = tls.get_ref().load(&self.source.base);
        loaded
            .map(Some)
            .map_err(|cause| self.source.mistake(tls.span(), "tls", format!("{cause:#}")))
    }

    fn http(&self) -> Result<Option<http::HttpSettings>> {
        let address: SocketAddr = match (&self.overrides.http, &self.file.server.http) {
            (Some(text), _) => {
                net::resolve(text).map_err(|cause| anyhow!("--http {text}: {cause}"))?
            }
            (None, Some(text)) => net::resolve(text.get_ref())
                .map_err(|cause| self.source.mistake(text.span(), "server.http", cause))?,
            (None, None) => return Ok(None),
        };
        let snowflake_tag = self.file.leaf.snowflake_tag.as_ref().map(|tag| tag.get_ref().clone());
        Ok(Some(http::HttpSettings {
            address,
            snowflake_tag,
            metrics_tags: self.file.server.metrics_tags,
        }))
    }

    fn unknown_variables(&self) -> Vec<String> {
        let File { users, keys, store, stores, .. } = self.file;
        let named = (users.values().map(|user| &user.password_env))
            .chain(keys.values().map(|key| &key.secret_env))
            .chain(stores.values().chain([store]).map(|store| &store.password_env));
        let known: Vec<&str> = named.flatten().map(String::as_str).chain(VARIABLES).collect();
        // Kubernetes sets these for a service called nextid.
        let injected =
            |name: &str| name.starts_with("NEXTID_PORT") || name.starts_with("NEXTID_SERVICE_");
        let names = self.environment.keys().map(String::as_str);
        let unknown = names
            .filter(|name| name.starts_with("NEXTID_") && !known.contains(name) && !injected(name));
        unknown.map(|name| format!("the variable {name:?} means nothing to nextid")).collect()
    }
}
