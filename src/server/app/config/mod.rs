//! Turns flags, variables and the file, which win in that order, into each module's own settings.

mod access;
mod effective;
mod file;
mod inputs;
mod listeners;
mod stores;
mod tags;
#[cfg(test)]
mod tests;
mod text;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
pub use effective::need_restart;
use inputs::Inputs;
pub use inputs::{Environment, Overrides, environment};
use stores::RoutedStore;
use text::ConfigText;

use crate::common::secret::Secret;
use crate::engine::{EngineSettings, Location, StoreSettings};
use crate::server::app::logging::Log;
use crate::server::http;
use crate::server::net::{self, Address};
use crate::server::service::auth::Users;
use crate::server::service::{Limits, Sentinel};

const MAX_THREADS: usize = 1024;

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
    pub stores: Vec<RoutedStore>,
    pub tags: EngineSettings,
    pub users: Users,
    pub warnings: Vec<String>,
    /// All of it as TOML, without the secrets.
    pub effective: toml::Table,
}

impl Config {
    /// `now_ms` is what epochs are checked against.
    pub fn load(overrides: &Overrides, environment: &Environment, now_ms: u64) -> Result<Self> {
        let text =
            overrides.config.as_deref().map(ConfigText::read).transpose()?.unwrap_or_default();
        let file = text.parse()?;
        let inputs = Inputs { file: &file, text: &text, overrides, environment, now_ms };
        let stores = stores::stores(&inputs)?;
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let mut config = Self {
            listen: listeners::listen(&inputs)?,
            tls: listeners::tls(&inputs)?,
            http: listeners::http(&inputs)?,
            threads: overrides
                .threads
                .or(file.server.threads)
                .map_or_else(cores, NonZeroUsize::get),
            shutdown_delay: file.server.shutdown_delay,
            shutdown_timeout: file.server.shutdown_timeout,
            limits: file.limits.clone(),
            log: file.log,
            sentinel: file.sentinel.clone(),
            tags: tags::engine_settings(&inputs, &stores)?,
            stores,
            users: access::users(&inputs)?,
            warnings: inputs.unknown_variables(),
            effective: toml::Table::new(),
        };
        config.check(inputs.store_flag().is_some() || file.store.url.is_some())?;
        config.warnings.extend(stores::private_store_warning(&inputs, &config.stores));
        config.warnings.extend(tags::lifetime_warnings(&inputs, &config.tags.declared));
        let Self { listen, http, threads, stores, tags, .. } = &config;
        config.effective =
            effective::table(&inputs, listen, http.as_ref(), *threads, stores, tags)?;
        Ok(config)
    }

    /// A store by its name in the file, or by its directory or URL. One that the file has gets the
    /// file's settings, and its password.
    pub fn find_store(&self, text: &Secret) -> Result<StoreSettings> {
        let mut known = self.stores.iter().map(|(settings, _)| settings);
        if let Some(named) = known.clone().find(|store| store.name == text.expose()) {
            return Ok(named.clone());
        }
        let location =
            Location::parse(text.expose(), Path::new("")).map_err(|cause| anyhow!(cause))?;
        let unlisted = StoreSettings::new(location.to_string(), location.clone());
        Ok(known.find(|store| store.location.is_same_store(&location)).cloned().unwrap_or(unlisted))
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
