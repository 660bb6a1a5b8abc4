//! Skips that must cover more than lost reservations: marks ahead of the clock, and lost settings.

use super::failovers::{SKIP, promote, replicated};
use super::*;
use crate::maintenance::skip_ahead;

#[tokio::test(start_paused = true)]
async fn a_window_that_was_ahead_of_the_clock_is_skipped_too() {
    for restored in [false, true] {
        let mut setup = replicated(Some(SKIP));
        setup.options.node.worker = Some(0);
        let crashed = setup.start().await;
        crashed.create("t", "kind snowflake reserve_for 1h").await.unwrap();
        crashed.id("t").await;
        crashed.alter("t", "reserve_for 1m").await.unwrap();
        drop(crashed);
        let copy = setup.snapshot();
        let last = setup.start().await.id("t").await;
        promote(&setup, copy, if restored { "first" } else { "second" });
        if restored {
            skip_ahead(setup.store(0), 1).await.unwrap();
        }
        assert!(setup.start().await.id("t").await > last, "restored: {restored}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wild_mark_takes_no_tag_along() {
    const YEAR_MS: u64 = 365 * 86_400_000;
    let setup = replicated(Some(SKIP));
    setup.start().await.create("t", "kind snowflake reserve_for 1m").await.unwrap();
    let mut replica = setup.snapshot();
    let marks = &mut replica.records.get_mut("t").unwrap().marks;
    marks.insert(Slot::Worker(0), TestClock::START_MS + YEAR_MS);
    promote(&setup, replica, "second");
    let node = setup.start().await;
    node.id("t").await;
    assert!((60_000..70_000).contains(&node.report("t").drift_ms));
}
