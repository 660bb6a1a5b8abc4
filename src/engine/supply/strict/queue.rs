//! The pipelines that wait for one store's next batch.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use smol_str::SmolStr;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::pipeline::{CounterAnswer, Pipeline};
use crate::common::statistic::Statistic;
use crate::engine::error::Error;
use crate::engine::store::Store;

/// The queue is crowded once its requests could fill this many batches, or number [`MOST_CROWDED`].
const CROWDED_BATCHES: usize = 16;
const MOST_CROWDED: usize = 16_384;

/// A request beyond this many is refused.
const MOST_WAITING: u64 = 100_000;

/// The answer to each request of a pipeline. Errors are large and rare, and so are boxed.
pub type Answers = SmallVec<[Option<Result<CounterAnswer, Box<Error>>>; 1]>;

/// The end at which pipelines for one store arrive.
pub struct WriteQueue {
    arrived: Mutex<Arrived>,
    /// The requests of the pipelines that have not ended, including those that the writer has taken.
    waiting: Arc<Statistic>,
    wake: Notify,
    crowded: usize,
    store: SmolStr,
    timeout: Duration,
}

#[derive(Default)]
struct Arrived {
    pipelines: Vec<WaitingPipeline>,
    count: u64,
}

/// A pipeline on its way to the store.
pub struct WaitingPipeline {
    pub pipeline: Arc<Pipeline>,
    /// How many pipelines have arrived up to this one.
    pub number: u64,
    /// How many of the batches that it was in have lost.
    pub lost_batches: usize,
    answers: Answers,
    unanswered: usize,
    reply: oneshot::Sender<Answers>,
    _counted: Counted,
}

/// Counts requests as waiting, until it is dropped.
struct Counted {
    waiting: Arc<Statistic>,
    requests: u64,
}

/// The answers to come. If it is dropped before a request's batch is sent, that draws nothing.
pub struct PendingAnswers<'a> {
    queue: &'a WriteQueue,
    answers: Result<oneshot::Receiver<Answers>, Box<Error>>,
    deadline: Instant,
}

impl WriteQueue {
    pub fn new(store: &Store) -> Self {
        Self {
            arrived: Mutex::default(),
            waiting: Arc::default(),
            wake: Notify::new(),
            crowded: MOST_CROWDED.min(store.max_adds() * CROWDED_BATCHES),
            store: store.name().into(),
            timeout: store.settings().timeout,
        }
    }

    /// Queues a pipeline that has a request. Those for one name take effect in the order of these calls.
    pub fn push(&self, pipeline: Arc<Pipeline>) -> PendingAnswers<'_> {
        let deadline = Instant::now() + self.timeout;
        PendingAnswers { queue: self, answers: self.enqueue(pipeline).map_err(Box::new), deadline }
    }

    /// How many more requests may come before a caller that has one waiting should add no more.
    pub fn room(&self) -> usize {
        self.crowded.saturating_sub(self.waiting.get() as usize)
    }

    /// Moves the pipelines that have arrived to the end of `taken`.
    pub fn take(&self, taken: &mut Vec<WaitingPipeline>) {
        taken.append(&mut self.arrived.lock().pipelines);
    }

    /// Makes the writer look at the queue, and at whether the engine is closing.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// Waits for [`WriteQueue::wake`].
    pub async fn woken(&self) {
        self.wake.notified().await;
    }

    fn enqueue(&self, pipeline: Arc<Pipeline>) -> Result<oneshot::Receiver<Answers>, Error> {
        let unanswered = pipeline.requests.len();
        let waiting = self.waiting.add(unanswered as u64);
        let _counted = Counted { waiting: self.waiting.clone(), requests: unanswered as u64 };
        if waiting > MOST_WAITING {
            return Err(Error::TooManyWaiting { store: self.store.to_string() });
        }
        let answers = std::iter::repeat_with(|| None).take(unanswered).collect();
        let (reply, receiver) = oneshot::channel();
        let mut arrived = self.arrived.lock();
        // Under the lock, so that the writer's last look at the queue comes after any push.
        if pipeline.tags[0].is_closing() {
            return Err(Error::Closing);
        }
        arrived.count += 1;
        let number = arrived.count;
        let waiting = WaitingPipeline {
            pipeline,
            number,
            lost_batches: 0,
            answers,
            unanswered,
            reply,
            _counted,
        };
        arrived.pipelines.push(waiting);
        if arrived.pipelines.len() == 1 {
            self.wake();
        }
        Ok(receiver)
    }
}

impl WaitingPipeline {
    pub fn is_answered(&self, index: usize) -> bool {
        self.answers[index].is_some()
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered
    }

    pub fn answer(&mut self, index: usize, answer: Result<CounterAnswer, Error>) {
        self.answers[index] = Some(answer.map_err(Box::new));
        self.unanswered -= 1;
    }

    /// Whether nobody waits for the answers any more.
    pub fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }

    /// Hands the answers to the caller. Only an engine that is closing leaves any out.
    pub fn end(self) {
        drop(self.reply.send(self.answers));
    }
}

impl PendingAnswers<'_> {
    /// Waits for the answers, until the store's timeout has passed since the pipeline was queued.
    pub async fn answers(self) -> Result<Answers, Error> {
        match timeout_at(self.deadline, self.answers.map_err(|error| *error)?).await {
            Ok(answers) => answers.map_err(|_| Error::Closing),
            Err(_) => Err(Error::StoreDown { store: self.queue.store.to_string() }),
        }
    }

    /// Like [`PendingAnswers::answers`], for a pipeline of one request.
    pub async fn answer(self) -> Result<CounterAnswer, Error> {
        let answer = self.answers().await?.pop().flatten();
        answer.ok_or(Error::Closing)?.map_err(|error| *error)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.waiting.subtract(self.requests);
    }
}
