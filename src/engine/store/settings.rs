//! What the config file says of one store.

use std::time::Duration;

use super::Location;
use crate::engine::stripe::Stripe;

/// It covers a busy disk and an election.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct StoreSettings {
    pub name: String,
    pub location: Location,
    /// What messages call whoever gave these settings.
    pub origin: &'static str,
    /// Whether an empty store may be initialised.
    pub create: bool,
    /// Whether it may be even while the real store could be elsewhere. Only `nextid init` says so.
    pub create_despite_doubt: bool,
    /// Any store with another id is refused.
    pub id: Option<String>,
    /// `None` accepts the stripe that the store has recorded.
    pub stripe: Option<Stripe>,
    pub timeout: Duration,
    /// `None` keeps what the store has recorded.
    pub failover_skip: Option<u64>,
}

impl StoreSettings {
    /// The defaults of the config file.
    pub fn new(name: impl Into<String>, location: Location) -> Self {
        Self {
            name: name.into(),
            location,
            origin: "the caller",
            create: true,
            create_despite_doubt: false,
            id: None,
            stripe: None,
            timeout: DEFAULT_TIMEOUT,
            failover_skip: None,
        }
    }

    /// Whether other processes can write to the store, as they can to any but sled.
    pub(super) fn is_shared(&self) -> bool {
        self.location.directory().is_none()
    }

    /// A store that has an id exists already.
    pub(super) fn may_create(&self) -> bool {
        self.create && self.id.is_none()
    }

    /// How long a call may wait in line.
    pub(super) fn patience(&self) -> Duration {
        self.timeout * 2
    }
}
