//! Takes a script from `EVAL` to its reply: its turn on its keys, its waits, and its runs after a conflict.
//!
//! An endless loop stalls nobody. Past a small allowance, a script starts again under a lock that only one script holds,
//! and fails at the full limit.

use std::hash::RandomState;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::task::yield_now;
use tokio::time::timeout;

use super::calls::ScriptCalls;
use crate::engine::check_name;
use crate::server::commands::call::{Call, Outcome, Reply, reply};
use crate::server::commands::caller::Caller;
use crate::server::commands::command::Command;
use crate::server::commands::counters::Counters;
use crate::server::commands::new_counters::create_all;
use crate::server::commands::view::{View, ViewFailure};
use crate::server::lua::{self, Allowance, Ending, ScriptInput, Word};
use crate::server::refusal::{Code, Refusal};
use crate::server::resp::Frame;
use crate::server::service::auth::Role;
use crate::server::service::scripts::{Script, mentions};

/// How often a script runs before a conflict is its error.
const MOST_RUNS: usize = 64;

/// How long it waits for its turn.
const TURN_WAIT: Duration = Duration::from_secs(5);

/// One `EVAL`.
pub struct ScriptRun<'a> {
    table: &'static [Command],
    input: ScriptInput,
    calls: ScriptCalls<'a>,
    /// The view of the transaction that the script is in.
    outer: Option<View>,
    allowance: Allowance,
    /// The locks of its keys, if it has taken its turn.
    turns: Vec<MutexGuard<'a, ()>>,
    runs: usize,
}

/// What a script needs next.
enum Next<'a> {
    Answer(Outcome<'a>),
    Turn,
    /// To wait for a command, if there is one, and to start again.
    Wait,
    /// To create the counters that it holds, and then to give this reply.
    Create(Box<Frame>),
    /// To run from scratch.
    Rerun,
}

impl<'a> ScriptRun<'a> {
    /// Takes the keys and arguments from the `call`.
    pub fn new(
        table: &'static [Command],
        caller: &Caller<'a>,
        script: Arc<Script>,
        call: Call<'_>,
        key_count: usize,
    ) -> Self {
        let values = call.args.from(3).map(Word::from_slice).collect();
        let input = ScriptInput { script, values, key_count, random: RandomState::new() };
        let outer = caller.view.clone();
        let calls = ScriptCalls::new(table, caller.fork(), outer.clone());
        Self { table, input, calls, outer, allowance: Allowance::Quick, turns: Vec::new(), runs: 1 }
    }

    /// Answers at once if the script needn't wait.
    pub fn start(mut self) -> Outcome<'a> {
        let may_run = !self.input.script.takes_turns() || self.try_turn();
        let next = if may_run { self.step() } else { Next::Turn };
        match next {
            Next::Answer(outcome) => self.conclude(outcome),
            next => Ok(Reply::Later(Box::pin(async move {
                let outcome = self.finish(next).await;
                self.conclude(outcome)
            }))),
        }
    }

    async fn finish(&mut self, mut next: Next<'a>) -> Outcome<'a> {
        loop {
            match next {
                Next::Answer(outcome) => return outcome,
                Next::Turn => self.await_turn().await?,
                Next::Wait => self.calls.wait().await,
                Next::Create(frame) => {
                    let created = self.create().await;
                    if let Some(ViewFailure::Conflict) = self.calls.view.failure() {
                        self.prepare_rerun().await?;
                    } else {
                        created?;
                        return reply(*frame);
                    }
                }
                Next::Rerun => self.prepare_rerun().await?,
            }
            next = match self.allowance {
                Allowance::Quick => self.step(),
                Allowance::Full => {
                    // The session's first look at this future must not use up the pause below.
                    yield_now().await;
                    let _alone = lock(&self.calls.caller.service.scripts.long_run).await?;
                    let next = self.step();
                    // The other connections are served before the next long script is.
                    yield_now().await;
                    next
                }
            };
        }
    }

    /// Runs the script from its start, until it ends or is stopped.
    fn step(&mut self) -> Next<'a> {
        self.calls.rewind();
        let ending = match self.calls.view.failure() {
            None => lua::run(&self.input, self.allowance, &mut self.calls),
            Some(_) => Ending::Stopped,
        };
        match (self.calls.view.failure(), ending) {
            (Some(ViewFailure::Conflict), _) => {
                self.input.script.note_run(true);
                Next::Rerun
            }
            (Some(ViewFailure::Refused(refusal)), _) | (None, Ending::Failed(refusal)) => {
                Next::Answer(Err(refusal))
            }
            (None, Ending::Returned(frame)) => {
                if self.calls.view.held(|held| held.is_empty()) {
                    Next::Answer(reply(frame))
                } else {
                    Next::Create(frame.into())
                }
            }
            (None, Ending::Stopped) => Next::Wait,
            (None, Ending::NeedsMore) => {
                self.allowance = Allowance::Full;
                Next::Wait
            }
        }
    }

    /// Creates the counters that the script holds. A conflict is recorded in the view.
    async fn create(&mut self) -> Result<(), Refusal> {
        let counters = Counters::of(&self.calls.caller)?;
        self.calls.check_seed_is_alone()?;
        create_all(&counters, &self.calls.view).await
    }

    async fn prepare_rerun(&mut self) -> Result<(), Refusal> {
        if self.runs >= MOST_RUNS {
            return Err(Code::Loading.because(format!(
                "other clients have moved the script's counters in each of its {MOST_RUNS} runs; try again"
            )));
        }
        self.runs += 1;
        // The transaction's own value may be the stale one.
        self.calls = ScriptCalls::new(self.table, self.calls.caller.fork(), None);
        yield_now().await;
        self.await_turn().await
    }

    /// Takes the script's turn if nobody else has it.
    fn try_turn(&mut self) -> bool {
        let guards = self.locks().into_iter().map(Mutex::try_lock).collect::<Result<_, _>>();
        self.turns = guards.unwrap_or_default();
        !self.turns.is_empty()
    }

    async fn await_turn(&mut self) -> Result<(), Refusal> {
        if self.turns.is_empty() {
            for turn in self.locks() {
                self.turns.push(lock(turn).await?);
            }
        }
        Ok(())
    }

    /// The locks of its keys. A script that names none takes turns with itself.
    fn locks(&self) -> Vec<&'a Mutex<()>> {
        let scripts = &self.calls.caller.service.scripts;
        match self.input.key_count {
            0 => scripts.turns_of([&self.input.script.sha[..]].into_iter()),
            _ => scripts.turns_of(self.input.keys()),
        }
    }

    fn conclude(&self, outcome: Outcome<'a>) -> Outcome<'a> {
        let script = &self.input.script;
        if let Some(outer) = &self.outer {
            self.calls.view.pass_to(outer);
        }
        match &outcome {
            Ok(_) => script.note_run(self.calls.view.has_conditional_write()),
            Err(refusal) => {
                note_failure(&self.calls.caller, &script.text, self.input.keys(), refusal)
            }
        }
        outcome
    }
}

/// Keeps a plain `SET` from taking the place of a script that was to draw. Clients don't fall back after
/// `LOADING`, and a user who may not draw from a counter has no say in it.
pub fn note_failure<'k>(
    caller: &Caller<'_>,
    text: &[u8],
    keys: impl Iterator<Item = &'k [u8]>,
    refusal: &Refusal,
) {
    let Some(user) = caller.user.as_ref().filter(|user| user.role >= Role::Issue) else { return };
    if refusal.code != Code::Loading && mentions(text, "incr") {
        let service = caller.service;
        for name in keys.flat_map(check_name).filter(|name| user.sees(name)) {
            service.failed_scripts.note(name, refusal, service.clock.monotonic());
        }
    }
}

async fn lock(turn: &Mutex<()>) -> Result<MutexGuard<'_, ()>, Refusal> {
    timeout(TURN_WAIT, turn.lock()).await.map_err(|_| {
        Code::Loading.because("too many scripts are waiting for their turn; try again")
    })
}
