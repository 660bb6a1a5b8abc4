//! Carries a change of a definition to the tag's stores.
//!
//! The swap in the store with the first stripe decides between competing changes. The other stores
//! are then brought up to it, here or, after a failure, by the next refill that uses them.

use super::inspect::check_segment;
use super::marks::raise_mark;
use super::registry::Registry;
use super::routes::{busy, store_error};
use super::survey::{Found, Place};
use crate::engine::definition::{ChangeContext, Definition, Event, Stage, StoredTag, TagKind};
use crate::engine::error::Error;
use crate::engine::store::{ATTEMPTS, Header, Slot, Store};

pub(super) enum Edit {
    Nothing,
    Write(Definition),
    /// Also raises the marks to the floor, which an earlier try may have left undone.
    Raise(Definition),
    /// Like `Raise`, and lifts a halt.
    Advance(Definition),
}

/// A new definition on its way to the stores.
struct Change {
    new: Definition,
    event: Event,
    /// No store of the route had the tag.
    creates: bool,
    /// By index, the headers of those stores when the definition was made.
    headers: Vec<(usize, Header)>,
}

impl Change {
    /// What one store should hold afterwards.
    fn applied(&self, place: &Place, store: &Store) -> Result<StoredTag, Error> {
        let Place { loaded, corrected, .. } = place;
        let mut stored = corrected.clone()?;
        if self.creates && stored.stage().is_claim() {
            stored.try_apply(Event::Unclaim, store.name())?;
        }
        // A new tag's floor allows for the skips that there were when it was chosen. A row of Leaf's
        // has yet to take them.
        if self.creates
            && *stored.stage() == Stage::Absent
            && loaded.record.marks.is_empty()
            && let Some((_, header)) = self.headers.iter().find(|(index, _)| *index == place.index)
        {
            stored.owe_nothing(header);
        }
        stored.definition = stored.definition.merged(&self.new);
        stored.try_apply(self.event.clone(), store.name())?;
        check_segment(&stored.definition.resolve(false)?, loaded, store)?;
        stored.catch_up(loaded, loaded.header())?;
        Ok(stored)
    }
}

impl Registry {
    pub(super) fn check_workers(&self, name: &str, definition: &Definition) -> Result<(), Error> {
        let stores = self.routes().route(name).iter().map(|index| self.routes().store(index));
        definition.check_workers(self.node, stores.map(Store::stripe))
    }

    /// Returns whether it wrote anything.
    pub(super) async fn change(
        &self,
        name: &str,
        edit: impl Fn(&Found, ChangeContext<'_>) -> Result<Edit, Error>,
    ) -> Result<bool, Error> {
        let configured = self.configured.load_full();
        for _ in 0..ATTEMPTS {
            let found = self.survey(name).await?;
            let old_floor = found.definition.as_ref().map_or(1, |old| old.floor);
            let at = self.change_context(name, &configured.keys);
            let (raised, event, mut new) = match edit(&found, at)? {
                Edit::Nothing => return Ok(false),
                Edit::Write(new) => (new.floor > old_floor, Event::Define, new),
                Edit::Raise(new) => (true, Event::Define, new),
                Edit::Advance(new) => (true, Event::Advance(new.floor), new),
            };
            new.version += 1;
            let headers =
                found.places.iter().map(|p| (p.index, p.loaded.header().clone())).collect();
            let change = Change { new, event, creates: found.definition.is_none(), headers };
            let _creating = found.live().is_none().then(|| self.being_created.hold());
            self.check_writable(name, &found, &change).await?;
            if (!change.creates || self.claim(&found, &change.new).await?)
                && self.write(&found.places[0], &change).await?
            {
                for place in &found.places[1..] {
                    self.write(place, &change).await?;
                }
                for place in found.places.iter().skip(if raised { 0 } else { 1 }) {
                    self.spread(name, place.index, &change).await?;
                }
                return Ok(true);
            }
        }
        Err(busy(self.first_store(name)))
    }

    pub(super) fn first_store(&self, name: &str) -> &Store {
        self.routes().store(self.routes().route(name).iter().next().unwrap_or(0))
    }

    async fn check_writable(
        &self,
        name: &str,
        found: &Found,
        change: &Change,
    ) -> Result<(), Error> {
        if found.live().is_none_or(|old| old.settings != change.new.settings) {
            self.check_workers(name, &change.new)?;
        }
        // Any store might know the name, and then it would start again at 1.
        let elsewhere = found.unreachable_elsewhere.as_ref().filter(|_| change.creates);
        if let Some(refusal) = found.unreachable.as_ref().or(elsewhere) {
            return Err(refusal.clone());
        }
        if found.live().is_none() && self.live_count() + self.being_created.get() > self.max_tags {
            let most = self.max_tags;
            return Err(Error::TooManyTags { most });
        }
        for place in &found.places {
            let store = self.routes().store(place.index);
            self.routes().check_stripe(self.routes().route(name), place.index)?;
            change.applied(place, store)?;
            if let Some(feature) = change.new.settings.needs().next() {
                let required = store.require_format_2(feature).await;
                required.map_err(|error| store_error(store, &error))?;
            }
        }
        Ok(())
    }

    /// `false` if another writer came first.
    async fn write(&self, place: &Place, change: &Change) -> Result<bool, Error> {
        let (store, asked) = (self.routes().store(place.index), self.next_reading());
        let stored = change.applied(place, store)?;
        if place.stored != stored
            && !store
                .define(&place.loaded, &stored.encode())
                .await
                .map_err(|error| store_error(store, &error))?
        {
            return Ok(false);
        }
        self.learn(&place.loaded.tag, place.index, asked, &stored).map(|_| true)
    }

    /// Brings one store up to the change, and its segment mark up to the floor, for Leaf to see too.
    async fn spread(&self, name: &str, index: usize, change: &Change) -> Result<(), Error> {
        let (store, new) = (self.routes().store(index), &change.new);
        let failed = |error| store_error(store, &error);
        let counts = new.resolve(false)?.kind() == TagKind::Segment;
        for _ in 0..ATTEMPTS {
            let place = Place::new(index, store.load(name).await.map_err(failed)?)?;
            let (stored, loaded) = (&place.stored, &place.loaded);
            if stored.definition.version < new.version || stored.definition.floor < new.floor {
                self.write(&place, change).await?;
            } else if !counts
                || loaded.mark(Slot::Segment).unwrap_or(1) >= new.floor
                || raise_mark(store, loaded, Slot::Segment, new.floor).await.map_err(failed)?
            {
                return Ok(());
            }
        }
        Err(busy(store))
    }
}
