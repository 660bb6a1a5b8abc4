//! What a command's handler is given, and what it gives back.

use std::ops::Range;

use bytes::BytesMut;
use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use super::id_replies::IdReplies;
use super::long::LongReply;
use crate::engine::MAX_ID;
use crate::server::refusal::{Code, Refusal};
use crate::server::resp::{self, Args, Frame};

/// The most identical commands that one draw serves.
const MAX_REPEATS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Call<'r> {
    pub args: Args<'r>,
    /// The command's own bytes.
    pub raw: &'r [u8],
    /// All the input from the command's start on, in which repeats of it are looked for.
    pub input: &'r [u8],
}

/// What a handler returns.
pub type Outcome<'a> = Result<Reply<'a>, Refusal>;
/// The outcome of a command that must wait, mostly for a store.
pub type Pending<'a> = BoxFuture<'a, Outcome<'a>>;

/// What the session must write or do to answer a command.
pub enum Reply<'a> {
    /// One reply. It is boxed, so that a draw doesn't move a frame's worth of bytes around.
    Frame(Box<Frame>),
    /// Several replies to one command, as `SUBSCRIBE` gives.
    Frames(Vec<Frame>),
    /// IDs, which are written without frames.
    Ids(IdReplies),
    /// The replies of commands that were queued together, each of which is one of these IDs.
    Integers(SmallVec<[Range<u64>; 1]>),
    /// A reply that is made and written over many turns.
    Long(Box<dyn LongReply + 'a>),
    /// A wait. No later reply is written until it ends.
    Later(Pending<'a>),
    /// A wait for the store's next batch, which this many commands have joined already. The
    /// commands behind them may join it too.
    Queued(Pending<'a>, u64),
    /// The outcomes of commands that were queued together, and did not all get an ID.
    Several(Vec<Outcome<'a>>),
    /// The end of a wait during which later commands ran ahead. No handler returns this.
    Round(Box<Round<'a>>),
    /// `EXEC`: run this many queued commands, and give their replies as one array.
    Replay(u64, BytesMut),
    /// `EXEC`, whose commands have run already. `None` after a conflict.
    Executed(Option<Vec<Outcome<'a>>>),
    /// The last replies, after which the connection closes.
    Close(Vec<Frame>),
}

/// The outcomes of commands that waited together.
pub struct Round<'a> {
    /// The outcome of the command that had to wait first.
    pub first: Outcome<'a>,
    /// The outcomes of those behind it, each with its index among the replies that follow.
    pub behind: Vec<(usize, Outcome<'a>)>,
}

impl Call<'_> {
    /// How many times in a row the input holds this very command. They can share one draw.
    #[inline]
    pub fn repeats(&self) -> u64 {
        repeats(self.input, self.raw.len())
    }

    /// The argument at `index`, as an integer.
    #[inline]
    pub fn integer(&self, index: usize) -> Result<i64, Refusal> {
        resp::parse_integer(self.args.at(index))
            .ok_or_else(|| Code::Err.because("value is not an integer or out of range"))
    }

    /// The argument at `index`, as an ID.
    pub fn id(&self, index: usize) -> Result<u64, Refusal> {
        let id = u64::try_from(self.integer(index)?).ok().filter(|id| *id <= MAX_ID);
        id.ok_or_else(|| Code::Err.because(format!("an ID lies between 0 and {MAX_ID}")))
    }
}

/// How many times in a row `input` holds its first `len` bytes.
#[inline(always)]
pub fn repeats(input: &[u8], len: usize) -> u64 {
    // Commands mostly differ near their ends, and eight bytes are compared in one step.
    let ending = |end: usize| input.get(..end)?.last_chunk::<8>();
    if len >= 8 && ending(len) != ending(2 * len) { 1 } else { count_repeats(input, len) }
}

fn count_repeats(input: &[u8], len: usize) -> u64 {
    let (first, run) = (&input[..len], &input[..input.len().min(len * MAX_REPEATS)]);
    // Input that equals itself one command later is that command all along.
    if run[len..] == run[..run.len() - len] {
        return (run.len() / len) as u64;
    }
    run.chunks_exact(len).take_while(|next| *next == first).count() as u64
}

/// How many identical commands this outcome is for.
#[inline]
pub fn served(outcome: &Outcome<'_>) -> u64 {
    match outcome {
        Ok(Reply::Ids(ids)) => ids.commands() as u64,
        Ok(Reply::Queued(_, commands)) => *commands,
        _ => 1,
    }
}

/// Answers at once, with one frame.
pub fn reply<'a>(frame: Frame) -> Outcome<'a> {
    Ok(Reply::Frame(frame.into()))
}

/// Answers with one frame, when the future has made it.
pub fn later<'a>(frame: impl Future<Output = Result<Frame, Refusal>> + Send + 'a) -> Outcome<'a> {
    Ok(Reply::Later(Box::pin(async { reply(frame.await?) })))
}

/// Whether an argument is this keyword, in any case.
#[inline]
pub fn is(argument: &[u8], keyword: &str) -> bool {
    argument.eq_ignore_ascii_case(keyword.as_bytes())
}

/// Redis's refusal of an option that it doesn't know.
pub fn syntax_error() -> Refusal {
    Code::Err.because("syntax error")
}

/// Redis's refusal of too few or too many arguments.
pub fn wrong_arity(name: &str) -> Refusal {
    Code::Err.because(format!("wrong number of arguments for '{name}' command"))
}
