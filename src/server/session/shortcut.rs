//! A fast path for nearly all of a server's work: requests for one ID, as client libraries write
//! them. It answers them from a counter's IDs in memory, or sends those for strict tags and members to
//! the store together.
//!
//! That saves the command table, loading the tag's settings, and for strict counters a wait for each request. It either
//! gives the reply that the table would, or takes nothing and leaves the request to the table. So it knows no errors or
//! options. A property test holds its replies to the table's.

use super::input::Input;
use crate::engine::Series;
use crate::server::commands::call::{Outcome, Reply, repeats};
use crate::server::commands::caller::Caller;
use crate::server::commands::ids::answer_drawn;
use crate::server::commands::turn::Turn;
use crate::server::resp::{split_bulk, write_ids};

/// The most requests that are sent to the store together.
pub const MOST_TOGETHER: usize = 1024;

/// Roughly the memory that such requests hold while they wait, for each of their bytes.
pub const BYTES_HELD_PER_BYTE: usize = 4;

/// A plain request for one ID.
struct PlainDraw<'r> {
    name: &'r [u8],
    len: usize,
    /// Whether it is `INCR` or `INCRBY`, and not `NEXTID`.
    is_incr: bool,
}

/// Answers the requests that `input` starts with. Returns how many there were, and their length.
#[inline(never)]
pub fn serve(caller: &Caller<'_>, input: &[u8], turn: &mut Turn<'_>) -> (u64, usize) {
    let Some(user) = caller.free_to_draw() else { return (0, 0) };
    let tags = caller.service.registry.tags().by_name();
    let mut rest = input;
    let mut served = 0;
    while !turn.is_over()
        && let Some(PlainDraw { name, len, .. }) = recognise(rest)
        // Asking `sees_all` first saves decoding the name.
        && let Some(tag) = tags.get(name).filter(|tag| user.sees_all || user.sees(&tag.name))
        && let Some(ids) = tag.try_count(repeats(rest, len))
    {
        let count = ids.end - ids.start;
        write_ids(Series { first: ids.start, step: 1, count }, false, turn.output);
        turn.spend(count as usize);
        rest = &rest[len * count as usize..];
        served += count;
    }
    (served, input.len() - rest.len())
}

/// Queues the requests for strict tags and members that the input starts with, up to about `most`. Returns the
/// wait for all their replies, and their length.
#[inline(never)]
pub fn queue<'a>(
    caller: &Caller<'a>,
    input: &mut Input<'_>,
    most: impl FnOnce() -> usize,
) -> Option<(Outcome<'a>, usize)> {
    let bytes = input.bytes();
    let registry = &*caller.service.registry;
    let user = caller.free_to_draw()?;
    let first = recognise(bytes)?;
    let tags = registry.tags().by_name();
    let most = most();
    let mut draws = registry.draws(most.min(bytes.len() / first.len));
    let mut rest = bytes;
    let mut commands = 0;
    while commands < most as u64
        && let Some(PlainDraw { name, len, is_incr }) = recognise(rest)
        && is_incr == first.is_incr
        && (user.sees_all || str::from_utf8(name).is_ok_and(|name| user.sees(name)))
        && let count = repeats(rest, len)
        && draws.push(name, tags.get(name), count)
    {
        rest = &rest[len * count as usize..];
        commands += count;
    }
    let drawn = draws.send()?;
    let is_incr = first.is_incr;
    let len = bytes.len() - rest.len();
    input.take(commands, len);
    let replies = async move { answer_drawn(registry, drawn.await, is_incr).await };
    Some((Ok(Reply::Queued(Box::pin(replies), commands)), len))
}

/// The plain request for one ID that `input` starts with, if it does.
#[inline(always)]
fn recognise(input: &[u8]) -> Option<PlainDraw<'_>> {
    let after = |head: &[u8]| input.strip_prefix(head);
    let nextid = after(b"*2\r\n$6\r\nNEXTID\r\n").or_else(|| after(b"*2\r\n$6\r\nnextid\r\n"));
    let command = nextid
        .or_else(|| after(b"*2\r\n$4\r\nINCR\r\n"))
        .or_else(|| after(b"*2\r\n$4\r\nincr\r\n"));
    let (name, rest) = match command {
        Some(arguments) => split_bulk(arguments)?,
        // This is what redis-py sends for `incr`.
        None => {
            let (name, rest) = split_bulk(after(b"*3\r\n$6\r\nINCRBY\r\n")?)?;
            (name, rest.strip_prefix(b"$1\r\n1\r\n")?)
        }
    };
    Some(PlainDraw { name, len: input.len() - rest.len(), is_incr: nextid.is_none() })
}
