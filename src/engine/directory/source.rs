//! What a name stands for: a tag, or one member of a family.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::engine::error::Error;
use crate::engine::tag::Tag;

/// A tag, or a member. A member has nothing in memory but its name; all else is its family's.
#[derive(Clone)]
pub struct Source {
    /// The tag itself, or the member's family.
    pub tag: Arc<Tag>,
    /// The member's whole name.
    pub member: Option<SmolStr>,
}

impl From<Arc<Tag>> for Source {
    fn from(tag: Arc<Tag>) -> Self {
        Self { tag, member: None }
    }
}

impl Source {
    /// The name that was asked for.
    pub fn name(&self) -> &str {
        self.member.as_ref().unwrap_or(&self.tag.name)
    }

    /// What follows the family's name in a member's.
    pub fn suffix(&self) -> Option<&str> {
        self.member.as_ref().map(|name| &name[self.tag.name.len()..])
    }

    /// Says why no IDs may be drawn on this node, if there is a reason.
    pub fn check_open(&self) -> Result<(), Error> {
        self.tag.state().check_open().map_err(|error| self.explain(error))
    }

    /// Makes an error of the tag into one of this source, which for a member names its family.
    pub fn explain(&self, error: Error) -> Error {
        if self.member.is_some() { error.in_family(&self.tag.name) } else { error }
    }
}
