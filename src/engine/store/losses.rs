//! The header's list of *losses*: the events in which the store may have forgotten commits. Each tag
//! takes them in turn before it reserves, by the rules in `definition/skip.rs`. So a repair or a skip is one
//! write to the header, whatever the number of tags.
//!
//! A tag records how far it has got by a loss's time, and not by a count. A failover can lose a loss, and a
//! node then puts that back in the middle of the list.

use serde::{Deserialize, Serialize};

use super::loss::{Bound, Concerns, Loss, Skip};
use super::roster::entry::RosterEntry;
use super::roster::roll_call::{Absent, MOST_ABSENT, RollCall};
use crate::engine::error::Doubt;

/// The header is part of every write's fence, so it must stay short. Of more losses than this that
/// are alike, the oldest two become one, which moves a tag as far as both.
const MOST_ALIKE: usize = 8;

/// A list that is this long takes no more skips with a pattern.
const MOST_BYTES: usize = 16 << 10;

/// A store's losses, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Losses(Vec<Loss>);

/// What the losses say of commits that a process has found to be lost.
pub enum Explanation {
    /// A roll call or an admin answers for them.
    Covered,
    /// A roll call has ended without these processes, and has found that nothing was lost.
    Denied(Vec<Absent>),
    None,
}

impl Losses {
    pub fn all(&self) -> &[Loss] {
        &self.0
    }

    /// What a tag records once it has taken them all. It is 0 without a loss.
    pub fn latest_ms(&self) -> u64 {
        self.0.last().map_or(0, |loss| loss.noticed_ms)
    }

    /// The losses that a stored tag has yet to take, if it has taken those up to `taken_ms`.
    pub fn after(&self, taken_ms: u64) -> impl Iterator<Item = &Loss> {
        let later = &self.0[self.0.partition_point(|loss| loss.noticed_ms <= taken_ms)..];
        later.iter().filter(|loss| loss.concerns != Concerns::NewNames)
    }

    /// The losses in which a name can have been forgotten.
    pub fn of_new_names(&self) -> impl Iterator<Item = &Loss> {
        self.0.iter().filter(|loss| loss.concerns != Concerns::StoredTags)
    }

    /// The first loss that waits for a general skip.
    pub fn first_open(&self) -> Option<&Loss> {
        self.0.iter().find(|loss| loss.is_open())
    }

    /// The first loss that puts the whole store in doubt.
    pub fn first_doubt(&self) -> Option<&Loss> {
        self.0.iter().find(|loss| loss.stops_all_tags())
    }

    /// The doubt that the whole store is in, if any.
    pub fn doubt(&self, now_ms: u64) -> Option<Doubt> {
        self.first_doubt().map(|loss| loss.doubt(now_ms))
    }

    /// The losses of this store's own commits that a process has not `known`.
    pub fn since<'a>(&'a self, known: &'a Self) -> impl Iterator<Item = &'a Loss> {
        self.after(0).filter(|loss| !known.0.iter().any(|known| known.includes(loss)))
    }

    /// The copy that has no skip at all, if there is one.
    pub fn unanswered_copy(&self) -> Option<&Loss> {
        self.0.iter().find(|loss| loss.is_unanswered_copy())
    }

    /// How many put the whole store in doubt.
    pub fn doubt_count(&self) -> usize {
        self.0.iter().filter(|loss| loss.stops_all_tags()).count()
    }

    /// Whether any of them takes skips, and so can leave a tag in doubt.
    pub fn can_leave_doubt(&self) -> bool {
        self.0.iter().any(|loss| matches!(loss.bound, Bound::Skips(_)))
    }

    /// Whether some loss has no skip for this name yet.
    pub fn awaits_skip_for(&self, name: &str) -> bool {
        self.0.iter().any(|loss| loss.awaits_skip_for(name))
    }

    /// Whether another skip with a pattern would make the list too long.
    pub fn is_full(&self) -> bool {
        let skips: Vec<_> = self.0.iter().map(Loss::skips).collect();
        serde_json::to_vec(&skips).expect("plain data").len() > MOST_BYTES
    }

    /// Adds a loss that has just been noticed.
    pub fn add(&mut self, loss: Loss) {
        let noticed_ms = loss.noticed_ms.max(self.latest_ms() + 1);
        self.insert(Loss { noticed_ms, ..loss });
    }

    /// Adds a copy that has just been noticed, in the place of one that has no skip yet. A restore is
    /// noticed again with each table that arrives, and one skip must do for them all. The new loss has a
    /// later time, so a tag that was advanced meanwhile takes it too.
    pub fn add_copy(&mut self, copy: Loss) {
        let noticed_ms = copy.noticed_ms.max(self.latest_ms() + 1);
        let earlier: Vec<_> = self.0.extract_if(.., |loss| loss.is_unanswered_copy()).collect();
        let all = || earlier.iter().chain([&copy]);
        let written_ms = all().filter_map(|loss| loss.written_ms).min();
        let is_late = all().any(|loss| loss.is_late);
        self.insert(Loss { noticed_ms, written_ms, is_late, ..copy });
    }

    /// Begins a roll call for the loss that has just been added, over the entries of this roster.
    pub fn call_roll(&mut self, roster: &[RosterEntry]) {
        let mut listed = Vec::new();
        for RosterEntry { id, address, .. } in roster {
            if !self.has_struck_off(id) {
                listed.push(Absent {
                    id: id.clone(),
                    address: address.clone(),
                    is_struck_off: false,
                });
            }
        }
        let mut roll_call = RollCall::default();
        roll_call.wait_for(&listed, self.room_for_absent());
        let latest = self.0.last_mut().expect("a loss has just been added");
        latest.roll_call = Some(roll_call);
        let latest = latest.clone();
        self.fold_those_like(&latest);
    }

    /// Notes, in the losses that a process has not `known`, that commits are lost, and with them the
    /// entries of the processes that are `missed`.
    pub fn explain_lost_commits(&mut self, known: &Self, missed: &[Absent]) -> Explanation {
        let new: Vec<_> = self.since(known).cloned().collect();
        if new.is_empty() {
            return Explanation::None;
        } else if new.iter().all(|loss| loss.bound == Bound::NothingLost) {
            return Explanation::Denied(new.iter().flat_map(Loss::absent).cloned().collect());
        }
        for noticed_ms in new.iter().map(|loss| loss.noticed_ms) {
            let room = self.room_for_absent();
            if let Some(loss) = self.0.iter_mut().find(|loss| loss.noticed_ms == noticed_ms)
                && let Some(roll_call) = &mut loss.roll_call
            {
                roll_call.has_lost_commits = true;
                roll_call.wait_for(missed, room);
            }
        }
        Explanation::Covered
    }

    /// Whether any roll call lists the entry or the enrolment with this id, even one that has ended.
    pub fn lists_absent(&self, id: &str) -> bool {
        self.lists_any(|absent| absent == id)
    }

    /// Like [`Losses::lists_absent`], for any id that `is_meant` picks.
    pub fn lists_any(&self, is_meant: impl Fn(&str) -> bool) -> bool {
        self.0.iter().flat_map(Loss::absent).any(|absent| is_meant(&absent.id))
    }

    /// Whether an open loss waits for an id that `is_meant` picks.
    pub fn is_waiting_for(&self, is_meant: impl Fn(&str) -> bool) -> bool {
        let open = self.0.iter().filter(|loss| loss.is_open());
        open.flat_map(Loss::absent).any(|absent| is_meant(&absent.id))
    }

    pub fn has_young_roll_call(&self, now_ms: u64) -> bool {
        self.0.iter().any(|loss| loss.has_young_roll_call(now_ms))
    }

    pub fn has_open_roll_call(&self) -> bool {
        self.0.iter().any(|loss| loss.is_open() && loss.roll_call.is_some())
    }

    /// Whether the entry is off the roster although its rows are kept: it has been absent for long, or was
    /// when a loss was answered. Its process must enrol again before it writes.
    pub fn has_struck_off(&self, id: &str) -> bool {
        self.0.iter().any(|loss| {
            let is_off = |absent: &Absent| absent.is_struck_off || !loss.is_open();
            loss.absent().iter().any(|absent| absent.id == id && is_off(absent))
        })
    }

    /// Keeps later losses from waiting for an entry that an open one waits for.
    pub fn strike_off(&mut self, id: &str) {
        for loss in self.0.iter_mut().filter(|loss| loss.is_open()) {
            let Some(roll_call) = &mut loss.roll_call else { continue };
            for absent in roll_call.absent.iter_mut().filter(|absent| absent.id == id) {
                absent.is_struck_off = true;
            }
        }
    }

    /// Forgets who was absent from the losses that were answered before this time.
    pub fn forget_absent_before(&mut self, unix_ms: u64) {
        for loss in self.0.iter_mut().filter(|loss| !loss.is_open()) {
            let answered_ms = loss.skips().last().map_or(loss.noticed_ms, |skip| skip.at_ms);
            if answered_ms < unix_ms
                && let Some(roll_call) = &mut loss.roll_call
            {
                roll_call.absent.clear();
            }
        }
    }

    /// Takes the process whose ids `is_own` picks off the list of every roll call.
    pub fn answer_roll_calls(&mut self, is_own: impl Fn(&str) -> bool) {
        for roll_call in self.0.iter_mut().flat_map(|loss| &mut loss.roll_call) {
            roll_call.answer(&is_own);
        }
    }

    /// Bounds each loss whose roll call is complete.
    pub fn end_roll_calls(&mut self, trust_failover: bool, now_ms: u64) {
        let mut ended = Vec::new();
        for loss in self.0.iter_mut().filter(|loss| loss.is_open()) {
            let is_trusted = trust_failover && loss.is_recent_promotion();
            if loss.roll_call.as_ref().is_some_and(|it| it.is_complete(is_trusted)) {
                match &mut loss.bound {
                    // Tags have gone on by these.
                    Bound::Skips(skips) if !skips.is_empty() => {
                        skips.push(Skip::general(0, now_ms))
                    }
                    bound => *bound = Bound::NothingLost,
                }
                ended.push(loss.clone());
            }
        }
        for loss in ended.iter().filter(|loss| loss.folds_by_itself()) {
            self.fold_those_like(loss);
        }
    }

    /// Gives a skip to each loss that takes skips, and that `is_meant` picks.
    pub fn answer(&mut self, skip: &Skip, is_meant: impl Fn(&Loss) -> bool) {
        for loss in &mut self.0 {
            if is_meant(loss)
                && let Bound::Skips(skips) = &mut loss.bound
                && !skips.contains(skip)
            {
                skips.push(skip.clone());
            }
        }
    }

    /// Puts back the losses and skips that a process has `known`, and that the store has forgotten.
    pub fn put_back(&mut self, known: &Self) {
        for loss in &known.0 {
            match self.0.iter_mut().find(|own| own.includes(loss)) {
                None => self.insert(loss.clone()),
                Some(own) => {
                    let is_same = own.noticed_ms == loss.noticed_ms;
                    if is_same && loss.skips().len() > own.skips().len() {
                        own.bound = loss.bound.clone();
                    }
                }
            }
        }
    }

    /// Copies the losses of a migration's source. A name that it has forgotten would look new here too.
    pub fn inherit(&mut self, source: &Self) {
        for loss in source.of_new_names() {
            // The source may have inherited it from this store.
            let roll_call = loss.roll_call.as_ref().map(|_| RollCall::default());
            let original = Loss { concerns: Concerns::All, roll_call, ..loss.clone() };
            if !self.0.iter().any(|own| own.includes(&original)) {
                self.put_back(&Self(vec![Loss { concerns: Concerns::NewNames, ..original }]));
            }
        }
    }

    /// Also folds the losses that admins have answered. The sum of two skips may use up a tag that neither
    /// does, so the caller must first have such tags take them.
    pub fn fold_all(&mut self) {
        for loss in self.0.clone() {
            self.fold_those_like(&loss);
        }
    }

    fn insert(&mut self, loss: Loss) {
        let index = self.0.partition_point(|own| own.noticed_ms <= loss.noticed_ms);
        self.0.insert(index, loss.clone());
        if loss.folds_by_itself() && !loss.is_open() {
            self.fold_those_like(&loss);
        }
    }

    fn room_for_absent(&self) -> usize {
        MOST_ABSENT.saturating_sub(self.0.iter().map(|loss| loss.absent().len()).sum())
    }

    fn fold_those_like(&mut self, loss: &Loss) {
        // With a standing skip, nobody need answer a roll call that a dead node keeps open.
        let can_fold = |other: &Loss| {
            let has_same_state =
                if loss.is_open() { other.bound == Bound::OPEN } else { !other.is_open() };
            other.is_like(loss) && has_same_state
        };
        let alike: Vec<_> = (0..self.0.len()).filter(|index| can_fold(&self.0[*index])).collect();
        if alike.len() > MOST_ALIKE {
            let oldest = self.0.remove(alike[0]);
            self.0[alike[1] - 1].fold_in(&oldest);
        }
    }
}
