//! Forgets a dropped tag from which nobody ever reserved, so that its name can start afresh.
//!
//! That no ID is known proves nothing. The proof is the definition's `unused` flag. Only creation sets that,
//! and a skip, a migration or a node that is about to reserve clears it. A purge then takes three steps,
//! each a swap that loses if the tag has changed since it was judged:
//!
//! 1. Lower the mark that the tag's floor had raised. The floor still holds if the purge stops here.
//! 2. Replace the definition by a record that only counts the purge, so that other nodes see it.
//! 3. Do the same to the name's claims in the other stores.

use super::change::journaled;
use super::difference::difference;
use super::survey::{StoreAnswer, Survey, ask_all_stores};
use crate::engine::catalog::{Catalog, busy, store_error};
use crate::engine::definition::{PURGED_MARK, Stage, StageEvent};
use crate::engine::error::{Error, Unpurgeable};
use crate::engine::journal::PendingLine;
use crate::engine::records::{Attempt, define, retry};
use crate::engine::store::Slot;

/// Purges a tag. If that was done before, or was cut short, it is done again.
pub async fn purge(catalog: &Catalog, name: &str) -> Result<(), Error> {
    if catalog.is_declared(name) {
        return Err(Error::Declared);
    }
    retry(|| try_purge(catalog, name), || Err(busy(catalog.routes.first_store(name)))).await
}

async fn try_purge(catalog: &Catalog, name: &str) -> Result<Attempt, Error> {
    let survey = ask_all_stores(catalog, name).await?;
    check(catalog, name, &survey).await?;
    if lower_marks(catalog, &survey).await?.is_again() {
        return Ok(Attempt::Again);
    }
    forget(catalog, name, &survey).await
}

/// Refuses the purge unless every store shows that the tag is dropped and unused.
async fn check(catalog: &Catalog, name: &str, survey: &Survey) -> Result<(), Error> {
    let refuse = |cause| Err(Error::CannotPurge(cause));
    survey.check_all_answered()?;
    let is_purged = |answer: &StoreAnswer| *answer.stored.stage() == Stage::Purged;
    match &survey.definition {
        None if survey.is_member => return refuse(Unpurgeable::Member),
        None if survey.segment_mark().is_some() => return refuse(Unpurgeable::Used),
        None if !survey.routed.iter().any(is_purged) => return Err(Error::NoSuchTag),
        Some(tag) if !tag.dropped => return refuse(Unpurgeable::Live),
        _ => {}
    }
    if !survey.has_all_stripes() {
        return refuse(Unpurgeable::StripesMissing);
    }
    for answer in survey.routed.iter().filter(|answer| !is_purged(answer)) {
        let store = catalog.routes.store(answer.index);
        let mut stored = answer.corrected.clone()?;
        stored.catch_up(&answer.loaded)?;
        if !stored.definition.unused
            || !stored.explains_marks(&answer.loaded)
            || *stored.stage() != Stage::Dropped
        {
            return refuse(Unpurgeable::Used);
        }
        if stored.definition.settings.is_family() {
            let members =
                store.members(name, "", 1).await.map_err(|error| store_error(store, &error))?;
            if !members.is_empty() {
                return refuse(Unpurgeable::Used);
            }
        }
        if *answer.stored.stage() == Stage::Live {
            // The drop has not reached this stripe, so a node could use the tag there at any moment.
            return refuse(Unpurgeable::Live);
        }
    }
    Ok(())
}

async fn lower_marks(catalog: &Catalog, survey: &Survey) -> Result<Attempt, Error> {
    for StoreAnswer { index, loaded, .. } in &survey.routed {
        let store = catalog.routes.store(*index);
        if loaded.mark(Slot::Segment).is_some_and(|mark| mark > PURGED_MARK) {
            let lowered = store.move_mark(loaded, Slot::Segment, PURGED_MARK).await;
            if !lowered.map_err(|error| store_error(store, &error))? {
                return Ok(Attempt::Again);
            }
        }
    }
    Ok(Attempt::Done(()))
}

/// Writes the record of the purge, to the tag's own stores first.
///
/// It is written even if it is there already. That fails the swap of a node that is about to create
/// the tag, and whose new claims this would otherwise remove.
async fn forget(catalog: &Catalog, name: &str, survey: &Survey) -> Result<Attempt, Error> {
    let ours = catalog.routes.ids(catalog.routes.route(name));
    let is_our_claim = |answer: &&StoreAnswer| match answer.stored.stage() {
        Stage::Claimed(by) => by.iter().all(|store| ours.contains(store)),
        _ => false,
    };
    let purges = survey.definition.as_ref().map_or(0, |tag| tag.purges.saturating_add(1));
    let declared = catalog.declared.load_full();
    let answers = survey.routed.iter().chain(survey.others.iter().filter(is_our_claim));
    for (number, answer) in answers.enumerate() {
        let asked = catalog.next_read_number();
        let mut stored = answer.stored.clone();
        stored.try_apply(StageEvent::Purge, catalog.routes.store(answer.index).name())?;
        stored.definition.purges = purges.max(survey.purges());
        let line = || difference(name, survey, None, catalog.change_context(name, &declared.keys));
        // The first store decides, so only its write is journaled.
        let entry = PendingLine::begin(|| if number == 0 { line() } else { None });
        let written = define(catalog, answer.index, &answer.loaded, &stored).await;
        if journaled(entry, written)?.is_again() {
            return Ok(Attempt::Again);
        }
        catalog.learn(name, answer.index, asked, &stored)?;
    }
    Ok(Attempt::Done(()))
}
