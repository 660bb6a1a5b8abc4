//! The Redis protocol: framing requests and writing replies.
//!
//! `redis-protocol` encodes every reply but the IDs. It is also the oracle of the scanner's tests, but
//! never sees a client's bytes. Its decoder recurses without a limit, so 32 KB of nested arrays overflow the stack. It
//! also starts over after each partial read, has no limits on length, knows no inline commands, and allocates for each
//! request.

mod frame;
mod ids;
mod inline;
mod scan;
#[cfg(test)]
mod tests;

pub use frame::{
    Frame, Protocol, array, bulk, error, flag, integer, map, ok, push, set, simple, size_of, text,
};
pub use ids::{write_array_header, write_bulk, write_ids};
pub use scan::{Args, RequestLimits, Scanner, split_bulk};

use crate::server::refusal::{Code, Refusal};

/// Reads an integer as strictly as Redis does: no `+`, no spaces, no leading zeros.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [b'0'] => return Some(0),
        [b'1'..=b'9', ..] => (1, text),
        [b'-', b'1'..=b'9', ..] => (-1, &text[1..]),
        _ => return None,
    };
    digits.iter().try_fold(0i64, |value, digit| {
        let digit = digit.is_ascii_digit().then(|| i64::from(digit - b'0'))?;
        value.checked_mul(10)?.checked_add(sign * digit)
    })
}

/// The refusal of bytes that are not RESP.
#[cold]
fn malformed(what: &str) -> Refusal {
    Code::Err.because(format!("Protocol error: {what}"))
}
