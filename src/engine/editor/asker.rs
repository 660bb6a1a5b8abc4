//! Who asks for a change, and what follows from that. There is no I/O here.

use super::change::Edit;
use super::survey::{StoreAnswer, Survey};
use crate::engine::definition::{ChangeContext, Taker};
use crate::engine::error::Error;
use crate::engine::store::Slot;

/// Who asks for a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asker {
    /// A person, who answers for anything that the store has forgotten.
    Admin,
    /// A program or a config file. It asks again at each start, and so also after a store has lost
    /// the change, and with it the record of the IDs that were issued under it.
    Program,
}

impl Asker {
    /// Makes an edit safe to repeat: a program's has its floor raised by the store's skips.
    pub fn past_lost_change(
        self,
        survey: &Survey,
        mut edit: Edit,
        at: ChangeContext<'_>,
    ) -> Result<Edit, Error> {
        if let (Self::Program, Some(old), Edit::Write(new)) = (self, &survey.definition, &mut edit)
        {
            let start =
                |answer: &StoreAnswer| answer.stored.position(answer.loaded.mark(Slot::Segment));
            let position = survey.routed.iter().map(start).fold(old.floor, u64::max);
            let (before, after) = (old.resolve(at.shared)?, new.resolve(at.shared)?);
            let add_skips = |floor: u64, answer: &StoreAnswer| {
                let taker = Taker::of(&answer.loaded, &after);
                floor.max(taker.floor_after_change(
                    &before,
                    position,
                    floor,
                    answer.loaded.header(),
                ))
            };
            // A family's members move on from where the losses that it has yet to take leave them.
            for corrected in survey.routed.iter().flat_map(|answer| &answer.corrected) {
                new.shift = new.shift.max(corrected.definition.shift);
            }
            new.skip_to(survey.routed.iter().fold(0, add_skips), &after);
        }
        Ok(edit)
    }
}
