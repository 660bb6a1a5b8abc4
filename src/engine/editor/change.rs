//! Carries a change of a definition to the tag's stores.
//!
//! The swap in the store with the first stripe decides between competing changes. The other stores
//! are then brought up to it, here or, after a failure, by the next refill that uses them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::MutexGuard;
use tokio::time::timeout;

use super::claims::{claim, claim_pending};
use super::difference::difference;
use super::limits::check_workers;
use super::new_name::check_members;
use super::survey::{StoreAnswer, Survey, ask_all_stores};
use crate::common::statistic::Statistic;
use crate::engine::catalog::{Catalog, busy, check_segment, store_error};
use crate::engine::definition::{
    ChangeContext, Definition, Stage, StageEvent, StoredTag, TagKind, TokenKeys,
};
use crate::engine::error::Error;
use crate::engine::journal::PendingLine;
use crate::engine::records::{Attempt, define, raise_mark, retry};
use crate::engine::store::{Header, Slot, Store};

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
    being_created: Statistic,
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
struct PendingChange {
    new: Definition,
    event: StageEvent,
    /// No store of the route had the tag.
    creates: bool,
    /// An admin has named the new tag's start.
    is_by_admin: bool,
    /// The marks must be raised to the floor, even in the store that decides.
    raises_marks: bool,
    /// The header of each store of the route, with its index, when the definition was made.
    headers: Vec<(usize, Header)>,
}

impl Editor {
    /// It creates no tag once there are `max_tags`.
    pub fn new(catalog: Arc<Catalog>, max_tags: u64) -> Self {
        Self { catalog, naming: Default::default(), max_tags, being_created: Statistic::default() }
    }

    /// Asks the stores about the name, lets `edit` decide, and writes its result. If another writer
    /// comes first, all that is repeated. Returns whether anything was written.
    pub async fn change(
        &self,
        name: &str,
        edit: impl Fn(&Survey, ChangeContext<'_>) -> Result<Edit, Error>,
    ) -> Result<bool, Error> {
        let catalog = &*self.catalog;
        let declared = catalog.declared.load_full();
        let naming = OnceLock::new();
        let attempt = || self.try_change(name, &edit, &declared.keys, &naming);
        retry(attempt, || Err(busy(catalog.routes.first_store(name)))).await
    }

    /// If the name needs its turn at [`Editor::naming`], that is kept in `naming` for the later tries.
    async fn try_change<'a>(
        &'a self,
        name: &str,
        edit: &impl Fn(&Survey, ChangeContext<'_>) -> Result<Edit, Error>,
        keys: &TokenKeys,
        naming: &OnceLock<MutexGuard<'a, ()>>,
    ) -> Result<Attempt<bool>, Error> {
        let catalog = &*self.catalog;
        let survey = ask_all_stores(catalog, name).await?;
        let at = catalog.change_context(name, keys);
        let Some(mut change) = PendingChange::of(edit(&survey, at)?, &survey) else {
            return Ok(Attempt::Done(false));
        };
        let concerns_members =
            change.new.settings.is_family() || catalog.tags.family_of(name).is_some();
        if change.creates && concerns_members && naming.get().is_none() {
            let turn = timeout(NAMING_WAIT, self.naming.lock()).await;
            let turn = turn.map_err(|_| busy(catalog.routes.first_store(name)))?;
            naming.get_or_init(|| turn);
            // Only its claim shows a family that a tag in another store is no member.
            claim_pending(catalog).await;
            return Ok(Attempt::Again);
        }
        change.discard_reserves_at_new_order(&survey)?;
        let _creating =
            if survey.live().is_none() { Some(self.being_created.hold()) } else { None };
        self.check_writable(name, &survey, &change).await?;
        if change.creates && claim(catalog, &survey, &change.new).await?.is_again() {
            return Ok(Attempt::Again);
        }
        let entry = PendingLine::begin(|| difference(name, &survey, Some(&change.new), at));
        if journaled(entry, write(catalog, &survey.routed[0], &change).await)?.is_again() {
            return Ok(Attempt::Again);
        }
        write_to_other_stores(catalog, name, &survey, &change).await?;
        Ok(Attempt::Done(true))
    }

    /// Finds every reason to refuse the change before any store is written.
    async fn check_writable(
        &self,
        name: &str,
        survey: &Survey,
        change: &PendingChange,
    ) -> Result<(), Error> {
        let catalog = &*self.catalog;
        if survey.live().is_none_or(|old| old.settings != change.new.settings) {
            check_workers(catalog, name, &change.new)?;
        }
        if change.creates {
            // A store that is down may hold this name, and creating it here would start it again at 1.
            survey.check_all_answered()?;
        } else {
            survey.check_route_answered()?;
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
            check_members(catalog, name, survey, &change.new, change.is_by_admin).await?;
        }
        Ok(())
    }
}

impl PendingChange {
    /// `None` for an edit that writes nothing.
    fn of(edit: Edit, survey: &Survey) -> Option<Self> {
        let is_by_admin = matches!(edit, Edit::WriteByAdmin(_));
        let always_raises = matches!(edit, Edit::Raise(_) | Edit::Advance(_));
        let (event, mut new) = match edit {
            Edit::Nothing => return None,
            Edit::Write(new) | Edit::WriteByAdmin(new) | Edit::Raise(new) => {
                (StageEvent::Define, new)
            }
            Edit::Advance(new) => (StageEvent::Advance(new.floor), new),
        };
        new.version += 1;
        let old_floor =
            survey.definition.as_ref().map_or(survey.unwritten_floor(), |old| old.floor);
        let headers = survey.routed.iter().map(|it| (it.index, it.loaded.header().clone()));
        Some(Self {
            raises_marks: always_raises || new.floor > old_floor,
            new,
            event,
            creates: survey.definition.is_none(),
            is_by_admin,
            headers: headers.collect(),
        })
    }

    /// Raises the floor to the mark if the tag switches between loose and strict, so that no node issues
    /// from an old reserve.
    fn discard_reserves_at_new_order(&mut self, survey: &Survey) -> Result<(), Error> {
        if let Some(old) = survey.live()
            && old.settings != self.new.settings
            && old.resolve(false)?.is_strict != self.new.resolve(false)?.is_strict
        {
            self.new.floor = self.new.floor.max(survey.segment_mark().unwrap_or(0));
            self.raises_marks = true;
        }
        Ok(())
    }

    /// What one store should hold afterwards.
    fn applied(&self, answer: &StoreAnswer, store: &Store) -> Result<StoredTag, Error> {
        let StoreAnswer { loaded, corrected, .. } = answer;
        let mut stored = corrected.clone()?;
        if self.creates && stored.stage().is_claim() {
            stored.try_apply(StageEvent::Unclaim, store.name())?;
        }
        let header = self.headers.iter().find(|(index, _)| *index == answer.index).map(|it| &it.1);
        // A new tag's floor allows for the losses that there were when it was chosen. A row of Leaf's has
        // yet to take them, and so has a tag that is created in doubt.
        if self.creates
            && *stored.stage() == Stage::Absent
            && loaded.record.marks.is_empty()
            && let Some(header) = header
            && (self.is_by_admin || !header.losses.awaits_skip_for(&loaded.tag))
        {
            stored.owe_nothing(header);
        }
        stored.merge(&self.new);
        stored.try_apply(self.event.clone(), store.name())?;
        check_segment(&stored.definition.resolve(false)?, loaded, store)?;
        stored.catch_up(loaded)?;
        if let (StageEvent::Advance(_), Some(header)) = (&self.event, header) {
            stored.take_losses(loaded, &loaded.header().losses, header.losses.latest_ms())?;
        }
        Ok(stored)
    }
}

/// Ends a journal entry by the outcome of the write that decides. After a transient failure, the
/// write may still have happened.
pub fn journaled(entry: PendingLine, written: Result<Attempt, Error>) -> Result<Attempt, Error> {
    if !written.as_ref().is_err_and(Error::is_transient) {
        entry.end(written == Ok(Attempt::Done(())));
    }
    written
}

/// Follows the write to the store that decides.
async fn write_to_other_stores(
    catalog: &Catalog,
    name: &str,
    survey: &Survey,
    change: &PendingChange,
) -> Result<(), Error> {
    let others = &survey.routed[1..];
    for answer in others {
        // If this loses, `bring_store_up` writes it again.
        let _ = write(catalog, answer, change).await?;
    }
    let unfinished = if change.raises_marks { &survey.routed[..] } else { others };
    for answer in unfinished {
        let attempt = || bring_store_up(catalog, name, answer.index, change);
        retry(attempt, || Err(busy(catalog.routes.store(answer.index)))).await?;
    }
    Ok(())
}

/// Writes the change to one store.
async fn write(
    catalog: &Catalog,
    answer: &StoreAnswer,
    change: &PendingChange,
) -> Result<Attempt, Error> {
    let asked = catalog.next_read_number();
    let stored = change.applied(answer, catalog.routes.store(answer.index))?;
    if answer.stored != stored
        && define(catalog, answer.index, &answer.loaded, &stored).await?.is_again()
    {
        return Ok(Attempt::Again);
    }
    catalog.learn(&answer.loaded.tag, answer.index, asked, &stored)?;
    Ok(Attempt::Done(()))
}

/// Brings one store up to the change, and its segment mark up to the floor, for Leaf to see too.
async fn bring_store_up(
    catalog: &Catalog,
    name: &str,
    index: usize,
    change: &PendingChange,
) -> Result<Attempt, Error> {
    let store = catalog.routes.store(index);
    let failed = |error| store_error(store, &error);
    let new = &change.new;
    let has_segment_mark = new.resolve(false)?.kind() == TagKind::Segment;
    let answer = StoreAnswer::new(index, store.load(name).await.map_err(failed)?)?;
    let found = &answer.stored.definition;
    // The tag was dropped since, and a purge is lowering its mark or has done so.
    let may_be_in_purge =
        *answer.stored.stage() == Stage::Dropped && found.unused && found.version >= new.version;
    if may_be_in_purge || new.is_purged_by(found) {
        return Ok(Attempt::Done(()));
    }
    if found.version < new.version || found.floor < new.floor {
        // Whether or not this wins, the mark needs a new read.
        let _ = write(catalog, &answer, change).await?;
        return Ok(Attempt::Again);
    }
    if !has_segment_mark || answer.loaded.mark(Slot::Segment).unwrap_or(1) >= new.floor {
        return Ok(Attempt::Done(()));
    }
    raise_mark(store, &answer.loaded, Slot::Segment, new.floor).await.map_err(failed)
}
