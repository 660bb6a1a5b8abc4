//! The share of a tag's IDs that one store owns, so that independent stores can serve one tag.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// How many consecutive IDs a stripe owns at a time. Stripes take turns in blocks, not in single
/// IDs, so that `id % N` stays evenly spread and a draw of many IDs can be contiguous.
pub const BLOCK: u64 = 1 << 20;

const MAX_COUNT: u32 = 1024;

/// One store's share of the IDs, written `index/count`. The stripe `1/3` owns the blocks of IDs,
/// and the worker numbers, 1, 4, 7 and so on: those that are `index` modulo `count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Stripe {
    index: u32,
    count: u32,
}

impl Stripe {
    /// The stripe `0/1`, which owns everything.
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// Whether the stripe owns this worker number, or the block with this number.
    pub fn owns_number(self, number: u64) -> bool {
        number % u64::from(self.count) == u64::from(self.index)
    }

    /// Whether the two stripes own anything in common. `0/2` overlaps `2/4`, but not `1/4`.
    pub fn overlaps(self, other: Self) -> bool {
        // Ownership repeats after the product of the counts.
        (0..other.count).any(|turn| other.owns_number((self.index + turn * self.count).into()))
    }

    /// Whether this stripe owns all that `other` does. `0/2` contains `0/4` and `2/4`.
    pub fn contains(self, other: Self) -> bool {
        other.count.is_multiple_of(self.count) && self.owns_number(other.index.into())
    }

    /// Whether stripes that don't overlap own all IDs between them.
    pub fn cover_all(stripes: impl Iterator<Item = Self>) -> bool {
        stripes.map(|stripe| 1.0 / f64::from(stripe.count)).sum::<f64>() > 1.0 - 1e-12
    }

    /// The first unbroken stretch of owned IDs in `ids`. It is empty if there is none.
    #[inline]
    pub fn first_run(self, ids: Range<u64>) -> Range<u64> {
        if self == Self::WHOLE || ids.is_empty() {
            return ids;
        }
        let start = self.nth(self.rank(ids.start));
        start..ids.end.min((start | (BLOCK - 1)).saturating_add(1))
    }

    /// How many IDs in `ids` are owned.
    pub fn count_in(self, ids: Range<u64>) -> u64 {
        self.rank(ids.end).saturating_sub(self.rank(ids.start))
    }

    /// The end of the shortest range that begins at `start` and holds `count` owned IDs.
    pub fn end_of(self, start: u64, count: u64) -> u64 {
        match count.checked_sub(1) {
            Some(more) => self.nth(self.rank(start).saturating_add(more)).saturating_add(1),
            None => start,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (index, count) = text.split_once('/')?;
        let index = index.trim().parse().ok()?;
        let count = count.trim().parse().ok()?;
        (index < count && count <= MAX_COUNT).then_some(Self { index, count })
    }

    /// How many owned IDs lie below `id`.
    fn rank(self, id: u64) -> u64 {
        let round = BLOCK * u64::from(self.count);
        id / round * BLOCK + (id % round).saturating_sub(BLOCK * u64::from(self.index)).min(BLOCK)
    }

    /// The owned ID that has `rank` owned IDs below it.
    fn nth(self, rank: u64) -> u64 {
        let block = rank / BLOCK * u64::from(self.count) + u64::from(self.index);
        block.saturating_mul(BLOCK).saturating_add(rank % BLOCK)
    }

    /// Packs the stripe into one number, which an atomic can hold.
    #[inline]
    pub fn to_bits(self) -> u64 {
        u64::from(self.count) << 32 | u64::from(self.index)
    }

    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self { index: bits as u32, count: (bits >> 32) as u32 }
    }
}

impl TryFrom<String> for Stripe {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
            .ok_or_else(|| format!("expected i/n with 0 <= i < n <= {MAX_COUNT}, such as \"0/2\""))
    }
}

impl From<Stripe> for String {
    fn from(stripe: Stripe) -> Self {
        stripe.to_string()
    }
}

impl fmt::Display for Stripe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stripe(text: &str) -> Stripe {
        text.to_owned().try_into().unwrap()
    }

    #[test]
    fn owns_every_nth_block() {
        let middle = stripe("1/3");
        assert_eq!(middle.first_run(5..u64::MAX), BLOCK..2 * BLOCK);
        assert_eq!(middle.first_run(2 * BLOCK..4 * BLOCK + 7), 4 * BLOCK..4 * BLOCK + 7);
        assert!(middle.first_run(2 * BLOCK..4 * BLOCK).is_empty());
        assert_eq!(middle.end_of(2 * BLOCK - 2, 2), 2 * BLOCK);
        assert_eq!(middle.end_of(2 * BLOCK - 2, 3), 4 * BLOCK + 1);
        assert_eq!(middle.count_in(2 * BLOCK - 2..4 * BLOCK + 1), 3);
        assert_eq!(middle.end_of(u64::MAX - 1, u64::MAX), u64::MAX);
    }

    #[test]
    fn knows_which_stripes_overlap() {
        for (a, b, overlap) in [
            ("0/2", "1/2", false),
            ("0/2", "1/4", false),
            ("0/2", "2/4", true),
            ("0/2", "1/3", true),
        ] {
            assert_eq!(stripe(a).overlaps(stripe(b)), overlap, "{a} {b}");
            assert_eq!(stripe(b).overlaps(stripe(a)), overlap, "{b} {a}");
        }
        assert!(stripe("0/2").contains(stripe("2/4")));
        assert!(!stripe("0/2").contains(Stripe::WHOLE));
    }
}
