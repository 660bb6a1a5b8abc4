//! Who is next when requests wait for ticks.
//!
//! The oldest request is next, so none starves. But smaller ones may pass it, the smallest first,
//! until together they have taken as much as it asks for. So a single ID never waits behind a queue
//! of batches, and a batch waits at most twice as long as in a strict queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// The requests that wait for ticks. Its callers' limits on requests in flight bound its length.
#[derive(Default)]
pub struct TickQueue {
    /// What the oldest waiter asks for, or 0 if nobody waits.
    oldest_count: AtomicU64,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    tickets: u64,
    /// By ticket, the count and how to call the waiter.
    by_age: BTreeMap<u64, (u64, Arc<Notify>)>,
    /// Count and ticket.
    by_size: BTreeSet<(u64, u64)>,
    /// How many IDs have passed the oldest waiter.
    passed: u64,
}

/// One request's place in the queue. Dropping it leaves the queue.
pub struct QueuePlace<'a> {
    tick_queue: &'a TickQueue,
    ticket: u64,
    called: Arc<Notify>,
}

impl TickQueue {
    /// Whether a new request must join the queue even if there are ticks for it, because they are
    /// being saved up for a larger one.
    #[inline]
    pub fn bars(&self, count: u64) -> bool {
        count < self.oldest_count.load(Relaxed)
    }

    /// Adds a request for `count` IDs.
    pub fn join(&self, count: u64) -> QueuePlace<'_> {
        let (mut waiting, called) = (self.waiting.lock(), Arc::<Notify>::default());
        waiting.tickets += 1;
        let ticket = waiting.tickets;
        waiting.by_age.insert(ticket, (count, called.clone()));
        waiting.by_size.insert((count, ticket));
        self.publish(&waiting);
        QueuePlace { tick_queue: self, ticket, called }
    }

    fn publish(&self, waiting: &Waiting) {
        let oldest = waiting.by_age.first_key_value();
        self.oldest_count.store(oldest.map_or(0, |(_, (count, _))| *count), Relaxed);
    }
}

impl Waiting {
    /// The ticket whose turn it is.
    fn front(&self) -> Option<u64> {
        let (oldest, (oldest_count, _)) = self.by_age.first_key_value()?;
        let (count, smallest) = self.by_size.first()?;
        Some(if self.passed + count <= *oldest_count { *smallest } else { *oldest })
    }
}

impl QueuePlace<'_> {
    /// Waits until this request is next. A smaller one that joins later can take the turn away.
    pub async fn turn(&self) {
        while self.tick_queue.waiting.lock().front() != Some(self.ticket) {
            self.called.notified().await;
        }
    }
}

impl Drop for QueuePlace<'_> {
    fn drop(&mut self) {
        let mut waiting = self.tick_queue.waiting.lock();
        let was_oldest = waiting.by_age.keys().next() == Some(&self.ticket);
        if let Some((count, _)) = waiting.by_age.remove(&self.ticket) {
            waiting.by_size.remove(&(count, self.ticket));
            waiting.passed = if was_oldest { 0 } else { waiting.passed + count };
        }
        self.tick_queue.publish(&waiting);
        if let Some(front) = waiting.front() {
            waiting.by_age[&front].1.notify_one();
        }
    }
}
