//! Paces background work on many tags, which every node does to the same store.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

/// How many tags are worked on at once, and so share a query.
const GROUP: usize = 100;
/// A pause is this many times as long as the work before it took.
pub const PAUSE_PER_WORK: u32 = 4;

/// Does `work` for each item, a group at a time. The pauses between the groups grow as the store
/// slows.
pub async fn paced<'a, T, F: Future>(
    items: &'a [T],
    least_pause: Duration,
    work: impl Fn(&'a T) -> F,
) {
    for (number, group) in items.chunks(GROUP).enumerate() {
        let started = Instant::now();
        join_all(group.iter().map(&work)).await;
        if (number + 1) * GROUP < items.len() {
            sleep(least_pause.max(started.elapsed() * PAUSE_PER_WORK)).await;
        }
    }
}
