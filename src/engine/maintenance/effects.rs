//! Works out what a change to a store's losses does to each of its tags. It writes nothing.

use anyhow::Result;

use super::outcome::{Effects, NewTags};
use super::steps::{for_each_of, stored_or_adopted};
use crate::engine::definition::{Creation, Definition, StageEvent, StoredTag, TagKind, Taker};
use crate::engine::error::Doubt;
use crate::engine::records::TAGS_AT_ONCE;
use crate::engine::store::{LoadedTag, Losses, Marks, Slot, Store};
use crate::engine::stripe::Stripe;

/// A store's losses, before and after a repair or a skip.
#[derive(Clone)]
pub struct LossChange {
    pub before: Losses,
    pub after: Losses,
}

/// What the change does to one tag.
pub struct Effect {
    is_dropped: bool,
    pub kind: TagKind,
    was_unused: bool,
    /// It has taken a skip that it would not have had.
    is_moved: bool,
    is_resumed: bool,
    pub doubt: Option<Doubt>,
}

impl LossChange {
    /// The change that changes nothing.
    pub fn none(store: &Store) -> Self {
        let losses = store.with_header(|header| header.losses.clone());
        Self { before: losses.clone(), after: losses }
    }

    /// Takes the tag through the losses. Returns `None` for one that is not open in this store.
    pub fn apply(&self, tag: &mut StoredTag, loaded: &LoadedTag) -> Result<Option<Effect>> {
        tag.upgrade(loaded);
        if !tag.stage().is_open() {
            return Ok(None);
        }
        tag.check_mark(loaded)?;
        let mut without = tag.clone();
        let was_unused = tag.definition.unused;
        without.take_losses(loaded, &self.before, 0)?;
        let doubt = tag.take_losses(loaded, &self.after, 0)?;

        let kind = tag.definition.resolve(loaded.shared)?.kind();
        let mark = loaded.mark(Slot::Segment);
        let is_further = tag.position(mark) > without.position(mark);
        let is_moved = doubt.is_none() && (is_further || tag.taken_ms > without.taken_ms);
        // A family's halt names its furthest member, and a skip moves that one too.
        let reached =
            if kind == TagKind::Family && is_further { u64::MAX } else { tag.position(mark) };
        let is_resumed = is_moved && tag.stage().after(StageEvent::Skip(reached), false).is_some();
        let is_dropped = tag.definition.dropped;
        Ok(Some(Effect { is_dropped, kind, was_unused, is_moved, is_resumed, doubt }))
    }

    /// The effect on each of the tags with these names. A tag that can't be read has none: it is refused,
    /// and takes the losses once it can be.
    pub async fn effect_on_each(
        &self,
        store: &Store,
        names: &[String],
    ) -> Result<Vec<Option<Effect>>> {
        let effect = |name| async move {
            let loaded = store.load(name).await?;
            let effect =
                stored_or_adopted(&loaded).and_then(|mut tag| self.apply(&mut tag, &loaded));
            Ok(effect.unwrap_or(None))
        };
        for_each_of(TAGS_AT_ONCE, names, effect).await
    }

    /// Sums up the effects on the tags with these names.
    pub async fn effects(&self, store: &Store, names: &[String]) -> Result<Effects> {
        let unanswered = self.after.first_doubt().filter(|loss| loss.skips().is_empty());
        let mut effects = Effects {
            open_before: self.before.doubt_count(),
            open_after: self.after.doubt_count(),
            unanswered: unanswered.map(|loss| loss.doubt(store.now_ms())),
            new_tags: new_tags(&self.after, store.now_ms())?,
            ..Effects::default()
        };
        for (name, effect) in names.iter().zip(self.effect_on_each(store, names).await?) {
            let Some(effect) = effect else { continue };
            // Even a dropped tag's doubt is listed, since a skip that matches it answers that loss.
            if let Some(doubt) = effect.doubt {
                effects.in_doubt.push((name.clone(), doubt));
            } else if effect.is_dropped {
                continue;
            } else if effect.is_moved {
                effects.moved.push((name.clone(), effect.kind));
            } else {
                effects.unmoved += 1;
            }
            if effect.is_resumed {
                effects.resumed.push(name.clone());
            }
            if effect.is_moved && effect.was_unused && effect.kind != TagKind::Segment {
                effects.maybe_purged.push(name.clone());
            }
        }
        Ok(effects)
    }
}

fn new_tags(losses: &Losses, now_ms: u64) -> Result<NewTags> {
    let settings = Definition::adopted(0)?.resolve(false)?;
    let marks = Marks::new();
    let taker = Taker {
        name: "",
        settings: &settings,
        marks: &marks,
        stripe: Stripe::WHOLE,
        now_ms,
        lead_ms: 0,
    };
    Ok(match taker.first_floor(settings.start, losses, Creation::Ordinary) {
        Ok(floor) if floor == settings.start => NewTags::AtStart,
        Ok(floor) => NewTags::Above(floor - settings.start),
        Err(_) => NewTags::NeedStart,
    })
}
