//! Lets calls that wait at the same time share one call to the store, and so a round trip, a commit and a step
//! of a receipt. Each still gets its own answer.
//!
//! A [`Group`] has a few *turns*. A caller that finds one free takes it at once. The others queue,
//! and a turn that ends goes to the first of them. Whoever has a turn is a *leader*: it takes the
//! queued items that fit its own, runs them as one batch, and hands out the answers. There is no
//! task and no timer, so a lone call waits for nothing. A batch is complete before it starts, so no
//! item is answered by work that began before it was asked for.
//!
//! A caller may drop its future at any point. It must not keep one without polling it, since that
//! future may hold a turn.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::backend::{Error, Result};
use super::parts::Parts;

/// One caller's request, of a kind that can be run in batches.
#[async_trait]
pub trait BatchItem: Send + Sync + Sized {
    /// What runs a batch.
    type Runner: Sync;
    /// What each caller gets back.
    type Answer: Send;

    /// The most items in a batch.
    fn max_batch(runner: &Self::Runner) -> usize;

    /// Two items with the same key never share a batch.
    fn key(&self) -> Option<&str>;

    /// Whether it may join the batch of this leader. If not, it waits for a later one.
    fn fits(&self, leader: &Self) -> bool;

    /// Returns an answer for each item, in order. [`Parts`] says which errors get the halves a try.
    async fn run(runner: &Self::Runner, batch: &[Self]) -> Result<Vec<Self::Answer>>;
}

/// A queue of one kind of request, and the turns to run batches of them.
pub struct Group<I: BatchItem> {
    state: Arc<Mutex<GroupState<I>>>,
    /// How long an item may wait in the queue. Nothing else limits the queue's length.
    queue_timeout: Duration,
}

struct GroupState<I: BatchItem> {
    /// The turns that nobody has. While there is one, the queue is empty.
    free_turns: usize,
    /// The waiting items, numbered in the order of their arrival.
    queue: BTreeMap<u64, (I, ReplySender<I>)>,
    arrivals: u64,
}

type ReplySender<I> = oneshot::Sender<Message<I>>;

enum Message<I: BatchItem> {
    Answer(Result<I::Answer>),
    /// The caller gets its item back, with a turn.
    Lead(I, LeaderTurn<I>),
}

/// The right to run a batch. Dropping it passes it on, even from a message that was never read.
struct LeaderTurn<I: BatchItem>(Option<Arc<Mutex<GroupState<I>>>>);

/// A place in the queue. Dropping it takes the item out, unless a leader has done so.
struct QueueGuard<'a, I: BatchItem> {
    state: &'a Mutex<GroupState<I>>,
    number: u64,
}

impl<I: BatchItem> Group<I> {
    /// Makes a group that runs up to `turns` batches at a time.
    pub fn new(turns: usize, queue_timeout: Duration) -> Self {
        let state = GroupState { free_turns: turns, queue: BTreeMap::new(), arrivals: 0 };
        Self { state: Arc::new(Mutex::new(state)), queue_timeout }
    }

    /// Runs `item` in a batch, and returns its answer. Returns `None` if the leader of that batch
    /// was dropped, so that the item's outcome is unknown.
    pub async fn call(&self, runner: &I::Runner, item: I) -> Option<Result<I::Answer>> {
        match self.wait(item).await? {
            Message::Answer(answer) => Some(answer),
            Message::Lead(item, _turn) => self.lead(runner, item).await,
        }
    }

    /// Takes a free turn, or queues until the caller is given a turn or an answer.
    async fn wait(&self, item: I) -> Option<Message<I>> {
        let (guard, mut message) = {
            let mut state = self.state.lock();
            if state.free_turns > 0 {
                state.free_turns -= 1;
                return Some(Message::Lead(item, LeaderTurn(Some(self.state.clone()))));
            }
            let (reply, message) = oneshot::channel();
            let number = state.arrivals;
            state.arrivals += 1;
            state.queue.insert(number, (item, reply));
            (QueueGuard { state: &self.state, number }, message)
        };
        if let Ok(message) = timeout(self.queue_timeout, &mut message).await {
            return message.ok();
        }
        // An item that is in a batch by now gets the time for that batch to end.
        if !guard.leave()
            && let Ok(message) = timeout(self.queue_timeout * 2, message).await
        {
            return message.ok();
        }
        Some(Message::Answer(Err(too_many_waiting())))
    }

    /// Runs a batch that starts with `item`, answers the other callers, and returns this one's
    /// answer.
    async fn lead(&self, runner: &I::Runner, item: I) -> Option<Result<I::Answer>> {
        let (batch, followers) = self.take_batch(item, I::max_batch(runner));
        let mut followers = followers.into_iter();
        let mut own = None;
        // The parts run in order, and the leader's item is the first.
        let mut hand_out = |answer| {
            if own.is_none() {
                own = Some(answer);
            } else if let Some(follower) = followers.next() {
                // It may have stopped waiting.
                let _ = follower.send(Message::Answer(answer));
            }
        };
        let mut parts = Parts::new(batch.len(), self.queue_timeout);
        while let Some(part) = parts.next() {
            match I::run(runner, &batch[part.clone()]).await {
                Ok(answers) => {
                    assert_eq!(answers.len(), part.len());
                    for answer in answers {
                        hand_out(Ok(answer));
                    }
                }
                Err(error) => {
                    if !parts.halve(&part, &error) {
                        for _ in part {
                            hand_out(Err(error.clone()));
                        }
                    }
                }
            }
        }
        own
    }

    /// Returns the batch, which starts with the leader's item, and whom to answer for the others.
    fn take_batch(&self, leader: I, most: usize) -> (Vec<I>, Vec<ReplySender<I>>) {
        let queue = &mut self.state.lock().queue;
        if queue.is_empty() {
            return (vec![leader], Vec::new());
        }
        let mut keys: HashSet<_> = leader.key().into_iter().collect();
        let mut numbers = Vec::new();
        for (number, (item, _)) in queue.iter() {
            if numbers.len() + 1 == most {
                break;
            }
            if item.fits(&leader) && item.key().is_none_or(|key| keys.insert(key)) {
                numbers.push(*number);
            }
        }
        let mut batch = vec![leader];
        let mut followers = Vec::new();
        for number in numbers {
            let (item, reply) = queue.remove(&number).expect("the queue is still locked");
            batch.push(item);
            followers.push(reply);
        }
        (batch, followers)
    }
}

impl<I: BatchItem> Drop for LeaderTurn<I> {
    fn drop(&mut self) {
        let Some(shared) = self.0.take() else { return };
        loop {
            let mut state = shared.lock();
            let Some((_, (item, reply))) = state.queue.pop_first() else {
                state.free_turns += 1;
                return;
            };
            drop(state);
            match reply.send(Message::Lead(item, LeaderTurn(Some(shared.clone())))) {
                // That caller has just gone, and this loop finds another.
                Err(Message::Lead(_, mut unused)) => unused.0 = None,
                _ => return,
            }
        }
    }
}

impl<I: BatchItem> QueueGuard<'_, I> {
    /// Takes the item out of the queue. Returns `false` if it was no longer there.
    fn leave(&self) -> bool {
        self.state.lock().queue.remove(&self.number).is_some()
    }
}

impl<I: BatchItem> Drop for QueueGuard<'_, I> {
    fn drop(&mut self) {
        self.leave();
    }
}

pub fn too_many_waiting() -> Error {
    Error::Down("too many calls are waiting for it".into())
}
