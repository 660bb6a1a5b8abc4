//! The few members of a family that have got furthest. Only reports need them, and no ID depends on them.

use std::cmp::Reverse;
use std::time::Duration;

use smol_str::SmolStr;

use crate::common::meter::{RateMeter, RateReading};

/// How many are kept, and so the most that alarms name for one family.
const MOST: usize = 10;

/// The members with the highest marks that this node has seen, highest first.
#[derive(Clone, Default)]
pub struct Furthest {
    members: Vec<FarMember>,
    /// All of the family's members have been read at least once.
    is_complete: bool,
}

#[derive(Clone)]
pub struct FarMember {
    /// What follows the family's name in its own.
    pub name: SmolStr,
    /// As it is stored.
    pub mark: u64,
    /// How that has risen in the last minute, through any node. `None` until the first sample.
    meter: Option<RateMeter<6>>,
}

impl FarMember {
    /// Its last minute, up to the monotonic time `now`.
    pub fn recent(&self, now: Duration) -> RateReading {
        self.meter.map(|meter| meter.read(self.mark, now)).unwrap_or_default()
    }
}

impl Furthest {
    pub fn members(&self) -> &[FarMember] {
        &self.members
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty() && !self.is_complete
    }

    /// Notes that a member has got at least to `mark`.
    #[inline]
    pub fn note(&mut self, name: &str, mark: u64) {
        if self.members.get(MOST - 1).is_none_or(|last| mark > last.mark) {
            self.put_first(name, mark);
        }
    }

    /// Like [`Furthest::note`], and the member comes first among those with that mark. All that are exhausted have the
    /// same, and the one that was just refused matters most.
    pub fn put_first(&mut self, name: &str, mark: u64) {
        let mut member = match self.members.iter().position(|member| member.name == name) {
            Some(at) => self.members.remove(at),
            None => FarMember { name: name.into(), mark, meter: None },
        };
        member.mark = member.mark.max(mark);
        self.members.insert(0, member);
        self.members.sort_by_key(|member| Reverse(member.mark));
        self.members.truncate(MOST);
    }

    /// Takes in a `page` of the store's members from the name `from` on. It corrects what was known `before` it was
    /// asked for, since a restore lowers marks.
    pub fn note_page(&mut self, before: &Self, from: &str, page: &[(String, u64)], is_last: bool) {
        let is_covered = |name: &str| {
            name >= from && (is_last || page.last().is_some_and(|(last, _)| name <= last.as_str()))
        };
        for old in before.members.iter().filter(|old| is_covered(&old.name)) {
            if !page.iter().any(|(name, mark)| *name == old.name && *mark >= old.mark) {
                self.members.retain(|member| member.name != old.name);
            }
        }
        for (name, mark) in page {
            self.note(name, *mark);
        }
        self.is_complete |= is_last;
    }

    /// Ends a stretch of each member's meter, if that has lasted for `length`.
    pub fn sample(&mut self, now: Duration, length: Duration) {
        for FarMember { mark, meter, .. } in &mut self.members {
            meter.get_or_insert_with(|| RateMeter::starting(*mark, now)).sample(*mark, now, length);
        }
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
            let kept: Vec<_> = furthest.members().iter().map(|member| all[&*member.name]).collect();
            assert_eq!(kept, highest);
        }
    }
}
