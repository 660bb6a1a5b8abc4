//! Carries a change of a definition to the tag's stores.
//!
//! The swap in the first store of a route decides between competing changes. The other stores are
//! then brought up to it, here or, after a failure, by the next refill that uses them.

use futures_util::future::join_all;

use super::inspect::{check_present, halted, not_migrated};
use super::routes::{busy, store_refusal};
use super::state::stray;
use super::{Circumstances, Definition, Kind, Registry, Stored};
use crate::refusal::{Code, Refusal};
use crate::store::{ATTEMPTS, Header, Loaded, Slot, Store};

/// All that the stores say of one name.
pub(super) struct Found {
    /// The latest definition, dropped or not.
    pub definition: Option<Definition>,
    /// The stores of the route that answered, in order.
    places: Vec<Place>,
    /// Why a store of the route could not be read, and why any other could not.
    unreachable: Option<Refusal>,
    unreachable_elsewhere: Option<Refusal>,
}

struct Place {
    index: usize,
    loaded: Loaded,
    stored: Option<Stored>,
}

pub(super) enum Edit {
    Nothing,
    Write(Definition),
    /// Also raises the marks to the floor, which an earlier try may have left undone.
    Raise(Definition),
    /// Like `Raise`, and lifts a halt.
    Advance(Definition),
}

impl Found {
    pub fn live(&self) -> Option<&Definition> {
        self.definition.as_ref().filter(|definition| !definition.dropped)
    }

    pub fn headers(&self) -> impl Iterator<Item = &Header> {
        self.places.iter().map(|place| place.loaded.header())
    }

    pub fn segment_mark(&self) -> Option<u64> {
        self.places.iter().filter_map(|place| place.loaded.mark(Slot::Segment)).max()
    }
}

impl Registry {
    pub(super) fn check_workers(&self, name: &str, definition: &Definition) -> Result<(), Refusal> {
        let stores = self.routes().route(name).iter().map(|index| self.routes().store(index));
        definition.check_workers(self.node, stores.map(Store::stripe))
    }

    /// Returns whether it wrote anything.
    pub(super) async fn change(
        &self,
        name: &str,
        edit: impl Fn(&Found, Circumstances<'_>) -> Result<Edit, Refusal>,
    ) -> Result<bool, Refusal> {
        let configured = self.configured.load_full();
        for _ in 0..ATTEMPTS {
            let found = self.survey(name).await?;
            let old_floor = found.definition.as_ref().map_or(1, |old| old.floor);
            let at = self.circumstances(name, &configured.keys);
            let (raised, resume, mut new) = match edit(&found, at)? {
                Edit::Nothing => return Ok(false),
                Edit::Write(new) => (new.floor > old_floor, false, new),
                Edit::Raise(new) => (true, false, new),
                Edit::Advance(new) => (true, true, new),
            };
            new.version += 1;
            let _creating = found.live().is_none().then(|| self.being_created.hold());
            self.check_writable(name, &found, &new, resume)?;
            if self.write(&found.places[0], &new, resume).await? {
                for place in found.places.iter().skip(if raised { 0 } else { 1 }) {
                    self.spread(name, place.index, &new, resume).await?;
                }
                return Ok(true);
            }
        }
        Err(busy(self.first_store(name)))
    }

    fn first_store(&self, name: &str) -> &Store {
        self.routes().store(self.routes().route(name).iter().next().unwrap_or(0))
    }

    fn check_writable(
        &self,
        name: &str,
        found: &Found,
        new: &Definition,
        resume: bool,
    ) -> Result<(), Refusal> {
        if found.live().is_none_or(|old| old.settings != new.settings) {
            self.check_workers(name, new)?;
        }
        // Any store might know the name, and then it would start again at 1.
        let elsewhere = found.unreachable_elsewhere.as_ref().filter(|_| found.definition.is_none());
        if let Some(refusal) = found.unreachable.as_ref().or(elsewhere) {
            return Err(refusal.clone());
        }
        if found.live().is_none() && self.live_count() + self.being_created.get() > self.max_tags {
            let most = self.max_tags;
            return Err(Code::Limit.because(format!(
                "there are {most} tags already; drop some, or raise limits.tags"
            )));
        }
        for Place { index, stored, .. } in &found.places {
            let store = self.routes().store(*index);
            self.routes().check_stripe(self.routes().route(name), *index)?;
            let Some(stored) = stored else {
                if new.migrated { return Err(not_migrated(store)) } else { continue }
            };
            check_present(stored, store)?;
            if let Some(below) = stored.halted_below.filter(|below| resume && new.floor < *below) {
                return Err(halted(stored, store, below));
            }
        }
        Ok(())
    }

    async fn survey(&self, name: &str) -> Result<Found, Refusal> {
        let route = self.routes().route(name);
        let mut found = Found {
            definition: None,
            places: Vec::new(),
            unreachable: None,
            unreachable_elsewhere: None,
        };
        let mut known_elsewhere = false;
        let readings = join_all(self.routes().stores().map(|store| store.load(name))).await;
        for (index, reading) in readings.into_iter().enumerate() {
            let routed = route.contains(index);
            match reading.map_err(|error| store_refusal(self.routes().store(index), &error)) {
                Err(refusal) if routed => found.unreachable = Some(refusal),
                Err(refusal) => found.unreachable_elsewhere = Some(refusal),
                Ok(loaded) => {
                    let stored = Stored::of(&loaded.record)?;
                    match &stored {
                        Some(stored) => {
                            self.learn(name, index, stored)?;
                            known_elsewhere |= !routed;
                        }
                        None if !routed && !loaded.record.marks.is_empty() => {
                            self.note_bare_stray(name, index)?
                        }
                        None => {}
                    }
                    found.places.extend(routed.then_some(Place { index, loaded, stored }));
                }
            }
        }
        found.definition = self.get(name.as_bytes()).map(|tag| tag.state().definition.clone());
        match (self.stray_in(name), &found.definition, &found.unreachable) {
            (Some(store), ..) => Err(stray(store)),
            (None, None, Some(refusal)) => Err(refusal.clone()),
            // It has left that store, and has not arrived in its own.
            (None, None, None) if known_elsewhere => Err(not_migrated(self.first_store(name))),
            _ => Ok(found),
        }
    }

    /// `false` if another writer came first.
    async fn write(&self, place: &Place, new: &Definition, resume: bool) -> Result<bool, Refusal> {
        let store = self.routes().store(place.index);
        let mut stored = place.stored.clone().unwrap_or_default();
        stored.definition = stored.definition.merged(new);
        if resume {
            stored.resume(new.floor);
        }
        if place.stored.as_ref() != Some(&stored)
            && !store
                .define(&place.loaded, &stored.encode())
                .await
                .map_err(|error| store_refusal(store, &error))?
        {
            return Ok(false);
        }
        self.learn(&place.loaded.tag, place.index, &stored).map(|()| true)
    }

    /// Brings one store up to `new`, and its segment mark up to the floor, for Leaf to see too.
    async fn spread(
        &self,
        name: &str,
        index: usize,
        new: &Definition,
        resume: bool,
    ) -> Result<(), Refusal> {
        let store = self.routes().store(index);
        let failed = |error| store_refusal(store, &error);
        let counts = new.resolve(false)?.kind() == Kind::Segment;
        for _ in 0..ATTEMPTS {
            let loaded = store.load(name).await.map_err(failed)?;
            let place = Place { index, stored: Stored::of(&loaded.record)?, loaded };
            let behind = |stored: &Stored| {
                stored.definition.version < new.version || stored.definition.floor < new.floor
            };
            if place.stored.as_ref().is_none_or(behind) {
                self.write(&place, new, resume).await?;
            } else if !counts
                || place.loaded.mark(Slot::Segment).unwrap_or(1) >= new.floor
                || store.move_mark(&place.loaded, Slot::Segment, new.floor).await.map_err(failed)?
            {
                return Ok(());
            }
        }
        Err(busy(store))
    }
}
