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
    waiters: Mutex<Waiters>,
}

#[derive(Default)]
struct Waiters {
    tickets: u64,
    /// By ticket.
    by_age: BTreeMap<u64, TickRequest>,
    /// Count and ticket.
    by_size: BTreeSet<(u64, u64)>,
    /// How many IDs have passed the oldest waiter.
    passed: u64,
}

struct TickRequest {
    count: u64,
    called: Arc<Notify>,
}

/// One request in the queue. Dropping it leaves the queue.
pub struct TickWaiter<'a> {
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
    pub fn join(&self, count: u64) -> TickWaiter<'_> {
        let called = Arc::new(Notify::new());
        let mut waiters = self.waiters.lock();
        waiters.tickets += 1;
        let ticket = waiters.tickets;
        waiters.by_age.insert(ticket, TickRequest { count, called: called.clone() });
        waiters.by_size.insert((count, ticket));
        self.publish(&waiters);
        TickWaiter { tick_queue: self, ticket, called }
    }

    fn publish(&self, waiters: &Waiters) {
        let oldest = waiters.by_age.first_key_value();
        self.oldest_count.store(oldest.map_or(0, |(_, request)| request.count), Relaxed);
    }
}

impl Waiters {
    /// The ticket whose turn it is.
    fn front(&self) -> Option<u64> {
        let (oldest, oldest_request) = self.by_age.first_key_value()?;
        let (count, smallest) = self.by_size.first()?;
        Some(if self.passed + count <= oldest_request.count { *smallest } else { *oldest })
    }
}

impl TickWaiter<'_> {
    /// Waits until this request is next. A smaller one that joins later can take the turn away.
    pub async fn turn(&self) {
        while self.tick_queue.waiters.lock().front() != Some(self.ticket) {
            self.called.notified().await;
        }
    }
}

impl Drop for TickWaiter<'_> {
    fn drop(&mut self) {
        let mut waiters = self.tick_queue.waiters.lock();
        let was_oldest = waiters.by_age.keys().next() == Some(&self.ticket);
        if let Some(TickRequest { count, .. }) = waiters.by_age.remove(&self.ticket) {
            waiters.by_size.remove(&(count, self.ticket));
            waiters.passed = if was_oldest { 0 } else { waiters.passed + count };
        }
        self.tick_queue.publish(&waiters);
        if let Some(front) = waiters.front() {
            waiters.by_age[&front].called.notify_one();
        }
    }
}
