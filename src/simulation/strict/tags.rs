//! Strict tags, case by case.

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::*;

#[tokio::test(start_paused = true)]
async fn nodes_share_one_order_and_a_crash_leaves_no_gap() {
    let (setup, a, b) = pair().await;
    a.create("t", "order strict").await.unwrap();
    assert_eq!(b.get("t").await, None);
    assert_eq!([a.id("t").await, b.id("t").await, a.id("t").await], [1, 2, 3]);
    drop(a);
    assert_eq!((b.get("t").await, setup.start().await.id("t").await), (Some(3), 4));
}

#[tokio::test(start_paused = true)]
async fn waiting_draws_share_a_commit_and_never_join_one_that_was_sent() {
    let (setup, a, b) = pair().await;
    a.create("t", "order strict").await.unwrap();
    assert_eq!([a.id("t").await, b.id("t").await], [1, 2]);
    a.set_fate(0, Fate::Slow(Duration::from_millis(100)));
    let before = setup.writes();
    // The store has applied the first batch, and its answer is still on its way.
    let late = async {
        pass_ms(60).await;
        let other = b.id("t").await;
        (other, join_all((0..100).map(|_| a.id("t"))).await)
    };
    let (first, (other, ids)) = tokio::join!(a.id("t"), late);
    assert_eq!((first, other, ids), (3, 4, Vec::from_iter(5..105)));
    assert_eq!(setup.writes() - before, 3);
}

#[tokio::test(start_paused = true)]
async fn an_outage_gives_loading_and_skips_only_what_was_in_flight() {
    let (_, a, _) = pair().await;
    a.create("t", "order strict").await.unwrap();
    a.create("loose", "").await.unwrap();
    assert_eq!([a.id("t").await, a.id("loose").await], [1, 1]);
    a.set_fate(0, Fate::Unanswered);
    assert_eq!(a.ids("t", 5).await.unwrap_err().code, Code::Loading);
    let started = tokio::time::Instant::now();
    assert_eq!((a.refusal("t").await, a.id("loose").await), (Code::Loading, 2));
    assert!(started.elapsed().is_zero() && a.report("t").fault.is_some());
    a.set_fate(0, Fate::Works);
    pass_ms(100).await;
    // Nobody waits for this one, so it draws nothing.
    assert!(a.ids("t", 1000).now_or_never().is_none());
    assert_eq!((a.id("t").await, a.report("t").fault), (7, None));
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_hangs_holds_up_no_refill() {
    let (_, a, _) = pair().await;
    a.create("t", "order strict").await.unwrap();
    for n in 0..40 {
        a.create(&format!("loose{n}"), "").await.unwrap();
    }
    a.id("t").await;
    let mut first = Some(Fate::Hangs);
    a.links[0].decide(move || first.take().unwrap_or(Fate::Works));
    let loose = async {
        pass_ms(1).await;
        let started = tokio::time::Instant::now();
        for n in 0..40 {
            assert_eq!(a.id(&format!("loose{n}")).await, 1);
        }
        started.elapsed()
    };
    assert_eq!(tokio::join!(a.refusal("t"), loose), (Code::Loading, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn switching_either_way_keeps_each_node_rising() {
    let (_, a, b) = pair().await;
    a.create("t", "").await.unwrap();
    assert_eq!([a.id("t").await, b.id("t").await], [1, 2002]);
    a.alter("t", "order strict").await.unwrap();
    pass_ms(1100).await;
    assert_eq!([a.id("t").await, b.id("t").await, a.id("t").await], [4003, 4004, 4005]);
    b.alter("t", "order loose").await.unwrap();
    assert!(a.id("t").await > 4005 && b.id("t").await > 4005);
    // This node never sees that the tag was strict.
    a.alter("t", "order strict").await.unwrap();
    let strict = a.id("t").await;
    a.alter("t", "order loose").await.unwrap();
    pass_ms(1100).await;
    assert!(b.id("t").await > strict);
}

#[tokio::test(start_paused = true)]
async fn the_end_is_shared_out_exactly() {
    let (_, a, b) = pair().await;
    a.create("t", "order strict max 10").await.unwrap();
    assert_eq!((a.id("t").await, b.ids("t", 5).await.unwrap().len()), (1, 5));
    let ids = join_all([3, 2, 1, 1].map(|count| a.ids("t", count))).await;
    let ids: Vec<_> = ids.into_iter().map(|ids| ids.map_err(|refusal| refusal.code)).collect();
    assert_eq!(ids, [Ok(vec![7, 8, 9]), Err(Code::Exhausted), Ok(vec![10]), Err(Code::Exhausted)]);
    assert_says(a.alter("t", "max 9").await, "already issued");
    b.alter("t", "max 11").await.unwrap();
    assert_eq!(a.id("t").await, 11);
}

#[tokio::test(start_paused = true)]
async fn a_mark_that_vanishes_or_falls_halts_the_tag() {
    for lowered in [None, Some(2)] {
        let (setup, a, b) = pair().await;
        a.create("t", "order strict").await.unwrap();
        a.ids("t", 9).await.unwrap();
        let marks = lowered.map(|mark| (Slot::Segment, mark));
        *setup.marks("t") = marks.into_iter().collect();
        assert!(a.why_not("t").await.contains("halted") && b.why_not("t").await.contains("halted"));
        b.advance("t", 50).await.unwrap();
        assert_eq!(a.id("t").await, 51);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_commit_halts_a_tag_that_has_gone_on_unless_its_skip_covers_it() {
    for (skip, next) in [(5, None), (100, Some(122))] {
        let (setup, a, b) = pair().await;
        a.create("t", &format!("order strict failover_skip {skip}")).await.unwrap();
        b.id("t").await;
        let replica = setup.snapshot();
        a.ids("t", 9).await.unwrap();
        fail_over(&setup, replica);
        // This hides the loss from any comparison of marks.
        b.ids("t", 20).await.unwrap();
        assert_eq!(a.ids("t", 1).await.ok(), next.map(|id| vec![id]));
    }
}

#[tokio::test(start_paused = true)]
async fn stripes_are_refused() {
    let striped = Setup::striped().start().await;
    for settings in ["order strict", "kind family", "period day"] {
        assert_says(striped.create("t", settings).await, "stripes have no common order");
    }
    striped.create("t", "").await.unwrap();
    assert_says(striped.alter("t", "order strict").await, "stripes have no common order");
}

#[tokio::test(start_paused = true)]
async fn closing_answers_every_request() {
    let setup = Setup::shared();
    let (a, b) = (setup.start().await, setup.start().await);
    a.create("t", "order strict").await.unwrap();
    a.id("t").await;
    a.set_fate(0, Fate::Slow(Duration::from_millis(20)));
    let waiting = pass_ms(1).then(|()| a.refusal("t"));
    let close = pass_ms(2).then(|()| a.registry.close());
    assert_eq!(tokio::join!(a.id("t"), waiting, close), (2, Code::Loading, true));
    assert_eq!((a.refusal("t").await, b.id("t").await), (Code::Loading, 3));
}
