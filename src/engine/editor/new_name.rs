//! Finds every reason that families give to refuse a new name, before any store is written.

use super::survey::{StoreAnswer, Survey, ask_all_stores};
use crate::engine::catalog::{Catalog, store_error};
use crate::engine::definition::{Definition, Stage};
use crate::engine::error::{Error, Forgotten};
use crate::engine::records::{check_takeover, families_above};

/// Refuses a new name that would take over members. A new family also needs its store to have a
/// table for the members. `is_by_admin` says that an admin has named where the new tag starts.
pub async fn check_members(
    catalog: &Catalog,
    name: &str,
    survey: &Survey,
    new: &Definition,
    is_by_admin: bool,
) -> Result<(), Error> {
    new.settings.check_for_name(name)?;
    let is_family = new.settings.is_family();
    for StoreAnswer { index, .. } in survey.answers() {
        let store = catalog.routes.store(*index);
        let failed = |error| store_error(store, &error);
        if is_family && catalog.routes.route(name).contains(*index) {
            store.members(name, "", 1).await.map_err(failed)?;
        }
        check_takeover(store, &families_above(catalog, *index, name), name, is_family).await?;
    }
    let Some(family) = catalog.tags.family_of(name) else { return Ok(()) };
    let has_moved =
        has_moved_its_members(catalog, &family).await.map_err(|e| e.in_family(&family))?;
    // A row of Leaf's has a mark of its own to go on from.
    if has_moved && !is_by_admin && survey.segment_mark().is_none() {
        return Err(Error::MayBeForgotten(Forgotten::Member));
    }
    Ok(())
}

/// Whether a skip or an advance has moved the family, or has yet to, as when its store may have
/// forgotten members. It fails if the family's members are out of sight, or halted.
async fn has_moved_its_members(catalog: &Catalog, family: &str) -> Result<bool, Error> {
    let survey = ask_all_stores(catalog, family).await?;
    let Some(answer) = survey.routed.first() else {
        return Err(survey.unreachable.unwrap_or(Error::JustChanged));
    };
    let stored = answer.corrected.clone()?;
    match stored.stage() {
        Stage::Live | Stage::Dropped => Ok(survey.is_in_doubt()
            || stored.definition.floor > stored.definition.resolve(false)?.start),
        // It is only declared so far, and so has no members.
        Stage::Absent if survey.stores_with_record().is_empty() => Ok(false),
        Stage::Absent => Err(Error::NoSuchTag),
        stage => Err(stage.error(catalog.routes.store(answer.index).name())),
    }
}
