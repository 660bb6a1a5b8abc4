//! The few members of a family that have got furthest. Only reports need them, and no ID depends on them.

use smol_str::SmolStr;

/// How many are kept, and so the most that alarms name for one family.
const MOST: usize = 10;

/// The members with the highest marks that this node has seen, highest first.
#[derive(Clone, Default)]
pub struct Furthest {
    /// Each with its name after the family's, and its mark as it is stored.
    members: Vec<(SmolStr, u64)>,
    /// All of the family's members have been read at least once.
    is_complete: bool,
}

impl Furthest {
    /// The members, each with its name after the family's, and its mark as it is stored.
    pub fn members(&self) -> &[(SmolStr, u64)] {
        &self.members
    }

    /// Whether all of the family's members have been read at least once.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Whether nothing is known.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && !self.is_complete
    }

    /// Notes that a member has got at least to `mark`.
    #[inline]
    pub fn note(&mut self, member: &str, mark: u64) {
        if self.members.get(MOST - 1).is_some_and(|(_, least)| mark <= *least) {
            return;
        }
        match self.members.iter_mut().find(|(name, _)| name == member) {
            Some((_, known)) => *known = mark.max(*known),
            None => self.members.push((member.into(), mark)),
        }
        self.members.sort_by_key(|(_, mark)| std::cmp::Reverse(*mark));
        self.members.truncate(MOST);
    }

    /// Takes in what a reading of all members has `found`. It replaces what was known `before` it began, since a
    /// restore lowers marks.
    pub fn end_reading(&mut self, before: &Self, found: &Self) {
        self.members.retain(|member| !before.members.contains(member));
        found.members.iter().for_each(|(member, mark)| self.note(member, *mark));
        self.is_complete = true;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    proptest::proptest! {
        #[test]
        fn it_has_the_highest_marks(seen in proptest::collection::vec(("[a-z]", 0..50u64), 0..200)) {
            let (mut furthest, mut all) = (Furthest::default(), BTreeMap::<&str, u64>::new());
            for (member, mark) in &seen {
                furthest.note(member, *mark);
                all.entry(member).and_modify(|old| *old = *mark.max(old)).or_insert(*mark);
            }
            let mut highest: Vec<_> = all.values().copied().collect();
            highest.sort_by(|a, b| b.cmp(a));
            highest.truncate(MOST);
            let kept: Vec<_> = furthest.members().iter().map(|(member, _)| all[&**member]).collect();
            assert_eq!(kept, highest);
        }
    }
}
