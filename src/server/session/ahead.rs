//! While one command waits for a store, runs the commands behind it that are about other tags, so
//! that a pipeline over many tags shares its reads and commits. Replies keep their order, and so do
//! the commands on any one tag. Any other kind of command is a barrier.

use std::collections::{HashSet, VecDeque};

use futures_util::FutureExt;
use futures_util::future::{join, join_all};

use crate::engine::FIELD_MARK;
use crate::server::commands::call::{Call, Outcome, Pending, Reply, Round};
use crate::server::commands::caller::Caller;
use crate::server::commands::dispatch;
use crate::server::resp::{RequestLimits, Scanner};

/// How far to look, in commands.
const REACH: usize = 4096;

/// The search for commands to run ends once it has passed over this many for each that it ran. So a
/// wait in a pipeline over one tag costs next to nothing.
const PASSED_PER_RUN: usize = 16;

/// The commands that ran ahead: for each of the next in the input, its outcome if it has run.
#[derive(Default)]
pub struct Ahead<'a>(VecDeque<Option<Outcome<'a>>>);

impl<'a> Ahead<'a> {
    /// Whether no command has run ahead, so that the next one can simply be run.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How much memory the list of outcomes holds.
    pub fn held_bytes(&self) -> usize {
        self.0.capacity() * size_of::<Option<Outcome<'a>>>()
    }

    /// Returns the outcome of the next command, and runs it if it has not run ahead.
    #[inline]
    pub fn run_next(&mut self, caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
        if self.is_empty() { dispatch::run(caller, call) } else { self.take_next(caller, call) }
    }

    /// The command shares no draw with identical ones after it, since each of those has its own entry
    /// here.
    #[cold]
    fn take_next(&mut self, caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
        let done = self.0.pop_front().flatten();
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
        done.unwrap_or_else(|| dispatch::run(caller, Call { input: call.raw, ..call }))
    }

    /// Starts the commands behind `call`, if its outcome `first` is not ready at once. Returns a
    /// wait for all of them together, which ends in a [`Round`].
    #[cold]
    pub fn wait(
        &mut self,
        caller: &mut Caller<'a>,
        call: Call<'_>,
        mut first: Pending<'a>,
    ) -> Outcome<'a> {
        let mut rest = &call.input[call.raw.len()..];
        if rest.is_empty() {
            return Ok(Reply::Later(first));
        }
        if let Some(outcome) = (&mut first).now_or_never() {
            return outcome;
        }
        let Some(name) = tag_for_round(caller, call) else { return Ok(Reply::Later(first)) };
        let mut waiting_tags = HashSet::from([name.to_vec()]);
        let (mut scanner, mut waits) = (Scanner::default(), Vec::new());
        let (mut permits, mut run, mut passed) = (caller.service.ahead_limit.start_round(), 0, 0);
        for index in 0..REACH {
            let Ok(Some(request)) = scanner.scan(rest, &RequestLimits::AUTHENTICATED) else {
                break;
            };
            let raw = &rest[..request.len];
            let call = Call { args: request.args, raw, input: raw };
            rest = &rest[raw.len()..];
            if matches!(self.0.get(index), Some(Some(_))) {
                continue;
            }
            let Some(name) = tag_for_round(caller, call) else { break };
            if waiting_tags.contains(name) {
                passed += 1;
                if passed > PASSED_PER_RUN * (run + 1) {
                    break;
                }
                continue;
            }
            if !permits.take() {
                break;
            }
            run += 1;
            match dispatch::run(caller, call) {
                Ok(Reply::Later(pending) | Reply::Queued(pending, _)) => {
                    waiting_tags.insert(name.to_vec());
                    waits.push(async move { (index, pending.await) });
                }
                outcome => self.put(index, outcome),
            }
        }
        Ok(Reply::Later(Box::pin(async move {
            let (first, behind) = join(first, join_all(waits)).await;
            permits.finish();
            Ok(Reply::Round(Round { first, behind }.into()))
        })))
    }

    /// Keeps the outcomes of the commands that ran ahead, and returns that of the first command.
    pub fn end_round(&mut self, round: Round<'a>) -> Outcome<'a> {
        round.behind.into_iter().for_each(|(index, outcome)| self.put(index, outcome));
        round.first
    }

    fn put(&mut self, index: usize, outcome: Outcome<'a>) {
        if self.0.len() <= index {
            self.0.resize_with(index + 1, || None);
        }
        self.0[index] = Some(outcome);
    }
}

/// The command's tag, if the command may be part of a round. A round lasts as long as its longest
/// wait, so a snowflake tag whose requests are queueing for clock ticks is left out. A field counts as
/// its key, since commands name it either way.
fn tag_for_round<'r>(caller: &Caller<'_>, call: Call<'r>) -> Option<&'r [u8]> {
    let is_crowded = |name| caller.with_tag(name, |tag| Some(tag.is_crowded())) == Some(true);
    let name = dispatch::only_tag(caller, call).filter(|name| !is_crowded(name))?;
    name.split(|byte| *byte == FIELD_MARK as u8).next()
}
