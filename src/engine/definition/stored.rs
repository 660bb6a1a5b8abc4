//! What one store holds of a tag besides its marks, and how that is written as JSON.

use serde::{Deserialize, Serialize};

use super::given::FEATURES;
use super::rules::Definition;
use super::skip::floor_after_skips;
use super::stage::{Event, Halt, Stage, StoreId};
use crate::engine::defaults::is_default;
use crate::engine::error::{Error, HaltCause};
use crate::engine::store::{Header, LoadedTag, Record, Skips, Slot};

/// Where a purge leaves the segment mark, since no store deletes marks.
pub const PURGED_MARK: u64 = 0;

/// A tag's definition together with what concerns only one store: its stage there, and the records
/// that let any node notice a lost mark.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredTag {
    pub definition: Definition,
    stage: Stage,
    /// How many marks the store has had for the tag, so that a deleted one shows. Only for shared
    /// stores: on sled, the witness covers that.
    pub marked: usize,
    /// A floor that the segment mark has reached here, so that a mark below it has fallen.
    reached: u64,
    /// While the tag is unused: where a floor last raised its segment mark to.
    pub unused_mark: u64,
    /// Where the segment mark stood before a node gave IDs back.
    pub lowered_from: u64,
    /// The store's skips that the floor already includes.
    pub skipped: Skips,
    /// While a migration has it closed: the header's `forgot_until_ms` at the time of closing. A
    /// later one shows a repair even in format 1.
    pub closed_after_repair: Option<u64>,
}

/// The stored form. Nodes of format 1 know only the fields up to `moved_to`. They take every stage
/// that is not open for `Moved`, and a lost mark for the halt `MayHaveMoved`. So they refuse
/// such a tag too.
#[derive(Deserialize, Serialize)]
struct Json {
    #[serde(flatten)]
    definition: Definition,
    #[serde(default, skip_serializing_if = "is_default")]
    halted_below: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    may_have_moved: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    moved_to: Vec<StoreId>,
    #[serde(default, skip_serializing_if = "is_default")]
    closed: Closed,
    #[serde(default, skip_serializing_if = "is_default")]
    closed_after_repair: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    mark_lost: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    marked: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    reached: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    unused_mark: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    lowered_from: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    skipped: Skips,
    /// The features that a node must know to serve the tag.
    #[serde(default, skip_serializing_if = "is_default")]
    needs: Vec<String>,
}

/// Why the tag is not open, if `moved_to` names any store or it was purged.
#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Closed {
    #[default]
    Moved,
    Arriving,
    Claimed,
    Orphaned,
    Purged,
}

impl StoredTag {
    /// Reads the tag from a store's record. One without a definition is [`Stage::Absent`].
    ///
    /// So is a purged one whose mark has moved again. Leaf has done that, and it is now a row of Leaf's.
    pub fn of(record: &Record) -> Result<Self, Error> {
        let stored = record.definition.as_deref().map(Self::parse).transpose()?;
        let has_moved = record.marks.get(&Slot::Segment).is_some_and(|mark| *mark > PURGED_MARK);
        let mut stored = stored.unwrap_or_default();
        if stored.stage == Stage::Purged && has_moved {
            stored.stage = Stage::Absent;
        }
        Ok(stored)
    }

    /// Reads the stored JSON. A tag that needs a feature that this build lacks is refused.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let mut json: Json = serde_json::from_str(text).map_err(Error::unreadable)?;
        if let Some(need) = json.needs.iter().find(|need| !FEATURES.contains(&need.as_str())) {
            return Err(Error::unreadable(format!("it needs {need:?}, which this nextid lacks")));
        }
        let cause = match (json.mark_lost, json.may_have_moved) {
            (true, _) => HaltCause::MarkLost,
            (_, true) => HaltCause::MayHaveMoved,
            _ => HaltCause::Rewound,
        };
        let halt = json.halted_below.map(|below| Halt { below, cause });
        let stage = match (json.closed, halt) {
            (Closed::Purged, _) => Stage::Purged,
            (_, Some(halt)) if json.moved_to.is_empty() => Stage::Halted(halt),
            _ if json.moved_to.is_empty() && json.definition.dropped => Stage::Dropped,
            _ if json.moved_to.is_empty() => Stage::Live,
            (Closed::Moved, _) => Stage::Moved { to: json.moved_to, halt },
            (Closed::Arriving, _) => Stage::Arriving { from: json.moved_to.remove(0), halt },
            (Closed::Claimed, _) => Stage::Claimed(json.moved_to),
            (Closed::Orphaned, _) => Stage::Orphaned(json.moved_to),
        };
        Ok(Self {
            definition: json.definition,
            stage,
            marked: json.marked,
            reached: json.reached,
            unused_mark: json.unused_mark,
            lowered_from: json.lowered_from,
            skipped: json.skipped,
            closed_after_repair: json.closed_after_repair,
        })
    }

    /// Whether the stored JSON is a family's, or a claim for one. It answers even for a tag that
    /// [`StoredTag::parse`] refuses, whose members must not be taken for new tags.
    pub fn is_family(text: &str) -> bool {
        serde_json::from_str(text).is_ok_and(|it: Definition| it.settings.is_family())
    }

    /// The JSON for the store. The tag must not be absent.
    pub fn encode(&self) -> String {
        let closed = match self.stage {
            Stage::Absent => unreachable!("an absent tag has no definition to write"),
            Stage::Arriving { .. } => Closed::Arriving,
            Stage::Claimed(_) => Closed::Claimed,
            Stage::Orphaned(_) => Closed::Orphaned,
            Stage::Purged => Closed::Purged,
            _ => Closed::Moved,
        };
        let (halt, cause) = (self.stage.halt(), self.stage.halt().map(|halt| halt.cause));
        let needs = self.definition.needs().filter(|_| !self.stage.is_claim());
        let json = Json {
            definition: self.definition.clone(),
            halted_below: halt.map(|halt| halt.below),
            may_have_moved: cause > Some(HaltCause::Rewound),
            moved_to: self.stage.elsewhere().into(),
            closed,
            closed_after_repair: self.closed_after_repair.filter(|_| !self.stage.is_open()),
            mark_lost: cause == Some(HaltCause::MarkLost),
            marked: self.marked,
            reached: self.reached,
            unused_mark: if self.definition.unused { self.unused_mark } else { 0 },
            lowered_from: self.lowered_from,
            skipped: self.skipped,
            needs: needs.map(Into::into).collect(),
        };
        serde_json::to_string(&json).expect("plain data")
    }

    /// The tag's stage in this store.
    pub fn stage(&self) -> &Stage {
        &self.stage
    }

    /// Moves the tag to its next stage; nothing else changes the stage. Returns `false`, and
    /// changes nothing, if the stage forbids the event.
    #[must_use]
    pub fn apply(&mut self, event: Event) -> bool {
        let Some(next) = self.stage.after(event, self.definition.dropped) else { return false };
        if matches!(next, Stage::Absent | Stage::Purged) {
            *self = Self::default();
        }
        self.stage = next;
        true
    }

    /// Like [`StoredTag::apply`], with the error for a request. `store` is the store's name.
    pub fn try_apply(&mut self, event: Event, store: &str) -> Result<(), Error> {
        self.apply(event).then_some(()).ok_or_else(|| self.stage.error(store))
    }

    /// Takes in another version of the definition.
    pub fn merge(&mut self, other: &Definition) {
        // The marks were counted for another tag, which may have been of another kind.
        if other.replaces(&self.definition) {
            (self.marked, self.unused_mark) = (0, 0);
        }
        self.definition = match self.stage {
            Stage::Absent => other.clone(),
            _ => self.definition.merged(other),
        };
    }

    /// A copy for another store that only says where the tag lives. It has none of this store's
    /// records of marks and skips.
    pub fn signpost(&self) -> Self {
        Self { definition: self.definition.clone(), stage: self.stage.clone(), ..Self::default() }
    }

    /// Notes that the tag owes none of the skips so far, because it has issued nothing from this
    /// store that its floor doesn't cover.
    pub fn owe_nothing(&mut self, header: &Header) {
        (self.skipped, self.closed_after_repair) = (header.skips, header.forgot_until_ms);
    }

    /// Makes an open tag safe to reserve from or to copy: it halts if its mark has vanished or fallen, and
    /// takes the skips in `header` that it has not taken yet.
    pub fn catch_up(&mut self, loaded: &LoadedTag, header: &Header) -> Result<(), Error> {
        if !self.stage.is_open() {
            return Ok(());
        }
        self.check_mark(loaded)?;
        let taken = std::mem::replace(&mut self.skipped, header.skips);
        self.skip(loaded, header, taken)
    }

    /// Records how many marks the tag has and whether one has reached the floor. Halts it if either
    /// has been undone, as by a deletion, or by an old primary's lost commit that arrives late.
    pub fn check_mark(&mut self, loaded: &LoadedTag) -> Result<(), Error> {
        let settings = self.definition.resolve(loaded.shared)?;
        let counts = settings.snowflake().is_none();
        let marked =
            loaded.record.marks.keys().filter(|slot| (**slot == Slot::Segment) == counts).count();
        if std::mem::replace(&mut self.marked, if loaded.shared { marked } else { 0 }) > marked {
            let windows = settings.floor_past_windows(loaded.now_ms, &loaded.record.marks);
            let below = windows.max(self.definition.floor);
            self.try_apply(Event::Halt(Halt { below, cause: HaltCause::MarkLost }), "source")?;
        }
        self.check_unused(loaded)?;
        // A purge lowers the mark of an unused tag, and no ID depends on that mark.
        let (floor, is_watched) = (self.definition.floor, loaded.shared && !self.definition.unused);
        match loaded.mark(Slot::Segment).filter(|_| counts && is_watched) {
            // Until a floor is written, a stopping node can still give back what is below it.
            Some(mark) if mark >= floor && self.reached != floor => {
                self.reached = floor.min(Self::of(&loaded.record)?.definition.floor);
            }
            Some(mark) if mark >= self.reached => {}
            Some(_) => {
                self.reached = 0;
                self.try_apply(
                    Event::Halt(Halt { below: floor + 1, cause: HaltCause::Rewound }),
                    "source",
                )?;
            }
            None => self.reached = 0,
        }
        Ok(())
    }

    /// Ends the tag's being unused if anything but a floor has moved its marks, as Leaf does unseen. A mark
    /// at the floor is left in doubt on a shared store, until whoever raised it has said so.
    fn check_unused(&mut self, loaded: &LoadedTag) -> Result<(), Error> {
        if self.definition.unused && !self.explains_marks(loaded) {
            let floor = Self::of(&loaded.record)?.definition.floor;
            self.definition.unused = loaded.record.marks == [(Slot::Segment, floor)].into();
            self.unused_mark = if loaded.shared { self.unused_mark } else { floor };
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
    pub fn skip_start(&self, mark: Option<u64>) -> u64 {
        self.definition.floor.max(self.lowered_from).max(mark.unwrap_or(0))
    }

    /// Raises the floor by the skips in `header` that came after `taken`.
    pub fn skip(&mut self, loaded: &LoadedTag, header: &Header, taken: Skips) -> Result<(), Error> {
        let owed = header.skips.since(taken);
        if owed != Skips::default() {
            let position = self.skip_start(loaded.mark(Slot::Segment));
            let definition = &mut self.definition;
            let settings = definition.resolve(loaded.shared)?;
            let floor = floor_after_skips(&settings, position, owed, header, loaded);
            definition.skip_to(floor.unwrap_or(0), &settings);
            // The store may have forgotten the tag's first use.
            definition.unused = false;
        }
        Ok(())
    }

    /// Whether the difference between the two is worth a write. Taking a skip that doesn't move the tag
    /// is not, except with a period: it would later move the tag in another one.
    pub fn is_worth_writing_over(&self, other: &Self) -> bool {
        (self.definition.settings.has("period") && self.skipped != other.skipped)
            || (&self.definition, &self.stage, self.marked, self.reached)
                != (&other.definition, &other.stage, other.marked, other.reached)
    }
}
