//! The settings of one store.

use std::time::Duration;

use super::{Location, host_name};
use crate::engine::stripe::Stripe;

/// What the main store is called in messages, in metrics and on the command line.
pub const DEFAULT_STORE: &str = "default";

/// The default for [`StoreSettings::timeout`], long enough for a busy disk or an election.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);

pub const DEFAULT_CACHE: usize = 512 << 20;

pub const DEFAULT_MAX_MEMBERS: u64 = 100_000_000;

/// Refuses a size of [`StoreSettings::cache`] that was surely meant in another unit.
pub fn check_cache(bytes: u64) -> Result<usize, String> {
    if bytes < 1 << 20 {
        return Err(format!("cache of {bytes} bytes is too small; give at least 1 MiB"));
    }
    Ok(bytes.try_into().unwrap_or(usize::MAX))
}

/// Where one store is, and on what terms this process uses it.
#[derive(Clone, Debug)]
pub struct StoreSettings {
    pub name: String,
    pub location: Location,
    /// How error messages refer to the source of these settings, such as "the caller".
    pub origin: &'static str,
    /// How the roster names this process.
    pub address: String,
    /// Whether an empty store may be initialised.
    pub create: bool,
    /// Whether an empty store may be initialised even though the real one could be elsewhere, such
    /// as on a host that doesn't answer. Only `nextid init` sets this.
    pub create_anyway: bool,
    /// Whether the store must stay exactly as it is. A sled store is then read from a copy, and a
    /// shared one may be read from a host that takes no writes.
    pub only_reads: bool,
    /// The id that the store's header must have. Any other store is refused.
    pub id: Option<String>,
    /// The stripe that the store must have. `None` accepts the one that it has recorded.
    pub stripe: Option<Stripe>,
    /// How long an ordinary call may take before the store counts as down.
    pub timeout: Duration,
    /// How many IDs tags skip at a failover. `None` keeps what the store has recorded.
    pub failover_skip: Option<u64>,
    /// Whether replication is synchronous, so that a roll call needs no answer from absent nodes.
    pub trust_failover: bool,
    /// The most memory for the marks of members and strict tags, in bytes. Only sled keeps any.
    pub cache: usize,
    /// No request makes a member once the store has about this many. A migration and a roll call still do.
    pub max_members: u64,
}

impl StoreSettings {
    /// Settings with the default for all but the name and the location.
    pub fn new(name: impl Into<String>, location: Location) -> Self {
        Self {
            name: name.into(),
            location,
            origin: "the caller",
            address: format!("process {} on {}", std::process::id(), host_name()),
            create: true,
            create_anyway: false,
            only_reads: false,
            id: None,
            stripe: None,
            timeout: DEFAULT_TIMEOUT,
            failover_skip: None,
            trust_failover: false,
            cache: DEFAULT_CACHE,
            max_members: DEFAULT_MAX_MEMBERS,
        }
    }

    /// Whether other processes can write to the store, as they can to any but sled.
    pub fn is_shared(&self) -> bool {
        self.location.directory().is_none()
    }

    /// Whether an empty store may be created. Never if `id` is set, since that store exists
    /// already.
    pub(super) fn may_create(&self) -> bool {
        self.create && self.id.is_none()
    }

    /// How long a call may wait in line.
    pub(super) fn queue_timeout(&self) -> Duration {
        self.timeout * 2
    }
}
