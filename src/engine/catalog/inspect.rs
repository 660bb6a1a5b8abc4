//! Checks a tag in one store before anything is reserved there, and corrects what the store holds.

use super::correction::{check_segment, correction, drop_unsafe_reserve};
use super::errors::store_error;
use super::known::Catalog;
use super::members::define;
use super::rotate::finish_rotation;
use crate::engine::definition::{Stage, StoredTag};
use crate::engine::error::Error;
use crate::engine::store::LoadedTag;
use crate::engine::tag::Tag;

/// Reads the tag from one store, and refuses it unless it is safe to reserve there. Returns the
/// reading with its parsed definition, or `None` if the store needed a correction and must be read
/// again.
pub async fn inspect(
    catalog: &Catalog,
    tag: &Tag,
    index: usize,
) -> Result<Option<(LoadedTag, StoredTag)>, Error> {
    let reading = inspect_despite_doubt(catalog, tag, index).await?;
    if let Some((loaded, stored)) = &reading {
        stored.check_doubt(loaded, catalog.routes.store(index).name())?;
    }
    Ok(reading)
}

/// Like [`inspect`], for a caller that may only raise a mark, which is safe in doubt too.
pub async fn inspect_despite_doubt(
    catalog: &Catalog,
    tag: &Tag,
    index: usize,
) -> Result<Option<(LoadedTag, StoredTag)>, Error> {
    let store = catalog.routes.store(index);
    let failed = |error| store_error(store, &error);
    // Taken before the read, so that only a store that went backwards can be behind it.
    let (history, asked) = (*tag.supply.lock().history(index), catalog.next_reading());
    let loaded = store.load(&tag.name).await.map_err(failed)?;
    drop_unsafe_reserve(&catalog.routes, tag);
    let stored = StoredTag::of(&loaded.record)?;
    catalog.learn(&tag.name, index, asked, &stored)?;
    tag.supply.lock().history(index).note_position(&stored, &loaded);
    check_segment(&tag.state().settings, &loaded, store)?;
    let corrected = correction(tag, &stored, &loaded, history, store)?;
    if corrected.stage().halt() != stored.stage().halt() {
        tag.drop_reserve();
    }
    if corrected.is_worth_writing_over(&stored) {
        define(catalog, index, &loaded, &corrected).await?;
        return Ok(None);
    }
    if *stored.stage() != Stage::Live {
        return Err(stored.stage().error(store.name()));
    }
    if stored.definition.rotations.pending().is_some() {
        return finish_rotation(catalog, &tag.name).await.map(|()| None);
    }
    tag.state().check_open().map(|()| Some((loaded, corrected)))
}
