//! Stores of earlier formats, written here by hand. `tests/server/release.rs` has the released binaries.

use serde_json::{Value, json};

use super::*;

/// A store whose header has these fields, and whose tags have these definitions and a mark of 1001.
fn old_store(format: u32, fields: Value, tags: &[(&str, Value)]) -> Setup {
    let setup = replicated(None);
    let merged = |mut base: Value, more: &Value| {
        base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        Some(base.to_string())
    };
    let header = json!({"format": format, "id": "old", "stripe": "0/1", "retired": false, "partial_migrations": 0});
    let mut data = setup.memory().data.lock();
    data.head.header = merged(header, &fields);
    for (name, fields) in tags {
        data.head.revision += 1;
        let definition = merged(json!({"version": 1, "floor": 1}), fields);
        let revision = data.head.revision;
        let marks = [(Slot::Segment, 1001)].into();
        data.records
            .insert((*name).into(), Record { definition, revision, marks, ..Record::default() });
    }
    drop(data);
    setup
}

/// A store with two failovers that skipped 100,000 IDs and a billion, and a repair that skipped 50.
fn with_skips_owed() -> Setup {
    let skips =
        json!({"failovers": 2, "failover_ids": 1_000_100_000u64, "repairs": 1, "repair_ids": 50});
    let header = json!({
        "skips": skips, "failover_skip": 1_000_000_000u64, "failover_ms": TestClock::START_MS - 9000,
        "forgot_until_ms": TestClock::START_MS - 5000, "forgot_ids": 1_000_100_050u64, "forgot_failovers": 2,
    });
    let tags = [
        ("owes-all", json!({})),
        ("owes-none", json!({"skipped": skips})),
        ("own", json!({"settings": {"failover_skip": "7"}})),
        ("int", json!({"settings": {"max": "2147483647"}})),
        ("halted", json!({"skipped": skips, "halted_below": 5000})),
    ];
    old_store(2, header, &tags)
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_can_be_interrupted_at_any_call_and_loses_no_skip() {
    for (stop_at, fate) in (0..).flat_map(|call| [(call, Fate::Fails), (call, Fate::Unanswered)]) {
        let setup = with_skips_owed();
        let mut calls = 0..;
        setup
            .memory()
            .decide(move || if calls.next() >= Some(stop_at) { fate } else { Fate::Works });
        let is_done = upgrade(vec![setup.store(0)]).await.is_ok();
        setup.memory().decide(|| Fate::Works);
        let node = setup.start().await;
        node.create("new", "").await.unwrap();
        for (tag, id) in [
            ("owes-all", 1_000_101_051),
            ("owes-none", 1001),
            ("own", 1065),
            ("new", 1_000_100_051),
        ] {
            assert_eq!(node.id(tag).await, id, "{tag}, stopped at call {stop_at}");
        }
        assert!(node.id("int").await > 101_050, "the totals hide a skip that it could use");
        assert_eq!(least_to_advance(&node.drain("halted").await), 4999);
        assert!(header_of(setup.memory()).upgrading.is_none());
        if is_done {
            assert!(stop_at > 5);
            return;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failover_that_loses_the_upgrade_is_still_skipped() {
    let header = json!({"primary": {"server": "first", "term": 0}});
    let setup = Setup { failover_skip: Some(SKIP), ..old_store(2, header, &[("t", json!({}))]) };
    let replica = setup.snapshot();
    let node = setup.start().await;
    assert_eq!(node.id("t").await, 1001);
    promote(&setup, replica, "second");
    pass_ms(3500).await;
    assert_eq!(node.id("t").await, SKIP + 1001);
}

#[tokio::test(start_paused = true)]
async fn only_a_server_or_the_command_upgrades_a_store_that_old_nodes_may_be_using() {
    let setup = old_store(1, json!({}), &[("t", json!({}))]);
    let mut library = setup.clone();
    library.options.stops_old_nodes = false;
    let refusals = [
        library.try_start(0).await.err().unwrap(),
        skip_ahead(setup.store(0), 5).await.unwrap_err(),
        migrate(setup.store(0), Setup::shared().store(0), None).await.unwrap_err(),
    ];
    for refusal in refusals {
        assert!(format!("{refusal:#}").contains("`nextid upgrade`"), "{refusal:#}");
    }
    assert_eq!(header_of(setup.memory()).format(), 1);
    upgrade(vec![setup.store(0)]).await.unwrap();
    assert_eq!(library.start().await.id("t").await, 1001);
}

#[tokio::test(start_paused = true)]
async fn a_skip_of_unknown_size_keeps_new_tags_to_admins_even_after_a_migration() {
    let source = old_store(1, json!({"forgot_until_ms": TestClock::START_MS}), &[]);
    let target = Setup::shared();
    upgrade(vec![source.store(0)]).await.unwrap();
    skip_ahead(source.store(0), 1000).await.unwrap();
    assert_eq!(source.start().await.create("t", "").await.unwrap_err().code, Code::NoTag);
    migrate(source.store(0), target.store(0), None).await.unwrap();
    let node = target.start().await;
    assert_eq!(node.create("t", "").await.unwrap_err().code, Code::NoTag);
    node.create("t", "start 7").await.unwrap();
    assert_eq!(node.id("t").await, 7);
}
