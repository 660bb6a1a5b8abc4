//! The limit on a store's members.

use futures_util::future::join_all;

use super::*;

fn stored(setup: &Setup) -> usize {
    setup.memory().data.lock().members.len()
}

#[tokio::test(start_paused = true)]
async fn one_node_makes_exactly_as_many_as_the_limit_and_old_members_go_on() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let limit = 1 + seed as usize * 7;
        let setup = Setup { max_members: limit as u64, ..Setup::alone() };
        let mut last = BTreeMap::new();
        for _ in 0..3 {
            let node = setup.start().await;
            node.create("f:", "kind family").await.unwrap();
            for _ in 0..10 {
                let names: Vec<_> =
                    (0..random.usize(1..60)).map(|_| format!("f:{}", random.u32(..300))).collect();
                let draws = join_all(names.iter().map(|name| node.ids(name, 1))).await;
                for (name, drawn) in names.into_iter().zip(draws) {
                    match drawn {
                        Ok(ids) => assert_eq!(last.insert(name, ids[0]).unwrap_or(0) + 1, ids[0]),
                        Err(refusal) => {
                            assert!(
                                refusal.code == Code::Limit && !last.contains_key(&name),
                                "{refusal}"
                            );
                            assert_eq!(stored(&setup), limit);
                        }
                    }
                }
            }
        }
        assert_eq!((stored(&setup), last.len()), (limit, limit));
    }
}

#[tokio::test(start_paused = true)]
async fn no_kind_of_request_makes_a_member_past_the_limit_and_other_nodes_follow() {
    let setup = Setup { max_members: 2, ..Setup::shared() };
    let (a, b) = (setup.start().await, setup.start().await);
    a.create("f:", "kind family").await.unwrap();
    a.create("strict", "order strict").await.unwrap();
    assert_eq!([a.id("f:1").await, a.id("f:2").await], [1, 1]);
    pass_ms(11_000).await;
    let full = "has reached its limit of 2; raise limits.members";
    assert_says(b.set("f:3", 5).await, full);
    assert_says(b.set_if_new("f:3", 5).await, full);
    assert_says(b.advance("f:3", 5).await, full);
    assert_says(b.draw_from("f:3", 1, 1).await, full);
    let (read, drawn) = tokio::join!(b.get("f:3"), b.ids("f:3", 1));
    assert_says(drawn, full);
    assert_eq!((read, stored(&setup)), (None, 2));
    b.set("f:1", 50).await.unwrap();
    assert!(!b.set_if_new("f:2", 50).await.unwrap());
    assert_eq!([b.id("f:1").await, b.id("f:2").await, b.id("strict").await], [51, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_roll_call_puts_members_back_whatever_the_limit() {
    let setup = Setup { max_members: 2, ..replicated(None) };
    let node = setup.start().await;
    node.create("f:", "kind family").await.unwrap();
    node.id("f:1").await;
    pass_ms(2000).await;
    let replica = setup.snapshot();
    assert_eq!(node.id("f:2").await, 1);
    fail_over(&setup, replica);
    pass_roll_call().await;
    assert_eq!(node.id("f:2").await, 2);
}
