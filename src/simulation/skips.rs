//! Skips that must cover more than lost reservations: marks ahead of the clock, and lost settings.

use super::failovers::{SKIP, promote, replicated};
use super::*;
use crate::maintenance::{migrate, skip_ahead, upgrade};
use crate::store::Access;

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

#[tokio::test(start_paused = true)]
async fn a_failover_that_loses_the_upgrade_and_the_setting_is_still_skipped() {
    let (setup, target) = (replicated(Some(SKIP)), Setup::shared());
    let plain = Setup { failover_skip: None, ..setup.clone() };
    let upgrade = || upgrade(vec![plain.store(0).with_access(Access::Maintain)]);
    plain.make_format_1().await;
    plain.start().await.create("t", "").await.unwrap();
    let replica = setup.snapshot();
    upgrade().await.unwrap();
    setup.start().await.id("t").await;
    promote(&setup, replica, "second");
    upgrade().await.unwrap();
    let upgraded = setup.snapshot();
    assert_eq!(setup.start().await.id("t").await, SKIP + 1);
    // The same if a migration comes before any node.
    promote(&setup, upgraded, "second");
    migrate(setup.store(0), target.store(0), None).await.unwrap();
    assert_eq!(target.start().await.id("t").await, SKIP + 1);
}

#[tokio::test(start_paused = true)]
async fn a_node_with_an_old_file_lowers_the_skip_only_if_no_other_runs() {
    let setup = replicated(Some(SKIP));
    let old = Setup { failover_skip: Some(5), ..setup.clone() };
    let running = setup.start().await;
    running.create("t", "").await.unwrap();
    drop(old.start().await);
    pass_ms(1100).await;
    drop(running);
    promote(&setup, setup.snapshot(), "second");
    assert_eq!(
        Setup { failover_skip: None, ..setup.clone() }.start().await.id("t").await,
        SKIP + 1
    );
    let mark = setup.mark("t", Slot::Segment);
    promote(&setup, setup.snapshot(), "third");
    assert_eq!(old.start().await.id("t").await, mark + 5);
}
