//! What a tag's refill and its waiting requests tell each other.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

use super::furthest::Furthest;
use super::history::StoreHistory;
use crate::engine::error::Error;
use crate::engine::generator::Demand;

/// The part of a tag that is behind a lock. Only refills, waiting requests and reports need it.
#[derive(Default)]
pub struct SupplyState {
    /// Counts the changes that make a round's failure out of date.
    pub epoch: u64,
    /// `None` while it is empty.
    pending: Option<Box<Pending>>,
    histories: SmallVec<[StoreHistory; 1]>,
}

/// What a tag has only while it is waited for, is nearly due or is failing, or if it is a family. Of many tags, few are.
#[derive(Default)]
pub struct Pending {
    /// What the waiting requests need.
    pub demand: Demand,
    /// Why the last round failed. It lasts only while the task runs, and so is never stale.
    pub fault: Option<Box<Error>>,
    /// Why the tag last failed, until it recovers, with the `epoch` of that time.
    pub failure: Option<Box<(u64, Error)>>,
    /// The halt that a report's last reading found, with the `epoch` before that reading. A later epoch
    /// means that it may have been lifted.
    pub read_halt: Option<Box<(u64, Error)>>,
    /// The next *beat*: a whole second at which a timer asks for a round, so that the tags that are
    /// nearly due reserve together.
    pub next_beat: Option<Duration>,
    pub furthest: Furthest,
    waiters: Option<Arc<Notify>>,
}

impl SupplyState {
    pub fn pending(&self) -> Option<&Pending> {
        self.pending.as_deref()
    }

    /// Changes what is pending. Its box is allocated when the first thing is, and freed when nothing is.
    pub fn update<T>(&mut self, change: impl FnOnce(&mut Pending) -> T) -> T {
        match &mut self.pending {
            Some(pending) => {
                let result = change(pending);
                if pending.is_empty() {
                    self.pending = None;
                }
                result
            }
            None => {
                let mut pending = Pending::default();
                let result = change(&mut pending);
                if !pending.is_empty() {
                    self.pending = Some(Box::new(pending));
                }
                result
            }
        }
    }

    /// Why the last round failed, while the refill is still at work.
    pub fn fault(&self) -> Option<Error> {
        self.pending()?.fault.as_deref().cloned()
    }

    /// The halt that a report's last reading found, unless it may have been lifted since.
    pub fn read_halt(&self) -> Option<Error> {
        let (epoch, halt) = self.pending()?.read_halt.as_deref()?;
        (*epoch == self.epoch).then(|| halt.clone())
    }

    /// Completes at the next call of [`SupplyState::wake_waiters`], even if it is polled only later.
    pub fn next_progress(&mut self) -> OwnedNotified {
        self.update(|pending| pending.waiters.get_or_insert_default().clone().notified_owned())
    }

    /// Has all that wait for progress look again.
    pub fn wake_waiters(&mut self) {
        if let Some(waiters) = self.update(|pending| pending.waiters.take()) {
            waiters.notify_waiters();
        }
    }

    /// Forgets why the last round failed, and ignores the failure of one that is under way.
    pub fn forget_fault(&mut self) {
        self.update(|pending| pending.fault = None);
        self.epoch += 1;
        self.wake_waiters();
    }

    /// Ends a round. A round that is to be tried again doesn't call this, and so keeps its fault
    /// and its beat.
    pub fn end_round(&mut self, now: Duration) {
        self.update(|pending| {
            pending.fault = None;
            pending.next_beat.take_if(|beat| now >= *beat);
        });
        self.wake_waiters();
    }

    /// What is known of the store with this index, which may be nothing.
    pub fn history(&self, store: usize) -> StoreHistory {
        let known = self.histories.iter().find(|history| history.store() == store);
        known.copied().unwrap_or_else(|| StoreHistory::new(store))
    }

    /// The history of the store with this index, to add to it.
    pub fn history_mut(&mut self, store: usize) -> &mut StoreHistory {
        let known = self.histories.iter().position(|history| history.store() == store);
        let at = known.unwrap_or_else(|| {
            self.histories.push(StoreHistory::new(store));
            self.histories.len() - 1
        });
        &mut self.histories[at]
    }

    /// Notes that the generator has no IDs from any store.
    pub fn hold_nothing(&mut self) {
        for history in &mut self.histories {
            history.holds_ids = false;
        }
    }

    /// What is known of each store that has been read.
    pub fn histories(&self) -> &[StoreHistory] {
        &self.histories
    }
}

impl Pending {
    fn is_empty(&self) -> bool {
        let Self { demand, fault, failure, read_halt, next_beat, furthest, waiters } = self;
        demand.total == 0
            && fault.is_none()
            && failure.is_none()
            && read_halt.is_none()
            && next_beat.is_none()
            && furthest.is_empty()
            && waiters.is_none()
    }
}
