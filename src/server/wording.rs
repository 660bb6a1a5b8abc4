//! The engine's errors, in the words that clients and operators of the server see.
//!
//! The engine states what is wrong. This module adds the prefix, and says what to do about it in
//! terms of commands and the config file. Programs match on the prefixes, so none may change.

use std::fmt::Display;

use super::refusal::{Code, Refusal, excerpt};
use crate::common::pattern::Pattern;
use crate::engine::{Error, ErrorKind, MAX_ID, StartError, Unpurgeable, check_name, store_advice};

/// Why a snowflake tag has no worker number on this node.
pub const NO_WORKER: &str = "its layout and workers, this node's [node] settings and the store's stripe \
                         leave no worker number; widen one of them";

/// What a key starts with if Spring's default `RedisTemplate` has written it.
const JAVA_STREAM_MAGIC: &[u8] = b"\xac\xed";

impl From<Error> for Refusal {
    #[cold]
    fn from(error: Error) -> Self {
        code(error.kind()).because(message(&error))
    }
}

/// Returns a function for `map_err` that makes a refusal of an error, and names the tag in it.
pub fn about<E: Into<Refusal>>(tag: impl Display) -> impl FnOnce(E) -> Refusal {
    |error| error.into().about(tag)
}

/// Reads the bytes as a tag's name. If they are not a valid name, the refusal quotes them.
///
/// Names must be free enough for those that tools pick: redis-benchmark's `-t incr` uses
/// `counter:__rand_int__`.
pub fn tag_name(name: &[u8]) -> Result<&str, Refusal> {
    check_name(name).map_err(|error| {
        let mut refusal = Refusal::from(error);
        if name.starts_with(JAVA_STREAM_MAGIC) {
            refusal.message +=
                "; Java's serializer has wrapped this one, so use StringRedisTemplate";
        }
        refusal.about(excerpt(name).escape_debug())
    })
}

/// Words the reason why the server can't start or reload.
pub fn start_failure(error: StartError) -> anyhow::Error {
    match error {
        StartError::Tag { name, cause } => Refusal::from(cause).about(name).into(),
        other => other.into(),
    }
}

/// An error with all its causes, for the log or the terminal.
pub fn with_causes(error: &anyhow::Error) -> String {
    let words = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref::<Error>() {
        Some(error) => Refusal::from(error.clone()).to_string(),
        None => cause.to_string(),
    };
    error.chain().map(words).collect::<Vec<_>>().join(": ")
}

/// The command that ends one tag's doubt, for redis-cli's prompt.
pub fn skip_command(tag: &str) -> String {
    format!("TAG SKIP {} <ids>", quoted(Pattern::only(tag).text()))
}

/// The command that ends one tag's halt or doubt, for redis-cli's prompt.
pub fn advance_command(tag: &str) -> String {
    format!("TAG ADVANCE {} <id> FORCE", quoted(tag))
}

/// A name as one argument at redis-cli's prompt. A name has no control characters.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\""))
}

fn code(kind: ErrorKind) -> Code {
    match kind {
        ErrorKind::NotFound => Code::NoTag,
        ErrorKind::Unavailable | ErrorKind::Closed => Code::Loading,
        ErrorKind::Exhausted => Code::Exhausted,
        ErrorKind::Clock => Code::Clock,
        ErrorKind::Unsafe => Code::Unsafe,
        ErrorKind::Limit => Code::Limit,
        ErrorKind::BadToken => Code::BadToken,
        ErrorKind::WrongKind => Code::WrongKind,
        ErrorKind::Invalid => Code::Err,
    }
}

/// Words an error without a prefix: the engine's text, and what to do about it on this server.
pub fn message(error: &Error) -> String {
    match error {
        Error::NoSuchTag => format!("{error}; make it with TAG CREATE or in the config file"),
        Error::Dropped => format!("{error}; TAG CREATE makes it again, above its old IDs"),
        Error::MayBeForgotten(_) => format!(
            "{error}; an admin must TAG CREATE it with a start above every ID that it ever issued, \
             and FORCE"
        ),
        Error::NotWrittenYet => {
            "its settings from the config file are not in the store yet; try again".into()
        }
        Error::Closing => format!("{error}; try another"),
        Error::MaxReached { max: MAX_ID } => format!("{error}; use a new tag"),
        Error::MaxReached { .. } => format!("{error}; raise it with TAG ALTER"),
        Error::PastLastId { .. } => format!("{error}; see max in TAG INFO"),
        Error::Halted { store, cause, least } => format!(
            "it is halted, because the store '{store}' {cause} TAG ADVANCE it, with FORCE, past \
             every ID that any node may hold{least}"
        ),
        Error::InDoubt { doubt, .. } if doubt.is_transient => format!("{error}; try again"),
        Error::InDoubt { store, tag, doubt } if doubt.too_large.is_none() => format!(
            "{error}; {}. On a running node, that is TAG SKIP * <ids>. A skip is for good, so if this \
             tag needs a smaller one, first run {}",
            store_advice(store, doubt),
            skip_command(tag)
        ),
        Error::InDoubt { tag, .. } => format!(
            "{error}; run {}, with more IDs than it can have lost, or {}, past every ID that any node \
             may hold",
            skip_command(tag),
            advance_command(tag)
        ),
        Error::TooManySkips => format!("{error}, with TAG ADVANCE and FORCE"),
        Error::PatternInFamily { family } => format!("{error}; use '{family}*'"),
        Error::Claimed { store, other } => format!(
            "{error}; add that one to this node's config file and route the tag to it, or if it is \
             gone for good, run `nextid repair --store {store} --lost {other}`"
        ),
        Error::Moved { store, other } => {
            format!("{error}, with `nextid repair --store {store} --lost {other}`")
        }
        Error::NotMigrated { .. } | Error::OutsideRoute { .. } => {
            format!("{error}, with `nextid migrate`")
        }
        Error::NothingInDoubt => format!(
            "{error}; to record a restore, stop the nodes and run `nextid repair --store <store> \
             --skip <ids>`"
        ),
        Error::KeyMissing { key } | Error::UnknownKey { key } => {
            format!("this node's config file has no [keys.{key}]")
        }
        Error::FixedSetting { setting: "token_key", .. } | Error::KeyChanged { .. } => {
            format!(
                "{error}. To replace a key, add one with a new name, and use TAG ROTATE; if a \
                 restore has lost that, add FROM and FORCE"
            )
        }
        Error::KeyBegins { .. } => format!("{error}; if that is wrong, FORCE corrects it"),
        Error::StripesMissing => format!(
            "{error}; use a node that has them all, or send TAG ROTATE with the same FROM to a node \
             of each stripe"
        ),
        Error::CannotPurge(Unpurgeable::Live) => format!("{error}; TAG DROP it first"),
        Error::FixedSetting { .. } => {
            format!("{error}, or TAG PURGE this one if it was never used")
        }
        Error::KeyNeeded => format!("{error}: a name under [keys] in the config file"),
        Error::NoWorker | Error::WouldLeaveNoWorker => NO_WORKER.into(),
        Error::TooManyTags { .. } => format!("{error}; drop some, or raise limits.tags"),
        Error::TooManyMembers { .. } => format!("{error}; raise limits.members"),
        Error::NoTokens => format!("{error}; set token with TAG ALTER"),
        Error::IsMember { family } => format!("{error}; TAG ALTER and TAG DROP take '{family}'"),
        Error::InFamily { family, cause } => format!("its family '{family}': {}", message(cause)),
        Error::DateAhead { .. } => format!("{error}; if it is right, use TAG ADVANCE"),
        Error::NoCommonValue => format!("{error}; TAG ALTER it to order strict, or use INCR"),
        Error::NoValueOnStripe => format!("{error}; use INCR"),
        Error::NotACounter => format!("{error}; use NEXTID"),
        Error::NotConsecutive => format!("{error}; use NEXTIDS"),
        Error::Exists => format!("{error}; see TAG INFO, and use TAG ALTER"),
        Error::Declared => "the config file defines it; remove it there first".into(),
        Error::DeclaredSetting { setting } => {
            format!("the config file sets its {setting}; change it there")
        }
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_names_the_command_and_the_engine_does_not() {
        for (error, command) in [
            (
                Error::Moved { store: "old".into(), other: "1f".into() },
                "`nextid repair --store old --lost 1f`",
            ),
            (Error::NotMigrated { store: "new".into() }, "`nextid migrate`"),
            (Error::OutsideRoute { store: "old".into() }, "`nextid migrate`"),
            (Error::NothingInDoubt, "`nextid repair --store <store> --skip <ids>`"),
        ] {
            assert!(!error.to_string().contains("nextid"), "{error}");
            assert!(message(&error).ends_with(command), "{error}");
            assert!(message(&error.in_family("seq:")).ends_with(command));
        }
    }
}
