//! Finds a tag that this node may not know yet, by asking the stores, and creates it at first use.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::change::{Edit, change};
use super::creation::{Start, new_definition};
use super::declared::write_declared;
use super::known::Catalog;
use super::survey::Survey;
use crate::common::pattern::any_matches;
use crate::engine::definition::{ChangeContext, GivenSettings};
use crate::engine::error::Error;
use crate::engine::tag::Tag;

/// How long a request waits for the store before it is told to try again.
pub const STORE_WAIT: Duration = Duration::from_secs(1);

/// Finds a tag, in the stores if this node doesn't know it yet. It may be a dropped one.
pub async fn find(catalog: &Catalog, name: &str) -> Result<Option<Arc<Tag>>, Error> {
    look_up(catalog, name, false).await
}

/// Finds a tag that must exist.
pub async fn open(catalog: &Catalog, name: &str) -> Result<Arc<Tag>, Error> {
    find(catalog, name)
        .await?
        .ok_or(Error::NoSuchTag)
        .and_then(|tag| if tag.is_dropped() { Err(Error::Dropped) } else { Ok(tag) })
}

/// Finds a tag, and creates it if `auto_create` allows. It may be a dropped one.
pub async fn open_or_create(catalog: &Catalog, name: &str) -> Result<Arc<Tag>, Error> {
    let create = match &catalog.declared.load().auto_create {
        Some(patterns) => any_matches(patterns, name),
        None => !catalog.routes.is_shared(catalog.routes.route(name)),
    };
    look_up(catalog, name, create).await?.ok_or(Error::NoSuchTag)
}

async fn look_up(catalog: &Catalog, name: &str, create: bool) -> Result<Option<Arc<Tag>>, Error> {
    if let Some(tag) = catalog.tags.get(name.as_bytes()).filter(|tag| !tag.state().unwritten) {
        return Ok(Some(tag));
    }
    let unwritten = catalog.is_unwritten(name);
    // A mark without a definition is a row that Leaf or a person made, and is served as it is.
    let edit = |survey: &Survey, at: ChangeContext<'_>| match survey.definition {
        None if create || survey.has_row() => {
            new_definition(survey, &GivenSettings::default(), Start::default(), at)
        }
        _ => Ok(Edit::Nothing),
    };
    let ask = async {
        if unwritten {
            write_declared(catalog, name).await
        } else {
            change(catalog, name, edit).await.map(drop)
        }
    };
    timeout(STORE_WAIT, ask).await.map_err(|_| Error::StoreSlow)??;
    Ok(catalog.tags.get(name.as_bytes()))
}
