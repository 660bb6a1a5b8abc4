//! Very many tags: what dropped ones keep, and what a node reads after a fault.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::*;

pub async fn create_use_and_drop(node: &Node, name: &str) -> u64 {
    node.create(name, "").await.unwrap();
    let id = node.id(name).await;
    node.registry.drop_tag(name).await.unwrap();
    id
}

#[tokio::test(start_paused = true)]
async fn tags_share_their_settings_and_keep_their_own_floors() {
    for setup in [Setup::alone(), Setup::shared()] {
        let first = setup.start().await;
        let tags = [("a", ""), ("b", ""), ("c", "order strict"), ("d", "order strict")];
        for ((name, settings), last) in tags.into_iter().zip([7000, 5000, 3000, 9000]) {
            first.create(name, settings).await.unwrap();
            first.id(name).await;
            first.advance(name, last).await.unwrap();
        }
        let second = setup.start().await;
        for node in [&first, &second] {
            let state = |name: &str| node.registry.tags().get(name.as_bytes()).unwrap().state();
            let [a, b, c, d] = ["a", "b", "c", "d"].map(state);
            assert!(
                std::ptr::eq(&a.settings, &b.settings) && std::ptr::eq(&c.settings, &d.settings)
            );
            assert_eq!([a, b, c, d].map(|it| it.definition().floor), [7001, 5001, 3001, 9001]);
        }
        for (name, id) in [("a", 7001), ("b", 5001), ("c", 3001), ("d", 9001)] {
            assert_eq!(first.id(name).await, id);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn dropped_tags_leave_memory_and_keep_their_marks() {
    for setup in [Setup::alone(), Setup::shared(), Setup::striped()] {
        let node = setup.start().await;
        node.create("kept", "").await.unwrap();
        let kept = node.id("kept").await;
        let first = create_use_and_drop(&node, "first").await;
        let in_memory = Arc::downgrade(&node.registry.tags().get(b"first").unwrap());
        for number in 0..5000 {
            create_use_and_drop(&node, &format!("t{number}")).await;
            assert!(
                node.registry
                    .tags()
                    .get(format!("t{}", number - number.min(1000)).as_bytes())
                    .is_some()
            );
        }
        assert!(in_memory.upgrade().is_none());
        assert_eq!(node.id("kept").await, kept + 1);
        for node in [node, setup.start().await] {
            assert!(
                node.registry.tags().all().count() < 2100 && node.registry.tags().live_count() == 1
            );
            assert_eq!(node.refusal("t7").await, Code::NoTag);
            assert!(node.set_if_new("t8", 0).await.is_err());
        }
        assert!(create_use_and_drop(&setup.start().await, "first").await > first);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_tag_stays_in_memory_while_it_is_ahead_of_the_clock() {
    let node = Setup::shared().start().await;
    let settings = "kind snowflake layout sonyflake max_borrow 1m";
    let mut last = 0;
    for name in ["forgotten", "again"] {
        node.create(name, settings).await.unwrap();
        last = node.draw(name, DrawRequest::Exactly(1_000_000)).await.unwrap()[999_999];
        node.registry.drop_tag(name).await.unwrap();
    }
    let churn = async || {
        for number in 0..2100 {
            create_use_and_drop(&node, &format!("t{number}")).await;
        }
    };
    churn().await;
    node.create("again", settings).await.unwrap();
    assert!(node.id("again").await > last);
    pass_ms(60_000).await;
    churn().await;
    assert!(node.registry.tags().get(b"forgotten").is_none());
}

/// Copies a tag under more names, as a busy node would have made them.
pub fn multiply(setup: &Setup, tag: &str, count: usize) {
    let data = &mut *setup.memory().data.lock();
    for number in 0..count {
        data.head.revision += 1;
        let record = Record { revision: data.head.revision, ..data.records[tag].clone() };
        data.records.insert(format!("{tag}{number:05}"), record);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_fault_tags_are_looked_at_a_few_at_a_time() {
    let setup = Setup::shared();
    let first = setup.start().await;
    first.create("t", "").await.unwrap();
    first.id("t").await;
    multiply(&setup, "t", 3000);
    let node = setup.start().await;
    for tag in node.registry.tags().all() {
        node.id(&tag.name).await;
    }
    node.set_fate(0, Fate::Fails);
    pass_ms(3000).await;
    // The last of them to be looked at loses its mark.
    setup.marks("t02999").clear();
    let calls = Arc::new(AtomicU64::new(0));
    let counter = calls.clone();
    node.links[0].decide(move || {
        counter.fetch_add(1, Relaxed);
        Fate::Works
    });
    for _ in 0..30 {
        pass_ms(100).await;
        assert!(calls.swap(0, Relaxed) < 400);
    }
    assert!(node.report("t02999").halted);
}

/// The new primary has given a long lost revision to another change.
#[tokio::test(start_paused = true)]
async fn after_a_rewind_all_tags_are_read_again_a_page_at_a_time() {
    let setup = replicated(Some(SKIP));
    let node = setup.start().await;
    node.create("t", "").await.unwrap();
    node.id("t").await;
    let early = setup.memory().data.lock().records["t"].clone();
    multiply(&setup, "t", 2 * PAGE + 5);
    let late = setup.start().await;
    assert_eq!(late.registry.tags().live_count(), 2 * PAGE as u64 + 6);
    drop(node);
    let mut replica = setup.snapshot();
    replica.records.extend(["a", "z"].map(|name| (name.to_owned(), early.clone())));
    promote(&setup, replica, "second");
    while late.registry.tags().get(b"a").is_none() {
        pass_ms(10).await;
    }
    pass_ms(1500).await;
    assert!(late.registry.tags().get(b"z").is_none());
    pass_ms(1000).await;
    assert!(late.registry.tags().get(b"z").is_some());
}
