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
    /// A program, a script or a config file. It asks again at each run, and so also after a store has
    /// lost the change, and with it the record of the IDs that were issued under it.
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
        if self == Self::Admin {
            return Ok(edit);
        }
        let (Some(old), Edit::Write(new)) = (&survey.definition, &mut edit) else {
            return Ok(edit);
        };
        let before = old.resolve(at.shared)?;
        let after = new.resolve(at.shared)?;
        let mut position = old.floor;
        for StoreAnswer { loaded, stored, corrected, .. } in &survey.routed {
            position = position.max(stored.position(loaded.mark(Slot::Segment)));
            // A family's members move on from where the losses that it has yet to take leave them.
            if let Ok(corrected) = corrected {
                new.shift = new.shift.max(corrected.definition.shift);
            }
        }
        let mut floor = 0;
        for StoreAnswer { loaded, .. } in &survey.routed {
            let taker = Taker::of(loaded, &after);
            floor = floor.max(taker.floor_after_change(&before, position, floor, loaded.header()));
        }
        new.skip_to(floor, &after);
        Ok(edit)
    }
}
