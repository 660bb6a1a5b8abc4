//! Tags and families with a period, under every clock.

use super::*;

const HOUR_MS: i64 = 3_600_000;

/// Runs `test` for a tag and for a member. Each has these settings, and two digits for its sequence.
async fn for_both(settings: &str, test: impl AsyncFn(&Setup, Node, &str)) {
    for (tag, kind, name) in [("order", "segment", "order"), ("shop:", "family", "shop:1")] {
        let (setup, node, _) = pair().await;
        node.create(tag, &format!("kind {kind} period day digits 2 {settings}")).await.unwrap();
        test(&setup, node, name).await;
    }
}

/// A node with a clock of its own.
async fn node_at(setup: &Setup, offset_ms: i64) -> (Node, Arc<TestClock>) {
    let own = Setup { clock: TestClock::new(), ..setup.clone() };
    own.clock.step(offset_ms);
    (own.start().await, own.clock)
}

#[tokio::test(start_paused = true)]
async fn a_full_day_does_not_borrow_from_tomorrow() {
    for_both("", async |setup, node, name| {
        assert_eq!(node.ids(name, 98).await.unwrap()[0], 2024010101);
        assert_says(
            node.ids(name, 2).await,
            "EXHAUSTED too few IDs are left in the period 20240101",
        );
        assert_eq!((node.id(name).await, node.refusal(name).await), (2024010199, Code::Exhausted));
        setup.clock.step(DAY_MS);
        assert_eq!((node.get(name).await, node.id(name).await), (Some(2024010199), 2024010201));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_behind_goes_on_in_the_marks_period() {
    for_both("", async |setup, behind, name| {
        behind.ids(name, 99).await.unwrap();
        let (ahead, clock) = node_at(setup, DAY_MS).await;
        assert_eq!([ahead.id(name).await, behind.id(name).await], [2024010201, 2024010202]);
        clock.step(-40 * DAY_MS);
        assert_eq!(ahead.ids(name, 97).await.unwrap()[0], 2024010203);
        assert_eq!(behind.refusal(name).await, Code::Exhausted);
    })
    .await;
}

/// In Havana, the clocks went back from 01:00 to midnight on 3 November 2024. In Goose Bay, they went
/// from 00:01 to 23:01 of the day before on 7 November 2010.
#[tokio::test(start_paused = true)]
async fn summer_time_repeats_nothing() {
    for (zone, midnight, day) in [
        ("America/Havana", "2024-11-03T04:00:00Z", 2024110300),
        ("America/Goose_Bay", "2010-11-07T03:00:00Z", 2010110700),
    ] {
        for_both(&format!("timezone {zone}"), async |setup, node, name| {
            let midnight = midnight.parse::<jiff::Timestamp>().unwrap().as_millisecond();
            for (minutes, id) in [(-1, day - 99), (0, day + 1), (30, day + 2), (60, day + 3)] {
                setup.clock.set((midnight + minutes * 60_000) as u64);
                assert_eq!(node.id(name).await, id, "{zone}");
            }
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_far_ahead_of_the_databases_moves_nothing() {
    for_both("", async |setup, node, name| {
        setup.memory().data.lock().head.clock_ms = Some(TestClock::START_MS);
        let (wrong, clock) = node_at(setup, 0).await;
        assert_eq!(wrong.id(name).await, 2024010101);
        clock.step(400 * DAY_MS);
        assert_eq!((wrong.refusal(name).await, node.id(name).await), (Code::Clock, 2024010102));
        assert_eq!(wrong.get(name).await, Some(2024010102));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn yesterdays_backup_does_not_start_today_again() {
    for (skip, next) in [(10, Some(2024010211)), (1_000_000, None)] {
        for_both("", async |setup, node, name| {
            node.ids(name, 50).await.unwrap();
            let backup = setup.snapshot();
            setup.clock.step(DAY_MS + HOUR_MS);
            node.ids(name, 10).await.unwrap();
            drop(node);
            restore(setup, backup, skip).await;
            let (behind, _) = node_at(setup, 0).await;
            assert_eq!(behind.ids(name, 1).await.ok(), next.map(|id| vec![id]));
            setup.clock.step(DAY_MS);
            assert_eq!(
                setup.start().await.id(name).await,
                2024010301,
                "the skip ends with its day"
            );
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn skips_in_one_period_add_up() {
    for_both("failover_skip 10", async |setup, node, name| {
        for next in [2024010112, 2024010124] {
            node.id(name).await;
            let replica = setup.snapshot();
            node.ids(name, 10).await.unwrap();
            fail_over(setup, replica);
            assert_eq!(node.id(name).await, next);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_failover_just_before_midnight_covers_a_node_that_was_past_it() {
    for_both("failover_skip 10", async |setup, node, name| {
        setup.clock.step(DAY_MS - 5000);
        node.id(name).await;
        let replica = setup.snapshot();
        let (ahead, _) = node_at(setup, DAY_MS).await;
        assert_eq!(ahead.id(name).await, 2024010201);
        drop(ahead);
        fail_over(setup, replica);
        assert_eq!(node.id(name).await, 2024010211);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn only_an_id_with_its_date_can_be_set() {
    for_both("", async |_, node, name| {
        assert_says(node.set(name, 50).await, "this period's first is 2024010101");
        assert_says(node.advance(name, 2024013250).await, "does not start with a date");
        assert_says(node.set(name, 2924010150).await, "lies ahead");
        node.set(name, 2024010150).await.unwrap();
        assert_eq!(node.id(name).await, 2024010151);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_skip_in_a_full_period_leaves_later_ones_alone() {
    for_both("failover_skip 1000", async |setup, node, name| {
        for _ in 0..2 {
            fail_over(setup, setup.snapshot());
            pass_ms(1100).await;
            assert_eq!(node.refusal(name).await, Code::Exhausted);
        }
        setup.clock.step(DAY_MS);
        assert_eq!(
            [node.id(name).await, setup.start().await.id(name).await],
            [2024010201, 2024010202]
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn only_a_start_with_its_date_spares_a_forgotten_tag_the_skip() {
    let (setup, ..) = pair().await;
    restore(&setup, setup.snapshot(), 10).await;
    let node = setup.start().await;
    node.create("u", "period day digits 2 start 1").await.unwrap();
    node.create("t", "period day digits 2 start 2024010105").await.unwrap();
    assert_eq!((node.id("u").await, node.id("t").await), (2024010111, 2024010105));
}
