//! Reads a tag from one store, and meets its needs until it has none.

use std::ops::Range;
use std::sync::Arc;

use super::lost::{LostTag, Recovery};
use super::need::{Facts, Need, Purpose, SegmentMark, need};
use crate::engine::catalog::{KnownTag, busy, check_segment, drop_unsafe_reserve, store_error};
use crate::engine::definition::{Stage, StoredTag, TagKind};
use crate::engine::editor::{Editor, finish_rotation};
use crate::engine::error::Error;
use crate::engine::records::{
    Attempt, await_names, define, raise_mark, retry, write_tag_and_reserve,
};
use crate::engine::store::{ATTEMPTS, LoadedTag, Reservation, Slot, Store};
use crate::engine::tag::{Tag, TagState};

/// One tag, and the index of one of its stores.
#[derive(Clone, Copy)]
pub struct Preparer<'a> {
    pub editor: &'a Editor,
    pub tag: &'a Tag,
    pub index: usize,
}

/// A tag as it was read. A write that rests on it loses if the store has changed since.
pub struct TagReading {
    pub loaded: LoadedTag,
    /// The tag's state on this node, once it had learnt what was read.
    pub state: Arc<TagState>,
    /// What the store should hold, with its losses taken as far as they can be.
    corrected: StoredTag,
    facts: Facts,
}

impl TagReading {
    /// Whether the tag needed nothing for this purpose.
    pub fn is_ready_for(&self, purpose: Purpose) -> bool {
        need(&self.facts, purpose) == Need::Nothing
    }

    /// The refusal of a tag in doubt. Of those that are ready, only a family can have one.
    pub fn doubt(&self) -> Option<&Error> {
        self.facts.doubt.as_ref()
    }

    /// Whether the tag had no value.
    pub fn is_blank(&self) -> bool {
        self.corrected.definition.blank
    }
}

impl Preparer<'_> {
    /// Returns a new reading that is ready for this purpose, or why there can be none.
    pub async fn prepare(&self, purpose: Purpose) -> Result<TagReading, Error> {
        self.prepare_from(self.read().await?, purpose).await
    }

    /// Like [`Preparer::prepare`], from a reading that the caller has.
    pub async fn prepare_from(
        &self,
        mut reading: TagReading,
        purpose: Purpose,
    ) -> Result<TagReading, Error> {
        let Self { editor, tag, index } = *self;
        // Whether a step has won its swap doesn't matter here: the next reading shows it.
        for _ in 0..ATTEMPTS {
            match need(&reading.facts, purpose) {
                Need::Nothing => return Ok(reading),
                Need::Refusal(error) => return Err(error),
                Need::Correction => self.correct(&reading).await?,
                Need::Recovery => {
                    let _ = self.lost(&reading.loaded, &reading.corrected).recover().await?;
                }
                Need::EndOfRotation => Box::pin(finish_rotation(editor, &tag.name)).await?,
                Need::FirstUse => {
                    reading.corrected.note_use();
                    self.correct(&reading).await?;
                }
                Need::Names => await_names(&editor.catalog, index).await?,
                Need::MarkAtFloor => {
                    let store = self.store();
                    let floor = reading.state.floor();
                    let raised = raise_mark(store, &reading.loaded, Slot::Segment, floor).await;
                    let _ = raised.map_err(|error| store_error(store, &error))?;
                }
            }
            reading = self.read().await?;
        }
        Err(busy(self.store()))
    }

    /// Reserves on a reading that is ready for that. Returns `None` if the tag must be read again.
    pub async fn reserve(
        &self,
        reading: &TagReading,
        slot: Slot,
        range: Range<u64>,
    ) -> Result<Option<Reservation>, Error> {
        assert!(reading.is_ready_for(Purpose::Reserve));
        let catalog = &self.editor.catalog;
        let store = self.store();
        let failed = |error| store_error(store, &error);
        if !reading.facts.is_first_segment() {
            return store.reserve(&reading.loaded, slot, range).await.map_err(failed);
        }
        let asked = catalog.next_read_number();
        let mut used = reading.corrected.clone();
        used.note_use();
        used.note_first_mark();
        let reserved =
            write_tag_and_reserve(store, &reading.loaded, &used, range).await.map_err(failed)?;
        if reserved.is_some() {
            catalog.learn(&self.tag.name, self.index, asked, &used)?;
        }
        Ok(reserved)
    }

    /// Gives a store that has had a loss all that this node knows of the tag, in whatever stage that is.
    pub async fn recover(&self) -> Result<Recovery, Error> {
        retry(|| self.try_recover(), || Err(busy(self.store()))).await
    }

    async fn try_recover(&self) -> Result<Attempt<Recovery>, Error> {
        let store = self.store();
        let reading = self.read().await?;
        if reading.facts.needs_correction {
            return match self.correct(&reading).await {
                Ok(()) => Ok(Attempt::Again),
                Err(Error::InDoubt { doubt, .. }) if doubt.absent.is_none() => {
                    Ok(Attempt::Done(Recovery::WaitsForSkip))
                }
                Err(error) => Err(error),
            };
        }
        // Another failover can lose the definition again.
        let receipt = store.roster().receipt_for_now();
        if store.is_current(&reading.loaded) {
            self.tag.supply.lock().history_mut(self.index).seen = Some(receipt);
        }
        self.lost(&reading.loaded, &reading.corrected).recover().await
    }

    fn store(&self) -> &Store {
        self.editor.catalog.routes.store(self.index)
    }

    fn lost<'r>(&'r self, loaded: &'r LoadedTag, stored: &'r StoredTag) -> LostTag<'r> {
        LostTag { catalog: &self.editor.catalog, tag: self.tag, index: self.index, loaded, stored }
    }

    /// Reads the tag, lets this node learn from it, and drops a reserve that it shows to be unsafe.
    async fn read(&self) -> Result<TagReading, Error> {
        let Self { editor, tag, index } = *self;
        let catalog = &editor.catalog;
        let store = self.store();
        // Taken before the read, so that only a store that went backwards can be behind it.
        let history = tag.supply.lock().history(index);
        let asked = catalog.next_read_number();
        let loaded = store.load(&tag.name).await.map_err(|error| store_error(store, &error))?;
        drop_unsafe_reserve(&catalog.routes, tag);
        let stored = StoredTag::of(&loaded.record)?;
        catalog.learn(&tag.name, index, asked, &stored)?;
        tag.supply.lock().history_mut(index).note_position(&stored, &loaded);
        let known = KnownTag::of(tag);
        check_segment(&known.state.settings, &loaded, store)?;
        let corrected = known.correction(&stored, &loaded, history, store)?;
        let state = known.state;
        if corrected.stage().halt() != stored.stage().halt() {
            tag.drop_reserve();
        }
        let has_mark = state.settings.kind() == TagKind::Segment;
        let stage = corrected.stage();
        let facts = Facts {
            needs_correction: corrected.is_worth_writing_over(&stored),
            has_lost_commits: self.lost(&loaded, &corrected).is_due()?,
            not_live: if *stage == Stage::Live { None } else { Some(stage.error(store.name())) },
            is_rotating: corrected.definition.rotations.pending().is_some(),
            not_open: state.check_open().err(),
            doubt: corrected.check_doubt(&loaded, store.name()).err(),
            awaits_first_use: corrected.definition.awaits_first_use(),
            is_family: state.settings.is_family,
            has_unknown_names: !catalog.polls[index].knows_names(loaded.header()),
            mark: match loaded.mark(Slot::Segment) {
                None if has_mark => SegmentMark::Missing,
                Some(mark) if has_mark && mark < state.floor() => SegmentMark::BelowFloor,
                _ => SegmentMark::InPlace,
            },
            is_shared: loaded.shared,
        };
        Ok(TagReading { loaded, state, corrected, facts })
    }

    /// Tries once to write what the store should hold.
    async fn correct(&self, reading: &TagReading) -> Result<(), Error> {
        let TagReading { loaded, corrected, .. } = reading;
        define(&self.editor.catalog, self.index, loaded, corrected).await.map(drop)
    }
}
