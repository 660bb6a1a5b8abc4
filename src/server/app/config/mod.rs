//! Turns flags, variables and the file, which win in that order, into each module's own settings.
//!
//! To add a setting of the server:
//!
//! 1. Add a field with a default to its section's struct in `file.rs`, and carry the value to its
//!    user through [`Config`]. Some structs are defined where they are used, and need only the field
//!    and its default: `[limits]` in `service/limits.rs`, `[sentinel]` in `service/sentinel.rs`, `[tls]`
//!    in `net/tls.rs`, `[log]` in `app/logging.rs`, and `[node]` as the engine's `WorkerPin`.
//! 2. For a flag, add it to `../cli.rs` and to [`Overrides`]; for a variable, to `VARIABLES` in
//!    `inputs.rs`. Put the value that wins in the table of `effective.rs`. Describe it in
//!    docs/settings.md, which no test checks for this.
//! 3. For a new section, apply it in `reload` in `../serve.rs`, or list it in [`need_restart`].
//!    Add it to the sections that `tests.rs` goes through.
//! 4. Explain the setting, with its default, in conf/nextid.toml. In `tests.rs`,
//!    `the_sample_shows_every_key_and_no_other` and `the_sample_holds_the_defaults` fail until that
//!    file agrees with the code.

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
use crate::server::net::{Address, TlsConfigs};
use crate::server::service::Limits;
use crate::server::service::auth::Users;
use crate::server::service::sentinel::Sentinel;

const MAX_THREADS: usize = 1024;

/// All settings of the program, checked and ready for the modules that use them.
pub struct Config {
    pub listen: Vec<Address>,
    pub tls: Option<Arc<TlsConfigs>>,
    pub http: Option<http::HttpSettings>,
    pub threads: usize,
    pub shutdown_delay: Duration,
    pub shutdown_timeout: Duration,
    pub limits: Limits,
    pub log: Log,
    pub sentinel: Sentinel,
    /// The stores, in the file's order after `[store]`, which is always the first.
    pub stores: Vec<RoutedStore>,
    pub engine: EngineSettings,
    pub users: Users,
    /// What an operator should know, though it doesn't stop the server.
    pub warnings: Vec<String>,
    /// All settings as TOML, without the secrets.
    pub effective: toml::Table,
}

impl Config {
    /// Reads and checks the config file, if there is one, and the files that it points to. `now_ms`
    /// is what epochs are checked against.
    pub fn load(overrides: &Overrides, environment: &Environment, now_ms: u64) -> Result<Self> {
        let text = match &overrides.config {
            Some(path) => ConfigText::read(path)?,
            None => ConfigText::default(),
        };
        let file = text.parse()?;
        let inputs = Inputs { file: &file, text: &text, overrides, environment, now_ms };
        let listen = listeners::listen(&inputs)?;
        let http = listeners::http(&inputs)?;
        let public = listeners::beyond_loopback(&listen, http.as_ref());
        if let Some(address) = public
            && !inputs.has_explicit_store()
        {
            bail!(
                "listening on {address} needs an explicit store: give --store, NEXTID_STORE or \
                 store.url, on storage that outlives this machine or container"
            );
        }
        // For a node that others depend on, a missing store is more likely lost than new.
        let may_create = public.is_none() || !overrides.is_for_serving;
        let stores = stores::stores(&inputs, may_create)?;
        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let mut config = Self {
            listen,
            tls: listeners::tls(&inputs)?,
            http,
            threads: overrides
                .threads
                .or(file.server.threads)
                .map_or_else(cores, NonZeroUsize::get),
            shutdown_delay: file.server.shutdown_delay,
            shutdown_timeout: file.server.shutdown_timeout,
            limits: file.limits.clone(),
            log: file.log,
            sentinel: file.sentinel.clone(),
            engine: tags::engine_settings(&inputs, &stores)?,
            stores,
            users: access::users(&inputs)?,
            warnings: inputs.unknown_variables(),
            effective: toml::Table::new(),
        };
        config.check()?;
        config.warnings.extend(stores::private_store_warning(&inputs, &config.stores));
        config.warnings.extend(config.stores.iter().flat_map(|(it, _)| it.location.warnings()));
        config.warnings.extend(tags::tag_warnings(&inputs, &config.engine.declared));
        let Self { listen, http, threads, stores, engine, .. } = &config;
        config.effective =
            effective::table(&inputs, listen, http.as_ref(), *threads, stores, engine)?;
        Ok(config)
    }

    /// Finds a store by its name in the file, or by its directory or URL. One that the file has
    /// gets the file's settings and password; any other gets the defaults.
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

    /// Checks the settings against each other.
    fn check(&self) -> Result<()> {
        ensure!(self.threads <= MAX_THREADS, "threads: there can be at most {MAX_THREADS}");
        self.sentinel.check().map_err(|cause| anyhow!("sentinel: {cause}"))?;
        let needs_tls = self.listen.iter().any(Address::has_tls)
            || self.http.as_ref().is_some_and(|http| http.tls);
        if needs_tls && self.tls.is_none() {
            bail!("a tls: address needs a [tls] section with cert_file and key_file");
        }
        for sentinel in self.listen.iter().filter(|address| address.is_sentinel()) {
            let kind = if sentinel.has_tls() { "tls:HOST:PORT" } else { "plain HOST:PORT" };
            let is_served = sentinel.master_port(&self.listen).is_some();
            ensure!(is_served, "a sentinel: address needs a {kind} to send clients to");
        }
        Ok(())
    }
}
