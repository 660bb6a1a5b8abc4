//! How far a store's watcher has got, and how a request makes it look again at once.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::common::statistic::Statistic;
use crate::engine::store::{Header, NamesVersion};

/// What one store's watcher and the requests that depend on it tell each other.
#[derive(Default)]
pub struct Polls {
    wanted: Notify,
    begun: Statistic,
    polled: Mutex<Polled>,
    ended: Notify,
}

/// The outcome of the polls so far.
#[derive(Default)]
struct Polled {
    /// The number of the last one that has ended, well or not.
    number: u64,
    /// This node knows every family that the store had at this version.
    names: NamesVersion,
    /// All of the store's definitions have been read at least once.
    has_listed: bool,
}

impl Polls {
    /// Whether this node knows every family of the store that has this header, and nobody is about
    /// to change them.
    pub fn knows_names(&self, header: &Header) -> bool {
        let names = header.names_version();
        names.is_initial() || (!names.is_locked() && self.polled.lock().names == names)
    }

    /// Whether all of the store's definitions have been read since this node started.
    pub fn has_listed(&self) -> bool {
        self.polled.lock().has_listed
    }

    /// Asks for a poll, and waits until one has ended that began after this call.
    pub async fn poll(&self) {
        let earlier = self.begun.get();
        self.wanted.notify_one();
        loop {
            let ended = self.ended.notified();
            if self.polled.lock().number > earlier {
                return;
            }
            ended.await;
        }
    }

    /// Waits until a request wants a poll.
    pub async fn wanted(&self) {
        self.wanted.notified().await;
    }

    /// Notes that a poll begins, and returns its number.
    pub fn begin(&self) -> u64 {
        self.begun.add(1)
    }

    /// Notes that a poll has ended. With `names`, it has read all definitions up to that version.
    pub fn end(&self, number: u64, names: Option<NamesVersion>, has_listed: bool) {
        let mut polled = self.polled.lock();
        *polled = Polled { number, names: names.unwrap_or(polled.names), has_listed };
        self.ended.notify_waiters();
    }
}
