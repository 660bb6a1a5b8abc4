//! Tells from memory whether a tag is in doubt, so that a report follows a new loss or skip at once.
//!
//! Doubt is not stored. It follows from the store's losses and the tag, so a skip ends it on every node
//! without a write to the tag.

use crate::engine::catalog::Catalog;
use crate::engine::definition::Taker;
use crate::engine::error::Error;
use crate::engine::store::{Header, Marks};
use crate::engine::tag::{Tag, TagState};

/// The refusal that a reservation would meet in a store of the tag's route, if it is in doubt there. A roll
/// call that has just begun doesn't count, since it needs nobody.
pub fn doubt_of(catalog: &Catalog, tag: &Tag, state: &TagState) -> Option<Error> {
    tag.route().iter().find_map(|index| {
        let store = catalog.routes.store(index);
        if !store.with_header(|header| header.losses.can_leave_doubt()) {
            return None;
        }
        let history = tag.supply.lock().history(index);
        let doubt = store.with_header(|header: &Header| {
            let taker = Taker {
                name: &tag.name,
                settings: &state.settings,
                marks: &Marks::new(),
                stripe: header.stripe,
                now_ms: store.now_ms(),
                lead_ms: 0,
            };
            let position = history.position.max(state.floor());
            let mut losses = header.losses.after(history.taken_ms);
            losses.try_fold(position, |position, loss| taker.take(position, loss)).err()
        })?;
        if doubt.is_transient {
            None
        } else {
            Some(Error::in_doubt(store.name(), &tag.name, doubt))
        }
    })
}
