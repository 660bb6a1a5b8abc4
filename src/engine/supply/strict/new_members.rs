//! Keeps a store within its limit on members.
//!
//! Only the store knows whether a name is new. So near the limit, each add first needs its member to exist. Those that
//! don't are admitted to the next batch, as many as there is room for.

use foldhash::HashSet;

use super::batch::Batch;
use super::counter::Plan;
use super::locks::CounterName;

/// The new members that the next batch may make, although the store is near its limit.
#[derive(Default)]
pub struct NewMembers {
    admitted: HashSet<CounterName>,
    /// How many more may be admitted.
    room: u64,
}

impl NewMembers {
    /// Unless the store has `room` for all of the batch, keeps its plans from making members that were not admitted.
    pub fn bar(&mut self, batch: &Batch, plans: &mut [Plan], room: u64) {
        let admitted = std::mem::take(&mut self.admitted);
        self.room = room;
        if room >= plans.len() as u64 {
            return;
        }
        for (counter, plan) in batch.counters.iter().zip(plans) {
            if batch.member(counter).is_none() || plan.rise.of(0).is_none() {
                continue;
            }
            if self.room > 0 && admitted.contains(&batch.name(counter)) {
                self.room -= 1;
            } else {
                // No member's mark is 0.
                plan.rise.least = 1;
            }
        }
    }

    /// Lets the next batch make a member that was barred, and turned out to be new. Returns `false` if there is no room.
    pub fn admit(&mut self, name: CounterName) -> bool {
        let has_room = (self.admitted.len() as u64) < self.room;
        if has_room {
            self.admitted.insert(name);
        }
        has_room
    }
}

/// Whether [`NewMembers::bar`] has changed this plan for a member.
pub fn is_barred(plan: &Plan) -> bool {
    plan.rise.least > 0
}
