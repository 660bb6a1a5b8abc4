//! Finds a tag or a member that this node may not know yet, by asking the stores, and creates a tag
//! at first use.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::change::{Edit, Editor};
use super::creation::{Start, default_definition, new_definition};
use super::declared::write_declared;
use super::survey::{Survey, family_of_member};
use crate::common::pattern::any_matches;
use crate::engine::catalog::{Catalog, STORE_WAIT};
use crate::engine::definition::{ChangeContext, GivenSettings};
use crate::engine::directory::Source;
use crate::engine::error::Error;
use crate::engine::records::learn_new_families;
use crate::engine::tag::{StoreSet, Tag};

/// Finds a tag or a member, in the stores if this node has no tag of that name. It may be a dropped
/// tag, or under a dropped family.
pub async fn find(editor: &Editor, name: &str) -> Result<Option<Source>, Error> {
    look_up(editor, name, false).await
}

/// Finds a tag or a member that must exist. A member need not have been used.
pub async fn open(editor: &Editor, name: &str) -> Result<Source, Error> {
    let source = find(editor, name).await?.ok_or(Error::NoSuchTag)?;
    if source.tag.is_dropped() { Err(source.explain(Error::Dropped)) } else { Ok(source) }
}

/// Like [`open`], and it refuses a member.
pub async fn open_tag(editor: &Editor, name: &str) -> Result<Arc<Tag>, Error> {
    match open(editor, name).await? {
        Source { tag, member: None } => Ok(tag),
        Source { tag, .. } => Err(Error::IsMember { family: tag.name.to_string() }),
    }
}

/// Like [`find`], and it creates a tag if `auto_create` allows.
pub async fn open_or_create(editor: &Editor, name: &str) -> Result<Source, Error> {
    look_up(editor, name, may_create(&editor.catalog, name)).await?.ok_or(Error::NoSuchTag)
}

/// Whether `auto_create` lets first use create a tag of this name.
pub fn may_create(catalog: &Catalog, name: &str) -> bool {
    match &catalog.declared.load().auto_create {
        Some(patterns) => any_matches(patterns, name),
        None => !catalog.routes.is_shared(catalog.routes.route(name)),
    }
}

async fn look_up(editor: &Editor, name: &str, create: bool) -> Result<Option<Source>, Error> {
    let catalog = &*editor.catalog;
    if let Some(tag) = written(catalog, name) {
        return Ok(Some(tag.into()));
    }
    timeout(STORE_WAIT, ask_for_source(editor, name, create)).await.map_err(|_| Error::StoreSlow)?
}

/// Asks the stores for a tag of this name, and then for a family that it is a member of.
async fn ask_for_source(
    editor: &Editor,
    name: &str,
    create: bool,
) -> Result<Option<Source>, Error> {
    let catalog = &*editor.catalog;
    let (tag, records) = ask_for_tag(editor, name, create).await?;
    if let Some(tag) = tag {
        return Ok(Some(tag.into()));
    }
    if catalog.tags.family_of(name).is_none() {
        learn_new_families(catalog).await;
    }
    let Some(family) = family_of_member(catalog, name, records) else { return Ok(None) };
    let tag = open_family(editor, &family).await.map_err(|error| error.in_family(&family))?;
    if !tag.state().settings.is_family {
        return Err(Error::Rerouted);
    }
    Ok(Some(Source { tag, member: Some(name.into()) }))
}

async fn open_family(editor: &Editor, family: &str) -> Result<Arc<Tag>, Error> {
    if let Some(tag) = written(&editor.catalog, family) {
        return Ok(tag);
    }
    let (tag, _) = ask_for_tag(editor, family, false).await?;
    tag.ok_or(Error::NoSuchTag)
}

/// The tag in memory, unless its declared settings have yet to be written.
fn written(catalog: &Catalog, name: &str) -> Option<Arc<Tag>> {
    catalog.tags.get(name.as_bytes()).filter(|tag| !tag.state().unwritten)
}

/// Asks the stores for a tag. Returns it if there is one, and the stores with any record of its name.
async fn ask_for_tag(
    editor: &Editor,
    name: &str,
    create: bool,
) -> Result<(Option<Arc<Tag>>, StoreSet), Error> {
    let catalog = &*editor.catalog;
    let records = Mutex::new(StoreSet::default());
    let edit = |survey: &Survey, at: ChangeContext<'_>| {
        *records.lock() = survey.stores_with_record();
        if survey.definition.is_some() || survey.is_member {
            Ok(Edit::Nothing)
        } else if survey.has_row() {
            // A mark without a definition is a row that Leaf or a person made, and is served as it is.
            new_definition(survey, &GivenSettings::default(), Start::default(), at)
        } else if create {
            default_definition(survey, &catalog.routes, Start::default(), at)
        } else {
            Ok(Edit::Nothing)
        }
    };
    if catalog.is_unwritten(name) {
        write_declared(editor, name).await?;
    } else {
        editor.change(name, edit).await?;
    }
    Ok((catalog.tags.get(name.as_bytes()), records.into_inner()))
}
