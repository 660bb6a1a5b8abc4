//! Keeps what tags had counted when they left memory, so that no total over tags ever falls.

use std::collections::VecDeque;

use crate::common::pattern::{Pattern, any_matches};
use crate::engine::tag::{Counts, Tag};

/// The most lists of patterns that have a total. There is about one for each user who asks.
const MOST_TOTALS: usize = 1024;

/// The counts of the tags that have left memory.
///
/// Their names are not kept, since there is no limit to them. Instead there is a total for each
/// list of patterns that someone has asked about. It covers the tags that have left since the first
/// time, which are all that the asker can have seen.
pub struct Departed(VecDeque<(Vec<Pattern>, Counts)>);

impl Departed {
    /// Starts with a total for all tags, which is therefore complete.
    pub fn new() -> Self {
        Self([(vec![Pattern::any()], Counts::default())].into())
    }

    /// Adds the tag's counts to each total whose patterns match it.
    pub fn add(&mut self, tag: &Tag) {
        for (patterns, total) in &mut self.0 {
            if any_matches(patterns, &tag.name) {
                total.add(tag.counts());
            }
        }
    }

    /// The total for these patterns. Too many totals push out the one that was longest not asked about.
    pub fn total(&mut self, patterns: &[Pattern]) -> Counts {
        let known = self.0.iter().position(|(its, _)| its == patterns);
        let total = known.and_then(|at| self.0.remove(at));
        self.0.truncate(MOST_TOTALS - 1);
        self.0.push_front(total.unwrap_or_else(|| (patterns.into(), Counts::default())));
        self.0[0].1
    }
}
