//! The errors that clients see. Each has a prefix that programs can match on.

use std::fmt;

/// The kind of a refusal, which clients see as its prefix. docs/commands.md explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    NoTag,
    Loading,
    Exhausted,
    Clock,
    Unsafe,
    Limit,
    BadToken,
    /// The command doesn't suit this kind of tag. The prefix is not Redis's `WRONGTYPE`, which
    /// phpredis turns into `false` as it does `ERR`.
    WrongKind,
    /// A command or option of Redis's that nextid lacks.
    Unsupported,
    /// A fault in a script, for which Redis says `ERR`.
    Script,
    // The rest are Redis's own.
    Err,
    NoAuth,
    NoPerm,
    WrongPass,
    NoProto,
    ExecAbort,
    Denied,
    NoScript,
}

/// Each [`Code`] with its prefix, in the same order.
pub const PREFIXES: [(Code, &str); 18] = [
    (Code::NoTag, "NOTAG"),
    (Code::Loading, "LOADING"),
    (Code::Exhausted, "EXHAUSTED"),
    (Code::Clock, "CLOCK"),
    (Code::Unsafe, "UNSAFE"),
    (Code::Limit, "LIMIT"),
    (Code::BadToken, "BADTOKEN"),
    (Code::WrongKind, "WRONGKIND"),
    (Code::Unsupported, "UNSUPPORTED"),
    (Code::Script, "SCRIPT"),
    (Code::Err, "ERR"),
    (Code::NoAuth, "NOAUTH"),
    (Code::NoPerm, "NOPERM"),
    (Code::WrongPass, "WRONGPASS"),
    (Code::NoProto, "NOPROTO"),
    (Code::ExecAbort, "EXECABORT"),
    (Code::Denied, "DENIED"),
    (Code::NoScript, "NOSCRIPT"),
];

impl Code {
    pub fn prefix(self) -> &'static str {
        PREFIXES[self as usize].1
    }

    /// Makes a refusal of this kind, with `message` after the prefix.
    #[cold]
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into() }
    }
}

/// An error reply, over RESP or HTTP. It displays as its prefix, a space and its message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {message}", code.prefix())]
pub struct Refusal {
    pub code: Code,
    pub message: String,
}

impl Refusal {
    /// Reads an error reply back, if it has one of these prefixes.
    #[cfg(feature = "lua")]
    pub fn parse(text: &str) -> Option<Self> {
        let (prefix, message) = text.split_once(' ')?;
        let (code, _) = PREFIXES.iter().find(|(_, known)| *known == prefix)?;
        Some(code.because(message))
    }

    /// Names the tag that the refusal is about.
    pub fn about(self, tag: impl fmt::Display) -> Self {
        self.code.because(format!("tag '{tag}': {}", self.message))
    }
}

/// A client's bytes, cut short enough to repeat in a message.
pub fn excerpt(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(128)])
}
