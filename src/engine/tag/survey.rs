//! Asks every store what it holds of one name, before anything about the name is changed.

use futures_util::future::join_all;

use super::claims::Trace;
use super::inspect::not_migrated;
use super::registry::Registry;
use super::routes::store_error;
use crate::engine::definition::{Definition, Stage, StoredTag};
use crate::engine::error::Error;
use crate::engine::store::{Header, LoadedTag, Slot};

/// All that the stores say of one name.
#[derive(Default)]
pub(super) struct Found {
    /// The latest definition, dropped or not.
    pub definition: Option<Definition>,
    /// The stores of the route that answered. They are in the order of their stripes, which is the
    /// same on every node.
    pub places: Vec<Place>,
    /// The other stores that answered.
    pub others: Vec<Place>,
    /// Why a store of the route could not be read, and why any other could not.
    pub unreachable: Option<Error>,
    pub unreachable_elsewhere: Option<Error>,
}

/// What one store says.
pub(super) struct Place {
    pub index: usize,
    pub loaded: LoadedTag,
    pub stored: StoredTag,
    /// What the store should hold, given all that this node knows of the tag.
    pub corrected: Result<StoredTag, Error>,
}

impl Place {
    pub fn new(index: usize, loaded: LoadedTag) -> Result<Self, Error> {
        let stored = StoredTag::of(&loaded.record)?;
        Ok(Self { index, loaded, corrected: Ok(stored.clone()), stored })
    }
}

impl Found {
    pub fn live(&self) -> Option<&Definition> {
        self.definition.as_ref().filter(|definition| !definition.dropped)
    }

    pub fn segment_mark(&self) -> Option<u64> {
        self.places.iter().filter_map(|place| place.loaded.mark(Slot::Segment)).max()
    }

    /// Whether a table of Leaf's has a row for the name, even one that can't be used.
    pub fn has_row(&self) -> bool {
        self.segment_mark().is_some()
            || self.places.iter().any(|place| place.loaded.record.no_segment.is_some())
    }

    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.places.iter().chain(&self.others).map(|place| place.stored.stage())
    }

    /// The headers of the stores that would have the tag if they had forgotten nothing: those of
    /// its route, and any that has claimed it.
    pub fn homes(&self) -> impl Iterator<Item = &Header> {
        let has_claimed = |header: &&Header| {
            self.stages().flat_map(Stage::elsewhere).any(|store| store.id == header.id)
        };
        let others = self.others.iter().map(|place| place.loaded.header()).filter(has_claimed);
        self.places.iter().map(|place| place.loaded.header()).chain(others)
    }
}

impl Registry {
    pub(super) async fn survey(&self, name: &str) -> Result<Found, Error> {
        let (routes, route, mut found) =
            (self.routes(), self.routes().route(name), Found::default());
        // Taken before the reads, so that only a store that went backwards can be behind it.
        let mut tag = self.get(name.as_bytes());
        let known = tag.as_ref().map(|tag| tag.control.lock().memories().to_vec());
        let asked = self.next_reading();
        let readings = join_all(routes.stores().map(|store| store.load(name))).await;
        for (index, reading) in readings.into_iter().enumerate() {
            let routed = route.contains(index);
            match reading.map_err(|error| store_error(routes.store(index), &error)) {
                Err(refusal) if routed => found.unreachable = Some(refusal),
                Err(refusal) => found.unreachable_elsewhere = Some(refusal),
                Ok(loaded) => {
                    let place = Place::new(index, loaded)?;
                    let is_bare = *place.stored.stage() == Stage::Absent
                        && !place.loaded.record.marks.is_empty();
                    if is_bare && !routed {
                        self.note_trace(name, index, asked, Trace::Stray)?;
                    } else {
                        tag = self.learn(name, index, asked, &place.stored)?.or(tag);
                    }
                    if routed { &mut found.places } else { &mut found.others }.push(place);
                }
            }
        }
        found.places.sort_by_key(|place| place.loaded.header().stripe.to_bits());
        if let Some(tag) = tag.or_else(|| self.get(name.as_bytes())) {
            found.definition = Some(tag.state().definition.clone());
            for Place { index, loaded, stored, corrected } in &mut found.places {
                let memory = known.iter().flatten().find(|memory| memory.store == *index);
                let memory = memory.copied().unwrap_or_default();
                *corrected = tag.correction(stored, loaded, memory, routes.store(*index));
            }
        }
        let has_left = |place: &Place| {
            matches!(place.stored.stage(), Stage::Arriving { .. } | Stage::Moved { .. })
        };
        let is_claimed = || found.stages().any(Stage::is_claim);
        let obstacle = self.obstacle(name);
        match (&found.definition, &found.unreachable, &found.unreachable_elsewhere, obstacle) {
            // The claim may be that of the very store that is down.
            (None, Some(down), ..) | (None, _, Some(down), _) if is_claimed() => Err(down.clone()),
            (.., Some(obstacle)) => Err(obstacle),
            (None, Some(down), ..) => Err(down.clone()),
            // It has left that store, and has not arrived in its own.
            (None, ..) if found.others.iter().any(has_left) => {
                Err(not_migrated(self.first_store(name)))
            }
            _ => Ok(found),
        }
    }
}
