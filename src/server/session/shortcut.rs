//! A fast path for nearly all of a server's work: requests for one ID, as client libraries write
//! them, from a counter that has IDs in memory.
//!
//! It either gives the reply that the command table would, or takes nothing and leaves the request
//! to the table. So it knows no errors, options or waits.

use crate::engine::Series;
use crate::server::commands::call::repeats;
use crate::server::commands::caller::Caller;
use crate::server::commands::turn::Turn;
use crate::server::resp::{split_bulk, write_ids};

/// Answers the requests that `input` starts with. Returns how many there were, and their length.
#[inline(never)]
pub fn serve(caller: &Caller<'_>, input: &[u8], turn: &mut Turn<'_>) -> (u64, usize) {
    let Some(user) = caller.free_to_draw() else { return (0, 0) };
    let (tags, mut rest, mut served) = (caller.service.registry.tags().by_name(), input, 0);
    while !turn.is_over()
        && let Some((name, len)) = recognise(rest)
        // Asking `sees_all` first saves decoding the name.
        && let Some(tag) = tags.get(name).filter(|tag| user.sees_all || user.sees(&tag.name))
        && let Some(ids) = tag.try_count(repeats(rest, len))
    {
        let count = ids.end - ids.start;
        write_ids(Series { first: ids.start, step: 1, count }, false, turn.output);
        turn.spend(count as usize);
        (rest, served) = (&rest[len * count as usize..], served + count);
    }
    (served, input.len() - rest.len())
}

/// If `input` starts with a plain request for one ID, returns the tag's name and the request's
/// length.
#[inline(always)]
fn recognise(input: &[u8]) -> Option<(&[u8], usize)> {
    let after = |head: &[u8]| input.strip_prefix(head);
    let command = after(b"*2\r\n$6\r\nNEXTID\r\n")
        .or_else(|| after(b"*2\r\n$6\r\nnextid\r\n"))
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
    Some((name, input.len() - rest.len()))
}
