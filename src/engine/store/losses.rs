//! The header's list of *losses*: the events in which the store may have forgotten commits. Each tag
//! takes them in turn before it reserves, by the rules in `definition/skip.rs`.

use serde::{Deserialize, Serialize};

use crate::common::pattern::Pattern;
use crate::engine::defaults::is_default;
use crate::engine::error::{Doubt, LossCause};

/// The header is part of every write's fence, so it must stay short. Of more losses than this that
/// are alike, the oldest two become one.
const MOST_ALIKE: usize = 8;

/// A list that is this long takes no more skips with a pattern.
const MOST_BYTES: usize = 16 << 10;

/// A store's losses, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Losses(Vec<Loss>);

/// One event in which a store may have forgotten commits.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Loss {
    pub cause: LossCause,
    /// The server that was promoted, or else the id of the store.
    pub place: String,
    /// It rises along the list, so a tag records how far it has got by one such time.
    pub noticed_ms: u64,
    /// When a copy that was noticed had last been written, if its stamp said so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub written_ms: Option<u64>,
    /// How many events this stands for. It is 1, unless older ones were folded into it.
    pub count: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub concerns: Concerns,
    /// The store's `failover_skip` at a promotion. 0 is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub standing: u64,
    pub bound: Bound,
}

/// Who must take a loss.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Concerns {
    #[default]
    All,
    /// The store is known to have forgotten no name.
    StoredTags,
    /// Only names can have been forgotten, as by a store that was migrated into this one.
    NewNames,
}

/// How much can have been lost.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    NothingLost,
    /// What admins have said, in order. The loss is *open* until one of these is general.
    Skips(Vec<Skip>),
    /// Nobody can say. This is only for a loss that concerns new names.
    Unknown,
}

/// The word that no tag that matches has lost more than `ids`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Skip {
    pub tags: Pattern,
    pub ids: u64,
    /// All that was lost had been reserved by this time.
    pub at_ms: u64,
}

impl Skip {
    /// A skip for every name.
    pub fn general(ids: u64, at_ms: u64) -> Self {
        Self { tags: Pattern::any(), ids, at_ms }
    }

    /// Whether it is for every name that has no skip of its own.
    pub fn is_general(&self) -> bool {
        self.tags.is_just("*")
    }
}

impl Loss {
    /// One event that concerns all names.
    pub fn new(cause: LossCause, place: &str, noticed_ms: u64, bound: Bound) -> Self {
        Self {
            cause,
            place: place.into(),
            noticed_ms,
            written_ms: None,
            count: 1,
            concerns: Concerns::All,
            standing: 0,
            bound,
        }
    }

    /// The skips that have been given, in order.
    pub fn skips(&self) -> &[Skip] {
        match &self.bound {
            Bound::Skips(skips) => skips,
            Bound::NothingLost | Bound::Unknown => &[],
        }
    }

    /// The skips that apply to a name. One of its own spares it the general ones that came later.
    pub fn skips_for(&self, name: &str) -> Vec<&Skip> {
        let mut found = Vec::<&Skip>::new();
        for skip in self.skips().iter().filter(|skip| skip.tags.matches(name)) {
            if !skip.is_general() || found.iter().all(|earlier| earlier.is_general()) {
                found.push(skip);
            }
        }
        found
    }

    /// Whether it waits for a general skip.
    pub fn is_open(&self) -> bool {
        matches!(&self.bound, Bound::Skips(skips) if !skips.iter().any(Skip::is_general))
    }

    /// Whether it has no skip for this name yet.
    pub fn awaits_skip_for(&self, name: &str) -> bool {
        self.is_open() && self.skips_for(name).is_empty()
    }

    /// The doubt of a tag that has no skip for this loss.
    pub fn doubt(&self) -> Doubt {
        let Self { cause, noticed_ms, written_ms, .. } = *self;
        Doubt { cause, noticed_ms, written_ms, too_large: None }
    }

    fn is_unanswered_copy(&self) -> bool {
        (self.cause, self.concerns) == (LossCause::Copy, Concerns::All)
            && self.bound == Bound::Skips(Vec::new())
    }

    fn can_leave_stored_tags_in_doubt(&self) -> bool {
        matches!(self.bound, Bound::Skips(_)) && self.concerns != Concerns::NewNames
    }

    fn is_like(&self, other: &Self) -> bool {
        (self.cause, self.concerns, self.standing) == (other.cause, other.concerns, other.standing)
            && std::mem::discriminant(&self.bound) == std::mem::discriminant(&other.bound)
            && (self.cause == LossCause::Promotion || self.place == other.place)
    }

    /// Whether this is the same event as `other`, or has had it folded in.
    fn includes(&self, other: &Self) -> bool {
        let is_same = (self.noticed_ms, &self.place) == (other.noticed_ms, &other.place);
        let can_have_folded = self.count > 1 || other.is_unanswered_copy();
        self.is_like(other) && (is_same || (can_have_folded && self.noticed_ms > other.noticed_ms))
    }

    /// Makes this loss stand for an `older` one too. No tag moves less far than by the two.
    fn fold_in(&mut self, older: &Self) {
        self.count = self.count.saturating_add(older.count);
        let Bound::Skips(skips) = &mut self.bound else { return };
        let older = older.skips();
        // A name may have taken the general skip in one loss, and a later one with a pattern in the other.
        let are_paired = skips.iter().map(|it| &it.tags).eq(older.iter().map(|it| &it.tags))
            && older.iter().position(Skip::is_general) == Some(older.len() - 1);
        let largest = older.iter().map(|it| it.ids).max().unwrap_or(0);
        for (index, skip) in skips.iter_mut().enumerate() {
            let more = if are_paired { older[index].ids } else { largest };
            skip.ids = skip.ids.saturating_add(more);
        }
    }
}

impl Losses {
    /// Every loss.
    pub fn all(&self) -> &[Loss] {
        &self.0
    }

    /// What a tag records once it has taken them all. It is 0 without a loss.
    pub fn latest_ms(&self) -> u64 {
        self.0.last().map_or(0, |loss| loss.noticed_ms)
    }

    /// The losses that a stored tag has yet to take, if it has taken those up to `taken_ms`.
    pub fn after(&self, taken_ms: u64) -> impl Iterator<Item = &Loss> {
        let later = &self.0[self.0.partition_point(|loss| loss.noticed_ms <= taken_ms)..];
        later.iter().filter(|loss| loss.concerns != Concerns::NewNames)
    }

    /// The losses in which a name can have been forgotten.
    pub fn of_new_names(&self) -> impl Iterator<Item = &Loss> {
        self.0.iter().filter(|loss| loss.concerns != Concerns::StoredTags)
    }

    /// The first loss that waits for a general skip.
    pub fn first_open(&self) -> Option<&Loss> {
        self.0.iter().find(|loss| loss.is_open())
    }

    /// The copy that has no skip at all, if there is one.
    pub fn unanswered_copy(&self) -> Option<&Loss> {
        self.0.iter().find(|loss| loss.is_unanswered_copy())
    }

    /// How many wait for a general skip.
    pub fn open_count(&self) -> usize {
        self.0.iter().filter(|loss| loss.is_open()).count()
    }

    /// Whether any of them takes skips, and so can leave a tag in doubt.
    pub fn can_leave_doubt(&self) -> bool {
        self.0.iter().any(|loss| matches!(loss.bound, Bound::Skips(_)))
    }

    /// Whether some loss has no skip for this name yet.
    pub fn await_skip_for(&self, name: &str) -> bool {
        self.0.iter().any(|loss| loss.awaits_skip_for(name))
    }

    /// Whether another skip with a pattern would make the list too long.
    pub fn is_full(&self) -> bool {
        serde_json::to_vec(self).expect("plain data").len() > MOST_BYTES
    }

    /// Adds a loss that has just been noticed.
    pub fn add(&mut self, loss: Loss) {
        let noticed_ms = loss.noticed_ms.max(self.latest_ms() + 1);
        self.insert(Loss { noticed_ms, ..loss });
    }

    /// Adds a copy that has just been noticed, in the place of one that has no skip yet. A restore is
    /// noticed again with each table that arrives, and one skip must do for them all.
    pub fn add_copy(&mut self, copy: Loss) {
        let noticed_ms = copy.noticed_ms.max(self.latest_ms() + 1);
        let earlier = self.0.extract_if(.., |loss| loss.is_unanswered_copy());
        let written_ms = earlier.filter_map(|loss| loss.written_ms).chain(copy.written_ms).min();
        self.insert(Loss { noticed_ms, written_ms, ..copy });
    }

    /// Gives a skip to each loss that takes skips, and that `is_meant` picks.
    pub fn answer(&mut self, skip: &Skip, is_meant: impl Fn(&Loss) -> bool) {
        for loss in &mut self.0 {
            if is_meant(loss)
                && let Bound::Skips(skips) = &mut loss.bound
                && !skips.contains(skip)
            {
                skips.push(skip.clone());
            }
        }
    }

    /// Puts back the losses and skips that a process has `known`, and that the store has forgotten.
    pub fn put_back(&mut self, known: &Self) {
        for loss in &known.0 {
            match self.0.iter_mut().find(|own| own.includes(loss)) {
                None => self.insert(loss.clone()),
                Some(own) => {
                    let is_same = own.noticed_ms == loss.noticed_ms;
                    if is_same && loss.skips().len() > own.skips().len() {
                        own.bound = loss.bound.clone();
                    }
                }
            }
        }
    }

    /// Copies the losses of a migration's source. A name that it has forgotten would look new here too.
    pub fn inherit(&mut self, source: &Self) {
        for loss in source.of_new_names() {
            // The source may have inherited it from this store.
            let original = Loss { concerns: Concerns::All, ..loss.clone() };
            if !self.0.iter().any(|own| own.includes(&original)) {
                self.put_back(&Self(vec![Loss { concerns: Concerns::NewNames, ..original }]));
            }
        }
    }

    /// Also folds the losses that admins have answered. The sum of two skips may use up a tag that neither
    /// does, so the caller must first have such tags take them.
    pub fn fold_all(&mut self) {
        for loss in self.0.clone() {
            self.fold_those_like(&loss);
        }
    }

    fn insert(&mut self, loss: Loss) {
        let place = self.0.partition_point(|own| own.noticed_ms <= loss.noticed_ms);
        self.0.insert(place, loss.clone());
        if !loss.can_leave_stored_tags_in_doubt() {
            self.fold_those_like(&loss);
        }
    }

    fn fold_those_like(&mut self, loss: &Loss) {
        let can_fold = |index: &usize| self.0[*index].is_like(loss) && !self.0[*index].is_open();
        let alike: Vec<_> = (0..self.0.len()).filter(can_fold).collect();
        if alike.len() > MOST_ALIKE {
            let oldest = self.0.remove(alike[0]);
            self.0[alike[1] - 1].fold_in(&oldest);
        }
    }
}
