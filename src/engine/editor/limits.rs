//! Judges a tag's new `workers` and `max` by what this node has and knows. There is no I/O here.

use super::survey::Survey;
use crate::engine::catalog::Catalog;
use crate::engine::definition::Definition;
use crate::engine::error::Error;
use crate::engine::generator::WithSettings;
use crate::engine::store::{Slot, Store};

/// Refuses a snowflake tag that would leave this node no worker number in any of its stores.
pub fn check_workers(catalog: &Catalog, name: &str, definition: &Definition) -> Result<(), Error> {
    let stores = catalog.routes.route(name).iter().map(|index| catalog.routes.store(index));
    definition.check_workers(catalog.node, stores.map(Store::stripe))
}

/// The highest ID that any node may have issued, if `new` lowers a segment tag's `max` below it.
pub fn issued_above_max(
    catalog: &Catalog,
    name: &str,
    survey: &Survey,
    new: &Definition,
) -> Option<u64> {
    let tag = catalog.tags.get(name.as_bytes())?;
    let max = new.resolve(false).ok()?.max_id();
    let state = tag.state();
    let WithSettings::Segment(generator, old) = tag.generator.with(&state.settings) else {
        return None;
    };
    // Any ID below a mark may have been issued, except this node's unissued run that ends at the
    // mark.
    let own = generator.unissued_tail();
    let issued_below = |mark: u64| match &own {
        Some(own) if own.end == mark => own.start,
        _ => mark,
    };
    let marks = survey.routed.iter().filter_map(|answer| answer.loaded.mark(Slot::Segment));
    let highest = marks.map(issued_below).max()?.checked_sub(1)?;
    if max < old.max && max < highest { Some(highest) } else { None }
}
