//! Lets calls that wait at the same time share one call to the store.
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

/// What one caller asks for.
#[async_trait]
pub trait Item: Send + Sync + Sized {
    /// What runs a batch.
    type Runner: Sync;
    type Answer: Send;

    /// The most items in a batch.
    fn most(runner: &Self::Runner) -> usize;

    /// Two items with the same key never share a batch.
    fn key(&self) -> Option<&str>;

    /// Whether it may join the batch of this leader. If not, it waits for a later one.
    fn fits(&self, leader: &Self) -> bool;

    /// Returns an answer for each item, in order. [`Error::Rejected`] means that nothing was done.
    async fn run(runner: &Self::Runner, batch: &[Self]) -> Result<Vec<Self::Answer>>;
}

pub struct Group<I: Item> {
    state: Arc<Mutex<State<I>>>,
    /// How long an item may wait in the queue. Nothing else limits the queue's length.
    patience: Duration,
}

struct State<I: Item> {
    /// While there is one, the queue is empty.
    free_turns: usize,
    /// By ticket number, which is the order of arrival.
    queue: BTreeMap<u64, (I, Reply<I>)>,
    tickets: u64,
}

type Reply<I> = oneshot::Sender<Message<I>>;

enum Message<I: Item> {
    Answer(Result<I::Answer>),
    /// The caller gets its item back, with a turn.
    Lead(I, Turn<I>),
}

/// The right to run a batch. Dropping it passes it on, even from a message that was never read.
struct Turn<I: Item>(Option<Arc<Mutex<State<I>>>>);

/// A place in the queue. Dropping it takes the item out, unless a leader has done so.
struct Ticket<'a, I: Item> {
    state: &'a Mutex<State<I>>,
    number: u64,
}

impl<I: Item> Group<I> {
    pub fn new(turns: usize, patience: Duration) -> Self {
        let state = State { free_turns: turns, queue: BTreeMap::new(), tickets: 0 };
        Self { state: Arc::new(Mutex::new(state)), patience }
    }

    /// `None` if the leader of the item's batch was dropped, so that its outcome is unknown.
    pub async fn call(&self, runner: &I::Runner, item: I) -> Option<Result<I::Answer>> {
        match self.wait(item).await? {
            Message::Answer(answer) => Some(answer),
            Message::Lead(item, _turn) => self.lead(runner, item).await,
        }
    }

    /// Returns a turn or an answer.
    async fn wait(&self, item: I) -> Option<Message<I>> {
        let (ticket, mut message) = {
            let mut state = self.state.lock();
            if state.free_turns > 0 {
                state.free_turns -= 1;
                return Some(Message::Lead(item, Turn(Some(self.state.clone()))));
            }
            let ((reply, message), number) = (oneshot::channel(), state.tickets);
            state.tickets += 1;
            state.queue.insert(number, (item, reply));
            (Ticket { state: &self.state, number }, message)
        };
        if let Ok(message) = timeout(self.patience, &mut message).await {
            return message.ok();
        }
        // An item that is in a batch by now gets the time for that batch to end.
        if !ticket.leave()
            && let Ok(message) = timeout(self.patience * 2, message).await
        {
            return message.ok();
        }
        Some(Message::Answer(Err(crowded())))
    }

    async fn lead(&self, runner: &I::Runner, item: I) -> Option<Result<I::Answer>> {
        let (batch, followers) = self.take_batch(item, I::most(runner));
        let (mut own, mut followers) = (None, followers.into_iter());
        // The parts run in order, and the leader's item is the first.
        let mut hand_out = |answer| match own {
            None => own = Some(answer),
            Some(_) => drop(followers.next().map(|reply| reply.send(Message::Answer(answer)))),
        };
        let (mut next, mut later) = (Some(&batch[..]), Vec::new());
        while let Some(part) = next.take().or_else(|| later.pop()) {
            match I::run(runner, part).await {
                Ok(answers) => {
                    assert_eq!(answers.len(), part.len());
                    answers.into_iter().for_each(|answer| hand_out(Ok(answer)));
                }
                // Halving leaves the item that is at fault to fail alone, in few calls.
                Err(Error::Rejected(_)) if part.len() > 1 => {
                    let (first, second) = part.split_at(part.len() / 2);
                    later.extend([second, first]);
                }
                Err(error) => part.iter().for_each(|_| hand_out(Err(error.clone()))),
            }
        }
        own
    }

    /// Returns the batch, which starts with the leader's item, and whom to answer for the others.
    fn take_batch(&self, leader: I, most: usize) -> (Vec<I>, Vec<Reply<I>>) {
        let queue = &mut self.state.lock().queue;
        if queue.is_empty() {
            return (vec![leader], Vec::new());
        }
        let mut keys: HashSet<_> = leader.key().into_iter().collect();
        let fitting = queue.iter().filter(|(_, (item, _))| {
            item.fits(&leader) && item.key().is_none_or(|key| keys.insert(key))
        });
        let numbers: Vec<u64> = fitting.map(|(number, _)| *number).take(most - 1).collect();
        let mut taken = (vec![leader], Vec::new());
        taken.extend(numbers.iter().filter_map(|number| queue.remove(number)));
        taken
    }
}

impl<I: Item> Drop for Turn<I> {
    fn drop(&mut self) {
        let Some(shared) = self.0.take() else { return };
        loop {
            let mut state = shared.lock();
            let Some((_, (item, reply))) = state.queue.pop_first() else {
                state.free_turns += 1;
                return;
            };
            drop(state);
            match reply.send(Message::Lead(item, Turn(Some(shared.clone())))) {
                // That caller has just gone, and this loop finds another.
                Err(Message::Lead(_, mut unused)) => unused.0 = None,
                _ => return,
            }
        }
    }
}

impl<I: Item> Ticket<'_, I> {
    /// Whether the item was still queued.
    fn leave(&self) -> bool {
        self.state.lock().queue.remove(&self.number).is_some()
    }
}

impl<I: Item> Drop for Ticket<'_, I> {
    fn drop(&mut self) {
        self.leave();
    }
}

/// The error for a call that has waited in line for too long.
pub fn crowded() -> Error {
    Error::Down("too many calls are waiting for it".into())
}
