//! Carries a change of a definition to the tag's stores.
//!
//! The swap in the store with the first stripe decides between competing changes. The other stores
//! are then brought up to it, here or, after a failure, by the next refill that uses them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::claims::{claim, claim_pending};
use super::difference::difference;
use super::new_name::check_members;
use super::survey::{StoreAnswer, Survey, ask_all_stores};
use crate::common::counter::Counter;
use crate::engine::catalog::{Catalog, busy, check_segment, store_error};
use crate::engine::definition::{ChangeContext, Definition, Event, Stage, StoredTag, TagKind};
use crate::engine::error::Error;
use crate::engine::generator::WithSettings;
use crate::engine::journal::Entry;
use crate::engine::records::{define, raise_mark};
use crate::engine::store::{ATTEMPTS, Header, Slot, Store};

/// How long the creation of a family, or of a tag under one, waits for those before it.
const NAMING_WAIT: Duration = Duration::from_secs(10);

/// Changes tags for one node.
pub struct Editor {
    pub catalog: Arc<Catalog>,
    /// Held while a family, or a tag under one, is created. Each takes a lock in the stores, and two at
    /// once would only make each other lose.
    naming: tokio::sync::Mutex<()>,
    max_tags: u64,
    /// How many tags are on their way to a store. They count against `max_tags` already.
    being_created: Counter,
}

/// What a request wants done, once it has seen what the stores hold.
pub enum Edit {
    Nothing,
    /// Writes the definition, and raises the marks if its floor has risen.
    Write(Definition),
    /// Like `Write`, for a new tag whose start an admin has named, and so answers for.
    WriteByAdmin(Definition),
    /// Also raises the marks to the floor, which an earlier try may have left undone.
    Raise(Definition),
    /// Like `Raise`, and lifts a halt and ends a doubt.
    Advance(Definition),
}

/// A new definition on its way to the stores.
struct Change {
    new: Definition,
    event: Event,
    /// No store of the route had the tag.
    creates: bool,
    is_by_admin: bool,
    /// The header of each store of the route, with its index, when the definition was made.
    headers: Vec<(usize, Header)>,
}

impl Editor {
    /// It creates no tag once there are `max_tags`.
    pub fn new(catalog: Arc<Catalog>, max_tags: u64) -> Self {
        Self { catalog, naming: Default::default(), max_tags, being_created: Counter::default() }
    }

    /// Asks the stores about the name, lets `edit` decide, and writes its result. If another writer
    /// comes first, all that is repeated. Returns whether anything was written.
    pub async fn change(
        &self,
        name: &str,
        edit: impl Fn(&Survey, ChangeContext<'_>) -> Result<Edit, Error>,
    ) -> Result<bool, Error> {
        let catalog = &*self.catalog;
        let (declared, mut naming) = (catalog.declared.load_full(), None);
        for _ in 0..ATTEMPTS {
            let survey = ask_all_stores(catalog, name).await?;
            let old_floor =
                survey.definition.as_ref().map_or(survey.unwritten_floor(), |old| old.floor);
            let at = catalog.change_context(name, &declared.keys);
            let edit = edit(&survey, at)?;
            let is_by_admin = matches!(edit, Edit::WriteByAdmin(_));
            let (mut raised, event, mut new) = match edit {
                Edit::Nothing => return Ok(false),
                Edit::Write(new) | Edit::WriteByAdmin(new) => {
                    (new.floor > old_floor, Event::Define, new)
                }
                Edit::Raise(new) => (true, Event::Define, new),
                Edit::Advance(new) => (true, Event::Advance(new.floor), new),
            };
            let concerns_members =
                new.settings.is_family() || catalog.tags.family_of(name).is_some();
            if survey.definition.is_none() && concerns_members && naming.is_none() {
                let turn = timeout(NAMING_WAIT, self.naming.lock()).await;
                naming = Some(turn.map_err(|_| busy(catalog.routes.first_store(name)))?);
                // Only its claim shows a family that a tag in another store is no member.
                claim_pending(catalog).await;
                continue;
            }
            raised |= discard_reserves_at_new_order(&survey, &mut new)?;
            new.version += 1;
            let headers =
                survey.routed.iter().map(|p| (p.index, p.loaded.header().clone())).collect();
            let change =
                Change { new, event, creates: survey.definition.is_none(), is_by_admin, headers };
            let _creating = survey.live().is_none().then(|| self.being_created.hold());
            self.check_writable(name, &survey, &change).await?;
            if change.creates && !claim(catalog, &survey, &change.new).await? {
                continue;
            }
            let entry = Entry::begin(|| difference(name, &survey, Some(&change.new), at));
            if journaled(entry, write(catalog, &survey.routed[0], &change).await)? {
                return write_to_other_stores(catalog, name, &survey, &change, raised)
                    .await
                    .map(|()| true);
            }
        }
        Err(busy(catalog.routes.first_store(name)))
    }

    /// Finds every reason to refuse the change before any store is written.
    async fn check_writable(
        &self,
        name: &str,
        survey: &Survey,
        change: &Change,
    ) -> Result<(), Error> {
        let catalog = &*self.catalog;
        if survey.live().is_none_or(|old| old.settings != change.new.settings) {
            check_workers(catalog, name, &change.new)?;
        }
        // A store that is down may hold this name, and creating it here would start it again at 1.
        let elsewhere = survey.unreachable_elsewhere.as_ref().filter(|_| change.creates);
        if let Some(error) = survey.unreachable.as_ref().or(elsewhere) {
            return Err(error.clone());
        }
        if survey.live().is_none()
            && catalog.tags.live_count() + self.being_created.get() > self.max_tags
        {
            return Err(Error::TooManyTags { most: self.max_tags });
        }
        for answer in &survey.routed {
            let store = catalog.routes.store(answer.index);
            catalog.routes.check_stripe(catalog.routes.route(name), answer.index)?;
            change.new.check_stripe(answer.loaded.header().stripe)?;
            change.applied(answer, store)?;
        }
        if change.creates {
            survey.check_no_roll_call(&catalog.routes)?;
            check_members(catalog, name, survey, &change.new, change.is_by_admin).await
        } else {
            Ok(())
        }
    }
}

impl Change {
    /// What one store should hold afterwards.
    fn applied(&self, answer: &StoreAnswer, store: &Store) -> Result<StoredTag, Error> {
        let StoreAnswer { loaded, corrected, .. } = answer;
        let mut stored = corrected.clone()?;
        if self.creates && stored.stage().is_claim() {
            stored.try_apply(Event::Unclaim, store.name())?;
        }
        let header = self.headers.iter().find(|(index, _)| *index == answer.index).map(|it| &it.1);
        // A new tag's floor allows for the losses that there were when it was chosen. A row of Leaf's has
        // yet to take them, and so has a tag that is created in doubt.
        if self.creates
            && *stored.stage() == Stage::Absent
            && loaded.record.marks.is_empty()
            && let Some(header) = header
            && (self.is_by_admin || !header.losses.await_skip_for(&loaded.tag))
        {
            stored.owe_nothing(header);
        }
        stored.merge(&self.new);
        stored.try_apply(self.event.clone(), store.name())?;
        check_segment(&stored.definition.resolve(false)?, loaded, store)?;
        stored.catch_up(loaded)?;
        if let (Event::Advance(_), Some(header)) = (&self.event, header) {
            stored.take_losses(loaded, &loaded.header().losses, header.losses.latest_ms())?;
        }
        Ok(stored)
    }
}

/// Refuses a snowflake tag that would leave this node no worker number in any of its stores.
pub fn check_workers(catalog: &Catalog, name: &str, definition: &Definition) -> Result<(), Error> {
    let stores = catalog.routes.route(name).iter().map(|index| catalog.routes.store(index));
    definition.check_workers(catalog.node, stores.map(Store::stripe))
}

/// Raises the floor to the mark if `new` switches between loose and strict, so that no node issues
/// from an old reserve. Returns whether it does.
fn discard_reserves_at_new_order(survey: &Survey, new: &mut Definition) -> Result<bool, Error> {
    let Some(old) = survey.live().filter(|old| old.settings != new.settings) else {
        return Ok(false);
    };
    let switches = old.resolve(false)?.is_strict != new.resolve(false)?.is_strict;
    new.floor = new.floor.max(survey.segment_mark().filter(|_| switches).unwrap_or(0));
    Ok(switches)
}

/// Ends a journal entry by the outcome of the write that decides. After a failure that may pass, the
/// write may still have happened.
pub fn journaled(entry: Entry, written: Result<bool, Error>) -> Result<bool, Error> {
    if !written.as_ref().is_err_and(Error::is_transient) {
        entry.end(written == Ok(true));
    }
    written
}

/// Follows the write to the store that decides. `raised` says that the marks must be raised to the
/// floor there too.
async fn write_to_other_stores(
    catalog: &Catalog,
    name: &str,
    survey: &Survey,
    change: &Change,
    raised: bool,
) -> Result<(), Error> {
    for answer in &survey.routed[1..] {
        write(catalog, answer, change).await?;
    }
    for answer in survey.routed.iter().skip(if raised { 0 } else { 1 }) {
        bring_store_up(catalog, name, answer.index, change).await?;
    }
    Ok(())
}

/// Writes the change to one store. Returns `false` if another writer came first.
async fn write(catalog: &Catalog, answer: &StoreAnswer, change: &Change) -> Result<bool, Error> {
    let (store, asked) = (catalog.routes.store(answer.index), catalog.next_reading());
    let stored = change.applied(answer, store)?;
    if answer.stored != stored && !define(catalog, answer.index, &answer.loaded, &stored).await? {
        return Ok(false);
    }
    catalog.learn(&answer.loaded.tag, answer.index, asked, &stored).map(|_| true)
}

/// Brings one store up to the change, and its segment mark up to the floor, for Leaf to see too.
async fn bring_store_up(
    catalog: &Catalog,
    name: &str,
    index: usize,
    change: &Change,
) -> Result<(), Error> {
    let (store, new) = (catalog.routes.store(index), &change.new);
    let failed = |error| store_error(store, &error);
    let counts = new.resolve(false)?.kind() == TagKind::Segment;
    for _ in 0..ATTEMPTS {
        let answer = StoreAnswer::new(index, store.load(name).await.map_err(failed)?)?;
        let (stored, loaded) = (&answer.stored, &answer.loaded);
        // The tag was dropped since, and a purge is lowering its mark or has done so.
        if new.is_purged_by(&stored.definition)
            || (*stored.stage() == Stage::Dropped
                && stored.definition.unused
                && stored.definition.version >= new.version)
        {
            return Ok(());
        } else if stored.definition.version < new.version || stored.definition.floor < new.floor {
            write(catalog, &answer, change).await?;
        } else if !counts
            || loaded.mark(Slot::Segment).unwrap_or(1) >= new.floor
            || raise_mark(store, loaded, Slot::Segment, new.floor).await.map_err(failed)?
        {
            return Ok(());
        }
    }
    Err(busy(store))
}

/// The highest ID that any node may have issued, if `new` lowers a segment tag's `max` below it.
pub fn issued_above_max(
    catalog: &Catalog,
    name: &str,
    survey: &Survey,
    new: &Definition,
) -> Option<u64> {
    let (tag, max) = (catalog.tags.get(name.as_bytes())?, new.resolve(false).ok()?.max_id());
    let state = tag.state();
    let WithSettings::Segment(generator, old) = tag.generator.with(&state.settings) else {
        return None;
    };
    // Any ID below a mark may have been issued, except this node's unissued run that ends at the
    // mark.
    let own = generator.unissued_tail();
    let marks = survey.routed.iter().filter_map(|answer| answer.loaded.mark(Slot::Segment));
    let issued_below =
        marks.map(|mark| own.as_ref().filter(|own| own.end == mark).map_or(mark, |own| own.start));
    issued_below.max()?.checked_sub(1).filter(|highest| max < old.max && max < *highest)
}
