//! The roll call after a failover, case by case.

use super::copies::{Sign, give_place};
use super::*;
use crate::engine::internals::COUNTERS_KEPT;

/// After this long, a roll call that has not ended asks for an admin.
const TOO_LONG_MS: u64 = 12_000;

/// Two nodes, the strict tag `t` that has issued the ID 1, the family `f:`, and a replica from then.
async fn pair_on(setup: Setup) -> (Setup, Node, Node, Data) {
    give_place(setup.memory());
    let a = Setup { address: "a:6390", ..setup.clone() }.start().await;
    let b = Setup { address: "b:6390", ..setup.clone() }.start().await;
    a.create("t", "order strict").await.unwrap();
    a.create("f:", "kind family").await.unwrap();
    assert_eq!(a.id("t").await, 1);
    pass_ms(1100).await;
    let replica = setup.snapshot();
    (setup, a, b, replica)
}

async fn pair() -> (Setup, Node, Node, Data) {
    pair_on(replicated(None)).await
}

async fn trusting_pair() -> (Setup, Node, Node, Data) {
    pair_on(Setup { trust_failover: true, ..replicated(None) }).await
}

/// Waits until the tag asks for an admin, and returns its error.
async fn lasting_doubt(node: &Node, name: &str) -> String {
    pass_ms(TOO_LONG_MS).await;
    let error = node.why_not(name).await;
    assert!(error.starts_with("UNSAFE") && error.contains("in doubt"), "{error}");
    error
}

#[tokio::test(start_paused = true)]
async fn running_nodes_put_back_marks_members_and_definitions_without_a_gap() {
    let (setup, a, b, replica) = pair().await;
    b.create("loose", "start 70").await.unwrap();
    b.create("new:", "kind family").await.unwrap();
    b.create("unused", "start 900").await.unwrap();
    a.alter("t", "max 5000").await.unwrap();
    a.set("f:set", 40).await.unwrap();
    let drawn = [a.id("t").await, b.id("t").await, b.id("f:1").await, a.id("new:1").await];
    assert_eq!((drawn, b.id("loose").await), ([2, 3, 1, 1], 70));
    let mark = setup.mark("loose", Slot::Segment);
    promote(&setup, replica, "second");

    let newcomer = setup.start().await;
    for name in ["t", "f:1", "loose", "new:1"] {
        assert_eq!(newcomer.refusal(name).await, Code::Loading, "{name}");
    }
    assert!(newcomer.set("loose", 0).await.is_err(), "that would start it again");
    pass_ms(1500).await;
    assert!(a.registry.is_ready() && a.report("t").in_doubt.is_none(), "it needs nobody");
    pass_ms(2500).await;
    let next = [("t", 4), ("f:1", 2), ("f:set", 41), ("new:1", 2), ("f:fresh", 1), ("unused", 900)];
    for (name, id) in next {
        assert_eq!(newcomer.id(name).await, id, "{name}");
    }
    assert!(newcomer.id("loose").await >= mark && b.id("loose").await >= mark);
    assert_eq!(newcomer.report("t").max, 5000);
    newcomer.create("later", "").await.unwrap();
    assert_eq!(newcomer.id("later").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_died_is_named_and_one_skip_resumes_service() {
    let (setup, a, b, _) = pair().await;
    a.create("loose", "").await.unwrap();
    assert_eq!(a.id("loose").await, 1);
    let replica = setup.snapshot();
    b.id("t").await;
    drop(b);
    promote(&setup, replica, "second");
    let error = lasting_doubt(&a, "t").await;
    assert!(
        error.contains("answered for it: b:6390;") && error.contains("TAG SKIP * <ids>"),
        "{error}"
    );
    assert!(a.id("loose").await == 2 && a.registry.is_ready(), "it goes on from its reserve");
    a.skip("*", 10).await.unwrap();
    assert_eq!(a.id("t").await, 12);

    // The next failover doesn't wait for the same node.
    promote(&setup, setup.snapshot(), "third");
    pass_roll_call().await;
    assert_eq!(a.id("t").await, 13);
}

#[tokio::test(start_paused = true)]
async fn a_process_that_came_and_went_during_the_lag_is_missed_although_a_newcomer_enrols() {
    let (setup, a, _b, replica) = pair().await;
    let job = setup.start().await;
    job.id("t").await;
    job.registry.close().await;
    pass_ms(1100).await;
    promote(&setup, replica, "second");
    let _newcomer = setup.start().await;
    assert!(lasting_doubt(&a, "t").await.contains(": 1 that started too late"));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_the_replica_never_knew_answers_even_if_nobody_had_seen_it() {
    for is_seen in [true, false] {
        let (setup, a, _b, replica) = pair().await;
        let young = setup.start().await;
        assert_eq!(young.id("t").await, 2);
        pass_ms(if is_seen { 1100 } else { 0 }).await;
        young.set_fate(0, Fate::Fails);
        promote(&setup, replica, "second");
        assert_eq!(a.refusal("t").await, Code::Loading);
        pass_ms(1500).await;
        assert_eq!(a.refusal("t").await, Code::Loading);
        young.set_fate(0, Fate::Works);
        pass_roll_call().await;
        assert_eq!(a.id("t").await, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_promotion_that_no_running_node_can_answer_for_needs_an_admin() {
    let (setup, a, b, _) = pair().await;
    a.registry.close().await;
    b.registry.close().await;
    promote(&setup, setup.snapshot(), "second");
    let newcomer = setup.start().await;
    assert!(lasting_doubt(&newcomer, "t").await.contains("no node was running"));
    assert!(!newcomer.registry.is_ready());
    skip_ahead(setup.store(0), 0).await.unwrap();
    pass_ms(1100).await;
    assert_eq!(newcomer.id("t").await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_turns_up_days_later_ends_the_doubt() {
    let (setup, a, b, replica) = pair().await;
    assert_eq!(b.id("f:1").await, 1);
    b.set_fate(0, Fate::Fails);
    promote(&setup, replica, "second");
    for _ in 0..3 {
        pass_ms(100_000).await;
        setup.clock.step(DAY_MS);
    }
    lasting_doubt(&a, "f:1").await;
    b.set_fate(0, Fate::Works);
    pass_roll_call().await;
    assert_eq!(a.id("f:1").await, 2);

    // It was struck off meanwhile, so it must have enrolled again.
    let replica = setup.snapshot();
    b.id("f:1").await;
    drop(b);
    promote(&setup, replica, "third");
    assert!(lasting_doubt(&a, "f:1").await.contains("b:6390"));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_a_skip_has_passed_over_enrols_again_before_it_writes() {
    let (setup, a, b, replica) = pair().await;
    b.set_fate(0, Fate::Fails);
    promote(&setup, replica, "second");
    lasting_doubt(&a, "t").await;
    a.skip("*", 0).await.unwrap();
    let replica = setup.snapshot();
    b.set_fate(0, Fate::Works);
    pass_ms(2500).await;
    assert_eq!(b.id("t").await, 2);
    pass_ms(1100).await;
    drop(b);
    promote(&setup, replica, "third");
    lasting_doubt(&a, "t").await;
}

#[tokio::test(start_paused = true)]
async fn a_second_failover_that_loses_what_was_put_back_has_it_put_back_again() {
    for pause_ms in [1100, 3000, 6000, 20_000] {
        let (setup, a, b, replica) = pair().await;
        b.create("new", "order strict").await.unwrap();
        b.create("unused", "start 900").await.unwrap();
        assert_eq!([b.id("t").await, b.id("new").await, b.id("f:1").await], [2, 1, 1]);
        promote(&setup, replica.clone(), "second");
        pass_ms(pause_ms).await;
        promote(&setup, replica, "third");
        pass_roll_call().await;
        let newcomer = setup.start().await;
        assert_eq!(
            [a.id("t").await, a.id("new").await, a.id("f:1").await],
            [3, 2, 2],
            "{pause_ms}"
        );
        assert_eq!(newcomer.id("unused").await, 900);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_answer_comes_after_the_failover_is_noticed_issues_nothing() {
    let (setup, a, b, _) = pair().await;
    assert_eq!(b.id("t").await, 2);
    let replica = setup.snapshot();
    // The add takes effect after 1.4 s, and its answer takes as long again.
    let mut fates = [Fate::Slow(Duration::from_millis(2800))].into_iter();
    b.links[0].decide(move || fates.next().unwrap_or(Fate::Works));
    let fail_over = async {
        pass_ms(1450).await;
        assert_eq!(setup.mark("t", Slot::Segment), 4);
        promote(&setup, replica, "second");
    };
    assert_eq!(tokio::join!(b.refusal("t"), fail_over).0, Code::Loading);
    pass_roll_call().await;
    assert_eq!(a.id("t").await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_stopped_during_a_failover_answers_first() {
    let (setup, a, b, replica) = pair().await;
    assert_eq!(b.id("t").await, 2);
    promote(&setup, replica, "second");
    b.registry.close().await;
    drop(b);
    pass_roll_call().await;
    assert_eq!(a.id("t").await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_stopped_tries_again_to_reach_the_new_primary() {
    let (setup, a, b, replica) = pair().await;
    assert_eq!(b.id("t").await, 2);
    promote(&setup, replica, "second");
    let mut failures = 0..2;
    b.links[0].decide(move || failures.next().map_or(Fate::Works, |_| Fate::Fails));
    b.registry.close().await;
    assert!(!b.registry.owes_answer());
    drop(b);
    pass_roll_call().await;
    assert_eq!(a.id("t").await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_stopped_takes_the_time_that_its_answer_needs() {
    let (setup, a, b, replica) = pair().await;
    for name in ["t", "f:1"] {
        b.id(name).await;
    }
    promote(&setup, replica, "second");
    b.set_fate(0, Fate::Slow(Duration::from_millis(200)));
    pass_ms(3000).await;
    assert!(b.registry.owes_answer());
    b.registry.close().await;
    drop(b);
    pass_roll_call().await;
    assert_eq!([a.id("t").await, a.id("f:1").await], [3, 2]);
}

#[tokio::test(start_paused = true)]
async fn no_command_but_a_skip_ends_the_doubt_of_a_roll_call() {
    for (wait_ms, code) in [(0, Code::Loading), (TOO_LONG_MS, Code::Unsafe)] {
        let (setup, a, b, replica) = pair().await;
        a.set_fate(0, Fate::Fails);
        b.create("lost", "order strict start 1000").await.unwrap();
        b.create("f:own", "order strict start 1000").await.unwrap();
        for name in ["t", "t", "t", "f:1", "lost", "f:own"] {
            b.id(name).await;
        }
        b.set_fate(0, Fate::Fails);
        promote(&setup, replica, "second");
        a.set_fate(0, Fate::Works);
        pass_ms(1100 + wait_ms).await;

        a.advance("t", 2).await.unwrap();
        a.advance("f:", 0).await.unwrap();
        for name in ["t", "f:1", "lost"] {
            assert_eq!(a.refusal(name).await, code, "{name}");
        }
        for (name, settings) in
            [("lost", "start 1000"), ("lost", "kind family"), ("f:own", "start 1")]
        {
            assert_eq!(a.create(name, settings).await.unwrap_err().code, code, "{name}");
        }
        assert_eq!(a.set("lost", 0).await.unwrap_err().code, code);
        b.set_fate(0, Fate::Works);
        pass_roll_call().await;
        for (name, id) in [("t", 5), ("f:1", 2), ("lost", 1001), ("f:own", 1001)] {
            assert_eq!(a.id(name).await, id, "{name}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_is_declared_during_the_doubt_is_made_after_the_skip() {
    let setup = replicated(None);
    drop(setup.start().await);
    promote(&setup, setup.snapshot(), "second");
    let node = setup.with_tag("start 50").start().await;
    lasting_doubt(&node, "t").await;
    node.skip("*", 10).await.unwrap();
    assert_eq!(node.id("t").await, 60);
    assert!(node.registry.is_ready());
}

#[tokio::test(start_paused = true)]
async fn a_skip_of_0_is_not_offered_once_a_commit_is_known_to_be_lost() {
    for has_lost in [false, true] {
        let (setup, a, b, replica) = pair().await;
        a.id("t").await;
        drop(b);
        promote(&setup, if has_lost { replica } else { setup.snapshot() }, "second");
        let error = lasting_doubt(&a, "t").await;
        assert_eq!(error.contains("has lost commits"), has_lost, "{error}");
        assert!(error.contains("`nextid repair --store store0 --skip <ids>`"), "{error}");
        assert_eq!(error.contains("--skip 0"), !has_lost, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_forgotten_a_lost_commit_does_not_answer() {
    let (setup, a, b, replica) = pair().await;
    for member in 0..=2 * COUNTERS_KEPT {
        b.id(&format!("f:{member}")).await;
    }
    promote(&setup, replica, "second");
    assert!(lasting_doubt(&a, "f:0").await.contains("b:6390"));
}

#[tokio::test(start_paused = true)]
async fn trust_waits_for_no_dead_node_unless_a_running_one_has_lost_a_commit() {
    for has_lost in [false, true] {
        let (setup, a, b, replica) = trusting_pair().await;
        assert_eq!([a.id("t").await, b.id("t").await], [2, 3]);
        drop(b);
        promote(&setup, if has_lost { replica } else { setup.snapshot() }, "second");
        if has_lost {
            assert!(lasting_doubt(&a, "t").await.contains("b:6390"));
        } else {
            pass_roll_call().await;
            assert_eq!(a.id("t").await, 4);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_node_that_proves_trust_wrong_halts_its_tags_and_brings_the_doubt_back() {
    let (setup, a, b, _) = trusting_pair().await;
    let dead = Setup { address: "dead:6390", ..setup.clone() }.start().await;
    let replica = setup.snapshot();
    assert_eq!([b.id("t").await, dead.id("f:1").await], [2, 1]);
    drop(dead);
    b.set_fate(0, Fate::Fails);
    promote(&setup, replica, "second");
    pass_roll_call().await;
    a.id("t").await;
    b.set_fate(0, Fate::Works);
    assert!(lasting_doubt(&a, "f:1").await.contains("dead:6390"));
    assert!(a.why_not("t").await.contains("halted"));
}

#[tokio::test(start_paused = true)]
async fn a_late_node_that_has_lost_nothing_halts_nothing() {
    let (setup, a, b, _) = trusting_pair().await;
    assert_eq!([b.id("t").await, b.id("f:1").await], [2, 1]);
    b.set_fate(0, Fate::Fails);
    promote(&setup, setup.snapshot(), "second");
    pass_ms(600_000).await;
    assert_eq!(a.id("t").await, 3);
    b.set_fate(0, Fate::Works);
    pass_ms(2500).await;
    assert_eq!([b.id("t").await, b.id("f:1").await], [4, 2]);
}

#[tokio::test(start_paused = true)]
async fn neither_a_skip_nor_trust_answers_for_a_primary_that_nobody_wrote_for_ten_minutes() {
    let trusting = || Setup { trust_failover: true, ..replicated(None) };
    for (minutes, stops_cleanly) in [(9, false), (9, true), (11, false), (11, true)] {
        for (setup, next) in [(replicated(Some(SKIP)), SKIP + 2), (trusting(), 2)] {
            let (setup, a, b, _) = pair_on(setup).await;
            pass_ms(3_600_000).await;
            for node in [a, b] {
                if stops_cleanly {
                    node.registry.close().await;
                }
            }
            pass_ms(minutes * 60_000).await;
            promote(&setup, setup.snapshot(), "second");
            let newcomer = setup.start().await;
            if minutes < 10 {
                pass_roll_call().await;
            } else {
                assert!(lasting_doubt(&newcomer, "t").await.contains("was last written at"));
                newcomer.skip("*", 0).await.unwrap();
            }
            assert_eq!(newcomer.id("t").await, next);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_a_skip_and_a_dead_node_only_the_tags_without_one_wait_and_a_repair_moves_all() {
    let (setup, a, b, replica) = pair_on(replicated(Some(SKIP))).await;
    drop(b);
    promote(&setup, replica, "second");
    assert_eq!(a.id("t").await, SKIP + 2);
    assert!(lasting_doubt(&a, "f:1").await.contains("b:6390"));
    assert!(a.registry.store_reports()[0].doubt.is_none());
    a.skip("f:", 7).await.unwrap();
    assert_eq!(a.id("f:1").await, 8);

    // Once it is struck off, the next failover doesn't wait for it.
    pass_ms(80_000).await;
    promote(&setup, setup.snapshot(), "third");
    pass_roll_call().await;
    assert_eq!([a.id("t").await, a.id("f:1").await], [2 * SKIP + 3, 9]);
    skip_ahead(setup.store(0), 100).await.unwrap();
    assert_eq!([a.id("t").await, a.id("f:1").await], [2 * SKIP + 104, 110]);
}

#[tokio::test(start_paused = true)]
async fn roll_calls_that_stay_open_keep_the_header_short() {
    let (setup, a, b, _) = pair_on(replicated(Some(SKIP))).await;
    drop(b);
    for round in 0..30 {
        promote(&setup, setup.snapshot(), &format!("server {round}"));
        drop(setup.start().await);
        pass_roll_call().await;
    }
    assert_eq!(header_of(setup.memory()).losses.all().len(), 8);
    assert!(lasting_doubt(&a, "f:1").await.contains("b:6390"));
    assert!(a.id("t").await > 30 * SKIP);
}

#[tokio::test(start_paused = true)]
async fn only_a_whole_copy_on_another_server_ends_its_doubt_by_a_roll_call() {
    for (sign, server, heals) in [
        (Sign::OtherValue, "second", true),
        (Sign::OtherValue, "first", false),
        (Sign::MissingStamp, "second", false),
        (Sign::ForeignStamp, "second", false),
    ] {
        let (setup, a, b, backup) = pair().await;
        assert_eq!(b.id("t").await, 2);
        promote(&setup, sign.on(backup, "other"), server);
        pass_roll_call().await;
        let drawn = a.draw("t", DrawRequest::UpTo(1)).await.map_err(|refusal| refusal.code);
        assert_eq!(drawn, if heals { Ok(vec![3]) } else { Err(Code::Unsafe) }, "{sign:?} {server}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_roll_call_ends_no_doubt_from_before_the_move() {
    let (setup, a, _b, backup) = pair().await;
    setup.put_back(Sign::OtherValue.on(backup, "restored"));
    pass_roll_call().await;
    promote(&setup, Sign::OtherValue.on(setup.snapshot(), "moved"), "second");
    lasting_doubt(&a, "t").await;
}

#[tokio::test(start_paused = true)]
async fn commits_that_are_lost_in_the_same_place_stop_every_reserve() {
    let (setup, a, b, _) = pair().await;
    a.create("loose", "").await.unwrap();
    pass_ms(1100).await;
    let before = setup.snapshot();
    assert_eq!(b.id("loose").await, 1);
    b.set_fate(0, Fate::Fails);
    setup.put_back(before);
    assert_eq!(a.id("loose").await, 1, "nothing has shown the loss yet");
    b.set_fate(0, Fate::Works);
    pass_ms(2500).await;
    for node in [a, b] {
        assert!(node.why_not("loose").await.contains("IDs may have repeated"));
    }
}
