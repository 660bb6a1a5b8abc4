//! The [`Backend`] trait, which is all that a database must do to be a store, and the types that it
//! speaks in.
//!
//! A *swap* is a compare-and-swap. It *wins* if its conditions hold and it is committed, and
//! otherwise it *loses* and changes nothing.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::add::{Add, Found};
use super::place::{Place, RecordedSignals};

/// How many times a swap is tried before the caller gives up. Each loss is another writer's win, so
/// only a very busy tag loses this often in a row.
pub const ATTEMPTS: usize = 200;

/// Why a call to a store has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The store failed or gave no answer, and may recover. A write may or may not have happened.
    #[error("{0}")]
    Down(String),
    /// The store works, but can't hold this one tag or feature.
    #[error("{0}")]
    Rejected(String),
    /// The store works, but someone else's transaction holds a row of the batch. Nothing was written.
    #[error("another transaction has locked a row that is to be written")]
    #[cfg_attr(not(any(feature = "postgres", feature = "mysql")), allow(dead_code))]
    Locked,
    /// Using the store could repeat IDs. Only an operator can help.
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    /// Makes an [`Error::Down`] with the whole chain of causes, since drivers put the telling one
    /// last.
    pub fn down(error: impl Into<anyhow::Error>) -> Self {
        Self::Down(format!("{:#}", error.into()))
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// The error for a store that does not exist yet and may not be created.
pub fn empty() -> Error {
    Error::Unusable(
        "it is empty and may not be created here; find the store that you had, or if it is new, run \
         `nextid init`"
            .into(),
    )
}

/// Why no store is created in a database that has parts of one, and no header.
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub fn may_be_half_restored() -> Error {
    Error::Down(
        "it has parts of a store and no header; finish restoring it, or if it is new, run `nextid init`"
            .into(),
    )
}

/// Names one of a tag's marks. A mark is the first value that nobody holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Slot {
    /// The one mark of a segment tag, which is an ID.
    Segment,
    /// The mark of one worker number of a snowflake tag, which is a time in Unix milliseconds.
    Worker(u32),
}

/// All the marks of one tag.
pub type Marks = BTreeMap<Slot, u64>;

/// All that a store has on one tag. A Leaf row is a mark without a definition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// The definition's revision. It rises with each change, and is 0 without a definition.
    pub revision: u64,
    pub definition: Option<String>,
    pub marks: Marks,
    /// Why the store can't keep a segment mark for this name. A snowflake tag needs none.
    pub no_segment: Option<String>,
}

/// What a back end says of the store as a whole, in one read.
#[derive(Clone, Debug, Default)]
pub struct Head {
    /// The header as it is stored. `None` in an empty store.
    pub header: Option<String>,
    /// The store's latest revision. It is at least that of every definition so far, and below that
    /// of every later one.
    pub revision: u64,
    /// Why a store that is empty may not be new: the real one could be somewhere else.
    pub may_not_be_new: Option<Error>,
    /// Names the server that holds the commits, and changes when a replica takes its place. `None`
    /// where a failover can lose nothing, or the server doesn't say.
    pub server: Option<String>,
    /// What tells the store from a copy. It is read with the header, or after it.
    pub place: Place,
    /// The servers that this one replicates from although it takes writes, as in a two-way pair.
    pub partners: Vec<String>,
    /// The server's own clock, in Unix milliseconds.
    pub clock_ms: Option<u64>,
    /// Whether the server takes no writes, and so may lag. Only a store that is opened with
    /// `only_reads` uses such a server.
    pub is_read_only: bool,
}

/// The conditions that all the swaps of a batch share. A swap loses if the header, the server or
/// its tag's definition has changed, so a change to any of them stops every swap that was planned
/// before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence<'a> {
    pub header: &'a str,
    /// The server that must run the swap, as [`Head::server`] names it. With `None`, any may.
    pub server: Option<&'a str>,
    /// The signals that this header records. A restore can bring the same header back between two polls, so a shared
    /// store checks those of the marks that it writes. If one has changed, the write loses or fails.
    #[cfg_attr(not(feature = "remote"), allow(dead_code))]
    pub signals: &'a RecordedSignals,
}

/// Sets a mark, if it is still `old` and the tag's definition still has this revision.
#[derive(Clone, Copy, Debug)]
pub struct MarkSwap<'a> {
    pub tag: &'a str,
    pub revision: u64,
    pub slot: Slot,
    pub old: Option<u64>,
    pub new: u64,
}

/// Sets a tag's definition, if that still has this revision.
#[derive(Clone, Copy, Debug)]
pub struct DefinitionSwap<'a> {
    pub tag: &'a str,
    pub revision: u64,
    pub new: &'a str,
    /// How far the change moves a family's members, without moving a mark. Sled's ledger counts it.
    pub shifted: u64,
}

/// Creates a tag's segment mark at `end`, and with it sets the definition, if that still has this revision and
/// there is no such mark.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "remote"), allow(dead_code))]
pub struct FirstSegment<'a> {
    pub tag: &'a str,
    pub revision: u64,
    pub definition: &'a str,
    pub end: u64,
}

/// Names one mark: that of a tag's slot, or with a `member`, that one's.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(any(feature = "postgres", feature = "mysql")), allow(dead_code))]
pub struct MarkName<'a> {
    pub tag: &'a str,
    pub slot: Slot,
    pub member: Option<&'a str>,
}

/// How many tags a back end takes in one batch.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    pub loads: usize,
    pub swaps: usize,
    pub adds: usize,
}

/// The size at which a server stops taking writes, and its size now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub used_bytes: u64,
    pub most_bytes: u64,
}

/// Raises a receipt, which is a named number that rises in the same commit as a reservation. The
/// step fails unless the store has the receipt, with a value from `least` up to but not including
/// `new`.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "remote"), allow(dead_code))]
pub struct ReceiptStep<'a> {
    pub name: &'a str,
    pub least: u64,
    pub new: u64,
}

/// A database that keeps a header, the definitions and marks of tags, and the marks of members.
///
/// Every call is linearizable. A swap that returns `true` is durable, on a server that may take
/// writes, and one that returns `false` changed nothing. A caller may drop a call at any point.
///
/// A batch has at least one item, and no two for one tag or member. It is one commit, and gets an
/// answer for each item, in order. If it is [`Error::Rejected`] or [`Error::Locked`], none of its writes
/// has happened.
///
/// A store that only one process uses has no need of receipts, and keeps the default methods for
/// them and for first segments.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Reads the header, the latest revision, and what the server says of itself.
    async fn head(&self) -> Result<Head>;

    /// Replaces the header if it is still `old`, and only on this `server` if one is named. With no `old`
    /// header, this creates the schema too.
    async fn swap_header(&self, old: Option<&str>, new: &str, server: Option<&str>)
    -> Result<bool>;

    /// Makes the stamps that `found` lacks, or replaces a foreign one. It may be called twice, and by
    /// several processes. A stamp that this user may not make is left out of later signals.
    async fn stamp(&self, found: &Place, now_ms: u64) -> Result<()>;

    /// Notes in the stamp that the store has been written. Returns `false`, and changes nothing, if the
    /// stamp is no longer as it was `found`.
    async fn renew_stamp(&self, found: &Place, now_ms: u64) -> Result<bool>;

    fn batch_limits(&self) -> BatchLimits;

    /// Reads the record of each tag, in order. An unknown name gets an empty record.
    async fn load(&self, tags: &[&str]) -> Result<Vec<Record>>;

    /// Creates or moves marks, and returns whether each swap has won. The caller sees to it that
    /// each tag has a definition, and that either every swap has an `old` mark, or none has and
    /// there is no `receipt`.
    ///
    /// No mark moves without the step of the receipt. In a batch of several, the step may be taken
    /// although every swap loses, which is as harmless as a commit whose answer is lost.
    async fn swap_marks(
        &self,
        at: Fence<'_>,
        swaps: &[MarkSwap<'_>],
        receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Vec<bool>>;

    /// Writes definitions, each with a higher revision, and returns whether each swap has won.
    async fn swap_definitions(
        &self,
        at: Fence<'_>,
        swaps: &[DefinitionSwap<'_>],
    ) -> Result<Vec<bool>>;

    /// Does for tags that have a definition what [`Backend::swap_marks`] and [`Backend::swap_definitions`] would,
    /// in one commit with the step of the receipt. Returns whether each has won.
    async fn first_segments(
        &self,
        _at: Fence<'_>,
        firsts: &[FirstSegment<'_>],
        _receipt: ReceiptStep<'_>,
    ) -> Result<Vec<bool>> {
        Ok(vec![false; firsts.len()])
    }

    /// Applies all the adds and the step of the receipt, and returns what each add has found. The
    /// caller sorts them by tag and member.
    ///
    /// Returns `None`, and changes nothing, if the fence, the step or any one revision doesn't hold.
    /// It may also do so if other writers keep it from finishing.
    async fn add(
        &self,
        at: Fence<'_>,
        adds: &[Add<'_>],
        receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Option<Vec<Found>>>;

    /// Whether someone else's transaction holds each of these marks. It waits for none of them, and holds up no
    /// change of a definition. Other nodes' adds don't count, and nor does a mark that has yet to be committed.
    /// A new member counts while the back end knows that a lock keeps its family from growing.
    async fn locked(&self, marks: &[MarkName<'_>]) -> Result<Vec<bool>> {
        Ok(vec![false; marks.len()])
    }

    /// The first `most` members of a family from the name `from` on, with their marks. Names lack the
    /// family's own, and are in the order of their bytes.
    async fn members(&self, family: &str, from: &str, most: usize) -> Result<Vec<(String, u64)>>;

    /// How many members all families have together. Its cost is bounded, so of very many it may give an estimate.
    async fn count_members(&self) -> Result<u64>;

    /// The server's quota, if it has one and says so.
    async fn quota(&self) -> Result<Option<Quota>> {
        Ok(None)
    }

    /// Creates the table of members, unless the store has it.
    async fn create_member_table(&self) -> Result<()> {
        Ok(())
    }

    /// The receipts whose names start with `prefix`. Names are ASCII letters, digits and `/`.
    async fn receipts(&self, _prefix: &str) -> Result<Vec<(String, u64)>> {
        Ok(Vec::new())
    }

    /// Creates, changes or deletes a receipt, if the fence holds and its value is still `old`. `None`
    /// stands for no receipt, and `old` and `new` differ.
    async fn swap_receipt(
        &self,
        _at: Fence<'_>,
        _name: &str,
        _old: Option<u64>,
        _new: Option<u64>,
    ) -> Result<bool> {
        Ok(false)
    }

    /// The name and definition of each tag whose revision is above `since`.
    async fn changes(&self, since: u64) -> Result<Vec<(String, String)>>;

    /// The name and definition of the first `most` tags whose names follow `after`, in the store's
    /// own order of names.
    async fn list(&self, after: Option<&str>, most: usize) -> Result<Vec<(String, String)>>;

    /// The tags that have a mark and no definition.
    async fn bare_tags(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Does now what the next start would otherwise have to. No ID depends on it.
    async fn prepare_to_stop(&self) -> Result<()> {
        Ok(())
    }

    /// What an operator should mend in the server, each as a whole sentence.
    async fn warnings(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// The warning for a setting of the server that can lose a commit.
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub fn can_lose_commits(cause: String) -> String {
    format!("the store's server can lose a commit, and IDs could repeat: {cause}")
}
