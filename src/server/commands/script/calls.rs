//! The commands that one run of a script calls, and their replies so far.
//!
//! Lua 5.1 can't be paused at will. So a script whose command must wait is stopped, and is started again
//! after the wait. Its earlier commands are then not run, but get the replies that they had.

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;

use crate::server::commands::call::{Call, Outcome, Pending, Reply};
use crate::server::commands::caller::Caller;
use crate::server::commands::command::Command;
use crate::server::commands::job::Job;
use crate::server::commands::look_up::look_up;
use crate::server::commands::turn::Turn;
use crate::server::commands::view::{Failure, View};
use crate::server::refusal::{Code, Refusal};
use crate::server::resp::{self, Protocol, RequestLimits, Resp2, Scanner};

/// The most commands in one run.
const MOST_CALLS: usize = 1000;

/// The most bytes in their requests and replies together.
const MOST_BYTES: usize = 1 << 20;

/// Runs a script's commands as its caller, each once.
pub struct ScriptCalls<'a> {
    table: &'static [Command],
    pub caller: Caller<'a>,
    pub view: View,
    /// Each request so far, with its reply in RESP2.
    log: Vec<(Bytes, Bytes)>,
    bytes: usize,
    /// How many of them the script has asked for since it was last started.
    asked: usize,
    waiting: Option<(Bytes, Pending<'a>)>,
    scanner: Scanner,
}

impl<'a> ScriptCalls<'a> {
    /// Begins with no calls. `outer` is the view of the transaction around the script, if its values count.
    pub fn new(table: &'static [Command], caller: Caller<'a>, outer: Option<View>) -> Self {
        let (log, bytes, asked, waiting, scanner) = Default::default();
        Self { table, caller, view: View::of_script(outer), log, bytes, asked, waiting, scanner }
    }

    /// Notes that the script starts again, and will repeat its calls.
    pub fn rewind(&mut self) {
        self.asked = 0;
    }

    /// The reply to the script's next request. `None` if the script must stop: to wait, or because its
    /// view has failed.
    pub fn call(&mut self, request: Bytes) -> Option<Resp2> {
        self.asked += 1;
        if self.asked > self.log.len() {
            self.run(request);
        } else if self.log[self.asked - 1].0 != request {
            self.refuse(Code::Script.because(
                "the script's commands depend on the address of a table; make them depend only on \
                 KEYS, ARGV and replies",
            ));
        }
        let (_, reply) = self.log.get(self.asked - 1).filter(|_| self.view.failure().is_none())?;
        Some(resp::read_back(reply))
    }

    /// Waits for the command that has stopped the script, if one has.
    pub async fn wait(&mut self) {
        if let Some((request, pending)) = self.waiting.take() {
            let outcome = pending.await;
            self.record(request, outcome);
        }
    }

    fn run(&mut self, request: Bytes) {
        if self.log.len() >= MOST_CALLS {
            let cause = format!("a script calls at most {MOST_CALLS} commands");
            return self.refuse(Code::Limit.because(cause));
        }
        match self.dispatch(&request) {
            Ok(Reply::Later(mut pending) | Reply::Queued(mut pending, _)) => {
                match (&mut pending).now_or_never() {
                    Some(outcome) => self.record(request, outcome),
                    None => self.waiting = Some((request, pending)),
                }
            }
            outcome => self.record(request, outcome),
        }
    }

    fn dispatch(&mut self, raw: &[u8]) -> Outcome<'a> {
        let scanned = self.scanner.scan(raw, &RequestLimits::AUTHENTICATED);
        let Ok(Some(request)) = scanned else {
            self.scanner = Scanner::default();
            return Err(too_large());
        };
        let call = Call { args: request.args, raw, input: raw };
        let command = look_up(self.table, &self.caller, call)?;
        if matches!(command.job, Job::Script | Job::Alone | Job::Other) {
            let name = command.name.replace('|', " ").to_uppercase();
            return Err(
                Code::Script.because(format!("a script can't call {name}; send it on its own"))
            );
        }
        self.caller.view = Some(self.view.at(self.log.len() + 1));
        (command.run)(&mut self.caller, call)
    }

    fn record(&mut self, request: Bytes, outcome: Outcome<'a>) {
        let mut reply = BytesMut::new();
        match outcome {
            Ok(Reply::Frame(frame)) => Protocol::Resp2.write(*frame, &mut reply),
            Ok(Reply::Ids(mut batch)) => {
                let mut piece = BytesMut::new();
                while !batch.write(&mut Turn::new(&mut piece)) {
                    reply.unsplit(piece.split());
                }
                reply.unsplit(piece);
            }
            Ok(_) => unreachable!("a command that a script may call has one plain reply"),
            Err(refusal) => Protocol::Resp2.write(resp::error(&refusal), &mut reply),
        }
        self.bytes += request.len() + reply.len();
        if self.bytes > MOST_BYTES {
            return self.refuse(too_large());
        }
        self.log.push((request, reply.freeze()));
    }

    fn refuse(&self, refusal: Refusal) {
        self.view.fail(Failure::Refused(refusal));
    }
}

fn too_large() -> Refusal {
    Code::Limit
        .because(format!("a script's commands and their replies have at most {MOST_BYTES} bytes"))
}
