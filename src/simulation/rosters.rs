//! Who is on a store's roster, case by case.

use super::*;
use crate::engine::NodeState;

/// The addresses on the roster as this node last read it, each with its state.
fn nodes(node: &Node) -> Vec<(String, NodeState)> {
    let nodes = node.registry.store_reports().remove(0).nodes;
    let mut nodes: Vec<_> = nodes.into_iter().map(|it| (it.address, it.state)).collect();
    nodes.sort_by(|a, b| a.0.cmp(&b.0));
    nodes
}

fn rows(setup: &Setup) -> usize {
    setup.memory().data.lock().receipts.len()
}

async fn start_at(setup: &Setup, address: &'static str) -> Node {
    Setup { address, ..setup.clone() }.start().await
}

#[tokio::test(start_paused = true)]
async fn a_node_is_listed_from_its_start_until_it_stops_or_has_been_silent_for_a_minute() {
    let setup = Setup::shared();
    let idle = start_at(&setup, "idle").await;
    let (killed, stopped) = (start_at(&setup, "killed").await, start_at(&setup, "stopped").await);
    idle.create("t", "").await.unwrap();
    killed.id("t").await;
    stopped.id("t").await;
    pass_ms(1100).await;
    assert_eq!(nodes(&idle).len(), 3);
    stopped.registry.close().await;
    drop(killed);
    pass_ms(55_000).await;
    assert_eq!(
        nodes(&idle),
        [("idle".into(), NodeState::Running), ("killed".into(), NodeState::Silent)]
    );
    pass_ms(20_000).await;
    assert_eq!((nodes(&idle), rows(&setup)), (vec![("idle".into(), NodeState::Running)], 1));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_was_struck_off_drops_its_reserves_halts_nothing_and_enrols_again() {
    let setup = replicated(None);
    let (idle, away) = (setup.start().await, setup.start().await);
    idle.create("t", "").await.unwrap();
    let (from_idle, from_away) = (idle.id("t").await, away.id("t").await);
    away.set_fate(0, Fate::Fails);
    pass_ms(80_000).await;
    // No later loss waits for it.
    promote(&setup, setup.snapshot(), "second");
    pass_roll_call().await;
    let mark = setup.mark("t", Slot::Segment);
    away.set_fate(0, Fate::Works);
    pass_ms(2500).await;
    assert!(from_away < mark && away.id("t").await == mark);
    assert_eq!(idle.id("t").await, from_idle + 1);
    assert_eq!((nodes(&idle).len(), header_of(setup.memory()).losses.all().len()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn an_outage_strikes_nobody_off() {
    let setup = Setup::shared();
    let (first, second) = (setup.start().await, setup.start().await);
    first.create("t", "").await.unwrap();
    assert_eq!(second.id("t").await, 1);
    pass_ms(6000).await;
    [&first, &second].iter().for_each(|node| node.set_fate(0, Fate::Fails));
    pass_ms(600_000).await;
    first.set_fate(0, Fate::Works);
    pass_ms(30_000).await;
    second.set_fate(0, Fate::Works);
    pass_ms(2500).await;
    assert_eq!(second.id("t").await, 2);
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_deleted_by_hand_counts_as_a_lost_commit() {
    let setup = replicated(None);
    let node = setup.start().await;
    node.create("t", "order strict").await.unwrap();
    node.id("t").await;
    setup.memory().data.lock().receipts.clear();
    assert!(node.why_not("t").await.contains("IDs may have repeated"));
}

#[tokio::test(start_paused = true)]
async fn tools_leave_the_roster_and_a_start_that_fails_joins_none() {
    let (source, target) = (Setup::shared(), Setup::shared());
    let node = source.start().await;
    node.create("t", "").await.unwrap();
    node.id("t").await;
    node.registry.close().await;
    skip_ahead(source.store(0), 5).await.unwrap();
    let wrong = source.with_tag("kind snowflake");
    assert!(wrong.try_start(0).await.is_err());
    migrate(source.store(0), target.store(0), None).await.unwrap();
    assert_eq!([rows(&source), rows(&target)], [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_roster_stays_short_where_no_process_runs_for_a_minute() {
    let setup = Setup::shared();
    for _ in 0..400 {
        drop(setup.start().await);
        setup.clock.step(60_000);
    }
    assert!((200..270).contains(&rows(&setup)), "{}", rows(&setup));
}

#[tokio::test(start_paused = true)]
async fn the_receipts_of_a_node_that_a_skip_has_passed_over_are_kept_for_a_day() {
    let setup = replicated(None);
    let node = setup.start().await;
    drop(setup.start().await);
    promote(&setup, setup.snapshot(), "second");
    pass_ms(120_000).await;
    assert_eq!(nodes(&node).iter().filter(|it| it.1 == NodeState::Absent).count(), 1);
    node.skip("*", 0).await.unwrap();
    pass_ms(120_000).await;
    assert_eq!((nodes(&node).len(), rows(&setup)), (1, 2));
    setup.clock.step(DAY_MS);
    pass_ms(20_000).await;
    assert_eq!(rows(&setup), 1);
}

#[tokio::test(start_paused = true)]
async fn a_node_between_two_entries_halts_nothing_for_a_failover_that_it_has_missed() {
    let setup = Setup { trust_failover: true, ..replicated(None) };
    let (stays, away) = (setup.start().await, setup.start().await);
    stays.create("t", "order strict").await.unwrap();
    assert_eq!(away.id("t").await, 1);
    away.set_fate(0, Fate::Fails);
    pass_ms(75_000).await;
    // It learns that it was struck off, and is cut off again before it can enrol.
    let store = away.registry.catalog().routes.store(0);
    away.set_fate(0, Fate::Works);
    store.probe().await.unwrap();
    away.set_fate(0, Fate::Fails);
    promote(&setup, setup.snapshot(), "second");
    pass_roll_call().await;
    away.set_fate(0, Fate::Works);
    pass_roll_call().await;
    assert_eq!([stays.id("t").await, away.id("t").await], [2, 3]);
}
