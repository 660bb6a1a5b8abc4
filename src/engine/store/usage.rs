//! How full a store is: its members against their limit, and its size against its server's quota.

use parking_lot::Mutex;

use super::backend::Quota;
use crate::common::counter::Counter;

/// The store as it was last measured, and the members that this process has made since. Those of other nodes show
/// only in the next measurement.
#[derive(Default)]
pub struct Usage {
    /// The members that this process has made in all.
    pub(super) made: Counter,
    measured: Mutex<Option<Measured>>,
}

/// What a back end has said.
#[derive(Clone, Copy, Default)]
pub(super) struct Measured {
    pub members: u64,
    /// [`Usage::made`] just before the members were counted.
    pub made: u64,
    pub quota: Option<Quota>,
}

impl Usage {
    /// About how many members the store has.
    pub fn members(&self) -> u64 {
        let Measured { members, made, .. } = self.measured().unwrap_or_default();
        members + (self.made.get() - made)
    }

    /// The server's quota, if it has one and has said so.
    pub fn quota(&self) -> Option<Quota> {
        self.measured()?.quota
    }

    /// Whether the store has been measured at all.
    pub fn is_known(&self) -> bool {
        self.measured().is_some()
    }

    /// The last measurement.
    pub(super) fn measured(&self) -> Option<Measured> {
        *self.measured.lock()
    }

    /// Replaces it.
    pub(super) fn note(&self, measured: Measured) {
        *self.measured.lock() = Some(measured);
    }
}
