//! Keeps what tags had counted when they left memory, so that no total over tags ever falls.

use std::collections::VecDeque;

use crate::common::pattern::{Pattern, any_matches};
use crate::engine::tag::{Counts, Tag};

/// The most lists of patterns that have a total. There is about one for each user who asks.
const MOST_VIEWS: usize = 1024;

/// The counts of the tags that have left memory.
///
/// Their names are not kept, since there is no limit to them. Instead there is a total for each *view*: a
/// list of patterns that someone has asked about. It covers the tags that have left since the first
/// time, which are all that the asker can have seen.
pub struct Departed(VecDeque<(Vec<Pattern>, Counts)>);

impl Departed {
    /// Starts with the view of all tags, whose total is therefore complete.
    pub fn new() -> Self {
        Self([(vec![Pattern::any()], Counts::default())].into())
    }

    /// Adds the tag's counts to each view that it is in.
    pub fn add(&mut self, tag: &Tag) {
        let views = self.0.iter_mut().filter(|(patterns, _)| any_matches(patterns, &tag.name));
        views.for_each(|(_, total)| total.add(tag.counts()));
    }

    /// The total of this view. Too many views push out the one that was longest not asked about.
    pub fn total(&mut self, patterns: &[Pattern]) -> Counts {
        let known = self.0.iter().position(|(its, _)| its == patterns);
        let view = known.and_then(|at| self.0.remove(at));
        self.0.truncate(MOST_VIEWS - 1);
        self.0.push_front(view.unwrap_or_else(|| (patterns.into(), Counts::default())));
        self.0[0].1
    }
}
