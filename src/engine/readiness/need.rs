//! What a tag needs next before it may be used in a store. There is no I/O here.

use crate::engine::error::Error;

/// What the caller wants to do with the tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Trust what the store holds.
    Look,
    /// Reserve a segment or a window.
    Reserve,
    /// Send adds that only read marks.
    Read,
    /// Send adds that may move marks.
    Add,
}

/// One reading of a tag, compared with what this node knows. The default is a tag that needs nothing.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The store should hold another definition: a later one, one past its losses, or a halt.
    pub needs_correction: bool,
    /// The store has lost commits of this node, and they can be dealt with now.
    pub has_lost_commits: bool,
    /// Why the tag is not live in this store.
    pub not_live: Option<Error>,
    pub is_rotating: bool,
    /// Why this node may not serve the tag.
    pub not_open: Option<Error>,
    pub doubt: Option<Error>,
    /// It is unused or blank.
    pub awaits_first_use: bool,
    pub is_family: bool,
    /// The store may have families that this node has not read.
    pub has_unknown_names: bool,
    pub mark: SegmentMark,
    pub is_shared: bool,
}

/// Where the segment mark stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SegmentMark {
    /// It has reached the floor, or the tag needs none.
    #[default]
    InPlace,
    BelowFloor,
    Missing,
}

/// The next step. After each, the tag is read again.
#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    Nothing,
    Refusal(Error),
    Correction,
    Recovery,
    EndOfRotation,
    /// The definition must record that the tag is used, before any ID depends on it. Seeding a blank counter
    /// writes the definition too, so of a seed and a first draw at once, one loses.
    FirstUse,
    /// This node must read the store's latest families.
    Names,
    /// The mark must reach the floor, and the definition record that, before any ID above it is issued. If the
    /// mark ever falls or goes missing, any node can then tell.
    MarkAtFloor,
}

impl Facts {
    /// Whether a reservation would be the tag's first in a shared store. That one records the first use itself.
    pub fn is_first_segment(&self) -> bool {
        self.is_shared && self.mark == SegmentMark::Missing
    }
}

/// The first thing that stands between the tag and this purpose.
pub fn need(facts: &Facts, purpose: Purpose) -> Need {
    if facts.needs_correction {
        return Need::Correction;
    }
    if facts.has_lost_commits {
        return Need::Recovery;
    }
    if let Some(error) = &facts.not_live {
        return Need::Refusal(error.clone());
    }
    if facts.is_rotating {
        return Need::EndOfRotation;
    }
    if let Some(error) = &facts.not_open {
        return Need::Refusal(error.clone());
    }
    let by_adds = matches!(purpose, Purpose::Read | Purpose::Add);
    // Raising a member is safe in doubt, so for a family each request is judged by itself.
    if let Some(error) = &facts.doubt
        && !(by_adds && facts.is_family)
    {
        return Need::Refusal(error.clone());
    }
    if purpose == Purpose::Reserve && facts.is_first_segment() {
        return Need::Nothing;
    }
    if facts.awaits_first_use && matches!(purpose, Purpose::Reserve | Purpose::Add) {
        return Need::FirstUse;
    }
    if by_adds && facts.is_family && facts.has_unknown_names {
        return Need::Names;
    }
    match (facts.mark, purpose) {
        (SegmentMark::InPlace, _) | (_, Purpose::Look) => Need::Nothing,
        // On sled, the witness shows a mark that falls.
        (_, Purpose::Reserve) if !facts.is_shared => Need::Nothing,
        _ => Need::MarkAtFloor,
    }
}

#[cfg(test)]
mod tests {
    use super::Need::*;
    use super::SegmentMark::{BelowFloor, Missing};
    use super::*;

    type AddFact<'a> = &'a dyn Fn(&mut Facts);

    #[test]
    fn each_purpose_gets_the_first_need_that_concerns_it() {
        let (dropped, closed, doubt) = (Error::Dropped, Error::NotWrittenYet, Error::StoreSlow);
        let all = |need: Need| [(); 4].map(|()| need.clone());
        let refusal = || Refusal(doubt.clone());
        // Each row adds to the facts of the one before it.
        let rows: [(AddFact<'_>, [Need; 4]); 15] = [
            (&|_| {}, all(Nothing)),
            (&|it| it.has_unknown_names = true, all(Nothing)),
            (&|it| it.mark = BelowFloor, [Nothing, Nothing, MarkAtFloor, MarkAtFloor]),
            (&|it| it.is_shared = true, [Nothing, MarkAtFloor, MarkAtFloor, MarkAtFloor]),
            (&|it| it.awaits_first_use = true, [Nothing, FirstUse, MarkAtFloor, FirstUse]),
            (&|it| it.mark = Missing, [Nothing, Nothing, MarkAtFloor, FirstUse]),
            (&|it| it.doubt = Some(doubt.clone()), all(refusal())),
            (&|it| it.is_family = true, [refusal(), refusal(), Names, FirstUse]),
            (&|it| it.awaits_first_use = false, [refusal(), refusal(), Names, Names]),
            (
                &|it| (it.has_unknown_names, it.mark) = (false, SegmentMark::InPlace),
                [refusal(), refusal(), Nothing, Nothing],
            ),
            (&|it| it.not_open = Some(closed.clone()), all(Refusal(closed.clone()))),
            (&|it| it.is_rotating = true, all(EndOfRotation)),
            (&|it| it.not_live = Some(dropped.clone()), all(Refusal(dropped.clone()))),
            (&|it| it.has_lost_commits = true, all(Recovery)),
            (&|it| it.needs_correction = true, all(Correction)),
        ];
        let mut facts = Facts::default();
        for (add_fact, expected) in rows {
            add_fact(&mut facts);
            let purposes = [Purpose::Look, Purpose::Reserve, Purpose::Read, Purpose::Add];
            assert_eq!(purposes.map(|purpose| need(&facts, purpose)), expected, "{facts:?}");
        }
    }
}
