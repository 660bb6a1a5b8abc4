//! The terms of an *add*: the one write with which strict tags and members draw.
//!
//! A swap needs the mark's old value, so nodes that share a busy counter would keep losing to each
//! other. An add states only how far the mark should rise, and returns where it stood.

use std::ops::Range;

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

/// A sorted batch of adds that can be sent to another thread.
pub struct OwnedAdds {
    /// Each tag's name once, and those of its members.
    names: String,
    adds: Vec<OwnedAdd>,
}

struct OwnedAdd {
    tag: Range<usize>,
    revision: u64,
    member: Option<Range<usize>>,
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
    /// The new value of a mark of `old`, or `None` if it stays as it is.
    pub fn of(self, old: u64) -> Option<u64> {
        if !(self.least..=self.most).contains(&old) {
            return None;
        }
        let new = old.max(self.floor) + self.count;
        (new > old).then_some(new)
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

impl OwnedAdds {
    pub fn of(batch: &[Add<'_>]) -> Self {
        let mut names = String::new();
        let mut adds = Vec::with_capacity(batch.len());
        let mut keep = |name: &str| {
            names.push_str(name);
            names.len() - name.len()..names.len()
        };
        for of_tag in by_tag(batch) {
            let tag = keep(of_tag[0].tag);
            for &Add { revision, member, rise, .. } in of_tag {
                adds.push(OwnedAdd {
                    tag: tag.clone(),
                    revision,
                    member: member.map(&mut keep),
                    rise,
                });
            }
        }
        Self { names, adds }
    }

    pub fn get(&self) -> Vec<Add<'_>> {
        let name = |range: &Range<usize>| &self.names[range.clone()];
        let add = |OwnedAdd { tag, revision, member, rise }: &OwnedAdd| Add {
            tag: name(tag),
            revision: *revision,
            member: member.as_ref().map(name),
            rise: *rise,
        };
        self.adds.iter().map(add).collect()
    }
}

/// The parts of a sorted batch that are for one tag or family each.
pub fn by_tag<'b, 'a>(adds: &'b [Add<'a>]) -> impl Iterator<Item = &'b [Add<'a>]> {
    adds.chunk_by(|a, b| std::ptr::eq(a.tag, b.tag) || a.tag == b.tag)
}

/// Each tag of a sorted batch once, with its revision.
pub fn revisions<'a>(adds: &[Add<'a>]) -> Vec<(&'a str, u64)> {
    by_tag(adds).map(|adds| (adds[0].tag, adds[0].revision)).collect()
}

/// The refusal of a SQL store whose table of members can't be used.
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub fn no_member_table(cause: &str) -> String {
    format!(
        "families need the table nextid_members ({cause}); `nextid upgrade` makes it, and the \
         nodes' user needs the same rights on it as on nextid_tags"
    )
}
