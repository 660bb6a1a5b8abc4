//! Very many tags: what dropped ones keep, and what a node reads after a fault.

use super::*;

async fn create_use_and_drop(node: &Node, name: &str) -> u64 {
    node.create(name, "").await.unwrap();
    let id = node.id(name).await;
    node.registry.drop_tag(name).await.unwrap();
    id
}

#[tokio::test(start_paused = true)]
async fn dropped_tags_leave_memory_and_keep_their_marks() {
    for setup in [Setup::alone(), Setup::shared(), Setup::striped()] {
        let node = setup.start().await;
        node.create("kept", "").await.unwrap();
        let (kept, first) = (node.id("kept").await, create_use_and_drop(&node, "first").await);
        let in_memory = Arc::downgrade(&node.registry.get(b"first").unwrap());
        for number in 0..5000 {
            create_use_and_drop(&node, &format!("t{number}")).await;
            assert!(
                node.registry.get(format!("t{}", number - number.min(1000)).as_bytes()).is_some()
            );
        }
        assert!(in_memory.upgrade().is_none());
        assert_eq!(node.id("kept").await, kept + 1);
        for node in [node, setup.start().await] {
            assert!(node.registry.all().count() < 2100 && node.registry.live_count() == 1);
            assert_eq!(node.refusal("t7").await, Code::NoTag);
            assert!(node.registry.set_if_new("t8", 0).await.is_err());
        }
        assert!(create_use_and_drop(&setup.start().await, "first").await > first);
    }
}
