//! Several nodes and several stores: changes, rewinds, routes, stripes and migration.

use super::*;

/// Leaves the tag as a repair does that finds an early definition, and no record of a migration.
async fn halt(setup: &Setup, tag: &str) {
    let store = enrolled(setup).await;
    let loaded = store.load(tag).await.unwrap();
    let mut stored = StoredTag::of(&loaded.record).unwrap();
    stored.definition.version = 1;
    assert!(stored.apply(StageEvent::Halt(Halt {
        below: stored.definition.floor,
        cause: HaltCause::MayHaveMoved
    })));
    assert!(store.define(&loaded, &stored.encode(), 0).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_change_reaches_the_other_nodes() {
    let setup = Setup::shared();
    let (a, b) = (setup.start().await, setup.start().await);
    assert_eq!(b.refusal("t").await, Code::NoTag, "first use creates nothing on a shared store");
    a.create("t", "").await.unwrap();
    assert_eq!(b.id("t").await, 1);
    a.advance("t", 500).await.unwrap();
    pass_ms(2000).await;
    assert_eq!(b.id("t").await, 501);
    a.registry.drop_tag("t").await.unwrap();
    pass_ms(2000).await;
    assert_eq!(b.refusal("t").await, Code::NoTag);
    let mark = setup.mark("t", Slot::Segment);
    a.create("t", "").await.unwrap();
    pass_ms(2000).await;
    assert_eq!(b.id("t").await, mark);
}

#[tokio::test(start_paused = true)]
async fn a_reserve_that_an_advance_discards_is_replaced() {
    let setup = Setup::shared();
    let (a, b) = (setup.start().await, setup.start().await);
    a.create("t", "").await.unwrap();
    b.id("t").await;
    a.advance("t", 1_000_000).await.unwrap();
    pass_ms(2000).await;
    b.set_fate(0, Fate::Fails);
    assert_eq!(b.id("t").await, 1_000_001);
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_hangs_holds_up_changes_only_briefly() {
    let setup = Setup::shared();
    let (a, b) = (setup.start().await, setup.start().await);
    a.create("t", "").await.unwrap();
    pass_ms(1500).await;
    a.registry.drop_tag("t").await.unwrap();
    // A poll reads the head, the receipts, and then the changes.
    let mut calls = 0..;
    b.links[0].decide(move || if calls.next() == Some(2) { Fate::Hangs } else { Fate::Works });
    pass_ms(5000).await;
    assert!(b.registry.tags().get(b"t").unwrap().is_dropped());
}

#[tokio::test(start_paused = true)]
async fn a_store_that_went_backwards_is_in_doubt_and_too_small_a_skip_halts_the_tag() {
    for settings in ["step 10 max_step 10", "kind snowflake reserve_for 100ms"] {
        for lost_definition in [false, true] {
            let setup = Setup::shared();
            let node = setup.start().await;
            let empty = setup.snapshot();
            node.create("t", settings).await.unwrap();
            let backup = if lost_definition { empty } else { setup.snapshot() };
            let last = node.draw("t", DrawRequest::Exactly(100)).await.unwrap()[99];
            pass_ms(1).await;
            setup.put_back(backup);
            pass_ms(1100).await;
            assert!(node.drain("t").await.message.contains("IDs may have repeated"));
            node.skip("*", 0).await.unwrap();
            pass_ms(1000).await;
            if settings.contains("snowflake") {
                assert!(setup.start().await.id("t").await > last, "any skip covers a window");
                continue;
            }
            let fresh = setup.start().await;
            let refusal = fresh.draw("t", DrawRequest::UpTo(1)).await.unwrap_err();
            assert_eq!(fresh.advance("t", last).await.unwrap_err().code, Code::Unsafe);
            let least = least_to_advance(&refusal);
            fresh.advance("t", least).await.unwrap();
            assert!(fresh.id("t").await > least);
            pass_ms(2000).await;
            assert!(node.id("t").await > least && !node.report("t").halted);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_lifts_no_halt_even_on_a_node_that_has_a_reserve() {
    let setup = Setup::shared();
    let node = setup.start().await;
    node.create("t", "").await.unwrap();
    node.id("t").await;
    halt(&setup, "t").await;
    node.set("t", 5).await.unwrap();
    assert_eq!(setup.start().await.refusal("t").await, Code::Unsafe);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_tag_that_leaves_the_config_file_is_no_longer_awaited() {
    let mut setup = Setup::shared();
    setup.options.max_tags = 1;
    let first = setup.start().await;
    first.create("old", "").await.unwrap();
    first.registry.drop_tag("old").await.unwrap();
    first.create("new", "").await.unwrap();
    setup.options.declared.tags.insert("old".into(), GivenSettings::default());
    let node = setup.start().await;
    assert_eq!(node.refusal("old").await, Code::Limit);
    node.registry.reload(DeclaredTags::default()).unwrap().await;
    assert_eq!(node.refusal("old").await, Code::NoTag);
}

#[tokio::test(start_paused = true)]
async fn a_lossy_failover_is_noticed_without_any_traffic() {
    let setup = Setup::shared();
    let node = setup.start().await;
    node.create("t", "").await.unwrap();
    let replica = setup.snapshot();
    node.id("t").await;
    node.set_fate(0, Fate::Fails);
    pass_ms(2000).await;
    setup.put_back(replica);
    node.set_fate(0, Fate::Works);
    pass_ms(2000).await;
    assert_eq!(setup.start().await.refusal("t").await, Code::Unsafe);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_one_store_leaves_the_others_tags_alone() {
    let mut setup = Setup::shared();
    setup.stores.push(StoreSetup::for_tags(&["far*"]));
    let node = setup.start().await;
    for tag in ["near", "far"] {
        node.create(tag, "").await.unwrap();
    }
    assert!(setup.stage(1, "far").is_open() && setup.stage(1, "near").is_claim());
    node.set_fate(1, Fate::Fails);
    assert_eq!(node.refusal("far").await, Code::Loading);
    node.draw("near", DrawRequest::Exactly(100_000)).await.unwrap();
    node.alter("near", "step 5").await.unwrap();
    assert_eq!(
        node.create("new", "").await.unwrap_err().code,
        Code::Loading,
        "that store might know it"
    );
}

#[tokio::test(start_paused = true)]
async fn a_tag_outside_its_route_is_refused_until_it_is_migrated() {
    let mut setup = Setup::shared();
    let old = setup.start().await;
    old.create("far", "").await.unwrap();
    old.create("near", "").await.unwrap();
    old.id("far").await;
    setup.stores.push(StoreSetup::for_tags(&["far*"]));
    let new = setup.start().await;
    assert_eq!(new.refusal("far").await, Code::Unsafe);
    assert_eq!(new.create("far", "").await.unwrap_err().code, Code::Unsafe);
    migrate(setup.store(0), setup.store(1), Some(pattern("far*"))).await.unwrap();
    pass_ms(2000).await;
    assert_eq!(new.id("far").await, setup.mark("far", Slot::Segment));
    assert_eq!(old.drain("far").await.code, Code::Unsafe);
    assert_eq!(old.id("near").await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_was_migrated_somewhere_else_is_not_made_anew() {
    let mut setup = Setup::shared();
    setup.start().await.create("far", "").await.unwrap();
    migrate(setup.store(0), Setup::shared().store(0), Some(Pattern::any())).await.unwrap();
    setup.stores.push(StoreSetup::for_tags(&["far*"]));
    assert_eq!(setup.start().await.create("far", "").await.unwrap_err().code, Code::Unsafe);
}

#[tokio::test(start_paused = true)]
async fn a_striped_tag_moves_between_its_stores_and_keeps_rising() {
    let node = Setup::striped().start().await;
    node.create("t", "step 10 max_step 10").await.unwrap();
    let mut last = 0;
    for (down, block) in [(1, 0), (0, 1), (1, 2)] {
        node.set_fate(down, Fate::Fails);
        node.set_fate(1 - down, Fate::Works);
        pass_ms(3000).await;
        let ids = node.draw("t", DrawRequest::Exactly(1000)).await.unwrap();
        assert!(ids[0] > last && ids.is_sorted());
        last = ids[999];
        assert_eq!(last / BLOCK, block);
        assert_eq!(node.advance("t", last).await.unwrap_err().code, Code::Loading);
    }
    for _ in 0..3 {
        let ids = node.draw("t", DrawRequest::Consecutive(700_000)).await.unwrap();
        assert_eq!((ids[699_999] - ids[0], ids[0] / BLOCK % 2), (699_999, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn stripes_that_overlap_are_refused() {
    let mut setup = Setup::striped();
    setup.stores[1].stripe = Some(stripe("2/4"));
    assert_eq!(setup.start().await.create("t", "").await.unwrap_err().code, Code::Unsafe);
    setup.stores[1].stripe = Some(stripe("1/2"));
    let refused = setup.try_start(0).await.err().unwrap();
    assert!(format!("{refused:#}").contains("its stripe is 2/4 for good"));
}

#[tokio::test(start_paused = true)]
async fn migration_into_stripes_survives_an_interruption_at_every_call() {
    for fail_at in 0.. {
        let (source, target) = (Setup::shared(), Setup::striped());
        let old = source.start().await;
        for (tag, settings) in [("t", ""), ("gone", ""), ("time", "kind snowflake")] {
            old.create(tag, settings).await.unwrap();
            old.id(tag).await;
        }
        old.registry.drop_tag("gone").await.unwrap();
        let mut calls = 0..;
        target.memory().decide(move || {
            if calls.next() == Some(fail_at) { Fate::Unanswered } else { Fate::Works }
        });
        let interrupted = migrate(source.store(0), target.store(0), None).await.is_err();
        target.memory().decide(|| Fate::Works);
        let new = target.start().await;
        let mark = source.mark("t", Slot::Segment);
        if source.memory().data.lock().records["t"]
            .definition
            .as_ref()
            .unwrap()
            .contains("moved_to")
        {
            let afresh = new.set_if_new("t", 0).await;
            assert_ne!(afresh, Ok(true), "a retired tag is never new to the target");
        }
        assert!(
            new.draw("t", DrawRequest::UpTo(1)).await.map_or(interrupted, |ids| ids[0] >= mark)
        );
        for stripe in [0, 0, 1] {
            migrate(source.store(0), target.store(stripe), None).await.unwrap();
        }
        pass_ms(2000).await;
        assert_eq!(old.drain("t").await.code, Code::Unsafe);
        assert!(new.id("t").await >= mark);
        assert_eq!(new.refusal("gone").await, Code::NoTag);
        new.id("time").await;
        assert_eq!(new.report("time").worker, Some(2), "the old node may still be using number 0");
        if !interrupted {
            assert!(fail_at > 10);
            return;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn migration_refuses_whatever_could_repeat_an_id() {
    let [source, conflicting, first, second, third] = [(); 5].map(|()| Setup::shared());
    let refusal = async |from: &Setup, to: &Setup| {
        format!(
            "{:#}",
            migrate(from.store(0), to.store(0), Some(Pattern::any())).await.unwrap_err()
        )
    };
    let node = source.start().await;
    node.create("t", "").await.unwrap();
    conflicting.start().await.create("t", "kind snowflake").await.unwrap();
    assert!(refusal(&source, &conflicting).await.contains("other settings"));
    assert_eq!(node.id("t").await, 1, "a conflict retires nothing");
    migrate(source.store(0), first.store(0), None).await.unwrap();
    assert!(refusal(&source, &second).await.contains("already migrated"));
    migrate(first.store(0), third.store(0), Some(Pattern::any())).await.unwrap();
    assert!(refusal(&source, &first).await.contains("third store"));
    assert!(refusal(&Setup::striped(), &second).await.contains("not within"));
    // Going back is safe, since it retires the tag where it was.
    migrate(third.store(0), first.store(0), Some(Pattern::any())).await.unwrap();
    assert_eq!(first.start().await.id("t").await, source.mark("t", Slot::Segment));
    assert_eq!(third.start().await.refusal("t").await, Code::Unsafe);
}

#[tokio::test(start_paused = true)]
async fn a_halt_goes_along_with_a_migration_until_it_is_lifted_in_the_target() {
    let move_all = async |from: &Setup, to: &Setup| {
        migrate(from.store(0), to.store(0), Some(Pattern::any())).await.unwrap()
    };
    // The target has a later version: as a tag of its own, or as a copy that came and left again.
    for closed in [false, true] {
        let (source, target) = (Setup::shared(), Setup::shared());
        let node = target.start().await;
        node.create("t", "").await.unwrap();
        node.advance("t", 5).await.unwrap();
        drop(node);
        if closed {
            move_all(&target, &source).await;
            move_all(&source, &target).await;
            move_all(&target, &source).await;
        } else {
            source.start().await.create("t", "").await.unwrap();
        }
        halt(&source, "t").await;
        move_all(&source, &target).await;
        let node = target.start().await;
        assert_eq!(node.refusal("t").await, Code::Unsafe);
        node.advance("t", 100).await.unwrap();
        move_all(&source, &target).await;
        assert!(target.start().await.id("t").await > 100);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stripe_that_was_not_migrated_into_is_not_used() {
    let (source, target) = (Setup::shared(), Setup::striped());
    source.start().await.create("t", "start 5000000").await.unwrap();
    migrate(source.store(0), target.store(0), None).await.unwrap();
    let node = target.start().await;
    node.set_fate(0, Fate::Fails);
    assert_eq!(node.refusal("t").await, Code::Loading);
    assert!(target.stores[1].memory.data.lock().records.is_empty());
}
