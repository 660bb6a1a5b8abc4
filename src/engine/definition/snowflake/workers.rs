//! Which worker numbers a node may take, and which of them it should.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::layout::Layout;
use crate::engine::store::{Marks, Slot};
use crate::engine::stripe::Stripe;

/// Limits the worker numbers that one node takes, for all its snowflake tags. By default it may
/// take any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct WorkerPin {
    pub datacenter: Option<u32>,
    /// Without a datacenter, this is the whole worker number.
    pub worker: Option<u32>,
}

/// A set of worker numbers, as sorted ranges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workers(Vec<RangeInclusive<u32>>);

impl Workers {
    /// Every number that the layout has.
    pub fn all(layout: &Layout) -> Self {
        let (datacenters, workers) = layout.worker_counts();
        Self(vec![0..=datacenters * workers - 1])
    }

    /// Reads `7`, `512-1023` or `0-9,20`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
            if range.is_empty() { None } else { Some(range) }
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        let mut ranges =
            ranges.ok_or("expected numbers or ranges that are not empty, such as 512-1023")?;
        ranges.sort_by_key(|range| *range.start());
        Ok(Self(ranges))
    }

    pub fn highest(&self) -> u32 {
        self.0.iter().map(|range| *range.end()).max().unwrap_or(0)
    }

    /// Those of the numbers that the node's pin allows.
    pub fn on_node(&self, node: WorkerPin, layout: &Layout) -> Self {
        let size = u64::from(layout.worker_counts().1);
        let (first, last) = match (node.datacenter.map(u64::from), node.worker.map(u64::from)) {
            (None, None) => return self.clone(),
            (None, Some(number)) => (number, number),
            (Some(datacenter), None) => (datacenter * size, datacenter * size + size - 1),
            // It would spill into the next datacenter's numbers.
            (Some(_), Some(worker)) if worker >= size => return Self(Vec::new()),
            (Some(datacenter), Some(worker)) => {
                (datacenter * size + worker, datacenter * size + worker)
            }
        };
        let fit = |number: u64| number.try_into().unwrap_or(u32::MAX);
        let cut =
            self.0.iter().map(|range| fit(first).max(*range.start())..=fit(last).min(*range.end()));
        Self(cut.filter(|range| !range.is_empty()).collect())
    }

    #[inline]
    pub fn contains(&self, number: u32) -> bool {
        self.0.iter().any(|range| range.contains(&number))
    }

    /// Those of the numbers that the stripe owns.
    pub fn in_stripe(&self, stripe: Stripe) -> impl Iterator<Item = u32> {
        self.0.iter().cloned().flatten().filter(move |number| stripe.owns_number((*number).into()))
    }

    /// The lowest number that is free at `now_ms`, or else the one with the lowest mark. The search
    /// ends at the first number that has no mark, so it costs no more than reading the marks did.
    pub fn least_busy(&self, stripe: Stripe, marks: &Marks, now_ms: u64) -> Option<u32> {
        let mark = |number: &u32| mark_of(marks, *number);
        let free = self.in_stripe(stripe).find(|number| mark(number) <= now_ms);
        free.or_else(|| self.in_stripe(stripe).min_by_key(mark))
    }

    /// The number that was used last, on a store with one node, and the time that this node must
    /// start from to stay above all that it issued before. A number that it may no longer take
    /// counts only if its mark is before `plausible_ms`: that is how a wild mark is left behind.
    pub fn latest(&self, stripe: Stripe, marks: &Marks, plausible_ms: u64) -> Option<(u32, u64)> {
        let workers = marks.iter().filter_map(|(slot, mark)| match slot {
            Slot::Worker(number) => Some((*number, *mark)),
            Slot::Segment => None,
        });
        let allowed = |number: u32| self.contains(number) && stripe.owns_number(number.into());
        let used =
            workers.clone().filter(|(number, _)| allowed(*number)).max_by_key(|(_, mark)| *mark);
        let number = used.map(|(number, _)| number).or_else(|| self.in_stripe(stripe).next())?;
        let counted = workers.filter(|(number, mark)| allowed(*number) || *mark <= plausible_ms);
        Some((number, counted.map(|(_, mark)| mark).max().unwrap_or(0)))
    }
}

/// A worker number's mark, which is 0 if it was never used.
pub fn mark_of(marks: &Marks, number: u32) -> u64 {
    marks.get(&Slot::Worker(number)).copied().unwrap_or(0)
}

impl fmt::Display for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |range: &RangeInclusive<u32>| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        f.write_str(&self.0.iter().map(part).collect::<Vec<_>>().join(","))
    }
}
