//! Works out the definition of a new tag, and above all where it starts: above every ID that a tag of
//! this name may have issued before, even if the stores have forgotten it. There is no I/O here.

use super::change::Edit;
use super::survey::{StoreAnswer, Survey};
use crate::engine::catalog::Routes;
use crate::engine::definition::{
    ChangeContext, Creation, Definition, GivenSettings, Stage, StoredTag, TagKind, Taker,
};
use crate::engine::error::{Error, Forgotten};
use crate::engine::store::Marks;
use crate::engine::stripe::Stripe;

/// Where a new tag is asked to begin.
#[derive(Clone, Copy, Default)]
pub struct Start {
    pub floor: u64,
    /// An admin has named it, and so answers for anything that the store has forgotten.
    pub is_by_admin: bool,
    pub cause: Cause,
}

impl Start {
    /// For a command that gives a counter a value. Programs send those whenever they find no counter, so
    /// the value is no admin's word, whoever has logged in.
    pub fn above(value: u64) -> Self {
        Self { floor: value + 1, is_by_admin: false, cause: Cause::Command }
    }
}

/// Why a tag is made.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Cause {
    /// A draw follows at once, so the tag counts as used.
    #[default]
    FirstUse,
    Declaration,
    /// Only such a tag can be purged, while it is unused.
    Command,
}

/// The edit that creates a tag for a client that names no settings.
///
/// A store in doubt may have forgotten the name, with other settings. A plain tag would take their place
/// for good, and nothing says yet where it begins.
pub fn default_definition(
    survey: &Survey,
    routes: &Routes,
    start: Start,
    at: ChangeContext<'_>,
) -> Result<Edit, Error> {
    survey.check_no_doubt(routes)?;
    new_definition(survey, &GivenSettings::default(), start, at)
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
    let start = Start {
        is_by_admin: start.is_by_admin && (settings.calendar.is_none() || new.floor > 1),
        ..start
    };
    let is_orphaned = |stored: &&StoredTag| matches!(stored.stage(), Stage::Orphaned(_));
    let orphans: Vec<_> =
        survey.answers().map(|answer| &answer.stored).filter(is_orphaned).collect();
    // Its members would be taken for new tags.
    if !settings.is_family && orphans.iter().any(|orphan| orphan.definition.settings.is_family()) {
        return Err(Error::FixedSetting { setting: "kind", value: "family".into() });
    }
    let is_orphan = !orphans.is_empty();
    if is_orphan && !start.is_by_admin {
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
        let skipped_to = survey.answers().map(|answer| answer.loaded.header().losses.latest_ms());
        let from_ms = skipped_to.fold(at.now_ms, u64::max);
        new.floor = new.floor.max(settings.floor_past_windows(from_ms, &Marks::new()));
    }
    // An orphan was used in the store that is lost.
    new.unused = start.cause == Cause::Command && !is_orphan;
    let is_counter = settings.kind() == TagKind::Segment;
    let has_value = floor > 0 || given.has("start");
    new.blank = is_counter && !has_value && start.cause != Cause::FirstUse;
    // The stores' skips add up, so that one more in any of them moves the floor.
    if !start.is_by_admin {
        for StoreAnswer { loaded, .. } in survey.bystanders() {
            let taker = Taker::of(loaded, &settings);
            new.floor = taker.first_floor_beside(new.floor, &loaded.header().losses)?;
        }
    }
    for StoreAnswer { index, loaded, .. } in survey.homes() {
        let losses = &loaded.header().losses;
        let is_routed = survey.routed.iter().any(|answer| answer.index == *index);
        let creation = if start.is_by_admin {
            Creation::ByAdmin
        } else if is_routed && losses.awaits_skip_for(&loaded.tag) {
            Creation::InDoubt
        } else {
            Creation::Ordinary
        };
        let taker = Taker::of(loaded, &settings).forgotten(loaded.shared);
        new.floor = taker.first_floor(new.floor, losses, creation)?;
    }
    Ok(if start.is_by_admin { Edit::WriteByAdmin(new) } else { Edit::Write(new) })
}
