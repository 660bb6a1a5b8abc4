//! What can be asked of the registry: finding, making, altering, advancing and dropping tags.

use std::sync::Arc;

use tokio::time::timeout;
use tracing::error;

use super::Tag;
use super::change::Edit;
use super::registry::Registry;
use super::survey::{Found, Place};
use super::wait::STORE_WAIT;
use crate::common::pattern::any_matches;
use crate::engine::definition::{
    ChangeContext, Definition, GivenSettings, Stage, TagKind, first_floor, first_floor_beside,
    floor_after_change,
};
use crate::engine::error::{Error, Forgotten};
use crate::engine::generator::WithSettings;
use crate::engine::store::{Marks, Slot};
use crate::engine::stripe::Stripe;

impl Registry {
    /// The tag, from the store if this node doesn't know it yet. It may be a dropped one.
    pub async fn find(&self, name: &str) -> Result<Option<Arc<Tag>>, Error> {
        self.look_up(name, false).await
    }

    /// The tag, which must exist.
    pub async fn open(&self, name: &str) -> Result<Arc<Tag>, Error> {
        self.find(name)
            .await?
            .ok_or(Error::NoSuchTag)
            .and_then(|tag| if tag.is_dropped() { Err(Error::Dropped) } else { Ok(tag) })
    }

    /// The tag, which first use creates if `auto_create` allows.
    pub async fn open_or_create(&self, name: &str) -> Result<Arc<Tag>, Error> {
        let create = match &self.configured.load().auto_create {
            Some(patterns) => any_matches(patterns, name),
            None => !self.routes().is_shared(self.routes().route(name)),
        };
        self.look_up(name, create).await?.ok_or(Error::NoSuchTag)
    }

    pub async fn create(&self, name: &str, given: &GivenSettings) -> Result<(), Error> {
        // Only an admin's own word counts as a start; the file's is as old as the file.
        let start = Start { floor: 0, vouched: given.has("start") };
        let given =
            &self.configured.load().tags.get(name).map_or(given.clone(), |file| file.with(given));
        let edit = |found: &Found, at: ChangeContext<'_>| {
            let Some(existing) = found.live() else {
                return self.new_definition(found, given, start, at);
            };
            // A fixed setting that differs has the more telling refusal.
            existing.altered(given, at)?;
            if !Definition::create(given, None, 0, at)
                .is_ok_and(|fresh| fresh.same_settings(existing, at.shared))
            {
                return Err(Error::Exists);
            }
            Ok(Edit::Nothing)
        };
        self.change(name, edit).await.map(drop)
    }

    pub async fn alter(&self, name: &str, changes: &GivenSettings) -> Result<(), Error> {
        self.open(name).await?;
        let edit = |found: &Found, at: ChangeContext<'_>| {
            let old = found.existing()?;
            let new = old.altered(changes, at)?;
            let (before, after) = (old.resolve(at.shared)?, new.resolve(at.shared)?);
            let (before_list, after_list) = (before.list(), after.list());
            let changed = |name: &&str| {
                after_list.iter().any(|new| new.0 == *name && !before_list.contains(new))
            };
            if let Some(setting) =
                self.configured.load().tags.get(name).and_then(|file| file.names().find(changed))
            {
                return Err(Error::DeclaredSetting { setting: setting.into() });
            }
            if let Some(highest) = self.issued_above_max(name, found, &new) {
                return Err(Error::IssuedAboveMax { highest });
            }
            Ok(Edit::Write(new))
        };
        self.change(name, edit).await.map(drop)
    }

    pub async fn advance(&self, name: &str, id: u64) -> Result<(), Error> {
        self.open(name).await?;
        self.change(name, |found, at| found.existing()?.advanced(id, at).map(Edit::Advance))
            .await
            .map(drop)
    }

    pub async fn drop_tag(&self, name: &str) -> Result<(), Error> {
        if self.is_configured(name) {
            return Err(Error::Declared);
        }
        self.open(name).await?;
        let edit = |found: &Found, _: ChangeContext<'_>| {
            Ok(Edit::Write(Definition { dropped: true, ..found.existing()?.clone() }))
        };
        self.change(name, edit).await.map(drop)
    }

    /// `SET`: creates the tag or raises it, so that its next ID is above `value`. It lifts no halt,
    /// because libraries send it when they start, with nobody there to judge.
    pub async fn set(&self, name: &str, value: u64) -> Result<(), Error> {
        // In a store that may have forgotten tags, this is how one from the config file comes back.
        let known = self
            .find(name)
            .await
            .or_else(|refusal| if refusal.is_passing() { Err(refusal) } else { Ok(None) });
        if let Some(tag) = known?.filter(|tag| !tag.is_dropped()) {
            let last = tag.last_value().await?;
            if (value as i64) < last {
                return Err(Error::WouldLower { last });
            }
        }
        let file = self.configured.load().tags.get(name).cloned().unwrap_or_default();
        let edit = |found: &Found, at: ChangeContext<'_>| match found.live() {
            Some(existing) => existing.advanced(value, at).map(Edit::Raise),
            None => {
                self.new_definition(found, &file, Start { floor: value + 1, vouched: true }, at)
            }
        };
        self.change(name, edit).await.map(drop)
    }

    /// `SETNX`. Returns whether it created the tag.
    pub async fn set_if_new(&self, name: &str, value: u64) -> Result<bool, Error> {
        if let Some(tag) = self.find(name).await? {
            return if tag.is_dropped() { Err(Error::Dropped) } else { Ok(false) };
        }
        let edit = |found: &Found, at: ChangeContext<'_>| {
            if found.definition.is_some() || found.segment_mark().is_some() {
                return Ok(Edit::Nothing);
            }
            // Libraries send this with 0 whenever they start, so it is no admin's word on a start.
            let start = Start { floor: value + 1, vouched: false };
            self.new_definition(found, &GivenSettings::default(), start, at)
        };
        self.change(name, edit).await
    }

    /// Writes the config file's settings for one tag to the store.
    pub(super) async fn settle(&self, name: &str) -> Result<(), Error> {
        if let Some(file) = self.configured.load_full().tags.get(name) {
            let edit = |found: &Found, at: ChangeContext<'_>| {
                let Some(old) = found.live() else {
                    // This error answers draws, which have done nothing invalid.
                    Definition::draft(file, found.definition.as_ref(), 0, at)?
                        .check_lifetime(at.now_ms, Error::NotBegun)?;
                    let edit = self.new_definition(found, file, Start::default(), at)?;
                    return found.past_lost_change(edit, at);
                };
                let asked = Definition { settings: old.settings.with(file), ..old.clone() };
                let too_low =
                    self.issued_above_max(name, found, &asked).or(old.floor_above_max(file));
                let new = match too_low {
                    None => old.altered(file, at)?,
                    // An old file must not end the tag for every node.
                    Some(highest) => {
                        error!(
                            tag = name,
                            "{}'s max is ignored: IDs up to {highest} may have been issued",
                            self.configured.load().origin
                        );
                        old.altered(&file.without_max(), at)?
                    }
                };
                let edit = if new == *old { Edit::Nothing } else { Edit::Write(new) };
                found.past_lost_change(edit, at)
            };
            self.change(name, edit).await?;
        }
        self.mark_settled(name)
    }

    async fn look_up(&self, name: &str, create: bool) -> Result<Option<Arc<Tag>>, Error> {
        if let Some(tag) = self.get(name.as_bytes()).filter(|tag| !tag.state().unsettled) {
            return Ok(Some(tag));
        }
        let unsettled = self.is_unsettled(name);
        // A mark without a definition is a row that Leaf or a person made, and is served as it is.
        let edit = |found: &Found, at: ChangeContext<'_>| match found.definition {
            None if create || found.has_row() => {
                self.new_definition(found, &GivenSettings::default(), Start::default(), at)
            }
            _ => Ok(Edit::Nothing),
        };
        let ask = async {
            if unsettled {
                self.settle(name).await
            } else {
                self.change(name, edit).await.map(drop)
            }
        };
        timeout(STORE_WAIT, ask).await.map_err(|_| Error::StoreSlow)??;
        Ok(self.get(name.as_bytes()))
    }

    fn new_definition(
        &self,
        found: &Found,
        given: &GivenSettings,
        start: Start,
        at: ChangeContext<'_>,
    ) -> Result<Edit, Error> {
        let mark = found.segment_mark();
        let floor = start.floor.max(mark.unwrap_or(0));
        let mut new = Definition::create(given, found.definition.as_ref(), floor, at)?;
        if found.definition.is_some() {
            return Ok(Edit::Write(new));
        }
        let settings = new.resolve(at.shared)?;
        let is_orphan = found.stages().any(|stage| matches!(stage, Stage::Orphaned(_)));
        if is_orphan && !start.vouched {
            return Err(Error::MayBeForgotten(Forgotten::StoreLost));
        }
        if mark.is_some() && !is_orphan {
            let striped =
                found.places.iter().any(|place| place.loaded.header().stripe != Stripe::WHOLE);
            if striped || settings.kind() != TagKind::Segment {
                return Err(Error::LeafRow);
            }
            return Ok(Edit::Write(new));
        }
        if is_orphan {
            // No start can name the windows that the lost store's nodes may still hold.
            let places = found.places.iter().chain(&found.others);
            let skipped_to = places.filter_map(|place| place.loaded.header().forgot_until_ms);
            let from_ms = skipped_to.fold(at.now_ms, u64::max);
            new.floor = new.floor.max(settings.floor_past_windows(from_ms, &Marks::new()));
        }
        // The stores' skips add up, so that one more in any of them moves the floor.
        for place in found.others.iter().filter(|_| !start.vouched) {
            new.floor =
                new.floor.max(first_floor_beside(&settings, new.floor, place.loaded.header()));
        }
        for header in found.homes() {
            new.floor = new.floor.max(first_floor(&settings, new.floor, start.vouched, header)?);
        }
        Ok(Edit::Write(new))
    }

    /// The highest ID that any node may have issued, if `new` lowers a segment tag's `max` below it.
    fn issued_above_max(&self, name: &str, found: &Found, new: &Definition) -> Option<u64> {
        let (tag, max) = (self.get(name.as_bytes())?, new.resolve(false).ok()?.max_id());
        let state = tag.state();
        let WithSettings::Segment(generator, old) = tag.generator.with(&state.settings) else {
            return None;
        };
        // All below a mark may have been issued, but for what this node holds right at its end.
        let own = generator.unissued_tail();
        let marks = found.places.iter().filter_map(|place| place.loaded.mark(Slot::Segment));
        let issued_below = marks
            .map(|mark| own.as_ref().filter(|own| own.end == mark).map_or(mark, |own| own.start));
        issued_below.max()?.checked_sub(1).filter(|highest| max < old.max && max < *highest)
    }
}

/// Where a new tag is asked to begin.
#[derive(Clone, Copy, Default)]
struct Start {
    floor: u64,
    /// An admin has named it, and so answers for anything that the store has forgotten.
    vouched: bool,
}

impl Found {
    /// Nodes make the config file's changes by themselves, and so again after a store has lost one.
    fn past_lost_change(&self, mut edit: Edit, at: ChangeContext<'_>) -> Result<Edit, Error> {
        if let (Some(old), Edit::Write(new)) = (&self.definition, &mut edit) {
            let start = |place: &Place| place.stored.skip_start(place.loaded.mark(Slot::Segment));
            let position = self.places.iter().map(start).fold(old.floor, u64::max);
            let (before, after) = (old.resolve(at.shared)?, new.resolve(at.shared)?);
            let add_skips = |floor: u64, place: &Place| {
                floor.max(floor_after_change(&before, &after, position, floor, &place.loaded))
            };
            new.floor = new.floor.max(self.places.iter().fold(0, add_skips));
        }
        Ok(edit)
    }

    fn existing(&self) -> Result<&Definition, Error> {
        self.live().ok_or_else(|| {
            if self.definition.is_some() { Error::Dropped } else { Error::NoSuchTag }
        })
    }
}
