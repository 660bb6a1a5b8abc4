//! How far a tag that counts has got, by its marks as they were last seen and by this node's reserve.

use std::ops::Range;

use smallvec::SmallVec;

use crate::engine::catalog::Catalog;
use crate::engine::generator::WithSettings;
use crate::engine::stripe::Stripe;
use crate::engine::tag::{Tag, TagState};

/// Where a segment tag or a member stands.
pub struct CounterPosition {
    /// The IDs from `start` to `max`, or those of the present period.
    pub range: Range<u64>,
    /// The IDs below this are used, or other nodes hold them. It is the highest mark, less the
    /// unissued IDs of this node that end there.
    pub reached: u64,
    /// Whether a mark has been seen. Until then `reached` is the floor, and so only a bound.
    pub is_known: bool,
    /// How many IDs this node has in reserve.
    pub held: u64,
    /// The ID that the next draw would get, from the reserve or else from a store that is up.
    pub next_id: Option<u64>,
    /// Neither the reserve nor any store has an ID left for this node.
    pub is_exhausted: bool,
}

/// For each store of a tag's route: its index, and the mark there if that is known.
type RouteMarks = SmallVec<[(usize, Option<u64>); 2]>;

impl CounterPosition {
    /// The position of a tag, or for a family, that of a member that was never used. `None` for a snowflake tag.
    pub fn of(catalog: &Catalog, tag: &Tag, state: &TagState) -> Option<Self> {
        if state.settings.is_family {
            return Self::of_member(catalog, tag, state, tag.furthest().is_complete().then_some(0));
        }
        let mut marks = RouteMarks::new();
        let supply = tag.supply.lock();
        for index in tag.route().iter() {
            let history = supply.history(index);
            let reserved_end = history.reserved.map(|reserved| reserved.end);
            marks.push((index, history.read_mark().max(reserved_end)));
        }
        drop(supply);
        Self::at(catalog, tag, state, &marks)
    }

    /// The position of a member of the family `tag`. Its `mark` is `None` if it could not be read.
    pub fn of_member(
        catalog: &Catalog,
        tag: &Tag,
        state: &TagState,
        mark: Option<u64>,
    ) -> Option<Self> {
        Self::at(catalog, tag, state, &tag.route().iter().map(|index| (index, mark)).collect())
    }

    /// The share of the range that is used, from 0 to 1.
    pub fn used(&self) -> f64 {
        let Range { start, end } = self.range;
        match end.saturating_sub(start) {
            0 => 1.0,
            size => (self.reached.clamp(start, end) - start) as f64 / size as f64,
        }
    }

    /// How many IDs are known to be left.
    pub fn left(&self) -> u64 {
        self.range.end.saturating_sub(self.reached).max(self.held)
    }

    fn at(catalog: &Catalog, tag: &Tag, state: &TagState, marks: &RouteMarks) -> Option<Self> {
        let WithSettings::Segment(generator, settings) = tag.generator.with(&state.settings) else {
            return None;
        };
        let highest = marks.iter().filter_map(|(_, mark)| *mark).max();
        let rules = state.counter_rules();
        let now_ms = catalog.clock.unix_ms();
        let terms = rules.terms(rules.period_at(now_ms), highest.unwrap_or(0));
        let reserve = if state.settings.is_strict { None } else { Some(generator) };
        let own = reserve.and_then(|it| it.unissued_tail()).filter(|it| Some(it.end) == highest);
        let in_reserve = reserve.and_then(|it| it.next_id(settings));
        // A node never goes back below its own IDs, even in another stripe.
        let least = reserve.map_or(0, |it| it.position());
        let first_free = |(index, mark): &(usize, Option<u64>)| {
            let stripe = catalog.routes.store(*index).stripe().unwrap_or(Stripe::WHOLE);
            rules.next_id(now_ms, mark.unwrap_or(0).max(least), stripe)
        };
        let can_tell = |(index, mark): &&(usize, Option<u64>)| {
            mark.is_some() && catalog.routes.store(*index).is_up()
        };
        Some(Self {
            range: terms.period.map_or(state.settings.start, |period| period.first)..terms.limit,
            reached: own.map(|own| own.start).or(highest).unwrap_or(0).max(terms.floor),
            is_known: highest.is_some(),
            held: reserve.map_or(0, |it| it.held(settings)),
            next_id: in_reserve.or_else(|| marks.iter().filter(can_tell).find_map(first_free)),
            is_exhausted: in_reserve.is_none() && marks.iter().find_map(first_free).is_none(),
        })
    }
}
