//! Says when a store is filling up, and keeps its figures fresh.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use tokio::time::sleep;
use tracing::warn;

use super::tag_report::NEAR_SHARE;
use crate::engine::catalog::Catalog;
use crate::engine::store::{Quota, Store};

const MEASURE_EVERY: Duration = Duration::from_secs(10);
/// The wait for a store that was down at the start.
const RETRY: Duration = Duration::from_secs(1);

/// A store that has used this share of a limit is about to stop.
const NEARLY_FULL: f64 = 0.9;

/// How full one store is.
#[derive(Clone, Copy, Debug)]
pub struct UsageReport {
    /// If not, the store has yet to be measured, and seems empty.
    pub is_known: bool,
    pub members: u64,
    pub max_members: u64,
    quota: Option<Quota>,
}

impl UsageReport {
    /// The store's figures at this moment. It asks no store.
    pub fn of(store: &Store) -> Self {
        let usage = store.usage();
        Self {
            is_known: usage.is_known(),
            members: usage.members(),
            max_members: store.settings().max_members,
            quota: usage.quota(),
        }
    }

    /// The share of its limit on members that is used. It can pass 1.
    pub fn share_of_members(&self) -> f64 {
        self.members as f64 / self.max_members.max(1) as f64
    }

    /// The share of its server's quota that is used, or 0 without one.
    pub fn share_of_quota(&self) -> f64 {
        self.quota.map_or(0.0, |quota| quota.used_bytes as f64 / quota.most_bytes as f64)
    }

    /// Whether it is about to reach its server's quota, or has.
    pub fn is_nearly_at_quota(&self) -> bool {
        self.share_of_quota() >= NEARLY_FULL
    }

    /// A warning if it is near its limit on members, or there.
    pub fn member_warning(&self) -> Option<String> {
        let Self { members, max_members, .. } = *self;
        if members >= max_members {
            Some(format!("has reached its limit of {max_members} members, and takes no new ones"))
        } else if self.share_of_members() >= NEAR_SHARE {
            Some(format!("has about {members} members, and takes no more than {max_members}"))
        } else {
            None
        }
    }

    /// A warning if it is near its server's quota, or there.
    pub fn quota_warning(&self) -> Option<String> {
        let quota = self.quota?;
        if self.share_of_quota() < NEAR_SHARE {
            return None;
        }
        Some(format!(
            "has used {:.0}% of its server's quota of {}, at which no tag can reserve",
            (self.share_of_quota() * 100.0).floor(),
            ByteSize::b(quota.most_bytes)
        ))
    }

    /// How many thresholds on the way to being full it has passed.
    fn level(&self) -> usize {
        let passed = |share: f64| [NEAR_SHARE, NEARLY_FULL, 1.0].partition_point(|at| share >= *at);
        passed(self.share_of_members()) + passed(self.share_of_quota())
    }
}

/// Measures the store with this index again and again, and logs its warnings each time that they get worse.
pub async fn measure_regularly(catalog: Arc<Catalog>, index: usize) {
    let store = catalog.routes.store(index);
    let mut logged = 0;
    loop {
        let report = UsageReport::of(store);
        if report.level() > logged {
            for warning in report.member_warning().into_iter().chain(report.quota_warning()) {
                warn!(store = store.name(), "the store {warning}");
            }
        }
        logged = report.level();
        sleep(if store.usage().is_known() { MEASURE_EVERY } else { RETRY }).await;
        // On sled, this node has made every member since the first count.
        if store.is_shared() || !store.usage().is_known() {
            let _ = store.measure().await;
        }
    }
}
