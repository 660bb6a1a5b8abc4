//! Runs a transaction that has a [`View`]. Its replies are held until it ends, since a conflict makes them
//! all null, and since a later draw decides what an earlier read gives.

use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::task::coop::consume_budget;
use tokio::task::yield_now;

use super::refused::RefusedKeys;
use crate::server::commands::call::{Call, Outcome, Reply};
use crate::server::commands::caller::Caller;
use crate::server::commands::command::{Command, Reach};
use crate::server::commands::counters::Counters;
use crate::server::commands::job::Job;
use crate::server::commands::look_up::look_up;
use crate::server::commands::turn::BUDGET;
use crate::server::commands::view::{CounterEvent, View, ViewFailure};
use crate::server::refusal::{Code, Refusal};
use crate::server::resp::{self, RequestLimits, Scanner};

/// The most commands that wait for the store's batches together.
const MOST_QUEUED: usize = 1024;

/// The most bytes of replies that are held. IDs take none until they are written.
const MOST_REPLY_BYTES: usize = 16 << 20;

/// A transaction on its way from `EXEC` to its reply.
pub struct ViewedTransaction<'a> {
    table: &'static [Command],
    caller: Caller<'a>,
    view: View,
    is_watched: bool,
    /// The commands that have begun, in order.
    begun: Vec<BegunCommand<'a>>,
    /// How many of them have ended. The others may wait for a batch.
    ended: usize,
    reply_bytes: usize,
}

/// One command of the transaction.
struct BegunCommand<'a> {
    request: Bytes,
    job: Job,
    outcome: Outcome<'a>,
}

impl<'a> ViewedTransaction<'a> {
    /// Takes the view that `WATCH` has begun, if there is one.
    pub fn new(table: &'static [Command], caller: Caller<'a>, watch: Option<View>) -> Self {
        let is_watched = watch.is_some();
        let view = watch.unwrap_or_default();
        Self { table, caller, view, is_watched, begun: Vec::new(), ended: 0, reply_bytes: 0 }
    }

    /// Runs the queued `requests`, and gives the reply of `EXEC`.
    pub async fn run(mut self, requests: Bytes) -> Outcome<'a> {
        match self.run_commands(requests).await {
            Ok(()) => {}
            Err(ViewFailure::Conflict) => return Ok(Reply::Executed(None)),
            Err(ViewFailure::Refused(refusal)) => return Err(refusal),
        }
        self.read_again().await;
        Ok(Reply::Executed(Some(self.begun.into_iter().map(|command| command.outcome).collect())))
    }

    async fn run_commands(&mut self, mut requests: Bytes) -> Result<(), ViewFailure> {
        // This check spares a gap, and only the one after the writes decides.
        self.check_watched().await?;
        let mut scanner = Scanner::default();
        let mut refused = RefusedKeys::default();
        while let Ok(Some(request)) = scanner.scan(&requests, &RequestLimits::AUTHENTICATED) {
            let raw = requests.slice(..request.len);
            let call = Call { args: request.args, raw: &raw, input: &raw };
            let command = look_up(self.table, &self.caller, call);
            let job = command.as_ref().map_or(Job::Other, |command| command.job);
            let reach = command.as_ref().map_or(Reach::Anything, |command| command.reach);
            if !matches!(reach, Reach::OneTag | Reach::Fields) {
                self.settle().await?;
            }
            let is_watched_write = matches!(job, Job::Draws | Job::Sets)
                && self.view.covers(&String::from_utf8_lossy(call.args.at(1)));
            self.caller.view = Some(self.view.at(self.begun.len() + 1));
            let outcome = refused
                .check(job, call)
                .and(command)
                .and_then(|command| (command.run)(&mut self.caller, call));
            let may_go_on =
                matches!(outcome, Ok(Reply::Queued(..))) || self.ended < self.begun.len();
            let must_end = self.is_watched
                || matches!(outcome, Ok(Reply::Later(_)))
                || self.begun.len() - self.ended >= MOST_QUEUED
                || self.caller.service.registry.room_to_queue() == 0;
            self.begun.push(BegunCommand { request: raw.clone(), job, outcome });
            if must_end || !may_go_on {
                self.settle().await?;
            }
            refused.note(job, call, &self.begun[self.begun.len() - 1].outcome);
            requests = requests.slice(raw.len()..);
            // Clients take any array for a commit. Only an error that Redis gives too may stand in one.
            if is_watched_write
                && let Some(BegunCommand { outcome: Err(refusal), .. }) = self.begun.last()
                && refusal.code != Code::Err
            {
                return Err(ViewFailure::Refused(refusal.clone()));
            }
            self.give_way().await;
        }
        self.settle().await?;
        self.check_watched().await
    }

    /// Waits for the commands that have begun, in their order.
    async fn settle(&mut self) -> Result<(), ViewFailure> {
        for command in &mut self.begun[self.ended..] {
            finish(&mut command.outcome).await;
            if let Ok(Reply::Frame(frame)) = &command.outcome {
                self.reply_bytes += resp::size_of(frame);
            }
        }
        self.ended = self.begun.len();
        if self.reply_bytes > MOST_REPLY_BYTES {
            let cause =
                format!("this MULTI's replies pass {MOST_REPLY_BYTES} bytes; use a plain pipeline");
            return Err(ViewFailure::Refused(Code::Limit.because(cause)));
        }
        self.view.check()
    }

    /// Fails if a watched counter has moved. One that was written has been compared by that write.
    async fn check_watched(&mut self) -> Result<(), ViewFailure> {
        self.view.check()?;
        self.caller.view = None;
        let counters = Counters::of(&self.caller).map_err(ViewFailure::Refused)?;
        let is_unchanged = async |(name, seen): (String, CounterEvent)| match seen {
            CounterEvent::Read(value) => {
                Ok::<_, Refusal>(counters.clone().read(name).wait().await? == value)
            }
            _ => counters.exists(&name).wait().await,
        };
        let checks = try_join_all(self.view.unwritten().into_iter().map(is_unchanged)).await;
        if checks.map_err(ViewFailure::Refused)?.contains(&false) {
            Err(ViewFailure::Conflict)
        } else {
            Ok(())
        }
    }

    /// Gives each read its final reply, from the view, which now has all the writes. The refusals of those
    /// that were queued are known only now.
    async fn read_again(&mut self) {
        let mut scanner = Scanner::default();
        let mut refused = RefusedKeys::default();
        let overtaken = self.view.overtaken_reads();
        for (index, BegunCommand { request: raw, job, outcome }) in
            self.begun.iter_mut().enumerate()
        {
            let Ok(Some(request)) = scanner.scan(raw, &RequestLimits::AUTHENTICATED) else {
                continue;
            };
            let call = Call { args: request.args, raw, input: raw };
            match (refused.check(*job, call), *job) {
                _ if outcome.is_err() => refused.note(*job, call, outcome),
                (Err(refusal), _) => *outcome = Err(refusal),
                (_, Job::Script) if overtaken.contains(&(index + 1)) => {
                    *outcome = Err(Code::Unsafe.because(
                        "a counter has moved between this script's read and the MULTI's draw; let the \
                         script draw",
                    ));
                }
                (_, Job::Reads) => {
                    self.caller.view = Some(self.view.at(index + 1));
                    *outcome = look_up(self.table, &self.caller, call)
                        .and_then(|command| (command.run)(&mut self.caller, call));
                    finish(outcome).await;
                }
                _ => {}
            }
            consume_budget().await;
        }
    }

    /// Lets other connections have their turn, if this one has had its own.
    async fn give_way(&mut self) {
        if self.caller.extra_work > BUDGET {
            self.caller.extra_work = 0;
            yield_now().await;
        }
        consume_budget().await;
    }
}

/// Replaces a wait with its outcome.
async fn finish(outcome: &mut Outcome<'_>) {
    if let Ok(Reply::Later(pending) | Reply::Queued(pending, _)) = outcome {
        *outcome = pending.await;
    }
}
