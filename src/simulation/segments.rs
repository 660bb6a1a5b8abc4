//! The refill of a segment tag, one situation at a time.

use tokio::time::Instant;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_burst_on_an_empty_ring_waits_and_succeeds() {
    let node = Setup::alone().start().await;
    node.create("t", "step 1 max_step 2").await.unwrap();
    node.set_fate(0, Fate::Slow(Duration::from_millis(100)));
    let burst =
        futures_util::future::join_all((0..500).map(|_| node.draw("t", DrawRequest::Exactly(3))))
            .await;
    let mut ids: Vec<_> = burst.into_iter().flat_map(Result::unwrap).collect();
    ids.sort_unstable();
    assert_eq!(ids, (1..=1500).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn segments_grow_with_load_and_shrink_after_it() {
    let setup = Setup::alone();
    let node = setup.start().await;
    for _ in 0..5000 {
        node.draw("t", DrawRequest::Exactly(100)).await.unwrap();
        pass_ms(1).await;
    }
    let busy = node.report("t");
    assert!((1_000_000..2_000_000).contains(&busy.reserve_ids), "{busy:?}");
    assert!(setup.writes() < 100 && busy.waits == 1, "{} writes, {busy:?}", setup.writes());
    for _ in 0..20_000 {
        node.draw("t", DrawRequest::Exactly(100)).await.unwrap();
        pass_ms(1000).await;
    }
    assert!(node.report("t").reserve_ids < 3000);
}

#[tokio::test(start_paused = true)]
async fn the_reserve_follows_a_rise_in_traffic_within_seconds() {
    let node = Setup::shared().start().await;
    node.create("t", "").await.unwrap();
    for per_ms in [20, 400] {
        for _ in 0..3000 {
            node.draw("t", DrawRequest::Exactly(per_ms)).await.unwrap();
            pass_ms(1).await;
        }
        assert!(node.report("t").reserve_ids > per_ms * 10_000, "{:?}", node.report("t"));
    }
}

#[tokio::test(start_paused = true)]
async fn tags_under_steady_load_reserve_at_the_same_moments() {
    let setup = Setup::alone();
    let node = setup.start().await;
    let mut writes = 0;
    let mut moments = 0;
    for ms in 0..90_000 {
        let before = setup.writes();
        let tag = ms % 200;
        node.draw(&format!("t{tag}"), DrawRequest::Exactly(200 + tag)).await.unwrap();
        pass_ms(1).await;
        if ms >= 60_000 && setup.writes() > before {
            writes += setup.writes() - before;
            moments += 1;
        }
    }
    assert!(writes > 400 && moments < writes / 10, "{writes} writes at {moments} moments");
}

#[tokio::test(start_paused = true)]
async fn one_huge_request_does_not_inflate_the_reserve() {
    let node = Setup::alone().start().await;
    assert_eq!(node.draw("t", DrawRequest::Exactly(1_000_000)).await.unwrap().len(), 1_000_000);
    node.draw("t", DrawRequest::Exactly(1500)).await.unwrap();
    pass_ms(10).await;
    assert!(node.report("t").reserve_ids < 50_000, "{:?}", node.report("t"));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_fails_or_hangs_gives_loading_and_then_recovers() {
    for fate in [Fate::Fails, Fate::Hangs] {
        let node = Setup::shared().start().await;
        node.create("t", "").await.unwrap();
        let first = node.id("t").await;
        node.set_fate(0, fate);
        let started = Instant::now();
        assert_eq!(node.drain("t").await.code, Code::Loading);
        assert!(node.report("t").issued >= 1000, "the reserve is used first");
        for _ in 0..100 {
            assert_eq!(node.refusal("t").await, Code::Loading);
        }
        assert!(started.elapsed() <= Duration::from_millis(1001), "only the first request waits");
        pass_ms(60_000).await;
        node.set_fate(0, Fate::Works);
        pass_ms(8000).await;
        assert!(node.report("t").reserve_ids > 0, "it refills without being asked");
        assert!(node.id("t").await > first);
    }
}

#[tokio::test(start_paused = true)]
async fn an_early_refill_that_fails_keeps_its_fault_until_it_succeeds() {
    let node = Setup::shared().start().await;
    node.create("t", "reserve_for 10s").await.unwrap();
    let fails_after_some_traffic = async || {
        node.draw("t", DrawRequest::Exactly(1000)).await.unwrap();
        pass_ms(100).await;
        node.report("t").fault.is_some()
    };
    for _ in 0..200 {
        assert!(!fails_after_some_traffic().await);
    }
    node.set_fate(0, Fate::Fails);
    while !fails_after_some_traffic().await {}
    assert!(node.report("t").reserve_ids > 110_000, "{:?}", node.report("t"));
    for _ in 0..10 {
        assert!(fails_after_some_traffic().await);
    }
}

#[tokio::test(start_paused = true)]
async fn closing_never_gives_back_below_the_floor() {
    let setup = Setup::alone();
    let node = setup.start().await;
    node.id("t").await;
    node.advance("t", 500).await.unwrap();
    node.registry.close().await;
    assert_eq!(setup.mark("t", Slot::Segment), 501);
}

#[tokio::test(start_paused = true)]
async fn a_ring_full_of_scraps_still_serves_a_large_batch() {
    let setup = Setup::shared();
    let (a, b) = (setup.start().await, setup.start().await);
    a.create("t", "step 2 max_step 2").await.unwrap();
    for node in [&a, &b] {
        node.set_fate(0, Fate::Slow(Duration::from_millis(2)));
    }
    for count in (1..200).chain([5000, 20_000]) {
        let (from_a, from_b) = tokio::join!(
            a.draw("t", DrawRequest::Exactly(count)),
            b.draw("t", DrawRequest::Consecutive(count))
        );
        assert_eq!([from_a.unwrap().len(), from_b.unwrap().len()], [count as usize; 2]);
        pass_ms(50).await;
    }
}
