//! Families, case by case: who owns a name, and what skips do to members.

use super::*;

const IN_USE: &str = "is in use as a member of the family";

#[tokio::test(start_paused = true)]
async fn a_name_belongs_to_its_own_record_or_the_longest_family() {
    let mut setup = Setup::shared();
    setup.options.declared.auto_create = Some(vec![Pattern::any()]);
    let (a, b) = (setup.start().await, setup.start().await);
    a.create("seq:old", "start 500").await.unwrap();
    a.create("seq:gone", "").await.unwrap();
    a.registry.drop_tag("seq:gone").await.unwrap();
    let row = Record { marks: [(Slot::Segment, 70)].into(), ..Default::default() };
    setup.memory().data.lock().records.insert("seq:leaf".into(), row);
    a.create("seq:", "kind family").await.unwrap();
    // The other node has not polled since. It must create no tag, and find no member where one is.
    assert_eq!([b.id("seq:1").await, a.id("seq:1").await], [1, 2]);
    a.create("seq:vip:", "kind family start 900").await.unwrap();
    assert_eq!(b.id("seq:vip:1").await, 900);
    a.create("seq:new", "start 300").await.unwrap();
    assert_eq!(
        [b.id("seq:new").await, b.id("seq:old").await, b.id("seq:leaf").await],
        [300, 500, 70]
    );
    assert_eq!(
        [b.refusal("seq:gone").await, b.refusal("seq:").await],
        [Code::NoTag, Code::WrongKind]
    );
    a.create("s", "kind family").await.unwrap();
    assert_eq!([b.id("seq:1").await, b.id("se").await], [3, 1]);
    assert_eq!(b.registry.tags().live_count(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_not_polled_finds_a_new_family() {
    let (_, a, b) = pair().await;
    a.create("seq:", "kind family").await.unwrap();
    a.id("seq:1").await;
    assert_eq!(b.get("seq:1").await, Some(1));
    a.create("other:", "kind family").await.unwrap();
    assert!(
        b.set_if_new("other:1", 7).await.unwrap() && !a.set_if_new("other:1", 0).await.unwrap()
    );
    assert_eq!((a.id("other:1").await, b.registry.tags().live_count()), (8, 2));
}

#[tokio::test(start_paused = true)]
async fn nothing_takes_a_member_over_even_once_its_family_is_dropped() {
    let (_, a, b) = pair().await;
    a.create("seq:", "kind family").await.unwrap();
    a.ids("seq:42", 5).await.unwrap();
    for _ in 0..2 {
        for (name, settings) in
            [("seq:42", ""), ("seq:4", "kind family"), ("seq:42", "kind family")]
        {
            assert_says(b.create(name, settings).await, IN_USE);
        }
        let _ = a.registry.drop_tag("seq:").await;
    }
    assert!(b.why_not("seq:42").await.contains("its family 'seq:': it was dropped"));
    assert_says(b.set("seq:7", 1).await, "dropped");
    assert_eq!(b.get("seq:42").await, None);
    b.create("seq:4", "").await.unwrap();
    b.create("seq:", "").await.unwrap();
    assert_eq!(b.id("seq:42").await, 6);
}

/// The first use comes at each moment of the creation in turn, from another node.
#[tokio::test(start_paused = true)]
async fn a_creation_and_a_first_use_agree_on_the_owner() {
    for (name, settings) in
        [("seq:42", "order strict start 100"), ("seq:4", "kind family start 100")]
    {
        let mut winners = std::collections::BTreeSet::new();
        for delay_ms in 0..150 {
            let (_, a, b) = pair().await;
            a.create("seq:", "kind family").await.unwrap();
            b.id("seq:1").await;
            a.set_fate(0, Fate::Slow(Duration::from_millis(10)));
            let draw = async {
                pass_ms(delay_ms).await;
                b.id("seq:42").await
            };
            let (created, first) = tokio::join!(a.create(name, settings), draw);
            assert_eq!(first, if created.is_ok() { 100 } else { 1 }, "{created:?}");
            assert_eq!(a.id("seq:42").await, first + 1);
            winners.insert(first);
        }
        assert_eq!(winners.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_creator_that_fails_at_any_step_holds_members_up_only_briefly() {
    for (shared, calls) in
        [true, false].into_iter().flat_map(|shared| (0..25).map(move |n| (shared, n)))
    {
        let setup = Setup { shared, ..Setup::alone() };
        let a = setup.start().await;
        a.create("seq:", "kind family").await.unwrap();
        let other = if shared { Some(setup.start().await) } else { None };
        let mut fates = std::iter::repeat_n(Fate::Works, calls).chain([Fate::Unanswered]);
        a.links[0].decide(move || fates.next().unwrap_or(Fate::Works));
        let _ = a.create("seq:4", "kind family start 100").await;
        a.set_fate(0, Fate::Works);
        pass_ms(100).await;
        let first = other.as_ref().unwrap_or(&a).id("seq:42").await;
        assert_eq!(first, if setup.stage(0, "seq:4") == Stage::Live { 100 } else { 1 });
        assert_eq!(a.id("seq:42").await, first + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_family_claims_its_prefix_in_every_store() {
    let mut both = Setup::shared();
    both.options.declared.auto_create = Some(vec![Pattern::any()]);
    both.stores.push(StoreSetup::for_tags(&["seq:", "far:x*"]));
    let lacking = Setup { stores: both.stores[..1].into(), ..both.clone() }.start().await;
    let node = both.start().await;
    node.create("seq:tag", "start 50").await.unwrap();
    node.create("seq:", "kind family").await.unwrap();
    assert_eq!([node.id("seq:1").await, node.id("seq:tag").await], [1, 50]);
    assert_eq!(both.stores[1].memory.data.lock().members.len(), 1, "members go with their family");
    assert!(lacking.why_not("seq:1").await.starts_with("UNSAFE its family 'seq:'"));
    assert_says(lacking.create("seq:1", "").await, "lives in the store with the id");
    assert_says(lacking.set("seq:1", 0).await, "lives in the store with the id");
    assert_says(node.create("seq:1", "").await, IN_USE);
    node.create("far:", "kind family").await.unwrap();
    node.id("far:x1").await;
    assert_says(node.create("far:x", "kind family").await, IN_USE);
    assert_eq!(node.id("far:x1").await, 2);
}

#[tokio::test(start_paused = true)]
async fn members_of_a_declared_family_wait_for_it() {
    let node = Setup::alone().start().await;
    let tags = [("seq:", "kind family"), ("seq:tag", "start 9")]
        .map(|(name, settings)| (name.into(), parse_settings(settings)));
    let declared = DeclaredTags { tags: tags.into(), ..DeclaredTags::default() };
    // The task that would write them never runs.
    drop(node.registry.reload(declared).unwrap());
    assert_eq!([node.id("seq:1").await, node.id("seq:tag").await], [1, 9]);
    assert_eq!(node.registry.tags().live_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn members_of_a_family_from_a_later_nextid_are_no_new_tags() {
    let setup = Setup::alone();
    setup.start().await.create("seq:", "kind family").await.unwrap();
    setup.edit_definition("seq:", |json| json.replace(r#"["family"]"#, r#"["family","later"]"#));
    assert!(setup.start().await.why_not("seq:1").await.contains("from a later nextid"));
}

#[tokio::test(start_paused = true)]
async fn a_restore_moves_members_that_the_backup_never_knew() {
    let (setup, a, _) = pair().await;
    a.create("seq:", "kind family").await.unwrap();
    a.ids("seq:old", 5).await.unwrap();
    let backup = setup.snapshot();
    a.ids("seq:old", 100).await.unwrap();
    a.ids("seq:new", 100).await.unwrap();
    drop(a);
    restore(&setup, backup, 100).await;
    let a = setup.start().await;
    assert_eq!((a.get("seq:old").await, a.get("seq:new").await), (Some(105), None));
    assert_eq!([a.id("seq:old").await, a.id("seq:new").await], [106, 101]);
    assert_says(a.set("seq:lost", 99).await, "it is at 100");
    a.set("seq:lost", 500).await.unwrap();
    a.advance("seq:new", 300).await.unwrap();
    assert_eq!([a.id("seq:lost").await, a.id("seq:new").await], [501, 301]);
    a.advance("seq:", 400).await.unwrap();
    assert_eq!(
        [a.id("seq:lost").await, a.id("seq:new").await, a.id("seq:x").await],
        [502, 401, 401]
    );
}

#[tokio::test(start_paused = true)]
async fn a_failover_moves_members_only_by_their_familys_own_skip() {
    let setup = replicated(Some(SKIP));
    let a = setup.start().await;
    for (family, settings) in [("own:", "failover_skip 50"), ("none:", ""), ("idle:", "")] {
        a.create(family, &format!("kind family {settings}")).await.unwrap();
        a.ids(&format!("{family}old"), 5).await.unwrap();
    }
    assert!(a.report("none:").unskipped && !a.report("own:").unskipped);
    let replica = setup.snapshot();
    for name in ["own:old", "own:new", "none:new"] {
        a.ids(name, 50).await.unwrap();
    }
    fail_over(&setup, replica);
    assert_eq!([a.id("own:old").await, a.id("own:new").await], [56, 51]);
    assert_eq!(a.refusal("idle:old").await, Code::Loading);
    pass_roll_call().await;
    assert_eq!(
        [a.id("idle:old").await, a.id("none:old").await, a.id("none:new").await],
        [6, 6, 51]
    );
}

#[tokio::test(start_paused = true)]
async fn a_skip_that_is_too_small_for_one_member_halts_its_family() {
    let (setup, a, _) = pair().await;
    a.create("seq:", "kind family failover_skip 50").await.unwrap();
    a.ids("seq:old", 500).await.unwrap();
    let replica = setup.snapshot();
    a.ids("seq:old", 50).await.unwrap();
    a.ids("seq:new", 51).await.unwrap();
    fail_over(&setup, replica);
    let halted = a.ids("seq:old", 1).await.unwrap_err();
    assert!(halted.message.starts_with("its family 'seq:': it is halted"), "{halted}");
    assert_says(a.advance("seq:old", 999).await, "halted");
    a.advance("seq:", least_to_advance(&halted)).await.unwrap();
    assert_eq!(a.id("seq:new").await, 551);
}

#[tokio::test(start_paused = true)]
async fn a_repair_lifts_a_familys_halt() {
    let (setup, a, _) = pair().await;
    a.create("seq:", "kind family").await.unwrap();
    a.set("seq:1", 5000).await.unwrap();
    let replica = setup.snapshot();
    a.id("seq:1").await;
    fail_over(&setup, replica);
    skip_ahead(setup.store(0), 0).await.unwrap();
    assert!(a.why_not("seq:2").await.contains("halted"));
    drop(a);
    restore(&setup, setup.snapshot(), 10).await;
    assert_eq!(setup.start().await.id("seq:1").await, 5011);
}

#[tokio::test(start_paused = true)]
async fn no_new_name_starts_a_forgotten_member_again() {
    for (skip, refusal) in
        [("failover_skip 1000", "may be a member that the store has forgotten"), ("", IN_USE)]
    {
        let (setup, a, _b) = pair().await;
        a.create("seq:", &format!("kind family {skip}")).await.unwrap();
        let replica = setup.snapshot();
        a.id("seq:42").await;
        fail_over(&setup, replica);
        pass_roll_call().await;
        assert_says(a.create("seq:42", "").await, refusal);
        assert_says(a.create("seq:4", "kind family").await, refusal);
        assert_eq!(a.create("seq:42", "start 50").await.is_ok(), !skip.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_family_whose_store_is_lost_comes_back_only_as_a_family() {
    let mut setup = Setup::shared();
    setup.stores.push(StoreSetup::for_tags(&["seq:"]));
    let node = setup.start().await;
    node.create("seq:", "kind family").await.unwrap();
    let lost = node.registry.store_reports().remove(1).id.unwrap();
    drop(node);
    setup.stores.pop();
    release_claims(setup.store(0), &lost).await.unwrap();
    let node = setup.start().await;
    assert_says(node.create("seq:", "start 9000").await, "its kind is family");
    assert_says(node.set("seq:", 9000).await, "its kind is family");
    node.create("seq:", "kind family start 9000").await.unwrap();
    assert_eq!(node.id("seq:1").await, 9000);
}

#[tokio::test(start_paused = true)]
async fn a_family_that_waits_for_the_names_holds_up_no_strict_tag() {
    let (_, a, b) = pair().await;
    a.create("seq:", "kind family").await.unwrap();
    a.create("strict", "order strict").await.unwrap();
    assert_eq!([b.id("seq:1").await, b.id("strict").await], [1, 1]);
    // This writer dies with its lock.
    let store = a.registry.catalog().routes.store(0);
    store.probe().await.unwrap();
    assert!(store.lock_names(&store.load("seq:").await.unwrap()).await.unwrap().is_some());
    let timed = async |name| {
        let started = tokio::time::Instant::now();
        (b.id(name).await, started.elapsed() >= Duration::from_millis(500))
    };
    assert_eq!(tokio::join!(timed("seq:1"), timed("strict")), ((2, true), (2, false)));
}
