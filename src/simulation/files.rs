//! Nodes whose config files differ, or have grown old.

use super::*;

/// `main`, with one more store for `o*`.
fn with_other(main: &Setup) -> Setup {
    let mut setup = main.clone();
    setup.stores.push(StoreSetup::for_tags(&["o*"]));
    setup
}

#[tokio::test(start_paused = true)]
async fn of_two_files_that_route_a_new_name_apart_at_most_one_creates_it() {
    for head_start_ms in 0..12 {
        let old = Setup::shared();
        let new = with_other(&old);
        // It has both stores, and routes the name to the first.
        let mut crossed = new.clone();
        crossed.stores[1].tags = vec![pattern("none")];
        let nodes = [old.start().await, new.start().await, crossed.start().await];
        see_each_other().await;
        for (store, node) in
            [(0, &nodes[0]), (0, &nodes[1]), (1, &nodes[1]), (0, &nodes[2]), (1, &nodes[2])]
        {
            node.set_fate(store, Fate::Slow(Duration::from_millis(2 + 2 * store as u64)));
        }
        for (name, rival) in [("o1", &nodes[0]), ("o2", &nodes[2])] {
            let late = async {
                pass_ms(head_start_ms).await;
                rival.create(name, "").await
            };
            let (first, second) = tokio::join!(nodes[1].create(name, ""), late);
            assert!(first.is_ok() != second.is_ok(), "{head_start_ms}: {first:?} {second:?}");
            assert!(new.stage(0, name).is_open() != new.stage(1, name).is_open());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_lacks_a_store_refuses_its_tags_and_harms_no_other_node() {
    let mut wrong = Setup::shared();
    let right = with_other(&wrong);
    // This tag is made without the main store, which so has no claim for it.
    let only_other = Setup { stores: right.stores[1..].into(), ..Setup::shared() };
    only_other.start().await.create("old", "").await.unwrap();
    let node = right.start().await;
    node.create("order", "").await.unwrap();
    wrong.options.declared.auto_create = Some(vec![Pattern::any()]);
    wrong.options.declared.tags.insert("order".into(), GivenSettings::default());
    let wrong = wrong.start().await;
    for tag in ["old", "order"] {
        let refusal = wrong.draw(tag, DrawRequest::UpTo(1)).await.unwrap_err();
        assert!(
            refusal.code == Code::Unsafe
                && refusal.message.contains(&header_of(&right.stores[1].memory).id)
        );
        assert!(wrong.create(tag, "start 5").await.is_err() && wrong.set(tag, 5).await.is_err());
        pass_ms(1100).await;
        assert_eq!(node.id(tag).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_with_a_store_of_their_own_share_a_name_only_by_stripes() {
    for stripes in [[None; 2], [Some(stripe("0/2")), Some(stripe("1/2"))]] {
        let common = Memory::default();
        let mut nodes = Vec::new();
        for stripe in stripes {
            let own = StoreSetup { stripe, ..StoreSetup::default() };
            let alone = Setup { stores: vec![own.clone()], ..Setup::shared() };
            alone.start().await.create("old", "").await.unwrap();
            let stores =
                vec![own, StoreSetup { memory: common.clone(), ..StoreSetup::for_tags(&["o"]) }];
            nodes.push(Setup { stores, ..alone }.start().await);
        }
        nodes[0].create("new", "").await.unwrap();
        let striped = stripes[0].is_some();
        assert_eq!(nodes[1].create("new", "").await.is_ok(), striped);
        pass_ms(2500).await;
        for tag in ["old", "new"] {
            assert_eq!(nodes[0].id(tag).await, 1);
            assert_eq!(nodes[1].draw(tag, DrawRequest::UpTo(1)).await.is_ok(), striped);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_follows_its_tag_through_migrations() {
    let main = Setup::shared();
    let [first, second, third] = [(); 3].map(|()| with_other(&main));
    let node = first.start().await;
    node.create("order", "").await.unwrap();
    node.id("order").await;
    drop(node);
    migrate(first.store(1), second.store(1), None).await.unwrap();
    migrate(second.store(1), third.store(1), None).await.unwrap();
    let node = third.start().await;
    assert!(node.id("order").await > 1000);
    assert_eq!(main.stage(0, "order").elsewhere()[0].id, header_of(&third.stores[1].memory).id);
    // And when the store that keeps it is migrated, the claim goes along.
    let next = Setup::shared();
    migrate(main.store(0), next.store(0), None).await.unwrap();
    assert_eq!(next.start().await.create("order", "").await.unwrap_err().code, Code::Unsafe);
}

#[tokio::test(start_paused = true)]
async fn a_name_whose_store_is_lost_comes_back_only_with_a_start() {
    let main = Setup::shared();
    let lost = with_other(&main);
    lost.start().await.create("order", "").await.unwrap();
    let node = with_other(&main).start().await;
    assert!(node.create("order", "start 900").await.unwrap_err().message.contains("--lost"));
    let released =
        release_claims(main.store(0), &header_of(&lost.stores[1].memory).id).await.unwrap();
    assert_eq!(released, 1);
    assert_eq!(node.create("order", "").await.unwrap_err().code, Code::NoTag);
    node.create("order", "start 900").await.unwrap();
    assert_eq!(node.id("order").await, 900);
    assert_eq!(lost.start().await.refusal("order").await, Code::Unsafe);
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_was_migrated_to_a_lost_store_can_be_made_again() {
    for routed_to_a_new_store in [false, true] {
        let main = Setup::shared();
        main.start().await.create("order", "").await.unwrap();
        main.start().await.id("order").await;
        let lost = with_other(&main);
        migrate(lost.store(0), lost.store(1), Some(pattern("o*"))).await.unwrap();
        assert!(main.start().await.drain("order").await.message.contains("--lost"));
        release_claims(main.store(0), &header_of(&lost.stores[1].memory).id).await.unwrap();
        let file = if routed_to_a_new_store { with_other(&main) } else { main };
        let node = file.start().await;
        assert_eq!(node.refusal("order").await, Code::NoTag, "the stale mark is not served");
        assert_eq!(node.create("order", "").await.unwrap_err().code, Code::NoTag);
        node.create("order", "start 900000").await.unwrap();
        assert_eq!(node.id("order").await, 900_000);
        assert!(file.start().await.id("order").await > 900_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_snowflake_tag_of_a_lost_store_comes_back_past_the_windows_that_nodes_hold() {
    let main = Setup::shared();
    let lost = with_other(&main);
    let holder = lost.start().await;
    holder.create("order", "kind snowflake").await.unwrap();
    let last = holder.id("order").await;
    holder.set_fate(1, Fate::Fails);
    release_claims(main.store(0), &header_of(&lost.stores[1].memory).id).await.unwrap();
    let node = main.start().await;
    node.create("order", &format!("kind snowflake start {last}")).await.unwrap();
    node.id("order").await;
    let window_ms = holder.report("order").reserve_seconds.unwrap() * 1e3;
    assert!(node.report("order").drift_ms as f64 >= window_ms && window_ms > 500_000.0);
}

#[tokio::test(start_paused = true)]
async fn a_second_stripe_can_join_a_tags_route() {
    let both = Setup::striped();
    let mut one = both.clone();
    one.stores[1].tags = vec![pattern("none")];
    one.start().await.create("t", "").await.unwrap();
    let node = both.start().await;
    node.set_fate(0, Fate::Fails);
    assert_eq!(node.id("t").await, BLOCK);
}

#[tokio::test(start_paused = true)]
async fn one_of_two_conflicting_creations_wins_in_whatever_order_stripes_are_listed() {
    let (forward, mut backward) = (Setup::striped(), Setup::striped());
    backward.stores = forward.stores.iter().rev().cloned().collect();
    let (a, b) = (forward.start().await, backward.start().await);
    see_each_other().await;
    let (first, second) = tokio::join!(a.create("t", ""), b.create("t", "kind snowflake"));
    assert!(first.is_ok() != second.is_ok(), "{first:?} {second:?}");
    pass_ms(1100).await;
    assert_ne!(a.id("t").await, b.id("t").await);
}

#[tokio::test(start_paused = true)]
async fn max_is_never_set_below_what_any_node_has_issued() {
    let mut setup = Setup::shared();
    let (busy, idle) = (setup.start().await, setup.start().await);
    busy.create("t", "").await.unwrap();
    busy.draw("t", DrawRequest::Exactly(5000)).await.unwrap();
    assert!(idle.alter("t", "max 100").await.unwrap_err().message.contains("already issued"));
    busy.create("raised", "start 5000").await.unwrap();
    for tag in ["t", "raised"] {
        setup.options.declared.tags.insert(tag.into(), parse_settings("max 100 description old"));
    }
    let old = setup.start().await;
    pass_ms(1100).await;
    for (node, tag) in [(&old, "t"), (&busy, "t"), (&old, "raised")] {
        assert!(node.id(tag).await >= 5000);
        assert_eq!(node.registry.open(tag).await.unwrap().tag.state().settings.description, "old");
    }
    // What a node holds itself, it knows to be unissued.
    busy.create("own", "").await.unwrap();
    busy.id("own").await;
    busy.alter("own", "max 1").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_snowflake_tag_outside_its_time_stops_no_other_tag() {
    let mut setup = Setup::alone();
    let soon = format!("kind snowflake epoch {}", TestClock::START_MS + 5000);
    let ended = "kind snowflake layout time:10,sequence:2";
    for (tag, settings) in [("early", &*soon), ("ended", ended), ("t", "")] {
        setup.options.declared.tags.insert(tag.into(), parse_settings(settings));
    }
    let node = setup.start().await;
    assert!(node.registry.is_ready() && node.id("t").await == 1);
    assert_eq!(
        [node.refusal("early").await, node.refusal("ended").await],
        [Code::Clock, Code::Exhausted]
    );
    pass_ms(6000).await;
    node.id("early").await;
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_a_restored_store_forgot_does_not_start_again_in_another() {
    let main = Setup::shared();
    let node = main.start().await;
    let backup = main.snapshot();
    node.create("order", "").await.unwrap();
    node.id("order").await;
    drop(node);
    main.put_back(backup);
    skip_tags(main.store(0), "none", 0).await.unwrap();
    let node = with_other(&main).start().await;
    assert_eq!(node.create("order", "").await.unwrap_err().code, Code::NoTag);
    skip_ahead(main.store(0), 5000).await.unwrap();
    pass_ms(1100).await;
    assert_eq!(node.create("order", "max 999").await.unwrap_err().code, Code::NoTag);
    node.create("order", "").await.unwrap();
    assert_eq!(node.id("order").await, 5001);
}

/// If it counted twice, the tag would start lower once the claim was gone.
#[tokio::test(start_paused = true)]
async fn a_restored_stores_skip_counts_once_even_if_a_claim_names_it() {
    let mut setup = with_other(&Setup::shared());
    setup.stores[1].tags = vec![pattern("none")];
    let node = setup.start().await;
    let backup = setup.snapshot();
    node.create("order", "").await.unwrap();
    drop(node);
    setup.put_back(backup);
    skip_ahead(setup.store(0), 5000).await.unwrap();
    let node = with_other(&setup).start().await;
    node.create("order", "").await.unwrap();
    assert_eq!(node.id("order").await, 5001);
}

#[tokio::test(start_paused = true)]
async fn a_stale_answer_that_was_asked_for_later_lets_no_tag_start_in_a_second_store() {
    let right = Setup::shared();
    right.start().await.create("t", "").await.unwrap();
    let stores = vec![
        StoreSetup::default(),
        StoreSetup { memory: right.memory().clone(), ..StoreSetup::for_tags(&["other"]) },
    ];
    let wrong = Setup { stores, ..Setup::shared() }.start().await;
    wrong.registry.catalog().learn("t", 1, u64::MAX, &StoredTag::default()).unwrap();
    assert!(wrong.create("t", "").await.unwrap_err().message.contains("outside its route"));
}
