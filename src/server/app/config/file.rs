//! The config file's shape and defaults. conf/nextid.toml explains each setting.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, Serialize};
use toml::Spanned;

use crate::common::pattern::Pattern;
use crate::common::secret::Secret;
use crate::engine::{DEFAULT_CACHE, DEFAULT_TIMEOUT, Stripe, WorkerPin, as_text};
use crate::server::app::logging::Log;
use crate::server::http::HostName;
use crate::server::net::Tls;
use crate::server::service::Limits;
use crate::server::service::auth::Role;
use crate::server::service::sentinel::Sentinel;

/// What the engine's messages call the file.
pub const ORIGIN: &str = "the config file";

/// Values by name. Each name keeps its position in the file, for messages and for ordering.
pub type Named<T> = BTreeMap<Spanned<String>, T>;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub server: ServerSection,
    pub tls: Option<Spanned<Tls>>,
    pub limits: Limits,
    pub log: Log,
    pub sentinel: Sentinel,
    pub store: StoreSection,
    pub stores: Named<StoreSection>,
    pub node: WorkerPin,
    pub leaf: LeafSection,
    pub tags: Named<Named<toml::Value>>,
    pub users: Named<UserSection>,
    pub keys: Named<KeySection>,
}

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSection {
    pub listen: Option<Spanned<Vec<Spanned<String>>>>,
    pub http: Option<Spanned<String>>,
    pub http_hosts: Vec<HostName>,
    pub threads: Option<NonZeroUsize>,
    pub auto_create: Option<Vec<Pattern>>,
    #[serde(with = "as_text")]
    pub shutdown_delay: Duration,
    #[serde(with = "as_text")]
    pub shutdown_timeout: Duration,
    pub metrics_tags: usize,
}

impl Default for ServerSection {
    fn default() -> Self {
        Self {
            listen: None,
            http: None,
            http_hosts: Vec::new(),
            threads: None,
            auto_create: None,
            shutdown_delay: Duration::ZERO,
            shutdown_timeout: Duration::from_secs(10),
            metrics_tags: 200,
        }
    }
}

/// The `[store]` section, or a `[stores.NAME]` section.
#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSection {
    pub url: Option<Spanned<Secret>>,
    pub password_file: Option<PathBuf>,
    pub password_env: Option<String>,
    pub id: Option<String>,
    pub create: Option<bool>,
    pub stripe: Option<Stripe>,
    pub failover_skip: Option<u64>,
    pub trust_failover: bool,
    #[serde(with = "as_text")]
    pub timeout: Duration,
    #[serde(deserialize_with = "size")]
    pub cache: ByteSize,
    pub tags: Vec<Pattern>,
}

impl Default for StoreSection {
    fn default() -> Self {
        Self {
            url: None,
            password_file: None,
            password_env: None,
            id: None,
            create: None,
            stripe: None,
            failover_skip: None,
            trust_failover: false,
            timeout: DEFAULT_TIMEOUT,
            cache: ByteSize::b(DEFAULT_CACHE as u64),
            tags: Vec::new(),
        }
    }
}

/// Reads a size. The crate's own error doesn't say what one looks like.
fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ByteSize, D::Error> {
    ByteSize::deserialize(deserializer)
        .map_err(|_| serde::de::Error::custom("expected a size, such as \"512 MiB\""))
}

#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct LeafSection {
    pub snowflake_tag: Option<Spanned<String>>,
}

/// A `[users.NAME]` section.
#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserSection {
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
    pub password_env: Option<String>,
    pub nopass: bool,
    pub role: Role,
    pub tags: Vec<Pattern>,
}

impl Default for UserSection {
    fn default() -> Self {
        Self {
            password: None,
            password_file: None,
            password_env: None,
            nopass: false,
            role: Role::default(),
            tags: vec![Pattern::any()],
        }
    }
}

/// A `[keys.NAME]` section.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct KeySection {
    pub secret: Option<Secret>,
    pub secret_file: Option<PathBuf>,
    pub secret_env: Option<String>,
}
