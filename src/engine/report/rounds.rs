//! Chooses the tags whose marks are read in the background, and paces the reading.
//!
//! Every node does this, and there may be a million tags. So a round takes only so many of each
//! [`Class`], and the next round goes on where it stopped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::coop::consume_budget;
use tokio::time::sleep;

use super::marks::read_marks;
use super::position::CounterPosition;
use crate::common::pacing::paced;
use crate::engine::catalog::Catalog;
use crate::engine::ids::MAX_NARROW_ID;
use crate::engine::tag::Tag;

const BETWEEN_ROUNDS: Duration = Duration::from_secs(10);

/// How many tags of one class a round reads, if they have been read before and if they have not.
const MOST_AGAIN: usize = 1000;
const MOST_UNREAD: usize = 10_000;

/// A start waits for the marks of this many tags.
const MOST_AT_START: usize = 1000;

const LEAST_PAUSE: Duration = Duration::from_millis(100);

/// Tags that take turns with each other. A round reads the classes in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    concern: Concern,
    is_unread: bool,
}

/// How likely a tag is to need an operator, with the likeliest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Concern {
    HaltedOrHalfUsed,
    /// It has fewer IDs than a tag has by default.
    SmallRange,
    None,
}

/// For each class, the directory's cursor at which its next turn begins.
type RoundCursors = BTreeMap<Class, u64>;

/// Reads the first tags without a pause, so that a node with few tags knows them all before it
/// serves. It takes no longer than one request may wait for a store.
pub async fn read_first_marks(catalog: &Catalog) {
    let due = next_round(catalog, &mut RoundCursors::new()).await;
    join_all(due.iter().take(MOST_AT_START).map(|tag| read_marks(catalog, tag, None))).await;
}

/// Reads one round after another.
pub async fn read_marks_regularly(catalog: Arc<Catalog>) {
    let mut cursors = RoundCursors::new();
    loop {
        sleep(BETWEEN_ROUNDS).await;
        let due = next_round(&catalog, &mut cursors).await;
        paced(&due, LEAST_PAUSE, |tag| read_marks(&catalog, tag, None)).await;
    }
}

/// The tags whose turn it is, in the order of their classes.
async fn next_round(catalog: &Catalog, cursors: &mut RoundCursors) -> Vec<Arc<Tag>> {
    let mut due = BTreeMap::<Class, Vec<_>>::new();
    let mut next = RoundCursors::new();
    for (cursor, tag) in catalog.tags.from(0) {
        consume_budget().await;
        let Some(class) = class_of(catalog, &tag) else { continue };
        if cursors.get(&class).is_some_and(|first| cursor < *first) {
            continue;
        }
        let most = if class.is_unread { MOST_UNREAD } else { MOST_AGAIN };
        let chosen = due.entry(class).or_default();
        if chosen.len() < most {
            chosen.push(tag);
        } else {
            next.entry(class).or_insert(cursor);
        }
    }
    *cursors = next;
    due.into_values().flatten().collect()
}

/// The tag's class, or `None` if reading it would tell nothing new.
fn class_of(catalog: &Catalog, tag: &Tag) -> Option<Class> {
    let state = tag.state();
    let is_halted = {
        let supply = tag.supply.lock();
        supply.pending().is_some_and(|pending| pending.read_halt.is_some())
            || supply.histories().iter().any(|history| history.halted)
    };
    if state.is_dropped() {
        return None;
    } else if is_halted {
        return Some(Class { concern: Concern::HaltedOrHalfUsed, is_unread: false });
    }
    if state.settings.is_family {
        return None;
    }
    let position = CounterPosition::of(catalog, tag, &state)?;
    // Only this node moves a mark on sled.
    if position.is_known && !catalog.routes.is_shared(tag.route()) {
        return None;
    }
    let size = position.range.end.saturating_sub(position.range.start);
    let concern = if position.used() >= 0.5 {
        Concern::HaltedOrHalfUsed
    } else if size < MAX_NARROW_ID && state.settings.max_id() != MAX_NARROW_ID {
        Concern::SmallRange
    } else {
        Concern::None
    };
    Some(Class { concern, is_unread: !position.is_known })
}
