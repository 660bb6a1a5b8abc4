//! One face for the two kinds of generator.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use super::draw::{Demand, DrawRequest, Stall, Taken};
use super::segment::Segments;
use super::snowflake::{Snowflakes, StoreMarks, TickQueue};
use crate::engine::clock::Clock;
use crate::engine::definition::{KindSettings, SegmentSettings, SnowflakeSettings, TagSettings};
use crate::engine::error::Error;
use crate::engine::store::{Reservation, Slot};
use crate::engine::stripe::Stripe;

/// Issues one tag's IDs. It lives as long as the tag does, through every change of settings.
// `repr` puts the kind first, next to what a draw touches.
#[repr(u8)]
pub enum Generator {
    Segment(Segments),
    Snowflake(Snowflakes),
}

/// A generator together with its tag's settings of the moment, which most calls need.
#[derive(Clone, Copy)]
pub enum WithSettings<'a> {
    Segment(&'a Segments, &'a SegmentSettings),
    Snowflake(&'a Snowflakes, &'a SnowflakeSettings),
}

impl Generator {
    /// Makes a generator of the settings' kind, with nothing in reserve.
    pub fn new(tag: &SmolStr, settings: &TagSettings, clock: &Arc<dyn Clock>) -> Self {
        match settings.snowflake() {
            Some(_) => Self::Snowflake(Snowflakes::new(tag.clone(), clock.clone())),
            None => Self::Segment(Segments::default()),
        }
    }

    /// The queue in which requests wait for ticks, if this is a snowflake generator.
    #[inline]
    pub fn tick_queue(&self) -> Option<&TickQueue> {
        match self {
            Self::Segment(_) => None,
            Self::Snowflake(generator) => Some(&generator.tick_queue),
        }
    }

    /// Pairs the generator with settings of its own kind.
    #[inline]
    pub fn with<'a>(&'a self, settings: &'a TagSettings) -> WithSettings<'a> {
        match (self, &settings.of_kind) {
            (Self::Segment(generator), KindSettings::Segment(s)) => {
                WithSettings::Segment(generator, s)
            }
            (Self::Snowflake(generator), KindSettings::Snowflake(s)) => {
                WithSettings::Snowflake(generator, s)
            }
            _ => unreachable!("a tag's kind is fixed"),
        }
    }
}

impl WithSettings<'_> {
    /// Takes IDs from the reserve, or says what the request must wait for.
    #[inline]
    pub fn draw(self, request: DrawRequest) -> Result<Taken, Stall> {
        match self {
            Self::Segment(generator, settings) => generator.draw(request, settings),
            Self::Snowflake(generator, settings) => generator.draw(request, settings),
        }
    }

    /// Applies new settings, and discards the IDs below a new floor.
    pub fn configure(self, floor: u64) {
        if let Self::Segment(generator, _) = self {
            generator.configure(floor);
        }
    }

    /// Whether a reservation is needed now. `issued` counts all the IDs that the tag has issued.
    pub fn is_due(self, demand: Demand, issued: u64, now: Duration) -> bool {
        match self {
            Self::Segment(generator, settings) => generator.is_due(demand, issued, now, settings),
            Self::Snowflake(generator, settings) => generator.is_due(demand, settings),
        }
    }

    /// Whether a reservation will be needed soon.
    pub fn is_nearly_due(self) -> bool {
        match self {
            Self::Segment(generator, settings) => generator.is_nearly_due(settings),
            Self::Snowflake(..) => false,
        }
    }

    /// Which mark to move, and over what range. Returns `None` if nothing is to be reserved after
    /// all.
    pub fn plan(
        self,
        demand: Demand,
        store: StoreMarks<'_>,
    ) -> Result<Option<(Slot, Range<u64>)>, Error> {
        match self {
            Self::Segment(generator, settings) => {
                let mark = store.marks.get(&Slot::Segment).copied().unwrap_or(0);
                let ids = generator.plan(demand, mark, store.stripe, settings)?;
                Ok(ids.map(|ids| (Slot::Segment, ids)))
            }
            Self::Snowflake(generator, settings) => generator.plan(demand, store, settings),
        }
    }

    /// Adds a reservation to the reserve. Returns whether another is due at once.
    pub fn publish(self, reservation: Reservation, stripe: Stripe) -> bool {
        match self {
            Self::Segment(generator, settings) => generator.publish(reservation, stripe, settings),
            Self::Snowflake(generator, settings) => {
                generator.publish(reservation, settings);
                false
            }
        }
    }

    /// Whether a new generator could issue lower IDs than this one has.
    pub fn is_ahead(self) -> bool {
        match self {
            Self::Segment(..) => false,
            Self::Snowflake(generator, settings) => generator.is_ahead(settings),
        }
    }

    /// Issues nothing more from what is reserved, and goes on above it after the next reservation.
    pub fn discard(self) {
        match self {
            Self::Segment(generator, _) => generator.discard(),
            Self::Snowflake(generator, _) => generator.discard(),
        }
    }

    /// Stops issuing, and returns what could be given back.
    pub fn close(self) -> Option<(Slot, Range<u64>)> {
        match self {
            Self::Segment(generator, _) => Some((Slot::Segment, generator.close()?)),
            Self::Snowflake(generator, settings) => generator.close(settings),
        }
    }

    /// The floor that keeps every node at or above `mark`, which is a time for a snowflake.
    pub fn floor_at(self, mark: u64) -> u64 {
        match self {
            Self::Segment(..) => mark,
            Self::Snowflake(_, settings) => settings.layout.first_id_from(mark),
        }
    }
}
