//! What a command's handler is given, and what it gives back.

use bytes::BytesMut;
use futures_util::future::BoxFuture;

use super::batch::IdBatch;
use super::long::LongReply;
use crate::engine::MAX_ID;
use crate::server::refusal::{Code, Refusal};
use crate::server::resp::{self, Args, Frame};

/// The most identical commands that one claim serves.
const MAX_REPEATS: usize = 1024;

/// One command to run.
#[derive(Clone, Copy)]
pub struct Call<'r> {
    pub args: Args<'r>,
    /// Its bytes, and all the input from its start on.
    pub raw: &'r [u8],
    pub input: &'r [u8],
}

pub type Outcome<'a> = Result<Reply<'a>, Refusal>;
pub type Pending<'a> = BoxFuture<'a, Outcome<'a>>;

pub enum Reply<'a> {
    /// Boxed, so that a draw doesn't move a frame's worth of bytes around.
    Frame(Box<Frame>),
    Frames(Vec<Frame>),
    Ids(IdBatch),
    Long(Box<dyn LongReply + 'a>),
    Later(Pending<'a>),
    /// What a wait gives that covered several commands.
    Round(Box<Round<'a>>),
    /// The replies to this many queued commands, as one array.
    Replay(u64, BytesMut),
    Close(Vec<Frame>),
}

/// The outcomes of a round of waits: the first command's, and those behind it by their places.
pub struct Round<'a> {
    pub first: Outcome<'a>,
    pub behind: Vec<(usize, Outcome<'a>)>,
}

impl Call<'_> {
    /// How many times in a row the input holds this very command.
    #[inline]
    pub fn repeats(&self) -> u64 {
        repeats(self.input, self.raw.len())
    }

    #[inline]
    pub fn integer(&self, index: usize) -> Result<i64, Refusal> {
        resp::parse_integer(self.args.at(index))
            .ok_or_else(|| Code::Err.because("value is not an integer or out of range"))
    }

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

pub fn reply<'a>(frame: Frame) -> Outcome<'a> {
    Ok(Reply::Frame(frame.into()))
}

pub fn later<'a>(frame: impl Future<Output = Result<Frame, Refusal>> + Send + 'a) -> Outcome<'a> {
    Ok(Reply::Later(Box::pin(async { reply(frame.await?) })))
}

/// Whether an argument is this keyword, in any case.
#[inline]
pub fn is(argument: &[u8], keyword: &str) -> bool {
    argument.eq_ignore_ascii_case(keyword.as_bytes())
}

pub fn syntax_error() -> Refusal {
    Code::Err.because("syntax error")
}

pub fn wrong_arity(name: &str) -> Refusal {
    Code::Err.because(format!("wrong number of arguments for '{name}' command"))
}
