//! Lists a family's members, which only its store knows.

use crate::engine::catalog::{Catalog, store_error};
use crate::engine::error::Error;
use crate::engine::tag::Tag;

/// The whole names of up to `most` members, in order, from the name `from` on.
pub async fn list_members(
    catalog: &Catalog,
    family: &Tag,
    from: &str,
    most: usize,
) -> Result<Vec<String>, Error> {
    family.state().check_open()?;
    let name = &*family.name;
    let store = catalog.routes.first_store(name);
    let page = store.members(name, from.strip_prefix(name).unwrap_or_default(), most).await;
    let page = page.map_err(|error| store_error(store, &error))?;
    Ok(page.into_iter().map(|(member, _)| [name, &member].concat()).collect())
}
