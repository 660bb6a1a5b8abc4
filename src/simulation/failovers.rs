//! A shared store that changes its primary, or loses what it had.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_loss_is_noticed_even_after_a_busier_node_has_moved_the_mark_on() {
    let setup = replicated(None);
    let quiet = setup.start().await;
    for tag in ["t", "kept"] {
        quiet.create(tag, "").await.unwrap();
    }
    quiet.id("kept").await;
    let replica = setup.snapshot();
    quiet.id("t").await;
    promote(&setup, replica, "second");
    let busy = setup.start().await;
    busy.skip("*", 0).await.unwrap();
    busy.draw("t", DrawRequest::Exactly(50_000)).await.unwrap();
    pass_ms(2500).await;
    for node in [&quiet, &busy] {
        assert_eq!((node.refusal("t").await, node.report("t").reserve_ids), (Code::Unsafe, 0));
    }
    assert_eq!(quiet.id("kept").await, 2, "a reservation that survived is still good");
}

#[tokio::test(start_paused = true)]
async fn a_lost_window_is_dropped_at_once() {
    let setup = replicated(None);
    let node = setup.start().await;
    node.create("t", "kind snowflake").await.unwrap();
    let replica = setup.snapshot();
    let last = node.id("t").await;
    promote(&setup, replica, "second");
    pass_ms(1100).await;
    assert_eq!(node.refusal("t").await, Code::Loading);
    pass_roll_call().await;
    assert!(node.id("t").await > last);
}

#[tokio::test(start_paused = true)]
async fn a_skip_covers_lost_reservations_changes_and_tags() {
    let setup = replicated(Some(SKIP));
    let old = setup.start().await;
    old.create("t", "").await.unwrap();
    old.create("time", "kind snowflake").await.unwrap();
    let replica = setup.snapshot();
    old.advance("t", 5000).await.unwrap();
    for tag in ["lost", "again"] {
        old.create(tag, "").await.unwrap();
    }
    for tag in ["t", "lost", "again", "time"] {
        old.id(tag).await;
    }
    old.set_fate(0, Fate::Fails);
    let window_end = old.report("time").reserve_seconds.unwrap();
    promote(&setup, replica, "second");
    // Its file lacks the setting, and it meets the new primary first.
    let new = Setup { failover_skip: None, ..setup.clone() }.start().await;
    new.create("again", "").await.unwrap();
    assert_eq!([new.id("t").await, new.id("again").await], [SKIP + 1; 2]);
    new.id("time").await;
    assert!(new.report("time").drift_ms as f64 >= window_end * 1e3);
    old.set_fate(0, Fate::Works);
    new.create("named", "start 7").await.unwrap();
    assert_eq!(new.id("named").await, 7);
    pass_ms(2500).await;
    for (node, tag) in
        [&old, &new].into_iter().flat_map(|n| ["t", "lost", "again", "time"].map(|t| (n, t)))
    {
        assert!(node.id(tag).await > SKIP, "{tag}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_skip_that_is_too_small_for_the_loss_halts_the_tag() {
    for drawn in [false, true] {
        let setup = replicated(Some(SKIP));
        let old = setup.start().await;
        old.create("t", "").await.unwrap();
        let replica = setup.snapshot();
        if drawn {
            old.draw("t", DrawRequest::Exactly(2 * SKIP)).await.unwrap();
        } else {
            old.advance("t", 2 * SKIP).await.unwrap();
        }
        old.set_fate(0, Fate::Fails);
        promote(&setup, replica, "second");
        let new = setup.start().await;
        new.id("t").await;
        old.set_fate(0, Fate::Works);
        pass_ms(2500).await;
        assert_eq!([old.refusal("t").await, new.refusal("t").await], [Code::Unsafe; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failover_that_loses_the_record_of_the_last_skips_beyond_both() {
    let setup = replicated(Some(SKIP));
    let node = setup.start().await;
    node.create("t", "").await.unwrap();
    let replica = setup.snapshot();
    for (server, skips) in [("second", 1), ("third", 2)] {
        promote(&setup, replica.clone(), server);
        pass_ms(1100).await;
        assert!(node.id("t").await > skips * SKIP);
        // No node remembers a floor for this name.
        node.create(server, "").await.unwrap();
        assert_eq!(node.id(server).await, skips * SKIP + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_switchover_does_not_use_a_small_tag_up() {
    let setup = replicated(Some(SKIP));
    let node = setup.start().await;
    let tags = [
        ("small", "max 999999"),
        ("own", "max 999999 failover_skip 5000"),
        ("off", "failover_skip 0"),
    ];
    for (tag, settings) in tags {
        node.create(tag, settings).await.unwrap();
        assert_eq!(node.id(tag).await, 1);
    }
    let warned = tags.map(|(tag, _)| node.report(tag).unskipped);
    assert_eq!(warned, [true, false, false]);
    pass_ms(3_600_000).await;
    assert!(node.report("small").skip_warning().unwrap().contains("a failover_skip of its own"));
    let mark = setup.mark("own", Slot::Segment);
    promote(&setup, setup.snapshot(), "second");
    pass_roll_call().await;
    assert_eq!(
        [node.id("small").await, node.id("own").await, node.id("off").await],
        [2, mark + 5000, 2]
    );
    node.create("new", "max 999999").await.unwrap();
    assert_eq!(node.id("new").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_mark_halts_the_tag_until_it_is_advanced() {
    for (settings, adopted) in [("", false), ("", true), ("kind snowflake", false)] {
        let setup = Setup::shared();
        let first = setup.start().await;
        first.create("t", settings).await.unwrap();
        let last = first.id("t").await;
        drop(first);
        if adopted {
            // As an upgrade from format 1 leaves it.
            setup.edit_definition("t", |text| text.replace(r#","marked":1"#, ""));
            let _node = setup.start().await;
            pass_ms(100).await;
        }
        setup.marks("t").clear();
        skip_ahead(setup.store(0), 10).await.unwrap();
        let node = setup.start().await;
        let refusal = node.draw("t", DrawRequest::UpTo(1)).await.unwrap_err();
        assert!(refusal.message.contains("lost its mark"), "{refusal}");
        node.advance("t", least_to_advance(&refusal).max(5000)).await.unwrap();
        assert!(node.id("t").await > last.max(5000));
    }
}

#[tokio::test(start_paused = true)]
async fn the_halt_for_a_lost_mark_names_a_bound_only_if_one_is_known() {
    for (settings, end) in [("", "may hold"), ("start 500", "may hold, and at least to 499")] {
        let setup = Setup::shared();
        setup.start().await.create("t", settings).await.unwrap();
        setup.start().await.id("t").await;
        setup.marks("t").clear();
        let node = setup.start().await;
        let error = node.report("t").fault.unwrap().to_string();
        let refusal = node.drain("t").await;
        assert!(error.ends_with(end) && refusal.message.ends_with(end), "{error}; {refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_deleted_worker_among_several_halts_the_tag() {
    let setup = Setup::shared();
    let holders = [setup.start().await, setup.start().await];
    holders[0].create("t", "kind snowflake").await.unwrap();
    for holder in &holders {
        holder.id("t").await;
    }
    setup.marks("t").remove(&Slot::Worker(0));
    assert_eq!(setup.start().await.refusal("t").await, Code::Unsafe);
}

#[tokio::test(start_paused = true)]
async fn a_clock_far_ahead_of_the_stores_moves_no_mark() {
    let setup = Setup::shared();
    setup.memory().data.lock().head.clock_ms = Some(TestClock::START_MS);
    let node = setup.start().await;
    node.create("t", "kind snowflake").await.unwrap();
    node.create("count", "").await.unwrap();
    setup.clock.step(1000 * DAY_MS);
    assert_eq!((node.refusal("t").await, setup.writes()), (Code::Clock, 0));
    assert_eq!(node.id("count").await, 1);
    setup.clock.step(-1000 * DAY_MS);
    pass_ms(300).await;
    node.id("t").await;
    assert_eq!(node.report("t").drift_ms, 0);
}

#[tokio::test(start_paused = true)]
async fn only_the_tag_that_needs_an_unknown_feature_is_refused() {
    let setup = Setup::shared();
    let node = setup.start().await;
    for tag in ["t", "other"] {
        node.create(tag, "failover_skip 5").await.unwrap();
        node.id(tag).await;
    }
    setup.edit_definition("t", |text| text.replace(r#"["failover_skip"]"#, r#"["telepathy"]"#));
    pass_ms(1100).await;
    for node in [node, setup.start().await] {
        assert!(
            node.draw("t", DrawRequest::UpTo(1)).await.unwrap_err().message.contains("telepathy")
        );
        node.id("other").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_is_lost_twice_takes_each_skip_once() {
    let setup = replicated(Some(SKIP));
    let node = setup.start().await;
    promote(&setup, setup.snapshot(), "second");
    pass_roll_call().await;
    let replica = setup.snapshot();
    node.create("t", "").await.unwrap();
    assert_eq!(node.id("t").await, SKIP + 1);
    promote(&setup, replica, "third");
    pass_ms(1100).await;
    assert_eq!(node.id("t").await, 2 * SKIP + 1);
}
