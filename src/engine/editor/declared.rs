//! Checks the declared tags against what the stores hold, and writes their settings there.

use tracing::{error, warn};

use super::asker::Asker;
use super::change::{Edit, Editor};
use super::creation::{Cause, Start, new_definition};
use super::limits::{check_workers, issued_above_max};
use super::survey::Survey;
use crate::engine::catalog::{Catalog, DeclaredTags};
use crate::engine::definition::{ChangeContext, Definition, GivenSettings, TokenKeys};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::journal::Author;
use crate::engine::store;
use crate::engine::stripe::Stripe;

/// Why a node can't start, or can't take new declarations.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the store at {location} is refused: {cause}")]
    Store { location: String, cause: store::Error },
    #[error("tag '{name}': {cause}")]
    Tag { name: String, cause: Error },
}

impl StartError {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Store { cause: store::Error::Down(_), .. } => ErrorKind::Unavailable,
            Self::Store { .. } => ErrorKind::Unsafe,
            Self::Tag { cause, .. } => cause.kind(),
        }
    }
}

/// Refuses declared tags and keys that conflict with what is known of the stores.
pub fn check_declared(catalog: &Catalog, declared: &DeclaredTags) -> Result<(), StartError> {
    for (name, declaration) in &declared.tags {
        check_declaration(catalog, name, declaration, &declared.keys)
            .map_err(|cause| StartError::Tag { name: name.clone(), cause })?;
    }
    for tag in catalog.tags.live() {
        let state = tag.state();
        if state.settings.token.is_none() {
            continue;
        }
        match state.definition().keys(&declared.keys) {
            Err(changed) if changed.kind() == ErrorKind::Unsafe => {
                return Err(StartError::Tag { name: tag.name.to_string(), cause: changed });
            }
            Err(missing) => {
                warn!(tag = &*tag.name, "the tag gives IDs but no tokens: {}", missing)
            }
            Ok(_) => {}
        }
    }
    Ok(())
}

fn check_declaration(
    catalog: &Catalog,
    name: &str,
    declaration: &GivenSettings,
    keys: &TokenKeys,
) -> Result<(), Error> {
    let at = catalog.change_context(name, keys);
    let known = catalog.tags.get(name.as_bytes()).map(|tag| tag.state().definition());
    let new = match &known {
        // `write_declared` logs a `max` that is too low and ignores it, so it is ignored here too.
        Some(old) if !old.dropped && old.floor_above_max(declaration).is_some() => {
            old.altered(&declaration.without_max(), at)?
        }
        Some(old) if !old.dropped => old.altered(declaration, at)?,
        dropped => Definition::draft(declaration, dropped.as_ref(), 0, at)?,
    };
    check_workers(catalog, name, &new)?;
    new.check_stripe(catalog.routes.first_store(name).stripe().unwrap_or(Stripe::WHOLE))
}

/// Writes one tag's declared settings to its stores, and lets it serve.
pub async fn write_declared(editor: &Editor, name: &str) -> Result<(), Error> {
    let catalog = &*editor.catalog;
    if let Some(declaration) = &catalog.declaration(name) {
        let edit = |survey: &Survey, at: ChangeContext<'_>| {
            let edit = edit_to_declared(catalog, name, declaration, survey, at)?;
            Asker::Program.past_lost_change(survey, edit, at)
        };
        Author::named(catalog.declared.load().origin).does(editor.change(name, edit)).await?;
    }
    catalog.note_written(name)
}

fn edit_to_declared(
    catalog: &Catalog,
    name: &str,
    declaration: &GivenSettings,
    survey: &Survey,
    at: ChangeContext<'_>,
) -> Result<Edit, Error> {
    let Some(old) = survey.live() else {
        // `NotBegun`, and not `EpochTooLate`: draws get this error, and they gave no bad setting.
        Definition::draft(declaration, survey.definition.as_ref(), 0, at)?
            .check_lifetime(at.now_ms, Error::NotBegun)?;
        let start = Start { cause: Cause::Declaration, ..Start::default() };
        return new_definition(survey, declaration, start, at);
    };
    let asked = Definition { settings: old.settings.with(declaration), ..old.clone() };
    let too_low =
        issued_above_max(catalog, name, survey, &asked).or(old.floor_above_max(declaration));
    let new = match too_low {
        None => old.altered(declaration, at)?,
        // A stale declaration with a low `max` must not exhaust the tag on every node.
        Some(highest) => {
            error!(
                tag = name,
                "{}'s max is ignored: IDs up to {highest} may have been issued",
                catalog.declared.load().origin
            );
            old.altered(&declaration.without_max(), at)?
        }
    };
    Ok(if new == *old { Edit::Nothing } else { Edit::Write(new) })
}
