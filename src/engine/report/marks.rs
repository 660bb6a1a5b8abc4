//! Reads one tag from its stores, for the reports. It reserves nothing and writes nothing.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use crate::engine::catalog::{Catalog, STORE_WAIT};
use crate::engine::definition::{StoredTag, TagKind};
use crate::engine::store::{LoadedTag, Slot};
use crate::engine::tag::Tag;

/// Reads the tag from the stores that answer within the usual wait, and keeps what they hold for later
/// reports. Returns the highest mark among them: of the segment, or of this `worker` number.
pub async fn read_marks(catalog: &Catalog, tag: &Tag, worker: Option<u32>) -> Option<u64> {
    let epoch = tag.supply.lock().epoch;
    let found = join_all(tag.route().iter().map(|index| read_from(catalog, tag, index))).await;
    let now = catalog.clock.monotonic();
    let mut highest = None;
    let mut halt = None;
    for (index, in_store) in tag.route().iter().zip(&found) {
        let Some((loaded, stored)) = in_store else { continue };
        let store = catalog.routes.store(index);
        highest = highest.max(loaded.mark(worker.map_or(Slot::Segment, Slot::Worker)));
        if stored.stage().is_open() && stored.stage().halt().is_some() {
            halt.get_or_insert_with(|| Box::new((epoch, stored.stage().error(store.name()))));
        }
        if tag.state().settings.kind() == TagKind::Segment {
            let mark = loaded.mark(Slot::Segment).unwrap_or(0);
            note_mark(tag, index, mark, stored.definition.floor, now);
        }
    }
    if halt.is_some() || found.iter().all(Option::is_some) {
        tag.supply.lock().update(|pending| pending.read_halt = halt);
    }
    highest
}

/// The tag as a refill would find it in the store with this index. `None` if that doesn't answer in time.
async fn read_from(catalog: &Catalog, tag: &Tag, index: usize) -> Option<(LoadedTag, StoredTag)> {
    let store = catalog.routes.store(index);
    let asked = catalog.next_read_number();
    let loaded = timeout(STORE_WAIT, store.load(&tag.name)).await.ok()?.ok()?;
    // A definition that can't be read counts as none: the catalog reports that.
    let mut stored = StoredTag::of(&loaded.record).unwrap_or_default();
    // A node that says that a tag is halted must have stopped issuing it.
    if stored.stage().halt().is_some() {
        drop(catalog.learn(&tag.name, index, asked, &stored));
    }
    tag.supply.lock().history_mut(index).note_position(&stored, &loaded);
    // A refill would find it past its losses, and halted if its mark has gone.
    if stored.catch_up(&loaded).is_err() {
        stored = StoredTag::default();
    }
    Some((loaded, stored))
}

/// Keeps the segment mark of the store with this index. If traffic has moved it, the tag is in use.
fn note_mark(tag: &Tag, index: usize, mark: u64, floor: u64, now: Duration) {
    let mut supply = tag.supply.lock();
    let history = supply.history_mut(index);
    let before = history.read_mark();
    history.set_read_mark(mark.max(floor));
    drop(supply);
    if before.is_some_and(|before| mark > before.max(floor)) {
        tag.activate(now);
    }
    if let Some(mut activity) = tag.activity()
        && let Some(trend) = &mut activity.trend
    {
        trend.jump_to(floor);
    }
}
