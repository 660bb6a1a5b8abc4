//! Migrations of families and strict tags.

use super::*;

async fn run(from: &Setup, to: &Setup, tags: Option<&str>) -> anyhow::Result<usize> {
    Ok(migrate(from.store(0), to.store(0), tags.map(pattern)).await?.moved)
}

#[tokio::test(start_paused = true)]
async fn a_family_moves_whole_with_its_skips_and_can_come_back() {
    let (from, to) = (Setup::shared(), Setup::alone());
    let node = from.start().await;
    node.create("seq:", "kind family").await.unwrap();
    for n in 1..200 {
        node.ids(&format!("seq:{n}"), n).await.unwrap();
    }
    drop(node);
    restore(&from, from.snapshot(), 1000).await;
    let old = from.start().await;
    assert_eq!(run(&from, &to, None).await.unwrap(), 1);
    assert_eq!(old.refusal("seq:1").await, Code::Unsafe);
    let node = to.start().await;
    for n in 0..200 {
        assert_eq!(node.id(&format!("seq:{n}")).await, 1001 + n);
    }
    drop(node);
    run(&to, &from, None).await.unwrap();
    assert_eq!(from.start().await.id("seq:7").await, 1009);
}

#[tokio::test(start_paused = true)]
async fn names_that_stay_behind_become_no_members_in_the_target() {
    let (from, to) = (Setup::shared(), Setup::shared());
    let (old, new) = (from.start().await, to.start().await);
    for (name, settings) in [("seq:", "kind family"), ("seq:tag", ""), ("seq:vip:", "kind family")]
    {
        old.create(name, settings).await.unwrap();
    }
    for name in ["seq:1", "seq:tag", "seq:vip:1"] {
        assert_eq!(old.id(name).await, 1);
    }
    assert_eq!(run(&from, &to, Some("seq:")).await.unwrap(), 1);
    assert_eq!(new.id("seq:1").await, 2);
    assert_eq!([new.refusal("seq:tag").await, new.refusal("seq:vip:1").await], [Code::Unsafe; 2]);
    assert_eq!([old.id("seq:tag").await, old.id("seq:vip:1").await], [2, 2]);
    assert_says(old.create("seq:2", "").await, "a migration has closed it");
}

#[tokio::test(start_paused = true)]
async fn a_name_that_is_a_member_on_either_side_stops_it_before_anything_retires() {
    for (name, settings) in [("seq:42", ""), ("seq:4", "kind family")] {
        let (with_member, with_name) = (Setup::shared(), Setup::shared());
        let (a, b) = (with_member.start().await, with_name.start().await);
        a.create("seq:", "kind family").await.unwrap();
        a.id("seq:42").await;
        b.create(name, settings).await.unwrap();
        assert_says(run(&with_member, &with_name, None).await, "in use as a member");
        assert_says(run(&with_name, &with_member, None).await, "in use as a member");
        assert_eq!([a.id("seq:42").await, b.id("seq:42").await], [2, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_strict_tag_goes_into_a_stripe() {
    let (from, mut striped) = (Setup::shared(), Setup::shared());
    striped.stores[0].stripe = Some(stripe("0/2"));
    from.start().await.create("t", "order strict").await.unwrap();
    assert_says(run(&from, &striped, None).await, "stripes have no common order");
}

#[tokio::test(start_paused = true)]
async fn a_name_that_stays_must_be_of_the_same_kind_in_the_target() {
    for (ours, theirs) in [("", "kind family"), ("kind family", "")] {
        let (from, to) = (Setup::shared(), Setup::shared());
        let node = from.start().await;
        node.create("a:", "kind family").await.unwrap();
        node.create("a:b:", ours).await.unwrap();
        to.start().await.create("a:b:", theirs).await.unwrap();
        assert_says(run(&from, &to, Some("a:")).await, "a family in only one of the stores");
    }
}
