//! Counters that have no value yet, and so look absent on every node.

use super::*;

async fn get(node: &Node, name: &str) -> Result<Option<i64>, Refusal> {
    node.perform(name, Operation::Read).await
}

#[tokio::test(start_paused = true)]
async fn of_a_seed_and_a_first_draw_on_two_nodes_one_comes_first() {
    for settings in ["", "order strict"] {
        let mut seeded = 0;
        for delay_ms in 0..80 {
            let setup = Setup::shared().with_tag(settings);
            let (a, b) = (setup.try_start(1).await.unwrap(), setup.try_start(2).await.unwrap());
            see_each_other().await;
            [&a, &b].iter().for_each(|node| node.set_fate(0, Fate::Slow(Duration::from_millis(4))));
            let draw = async {
                pass_ms(delay_ms).await;
                b.id("t").await
            };
            let seed = async {
                pass_ms(20).await;
                a.set_if_new("t", 5000).await
            };
            let (is_new, id) = tokio::join!(seed, draw);
            // The other node may be the first to reserve for a loose tag.
            let first = if is_new.unwrap() { 5001 } else { 1 };
            assert!(id == first || (settings.is_empty() && id == first + 2000), "{id}");
            seeded += u64::from(first > 1);
        }
        assert!((1..80).contains(&seeded), "{seeded}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_declared_tag_gets_its_reserve_once_any_node_has_used_it() {
    let setup = Setup::shared().with_tag("");
    let (a, b) = (setup.try_start(1).await.unwrap(), setup.try_start(2).await.unwrap());
    pass_ms(60_000).await;
    assert!(b.registry.is_ready() && get(&b, "t").await == Ok(None));
    assert_eq!(a.id("t").await, 1);
    see_each_other().await;
    b.set_fate(0, Fate::Hangs);
    assert!(b.id("t").await > 1);
}

#[tokio::test(start_paused = true)]
async fn no_tag_looks_absent_while_one_of_its_stripes_is_silent() {
    let setup = Setup::striped().with_tag("");
    let (a, b) = (setup.try_start(1).await.unwrap(), setup.try_start(2).await.unwrap());
    a.set_fate(0, Fate::Unanswered);
    b.set_fate(1, Fate::Unanswered);
    pass_ms(5000).await;
    assert!(a.id("t").await >= BLOCK);
    assert_eq!(get(&b, "t").await.unwrap_err().code, Code::Loading);
    assert_eq!(b.set_if_new("t", 7).await.unwrap_err().code, Code::Loading);
    b.set_fate(1, Fate::Works);
    pass_ms(5000).await;
    assert_eq!(b.set_if_new("t", 7).await, Ok(false));
}

#[tokio::test(start_paused = true)]
async fn a_mark_that_leaf_has_moved_is_a_value() {
    let setup = Setup::shared().with_tag("");
    let node = setup.start().await;
    setup.marks("t").insert(Slot::Segment, 2001);
    assert_eq!((node.set_if_new("t", 7).await, get(&node, "t").await), (Ok(false), Ok(Some(2000))));
}

#[tokio::test(start_paused = true)]
async fn a_skip_keeps_no_seed_out_and_a_seed_undoes_no_skip() {
    for (seed, next) in [(7, 1001), (5000, 5001)] {
        let setup = Setup::shared().with_tag("");
        setup.start().await.registry.close().await;
        skip_ahead(setup.store(0), 1000).await.unwrap();
        let node = setup.start().await;
        assert_eq!((node.set_if_new("t", seed).await, node.id("t").await), (Ok(true), next));
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_counts_as_new_only_if_the_tag_could_have_issued_its_ids() {
    for (first, last, is_new, next) in [
        (1, 7, false, 1001),
        (1, 5000, false, 5001),
        (1000, 1000, false, 1001),
        (1001, 5000, true, 5001),
    ] {
        let setup = Setup::shared().with_tag("");
        setup.start().await.registry.close().await;
        skip_ahead(setup.store(0), 1000).await.unwrap();
        let node = setup.start().await;
        let before = node.perform("t", Operation::Start { first, last }).await.unwrap();
        assert_eq!((before.is_none(), node.id("t").await), (is_new, next), "{first}");
    }
    let node = Setup::striped().with_tag("").start().await;
    assert!(node.perform("t", Operation::Start { first: 1, last: 1 }).await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_start_does_not_count_as_new_if_a_failover_may_have_lost_the_name() {
    let setup = replicated(Some(SKIP));
    let dead = setup.start().await;
    let replica = setup.snapshot();
    dead.create("t", "").await.unwrap();
    assert_eq!(dead.id("t").await, 1);
    drop(dead);
    promote(&setup, replica, "second");
    let node = setup.start().await;
    pass_roll_call().await;
    let before = node.perform("t", Operation::Start { first: 1, last: 5 }).await.unwrap();
    assert_eq!((before.is_none(), node.id("t").await), (false, SKIP + 6));
}
