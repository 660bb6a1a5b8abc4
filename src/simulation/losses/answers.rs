//! Tags in doubt, and the answers that end it.

use super::*;

/// 2024-01-01, with four digits.
const TODAY: u64 = 202401010000;

/// A store that has lost the later half of what three kinds of counter have issued.
async fn restored() -> Setup {
    let setup = Setup::shared();
    let node = setup.start().await;
    let shop = "kind family period day digits 4";
    for (tag, settings) in [("order", "order strict"), ("chat:", "kind family"), ("shop:", shop)] {
        node.create(tag, settings).await.unwrap();
    }
    let draw = async |names: &[&str]| {
        for name in names {
            node.draw(name, DrawRequest::Exactly(10)).await.unwrap();
        }
    };
    draw(&["order", "chat:1", "shop:1"]).await;
    let backup = setup.snapshot();
    draw(&["order", "chat:1", "chat:2", "shop:1"]).await;
    drop(node);
    setup.put_back(backup);
    setup
}

/// The same, with an open loss in which no stored tag has an answer.
async fn in_doubt() -> Setup {
    let setup = restored().await;
    assert_eq!(skip_tags(setup.store(0), "other", 0).await.unwrap().in_doubt.len(), 3);
    setup
}

impl Node {
    async fn assert_in_doubt(&self, name: &str) {
        for operation in [Operation::Draw(DrawRequest::UpTo(1)), Operation::Read] {
            let refusal = self.perform(name, operation).await.unwrap_err();
            assert!(
                refusal.code == Code::Unsafe && refusal.message.contains("TAG SKIP"),
                "{refusal}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_tag_moves_by_its_own_skip_and_so_does_a_forgotten_name() {
    let setup = restored().await;
    for (tags, ids) in [("shop:*", 500), ("chat:*", 20), ("small*", 3), ("*", BILLION)] {
        skip_tags(setup.store(0), tags, ids).await.unwrap();
    }
    let node = setup.start().await;
    for tag in ["new", "small"] {
        node.create(tag, "").await.unwrap();
    }
    let expected = [
        ("order", BILLION + 11),
        ("chat:1", 31),
        ("chat:2", 21),
        ("shop:1", TODAY + 511),
        ("new", BILLION + 1),
        ("small", 4),
    ];
    for (name, id) in expected {
        assert_eq!(node.id(name).await, id, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_general_skip_leaves_a_tag_in_doubt_rather_than_use_it_up() {
    let setup = restored().await;
    setup.start().await.create("small", "max 999999").await.unwrap();
    let effects = skip_ahead(setup.store(0), BILLION).await.unwrap();
    let stuck: Vec<_> = effects.in_doubt.iter().map(|(name, it)| (&**name, it.too_large)).collect();
    assert_eq!(stuck, [("shop:", Some(BILLION)), ("small", Some(BILLION))]);
    let node = setup.start().await;
    for name in ["shop:1", "shop:2", "small"] {
        node.assert_in_doubt(name).await;
    }
    assert!(node.registry.is_ready() && !node.report("small").exhausted);
    let skipped = node.skip("s*", 100_000).await.unwrap();
    assert_eq!(skipped.moved, ["small"]);
    assert_eq!(skipped.in_doubt, ["shop:"]);
    assert_eq!((node.id("small").await, node.report("small").fault), (100_001, None));
    assert_eq!(node.skip("shop:*", 500).await.unwrap().moved, ["shop:"]);
    assert_eq!(node.id("shop:1").await, TODAY + 511);
}

#[tokio::test(start_paused = true)]
async fn a_periods_doubt_ends_with_the_period_in_which_the_loss_was_answered() {
    let setup = in_doubt().await;
    let node = setup.start().await;
    setup.clock.step(DAY_MS);
    node.assert_in_doubt("shop:1").await;
    node.skip("*", BILLION).await.unwrap();
    node.assert_in_doubt("shop:1").await;
    setup.clock.step(DAY_MS);
    assert!(node.report("shop:").in_doubt.is_none());
    assert_eq!(node.id("shop:1").await, TODAY + 20_001);
}

#[tokio::test(start_paused = true)]
async fn the_highest_ids_and_a_skip_of_0_leave_no_gap() {
    let setup = in_doubt().await;
    let node = setup.start().await;
    node.set("chat:1", 20).await.unwrap();
    node.perform("chat:2", Operation::Import(10)).await.unwrap();
    node.set("order", 20).await.unwrap();
    for name in ["chat:1", "chat:2", "chat:3", "order"] {
        node.assert_in_doubt(name).await;
    }
    node.skip("*", 0).await.unwrap();
    for (name, id) in [("chat:1", 21), ("chat:2", 11), ("chat:3", 1), ("order", 21)] {
        assert_eq!(node.id(name).await, id, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_admins_advance_answers_for_one_tag_and_a_programs_does_not() {
    let setup = in_doubt().await;
    let node = setup.start().await;
    assert!(!node.registry.is_ready());
    node.perform("order", Operation::Advance(15, Asker::Program)).await.unwrap();
    node.advance("chat:1", 20).await.unwrap();
    node.assert_in_doubt("order").await;
    node.assert_in_doubt("chat:1").await;
    node.advance("order", 20).await.unwrap();
    assert!(node.registry.is_ready());
    assert_eq!(node.id("order").await, 21);
    assert_eq!(node.skip("*", 100).await.unwrap().moved, ["chat:", "shop:"]);
    assert_eq!(node.id("order").await, 22);
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_is_made_in_doubt_waits_for_its_skip() {
    let setup = in_doubt().await;
    let node = setup.start().await;
    node.create("new", "").await.unwrap();
    node.create("time", "kind snowflake").await.unwrap();
    node.create("named", "start 7").await.unwrap();
    assert_eq!([node.refusal("new").await, node.refusal("time").await], [Code::Unsafe; 2]);
    assert_eq!(node.id("named").await, 7);
    node.skip("*", 100).await.unwrap();
    assert_eq!(node.id("new").await, 101);
    node.id("time").await;
    assert!(node.report("time").drift_ms >= 600_000);
}

#[tokio::test(start_paused = true)]
async fn a_running_node_only_answers() {
    let setup = restored().await;
    let (node, other) = (setup.start().await, setup.start().await);
    assert!(node.skip("*", 5).await.unwrap_err().message.contains("nothing that matches"));
    skip_tags(setup.store(0), "order", 100).await.unwrap();
    assert!(node.skip("order", 5).await.unwrap_err().message.contains("nothing that matches"));
    assert!(node.skip("chat:1*", 5).await.unwrap_err().message.contains("use 'chat:*'"));
    let tried = node.registry.skip(&pattern("*"), 5, true).await.unwrap();
    node.assert_in_doubt("chat:1").await;
    let skipped = node.skip("*", 5).await.unwrap();
    assert_eq!((skipped.moved, skipped.in_doubt), (tried.moved, tried.in_doubt));
    pass_ms(1100).await;
    assert_eq!([other.id("order").await, other.id("chat:1").await], [111, 16]);
}

#[tokio::test(start_paused = true)]
async fn a_loose_tag_in_doubt_issues_its_reserve_and_no_more() {
    let setup = Setup::shared();
    let node = setup.start().await;
    node.create("t", "").await.unwrap();
    node.id("t").await;
    let mark = setup.mark("t", Slot::Segment);
    skip_tags(setup.store(0), "other", 0).await.unwrap();
    pass_ms(1100).await;
    assert!(node.report("t").in_doubt.is_some());
    assert_eq!(node.id("t").await, 2);
    assert!(node.drain("t").await.message.contains("in doubt"));
    node.registry.close().await;
    assert_eq!(setup.mark("t", Slot::Segment), mark);
}

#[tokio::test(start_paused = true)]
async fn a_repair_always_has_its_effect() {
    let setup = restored().await;
    for (tags, ids) in [("order", 10), ("order", 100), ("*", 0), ("*", 1000)] {
        skip_tags(setup.store(0), tags, ids).await.unwrap();
    }
    let node = setup.start().await;
    assert_eq!([node.id("order").await, node.id("chat:1").await], [1121, 1011]);
}

#[tokio::test(start_paused = true)]
async fn an_old_doubt_does_not_swallow_the_skip_for_a_new_restore() {
    for in_backup in ["nothing", "a tag", "a dropped tag"] {
        let setup = restored().await;
        setup.start().await.create("t-old", "max 999").await.unwrap();
        skip_ahead(setup.store(0), 1000).await.unwrap();
        let draw = async |count| {
            let node = setup.start().await;
            node.create("t", "order strict").await.unwrap();
            node.draw("t", DrawRequest::Exactly(count)).await.unwrap()
        };
        if in_backup != "nothing" {
            draw(1).await;
        }
        if in_backup == "a dropped tag" {
            setup.start().await.registry.drop_tag("t").await.unwrap();
        }
        let backup = setup.snapshot();
        let last = draw(500).await[499];
        setup.put_back(backup);
        skip_tags(setup.store(0), "t*", 500).await.unwrap();
        skip_ahead(setup.store(0), 0).await.unwrap();
        assert_eq!(draw(1).await, [last + 1], "{in_backup}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_that_a_patterns_skip_would_use_up_gets_no_older_skip_instead() {
    let setup = restored().await;
    setup.start().await.create("t-old", "max 999").await.unwrap();
    skip_ahead(setup.store(0), 1000).await.unwrap();
    skip_tags(setup.store(0), "t*", BILLION).await.unwrap();
    let node = setup.start().await;
    assert_eq!(node.create("t", "max 999999").await.unwrap_err().code, Code::NoTag);
    node.create("u", "max 999999").await.unwrap();
    assert_eq!(node.id("u").await, 1001);
}

#[tokio::test(start_paused = true)]
async fn folding_old_losses_keeps_each_answer_of_an_idle_tag() {
    let setup = restored().await;
    skip_tags(setup.store(0), "chat:*", 20).await.unwrap();
    skip_ahead(setup.store(0), BILLION).await.unwrap();
    skip_tags(setup.store(0), "shop:*", 500).await.unwrap();
    for _ in 0..20 {
        assert!(skip_ahead(setup.store(0), 1).await.unwrap().in_doubt.is_empty());
    }
    let node = setup.start().await;
    assert_eq!(header_of(setup.memory()).losses.all().len(), 8);
    for (name, id) in [("order", BILLION + 31), ("chat:1", 51), ("shop:1", TODAY + 531)] {
        assert_eq!(node.id(name).await, id, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_in_doubt_is_migrated() {
    let source = in_doubt().await;
    let target = Setup::shared();
    let run = async || migrate(source.store(0), target.store(0), None).await;
    assert!(format!("{:#}", run().await.unwrap_err()).contains("the source is in doubt"));
    skip_ahead(source.store(0), BILLION).await.unwrap();
    assert!(format!("{:#}", run().await.unwrap_err()).contains("tag 'shop:': it is in doubt"));
    skip_tags(source.store(0), "shop:*", 500).await.unwrap();
    run().await.unwrap();
    let node = target.start().await;
    assert_eq!([node.id("order").await, node.id("shop:1").await], [BILLION + 11, TODAY + 511]);
}
