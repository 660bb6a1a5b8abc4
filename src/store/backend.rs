//! The little that a database must do to be a store.

use std::collections::BTreeMap;

use async_trait::async_trait;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It failed or gave no answer, and may recover. A write may or may not have happened.
    #[error("{0}")]
    Down(String),
    /// It works, but can't hold this one tag.
    #[error("{0}")]
    #[cfg_attr(not(feature = "remote"), allow(dead_code))]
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
}

#[derive(Clone, Debug, Default)]
pub struct Head {
    /// `None` in an empty store.
    pub header: Option<String>,
    /// At least the revision of every definition so far, and below that of every later one.
    pub revision: u64,
}

/// What a swap takes for granted. It fails if the header or the tag's definition has changed, and
/// so a change to either one fences every swap that was planned before it.
#[derive(Clone, Copy, Debug)]
pub struct Fence<'a> {
    pub header: &'a str,
    pub tag: &'a str,
    pub revision: u64,
}

/// Every call is linearizable. A swap that returns `true` is durable, and one that returns `false`
/// changed no header, definition or mark. A caller may drop a call at any point.
#[async_trait]
pub trait Backend: Send + Sync {
    async fn head(&self) -> Result<Head>;

    /// With no `old` header, this makes the schema too.
    async fn swap_header(&self, old: Option<&str>, new: &str) -> Result<bool>;

    async fn load(&self, tag: &str) -> Result<Record>;

    /// The tag has a definition.
    async fn swap_mark(
        &self,
        at: Fence<'_>,
        slot: Slot,
        old: Option<u64>,
        new: u64,
    ) -> Result<bool>;

    async fn swap_definition(&self, at: Fence<'_>, new: &str) -> Result<bool>;

    /// The name and definition of each tag whose revision is above `since`.
    async fn changes(&self, since: u64) -> Result<Vec<(String, String)>>;

    /// The tags that have a mark and no definition.
    async fn bare_tags(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The server's settings that can lose a commit.
    async fn warnings(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
