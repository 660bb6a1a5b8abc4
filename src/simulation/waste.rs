//! How many IDs a crash or a restart wastes, and that the reserve still rides out an outage.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::*;

/// Draws at a steady rate, ten times a second.
async fn steady(node: &Node, per_second: u64, seconds: u64) {
    for _ in 0..seconds * 10 {
        node.draw("t", DrawRequest::Exactly(per_second / 10)).await.unwrap();
        pass_ms(100).await;
    }
}

/// Draws single IDs, spread over one second.
async fn burst(node: &Node, count: u64) {
    for _ in 0..1000 {
        for _ in 0..count / 1000 {
            node.id("t").await;
        }
        pass_ms(1).await;
    }
}

/// Seeded bursts, steady load and idleness. Each reservation is held against the bound.
async fn check_the_bound(seed: u64) -> usize {
    let mut random = fastrand::Rng::with_seed(seed);
    let setup = if random.bool() { Setup::shared() } else { Setup::alone() };
    let step = [1, 10, 1000][random.usize(..3)];
    let reserve_for = Duration::from_secs([1, 10, 600][random.usize(..3)]);
    let max = [999_999, i32::MAX as u64, 1 << 52][random.usize(..3)];
    let node = setup.start().await;
    let settings = format!("step {step} max {max} reserve_for {}s", reserve_for.as_secs());
    node.create("t", &settings).await.unwrap();
    let mut recent = VecDeque::new();
    let mut in_recent = 0;
    let mut mark = 1;
    let mut checked = 0;
    for _ in 0..12 {
        let (most, pause_ms, draws) = match random.u8(..3) {
            0 => (random.u64(1..2000), 0, random.u64(1..300)),
            1 => (random.u64(1..200), random.u64(1..500), 300),
            _ => (1, random.u64(1000..400_000), 2),
        };
        for _ in 0..draws {
            let count = random.u64(1..=most);
            let now = Instant::now();
            let ids = match node.draw("t", DrawRequest::Exactly(count)).await {
                Err(refusal) if refusal.code == Code::Exhausted => return checked,
                ids => ids.unwrap(),
            };
            recent.push_back((now, count));
            in_recent += count;
            // A reservation may come at any time until the next draw, and looks back from there.
            while recent[0].0 + reserve_for < now {
                in_recent -= recent.pop_front().unwrap().1;
            }
            pass_ms(pause_ms).await;
            let before = std::mem::replace(&mut mark, setup.mark("t", Slot::Segment));
            if mark > before {
                let wasted = mark - 1 - ids[ids.len() - 1];
                let left = max + 1 - before;
                let bound = 2 * step + count + (10 * in_recent).min(left / 20);
                assert!(wasted <= bound, "seed {seed}, {settings}: {wasted} is above {bound}");
                checked += 1;
            }
        }
    }
    checked
}

#[tokio::test(start_paused = true)]
async fn no_traffic_makes_a_node_reserve_past_the_bound() {
    let mut checked = 0;
    for seed in 0..60 {
        checked += check_the_bound(seed).await;
    }
    assert!(checked > 1000, "{checked} reservations");
}

#[tokio::test(start_paused = true)]
async fn a_burst_and_a_crash_leave_a_small_gap() {
    for (settings, count, below) in [("max 999999", 3000, 30_000), ("", 20_000, 200_000)] {
        let setup = Setup::shared();
        let node = setup.start().await;
        node.create("t", settings).await.unwrap();
        burst(&node, count).await;
        drop(node);
        assert!((count..below).contains(&setup.start().await.id("t").await), "{settings}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_holds_a_small_share_of_what_others_have_left() {
    let setup = Setup::shared();
    let (node, other) = (setup.start().await, setup.start().await);
    node.create("t", "max 9999999").await.unwrap();
    steady(&node, 10_000, 3).await;
    other.draw("t", DrawRequest::Exactly(9_000_000)).await.unwrap();
    let before = setup.mark("t", Slot::Segment);
    let held = node.report("t").reserve_ids;
    steady(&node, 10_000, held / 10_000 + 1).await;
    assert!(node.report("t").reserve_ids <= (10_000_000 - before) / 20, "{:?}", node.report("t"));
}

#[tokio::test(start_paused = true)]
async fn the_outage_that_is_ridden_out_grows_to_reserve_for() {
    for per_second in [10, 300, 20_000] {
        for (traffic_seconds, outage_seconds) in [(10, 10), (180, 595)] {
            let node = Setup::shared().start().await;
            node.create("t", "").await.unwrap();
            steady(&node, per_second, traffic_seconds).await;
            node.set_fate(0, Fate::Fails);
            steady(&node, per_second, outage_seconds).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_node_restarts_without_a_gap_on_any_store() {
    for setup in [Setup::alone(), Setup::shared(), replicated(Some(SKIP))] {
        let node = setup.start().await;
        node.create("t", "").await.unwrap();
        burst(&node, 5000).await;
        node.registry.close().await;
        assert_eq!(node.refusal("t").await, Code::Loading);
        assert_eq!(setup.start().await.id("t").await, 5001);
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_last_segment_goes_back_and_other_nodes_go_on() {
    let setup = Setup::shared();
    let (first, second, last) = (setup.start().await, setup.start().await, setup.start().await);
    first.create("t", "").await.unwrap();
    let ids = [first.id("t").await, second.id("t").await, last.id("t").await];
    for node in [&first, &last] {
        node.registry.close().await;
        assert!(setup.mark("t", Slot::Segment) > ids[2]);
    }
    assert_eq!(setup.mark("t", Slot::Segment), ids[2] + 1);
    let rest = second.draw("t", DrawRequest::Exactly(3000)).await.unwrap();
    assert_eq!((rest[0], rest[2000]), (ids[1] + 1, ids[2] + 1));
}

/// The other node's segment ends at the very same value, so the mark alone tells nothing.
#[tokio::test(start_paused = true)]
async fn a_segment_that_the_store_has_lost_is_not_given_back() {
    for lost_after_ms in (5..150).step_by(10) {
        let setup = replicated(None);
        let (old, new) = (setup.start().await, setup.start().await);
        old.create("t", "").await.unwrap();
        see_each_other().await;
        let backup = setup.snapshot();
        old.id("t").await;
        let end = setup.mark("t", Slot::Segment);
        old.set_fate(0, Fate::Slow(Duration::from_millis(10)));
        let lose = async {
            pass_ms(lost_after_ms).await;
            setup.put_back(backup);
            new.id("t").await;
            assert_eq!(setup.mark("t", Slot::Segment), end);
        };
        tokio::join!(old.registry.close(), lose);
        assert_eq!(setup.mark("t", Slot::Segment), end, "lost after {lost_after_ms} ms");
    }
}

/// The stopping node's own segment survives, so nothing tells it of the loss.
#[tokio::test(start_paused = true)]
async fn giving_back_does_not_shorten_a_skip() {
    for (failover_skip, server) in [(Some(SKIP), "second"), (None, "second"), (None, "first")] {
        let setup = replicated(failover_skip);
        let (stopping, lost) = (setup.start().await, setup.start().await);
        lost.create("t", "").await.unwrap();
        stopping.id("t").await;
        let replica = setup.snapshot();
        let issued = lost.draw("t", DrawRequest::Exactly(SKIP - 1000)).await.unwrap();
        drop(lost);
        promote(&setup, replica, server);
        stopping.registry.catalog().routes.store(0).probe().await.unwrap();
        stopping.registry.close().await;
        if failover_skip.is_none() {
            skip_ahead(setup.store(0), SKIP).await.unwrap();
        }
        let next = setup.start().await.id("t").await;
        assert!(next > issued[issued.len() - 1], "{failover_skip:?}, {server}");
    }
}

/// The new floor lies inside what is being given back.
#[tokio::test(start_paused = true)]
async fn a_stop_beside_a_change_of_the_floor_halts_nothing() {
    for delay_ms in 0..120 {
        let setup = Setup::shared();
        let (stopping, other) = (setup.start().await, setup.start().await);
        let third = setup.start().await;
        see_each_other().await;
        stopping.create("t", "").await.unwrap();
        stopping.id("t").await;
        stopping.set_fate(0, Fate::Slow(Duration::from_millis(10)));
        other.set_fate(0, Fate::Slow(Duration::from_millis(14)));
        let change = async {
            pass_ms(delay_ms).await;
            other.advance("t", 500).await.unwrap();
        };
        let draw = async {
            stopping.registry.close().await;
            third.id("t").await
        };
        tokio::join!(change, draw);
        assert!(other.id("t").await >= 500, "{delay_ms} ms");
    }
}
