//! The fields that the header of formats 1 and 2 had in the place of a list of losses.

use serde::{Deserialize, Serialize};

use crate::engine::error::LossCause;
use crate::engine::store::{Bound, Concerns, Loss, Losses, Skip};

/// Format 1 has only `format` and `forgot_until_ms`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct OldHeader {
    format: u32,
    /// Set once a repair may have lost a tag. No window of such a tag ends later than this.
    pub(super) forgot_until_ms: Option<u64>,
    pub(super) skips: SkipTotals,
    pub(super) failover_skip: u64,
    /// When the last failover was noticed.
    pub(super) failover_ms: u64,
    /// The skips and the failovers that a new name takes, with those of stores that were migrated here.
    forgot_ids: u64,
    forgot_failovers: u32,
    unsized_skip: bool,
}

/// How many repairs and failovers there were, and the sums of their skips.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct SkipTotals {
    pub repairs: u32,
    pub repair_ids: u64,
    pub failovers: u32,
    pub failover_ids: u64,
}

impl OldHeader {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    /// Whether the nodes of this format leave receipts, which show that they are running.
    pub fn has_receipts(&self) -> bool {
        self.format > 1
    }

    /// Whether the store was repaired by a skip whose size it didn't record.
    pub(super) fn has_unsized_skip(&self) -> bool {
        self.unsized_skip || (self.format == 1 && self.forgot_until_ms.is_some())
    }

    /// All the failovers as one loss, and all the repairs as another, for the store with this id.
    pub fn losses(&self, id: &str) -> Losses {
        let SkipTotals { repairs, repair_ids, failovers, failover_ids } = self.skips;
        // What came from other stores may be of either kind, and so counts as both.
        let inherited = self.forgot_ids.saturating_sub(failover_ids.saturating_add(repair_ids));
        let mut losses = Vec::new();
        if self.forgot_failovers > 0 {
            losses.push(Loss {
                count: self.forgot_failovers,
                concerns: if failovers > 0 { Concerns::All } else { Concerns::NewNames },
                standing: failover_ids
                    .saturating_add(inherited)
                    .div_ceil(self.forgot_failovers.into()),
                ..Loss::new(LossCause::Promotion, id, self.failover_ms, Bound::NothingLost)
            });
        }
        let at_ms = self.forgot_until_ms.unwrap_or(0);
        let repair = |ids, concerns| {
            let bound = Bound::Skips(vec![Skip::general(ids, at_ms)]);
            Loss { count: repairs.max(1), concerns, ..Loss::new(LossCause::Copy, id, at_ms, bound) }
        };
        let forgotten_ids = self.forgot_ids.saturating_sub(failover_ids);
        match self.forgot_until_ms {
            Some(_) if repairs > 0 => losses.push(repair(forgotten_ids, Concerns::All)),
            Some(_) if forgotten_ids > 0 || !self.has_unsized_skip() => {
                losses.push(repair(forgotten_ids, Concerns::NewNames));
            }
            None if repairs > 0 => losses.push(repair(repair_ids, Concerns::StoredTags)),
            _ => {}
        }
        if self.has_unsized_skip() {
            losses.push(Loss { bound: Bound::Unknown, count: 1, ..repair(0, Concerns::NewNames) });
        }
        losses.sort_by_key(|loss| loss.noticed_ms);
        let mut list = Losses::default();
        for loss in losses {
            list.add(loss);
        }
        list
    }
}
