//! A store's losses: each is judged by itself, and leaves a tag in doubt until it has a skip.

mod answers;
mod properties;

use super::*;

const BILLION: u64 = 1_000_000_000;

/// Promotes a replica that holds `data`, and has a node with this `failover_skip` notice it.
async fn fail_over_with_skip(setup: &Setup, data: Data, server: &str, skip: u64) {
    promote(setup, data, server);
    Setup { failover_skip: Some(skip), ..setup.clone() }.store(0).probe().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_switchover_with_too_large_a_skip_does_not_void_a_later_skip() {
    let setup = replicated(None);
    let node = setup.start().await;
    node.create("t", "max 2147483647").await.unwrap();
    node.id("t").await;
    drop(node);
    fail_over_with_skip(&setup, setup.snapshot(), "second", BILLION).await;
    let mark = setup.mark("t", Slot::Segment);
    let node = setup.start().await;
    node.skip("*", 0).await.unwrap();
    let replica = setup.snapshot();
    assert_eq!(node.id("t").await, mark);
    drop(node);
    fail_over_with_skip(&setup, replica, "third", 10_000_000).await;
    assert_eq!(setup.start().await.id("t").await, mark + 10_000_000);
}

#[tokio::test(start_paused = true)]
async fn a_switchover_with_too_large_a_skip_does_not_void_an_earlier_skip() {
    let setup = replicated(None);
    setup.start().await.create("t", "max 2147483647").await.unwrap();
    let replica = setup.snapshot();
    assert_eq!(setup.start().await.id("t").await, 1);
    fail_over_with_skip(&setup, replica, "second", 100_000).await;
    fail_over_with_skip(&setup, setup.snapshot(), "third", BILLION).await;
    let node = setup.start().await;
    node.skip("*", 0).await.unwrap();
    assert_eq!(node.id("t").await, 100_001);
}

#[tokio::test(start_paused = true)]
async fn a_failover_that_lost_nothing_leaves_no_trace() {
    let setup = replicated(None);
    let node = setup.start().await;
    node.create("chat:", "kind family").await.unwrap();
    promote(&setup, setup.snapshot(), "second");
    pass_roll_call().await;
    node.create("t", "max 99").await.unwrap();
    assert_eq!([node.id("t").await, node.id("chat:1").await], [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn many_losses_keep_the_header_short_and_lose_no_skip() {
    let setup = replicated(None);
    setup.start().await.create("idle", "").await.unwrap();
    for round in 0..50 {
        fail_over_with_skip(&setup, setup.snapshot(), &format!("server {round}"), 1000).await;
        skip_ahead(setup.store(0), 7).await.unwrap();
    }
    assert_eq!(header_of(setup.memory()).losses.all().len(), 16);
    let node = setup.start().await;
    node.create("new", "").await.unwrap();
    assert_eq!([node.id("idle").await, node.id("new").await], [50_351; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_header_that_needs_an_unknown_feature_is_refused() {
    let setup = Setup::shared();
    drop(setup.start().await);
    let header = header_of(setup.memory()).encode().replacen('{', r#"{"needs":["telepathy"],"#, 1);
    setup.memory().data.lock().head.header = Some(header);
    let refusal = setup.try_start(0).await.err().unwrap();
    assert!(format!("{refusal:#}").contains("telepathy"), "{refusal:#}");
}
