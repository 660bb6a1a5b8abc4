//! Turns a connection's input into its output. Nothing here awaits or touches a socket: a session
//! runs until it needs input, has had its turn, must wait, or must close, and says which.

mod batch;
mod caller;
mod connection;
mod describe;
mod ids;
mod info;
mod keys;
mod sentinel;
mod table;
mod tags;
#[cfg(test)]
mod tests;
mod transaction;

use std::sync::Arc;

use batch::Batch;
use bytes::{Buf, BytesMut};
use caller::Caller;
use futures_util::future::BoxFuture;

use crate::refusal::{Code, Refusal};
use crate::resp::{self, Args, Frame, Limits, Scanner};
use crate::service::Service;
use crate::stats::Client;

/// A session stops once this much output is waiting, whatever its commands ask for.
pub const OUTPUT_WATERMARK: usize = 48 << 10;

/// The work in one turn, counted in plain IDs written: a fraction of a millisecond.
const BUDGET: usize = 32 << 10;
const COMMAND_COST: usize = 16;

/// The most identical commands that one claim serves.
const MAX_REPEATS: usize = 1024;

pub enum Stop<'a> {
    Input,
    /// It has had its turn, or the output is past the watermark.
    Budget,
    /// Pass the outcome to [`Session::resume`].
    Wait(Pending<'a>),
    Close,
}

pub type Pending<'a> = BoxFuture<'a, Outcome<'a>>;
pub type Outcome<'a> = Result<Reply<'a>, Refusal>;

pub enum Reply<'a> {
    /// Boxed, so that the hot path doesn't move a frame's worth of bytes around.
    Frame(Box<Frame>),
    Frames(Vec<Frame>),
    Ids(Batch),
    Later(Pending<'a>),
    /// The replies to this many queued commands, as one array.
    Replay(u64, BytesMut),
    Close(Vec<Frame>),
}

/// One command to run.
#[derive(Clone, Copy)]
struct Call<'r> {
    args: Args<'r>,
    /// Its bytes, and all the input from its start on.
    raw: &'r [u8],
    input: &'r [u8],
}

pub struct Session<'a> {
    caller: Caller<'a>,
    scanner: Scanner,
    /// A reply that is partly written.
    batch: Option<Batch>,
    /// What is left of a transaction. It runs before any more input does.
    replay: BytesMut,
    commands: u64,
}

impl<'a> Session<'a> {
    pub fn new(service: &'a Service, client: Arc<Client>) -> Self {
        let (scanner, batch, replay, commands) = Default::default();
        Self { caller: Caller::new(service, client), scanner, batch, replay, commands }
    }

    /// Consumes the commands that it runs.
    pub fn execute(&mut self, input: &mut BytesMut, output: &mut BytesMut) -> Stop<'a> {
        self.caller.refresh_user();
        let mut budget = BUDGET;
        let stop = loop {
            if budget == 0 || output.len() >= OUTPUT_WATERMARK {
                break Stop::Budget;
            }
            if let Some(batch) = &mut self.batch {
                if batch.write(output, &mut budget) {
                    self.batch = None;
                }
            } else if let Some(stop) = self.run_next(input, output, &mut budget) {
                break stop;
            }
        };
        self.caller.client.commands.set(self.commands);
        stop
    }

    /// Takes the outcome of a wait, or a refusal to send before closing.
    pub fn resume(&mut self, outcome: Outcome<'a>, output: &mut BytesMut) -> Stop<'a> {
        self.answer(outcome, output, &mut 0).unwrap_or(Stop::Budget)
    }

    pub fn is_authenticated(&self) -> bool {
        self.caller.user.is_some()
    }

    pub fn queued_bytes(&self) -> usize {
        self.replay.len() + self.caller.transaction.as_ref().map_or(0, |queue| queue.bytes())
    }

    pub fn shrink(&mut self) {
        self.scanner.shrink();
    }

    /// Frees all that is queued, for a connection that will run nothing more.
    pub fn abandon(&mut self) {
        (self.batch, self.replay, self.caller.transaction) = Default::default();
    }

    #[inline]
    fn run_next(
        &mut self,
        input: &mut BytesMut,
        output: &mut BytesMut,
        budget: &mut usize,
    ) -> Option<Stop<'a>> {
        let replaying = !self.replay.is_empty();
        let trusted = replaying || self.is_authenticated();
        let limits = if trusted { &Limits::AUTHENTICATED } else { &Limits::BEFORE_AUTH };
        let source = if replaying { &mut self.replay } else { input };
        let request = match self.scanner.scan(source, limits) {
            Ok(Some(request)) => request,
            Ok(None) => return Some(Stop::Input),
            Err(refusal) => {
                self.answer(Err(refusal), output, budget);
                return Some(Stop::Close);
            }
        };
        *budget = budget.saturating_sub(COMMAND_COST + request.len / 16);
        let (call, len) =
            (Call { args: request.args, raw: &source[..request.len], input: source }, request.len);
        if call.args.len() == 0 {
            source.advance(len);
            return None;
        }
        let outcome = table::dispatch(&mut self.caller, call);
        let served = if let Ok(Reply::Ids(batch)) = &outcome { batch.commands() } else { 1 };
        source.advance(len * served);
        if replaying && source.is_empty() {
            *source = BytesMut::new();
        }
        self.commands += served as u64;
        self.answer(outcome, output, budget)
    }

    #[inline]
    fn answer(
        &mut self,
        outcome: Outcome<'a>,
        output: &mut BytesMut,
        budget: &mut usize,
    ) -> Option<Stop<'a>> {
        let protocol = self.caller.protocol;
        match outcome {
            Ok(Reply::Ids(mut batch)) => {
                if !batch.write(output, budget) {
                    self.batch = Some(batch);
                }
            }
            Ok(Reply::Frame(frame)) => protocol.write(*frame, output),
            Ok(Reply::Frames(frames)) => {
                frames.into_iter().for_each(|frame| protocol.write(frame, output))
            }
            Ok(Reply::Later(pending)) => return Some(Stop::Wait(pending)),
            Ok(Reply::Replay(count, commands)) => {
                resp::write_array_header(count, output);
                self.replay = commands;
            }
            Ok(Reply::Close(last)) => {
                last.into_iter().for_each(|frame| protocol.write(frame, output));
                return Some(Stop::Close);
            }
            Err(refusal) => {
                self.caller.service.stats.count_error(refusal.code);
                protocol.write(resp::error(&refusal), output);
            }
        }
        None
    }
}

impl Call<'_> {
    /// How many times in a row the input holds this very command.
    #[inline]
    fn repeats(&self) -> u64 {
        let len = self.raw.len();
        let run = &self.input[..self.input.len().min(len * MAX_REPEATS)];
        if !run[len..].starts_with(self.raw) {
            return 1;
        }
        // Input that equals itself one command later is that command all along.
        if run[len..] == run[..run.len() - len] {
            return (run.len() / len) as u64;
        }
        run.chunks_exact(len).take_while(|next| *next == self.raw).count() as u64
    }

    #[inline]
    fn integer(&self, index: usize) -> Result<i64, Refusal> {
        resp::parse_integer(self.args.at(index))
            .ok_or_else(|| Code::Err.because("value is not an integer or out of range"))
    }

    fn id(&self, index: usize) -> Result<u64, Refusal> {
        let id = u64::try_from(self.integer(index)?).ok().filter(|id| *id <= crate::ids::MAX_ID);
        id.ok_or_else(|| {
            Code::Err.because(format!("an ID lies between 0 and {}", crate::ids::MAX_ID))
        })
    }
}

fn reply<'a>(frame: Frame) -> Outcome<'a> {
    Ok(Reply::Frame(frame.into()))
}

fn later<'a>(frame: impl Future<Output = Result<Frame, Refusal>> + Send + 'a) -> Outcome<'a> {
    Ok(Reply::Later(Box::pin(async { reply(frame.await?) })))
}

fn syntax_error() -> Refusal {
    Code::Err.because("syntax error")
}

/// Whether an argument is this keyword, in any case.
#[inline]
fn is(argument: &[u8], keyword: &str) -> bool {
    argument.eq_ignore_ascii_case(keyword.as_bytes())
}
