//! Purging tags that were never used, and everything that must keep a used one from being purged.

use fastrand::Rng;

use super::machine::make_unreliable;
use super::*;

/// The settings of each kind of tag, and a name to draw from if the tag is called `t`.
const KINDS: [(&str, &str); 5] = [
    ("start 5000", "t"),
    ("kind snowflake", "t"),
    ("kind family start 7000", "t1"),
    ("order strict start 9000", "t"),
    ("period day", "t"),
];

impl Node {
    async fn drop_and_purge(&self, tag: &str) -> Result<(), Refusal> {
        self.registry.drop_tag(tag).await?;
        Ok(self.registry.purge(tag).await?)
    }

    async fn assert_is_kept(&self, tag: &str) {
        let refusal = self.drop_and_purge(tag).await.unwrap_err();
        assert!(refusal.code == Code::Unsafe && refusal.message.contains("may have"), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_purged_name_takes_any_kind_on_a_node_that_saw_or_missed_the_purge() {
    for ((old, old_name), (new, name)) in KINDS.into_iter().flat_map(|a| KINDS.map(|b| (a, b))) {
        for is_cut_off in [false, true] {
            let setup = Setup::shared();
            let (admin, other) = (setup.start().await, setup.start().await);
            admin.create("t", old).await.unwrap();
            drop(other.perform(old_name, Operation::Read).await);
            other.set_fate(0, if is_cut_off { Fate::Hangs } else { Fate::Works });
            admin.drop_and_purge("t").await.unwrap();
            assert_eq!(admin.refusal(old_name).await, Code::NoTag);
            pass_ms(1500).await;
            assert_eq!(other.registry.tags().live_count(), u64::from(is_cut_off));
            let new = new.replace("000", "");
            admin.create("t", &new).await.unwrap();
            other.set_fate(0, Fate::Works);
            pass_ms(8000).await;
            let fresh = Setup::shared().start().await;
            fresh.create("t", &new).await.unwrap();
            let (id, expected) = (other.id(name).await, fresh.id(name).await);
            assert!(id == expected || new.contains("snowflake"), "{old}, {new}: {id}");
            assert_ne!(admin.id(name).await, id);
            admin.assert_is_kept("t").await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn looking_at_a_tag_and_moving_it_do_not_use_it() {
    for setup in [Setup::alone(), Setup::shared(), Setup::striped()] {
        let node = setup.start().await;
        assert!(node.set_if_new("t", 5_000_000).await.unwrap());
        let last = node.perform("t", Operation::Read).await.unwrap().unwrap();
        assert!((5_000_000..6_000_000).contains(&last));
        node.set("t", 6_000_000).await.unwrap();
        node.advance("t", 7_000_000).await.unwrap();
        node.alter("t", "start 8000000").await.unwrap();
        assert_eq!(
            node.registry.purge("t").await.map_err(Refusal::from).unwrap_err().code,
            Code::Unsafe
        );
        drop(node);
        let node = setup.start().await;
        pass_ms(5000).await;
        node.drop_and_purge("t").await.unwrap();
        node.registry.purge("t").await.unwrap();
        assert!(node.set_if_new("t", 50).await.unwrap());
        assert_eq!(node.perform("t", Operation::Read).await.unwrap(), Some(50));
        assert_eq!(node.id("t").await, 51);
    }
}

#[tokio::test(start_paused = true)]
async fn a_draw_or_a_members_value_is_remembered_even_without_its_marks() {
    for (settings, name) in KINDS.into_iter().chain([("kind family", "t2")]) {
        let setup = Setup::alone();
        let node = setup.start().await;
        node.create("t", settings).await.unwrap();
        match name {
            "t2" => node.set(name, 5).await.unwrap(),
            _ => drop(node.id(name).await),
        }
        drop(node);
        let before = setup.snapshot();
        let mut after = Data { records: before.records, head: before.head, ..Data::default() };
        after.records.get_mut("t").unwrap().marks.clear();
        setup.put_back(after);
        setup.start().await.assert_is_kept("t").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_may_have_forgotten_the_first_draw_purges_nothing() {
    for (settings, name) in KINDS {
        for how in ["failover", "failover without a skip", "restore", "migration"] {
            let mut setup = replicated((how == "failover").then_some(SKIP));
            setup.start().await.create("t", settings).await.unwrap();
            let copy = setup.snapshot();
            match how {
                "migration" => {
                    let target = Setup::shared();
                    migrate(setup.store(0), target.store(0), None).await.unwrap();
                    setup = target;
                }
                _ => {
                    setup.start().await.id(name).await;
                    promote(&setup, copy, if how == "restore" { "first" } else { "second" });
                }
            }
            if how == "restore" {
                skip_ahead(setup.store(0), 10_000).await.unwrap();
            }
            setup.start().await.assert_is_kept("t").await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_is_lost_after_a_purge_takes_the_skip() {
    let setup = replicated(Some(SKIP));
    let node = setup.start().await;
    node.create("t", "kind snowflake").await.unwrap();
    node.drop_and_purge("t").await.unwrap();
    let replica = setup.snapshot();
    node.create("t", "").await.unwrap();
    assert_eq!(node.id("t").await, 1);
    drop(node);
    promote(&setup, replica, "second");
    let node = setup.start().await;
    node.create("t", "").await.unwrap();
    assert_eq!(node.id("t").await, SKIP + 1);
}

#[tokio::test(start_paused = true)]
async fn a_purge_that_a_failover_has_lost_never_forgets_a_tag_that_was_used_since() {
    let setup = replicated(None);
    let admin = setup.start().await;
    admin.create("t", "kind family").await.unwrap();
    let replica = setup.snapshot();
    admin.drop_and_purge("t").await.unwrap();
    admin.create("t", "start 7").await.unwrap();
    admin.set_fate(0, Fate::Hangs);
    promote(&setup, replica, "second");
    skip_ahead(setup.store(0), 0).await.unwrap();
    assert_eq!(setup.start().await.id("t1").await, 1);
    admin.set_fate(0, Fate::Works);
    pass_ms(10_000).await;
    assert_eq!(admin.id("t1").await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_leaf_has_moved_is_never_lowered() {
    let leaf_reserves = |setup: &Setup| *setup.marks("t").get_mut(&Slot::Segment).unwrap() += 1000;
    let setup = Setup::shared();
    let node = setup.start().await;
    node.create("t", "start 5000").await.unwrap();
    let behind = setup.start().await;
    node.drop_and_purge("t").await.unwrap();
    leaf_reserves(&setup);
    assert_eq!(node.create("t", "kind snowflake").await.unwrap_err().code, Code::Unsafe);
    let target = Setup::shared();
    let before = setup.snapshot();
    assert_eq!(behind.id("t").await, 1000);
    drop((node, behind));
    setup.put_back(before);
    migrate(setup.store(0), target.store(0), None).await.unwrap();
    assert_eq!(target.start().await.id("t").await, 1000);

    for advances in [false, true] {
        let setup = Setup::shared();
        let node = setup.start().await;
        node.create("t", "start 5000").await.unwrap();
        leaf_reserves(&setup);
        if advances {
            node.advance("t", 9000).await.unwrap();
        }
        node.assert_is_kept("t").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_of_leafs_that_ends_at_a_new_floor_is_still_a_use() {
    let setup = Setup::shared();
    let node = setup.start().await;
    node.set("t", 1000).await.unwrap();
    // A SET has written its floor, and Leaf moves the row before the SET does.
    setup.edit_definition("t", |text| text.replace(r#""floor":1001"#, r#""floor":2001"#));
    setup.marks("t").insert(Slot::Segment, 2001);
    node.set("t", 2000).await.unwrap();
    node.assert_is_kept("t").await;
}

#[tokio::test(start_paused = true)]
async fn a_purge_frees_a_familys_prefix_and_its_claims() {
    let mut setup = Setup::shared();
    setup.stores.push(StoreSetup::for_tags(&["none"]));
    setup.options.declared.auto_create = Some(vec![Pattern::any()]);
    let (admin, other) = (setup.start().await, setup.start().await);
    admin.create("t", "kind family start 500").await.unwrap();
    pass_ms(1500).await;
    admin.drop_and_purge("t").await.unwrap();
    assert_eq!((setup.stage(0, "t"), setup.stage(1, "t")), (Stage::Purged, Stage::Purged));
    pass_ms(1500).await;
    for (node, name) in [(&admin, "t1"), (&other, "t2"), (&setup.start().await, "t3")] {
        assert_eq!(node.id(name).await, 1);
    }
    let alone = Setup { stores: setup.stores[1..].into(), ..setup.clone() };
    assert_eq!(alone.start().await.id("t").await, 1);
    assert_eq!(admin.refusal("t").await, Code::Unsafe);
}

#[tokio::test(start_paused = true)]
async fn no_migration_gives_a_member_to_a_family_of_a_purged_name() {
    for is_purged_in_source in [false, true] {
        let (purged, other) = (Setup::shared(), Setup::shared());
        let node = purged.start().await;
        node.create("a:", "kind family").await.unwrap();
        node.create("a:b:", "kind family").await.unwrap();
        node.drop_and_purge("a:b:").await.unwrap();
        assert_eq!(node.id("a:b:1").await, 1);
        other.start().await.create("a:b:", "kind family").await.unwrap();
        let (from, to) = if is_purged_in_source { (&purged, &other) } else { (&other, &purged) };
        let refusal = migrate(from.store(0), to.store(0), None).await.map(drop).unwrap_err();
        assert!(format!("{refusal:#}").contains("start again"), "{refusal:#}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_with_purged_names_migrates_there_and_back() {
    let (source, target) = (Setup::shared(), Setup::shared());
    let node = source.start().await;
    node.create("a:", "kind family").await.unwrap();
    for name in ["t", "a:1"] {
        node.create(name, "start 50").await.unwrap();
        node.drop_and_purge(name).await.unwrap();
    }
    migrate(source.store(0), target.store(0), None).await.unwrap();
    let node = target.start().await;
    assert_eq!((node.refusal("a:1").await, node.id("a:2").await), (Code::NoTag, 1));
    let source_of_name = node.registry.open("a:1").await.unwrap();
    assert_eq!(node.registry.report_afresh(&source_of_name).await.0.next_id, None);
    migrate(target.store(0), source.store(0), None).await.unwrap();
    let node = source.start().await;
    node.create("t", "").await.unwrap();
    assert_eq!((node.id("t").await, node.id("a:2").await), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_purge_needs_all_stripes_and_a_tag_that_a_command_made() {
    let striped = Setup::striped();
    let node = Setup { stores: striped.stores[..1].into(), ..striped }.start().await;
    node.create("t", "").await.unwrap();
    assert!(node.drop_and_purge("t").await.unwrap_err().message.contains("stripes"));
    let setup = Setup::alone();
    drop(setup.with_tag("order strict").start().await);
    setup.start().await.assert_is_kept("t").await;
}

#[tokio::test(start_paused = true)]
async fn no_race_of_creating_drawing_and_purging_repeats_an_id() {
    let (mut purges, mut draws) = (0, 0);
    for seed in 0..600 {
        let mut random = Rng::with_seed(seed);
        let setup = if seed % 3 == 0 { Setup::striped() } else { Setup::shared() };
        let mut nodes = Vec::new();
        for client in 0..3 {
            nodes.push(setup.try_start(client).await.unwrap());
        }
        for link in nodes.iter().flat_map(|node| &node.links) {
            make_unreliable(link, random.fork(), || false);
        }
        let work = async |node: &Node, mut random: Rng| {
            let mut ids = Vec::new();
            let mut purges = 0;
            for _ in 0..60 {
                let tag = ["t", "u"][random.usize(..2)];
                let (settings, _) = KINDS[random.usize(..4)];
                let name = [tag.into(), format!("{tag}1")][random.usize(..2)].clone();
                match random.u8(..20) {
                    0..6 => drop(node.create(tag, settings).await),
                    6..10 => drop(node.registry.drop_tag(tag).await),
                    10..15 => purges += usize::from(node.registry.purge(tag).await.is_ok()),
                    15..17 => drop(node.perform(&name, Operation::Read).await),
                    17 => setup.stores.iter().for_each(|store| store.memory.deliver_delayed()),
                    _ => {
                        let drawn = node.draw(&name, DrawRequest::Exactly(3)).await;
                        ids.extend(drawn.into_iter().flatten().map(|id| (name.clone(), id)));
                    }
                }
                pass_ms(random.u64(..40)).await;
            }
            (ids, purges)
        };
        let work = nodes.iter().map(|node| work(node, random.fork()));
        let (ids, counts): (Vec<_>, Vec<_>) =
            futures_util::future::join_all(work).await.into_iter().unzip();
        let mut ids = ids.concat();
        ids.sort();
        assert!(ids.windows(2).all(|pair| pair[0] != pair[1]), "seed {seed}");
        for StoreSetup { memory, .. } in &setup.stores {
            for (name, record) in &memory.data.lock().records {
                // Absent would mean that the record of a purge has a mark.
                let stage = StoredTag::of(record).unwrap().stage().clone();
                assert!(stage.halt().is_none() && stage != Stage::Absent, "seed {seed}: {name}");
            }
        }
        for (name, _) in &ids {
            let is_purged = |store| setup.stage(store, &name[..1]) == Stage::Purged;
            assert!(!(0..setup.stores.len()).any(is_purged), "seed {seed}: {name}");
        }
        purges += counts.iter().sum::<usize>();
        draws += ids.len();
    }
    assert!(purges > 200 && draws > 500, "{purges} purges, {draws} IDs");
}
