//! Deals with the commits of one tag that a store has lost.
//!
//! | The tag | What happens to them |
//! |---|---|
//! | Has waited for a roll call ever since the loss | They are put back, since nobody has reserved in between |
//! | Waits for an admin's skip | Nothing yet: a restore may still be running |
//! | Has gone on, by a skip or by trust | The tag is halted, unless it went on above them |

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::engine::catalog::{Catalog, store_error};
use crate::engine::definition::{Halt, StageEvent, StoredTag, TagSettings, Taker};
use crate::engine::error::{Doubt, Error, HaltCause};
use crate::engine::records::{Attempt, await_names, define, raise_mark};
use crate::engine::store::{CounterAdd, Found, LoadedTag, LostCommits, Rise, Store};
use crate::engine::tag::Tag;

/// How far the tag's lost commits have been dealt with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// They are dealt with, or there were none.
    Done,
    WaitsForSkip,
}

/// One tag, as it was read from a store that needed no correction of its definition.
pub struct LostTag<'a> {
    pub catalog: &'a Catalog,
    pub tag: &'a Tag,
    pub index: usize,
    pub loaded: &'a LoadedTag,
    pub stored: &'a StoredTag,
}

impl LostTag<'_> {
    /// Whether there are lost commits that [`LostTag::recover`] would deal with.
    pub fn is_due(&self) -> Result<bool, Error> {
        let Some(lost) = self.store().roster().lost_of(&self.loaded.tag) else { return Ok(false) };
        let waits_for_skip = self.doubt_since(&lost)?.is_some_and(|doubt| doubt.absent.is_none());
        Ok(!self.stored.stage().is_open() || !waits_for_skip)
    }

    pub async fn recover(&self) -> Result<Attempt<Recovery>, Error> {
        let Self { loaded, stored, .. } = *self;
        let Some(lost) = self.store().roster().lost_of(&loaded.tag) else {
            return Ok(Attempt::Done(Recovery::Done));
        };
        let settings = stored.definition.resolve(loaded.shared)?;
        let doubt = self.doubt_since(&lost)?;
        if stored.stage().is_open() {
            let attempt = match doubt {
                Some(doubt) if doubt.absent.is_some() => self.put_back(&lost, &settings).await?,
                Some(_) => return Ok(Attempt::Done(Recovery::WaitsForSkip)),
                None => self.halt_unless_past(&lost, &settings).await?,
            };
            if attempt.is_again() {
                return Ok(Attempt::Again);
            }
        }
        self.store().roster().note_recovered(loaded);
        Ok(Attempt::Done(Recovery::Done))
    }

    fn store(&self) -> &Store {
        self.catalog.routes.store(self.index)
    }

    /// The doubt that has stopped the tag ever since the commits were lost, if one has.
    fn doubt_since(&self, lost: &LostCommits) -> Result<Option<Doubt>, Error> {
        let mut losses_since = self.loaded.header().losses.after(lost.since_ms - 1);
        let first_ms = losses_since.next().map(|loss| loss.noticed_ms);
        let doubt = self.stored.doubt(self.loaded)?;
        Ok(doubt.filter(|it| first_ms.is_none_or(|ms| it.noticed_ms <= ms)))
    }

    async fn put_back(&self, lost: &LostCommits, settings: &TagSettings) -> Result<Attempt, Error> {
        let store = self.store();
        let loaded = self.loaded;
        for (slot, end) in lost.marks.iter().filter(|(slot, end)| loaded.mark(**slot) < Some(**end))
        {
            let raised = raise_mark(store, loaded, *slot, *end).await;
            if raised.map_err(|error| store_error(store, &error))?.is_again() {
                return Ok(Attempt::Again);
            }
        }
        let rules = self.stored.definition.counter_rules(settings);
        let raise = |end: u64| rules.rise_to(end.max(rules.floor));
        Ok(self.add_to_members(&lost.members, raise).await?.map(drop))
    }

    async fn halt_unless_past(
        &self,
        lost: &LostCommits,
        settings: &TagSettings,
    ) -> Result<Attempt, Error> {
        let Self { catalog, tag, index, loaded, stored } = *self;
        let generator = tag.generator.with(settings);
        let ends = lost.marks.values().chain(lost.members.values());
        let end = ends.map(|end| generator.floor_at(*end)).max().unwrap_or(0);
        let floor = stored.definition.floor;
        if floor >= end || stored.stage().halt().is_some_and(|halt| halt.below >= end) {
            return Ok(Attempt::Done(()));
        }
        if settings.is_family {
            match self.are_members_past(lost, settings).await? {
                Attempt::Done(false) => {}
                Attempt::Done(true) => return Ok(Attempt::Done(())),
                Attempt::Again => return Ok(Attempt::Again),
            }
        }
        let below = end.max(settings.floor_past_windows(loaded.now_ms, &loaded.record.marks));
        let mut halted = stored.clone();
        let halt = Halt { below, cause: HaltCause::Rewound };
        halted.try_apply(StageEvent::Halt(halt), self.store().name())?;
        tag.drop_reserve();
        // Whether or not this wins, the next read shows what is left to do.
        let _ = define(catalog, index, loaded, &halted).await?;
        Ok(Attempt::Again)
    }

    /// Whether a skip has moved the family, and each member is past what it has lost. Without a skip, a member
    /// can only have got there by issuing the same IDs again.
    async fn are_members_past(
        &self,
        lost: &LostCommits,
        settings: &TagSettings,
    ) -> Result<Attempt<bool>, Error> {
        let rules = self.stored.definition.counter_rules(settings);
        let taker = Taker::of(self.loaded, settings);
        let mut losses = self.loaded.header().losses.after(lost.since_ms - 1);
        if losses.all(|loss| taker.take(rules.floor, loss) == Ok(rules.floor)) {
            return Ok(Attempt::Done(false));
        }
        let found = self.add_to_members(&lost.members, |_| (Rise::default(), 0)).await?;
        let is_past = |(found, end): (Found, &u64)| match found {
            Found::Mark(mark) => rules.mark_of(mark).max(rules.floor) >= *end,
            Found::NoMark | Found::OwnRecord => rules.floor >= *end,
        };
        Ok(found.map(|found| found.into_iter().zip(lost.members.values()).all(is_past)))
    }

    /// Gives each member the rise and the shift that `plan` makes of its lost mark. Returns what each add has
    /// found.
    async fn add_to_members(
        &self,
        members: &BTreeMap<SmolStr, u64>,
        plan: impl Fn(u64) -> (Rise, u64),
    ) -> Result<Attempt<Vec<Found>>, Error> {
        let Self { catalog, index, loaded, .. } = *self;
        if !members.is_empty() && !catalog.polls[index].knows_names(loaded.header()) {
            await_names(catalog, index).await?;
            return Ok(Attempt::Again);
        }
        let mut adds = Vec::with_capacity(members.len());
        for (member, end) in members {
            let (rise, shift) = plan(*end);
            adds.push(CounterAdd { at: loaded, member: Some(member), rise, shift });
        }
        let store = self.store();
        let mut all_found = Vec::new();
        for batch in adds.chunks(store.max_adds()) {
            match store.add(batch).await.map_err(|error| store_error(store, &error))? {
                Some(found) => all_found.extend(found),
                None => return Ok(Attempt::Again),
            }
        }
        Ok(Attempt::Done(all_found))
    }
}
