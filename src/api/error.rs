//! The one error type of the public API, and the engine's errors in words for a Rust program.

use std::fmt;

use crate::engine::{self, ErrorKind, store_advice};

/// Why a call failed. Match on its [`kind`](Error::kind); the text is for people, and may change.
///
/// The text never holds a password or a key. That of a failed [`open`](crate::Engine::open) may
/// name the store's host and user.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), nextid::Error> {
/// # let directory = tempfile::tempdir().unwrap();
/// # let engine = nextid::Engine::open(directory.path().to_str().unwrap()).await?;
/// use nextid::{ErrorKind, TagOptions};
///
/// let seat = engine.create("seat", TagOptions::new().max(1)).await?;
/// seat.next().await?;
/// assert_eq!(seat.next().await.unwrap_err().kind(), ErrorKind::Exhausted);
/// # engine.close().await
/// # }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
}

impl Error {
    /// What kind of failure this is. [`ErrorKind::Unavailable`] is the one that a retry is meant for.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// An error that doesn't come from the engine.
    #[cold]
    pub(super) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    /// The error of every call after the engine has stopped.
    pub(super) fn closed() -> Self {
        Self::new(
            ErrorKind::Closed,
            "the engine was closed or dropped, or has failed; open it again",
        )
    }

    /// One of the engine's errors about a tag, with what a program can do about it.
    #[cold]
    pub(super) fn about(tag: &str, error: engine::Error) -> Self {
        use engine::Error as Cause;
        // A name that is too long is itself the fault, and may be of any length.
        let tag: String = tag.chars().take(128).collect();
        let tag = tag.escape_debug();
        let cause = if let Cause::InFamily { cause, .. } = &error { cause } else { &error };
        let advice = match cause {
            Cause::Closing => return Self::closed(),
            Cause::NoSuchTag => {
                "; make it with Engine::create, or allow it with Builder::auto_create"
            }
            Cause::Dropped => "; Engine::create makes it again, above its old IDs",
            Cause::MayBeForgotten(_) => {
                "; an operator must use Engine::recover, with a start above every ID that it ever issued"
            }
            Cause::MaxReached { .. } => "; raise it with Engine::alter",
            Cause::Halted { .. } => ", with Engine::resume",
            Cause::InDoubt { doubt, .. } if doubt.is_transient => "; try again",
            Cause::InDoubt { store, doubt, .. } if doubt.too_large.is_none() => {
                &format!("; {}. An operator can also use Engine::skip", store_advice(store, doubt))
            }
            Cause::InDoubt { .. } => "; an operator must use Engine::skip, or Engine::resume",
            Cause::Claimed { .. } => "; open that store instead",
            Cause::Moved { other, .. } => {
                &format!(", with `nextid repair --store <store> --lost {other}`")
            }
            Cause::NotMigrated { .. } | Cause::OutsideRoute { .. } => ", with `nextid migrate`",
            Cause::NothingInDoubt => {
                "; to record a restore, stop all that use the store, and run `nextid repair --store \
                 <store> --skip <ids>`"
            }
            Cause::KeyMissing { .. } => "; give it to Builder::token_key",
            // The name is not quoted, since it may be the key itself, given in the wrong place.
            Cause::UnknownKey { .. } => {
                let cause = "token_key must be a name that was given to Builder::token_key";
                return Self::new(error.kind(), format_args!("tag '{tag}': {cause}"));
            }
            Cause::TooManyTags { .. } => "; raise Builder::max_tags",
            Cause::TooManyMembers { .. } => "; raise Builder::max_members",
            Cause::NoTokens => "; set a token method with Engine::alter",
            Cause::IsStrict => "; use Tag::next",
            Cause::Exists => "; use Engine::tag, or Engine::alter",
            _ => "",
        };
        Self::new(error.kind(), format_args!("tag '{tag}': {error}{advice}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
