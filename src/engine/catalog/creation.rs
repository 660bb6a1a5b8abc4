//! Works out the definition of a new tag, and above all where it starts: above every ID that a tag of
//! this name may have issued before, even if the stores have forgotten it. There is no I/O here.

use super::change::Edit;
use super::survey::Survey;
use crate::engine::definition::{
    ChangeContext, Definition, GivenSettings, Stage, TagKind, first_floor, first_floor_beside,
};
use crate::engine::error::{Error, Forgotten};
use crate::engine::store::{Header, Marks};
use crate::engine::stripe::Stripe;

/// Where a new tag is asked to begin.
#[derive(Clone, Copy, Default)]
pub struct Start {
    pub floor: u64,
    /// An admin has named it, and so answers for anything that the store has forgotten.
    pub vouched: bool,
    /// A command asks, and no draw follows from it. So the tag is unused at first.
    pub by_command: bool,
}

/// The edit that creates a tag, or makes a dropped one again.
pub fn new_definition(
    survey: &Survey,
    given: &GivenSettings,
    start: Start,
    at: ChangeContext<'_>,
) -> Result<Edit, Error> {
    let mark = survey.segment_mark();
    let floor = start.floor.max(mark.unwrap_or(0));
    let mut new = Definition::create(given, survey.definition.as_ref(), floor, at)?;
    if survey.definition.is_some() {
        return Ok(Edit::Write(new));
    }
    new.purges = survey.purges();
    let settings = new.resolve(at.shared)?;
    // With a period, a start of 1 says nothing of the dates that the tag has used.
    let start =
        Start { vouched: start.vouched && (settings.calendar.is_none() || new.floor > 1), ..start };
    let orphans = || {
        survey.answers().map(|it| &it.stored).filter(|it| matches!(it.stage(), Stage::Orphaned(_)))
    };
    // Its members would be taken for new tags.
    if !settings.is_family && orphans().any(|it| it.definition.settings.is_family()) {
        return Err(Error::FixedSetting { setting: "kind", value: "family".into() });
    }
    let is_orphan = orphans().next().is_some();
    if is_orphan && !start.vouched {
        return Err(Error::MayBeForgotten(Forgotten::StoreLost));
    }
    if mark.is_some() && !is_orphan {
        let striped = survey.routed_headers().any(|header| header.stripe != Stripe::WHOLE);
        if striped || settings.kind() != TagKind::Segment || settings.calendar.is_some() {
            return Err(Error::LeafRow);
        }
        return Ok(Edit::Write(new));
    }
    if is_orphan {
        // No start can name the windows that the lost store's nodes may still hold.
        let skipped_to =
            survey.answers().filter_map(|answer| answer.loaded.header().forgot_until_ms);
        let from_ms = skipped_to.fold(at.now_ms, u64::max);
        new.floor = new.floor.max(settings.floor_past_windows(from_ms, &Marks::new()));
    }
    // Nodes of format 1 would reserve without clearing `unused`. An orphan was used in the store
    // that is lost.
    let is_old = survey.routed_headers().any(Header::is_format_1);
    new.unused = start.by_command && !is_old && !is_orphan;
    // The stores' skips add up, so that one more in any of them moves the floor.
    for answer in survey.others.iter().filter(|_| !start.vouched) {
        new.floor = new.floor.max(first_floor_beside(&settings, new.floor, answer.loaded.header()));
    }
    for header in survey.homes() {
        new.floor = new.floor.max(first_floor(&settings, new.floor, start.vouched, header)?);
    }
    Ok(if start.vouched { Edit::WriteVouched(new) } else { Edit::Write(new) })
}
