//! Finds one request in a client's bytes, without recursion, copying or reading a byte twice.
//!
//! As in Redis, a request is an array of bulk strings or an inline command: a line of words, which
//! may be quoted, and which a bare LF may end.

use std::ops::Range;

use super::{inline, malformed, parse_integer};
use crate::server::refusal::{Code, Refusal};

/// How large one request may be.
#[derive(Clone, Copy)]
pub struct RequestLimits {
    pub command_bytes: usize,
    pub arguments: usize,
    pub argument_bytes: usize,
}

impl RequestLimits {
    /// The limits once the connection has a user.
    pub const AUTHENTICATED: Self =
        Self { command_bytes: 1 << 20, arguments: 1024, argument_bytes: 1 << 20 };
    /// The limits until then, which leave room for `HELLO` with all its options.
    pub const BEFORE_AUTH: Self =
        Self { command_bytes: 10 * (17 << 10), arguments: 10, argument_bytes: 16 << 10 };

    #[cold]
    fn exceeded(&self) -> Refusal {
        let Self { command_bytes, arguments, argument_bytes } = self;
        Code::Limit.because(if argument_bytes < command_bytes {
            format!(
                "before AUTH, a command has at most {arguments} arguments of {argument_bytes} bytes"
            )
        } else {
            format!("a command has at most {arguments} arguments and {command_bytes} bytes")
        })
    }
}

/// A request's arguments, borrowed from the input. The command's name is the first.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    bytes: &'a [u8],
    spans: &'a [Range<usize>],
}

impl<'a> Args<'a> {
    /// The number of arguments, counting the command's name.
    #[inline]
    pub fn len(self) -> usize {
        self.spans.len()
    }

    /// The argument at `index`, if there is one.
    #[inline]
    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|span| &self.bytes[span.clone()])
    }

    /// The argument at `index`, for one that the command's arity guarantees. It is empty if
    /// missing.
    #[inline]
    pub fn at(self, index: usize) -> &'a [u8] {
        self.get(index).unwrap_or_default()
    }

    /// The arguments from `index` on.
    #[inline]
    pub fn from(self, index: usize) -> impl ExactSizeIterator<Item = &'a [u8]> {
        self.spans.iter().skip(index).map(|span| &self.bytes[span.clone()])
    }
}

/// A whole request. A blank line, `*0` and `*-1` have no arguments, and get no reply.
pub struct ScannedRequest<'a> {
    pub args: Args<'a>,
    /// How many bytes of the input it takes up.
    pub len: usize,
}

/// Finds requests. It remembers how far it got, so that a request that arrives a byte at a time
/// costs no more than one that arrives whole.
#[derive(Default)]
pub struct Scanner {
    spans: Vec<Range<usize>>,
    /// How many arguments the array's header promised.
    expected: usize,
    scanned: usize,
    /// An inline command's arguments, with their quotes and escapes resolved.
    unquoted: Vec<u8>,
}

impl Scanner {
    /// Scans the request that `input` starts with.
    ///
    /// `Ok(None)` means that it is not whole yet: call again with the same start and more bytes.
    /// After an error, nothing shows where the next request starts, so the connection must close.
    #[inline]
    pub fn scan<'a>(
        &'a mut self,
        input: &'a [u8],
        limits: &RequestLimits,
    ) -> Result<Option<ScannedRequest<'a>>, Refusal> {
        if self.scanned == 0 {
            self.spans.clear();
        }
        let bytes = match input.first() {
            Some(b'*') if self.scan_array(input, limits)? => input,
            Some(first) if *first != b'*' && self.scan_inline(input, limits)? => &self.unquoted,
            _ => return Ok(None),
        };
        let args = Args { bytes, spans: &self.spans };
        Ok(Some(ScannedRequest { args, len: std::mem::take(&mut self.scanned) }))
    }

    /// Whether it has seen a part of a request, and counts on being given the same one again.
    #[inline]
    pub fn is_midway(&self) -> bool {
        self.scanned > 0
    }

    /// Frees what a large request left behind.
    #[inline]
    pub fn shrink(&mut self) {
        if !self.is_midway() {
            self.spans.clear();
            self.spans.shrink_to(8);
        }
        self.unquoted.clear();
        self.unquoted.shrink_to(256);
    }

    #[inline]
    fn scan_array(&mut self, input: &[u8], limits: &RequestLimits) -> Result<bool, Refusal> {
        if self.scanned == 0 {
            let Some((count, end)) = length(input, 1, "multibulk")? else { return Ok(false) };
            self.expected = count.try_into().unwrap_or(0);
            if self.expected > limits.arguments {
                return Err(limits.exceeded());
            }
            self.scanned = end;
        }
        while self.spans.len() < self.expected {
            let Some(span) = bulk(input, self.scanned, limits)? else { return Ok(false) };
            self.scanned = span.end + 2;
            self.spans.push(span);
        }
        Ok(true)
    }

    fn scan_inline(&mut self, input: &[u8], limits: &RequestLimits) -> Result<bool, Refusal> {
        let newline = input[self.scanned..].iter().position(|byte| *byte == b'\n');
        self.scanned = newline.map_or(input.len(), |at| self.scanned + at + 1);
        if self.scanned > limits.command_bytes {
            return Err(limits.exceeded());
        }
        if newline.is_none() {
            return Ok(false);
        }
        self.unquoted.clear();
        let mut line = &input[..self.scanned];
        while let Some(span) = inline::next_word(&mut line, &mut self.unquoted)? {
            if self.spans.len() == limits.arguments || span.len() > limits.argument_bytes {
                return Err(limits.exceeded());
            }
            self.spans.push(span);
        }
        Ok(true)
    }
}

/// The bulk string that `input` starts with, and what follows it, if it is whole and well formed.
#[inline(always)]
pub fn split_bulk(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let data = bulk(input, 0, &RequestLimits::AUTHENTICATED).ok()??;
    Some((&input[data.clone()], &input[data.end + 2..]))
}

/// The data of the bulk string at `at`, once all of it is there.
#[inline(always)]
fn bulk(input: &[u8], at: usize, limits: &RequestLimits) -> Result<Option<Range<usize>>, Refusal> {
    match input.get(at) {
        None => return Ok(None),
        Some(b'$') => {}
        Some(&other) => return Err(malformed(&format!("expected '$', got '{}'", other as char))),
    }
    let Some((len, start)) = length(input, at + 1, "bulk")? else { return Ok(None) };
    let len = usize::try_from(len).map_err(|_| malformed("invalid bulk length"))?;
    if len > limits.argument_bytes || start + len + 2 > limits.command_bytes {
        return Err(limits.exceeded());
    }
    match input.get(start + len..start + len + 2) {
        None => Ok(None),
        Some(b"\r\n") => Ok(Some(start..start + len)),
        // Stricter than Redis on purpose: it skips these two bytes, whatever they are.
        Some(_) => Err(malformed("expected CRLF after a bulk string")),
    }
}

/// The number at `at`, and where its line ends.
#[inline(always)]
fn length(input: &[u8], at: usize, what: &str) -> Result<Option<(i64, usize)>, Refusal> {
    let value = |digit: u8| i64::from(digit - b'0');
    match input[at..] {
        [one @ b'0'..=b'9', b'\r', b'\n', ..] => Ok(Some((value(one), at + 3))),
        [ten @ b'1'..=b'9', one @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Ok(Some((value(ten) * 10 + value(one), at + 4)))
        }
        _ => any_length(input, at, what),
    }
}

#[cold]
fn any_length(input: &[u8], at: usize, what: &str) -> Result<Option<(i64, usize)>, Refusal> {
    /// The length of `i64::MIN`.
    const LONGEST: usize = 20;
    let rest = &input[at..];
    let invalid = || malformed(&format!("invalid {what} length"));
    let Some(digits) = rest.iter().take(LONGEST + 1).position(|byte| *byte == b'\r') else {
        return if rest.len() > LONGEST { Err(invalid()) } else { Ok(None) };
    };
    match (parse_integer(&rest[..digits]), rest.get(digits + 1)) {
        (_, None) => Ok(None),
        (Some(number), Some(b'\n')) => Ok(Some((number, at + digits + 2))),
        _ => Err(invalid()),
    }
}
