//! What a batch tells the journal and the reports about its members. No ID depends on it.

use smol_str::format_smolstr;

use super::batch::{Batch, BatchCounter};
use super::counter::{CounterStep, Plan};
use crate::engine::journal::Line;
use crate::engine::store::{self, Found};

/// Tells each family of the batch where its members now stand.
pub fn note_furthest(batch: &Batch, plans: &[Plan], outcomes: &[store::Result<Option<Found>>]) {
    let mut results = plans.iter().zip(outcomes);
    for counters in batch.counters.chunk_by(|a, b| a.tag == b.tag) {
        let tag = &batch.tags[counters[0].tag].tag;
        tag.supply.lock().update(|pending| {
            for (counter, (plan, outcome)) in counters.iter().zip(&mut results) {
                if let Ok(Some(found)) = outcome
                    && let Some(member) = batch.member(counter)
                    && let Some(mark) = members_new_mark(plan, *found)
                {
                    pending.furthest.note(member, mark);
                }
            }
        });
    }
}

/// Where a member stands after its plan, which has `found` this. `None` if it still has no mark.
pub fn members_new_mark(plan: &Plan, found: Found) -> Option<u64> {
    match found {
        Found::Mark(old) => Some(plan.rise.of(old).unwrap_or(old)),
        Found::NoMark => plan.rise.of(0),
        Found::OwnRecord => None,
    }
}

/// The journal's line, if the step raises a member. `found` is the mark before it, if the store has answered.
pub fn journal_line(
    batch: &Batch,
    counter: &BatchCounter,
    plan: Plan,
    step: &CounterStep,
    found: Option<Option<u64>>,
) -> Option<Line> {
    let tag = &batch.tags[counter.tag];
    let old = found.flatten().unwrap_or(0).max(tag.reading().state.floor());
    let new = step.raises_to(found.flatten()).filter(|new| *new > old)?;
    let floor = |id: u64| vec![("floor", id.to_string())];
    Some(Line {
        tag: format_smolstr!("{}{}", tag.tag.name, batch.member(counter)?),
        change: "advance",
        old: found.map(|_| floor(old)).unwrap_or_default(),
        new: floor(new),
        next_id: Some(new.max(plan.terms.floor)),
        author: batch.pipelines[step.origin.pipeline].author.clone()?,
    })
}
