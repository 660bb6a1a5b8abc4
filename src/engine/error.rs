//! Why the engine refuses something that it was asked to do with a tag.
//!
//! An [`Error`] holds the facts, and its text states them. It names no command, config file or error
//! prefix: the server and the public API each add their own advice. The log has only this text, so an error
//! that stops a tag says in plain words what ends that. A `cause` is another layer's text, and is quoted as it is.
//!
//! To add one, give it a variant here and a place in [`Error::kind`]. If the remedy is a command or a
//! call, say so in `server/wording.rs` and in `api/error.rs`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::engine::clock::rfc3339;

/// What kind of failure an error is, and so what the caller can do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The tag does not exist, or was dropped.
    NotFound,
    /// The store is down, slow or busy, and nothing is in reserve, as for a strict tag. Trying again can help.
    Unavailable,
    /// The tag has no IDs left, or none in this period.
    Exhausted,
    /// This machine's clock is wrong, and the tag's settings don't allow going on.
    Clock,
    /// Going on could repeat an ID or a token. The message says what an operator must do.
    Unsafe,
    /// A limit was reached: on a batch, a name, the number of tags, or a snowflake's rate.
    Limit,
    /// The text is not a token of this tag.
    BadToken,
    /// The call doesn't suit this kind of tag, or the tag has no tokens.
    WrongKind,
    /// A setting or an argument is wrong.
    Invalid,
    /// The engine has been closed or dropped.
    Closed,
}

/// Why a tag is halted, in rising order of doubt.
///
/// `repair --skip` lifts only the first kind of halt. After the others, nothing says how far the tag
/// had got, so a skip has no place to count from.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, thiserror::Error,
)]
#[serde(rename_all = "snake_case")]
pub enum HaltCause {
    /// The store has lost commits, or was restored from a backup.
    #[error("went backwards;")]
    Rewound,
    /// Somebody deleted or renamed the mark's row.
    #[error("has lost its mark, as when a row is deleted or renamed;")]
    MarkLost,
    /// The store was damaged, and the tag may now live in another store.
    #[error("has forgotten which tags were migrated out of it; only if this one was not,")]
    MayHaveMoved,
}

/// The lowest ID that lifts a halt. It prints as the end of a sentence, or as nothing if no ID is
/// known: a tag that has lost its mark may have only its floor of 1 left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeastAdvance(pub u64);

impl fmt::Display for LeastAdvance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 { Ok(()) } else { write!(f, ", and at least to {}", self.0) }
    }
}

/// How a store may have come to forget commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum LossCause {
    #[error("failover")]
    Promotion,
    #[error("restore")]
    Copy,
    #[error("damage")]
    Damage,
}

/// Why a tag can't take a loss, and so reserves nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doubt {
    pub cause: LossCause,
    pub noticed_ms: u64,
    /// When a copy, or a primary that may be one, had last been written, if that is known.
    pub written_ms: Option<u64>,
    /// The store went on for a while before the loss was noticed.
    pub is_late: bool,
    /// A node has found that the new primary lacks commits.
    pub has_lost_commits: bool,
    /// If the loss has a roll call, the nodes that have not answered, in words. There may be none.
    pub absent: Option<String>,
    /// The roll call has only just begun, and is expected to end the doubt.
    pub is_transient: bool,
    /// The skip that was given for the tag, and would use it up. `None` if there is none yet.
    pub too_large: Option<u64>,
}

impl Doubt {
    /// What an admin must do before the skip. A dump in another server looks like a promotion, so the
    /// original may still run after either.
    pub fn first_step(&self) -> Option<&'static str> {
        match self.absent.as_deref() {
            _ if self.is_late => Some("check your tables for duplicates"),
            _ if self.cause == LossCause::Damage => None,
            None | Some("") => Some("stop any node that still runs on the original store"),
            Some(_) => Some(
                "let those nodes reach this store, which ends the doubt unless they log why not; \
                 failing that, stop them, and any node that still runs on the original store",
            ),
        }
    }

    /// When a skip of 0 is the right answer, if it can be.
    pub fn harmless_case(&self) -> Option<&'static str> {
        match self.absent {
            _ if self.is_late || self.has_lost_commits => None,
            Some(_) => Some("the new primary lacks nothing"),
            None => Some("the store was only moved, and the original will never run again"),
        }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cause, time) = (self.cause, rfc3339(self.noticed_ms));
        match self.written_ms.map(rfc3339) {
            _ if self.is_late => write!(
                f,
                "lost commits, as in a crash or a restore, and went on until {time}, so IDs may have \
                 repeated"
            ),
            Some(written) if cause == LossCause::Promotion => write!(
                f,
                "has a new primary that was last written at {written}, so it may have forgotten IDs"
            ),
            Some(written) => write!(
                f,
                "is a restored or moved copy that was last written at {written}, so it may have \
                 forgotten IDs"
            ),
            None if self.has_lost_commits => {
                write!(f, "has lost commits in the {cause} that it recorded at {time}")
            }
            None => write!(f, "may have forgotten IDs in the {cause} that it recorded at {time}"),
        }?;
        match (self.too_large, self.absent.as_deref()) {
            (Some(ids), _) => {
                write!(f, ", and the skip of {ids} would use up this tag or its period")
            }
            _ if self.is_transient => write!(f, ", and the nodes are putting back what it lacks"),
            (None, Some("")) => write!(f, ", and no node was running that could say how many"),
            (None, Some(absent)) => {
                write!(f, ", and these nodes have not answered for it: {absent}")
            }
            (None, None) => write!(f, ", and no skip says how many"),
        }
    }
}

/// Why a name that the stores don't know may have issued IDs all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Forgotten {
    #[error("the store that it lived in is lost")]
    StoreLost,
    #[error(
        "a store was repaired and may have forgotten it, and the skip is of unknown size or would \
         use it up"
    )]
    Repaired,
    #[error("it may be a member that the store has forgotten, since its family was moved forward")]
    Member,
    #[error(
        "a failover may have lost it, and the store's failover_skip would take much of its range, \
         or does not apply to it"
    )]
    FailedOver,
}

/// Why a tag can't be purged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unpurgeable {
    #[error("it is not dropped")]
    Live,
    #[error(
        "it may have issued IDs: a node or Leaf has reserved from it, no command made it, or it has \
         been through a failover, a repair or a migration"
    )]
    Used,
    #[error("it is a member, and only a whole family that was never used can be")]
    Member,
    #[error("this node lacks some of its stripes, where it may have been used")]
    StripesMissing,
}

/// The text of [`Error::NoWorker`].
const NO_WORKER: &str = "its layout and workers, this node's datacenter and worker, and the \
                         store's stripe leave no worker number; widen one of them";

/// A refusal that concerns one tag. In its text, "it" is the tag, which the caller names.
///
/// The variants are grouped by their [`ErrorKind`]. `store` is always a store's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it does not exist")]
    NoSuchTag,
    #[error("it was dropped")]
    Dropped,
    #[error("{0}")]
    MayBeForgotten(Forgotten),

    // The cause names hosts and users, and so goes only to the log.
    #[error("the store '{store}' is not answering; try again")]
    StoreDown { store: String },
    #[error("other writers keep changing it in the store '{store}'; try again")]
    StoreBusy { store: String },
    #[error("another transaction has locked its row in the store '{store}'; try again")]
    RowLocked { store: String },
    #[error("nothing is in reserve and the store gave nothing within 1 s; try again")]
    StoreSlow,
    #[error("it has just changed; try again")]
    JustChanged,
    /// A conditional draw would not have started where it was asked to.
    #[error("it has moved since it was read; try again")]
    Conflict,
    /// The name turned out to be served in another way. Whoever gets this looks the name up again.
    #[error("it has just changed; try again")]
    Rerouted,
    #[error("too many requests are waiting for the store '{store}'; try again")]
    TooManyWaiting { store: String },
    #[error("its declared settings are not in the store yet; try again")]
    NotWrittenYet,
    #[error("its key is being replaced, and only a node that has all its stripes can finish that")]
    Rotating,

    #[error("this node is shutting down")]
    Closing,

    #[error("too few IDs are left below its max, {max}")]
    MaxReached { max: u64 },
    #[error("too few IDs are left in the period {date}; it goes on in the next")]
    PeriodFull { date: u64 },
    #[error("{id} is past its last ID, {max}")]
    PastLastId { id: u64, max: u64 },
    #[error("its time bits end at {}; check the clock, or use a new tag", rfc3339(*end_ms))]
    TimeEnded { end_ms: u64 },
    #[error("its time bits ran out at {}; give a later epoch", rfc3339(*end_ms))]
    EpochTooEarly { end_ms: u64 },

    #[error("its epoch is in the future")]
    NotBegun,
    #[error(
        "the clock is {ms} ms behind, which is more than max_wait; mend the clock, or set \
         on_rollback to continue"
    )]
    ClockBehind { ms: u64 },
    #[error("the clock stayed behind for longer than max_wait; mend it")]
    ClockStayedBehind,
    #[error(
        "the clock stepped back and no worker number is free at the new time; mend the clock, or \
         widen workers"
    )]
    NoSpareWorker,
    #[error(
        "this node's clock is {hours} hours ahead of that of the store '{store}'; mend the wrong one"
    )]
    ClockAhead { store: String, hours: u64 },

    #[error(
        "it is halted, because the store '{store}' {cause} advance it past every ID that any node \
         may hold{least}"
    )]
    Halted { store: String, cause: HaltCause, least: LeastAdvance },
    /// `tag` is the name that a skip's pattern must match: for a member, its family's.
    #[error("it is in doubt, because the store '{store}' {doubt}")]
    InDoubt { store: Box<str>, tag: Box<str>, doubt: Box<Doubt> },
    #[error("the store '{store}' says that it lives in the store with the id {other}")]
    Claimed { store: String, other: String },
    #[error(
        "a migration has closed it in the store '{store}'; finish that, and route it to its new store"
    )]
    Arriving { store: String },
    #[error(
        "a migration has closed it in the store '{store}'; finish that, and route it to its new \
         store, or if that is gone for good, declare the store with the id {other} lost"
    )]
    Moved { store: String, other: String },
    #[error("the store '{store}' lacks its marks; migrate into it too")]
    NotMigrated { store: String },
    #[error("the store '{store}' holds it, outside its route; migrate it from there")]
    OutsideRoute { store: String },
    #[error(
        "the store '{store}' has other fixed settings or keys for it; route it to one store, or \
         if it has only one, restart this node"
    )]
    StoresDisagree { store: String },
    #[error(
        "its stores '{store}' and '{other}' have stripes that overlap; route it to one, or stripe them"
    )]
    StripesOverlap { store: String, other: String },
    #[error("the store '{store}' is refused: {cause}")]
    StoreRefused { store: String, cause: String },
    #[error("its definition in the store is damaged or from a later nextid: {cause}")]
    Unreadable { cause: String },
    #[error(
        "it is a row of Leaf's, and so can only be a segment tag in a store without a stripe, and with no period"
    )]
    LeafRow,
    #[error("stripes have no common order, so a strict tag or a family needs a store without one")]
    Striped,
    #[error(
        "it is loose in a shared store, so each node has its own last value, and none can be compared and set"
    )]
    NoCommonValue,
    #[error("each stripe has its own last value, so none can be compared and set")]
    NoValueOnStripe,
    #[error("'{member}' is in use as a member of the family '{family}', and would start again")]
    WouldTakeMember { family: String, member: String },
    #[error("it is at {last}, and a lower value would repeat IDs")]
    WouldLower { last: i64 },
    #[error("its {setting} is {value} for good; use a new tag")]
    FixedSetting { setting: &'static str, value: String },
    #[error(
        "JavaScript clients round integers above {limit} into duplicates; set reply to string, or \
         to integer, in the same change"
    )]
    WouldBeWide { limit: u64 },
    #[error("its present IDs, near {present}, are below start; check the layout and the epoch")]
    BelowStart { present: u64 },
    #[error("its ff1 tokens have {width} digits, too few for that max")]
    TokensTooShort { width: usize },
    #[error("the key '{key}' is not the one that made its tokens; put the old key back")]
    KeyChanged { key: String },
    #[error("it has had the key '{key}' before; make a new key, with a new name")]
    KeyUsed { key: String },
    #[error(
        "IDs below {least} may have their tokens already, so a new key can't begin before that"
    )]
    TokensWouldChange { least: u64 },
    #[error("it has that key, but from the ID {from} on")]
    KeyBegins { from: u64 },
    #[error(
        "this node lacks some of its stripes, and so can't tell which IDs have their tokens already"
    )]
    StripesMissing,
    #[error("it can't be purged, because {0}")]
    CannotPurge(Unpurgeable),
    /// The tag exists, and this node lacks its key.
    #[error("this node has no key called '{key}'")]
    KeyMissing { key: String },
    #[error("{NO_WORKER}")]
    NoWorker,

    #[error("a name is 1 to {most} characters of UTF-8, with no control characters")]
    BadName { most: usize },
    #[error("there are {most} tags already")]
    TooManyTags { most: u64 },
    #[error("it would be a new member, and the store '{store}' has reached its limit of {most}")]
    TooManyMembers { store: String, most: u64 },
    #[error("its key has been replaced {most} times, which is the most; use a new tag")]
    TooManyRotations { most: usize },
    #[error("the store has no room for another pattern's skip; advance each tag instead")]
    TooManySkips,
    #[error("a stripe has at most {most} IDs in a row")]
    TooManyInARow { most: u64 },
    #[error("max_borrow covers at most {most} IDs in one batch; ask for fewer, or raise it")]
    TooManyToBorrow { most: u64 },
    #[error("load outruns its sequence bits; raise max_borrow, or add nodes")]
    Overloaded,

    #[error("this is not one of its tokens; treat it as not found")]
    NotAToken,
    #[error("a hash token can't be reversed; store it beside its ID and look it up there")]
    HashToken,

    #[error("it has no tokens")]
    NoTokens,
    #[error("only aes and hash tokens can change their key, and not those of a family")]
    CannotRotate,
    #[error("a snowflake tag is no counter")]
    NotACounter,
    #[error("snowflake IDs are not consecutive")]
    NotConsecutive,
    #[error("its IDs have no such fields: only a snowflake's have a time, and a period's a date")]
    NoFields,
    #[error("it is strict, so each draw must wait for the store")]
    IsStrict,
    #[error("it is a family, and only its members count: add to its name")]
    IsFamily,
    #[error("it is a member of the family '{family}', and has no settings of its own")]
    IsMember { family: String },

    /// The text names the setting and what is wrong with it.
    #[error("{0}")]
    BadSetting(String),
    #[error("its epoch is in the future")]
    EpochTooLate,
    #[error("this token method needs a token_key")]
    KeyNeeded,
    /// New settings name a key that this node lacks.
    #[error("this node has no key called '{key}'")]
    UnknownKey { key: String },
    /// Like `NoWorker`, for new settings.
    #[error("{NO_WORKER}")]
    WouldLeaveNoWorker,
    #[error("nothing that matches is in doubt, so this skip is not recorded")]
    NothingInDoubt,
    #[error("the pattern names only members of the family '{family}', which skip together")]
    PatternInFamily { family: String },
    #[error("it exists with other settings")]
    Exists,
    #[error("it is a declared tag")]
    Declared,
    #[error("its {setting} is declared")]
    DeclaredSetting { setting: String },
    #[error("it has already issued IDs above that max, or nodes hold them, up to {highest}")]
    IssuedAboveMax { highest: u64 },
    #[error("its IDs end at {max}")]
    NotItsId { max: u64 },
    #[error("{id} does not start with a date, as its IDs do; this period's first is {example}")]
    NoDate { id: u64, example: u64 },
    #[error("the date of {id} lies ahead; check it, since a counter can never go back")]
    DateAhead { id: u64 },
    #[error("this does not start with a date, as its IDs do")]
    NotASerial,
    #[error("this does not fit its format, {format}: {cause}")]
    NotItsText { format: String, cause: String },

    /// What keeps a whole family from serving, when one member was asked for. It has the kind of its
    /// cause.
    #[error("its family '{family}': {cause}")]
    InFamily { family: String, cause: Box<Error> },
}

impl Error {
    /// The refusal of the tag or family `tag`, which is in doubt in the store of this name.
    pub fn in_doubt(store: &str, tag: &str, doubt: Doubt) -> Self {
        Self::InDoubt { store: store.into(), tag: tag.into(), doubt: doubt.into() }
    }

    /// The group that the error belongs to.
    #[rustfmt::skip]
    pub fn kind(&self) -> ErrorKind {
        use Error::*;
        match self {
            NoSuchTag | Dropped | MayBeForgotten(_) => ErrorKind::NotFound,
            StoreDown { .. } | StoreBusy { .. } | StoreSlow | JustChanged | Conflict | Rerouted
            | RowLocked { .. } | TooManyWaiting { .. } | NotWrittenYet | Rotating => ErrorKind::Unavailable,
            InDoubt { doubt, .. } if doubt.is_transient => ErrorKind::Unavailable,
            Closing => ErrorKind::Closed,
            MaxReached { .. } | PeriodFull { .. } | PastLastId { .. } | TimeEnded { .. }
            | EpochTooEarly { .. } => ErrorKind::Exhausted,
            NotBegun | ClockBehind { .. } | ClockStayedBehind | NoSpareWorker | ClockAhead { .. } => ErrorKind::Clock,
            Halted { .. } | InDoubt { .. } | Claimed { .. } | Arriving { .. } | Moved { .. } | NotMigrated { .. }
            | OutsideRoute { .. } | StoresDisagree { .. } | StripesOverlap { .. } | StoreRefused { .. }
            | Unreadable { .. } | LeafRow | WouldLower { .. } | FixedSetting { .. } | WouldBeWide { .. }
            | BelowStart { .. } | TokensTooShort { .. } | KeyChanged { .. } | KeyMissing { .. }
            | NoWorker | Striped | NoCommonValue | NoValueOnStripe | WouldTakeMember { .. } | KeyUsed { .. } | TokensWouldChange { .. }
            | KeyBegins { .. } | StripesMissing | CannotPurge(_) => ErrorKind::Unsafe,
            BadName { .. } | TooManyTags { .. } | TooManyInARow { .. } | TooManyToBorrow { .. }
            | TooManyMembers { .. } | TooManyRotations { .. } | TooManySkips | Overloaded => ErrorKind::Limit,
            NotAToken | HashToken => ErrorKind::BadToken,
            NoTokens | NotACounter | NotConsecutive | NoFields | IsStrict | IsFamily
            | IsMember { .. } | CannotRotate => ErrorKind::WrongKind,
            BadSetting(_) | EpochTooLate | KeyNeeded | UnknownKey { .. } | WouldLeaveNoWorker | Exists
            | Declared | DeclaredSetting { .. } | IssuedAboveMax { .. } | NotItsId { .. }
            | NoDate { .. } | DateAhead { .. } | NotASerial | NotItsText { .. } | NothingInDoubt
            | PatternInFamily { .. } => ErrorKind::Invalid,
            InFamily { cause, .. } => cause.kind(),
        }
    }

    /// Whether the same request may succeed later or on another node, with nobody mending anything.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::Closed)
    }

    /// Says that this error is about a member's family. One that passes by itself stays as it is.
    pub fn in_family(self, family: &str) -> Self {
        if self.is_transient() {
            self
        } else {
            Self::InFamily { family: family.into(), cause: self.into() }
        }
    }

    /// For a definition in a store that this build can't make sense of.
    pub fn unreadable(cause: impl fmt::Display) -> Self {
        Self::Unreadable { cause: cause.to_string() }
    }
}
