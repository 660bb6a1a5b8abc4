//! Turns a connection's input into its output. Nothing here awaits or touches a socket: a session
//! runs until it needs input, has had its turn, must wait, or must close, and says which.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;

use super::input::Input;
use super::replies::{Replies, is_wait};
use super::shortcut;
use crate::engine::Series;
use crate::server::commands::call::{Call, Outcome, Pending, Reply};
use crate::server::commands::caller::Caller;
use crate::server::commands::dispatch;
use crate::server::commands::id_replies::IdReplies;
use crate::server::commands::long::LongReply;
use crate::server::commands::subscribe::poll_messages;
use crate::server::commands::turn::{Turn, Written};
use crate::server::resp::{self, RequestLimits, Scanner};
use crate::server::service::Service;
use crate::server::service::stats::Client;

/// What scanning and dispatching take from a turn.
const COMMAND_COST: usize = 16;

/// What a command takes besides if it could wait, even if it then needn't.
const WAIT_COST: usize = 1024;

/// Why a session has stopped running.
pub enum Stop<'a> {
    /// It needs more input.
    Input,
    /// It has had its turn, or the output is past the watermark. It can go on without more input.
    Yield,
    /// A command must wait. Await this, and pass the outcome to [`Session::resume`].
    Wait(Pending<'a>),
    /// The connection must close once the output is sent.
    Close,
}

/// Runs one connection's commands, and keeps their replies in order.
pub struct Session<'a> {
    caller: Caller<'a>,
    scanner: Scanner,
    /// A reply of IDs that is partly written.
    ids: Option<IdReplies>,
    /// A long reply that is partly written.
    long: Option<Box<dyn LongReply + 'a>>,
    /// What is left of a transaction. It runs before any more input does.
    replay: BytesMut,
    replies: Replies<'a>,
    commands: u64,
}

impl<'a> Session<'a> {
    pub fn new(service: &'a Service, client: Arc<Client>) -> Self {
        Self {
            caller: Caller::new(service, client),
            scanner: Scanner::default(),
            ids: None,
            long: None,
            replay: BytesMut::new(),
            replies: Replies::default(),
            commands: 0,
        }
    }

    /// Runs commands from `input` for one turn, removes them from it, and appends their replies to
    /// `output`.
    pub fn execute(&mut self, input: &mut BytesMut, output: &mut BytesMut) -> Stop<'a> {
        self.caller.refresh_user();
        let turn = &mut Turn::new(output);
        let stop = loop {
            if turn.is_over() {
                break Stop::Yield;
            }
            if let Some(ids) = &mut self.ids {
                if ids.write(turn) == Written::All {
                    self.ids = None;
                }
            } else if let Some(long) = &mut self.long {
                if long.step(self.caller.protocol, turn) == Written::All {
                    self.long = None;
                }
            } else if let Some(stop) = self.step(input, turn) {
                break stop;
            }
        };
        self.scanner.shrink();
        self.caller.client.commands.set(self.commands);
        stop
    }

    /// Answers with the outcome of a wait, or with a refusal to send before closing.
    pub fn resume(&mut self, outcome: Outcome<'a>, output: &mut BytesMut) -> Stop<'a> {
        self.caller.waiting_bytes = 0;
        self.answer(outcome, &mut Turn::new(output)).unwrap_or(Stop::Yield)
    }

    /// Waits for something to be published, and appends what the connection has subscribed to. Call
    /// this only between replies.
    #[inline]
    pub fn poll_published(&mut self, cx: &mut Context<'_>, output: &mut BytesMut) -> Poll<()> {
        let messages = ready!(poll_messages(&mut self.caller, cx));
        for message in messages {
            self.caller.protocol.write(message, output);
        }
        Poll::Ready(())
    }

    /// Whether the connection has a user, if only the anonymous one.
    pub fn is_authenticated(&self) -> bool {
        self.caller.user.is_some()
    }

    /// The peer's address, for the log.
    pub fn address(&self) -> &str {
        &self.caller.client.addresses.address
    }

    /// How much memory the session holds besides the input and the output.
    pub fn queued_bytes(&self) -> usize {
        self.replay.len()
            + self.caller.waiting_bytes
            + self.replies.held_bytes()
            + self.long.as_ref().map_or(0, |long| long.held_bytes())
            + self.caller.transaction.as_ref().map_or(0, |queue| queue.bytes())
    }

    /// Frees all that is queued, for a connection that will run nothing more.
    pub fn abandon(&mut self) {
        self.ids = None;
        self.long = None;
        self.replay = BytesMut::new();
        self.replies = Replies::default();
        self.caller.transaction = None;
    }

    /// Answers the first command that is owed a reply, or else runs the input's first, and any after it that
    /// can be served along with it.
    fn step(&mut self, received: &mut BytesMut, turn: &mut Turn<'_>) -> Option<Stop<'a>> {
        let Self { caller, scanner, replay, replies, commands, .. } = self;
        let limits = if caller.user.is_some() || !replay.is_empty() {
            &RequestLimits::AUTHENTICATED
        } else {
            &RequestLimits::BEFORE_AUTH
        };
        let input = &mut Input { replay, received, commands };
        if !replies.is_empty() {
            let outcome = replies.next(caller, input)?;
            turn.spend(COMMAND_COST + std::mem::take(&mut caller.extra_work));
            return self.answer(outcome, turn);
        }
        if input.bytes().is_empty() {
            return Some(Stop::Input);
        }
        if !scanner.is_midway() {
            if let (served @ 1.., len) = shortcut::serve(caller, input.bytes(), turn) {
                input.take(served, len);
                return None;
            }
            let room = || caller.service.registry.room_to_queue().clamp(1, shortcut::MOST_TOGETHER);
            if let Some((outcome, len)) = shortcut::queue(caller, input, room) {
                let bytes = len * shortcut::BYTES_HELD_PER_BYTE;
                if !input.bytes().is_empty() {
                    replies.push(outcome, None, bytes);
                    return None;
                }
                caller.waiting_bytes = bytes;
                return self.answer(outcome, turn);
            }
        }
        let bytes = input.bytes();
        let request = match scanner.scan(bytes, limits) {
            Ok(Some(request)) => request,
            Ok(None) => return Some(Stop::Input),
            Err(refusal) => {
                // As in Redis, a protocol error is answered after the earlier replies, and then the
                // connection closes.
                self.answer(Err(refusal), turn);
                return Some(Stop::Close);
            }
        };
        let len = request.len;
        turn.spend(COMMAND_COST + len / 16);
        if request.args.len() == 0 {
            input.take(0, len);
            return None;
        }
        let call = Call { args: request.args, raw: &bytes[..len], input: bytes };
        let mut outcome = dispatch::run(caller, call);
        turn.spend(std::mem::take(&mut caller.extra_work));
        if !is_wait(&outcome) {
            caller.waiting_bytes = 0;
            input.take_served(&mut outcome, len);
            return self.answer(outcome, turn);
        }
        turn.spend(WAIT_COST);
        // A future holds a copy of much of its request.
        caller.waiting_bytes += len;
        if bytes.len() == len && input.replay.is_empty() {
            input.take_served(&mut outcome, len);
            return self.answer(outcome, turn);
        }
        let key = replies.note(caller, call, &outcome);
        input.take_served(&mut outcome, len);
        replies.push(outcome, key, std::mem::take(&mut caller.waiting_bytes));
        None
    }

    /// Writes an outcome, or keeps it for later turns. Returns a [`Stop`] if the session must stop.
    #[inline]
    fn answer(&mut self, outcome: Outcome<'a>, turn: &mut Turn<'_>) -> Option<Stop<'a>> {
        let protocol = self.caller.protocol;
        match outcome {
            Ok(Reply::Ids(mut ids)) => {
                if ids.write(turn) == Written::Partly {
                    self.ids = Some(ids);
                }
            }
            Ok(Reply::Integers(runs)) => {
                for ids in runs {
                    let series = Series { first: ids.start, step: 1, count: ids.end - ids.start };
                    resp::write_ids(series, false, turn.output);
                }
            }
            Ok(Reply::Long(long)) => self.long = Some(long),
            Ok(Reply::Frame(frame)) => protocol.write(*frame, turn.output),
            Ok(Reply::Frames(frames)) => {
                for frame in frames {
                    protocol.write(frame, turn.output);
                }
            }
            Ok(Reply::Later(pending) | Reply::Queued(pending, _)) => {
                return Some(Stop::Wait(pending));
            }
            Ok(Reply::Several(outcomes)) => self.replies.put_first(outcomes),
            Ok(Reply::Round(round)) => {
                let first = self.replies.end_round(*round);
                return self.answer(first, turn);
            }
            Ok(Reply::Replay(count, _)) => resp::write_array_header(count, turn.output),
            Ok(Reply::Executed(Some(outcomes))) => {
                resp::write_array_header(outcomes.len() as u64, turn.output);
                self.replies.put_first(outcomes);
            }
            Ok(Reply::Executed(None)) => protocol.write_null_array(turn.output),
            Ok(Reply::Close(last)) => {
                for frame in last {
                    protocol.write(frame, turn.output);
                }
                return Some(Stop::Close);
            }
            Err(refusal) => {
                self.caller.service.stats.count_error(refusal.code);
                protocol.write(resp::error(&refusal), turn.output);
            }
        }
        None
    }
}
