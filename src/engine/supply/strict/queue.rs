//! The requests that wait for one store's next batch.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::common::counter::Counter;
use crate::engine::directory::Source;
use crate::engine::editor::Asker;
use crate::engine::error::Error;
use crate::engine::generator::DrawRequest;
use crate::engine::journal::Author;

/// From this many waiting requests on, a caller that has one waiting should add no more.
const CROWDED: u64 = 8192;
/// A request beyond this many is refused.
const MOST_WAITING: u64 = 100_000;

/// What a request wants of a counter.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Draw(DrawRequest),
    Read,
    /// Makes the next ID higher than this value, and refuses a value below the last ID.
    Set(u64),
    /// Like `Set`, and leaves a counter alone that exists.
    SetIfNew(u64),
    /// Like `SetIfNew(last)`, for a caller that may issue the values from `first` to `last`. The counter
    /// counts as new only if it could have issued them itself.
    Start {
        first: u64,
        last: u64,
    },
    /// Like `Set`, and does nothing if the counter is further on.
    Advance(u64, Asker),
    /// Like `Set`, for another system's last ID. A counter that is further on is no error. Nobody
    /// vouches for the value, so a new tag begins above what its store may have forgotten.
    Import(u64),
}

impl Operation {
    /// Whether it is a draw or a read, and so sets nothing.
    pub fn draws_or_reads(self) -> bool {
        matches!(self, Self::Draw(_) | Self::Read)
    }

    /// Whether it can share one rise of a mark with any number of other such requests.
    pub fn shares_rise(self) -> bool {
        self.draws_or_reads() && !matches!(self, Self::Draw(DrawRequest::From { .. }))
    }
}

/// What a request has found, and what it has drawn.
#[derive(Debug)]
pub struct Answer {
    /// One below the counter's next ID, before this request. `None` for a member that was never used.
    pub last: Option<i64>,
    pub ids: Range<u64>,
}

/// A request on its way to the store.
pub struct Request {
    pub source: Source,
    pub operation: Operation,
    /// How many batches it has been in, and the mark that the last of them found.
    pub tries: usize,
    pub seen_mark: u64,
    /// Who asks, if it is to set a member.
    pub author: Option<Box<Author>>,
    reply: oneshot::Sender<Result<Answer, Error>>,
    _place: Place,
}

/// Counts one request as waiting, until it is dropped.
struct Place(Arc<Counter>);

/// The answer to come. If it is dropped before the request's batch is sent, nothing is drawn.
pub struct Ticket(Result<oneshot::Receiver<Result<Answer, Error>>, Error>);

/// The end at which requests for one store arrive.
#[derive(Default)]
pub struct WriteQueue {
    arrived: Mutex<VecDeque<Request>>,
    /// The requests without an answer, including those that the writer has taken.
    waiting: Arc<Counter>,
    wake: Notify,
}

impl WriteQueue {
    /// Queues a request for the store called `store`. Those for one name take effect in the order of
    /// these calls.
    pub fn push(&self, source: Source, operation: Operation, store: &str) -> Ticket {
        let (is_full, _place) = (self.waiting.add(1) > MOST_WAITING, Place(self.waiting.clone()));
        let author = (!operation.draws_or_reads()).then(|| Author::current().into());
        let mut arrived = self.arrived.lock();
        // Under the lock, so that the writer's last look at the queue comes after any push.
        if source.tag.is_closing() {
            return Ticket(Err(Error::Closing));
        } else if is_full {
            return Ticket(Err(Error::TooManyWaiting { store: store.into() }));
        }
        let (reply, answer) = oneshot::channel();
        arrived.push_back(Request {
            source,
            operation,
            tries: 0,
            seen_mark: 0,
            author,
            reply,
            _place,
        });
        if arrived.len() == 1 {
            self.wake();
        }
        Ticket(Ok(answer))
    }

    /// How many requests have no answer yet.
    pub fn waiting(&self) -> usize {
        self.waiting.get() as usize
    }

    /// Whether so many requests wait that a pipeline should hold its later ones back.
    pub fn is_crowded(&self) -> bool {
        self.waiting.get() >= CROWDED
    }

    /// Moves the requests that have arrived to the end of `taken`.
    pub fn take(&self, taken: &mut VecDeque<Request>) {
        taken.append(&mut self.arrived.lock());
    }

    /// Makes the writer look at the queue, and at whether the engine is closing.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// Waits for [`WriteQueue::wake`].
    pub async fn woken(&self) {
        self.wake.notified().await;
    }
}

impl Request {
    /// Ends the request.
    pub fn answer(self, answer: Result<Answer, Error>) {
        drop(self.reply.send(answer));
    }

    /// Whether nobody waits for the answer any more.
    pub fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}

impl Ticket {
    /// Waits for the answer. The store's timeouts limit that wait.
    pub async fn answer(self) -> Result<Answer, Error> {
        self.0?.await.unwrap_or(Err(Error::Closing))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.subtract(1);
    }
}
