//! A list of counters with their marks, as the write-ahead log takes and gives them.

use std::ops::Range;

/// Counters, each with a mark that it has reached. A counter's *key* is the name of a strict tag, or that of a
/// family, `\0`, and the rest of a member's. No name has a control character.
#[derive(Default)]
pub struct MarkList {
    keys: String,
    marks: Vec<(Range<usize>, u64)>,
}

impl MarkList {
    /// Adds a tag, or a member of that family.
    #[inline]
    pub fn push(&mut self, tag: &str, member: Option<&str>, mark: u64) {
        let start = self.keys.len();
        self.keys.push_str(tag);
        if let Some(member) = member {
            self.keys.push('\0');
            self.keys.push_str(member);
        }
        self.marks.push((start..self.keys.len(), mark));
    }

    pub fn len(&self) -> usize {
        self.marks.len()
    }

    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    /// Each key with its mark.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.marks.iter().map(|(key, mark)| (&self.keys[key.clone()], *mark))
    }

    pub fn sort(&mut self) {
        let keys = self.keys.as_bytes();
        self.marks.sort_unstable_by_key(|(key, _)| &keys[key.clone()]);
    }
}

/// The tag and the member of a key.
pub fn parts(key: &str) -> (&str, Option<&str>) {
    key.split_once('\0').map_or((key, None), |(family, member)| (family, Some(member)))
}
