//! The changes that can be asked for: creating, altering, advancing and dropping a tag.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::asker::Asker;
use super::change::{Edit, Editor};
use super::creation::{Cause, Start, default_definition, new_definition};
use super::limits::issued_above_max;
use super::lookup::open_tag;
use super::survey::{Survey, ask_all_stores};
use crate::engine::catalog::{Catalog, Routes};
use crate::engine::definition::{ChangeContext, Definition, GivenSettings};
use crate::engine::error::Error;
use crate::engine::stripe::Stripe;

/// Creates a tag, unless it exists with these very settings.
pub async fn create(
    editor: &Editor,
    name: &str,
    given: &GivenSettings,
    asker: Asker,
) -> Result<(), Error> {
    // Only an admin's own word counts as a start; one that is declared, or written into a
    // program, may be from before a loss.
    let start = Start {
        floor: 0,
        is_by_admin: asker == Asker::Admin && given.has("start"),
        cause: Cause::Command,
    };
    let given = &editor.catalog.declaration(name).unwrap_or_default().with(given);
    let edit = |survey: &Survey, at: ChangeContext<'_>| {
        let Some(existing) = survey.live() else {
            return asker.past_lost_change(survey, new_definition(survey, given, start, at)?, at);
        };
        // A fixed setting that differs has the more telling refusal.
        existing.altered(given, at)?;
        let fresh = Definition::create(&existing.with_first_key(given), None, 0, at);
        if !fresh.is_ok_and(|fresh| fresh.same_settings(existing, at.shared)) {
            return Err(Error::Exists);
        }
        Ok(Edit::Nothing)
    };
    editor.change(name, edit).await.map(drop)
}

/// Changes some of a tag's settings. Declared ones can't be changed so.
pub async fn alter(
    editor: &Editor,
    name: &str,
    changes: &GivenSettings,
    asker: Asker,
) -> Result<(), Error> {
    let catalog = &*editor.catalog;
    open_tag(editor, name).await?;
    let edit = |survey: &Survey, at: ChangeContext<'_>| {
        let old = survey.existing()?;
        let new = old.altered(changes, at)?;
        let before = old.resolve(at.shared)?.list();
        let after = new.resolve(at.shared)?.list();
        let changed = |name: &&str| after.iter().any(|new| new.0 == *name && !before.contains(new));
        if let Some(setting) = catalog.declaration(name).unwrap_or_default().names().find(changed) {
            return Err(Error::DeclaredSetting { setting: setting.into() });
        }
        if let Some(highest) = issued_above_max(catalog, name, survey, &new) {
            return Err(Error::IssuedAboveMax { highest });
        }
        asker.past_lost_change(survey, Edit::Write(new), at)
    };
    editor.change(name, edit).await.map(drop)
}

/// Makes all later IDs higher than `id`. An admin's `id` also ends a doubt that has no roll call, and lifts
/// a halt if it is high enough.
pub async fn advance(editor: &Editor, name: &str, id: u64, asker: Asker) -> Result<(), Error> {
    open_tag(editor, name).await?;
    let edit = match asker {
        Asker::Admin => Edit::Advance,
        Asker::Program => Edit::Raise,
    };
    editor.change(name, |survey, at| survey.existing()?.advanced(id, at).map(edit)).await.map(drop)
}

/// Drops a tag, unless it is declared.
pub async fn drop_tag(editor: &Editor, name: &str) -> Result<(), Error> {
    if editor.catalog.is_declared(name) {
        return Err(Error::Declared);
    }
    open_tag(editor, name).await?;
    let edit = |survey: &Survey, _: ChangeContext<'_>| {
        Ok(Edit::Write(Definition { dropped: true, ..survey.existing()?.clone() }))
    };
    editor.change(name, edit).await.map(drop)
}

/// Creates the tag or raises it, so that its next ID is above `value`. It lifts no halt and spares no
/// skip, because counter libraries ask for this when they start, with nobody there to judge.
pub async fn set(editor: &Editor, name: &str, value: u64) -> Result<(), Error> {
    let catalog = &*editor.catalog;
    let edit = |survey: &Survey, at: ChangeContext<'_>| {
        let edit = raise(catalog, name, survey, value, at)?;
        if survey.live().is_none() {
            survey.check_no_doubt(&catalog.routes)?;
        }
        Ok(edit)
    };
    editor.change(name, edit).await.map(drop)
}

/// Like [`set`], and it also creates a tag in doubt, so that an operator can put a forgotten one back.
pub async fn import(editor: &Editor, name: &str, value: u64) -> Result<(), Error> {
    editor
        .change(name, |survey, at| raise(&editor.catalog, name, survey, value, at))
        .await
        .map(drop)
}

/// The edit that takes a tag past `value`, and creates it if need be.
fn raise(
    catalog: &Catalog,
    name: &str,
    survey: &Survey,
    value: u64,
    at: ChangeContext<'_>,
) -> Result<Edit, Error> {
    if let Some(existing) = survey.live() {
        return existing.advanced(value, at).map(Edit::Raise);
    }
    match catalog.declaration(name) {
        None if survey.is_member => Err(Error::Rerouted),
        declared => new_definition(survey, &declared.unwrap_or_default(), Start::above(value), at),
    }
}

/// One below the first ID that a tag's stores show as free, even if they are in doubt.
pub async fn last_stored(catalog: &Catalog, name: &str) -> Result<i64, Error> {
    let survey = ask_all_stores(catalog, name).await?;
    Ok(survey.existing()?.floor.max(survey.segment_mark().unwrap_or(0)) as i64 - 1)
}

/// Makes the next ID higher than `value`, if the name is unknown or its tag is blank. Returns whether it
/// did.
pub async fn set_if_new(editor: &Editor, name: &str, value: u64) -> Result<bool, Error> {
    let routes = &editor.catalog.routes;
    editor.change(name, |survey, at| seed(survey, routes, value, at)).await
}

/// Like [`set_if_new`] with `last`, and the tag then counts as used. Returns whether it did, and whether
/// the tag could also have issued all IDs from `first` on. After a skip or on a stripe, it could not.
pub async fn start(editor: &Editor, name: &str, first: u64, last: u64) -> Result<bool, Error> {
    let routes = &editor.catalog.routes;
    let owns_ids = AtomicBool::new(false);
    let edit = |survey: &Survey, at: ChangeContext<'_>| {
        let is_whole = survey.routed_headers().all(|header| header.stripe == Stripe::WHOLE);
        // The floor doesn't show a loss that the tag takes only once it is stored.
        let owes_skip = survey.routed_headers().any(|header| header.losses.awaits_skip_for(name));
        if let Edit::Write(lowest) | Edit::Raise(lowest) = seed(survey, routes, first - 1, at)? {
            owns_ids.store(is_whole && !owes_skip && lowest.floor <= first, Relaxed);
        }
        let mut edit = seed(survey, routes, last, at)?;
        if let Edit::Write(new) | Edit::Raise(new) = &mut edit {
            new.unused = false;
        }
        Ok(edit)
    };
    let is_set = editor.change(name, edit).await?;
    Ok(is_set && owns_ids.into_inner())
}

/// The edit that gives a value to an unknown name or a blank tag.
fn seed(
    survey: &Survey,
    routes: &Routes,
    value: u64,
    at: ChangeContext<'_>,
) -> Result<Edit, Error> {
    if let Some(blank) = survey.live().filter(|it| it.blank) {
        return blank.advanced(value, at).map(Edit::Raise);
    }
    if survey.definition.is_some() || survey.segment_mark().is_some() {
        return Ok(Edit::Nothing);
    }
    if survey.is_member {
        return Err(Error::Rerouted);
    }
    default_definition(survey, routes, Start::above(value), at)
}
