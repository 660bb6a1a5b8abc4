//! The commands that one run of a script calls, and their replies so far.
//!
//! Lua 5.1 can't be paused at will. So a script whose command must wait is stopped, and is started again
//! after the wait. Its earlier commands are then not run, but get the replies that they had.

use bytes::BytesMut;
use futures_util::FutureExt;
use smallvec::SmallVec;

use crate::engine::field_name;
use crate::server::commands::call::{Call, Outcome, Pending, Reply};
use crate::server::commands::caller::Caller;
use crate::server::commands::command::Command;
use crate::server::commands::job::Job;
use crate::server::commands::look_up::look_up;
use crate::server::commands::turn::{Turn, Written};
use crate::server::commands::view::{View, ViewFailure};
use crate::server::lua::Host;
use crate::server::refusal::{Code, Refusal};
use crate::server::resp::{self, Protocol, RequestLimits, Scanner};

/// The most commands in one run.
const MOST_CALLS: usize = 1000;

/// The most bytes in their requests and replies together.
const MOST_BYTES: usize = 1 << 20;

/// Runs a script's commands as its caller, each once.
pub struct ScriptCalls<'a> {
    table: &'static [Command],
    pub caller: Caller<'a>,
    pub view: View,
    /// Each request so far, and behind it its reply in RESP2.
    log: BytesMut,
    /// Where each reply in the log ends.
    ends: SmallVec<[usize; 8]>,
    /// How many of them the script has asked for since it was last started.
    asked: usize,
    /// The outcome of the last request in the log, if that has no reply yet.
    waiting: Option<Pending<'a>>,
    /// Whether it has called a command that sets.
    has_set: bool,
    scanner: Scanner,
}

impl<'a> ScriptCalls<'a> {
    /// Begins with no calls. `outer` is the view of the transaction around the script, if its values count.
    pub fn new(table: &'static [Command], caller: Caller<'a>, outer: Option<View>) -> Self {
        Self {
            table,
            caller,
            view: View::of_script(outer),
            log: BytesMut::with_capacity(256),
            ends: SmallVec::new(),
            asked: 0,
            waiting: None,
            has_set: false,
            scanner: Scanner::default(),
        }
    }

    /// Notes that the script starts again, and will repeat its calls.
    pub fn rewind(&mut self) {
        self.asked = 0;
    }

    /// Waits for the command that has stopped the script, if one has.
    pub async fn wait(&mut self) {
        if let Some(pending) = self.waiting.take() {
            let outcome = pending.await;
            self.record(outcome);
        }
    }

    /// Refuses a script that has started a new counter above 1, and has written to another. One that only
    /// draws seeds nothing.
    pub fn check_seed_is_alone(&self) -> Result<(), Refusal> {
        match self.view.held(|held| held.seeded()) {
            Some(seeded) if self.has_set && self.view.written() > 1 => Err(not_alone(seeded)),
            _ => Ok(()),
        }
    }

    fn run(&mut self, request: &[u8]) {
        if self.ends.len() >= MOST_CALLS {
            let cause = format!("a script calls at most {MOST_CALLS} commands");
            return self.refuse(Code::Limit.because(cause));
        }
        self.log.extend_from_slice(request);
        match self.dispatch(request) {
            Ok(Reply::Later(mut pending) | Reply::Queued(mut pending, _)) => {
                match (&mut pending).now_or_never() {
                    Some(outcome) => self.record(outcome),
                    None => self.waiting = Some(pending),
                }
            }
            outcome => self.record(outcome),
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
        self.has_set |= command.job == Job::Sets;
        if matches!(command.job, Job::Draws | Job::Sets)
            && self.has_set
            && let Some(seeded) = self.view.held(|held| held.seeded())
            && !is_under(&seeded, call.args.at(1))
        {
            return Err(not_alone(seeded));
        }
        self.caller.view = Some(self.view.at(self.ends.len() + 1));
        (command.run)(&mut self.caller, call)
    }

    fn record(&mut self, outcome: Outcome<'a>) {
        match outcome {
            Ok(Reply::Frame(frame)) => Protocol::Resp2.write(*frame, &mut self.log),
            Ok(Reply::Ids(mut ids)) => {
                let mut written = ids.write(&mut Turn::new(&mut self.log));
                // A turn writes nothing to an output that is long already.
                while written == Written::Partly {
                    let mut piece = BytesMut::new();
                    written = ids.write(&mut Turn::new(&mut piece));
                    self.log.extend_from_slice(&piece);
                }
            }
            Ok(_) => unreachable!("a command that a script may call has one plain reply"),
            // On Redis the command would have worked, and a script that ignores errors counts on that.
            Err(refusal) if refusal.code != Code::Err => {
                return self.refuse(refusal);
            }
            Err(refusal) => Protocol::Resp2.write(resp::error(&refusal), &mut self.log),
        }
        if self.log.len() > MOST_BYTES {
            return self.refuse(too_large());
        }
        self.ends.push(self.log.len());
    }

    fn refuse(&self, refusal: Refusal) {
        self.view.fail(ViewFailure::Refused(refusal));
    }
}

impl Host for ScriptCalls<'_> {
    /// Gives `None` if the script must wait, or its view has failed.
    fn call(&mut self, request: &[u8]) -> Option<&[u8]> {
        let start = self.asked.checked_sub(1).map_or(0, |last| self.ends[last]);
        if self.asked == self.ends.len() {
            self.run(request);
        } else if !self.log[start..].starts_with(request) {
            self.refuse(Code::Script.because(
                "the script's commands depend on the address of a table; make them depend only on \
                 KEYS, ARGV and replies",
            ));
        }
        let end = *self.ends.get(self.asked)?;
        if self.view.failure().is_some() {
            return None;
        }
        self.asked += 1;
        Some(&self.log[start + request.len()..end])
    }
}

/// Whether the counter is the key, or one of its fields.
fn is_under(name: &str, key: &[u8]) -> bool {
    name.as_bytes() == key || name.starts_with(&field_name(&String::from_utf8_lossy(key), ""))
}

/// Either counter may be what tells other clients that the seeding is done, so neither can come first.
fn not_alone(seeded: String) -> Refusal {
    let cause = "a script that starts a new counter above 1 can write to no other, since a client could \
        draw between the two; seed it with SETNX or HSETNX first";
    Code::Unsafe.because(cause).about(seeded)
}

fn too_large() -> Refusal {
    Code::Limit
        .because(format!("a script's commands and their replies have at most {MOST_BYTES} bytes"))
}
