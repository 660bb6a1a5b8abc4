//! The terms of an *add*: the one write with which strict tags and members draw.
//!
//! A swap needs the mark's old value, so nodes that share a busy counter would keep losing to each
//! other. An add states only how far the mark should rise, and returns where it stood.

use smol_str::SmolStr;

/// Raises the mark of a tag, or of one member of a family.
#[derive(Clone, Copy, Debug)]
pub struct Add<'a> {
    /// The tag or the family. The add needs its definition to still have `revision`.
    pub tag: &'a str,
    pub revision: u64,
    /// For a member, what follows the family's name in its own.
    pub member: Option<&'a str>,
    pub rise: Rise,
}

/// An [`Add`] that can be sent to another thread.
pub struct OwnedAdd {
    tag: SmolStr,
    revision: u64,
    member: Option<SmolStr>,
    rise: Rise,
}

/// Moves a mark to `max(mark, floor) + count`, if it lies from `least` to `most`.
///
/// The caller sees to it that the result fits an `i64`. The default changes nothing, and so only
/// reads the mark.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rise {
    pub least: u64,
    pub most: u64,
    pub floor: u64,
    pub count: u64,
    /// For a counter with a period, the period that the new mark lies in. Sled's ledger records it,
    /// so that a repair knows how far the dates had got.
    pub period: Option<PeriodStart>,
}

/// Where a period begins, as an ID and in Unix milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct PeriodStart {
    pub id: u64,
    pub unix_ms: u64,
}

/// What an add has found, before it changed anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Mark(u64),
    /// There was no mark. A member's counts as 0 and is created by a rise. A tag's stays missing.
    NoMark,
    /// The member's whole name has a definition or a row of Leaf's, so it is no member.
    OwnRecord,
}

impl Rise {
    /// Whether a mark of `old` meets the conditions.
    pub fn applies_to(self, old: u64) -> bool {
        (self.least..=self.most).contains(&old)
    }

    /// The new value of a mark of `old`, or `None` if it stays as it is.
    pub fn of(self, old: u64) -> Option<u64> {
        self.applies_to(old).then(|| old.max(self.floor) + self.count).filter(|new| *new > old)
    }

    /// Whether there is any mark that it would move.
    pub fn may_write(self) -> bool {
        self.count > 0 || self.floor > 0
    }
}

impl Add<'_> {
    /// The value to write, given what was found. `None` if nothing is to be written.
    pub fn new_mark(&self, found: Found) -> Option<u64> {
        match found {
            Found::Mark(old) => self.rise.of(old),
            Found::NoMark if self.member.is_some() => self.rise.of(0),
            Found::NoMark | Found::OwnRecord => None,
        }
    }

    /// The member's whole name, or `None` for a tag.
    #[cfg(any(test, feature = "mysql", feature = "etcd"))]
    pub fn member_name(&self) -> Option<String> {
        self.member.map(|member| [self.tag, member].concat())
    }
}

impl OwnedAdd {
    /// Copies the add.
    pub fn of(&Add { tag, revision, member, rise }: &Add<'_>) -> Self {
        Self { tag: tag.into(), revision, member: member.map(Into::into), rise }
    }

    /// The add that was copied.
    pub fn get(&self) -> Add<'_> {
        let Self { tag, revision, member, rise } = self;
        Add { tag, revision: *revision, member: member.as_deref(), rise: *rise }
    }
}

/// Each tag of a sorted batch once, with its revision.
pub fn revisions<'a>(adds: &[Add<'a>]) -> Vec<(&'a str, u64)> {
    let mut tags: Vec<_> = adds.iter().map(|add| (add.tag, add.revision)).collect();
    tags.dedup();
    tags
}

/// The refusal of a SQL store whose table of members can't be used.
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub fn no_member_table(cause: &str) -> String {
    format!(
        "families need the table nextid_members ({cause}); `nextid upgrade` makes it, and the \
         nodes' user needs the same rights on it as on nextid_tags"
    )
}
