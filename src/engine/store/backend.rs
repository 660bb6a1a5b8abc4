//! The little that a database must do to be a store.

use std::collections::BTreeMap;

use async_trait::async_trait;

/// How often a lost swap is tried again. Each is another writer's win, so this many in a row is a
/// very busy tag.
pub const ATTEMPTS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It failed or gave no answer, and may recover. A write may or may not have happened.
    #[error("{0}")]
    Down(String),
    /// It works, but can't hold this one tag or feature.
    #[error("{0}")]
    Rejected(String),
    /// Using it could repeat IDs. Only an operator can help.
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    /// Keeps the whole chain of causes, since drivers put the telling one last.
    pub fn down(error: impl Into<anyhow::Error>) -> Self {
        Self::Down(format!("{:#}", error.into()))
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// The refusal of a store that does not exist and may not be created.
pub fn empty() -> Error {
    Error::Unusable(
        "it is empty and may not be created here; if it is new, run `nextid init`".into(),
    )
}

/// Which of a tag's marks. A mark is the first value that nobody holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Segment,
    Worker(u32),
}

pub type Marks = BTreeMap<Slot, u64>;

/// All that a store has on one tag. A Leaf row is a mark without a definition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Rises with each change of the definition, and is 0 without one.
    pub revision: u64,
    pub definition: Option<String>,
    pub marks: Marks,
    /// Why the store can't keep a segment mark for this name. A snowflake tag needs none.
    pub no_segment: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Head {
    /// `None` in an empty store.
    pub header: Option<String>,
    /// At least the revision of every definition so far, and below that of every later one.
    pub revision: u64,
    /// Why a store that is empty may not be new: the real one could be somewhere else.
    pub doubt: Option<Error>,
    /// Names the server that holds the commits, and changes when a replica takes its place. `None`
    /// where a failover can lose nothing, or the server doesn't say.
    pub server: Option<String>,
    /// The servers that this one replicates from although it takes writes, as in a two-way pair.
    pub partners: Vec<String>,
    /// The server's own clock, in Unix milliseconds.
    pub clock_ms: Option<u64>,
}

/// What a batch of swaps takes for granted. A swap fails if the header, the server or its tag's
/// definition has changed, and so a change to any of them fences every swap that was planned before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence<'a> {
    pub header: &'a str,
    /// As in [`Head::server`]. `None` asks for nothing.
    pub server: Option<&'a str>,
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
}

/// How many tags a back end takes in one batch.
#[derive(Clone, Copy, Debug)]
pub struct Most {
    pub loads: usize,
    pub swaps: usize,
}

/// A step of a *receipt*: a named number that rises in the same commit as a reservation. The step
/// fails unless the store has the receipt, with a value from `least` up to but not including `new`.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "remote"), allow(dead_code))]
pub struct ReceiptStep<'a> {
    pub name: &'a str,
    pub least: u64,
    pub new: u64,
}

/// Every call is linearizable. A swap that returns `true` is durable, on a server that may take
/// writes, and one that returns `false` changed nothing. A caller may drop a call at any point.
///
/// A batch has at least one item, and no two for one tag. It is one commit, and gets an answer for
/// each item, in order. If it is [`Error::Rejected`], none of its swaps has happened.
///
/// A store with one process has no use for receipts, and keeps the defaults.
#[async_trait]
pub trait Backend: Send + Sync {
    async fn head(&self) -> Result<Head>;

    /// With no `old` header, this makes the schema too.
    async fn swap_header(&self, old: Option<&str>, new: &str) -> Result<bool>;

    fn most(&self) -> Most;

    async fn load(&self, tags: &[&str]) -> Result<Vec<Record>>;

    /// Each tag has a definition. Either every swap has an `old` mark, or none has and there is no
    /// `receipt`.
    ///
    /// No mark moves without the step of the receipt. In a batch of several, the step may be taken
    /// although every swap loses, which is as harmless as a commit whose answer is lost.
    async fn swap_marks(
        &self,
        at: Fence<'_>,
        swaps: &[MarkSwap<'_>],
        receipt: Option<ReceiptStep<'_>>,
    ) -> Result<Vec<bool>>;

    async fn swap_definitions(
        &self,
        at: Fence<'_>,
        swaps: &[DefinitionSwap<'_>],
    ) -> Result<Vec<bool>>;

    /// The receipts whose names start with `prefix`. Names are ASCII letters, digits and `/`.
    async fn receipts(&self, _prefix: &str) -> Result<Vec<(String, u64)>> {
        Ok(Vec::new())
    }

    /// Makes, changes or deletes a receipt. `old` and `new` differ.
    async fn swap_receipt(
        &self,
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
