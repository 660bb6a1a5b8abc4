//! How a tag asks for a refill, without knowing who does the work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::futures::Notified;
use tokio::sync::{Notify, mpsc};

/// The tags that wait for a refill to start, and the signals that concern all refills.
///
/// A tag's trigger lets it into the queue only while it has no refill running or waiting. So the
/// queue is never longer than the number of tags.
pub struct RefillQueue<T> {
    requests: mpsc::UnboundedSender<Arc<T>>,
    retry_now: Notify,
    closing: AtomicBool,
}

/// The end of a [`RefillQueue`] from which the refills are started.
pub type RefillRequests<T> = mpsc::UnboundedReceiver<Arc<T>>;

impl<T> RefillQueue<T> {
    pub fn new() -> (Arc<Self>, RefillRequests<T>) {
        let (requests, receiver) = mpsc::unbounded_channel();
        (Self { requests, retry_now: Notify::new(), closing: false.into() }.into(), receiver)
    }

    /// Asks for a refill. It takes no lock, and does nothing once the engine has stopped.
    pub fn push(&self, tag: Arc<T>) {
        drop(self.requests.send(tag));
    }

    /// Ends the pause of every refill that has failed, as when a store is back.
    pub fn retry_now(&self) {
        self.retry_now.notify_waiters();
    }

    /// Completes at the next call of [`RefillQueue::retry_now`], even if it is polled only later.
    pub fn next_retry(&self) -> Notified<'_> {
        self.retry_now.notified()
    }

    /// Keeps all refills from beginning another reservation.
    pub fn close(&self) {
        self.closing.store(true, SeqCst);
        self.retry_now();
    }

    #[inline]
    pub fn is_closing(&self) -> bool {
        self.closing.load(SeqCst)
    }
}
