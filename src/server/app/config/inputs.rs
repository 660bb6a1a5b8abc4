//! What the settings are read from: the flags, the environment and the parsed file.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::file::File;
use super::text::ConfigText;
use crate::common::secret::Secret;
use crate::engine::DEFAULT_STORE;

/// The variables that nextid reads, besides those that the file names.
const VARIABLES: [&str; 7] = [
    "NEXTID_CONFIG",
    "NEXTID_LISTEN",
    "NEXTID_HTTP",
    "NEXTID_STORE",
    "NEXTID_THREADS",
    "NEXTID_PASSWORD",
    "NEXTID_WORKER",
];

/// The environment's variables by name. Any of them may hold a secret.
pub type Environment = BTreeMap<String, Secret>;

/// What the flags, or their variables, say.
#[derive(Clone, Default)]
pub struct Overrides {
    pub config: Option<PathBuf>,
    pub listen: Vec<String>,
    pub http: Option<String>,
    pub store: Option<Secret>,
    pub threads: Option<NonZeroUsize>,
    /// The store that an offline command names. It stands in for the url of `[store]` only where
    /// the file gives none.
    pub fallback_store: Option<Secret>,
    /// Whether the listeners will be opened, or are being checked for that.
    pub is_for_serving: bool,
}

/// What each part of the loading reads from.
pub struct Inputs<'a> {
    pub file: &'a File,
    pub text: &'a ConfigText,
    pub overrides: &'a Overrides,
    pub environment: &'a Environment,
    pub now_ms: u64,
}

/// Reads the process's environment, leaving out what is not UTF-8.
pub fn environment() -> Environment {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, Secret::new(value.into_string().ok()?)))
    };
    std::env::vars_os().filter_map(text).collect()
}

impl Inputs<'_> {
    /// The password of the user `default`, if `NEXTID_PASSWORD` gives one.
    pub fn default_password(&self) -> Option<&Secret> {
        self.environment.get("NEXTID_PASSWORD")
    }

    /// The location that a flag gives for `[store]`. An offline command's flag doesn't count if it
    /// is the name of a store in the file.
    pub fn store_flag(&self) -> Option<&Secret> {
        if let Some(store) = &self.overrides.store {
            return Some(store);
        }
        let fallback = self.overrides.fallback_store.as_ref()?;
        let text = fallback.expose();
        let names_a_store = text == DEFAULT_STORE || self.file.stores.contains_key(text);
        if names_a_store || self.file.store.url.is_some() { None } else { Some(fallback) }
    }

    /// Whether a flag or the file gives `[store]` a location. If not, it is in the default directory.
    pub fn has_explicit_store(&self) -> bool {
        self.store_flag().is_some() || self.file.store.url.is_some()
    }

    /// Reads a secret that may be given in place, in a file or in a variable, but in only one way.
    ///
    /// No error quotes the file's or the variable's name, which may be the secret under the wrong key.
    pub fn secret(
        &self,
        inline: Option<&Secret>,
        file: Option<&PathBuf>,
        variable: Option<&String>,
    ) -> Result<Option<Secret>, String> {
        let secret = match (inline, file, variable) {
            (None, None, None) => return Ok(None),
            (Some(secret), None, None) => secret.clone(),
            (None, Some(file), None) => {
                let base = &self.text.base;
                let text = std::fs::read_to_string(base.join(file)).map_err(|error| {
                    format!("can't read the file with the secret, from {}: {error}", base.display())
                })?;
                // Editors may add a byte order mark and a last line break.
                Secret::new(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']))
            }
            (None, None, Some(name)) => self
                .environment
                .get(name)
                .cloned()
                .ok_or("the variable with the secret is not set")?,
            _ => return Err("give the secret in one way only".into()),
        };
        if secret.expose().is_empty() {
            Err("the secret is empty".into())
        } else {
            Ok(Some(secret))
        }
    }

    /// A warning for each `NEXTID_` variable that nothing reads, which is probably a typo.
    pub fn unknown_variables(&self) -> Vec<String> {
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
