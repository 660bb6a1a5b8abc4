//! What a counter may issue at one moment, and how a member's stored mark relates to its IDs. There
//! is no I/O here.

use serde::{Deserialize, Serialize};

use super::calendar::PeriodIds;
use super::settings::TagSettings;
use crate::engine::store::Rise;
use crate::engine::stripe::Stripe;

/// How far skips have moved all the members of a family.
///
/// A member's IDs are this far above its stored mark. So one write to the family's definition moves
/// a hundred million members, and those too that a restored backup has never heard of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct MemberShift {
    /// With a period, the shift applies only to the one with this limit. The family's floor closes
    /// the earlier ones, and later ones start at 1. Without a period it is 0.
    until: u64,
    ids: u64,
}

/// The parts of a definition that decide the IDs of a segment tag or a member.
#[derive(Clone, Copy)]
pub struct CounterRules<'a> {
    pub settings: &'a TagSettings,
    pub floor: u64,
    pub shift: MemberShift,
}

/// The IDs that a counter may issue from now on, in one period if it has periods.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub floor: u64,
    pub limit: u64,
    /// How far these IDs are above the stored mark.
    pub shift: u64,
    pub period: Option<PeriodIds>,
}

impl MemberShift {
    /// How far the members have moved since the shift was `old`.
    pub fn since(self, old: Self) -> u64 {
        if self.until == old.until { self.ids.saturating_sub(old.ids) } else { self.ids }
    }
}

impl CounterRules<'_> {
    /// The first ID that nobody holds, for a mark as it is stored.
    pub fn mark_of(self, stored: u64) -> u64 {
        let period = self.period_of(stored);
        let limit = period.map_or(i64::MAX as u64, |period| period.limit);
        stored.saturating_add(self.shift_in(period)).min(limit)
    }

    /// The opposite of [`CounterRules::mark_of`], for a mark that is not below the floor.
    pub fn stored(self, mark: u64) -> u64 {
        let period = self.period_of(mark);
        let first = period.map_or(0, |period| period.first);
        mark.saturating_sub(self.shift_in(period)).max(first)
    }

    /// The rise that takes a counter to at least `mark`, which is not below the floor, and how far the IDs
    /// then are above the stored mark.
    pub fn rise_to(self, mark: u64) -> (Rise, u64) {
        // A stored mark of 0 would leave a new member without a record.
        let floor = self.stored(mark).max(1);
        (Rise { most: i64::MAX as u64, floor, ..Rise::default() }, mark.saturating_sub(floor))
    }

    /// The terms for a counter that has got at least to `mark`. If that lies in a later period than
    /// the `present` one, this node's clock is behind, and it goes on in the later one.
    pub fn terms(self, present: Option<PeriodIds>, mark: u64) -> Terms {
        let period = present.max(self.period_of(mark.max(self.floor)));
        let (first, limit) = period.map_or((0, u64::MAX), |period| (period.first, period.limit));
        let shift = self.shift_in(period);
        let floor = self.floor.max(first.saturating_add(shift));
        Terms { floor, limit: limit.min(self.settings.max_id() + 1), shift, period }
    }

    /// The first ID that a store with this `stripe` can still give at the time `now_ms`, to a counter
    /// that has got to `mark`. `None` if it has none left, or none in the period.
    pub fn next_id(self, now_ms: u64, mark: u64, stripe: Stripe) -> Option<u64> {
        let terms = self.terms(self.period_at(now_ms), mark);
        stripe.first_run(terms.floor.max(mark)..terms.limit).next()
    }

    /// The shift once a skip has raised a family's floor to `floor`: every member moves as far as a
    /// new one does.
    pub fn shift_after(self, floor: u64) -> MemberShift {
        let period = self.period_of(floor);
        let moved = floor.saturating_sub(self.floor.max(period.map_or(0, |period| period.first)));
        let until = period.map_or(0, |period| period.limit);
        MemberShift { until, ids: self.shift_in(period).saturating_add(moved) }
    }

    /// The period that a moment lies in, if the counter has periods.
    pub fn period_at(self, unix_ms: u64) -> Option<PeriodIds> {
        self.settings.calendar.as_ref().map(|calendar| calendar.at(unix_ms))
    }

    /// The period that a mark has got to, if the counter has periods.
    pub fn period_of(self, mark: u64) -> Option<PeriodIds> {
        self.settings.calendar.as_ref().map(|calendar| calendar.of_mark(mark))
    }

    fn shift_in(self, period: Option<PeriodIds>) -> u64 {
        if period.map_or(0, |period| period.limit) == self.shift.until { self.shift.ids } else { 0 }
    }
}
