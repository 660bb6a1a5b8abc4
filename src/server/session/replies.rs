//! The replies that a connection is owed, in order. While the first one waits for a store, the commands behind it
//! are run, so that a pipeline shares its reads and commits.
//!
//! | The first waits for | What runs behind it | What keeps the order on one name |
//! |---|---|---|
//! | The store's next batch | Commands on one tag, `MULTI` and `EXEC`, up to one that waits in another way | The batch |
//! | Anything else | Commands on other tags, in a *round* that ends when all of them have | Those on a tag that waits are put off |
//!
//! Any other kind of command is a barrier.

use std::collections::{HashSet, VecDeque};

use futures_util::FutureExt;
use futures_util::future::{join, join_all};

use super::input::Input;
use super::shortcut;
use crate::server::commands::call::{Call, Outcome, Pending, Reply, Round};
use crate::server::commands::caller::Caller;
use crate::server::commands::dispatch;
use crate::server::resp::{RequestLimits, Scanner};

/// The most commands that join a batch behind one, and the most that a round reaches over.
const MOST_QUEUED: usize = 1024;
const MOST_IN_ROUND: usize = 4096;

/// A round ends once it has put off this many commands for each that it has run. So a wait in a pipeline over one
/// tag costs next to nothing.
const PUT_OFF_PER_RUN: usize = 16;

/// Roughly the memory that a command holds while it waits, besides its own bytes.
const BYTES_PER_WAIT: usize = 1024;

/// The commands that have left the input, and whose replies are not written yet.
#[derive(Default)]
pub struct Replies<'a> {
    entries: VecDeque<OwedReply<'a>>,
    bytes: usize,
    /// The keys whose fields a queued command may yet list. No command on their fields runs before it has.
    listed: HashSet<Vec<u8>>,
}

struct OwedReply<'a> {
    state: ReplyState<'a>,
    /// The memory that it holds.
    bytes: usize,
}

enum ReplyState<'a> {
    /// For a command that has yet to begin its wait, also the key that a round must leave alone.
    Run(Outcome<'a>, Option<Vec<u8>>),
    /// Its wait is part of the present round.
    InRound,
    PutOff(Vec<u8>),
}

impl<'a> Replies<'a> {
    /// Whether [`Replies::next`] has nothing left to do.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.capacity() == 0
    }

    /// How much memory the commands hold.
    pub fn held_bytes(&self) -> usize {
        self.bytes + self.entries.capacity() * size_of::<OwedReply<'a>>()
    }

    /// Takes the first outcome. It is a wait only if that has to go on, and then the commands behind it have begun.
    pub fn next(&mut self, caller: &mut Caller<'a>, input: &mut Input<'_>) -> Option<Outcome<'a>> {
        let Some(OwedReply { state, bytes }) = self.entries.pop_front() else {
            *self = Self::default();
            return None;
        };
        self.bytes -= bytes;
        let (outcome, key) = match state {
            ReplyState::Run(outcome, key) => (outcome, key),
            ReplyState::PutOff(raw) => {
                with_call(&raw, |call| self.run(caller, call)).expect("it was whole")
            }
            ReplyState::InRound => {
                unreachable!("a round ends before any reply behind it is written")
            }
        };
        let outcome = self.go_on_behind(caller, input, outcome, key);
        if is_wait(&outcome) {
            caller.waiting_bytes += bytes;
        }
        Some(outcome)
    }

    /// Adds the outcome of a command that holds this much memory. `key` is what [`Replies::note`] gives.
    pub fn push(&mut self, outcome: Outcome<'a>, key: Option<Vec<u8>>, bytes: usize) {
        let bytes = bytes + if is_wait(&outcome) { BYTES_PER_WAIT } else { 0 };
        self.bytes += bytes;
        self.entries.push_back(OwedReply { state: ReplyState::Run(outcome, key), bytes });
    }

    /// Takes note of a command that has just got this outcome. Returns the key that a round must leave alone, if
    /// the command can begin one.
    pub fn note(
        &mut self,
        caller: &Caller<'_>,
        call: Call<'_>,
        outcome: &Outcome<'_>,
    ) -> Option<Vec<u8>> {
        match outcome {
            Ok(Reply::Later(_)) => key_for_round(caller, call),
            Ok(Reply::Queued(..)) => {
                let scope = dispatch::scope(caller, call).filter(|scope| scope.lists_fields)?;
                self.listed.insert(scope.key.into());
                None
            }
            _ => None,
        }
    }

    /// Puts these outcomes before all others.
    pub fn put_first(&mut self, outcomes: Vec<Outcome<'a>>) {
        for outcome in outcomes.into_iter().rev() {
            self.entries.push_front(OwedReply { state: ReplyState::Run(outcome, None), bytes: 0 });
        }
    }

    /// Keeps the outcomes of the commands that waited behind the first, and returns that one's.
    pub fn end_round(&mut self, round: Round<'a>) -> Outcome<'a> {
        for (index, outcome) in round.behind {
            self.entries[index].state = ReplyState::Run(outcome, None);
        }
        round.first
    }

    /// Ends the first command's wait if it is over, and otherwise starts the commands behind it.
    fn go_on_behind(
        &mut self,
        caller: &mut Caller<'a>,
        input: &mut Input<'_>,
        mut first: Outcome<'a>,
        key: Option<Vec<u8>>,
    ) -> Outcome<'a> {
        if let Ok(Reply::Later(pending) | Reply::Queued(pending, _)) = &mut first
            && let Some(outcome) = pending.now_or_never()
        {
            return outcome;
        }
        match (first, key) {
            (Ok(Reply::Later(first)), Some(key)) => self.start_round(caller, input, first, key),
            (first @ Ok(Reply::Queued(..)), _) => {
                self.fill_batch(caller, input);
                first
            }
            (first, _) => first,
        }
    }

    /// Runs the commands behind one that has joined a batch, so that they can join it too.
    fn fill_batch(&mut self, caller: &mut Caller<'a>, input: &mut Input<'_>) {
        let mut room = caller.service.registry.room_to_queue().min(MOST_QUEUED);
        for index in 0..MOST_QUEUED {
            let before = *input.commands;
            let is_new = match self.entries.get(index).map(|entry| &entry.state) {
                Some(ReplyState::Run(Ok(Reply::Later(_)), _)) => return,
                Some(ReplyState::Run(..) | ReplyState::InRound) => continue,
                _ if room == 0 => return,
                put_off => put_off.is_none(),
            };
            if is_new
                && self.listed.is_empty()
                && let Some((outcome, len)) = shortcut::queue(caller, input, || room)
            {
                self.push(outcome, None, len * shortcut::BYTES_HELD_PER_BYTE);
            } else if !self.run_at(index, caller, input, Self::may_follow_queued) {
                return;
            }
            if matches!(self.entries[index].state, ReplyState::Run(Ok(Reply::Later(_)), _)) {
                return;
            }
            room = room.saturating_sub((*input.commands - before).max(1) as usize);
        }
    }

    fn may_follow_queued(&self, caller: &Caller<'_>, call: Call<'_>) -> bool {
        match dispatch::scope(caller, call) {
            Some(scope) => !(scope.names_field && self.listed.contains(scope.key)),
            None => dispatch::bounds_transaction(caller, call),
        }
    }

    fn run(&mut self, caller: &mut Caller<'a>, call: Call<'_>) -> (Outcome<'a>, Option<Vec<u8>>) {
        let outcome = dispatch::run(caller, call);
        let key = self.note(caller, call, &outcome);
        (outcome, key)
    }

    /// Starts the commands behind `first` that are about other tags. Returns a wait for all of them together,
    /// which ends in a [`Round`].
    #[cold]
    fn start_round(
        &mut self,
        caller: &mut Caller<'a>,
        input: &mut Input<'_>,
        first: Pending<'a>,
        key: Vec<u8>,
    ) -> Outcome<'a> {
        let mut waiting_keys = HashSet::from([key]);
        let mut waits = Vec::new();
        let mut permits = caller.service.ahead_limit.start_round();
        let (mut started, mut put_off) = (0, 0);
        for index in 0..MOST_IN_ROUND {
            let key_of = |call: Call<'_>| (key_for_round(caller, call), call.raw.len());
            let next = match self.entries.get(index).map(|entry| &entry.state) {
                Some(ReplyState::Run(outcome, _)) if !is_wait(outcome) => continue,
                Some(ReplyState::Run(..) | ReplyState::InRound) => None,
                Some(ReplyState::PutOff(raw)) => with_call(raw, key_of),
                None => with_call(input.bytes(), key_of),
            };
            let Some((Some(key), len)) = next else { break };
            if waiting_keys.contains(&key) {
                put_off += 1;
                if put_off > PUT_OFF_PER_RUN * (started + 1) {
                    break;
                }
                if index == self.entries.len() {
                    self.put_off(input, len);
                }
                continue;
            }
            if !permits.take() {
                break;
            }
            started += 1;
            self.run_at(index, caller, input, |_, _, _| true);
            let state = &mut self.entries[index].state;
            match std::mem::replace(state, ReplyState::InRound) {
                ReplyState::Run(Ok(Reply::Later(pending) | Reply::Queued(pending, _)), _) => {
                    waiting_keys.insert(key);
                    waits.push(async move { (index, pending.await) });
                }
                ended => *state = ended,
            }
        }
        Ok(Reply::Later(Box::pin(async move {
            let (first, behind) = join(first, join_all(waits)).await;
            permits.finish();
            Ok(Reply::Round(Round { first, behind }.into()))
        })))
    }

    /// Moves the input's first command, of `len` bytes, to the end of the queue without running it.
    fn put_off(&mut self, input: &mut Input<'_>, len: usize) {
        let state = ReplyState::PutOff(input.bytes()[..len].into());
        input.take(1, len);
        self.bytes += len;
        self.entries.push_back(OwedReply { state, bytes: len });
    }

    /// Runs the command that was put off at `index`, or at the end of the queue the input's next. Returns whether it
    /// did: there may be no whole one, or `may_run` may refuse it.
    fn run_at(
        &mut self,
        index: usize,
        caller: &mut Caller<'a>,
        input: &mut Input<'_>,
        may_run: fn(&Self, &Caller<'_>, Call<'_>) -> bool,
    ) -> bool {
        let put_off = match self.entries.get(index).map(|entry| &entry.state) {
            Some(ReplyState::PutOff(raw)) => Some(raw.clone()),
            _ => None,
        };
        let held_before = caller.waiting_bytes;
        let try_run = |call: Call<'_>| {
            if !may_run(self, caller, call) {
                return None;
            }
            Some((self.run(caller, call), call.raw.len()))
        };
        let bytes = put_off.as_deref().unwrap_or(input.bytes());
        let Some(((mut outcome, key), len)) = with_call(bytes, try_run).flatten() else {
            return false;
        };
        let held = std::mem::replace(&mut caller.waiting_bytes, held_before) - held_before;
        if put_off.is_some() {
            self.entries[index].state = ReplyState::Run(outcome, key);
        } else {
            input.take_served(&mut outcome, len);
            self.push(outcome, key, len + held);
        }
        true
    }
}

/// Whether the outcome is not known yet.
#[inline]
pub fn is_wait(outcome: &Outcome<'_>) -> bool {
    matches!(outcome, Ok(Reply::Later(_) | Reply::Queued(..)))
}

/// Calls `work` with the command that `bytes` start with, if that is whole and has a name.
fn with_call<T>(bytes: &[u8], work: impl FnOnce(Call<'_>) -> T) -> Option<T> {
    let mut scanner = Scanner::default();
    let request = scanner.scan(bytes, &RequestLimits::AUTHENTICATED).ok()??;
    let call = Call { args: request.args, raw: &bytes[..request.len], input: bytes };
    (call.args.len() > 0).then(|| work(call))
}

/// The command's key, if the command may be part of a round. A round lasts as long as its longest wait, so a
/// snowflake tag whose requests are queueing for clock ticks is left out.
fn key_for_round(caller: &Caller<'_>, call: Call<'_>) -> Option<Vec<u8>> {
    let scope = dispatch::scope(caller, call)?;
    let is_crowded = caller.with_tag(scope.name, |tag| Some(tag.is_crowded())) == Some(true);
    if is_crowded { None } else { Some(scope.key.into()) }
}
