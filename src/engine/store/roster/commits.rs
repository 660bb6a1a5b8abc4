//! Where this process has last moved each mark, and the receipt that rose with it. So a receipt that has
//! fallen says which marks to put back. There is no I/O here.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use foldhash::HashMap;
use smol_str::SmolStr;

use crate::engine::store::backend::{Marks, Slot};

/// How many receipts a process has in each store. A *lane* is the index of one of them.
pub const LANES: usize = 10;

/// The log has at least this many of the latest counters, and at most twice as many. Each takes about
/// 85 bytes.
pub const COUNTERS_KEPT: usize = if cfg!(test) { 2000 } else { 400_000 };

/// Ties a commit to a receipt. If the store has that receipt at this value or above, it has the commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt(NonZeroU64);

impl Receipt {
    /// Values follow the clock in milliseconds, so one number has room for the lane too.
    pub(super) fn new(lane: usize, value: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(value * LANES as u64 + lane as u64))
    }

    /// Which of the process's receipts it is.
    pub(super) fn lane(self) -> usize {
        ((self.0.get() - 1) % LANES as u64) as usize
    }

    /// What that receipt rose to.
    pub(super) fn value(self) -> u64 {
        (self.0.get() - 1) / LANES as u64
    }
}

/// One of a tag's marks, or one of a family's members.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MarkKey {
    Slot(Slot),
    Member(SmolStr),
}

/// A rise of one mark.
pub struct Commit {
    pub tag: SmolStr,
    pub key: MarkKey,
    /// The new mark. A member's includes its family's shift.
    pub end: u64,
}

/// What a store has lost of this process's commits for one tag or family.
#[derive(Clone, Debug, Default)]
pub struct LostCommits {
    /// The time of the first loss that can have taken them.
    pub since_ms: u64,
    pub marks: Marks,
    /// For each member, the first ID that it had not issued.
    pub members: BTreeMap<SmolStr, u64>,
}

/// The latest commit for each counter, and those that are lost.
#[derive(Default)]
pub struct CommitLog {
    newer: Generation,
    older: Generation,
    /// For each lane, the highest receipt of a commit that is no longer in the log.
    forgotten: [u64; LANES],
    lost: BTreeMap<SmolStr, Arc<LostCommits>>,
    /// A lost commit was no longer in the log.
    pub is_too_short: bool,
}

#[derive(Default)]
struct Generation {
    commits: HashMap<(SmolStr, MarkKey), (u64, Receipt)>,
    highest: [u64; LANES],
}

impl CommitLog {
    /// Notes a commit that the store has confirmed.
    pub fn add(&mut self, Commit { tag, key, end }: Commit, receipt: Receipt) {
        if self.newer.commits.len() >= COUNTERS_KEPT {
            for (forgotten, highest) in self.forgotten.iter_mut().zip(self.older.highest) {
                *forgotten = highest.max(*forgotten);
            }
            self.older = std::mem::take(&mut self.newer);
        }
        let highest = &mut self.newer.highest[receipt.lane()];
        *highest = receipt.value().max(*highest);
        let latest = self.newer.commits.entry((tag, key)).or_insert((end, receipt));
        *latest = (end.max(latest.0), receipt);
    }

    /// Sets aside as lost each commit whose receipt is above the value that its lane has `kept`.
    pub fn lose_above(&mut self, kept: &[u64; LANES], since_ms: u64) {
        self.is_too_short |= self.forgotten.iter().zip(kept).any(|(highest, kept)| highest > kept);
        for Generation { commits, .. } in [&mut self.older, &mut self.newer] {
            let is_lost = |receipt: Receipt| receipt.value() > kept[receipt.lane()];
            for ((tag, key), (end, _)) in commits.extract_if(|_, (_, receipt)| is_lost(*receipt)) {
                let first = || LostCommits { since_ms, ..LostCommits::default() }.into();
                let lost = Arc::make_mut(self.lost.entry(tag).or_insert_with(first));
                let highest = match key {
                    MarkKey::Slot(slot) => lost.marks.entry(slot).or_default(),
                    MarkKey::Member(member) => lost.members.entry(member).or_default(),
                };
                *highest = end.max(*highest);
            }
        }
    }

    /// The tags and families that have lost commits, in order.
    pub fn lost_tags(&self) -> Vec<SmolStr> {
        self.lost.keys().cloned().collect()
    }

    pub fn lost_of(&self, tag: &str) -> Option<Arc<LostCommits>> {
        self.lost.get(tag).cloned()
    }

    /// Notes that the store makes up for the tag's lost commits. They go back into the log with this
    /// receipt, since another failover can lose them again.
    pub fn recover(&mut self, tag: &str, receipt: Receipt) {
        let Some((tag, lost)) = self.lost.remove_entry(tag) else { return };
        let marks = lost.marks.iter().map(|(slot, end)| (MarkKey::Slot(*slot), *end));
        let members = lost.members.iter().map(|(name, end)| (MarkKey::Member(name.clone()), *end));
        for (key, end) in marks.chain(members) {
            self.add(Commit { tag: tag.clone(), key, end }, receipt);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(50))]

        #[test]
        fn a_receipt_keeps_its_lane_and_its_value(lane in 0..LANES, value in 0..1u64 << 56) {
            let receipt = Receipt::new(lane, value);
            prop_assert_eq!((receipt.lane(), receipt.value()), (lane, value));
        }

        #[test]
        fn it_has_every_lost_commit_or_says_that_it_is_too_short(
            counters in 1..4 * COUNTERS_KEPT as u64,
            commits in 1..5 * COUNTERS_KEPT as u64,
            lost in 0..3 * COUNTERS_KEPT as u64,
        ) {
            let (mut log, mut expected) = (CommitLog::default(), BTreeMap::new());
            let kept = commits.saturating_sub(lost);
            for value in 1..=commits {
                let member = SmolStr::from((value % counters).to_string());
                let commit = Commit { tag: "f:".into(), key: MarkKey::Member(member.clone()), end: value };
                log.add(commit, Receipt::new(8, value));
                if value > kept {
                    expected.insert(member, value);
                }
            }
            log.lose_above(&[kept; LANES], 1);
            if log.is_too_short {
                prop_assert!(expected.len() >= COUNTERS_KEPT);
            } else {
                let found = log.lost_of("f:").map(|lost| lost.members.clone()).unwrap_or_default();
                prop_assert_eq!(found, expected);
            }
        }
    }
}
