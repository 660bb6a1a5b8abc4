//! Skips that must cover more than lost reservations: marks ahead of the clock, and lost settings.

use super::*;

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
async fn a_window_is_skipped_further_each_time_that_its_skip_is_lost() {
    for (first_window, restored) in [("1m", true), ("1m", false), ("1h", false)] {
        let mut setup = replicated(Some(SKIP));
        setup.options.node.worker = Some(0);
        let node = setup.start().await;
        node.create("t", &format!("kind snowflake reserve_for {first_window}")).await.unwrap();
        let mut last = node.id("t").await;
        node.alter("t", "reserve_for 1m").await.unwrap();
        drop(node);
        let mut copy = setup.snapshot();
        for server in ["second", "third"] {
            pass_ms(2000).await;
            promote(&setup, copy.clone(), if restored { "first" } else { server });
            if restored {
                skip_ahead(setup.store(0), 1).await.unwrap();
            } else {
                // The next replica has the failover's record, but not the tag's skip.
                setup.store(0).probe().await.unwrap();
                copy = setup.snapshot();
            }
            let next = setup.start().await.id("t").await;
            assert!(last < next, "{first_window} {restored} {server}");
            last = next;
        }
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
async fn a_failover_that_a_tool_meets_without_knowing_the_skip_is_in_doubt() {
    let plain = replicated(None);
    plain.start().await.create("t", "").await.unwrap();
    promote(&plain, plain.snapshot(), "second");
    release_claims(plain.store(0).with_access(Access::Maintain), "gone").await.unwrap();
    let node = Setup { failover_skip: Some(SKIP), ..plain }.start().await;
    pass_ms(11_000).await;
    assert_eq!(node.refusal("t").await, Code::Unsafe);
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

#[tokio::test(start_paused = true)]
async fn a_lost_change_from_the_config_file_takes_the_skip() {
    let changes = [
        ("", "start 5000000000"),
        ("max 999999", "max 999999 failover_skip 5000"),
        ("max 999999", "max 999999999999"),
        ("kind snowflake failover_skip 0", "kind snowflake failover_skip 1"),
    ];
    for (before, after) in changes {
        let setup = replicated(Some(SKIP));
        let mut last = setup.with_tag(before).start().await.id("t").await;
        let mut replica = setup.snapshot();
        for server in ["second", "third", "fourth"] {
            let node = setup.with_tag(after).start().await;
            let next = node.id("t").await;
            assert!(next > last, "{after}: {next} after {last}, before the {server}");
            last = next;
            drop(node);
            pass_ms(2000).await;
            promote(&setup, replica, server);
            // A node with the old file counts the failover.
            drop(setup.start().await);
            replica = setup.snapshot();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_change_from_a_program_takes_the_skip() {
    let changes = [("", "start 5000000000"), ("max 999999", "max 999999999999")];
    for ((before, after), was_dropped) in changes.into_iter().flat_map(|c| [(c, false), (c, true)])
    {
        let setup = replicated(Some(SKIP));
        let admin = setup.start().await;
        admin.create("t", before).await.unwrap();
        if was_dropped {
            admin.registry.drop_tag("t").await.unwrap();
        }
        drop(admin);
        let launch = async || {
            let node = setup.start().await;
            let given = parse_settings(after);
            if was_dropped {
                node.registry.create("t", &given, Asker::Program).await.unwrap();
            } else {
                node.registry.alter("t", &given, Asker::Program).await.unwrap();
            }
            node.id("t").await
        };
        let replica = setup.snapshot();
        let first = launch().await;
        promote(&setup, replica, "second");
        let second = launch().await;
        assert!(second >= first + SKIP, "{after}, dropped: {was_dropped}: {first}, {second}");
        assert!(launch().await < second + SKIP, "a change that was kept skips no further");
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_that_a_backup_lacks_takes_the_skip() {
    let setup = Setup::shared();
    setup.with_tag("").start().await.id("t").await;
    let backup = setup.snapshot();
    let raised = setup.with_tag("start 5000000");
    assert_eq!(raised.start().await.id("t").await, 5_000_000);
    setup.put_back(backup);
    skip_ahead(setup.store(0), 10_000).await.unwrap();
    assert_eq!(raised.start().await.id("t").await, 5_010_000);
}

#[tokio::test(start_paused = true)]
async fn a_lost_tag_takes_its_own_skip_after_a_migration() {
    let source = replicated(None);
    let target = Setup::shared();
    let file = "max 999999 failover_skip 5000";
    drop(source.start().await);
    let replica = source.snapshot();
    assert_eq!(source.with_tag(file).start().await.id("t").await, 1);
    promote(&source, replica, "second");
    assert!(migrate(source.store(0), target.store(0), None).await.is_err(), "it is in doubt");
    skip_ahead(source.store(0), 0).await.unwrap();
    migrate(source.store(0), target.store(0), None).await.unwrap();
    assert_eq!(target.with_tag(file).start().await.id("t").await, 5001);
}

#[tokio::test(start_paused = true)]
async fn a_lost_commit_that_arrives_after_the_skip_halts_the_tag() {
    let setup = replicated(Some(SKIP));
    setup.start().await.create("t", "").await.unwrap();
    let replica = setup.snapshot();
    setup.start().await.id("t").await;
    let lost = setup.mark("t", Slot::Segment);
    promote(&setup, replica, "second");
    assert_eq!(setup.start().await.id("t").await, SKIP + 1);
    setup.marks("t").insert(Slot::Segment, lost);
    let node = setup.start().await;
    assert_eq!(node.refusal("t").await, Code::Unsafe);
    node.advance("t", 2 * SKIP).await.unwrap();
    assert_eq!(node.id("t").await, 2 * SKIP + 1);
}

#[tokio::test(start_paused = true)]
async fn a_repair_lifts_a_halt_even_if_a_running_node_takes_the_skip_first() {
    let setup = replicated(None);
    let node = setup.start().await;
    node.create("t", "order strict start 100").await.unwrap();
    assert_eq!(node.id("t").await, 100);
    setup.marks("t").insert(Slot::Segment, 5);
    assert_eq!(node.refusal("t").await, Code::Unsafe);

    let slow = setup.memory().client(1);
    slow.decide(|| Fate::Slow(Duration::from_millis(900)));
    let keep_asking = async {
        loop {
            drop(node.draw("t", DrawRequest::UpTo(1)).await);
            pass_ms(100).await;
        }
    };
    let effects = tokio::select! {
        effects = skip_ahead(slow.store("default", true, None), 1000) => effects.unwrap(),
        never = keep_asking => never,
    };
    assert_eq!(effects.resumed, ["t"]);
    pass_ms(2000).await;
    assert!(node.id("t").await >= 1100);
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_is_lost_while_it_is_being_created_takes_the_skip() {
    for lost_after_ms in (5..200).step_by(10) {
        let setup = replicated(Some(SKIP));
        let (creator, other) = (setup.start().await, setup.start().await);
        promote(&setup, setup.snapshot(), "second");
        pass_roll_call().await;
        let replica = setup.snapshot();
        creator.set_fate(0, Fate::Slow(Duration::from_millis(10)));
        let fail_over = async {
            pass_ms(lost_after_ms).await;
            let issued = other.draw("t", DrawRequest::UpTo(1)).await.ok();
            drop(other);
            promote(&setup, replica, "third");
            creator.registry.catalog().routes.store(0).probe().await.unwrap();
            issued
        };
        let (_, issued) = tokio::join!(creator.create("t", ""), fail_over);
        creator.create("t", "").await.unwrap();
        pass_ms(2500).await;
        let next = setup.start().await.id("t").await;
        assert!(issued < Some(vec![next]), "{next} again, if lost after {lost_after_ms} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_tag_takes_the_skips_of_all_its_stores() {
    let mut setup = replicated(Some(SKIP));
    setup.stores.push(StoreSetup::for_tags(&["none"]));
    drop(setup.start().await);
    skip_ahead(setup.store(1), 5 * SKIP).await.unwrap();
    promote(&setup, setup.snapshot(), "second");
    let node = setup.start().await;
    node.create("t", "").await.unwrap();
    assert_eq!(node.id("t").await, 6 * SKIP + 1);
}

#[tokio::test(start_paused = true)]
async fn a_declared_tag_that_a_backup_lacks_goes_on_above_each_restore() {
    let kinds = ["", "start 5000", "order strict", "failover_skip 7", "period day", "kind family"];
    for settings in kinds.into_iter().chain(["kind snowflake reserve_for 5h"]) {
        let mut setup = Setup::shared();
        setup.options.node.worker = Some(0);
        drop(setup.start().await);
        let name = if settings == "kind family" { "t1" } else { "t" };
        let mut last = 0;
        for skip in [10_000, 30_000, 0] {
            // Each backup has the repairs so far, and never the tag.
            let backup = setup.snapshot();
            let node = setup.with_tag(settings).start().await;
            let ids = node.draw(name, DrawRequest::Exactly(5000)).await.unwrap();
            assert!(ids[0] > last, "{settings}: {} after {last}", ids[0]);
            last = ids[4999];
            drop(node);
            pass_ms(2000).await;
            setup.put_back(backup);
            skip_ahead(setup.store(0), skip).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_repair_does_not_lend_a_family_the_stores_failover_skip() {
    let setup = replicated(Some(SKIP));
    drop(setup.start().await);
    skip_ahead(setup.store(0), 1000).await.unwrap();
    promote(&setup, setup.snapshot(), "second");
    let node = setup.start().await;
    node.create("t", "kind family").await.unwrap();
    assert!(node.why_not("t1").await.contains("in doubt"));
    node.create("u", "").await.unwrap();
    assert_eq!(node.id("u").await, SKIP + 1001);
}

#[tokio::test(start_paused = true)]
async fn a_restored_targets_skip_comes_on_top_of_those_that_it_inherits_again() {
    let (source, target) = (Setup::shared(), Setup::shared());
    drop((source.start().await, target.start().await));
    skip_ahead(source.store(0), 100_000).await.unwrap();
    let backup = target.snapshot();
    for expected in [100_001, 105_001] {
        for _ in 0..2 {
            migrate(source.store(0), target.store(0), None).await.unwrap();
        }
        assert_eq!(target.with_tag("").start().await.id("t").await, expected);
        target.put_back(backup.clone());
        skip_ahead(target.store(0), 5000).await.unwrap();
    }
}
