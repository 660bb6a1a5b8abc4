//! Stores that are found in another place, case by case.

use super::*;

/// The ways in which a back end can show a copy.
#[derive(Clone, Copy, Debug)]
pub enum Sign {
    /// A birth time, an OID or a cluster's id differs.
    OtherValue,
    MissingStamp,
    ForeignStamp,
}

impl Sign {
    pub const ALL: [Self; 3] = [Self::OtherValue, Self::MissingStamp, Self::ForeignStamp];

    /// The data as a copy of it looks. `name` must be new each time.
    pub fn on(self, mut data: Data, name: impl ToString) -> Data {
        let place = &mut data.head.place;
        match self {
            Self::OtherValue => drop(place.signals.insert("birth", Some(name.to_string()))),
            Self::MissingStamp => drop(place.signals.insert("stamp", None)),
            Self::ForeignStamp => place.is_foreign = true,
        }
        data
    }
}

/// Gives a new store signals. Without them, no copy is noticed.
pub fn give_place(memory: &Memory) {
    let signals = [("birth", Some("first".into())), ("stamp", None)].into();
    memory.data.lock().head.place = Place { signals, ..Place::default() };
}

/// A running node that has issued the ID 1 of the strict tag `t`, and a backup from then.
async fn backed_up() -> (Setup, Node, Data) {
    let setup = replicated(None);
    give_place(setup.memory());
    let node = setup.start().await;
    node.create("t", "order strict").await.unwrap();
    assert_eq!(node.id("t").await, 1);
    pass_ms(2000).await;
    let backup = setup.snapshot();
    (setup, node, backup)
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_noticed_whichever_call_is_the_last_before_a_crash() {
    for (sign, calls) in Sign::ALL.into_iter().flat_map(|sign| (0..8).map(move |n| (sign, n))) {
        let (setup, node, backup) = backed_up().await;
        assert_eq!(node.id("t").await, 2);
        drop(node);
        setup.put_back(sign.on(backup, "second"));
        let link = setup.memory().client(1);
        let mut fates = std::iter::repeat_n(Fate::Works, calls);
        link.decide(move || fates.next().unwrap_or(Fate::Fails));
        drop(link.store("default", true, None).probe().await);

        let node = setup.start().await;
        assert_eq!(node.refusal("t").await, Code::Unsafe, "{sign:?} after {calls} calls");
        node.skip("*", 10).await.unwrap();
        assert_eq!(node.id("t").await, 12);
    }
}

#[tokio::test(start_paused = true)]
async fn the_doubt_tells_the_time_of_the_copys_last_write() {
    let (setup, node, _) = backed_up().await;
    pass_ms(3_600_000).await;
    let written_ms = setup.clock.unix_ms();
    node.id("t").await;
    pass_ms(600_000).await;
    let backup = setup.snapshot();
    pass_ms(600_000).await;
    drop(node);
    setup.put_back(Sign::ForeignStamp.on(backup, ""));
    let doubt = setup.start().await.registry.store_reports()[0].doubt.clone().unwrap();
    assert!((written_ms..=written_ms + 1000).contains(&doubt.written_ms.unwrap()));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_wrote_nothing_since_the_backup_reserves_nothing_before_its_next_poll() {
    for sign in Sign::ALL {
        let (setup, idle, backup) = backed_up().await;
        assert_eq!(setup.try_start(1).await.unwrap().id("t").await, 2);
        setup.put_back(sign.on(backup, "second"));
        assert_eq!(idle.refusal("t").await, Code::Unsafe, "{sign:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_is_noticed_again_and_again_takes_one_skip() {
    let (setup, first, backup) = backed_up().await;
    let _second = setup.try_start(1).await.unwrap();
    setup.put_back(backup);
    for table in 0..5 {
        setup.put_back(Sign::OtherValue.on(setup.snapshot(), table));
        pass_ms(2500).await;
    }
    first.skip("*", 10).await.unwrap();
    pass_ms(2500).await;
    assert_eq!(first.id("t").await, 12);
}

#[tokio::test(start_paused = true)]
async fn a_mark_counts_as_lost_only_if_it_is_still_missing_after_the_skip() {
    for arrives in [true, false] {
        let (setup, node, backup) = backed_up().await;
        drop(node);
        setup.put_back(Sign::MissingStamp.on(backup, ""));
        let marks = std::mem::take(&mut *setup.marks("t"));
        let node = setup.start().await;
        assert_eq!(node.refusal("t").await, Code::Unsafe);
        drop(node.set("t", 0).await);
        if arrives {
            *setup.marks("t") = marks;
        }
        skip_ahead(setup.store(0), 10).await.unwrap();
        let drawn = setup.start().await.draw("t", DrawRequest::UpTo(1)).await;
        let expected = if arrives { Ok(vec![12]) } else { Err(Code::Unsafe) };
        assert_eq!(drawn.map_err(|refusal| refusal.code), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_knows_what_was_lost_halts_a_tag_only_if_the_skip_is_too_small() {
    for (skip, goes_on) in [(10_000, true), (0, false)] {
        let (setup, node, backup) = backed_up().await;
        node.create("later", "step 5").await.unwrap();
        node.alter("t", "description changed").await.unwrap();
        let last = [node.id("t").await, node.id("later").await];
        setup.put_back(Sign::OtherValue.on(backup, "second"));
        pass_ms(5000).await;
        assert!(node.drain("t").await.message.contains("in doubt"));
        node.skip("*", skip).await.unwrap();
        pass_ms(5000).await;
        for (tag, last) in ["t", "later"].into_iter().zip(last) {
            match node.draw(tag, DrawRequest::UpTo(1)).await {
                Ok(ids) => assert!(goes_on && ids[0] > last, "{tag}"),
                Err(refusal) => {
                    assert!(!goes_on && refusal.message.contains("halted"), "{refusal}")
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_for_one_tag_does_not_cover_the_next_copy() {
    let (setup, node, backup) = backed_up().await;
    setup.put_back(Sign::OtherValue.on(backup, "second"));
    pass_ms(2000).await;
    node.advance("t", 100).await.unwrap();
    let in_doubt = setup.snapshot();
    assert_eq!(node.id("t").await, 101);
    drop(node);
    setup.put_back(Sign::OtherValue.on(in_doubt, "third"));
    assert_eq!(setup.start().await.refusal("t").await, Code::Unsafe);
}

#[tokio::test(start_paused = true)]
async fn a_promotion_goes_on_by_its_skip_only_in_the_same_place() {
    for is_copy in [false, true] {
        let (mut setup, node, mut backup) = backed_up().await;
        drop(node);
        setup.failover_skip = Some(SKIP);
        if is_copy {
            backup = Sign::OtherValue.on(backup, "second");
        }
        promote(&setup, backup, "other");
        let node = setup.start().await;
        pass_ms(11_000).await;
        let drawn = node.draw("t", DrawRequest::UpTo(1)).await;
        let expected = if is_copy { Err(Code::Unsafe) } else { Ok(vec![SKIP + 2]) };
        assert_eq!(drawn.map_err(|refusal| refusal.code), expected);
    }
}
