//! Lists a family's members, which only its store knows.

use crate::engine::catalog::{Catalog, store_error};
use crate::engine::definition::StoredTag;
use crate::engine::error::Error;
use crate::engine::tag::Tag;

/// The whole names of up to `most` members, in order, from the name `from` on. A family in doubt is
/// refused, since code would take a member that it has forgotten for a new one.
pub async fn list_members(
    catalog: &Catalog,
    family: &Tag,
    from: &str,
    most: usize,
) -> Result<Vec<String>, Error> {
    family.state().check_open()?;
    let name = &*family.name;
    let store = catalog.routes.first_store(name);
    let failed = |error| store_error(store, &error);
    if store.with_header(|header| header.losses.can_leave_doubt()) {
        let loaded = store.load(name).await.map_err(failed)?;
        StoredTag::of(&loaded.record)?.check_doubt(&loaded, store.name())?;
    }
    let page = store.members(name, from.strip_prefix(name).unwrap_or_default(), most).await;
    let page = page.map_err(failed)?;
    Ok(page.into_iter().map(|(member, _)| [name, &member].concat()).collect())
}
