//! Splits an inline command into words, with the quoting rules of Redis.

use std::ops::Range;

use super::malformed;
use crate::server::refusal::Refusal;

/// Moves the next word of `line` to the end of `words`, and returns its range there. Returns `None`
/// at the end of the line.
pub fn next_word(line: &mut &[u8], words: &mut Vec<u8>) -> Result<Option<Range<usize>>, Refusal> {
    *line = line.trim_ascii_start();
    if line.is_empty() {
        return Ok(None);
    }
    let start = words.len();
    while let Some(&byte) = line.split_off_first() {
        match byte {
            b'"' | b'\'' => {
                *line = unquote(line, byte, words)
                    .filter(|rest| rest.first().is_none_or(u8::is_ascii_whitespace))
                    .ok_or_else(|| malformed("unbalanced quotes in request"))?;
            }
            _ if byte.is_ascii_whitespace() => break,
            _ => words.push(byte),
        }
    }
    Ok(Some(start..words.len()))
}

/// Copies up to the closing quote, and returns what follows it.
fn unquote<'a>(mut line: &'a [u8], quote: u8, word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let mut decoded = [0];
        let (byte, rest) = match (quote, line) {
            (b'"', [b'\\', b'x', high, low, rest @ ..])
                if hex::decode_to_slice([*high, *low], &mut decoded).is_ok() =>
            {
                (decoded[0], rest)
            }
            (b'"', [b'\\', escaped, rest @ ..]) => (unescape(*escaped), rest),
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) if *byte == quote => return Some(rest),
            (_, [byte, rest @ ..]) => (*byte, rest),
            (_, []) => return None,
        };
        word.push(byte);
        line = rest;
    }
}

fn unescape(byte: u8) -> u8 {
    match byte {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}
