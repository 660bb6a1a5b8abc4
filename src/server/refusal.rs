//! The errors that clients see. Each has a prefix that programs can match on.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    NoTag,
    Loading,
    Exhausted,
    Clock,
    Unsafe,
    Limit,
    BadToken,
    /// Not Redis's `WRONGTYPE`, which phpredis turns into `false` as it does `ERR`.
    WrongKind,
    // The rest are Redis's own.
    Err,
    NoAuth,
    NoPerm,
    WrongPass,
    NoProto,
    ExecAbort,
    Denied,
}

/// Indexed by [`Code`].
pub const PREFIXES: [&str; 15] = [
    "NOTAG",
    "LOADING",
    "EXHAUSTED",
    "CLOCK",
    "UNSAFE",
    "LIMIT",
    "BADTOKEN",
    "WRONGKIND",
    "ERR",
    "NOAUTH",
    "NOPERM",
    "WRONGPASS",
    "NOPROTO",
    "EXECABORT",
    "DENIED",
];

impl Code {
    #[cold]
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {message}", PREFIXES[*code as usize])]
pub struct Refusal {
    pub code: Code,
    pub message: String,
}

impl Refusal {
    /// Names the tag that the refusal is about.
    pub fn about(self, tag: impl fmt::Display) -> Self {
        self.code.because(format!("tag '{tag}': {}", self.message))
    }
}

/// A client's bytes, cut short enough to repeat in a message.
pub fn excerpt(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(128)])
}
