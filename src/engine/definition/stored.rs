//! What one store holds of a tag besides its marks, and how that is written as JSON.
//!
//! That a mark is missing doesn't show that the tag is new. So the definition counts the tag's marks, each no
//! later than in the commit of its first reservation, and records a floor that the segment mark has reached.
//! Even a node that has just started can then tell that a mark was deleted or has fallen.
//!
//! A new field needs no new format. Give it a default, and if an older node must neither ignore nor drop it,
//! name it in [`FEATURES`]: a tag lists the features that it needs, and a node refuses what it lacks.

use serde::{Deserialize, Serialize};

use super::given::FEATURES;
use super::rules::Definition;
use super::skip::Taker;
use super::stage::{Halt, Stage, StageEvent};
use crate::engine::defaults::is_default;
use crate::engine::error::{Doubt, Error, HaltCause};
use crate::engine::old_formats::OldTag;
use crate::engine::store::{Header, LoadedTag, Losses, Record, Slot};

/// Where a purge leaves the segment mark, since no store deletes marks.
pub const PURGED_MARK: u64 = 0;

/// A tag's definition together with what concerns only one store: its stage there, and the records
/// that let any node notice a lost mark.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct StoredTag {
    #[serde(flatten)]
    pub definition: Definition,
    #[serde(default)]
    stage: Stage,
    /// How many marks the store has had for the tag, so that a deleted one shows. Only for shared
    /// stores: on sled, the witness covers that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub marked: usize,
    /// A floor that the segment mark has reached here, so that a mark below it has fallen.
    #[serde(default, skip_serializing_if = "is_default")]
    reached: u64,
    /// While the tag is unused: where a floor last raised its segment mark to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unused_mark: u64,
    /// Where the segment mark stood before a node gave IDs back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lowered_from: u64,
    /// The floor allows for the store's losses that were noticed up to this time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taken_ms: u64,
    /// The features that a node must know to serve the tag. They are worked out anew at each write.
    #[serde(default, skip_serializing_if = "is_default")]
    needs: Vec<String>,
    /// What an earlier format has recorded instead of `stage` and `taken_ms`.
    #[serde(skip)]
    old: Option<Box<OldTag>>,
}

impl StoredTag {
    /// Reads the tag from a store's record. One without a definition is [`Stage::Absent`].
    ///
    /// So is a purged one whose mark has moved again. Leaf has done that, and it is now a row of Leaf's.
    pub fn of(record: &Record) -> Result<Self, Error> {
        let Some(text) = &record.definition else { return Ok(Self::default()) };
        let mut stored = Self::parse(text)?;
        let has_moved = record.marks.get(&Slot::Segment).is_some_and(|mark| *mark > PURGED_MARK);
        if stored.stage == Stage::Purged && has_moved {
            stored.stage = Stage::Absent;
        }
        Ok(stored)
    }

    /// Reads the stored JSON. A tag that needs a feature that this build lacks is refused.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let mut stored: Self = serde_json::from_str(text).map_err(Error::unreadable)?;
        let needs = std::mem::take(&mut stored.needs);
        if let Some(need) = needs.iter().find(|need| !FEATURES.contains(&need.as_str())) {
            return Err(Error::unreadable(format!("it needs {need:?}, which this nextid lacks")));
        }
        if stored.stage == Stage::Absent {
            let old = OldTag::parse(text)?;
            stored.stage = old.stage(&mut stored.definition);
            stored.old = Some(old.into());
        }
        Ok(stored)
    }

    /// Whether the store has the tag in an earlier format.
    pub fn has_old_format(&self) -> bool {
        self.old.is_some()
    }

    /// Whether the stored JSON is a family's, or a claim for one. It answers even for a tag that
    /// [`StoredTag::parse`] refuses, whose members must not be taken for new tags.
    pub fn is_family(text: &str) -> bool {
        serde_json::from_str(text).is_ok_and(|it: Definition| it.settings.is_family())
    }

    /// The JSON for the store. The tag must not be absent.
    pub fn encode(&self) -> String {
        let mut stored = self.clone();
        if !self.stage.is_claim() {
            stored.needs = self.definition.needs().map(Into::into).collect();
        }
        if !self.definition.unused {
            stored.unused_mark = 0;
        }
        serde_json::to_string(&stored).expect("an absent tag is never written")
    }

    /// Panics unless this may be written over `old`. No ID is safe once one of these fails.
    pub fn assert_follows(&self, old: &Self) {
        let (new_tag, old_tag) = (&self.definition, &old.definition);
        if matches!(self.stage, Stage::Live | Stage::Dropped) {
            assert_eq!(new_tag.dropped, self.stage == Stage::Dropped, "the stage shows a drop");
        }
        if old.stage == Stage::Absent || old.stage.is_claim() {
            return;
        }
        if self.stage == Stage::Purged || new_tag.replaces(old_tag) {
            assert!(old_tag.unused, "only an unused tag is forgotten");
            return;
        }
        if self.stage.is_claim() {
            assert!(!old.stage.is_open(), "a store gives up no tag that it still has");
            return;
        }
        assert!(new_tag.floor >= old_tag.floor, "a floor never falls");
        assert!(new_tag.shift >= old_tag.shift, "a family's shift never falls");
        assert!(new_tag.version >= old_tag.version, "a version never falls");
        assert!(self.taken_ms >= old.taken_ms, "no loss is taken twice");
        assert!(self.lowered_from >= old.lowered_from, "IDs that were given back stay known");
        assert!(old_tag.unused || !new_tag.unused, "a tag that was used stays so");
        assert!(old_tag.blank || !new_tag.blank, "a counter that has a value keeps one");
    }

    pub fn stage(&self) -> &Stage {
        &self.stage
    }

    /// Moves the tag to its next stage; nothing else changes the stage. Returns `false`, and
    /// changes nothing, if the stage forbids the event.
    #[must_use]
    pub fn apply(&mut self, event: StageEvent) -> bool {
        let Some(next) = self.stage.after(event, self.definition.dropped) else { return false };
        if matches!(next, Stage::Absent | Stage::Purged) {
            *self = Self::default();
        }
        self.stage = next;
        true
    }

    /// Like [`StoredTag::apply`], with the error for a request. `store` is the store's name.
    pub fn try_apply(&mut self, event: StageEvent, store: &str) -> Result<(), Error> {
        if self.apply(event) { Ok(()) } else { Err(self.stage.error(store)) }
    }

    /// Takes in another version of the definition.
    pub fn merge(&mut self, other: &Definition) {
        // The marks were counted for another tag, which may have been of another kind.
        if other.replaces(&self.definition) {
            self.marked = 0;
            self.unused_mark = 0;
        }
        self.definition = match self.stage {
            Stage::Absent => other.clone(),
            _ => self.definition.merged(other),
        };
    }

    /// A copy for another store that only says where the tag lives. It has none of this store's
    /// records of marks and losses.
    pub fn whereabouts(&self) -> Self {
        Self { definition: self.definition.clone(), stage: self.stage.clone(), ..Self::default() }
    }

    /// Notes that the tag need take none of the losses so far, because it has issued nothing from this
    /// store that its floor doesn't cover.
    pub fn owe_nothing(&mut self, header: &Header) {
        self.taken_ms = self.taken_ms.max(header.losses.latest_ms());
    }

    /// Makes an open tag fit to reserve from or to copy: it halts if its mark has vanished or fallen, and
    /// takes the store's losses as far as it can. Returns the doubt that keeps it from taking them all.
    pub fn catch_up(&mut self, loaded: &LoadedTag) -> Result<Option<Doubt>, Error> {
        self.upgrade(loaded);
        if !self.stage.is_open() {
            return Ok(None);
        }
        self.check_mark(loaded)?;
        self.take_losses(loaded, &loaded.header().losses, 0)
    }

    /// What keeps the tag from taking all the store's losses.
    pub fn doubt(&self, loaded: &LoadedTag) -> Result<Option<Doubt>, Error> {
        if loaded.header().losses.after(self.taken_ms).next().is_none() {
            return Ok(None);
        }
        self.clone().catch_up(loaded)
    }

    /// Refuses a tag that is in doubt. `store` is the store's name.
    pub fn check_doubt(&self, loaded: &LoadedTag, store: &str) -> Result<(), Error> {
        match self.doubt(loaded)? {
            Some(doubt) => Err(Error::in_doubt(store, &loaded.tag, doubt)),
            None => Ok(()),
        }
    }

    /// Refuses to write a new halt while the tag waits for a copy's skip. The doubt stops it already, and
    /// the cause may pass: the rest of a restore may bring its mark, or the skip cover what a node has lost.
    pub fn check_halt_is_due(&self, loaded: &LoadedTag, store: &str) -> Result<(), Error> {
        let Some(halt) = self.stage.halt() else { return Ok(()) };
        let mut losses = loaded.header().losses.after(self.taken_ms);
        match losses.find(|loss| loss.roll_call.is_none() && loss.awaits_skip_for(&loaded.tag)) {
            Some(copy) if Self::of(&loaded.record)?.stage.halt() != Some(halt) => {
                Err(Error::in_doubt(store, &loaded.tag, copy.doubt(loaded.now_ms)))
            }
            _ => Ok(()),
        }
    }

    /// Gives a tag of an earlier format the skips that it owed there. If the header no longer says which
    /// those are, the tag counts as having taken no loss, which errs high.
    pub fn upgrade(&mut self, loaded: &LoadedTag) {
        let Some(old) = self.old.take() else { return };
        let Some(totals) = &loaded.header().upgrading else { return };
        let position = self.position(loaded.mark(Slot::Segment));
        if let Some(stage) = old.settle(&mut self.definition, &self.stage, position, totals, loaded)
        {
            self.stage = stage;
            self.taken_ms = self.taken_ms.max(totals.losses(&loaded.header().id).latest_ms());
        }
    }

    /// Records how many marks the tag has and whether one has reached the floor. Halts it if either
    /// has been undone, as by a deletion, or by an old primary's lost commit that arrives late.
    pub fn check_mark(&mut self, loaded: &LoadedTag) -> Result<(), Error> {
        let settings = self.definition.resolve(loaded.shared)?;
        let counts = settings.snowflake().is_none();
        let marked =
            loaded.record.marks.keys().filter(|slot| (**slot == Slot::Segment) == counts).count();
        let marked_before = self.marked;
        self.marked = if loaded.shared { marked } else { 0 };
        if marked_before > marked {
            let windows = settings.floor_past_windows(loaded.now_ms, &loaded.record.marks);
            let below = windows.max(self.definition.floor);
            self.try_apply(StageEvent::Halt(Halt { below, cause: HaltCause::MarkLost }), "source")?;
        }
        self.check_unused(loaded)?;
        // Leaf reserves without saying so.
        self.definition.blank &= loaded.mark(Slot::Segment) <= Some(self.definition.floor);
        // A purge lowers the mark of an unused tag, and no ID depends on that mark.
        if !counts || !loaded.shared || self.definition.unused {
            self.reached = 0;
            return Ok(());
        }
        let floor = self.definition.floor;
        match loaded.mark(Slot::Segment) {
            // Until a floor is written, a stopping node can still give back what is below it.
            Some(mark) if mark >= floor && self.reached != floor => {
                self.reached = floor.min(Self::of(&loaded.record)?.definition.floor);
            }
            Some(mark) if mark >= self.reached => {}
            Some(_) => {
                self.reached = 0;
                let halt = Halt { below: floor + 1, cause: HaltCause::Rewound };
                self.try_apply(StageEvent::Halt(halt), "source")?;
            }
            None => self.reached = 0,
        }
        Ok(())
    }

    /// Records that the tag is about to be used. Nothing may be reserved before a store has that.
    pub fn note_use(&mut self) {
        self.definition.unused = false;
        self.definition.blank = false;
    }

    /// Records what [`StoredTag::check_mark`] would, once a segment tag has its mark at or above its floor.
    pub fn note_first_mark(&mut self) {
        self.marked = 1;
        self.reached = self.definition.floor;
    }

    /// Ends the tag's being unused if anything but a floor has moved its marks, as Leaf does unseen. A mark
    /// at the floor is left in doubt on a shared store, until whoever raised it has said so.
    fn check_unused(&mut self, loaded: &LoadedTag) -> Result<(), Error> {
        if self.definition.unused && !self.explains_marks(loaded) {
            let floor = Self::of(&loaded.record)?.definition.floor;
            self.definition.unused = loaded.record.marks == [(Slot::Segment, floor)].into();
            if !loaded.shared {
                self.unused_mark = floor;
            }
        }
        Ok(())
    }

    /// Whether an unused tag has no mark but one that a floor or a purge is known to have put there.
    pub fn explains_marks(&self, loaded: &LoadedTag) -> bool {
        let unmoved = [PURGED_MARK, self.unused_mark];
        let mut marks = loaded.record.marks.iter();
        marks.all(|(slot, mark)| *slot == Slot::Segment && unmoved.contains(mark))
    }

    /// Where a skip counts from, if the segment mark is at `mark`. The reservations that a store
    /// has lost may lie above IDs that a node gave back afterwards.
    pub fn position(&self, mark: Option<u64>) -> u64 {
        self.definition.floor.max(self.lowered_from).max(mark.unwrap_or(0))
    }

    /// Takes the `losses` that the tag has yet to take, in turn. Returns the doubt that stops it, if one
    /// does. An admin has named a floor that covers the losses up to `covered_ms`.
    pub fn take_losses(
        &mut self,
        loaded: &LoadedTag,
        losses: &Losses,
        covered_ms: u64,
    ) -> Result<Option<Doubt>, Error> {
        for loss in losses.after(self.taken_ms) {
            // The store may have forgotten the tag's first use.
            self.definition.unused = false;
            let settings = self.definition.resolve(loaded.shared)?;
            let taker = Taker::of(loaded, &settings);
            let from = self.position(loaded.mark(Slot::Segment));
            let to = match taker.take(from, loss) {
                Ok(to) => to,
                Err(doubt) if loss.awaits_roll_call_for(&loaded.tag) => return Ok(Some(doubt)),
                Err(_) if loss.noticed_ms <= covered_ms => taker.take_by_admin(from, loss),
                Err(doubt) => return Ok(Some(doubt)),
            };
            // A higher floor discards the nodes' reserves, which a loss that moves nothing must not.
            if to > from {
                self.definition.skip_to(to, &settings);
            }
            self.taken_ms = loss.noticed_ms;
        }
        Ok(None)
    }

    /// Whether the difference between the two is worth a write. Taking a loss that doesn't move the tag
    /// is not, unless it has periods: from a later one, the same loss would move it.
    pub fn is_worth_writing_over(&self, other: &Self) -> bool {
        (self.taken_ms != other.taken_ms && self.definition.settings.has("period"))
            || self.definition != other.definition
            || self.stage != other.stage
            || self.marked != other.marked
            || self.reached != other.reached
    }
}
