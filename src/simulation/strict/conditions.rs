//! Conditional draws, case by case.

use futures_util::future::join_all;

use super::*;

/// A strict tag and a member, each with the tag or family to create.
const KINDS: [(&str, &str, &str); 2] = [("t", "order strict", "t"), ("m:", "kind family", "m:1")];

#[tokio::test(start_paused = true)]
async fn of_many_draws_from_one_id_one_wins_and_the_rest_draw_nothing() {
    for (tag, settings, name) in KINDS {
        let (_, a, b) = pair().await;
        a.create(tag, settings).await.unwrap();
        let drawn = join_all([&a, &b, &a, &b].map(|node| node.draw_from(name, 1, 2))).await;
        assert_eq!(Vec::from_iter(drawn.into_iter().flat_map(Result::unwrap)), [[1, 2]]);
        let (plain, late) = tokio::join!(a.id(name), a.draw_from(name, 3, 1));
        assert_eq!((plain, late, b.id(name).await), (3, Ok(None), 4));
    }
}

#[tokio::test(start_paused = true)]
async fn after_midnight_a_conflict_moves_the_counter_to_the_new_day() {
    for (tag, settings, name) in KINDS {
        let (setup, a, b) = pair().await;
        a.create(tag, &format!("{settings} period day digits 2")).await.unwrap();
        assert_eq!(
            (a.draw_from(name, 1, 1).await, b.get(name).await),
            (Ok(None), Some(2024010100))
        );
        assert_eq!(b.draw_from(name, 2024010101, 98).await.unwrap().unwrap().len(), 98);
        assert_says(b.draw_from(name, 2024010199, 2).await, "EXHAUSTED");
        setup.clock.step(DAY_MS);
        assert_eq!(
            (a.draw_from(name, 2024010199, 1).await, b.get(name).await),
            (Ok(None), Some(2024010200))
        );
        assert_eq!(b.draw_from(name, 2024010201, 1).await, Ok(Some(vec![2024010201])));
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_from_before_a_restore_is_a_conflict() {
    for (tag, settings, name) in KINDS {
        let (setup, a, b) = pair().await;
        a.create(tag, settings).await.unwrap();
        a.id(name).await;
        let backup = setup.snapshot();
        a.id(name).await;
        drop((a, b));
        restore(&setup, backup, 100).await;
        let node = setup.start().await;
        assert_eq!((node.draw_from(name, 2, 1).await, node.get(name).await), (Ok(None), Some(101)));
        assert_eq!(
            (node.draw_from(name, 102, 1).await, node.id(name).await),
            (Ok(Some(vec![102])), 103)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_failover_loses_of_one_is_put_back() {
    for (tag, settings, name) in KINDS {
        let (setup, a, b) = pair().await;
        a.create(tag, settings).await.unwrap();
        assert_eq!([a.id(name).await, b.id(name).await], [1, 2]);
        let replica = setup.snapshot();
        assert_eq!(a.draw_from(name, 3, 2).await, Ok(Some(vec![3, 4])));
        fail_over(&setup, replica);
        assert_says(b.draw_from(name, 3, 1).await, "LOADING");
        pass_roll_call().await;
        assert_eq!((b.draw_from(name, 3, 1).await, b.id(name).await), (Ok(None), 5));
    }
}

#[tokio::test(start_paused = true)]
async fn a_loose_tag_skips_a_stretch_that_is_too_short() {
    let (_, a, b) = pair().await;
    a.create("t", "step 10 max_step 10").await.unwrap();
    a.id("t").await;
    pass_ms(100).await;
    let theirs = b.id("t").await;
    assert_eq!(a.draw_from("t", 2, 500).await, Ok(None));
    let first = a.get("t").await.unwrap() as u64 + 1;
    assert!(first > theirs);
    assert_eq!(a.draw_from("t", first, 500).await, Ok(Some(Vec::from_iter(first..first + 500))));
}
