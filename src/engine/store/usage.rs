//! How full a store is: its members against their limit, and its size against its server's quota.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::backend::{Backend, Quota};
use crate::common::statistic::Statistic;

/// The store as it was last measured, and the members that this process has made since. Those of other nodes show
/// only in the next measurement.
#[derive(Default)]
pub struct StoreUsage {
    /// The members that this process has made in all.
    pub(super) made: Statistic,
    measured: Mutex<Option<Measured>>,
}

/// What a back end has said.
#[derive(Clone, Copy, Default)]
struct Measured {
    members: u64,
    /// [`StoreUsage::made`] just before the members were counted.
    made: u64,
    quota: Option<Quota>,
}

impl StoreUsage {
    /// About how many members the store has.
    pub fn members(&self) -> u64 {
        let Measured { members, made, .. } = self.measured().unwrap_or_default();
        members + (self.made.get() - made)
    }

    /// The server's quota, if it has one and has said so.
    pub fn quota(&self) -> Option<Quota> {
        self.measured()?.quota
    }

    pub fn is_known(&self) -> bool {
        self.measured().is_some()
    }

    /// Asks the back end, and gives it `limit` for each figure. One that it doesn't give in time stays as it was.
    /// That is no fault of the store, which can do without.
    pub(super) async fn measure(&self, backend: &dyn Backend, has_families: bool, limit: Duration) {
        let mut measured = self.measured().unwrap_or_default();
        let made = self.made.get();
        if has_families && let Ok(Ok(members)) = timeout(limit, backend.count_members()).await {
            measured = Measured { members, made, ..measured };
        }
        if let Ok(Ok(quota)) = timeout(limit, backend.quota()).await {
            measured.quota = quota;
        }
        *self.measured.lock() = Some(measured);
    }

    fn measured(&self) -> Option<Measured> {
        *self.measured.lock()
    }
}
