//! The keys that have replaced a tag's first token key. There is no I/O here.
//!
//! The ID decides which key makes its token, so that no token ever changes. A tag's `token_key`
//! stays its first key, and each *rotation* names another for the IDs from some boundary on.

use serde::{Deserialize, Serialize};

use crate::engine::defaults::is_default;

/// With the limit on a key's name, this keeps a definition small enough for every store.
pub const MAX_ROTATIONS: usize = 32;

/// One replacement of a tag's key.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Rotation {
    pub key: String,
    pub fingerprint: String,
    /// The first ID that gets this key. While it is pending, this is the ID that an admin asked for,
    /// or 0 for the first that nobody holds.
    pub from: u64,
    /// The boundary is not fixed yet. Until it is, nothing may be reserved.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pending: bool,
}

/// Where a new key takes over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// At the first ID that no node holds. A segment tag advances to it.
    Next,
    /// At this ID, which no node may hold yet. The tag doesn't move.
    At(u64),
    /// At this ID, even if it was issued. It puts back a rotation that a restore has lost, or corrects
    /// the latest key's boundary.
    Forced(u64),
}

/// A tag's rotations. Only the last can be pending, and none is ever undone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Rotations {
    list: Vec<Rotation>,
    /// How often an admin has corrected a boundary. A corrected list replaces any other.
    #[serde(default, skip_serializing_if = "is_default")]
    corrections: u64,
}

impl Rotations {
    /// All of them, oldest first, even a pending one.
    pub fn all(&self) -> &[Rotation] {
        &self.list
    }

    /// Those whose boundary is fixed.
    pub fn finished(&self) -> &[Rotation] {
        match self.list.split_last() {
            Some((last, earlier)) if last.pending => earlier,
            _ => &self.list,
        }
    }

    /// The first ID of the latest key whose boundary is fixed.
    pub fn last_boundary(&self) -> u64 {
        self.finished().last().map_or(0, |last| last.from)
    }

    /// The one whose boundary is not fixed yet, if there is one.
    pub fn pending(&self) -> Option<&Rotation> {
        self.list.last().filter(|last| last.pending)
    }

    /// The finished ones, and `next` after them. It takes the place of a pending one.
    pub fn followed_by(&self, next: Rotation) -> Self {
        Self { list: [self.finished(), &[next]].concat(), ..*self }
    }

    /// All but the last, for an admin who corrects that one.
    pub fn without_last(&self) -> Self {
        let mut list = self.list.clone();
        list.pop();
        Self { list, corrections: self.corrections + 1 }
    }

    /// Whichever of the two has got further, or this one if neither has. So a store that has lost a
    /// rotation gets it back, even if its definition has changed since.
    pub fn furthest(&self, other: &Self) -> Self {
        let progress = |it: &Self| (it.corrections, it.finished().len(), it.list.len());
        if progress(other) > progress(self) { other.clone() } else { self.clone() }
    }

    /// Whether one is the start of the other or has corrected it, so that both can be the same tag's.
    pub fn agree_with(&self, other: &Self) -> bool {
        self.corrections != other.corrections
            || self.finished().iter().zip(other.finished()).all(|(ours, theirs)| ours == theirs)
    }
}
