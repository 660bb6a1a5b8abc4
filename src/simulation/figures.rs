//! The figures that operators read: rates, forecasts, totals, and how marks are read for them.

use super::many::{create_use_and_drop, multiply};
use super::*;

const MINUTE_MS: u64 = 60_000;
const HOUR_MS: u64 = 60 * MINUTE_MS;

/// Draws `per_second` IDs a second, in a request every five seconds.
async fn traffic(node: &Node, tag: &str, per_second: u64, ms: u64) {
    for _ in 0..ms / 5000 {
        node.draw(tag, DrawRequest::Exactly(5 * per_second)).await.unwrap();
        pass_ms(5000).await;
    }
}

async fn afresh(node: &Node, name: &str) -> TagReport {
    node.registry.report_afresh(&node.registry.open(name).await.unwrap()).await.0
}

#[track_caller]
fn assert_near(found: Option<f64>, right: f64, factor: f64) {
    assert!(
        found.is_some_and(|it| it < right * factor && it > right / factor),
        "{found:?}, {right}"
    );
}

#[tokio::test(start_paused = true)]
async fn one_burst_gives_no_forecast_wherever_it_falls() {
    // The second lies across the end of a stretch, for the rate and for the forecast alike.
    for wait_ms in [0, 10 * MINUTE_MS + 8000, 2 * HOUR_MS] {
        let setup = Setup::shared();
        let (node, other) = (setup.start().await, setup.start().await);
        node.create("t", "max 100000000").await.unwrap();
        node.id("t").await;
        pass_ms(wait_ms).await;
        for _ in 0..30 {
            node.draw("t", DrawRequest::Exactly(20_000)).await.unwrap();
            pass_ms(100).await;
        }
        assert_near(Some(node.report("t").rate_per_second), 10_000.0, 1.2);
        for seconds in (0..3 * 3600).step_by(5) {
            for report in [node.report("t"), other.report("t")] {
                assert_eq!((report.forecast.seconds(), report.reserve_seconds), (None, None));
                assert!(!report.nears_end() && (seconds < 80 || report.rate_per_second == 0.0));
            }
            pass_ms(5000).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_node_forecasts_steady_traffic_and_no_jump_or_burst_misleads_it() {
    let setup = Setup::shared();
    let (node, other) = (setup.start().await, setup.start().await);
    node.create("t", "max 1000000000").await.unwrap();
    node.create("idle", "").await.unwrap();
    traffic(&node, "t", 1000, 55 * MINUTE_MS).await;
    let report = node.report("t");
    assert_near(Some(report.rate_per_second), 1000.0, 1.1);
    assert_near(report.reserve_seconds, report.reserve_ids as f64 / 1000.0, 1.2);
    assert_near(report.forecast.seconds(), 1e6, 1.1);
    assert_eq!(other.report("idle").forecast, Forecast::TooEarly);
    let check = async |minutes| {
        traffic(&node, "t", 1000, minutes * MINUTE_MS).await;
        let left = 1_000_000_000 - node.id("t").await;
        for report in [node.report("t"), other.report("t")] {
            assert_near(report.forecast.seconds(), left as f64 / 1000.0, 1.6);
            assert!(report.end_warning().unwrap().contains("days"));
        }
    };
    check(10).await;
    assert_eq!(other.report("idle").forecast, Forecast::Idle);
    for jump in 1..=4 {
        other.advance("t", jump * 100_000_000).await.unwrap();
        check(30).await;
    }
    for _ in 0..100 {
        node.draw("t", DrawRequest::Consecutive(1_000_000)).await.unwrap();
    }
    check(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_near_end_is_forecast_within_half_a_minute_and_a_far_one_later() {
    for idle_ms in (0..10_000).step_by(1000).chain([2 * HOUR_MS]) {
        let node = Setup::alone().start().await;
        let tags =
            [("near", "max 60000"), ("far", "max 172800000"), ("day", "period day digits 5")];
        for (tag, settings) in tags {
            node.create(tag, settings).await.unwrap();
        }
        pass_ms(idle_ms).await;
        for _ in 0..32 {
            for (tag, _) in tags {
                node.draw(tag, DrawRequest::Exactly(1000)).await.unwrap();
            }
            pass_ms(1000).await;
        }
        assert_near(node.report("near").forecast.seconds(), 28.0, 1.3);
        assert_near(node.report("day").forecast.seconds(), 68.0, 1.3);
        assert_eq!(node.report("far").forecast, Forecast::TooEarly);
        traffic(&node, "far", 1000, 15 * MINUTE_MS).await;
        assert_near(node.report("far").forecast.seconds(), 2.0 * 86_400.0, 1.2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reserve_lasts_as_long_as_the_rate_beside_it_says() {
    let node = Setup::shared().start().await;
    node.create("t", "").await.unwrap();
    traffic(&node, "t", 10, MINUTE_MS).await;
    traffic(&node, "t", 10_000, 10_000).await;
    let report = node.report("t");
    assert!(report.rate_per_second > 1000.0);
    assert_eq!(report.reserve_seconds, Some(report.reserve_ids as f64 / report.rate_per_second));
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_has_given_its_reserve_back_has_no_warning() {
    let node = Setup::alone().start().await;
    for (tag, settings) in [("plain", ""), ("small", "max 1000"), ("time", "kind snowflake")] {
        node.create(tag, settings).await.unwrap();
        node.id(tag).await;
    }
    assert!(node.registry.close().await);
    for tag in ["plain", "small", "time"] {
        let report = node.report(tag);
        assert_eq!((report.exhausted, report.end_warning()), (false, None), "{tag}");
    }
}

fn ending_members(node: &Node, family: &str) -> Vec<(String, bool)> {
    let family = node.registry.tags().get(family.as_bytes()).unwrap();
    let reports = node.registry.report_with_ending_members(&family).1.into_iter();
    reports.map(|report| (report.name.into(), report.exhausted)).collect()
}

#[tokio::test(start_paused = true)]
async fn every_node_finds_the_members_that_end_until_their_period_does() {
    let setup = Setup::shared();
    let (node, other) = (setup.start().await, setup.start().await);
    node.create("shop:", "kind family period day digits 2").await.unwrap();
    for number in 0..2500 {
        node.id(&format!("shop:{number}")).await;
    }
    node.draw("shop:7", DrawRequest::Exactly(79)).await.unwrap();
    node.draw("shop:999", DrawRequest::Exactly(98)).await.unwrap();
    let ending = [("shop:999".to_owned(), true), ("shop:7".to_owned(), false)];
    assert_eq!(ending_members(&node, "shop:"), ending);
    assert_eq!(ending_members(&setup.start().await, "shop:"), ending);
    pass_ms(12_000).await;
    assert_eq!(ending_members(&other, "shop:"), ending);
    let report = other.report("shop:");
    assert!(report.exhausted && report.end_warning().unwrap().contains("'shop:999'"));
    pass_ms(report.period_ends_ms.unwrap() - setup.clock.unix_ms() - 1).await;
    assert!(other.report("shop:").exhausted);
    pass_ms(1).await;
    assert_eq!((other.report("shop:").used, ending_members(&other, "shop:")), (Some(0.0), vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_busy_members_end_is_forecast_on_every_node() {
    let setup = Setup::shared();
    let (node, other) = (setup.start().await, setup.start().await);
    node.create("f:", "kind family max 60000").await.unwrap();
    node.draw("f:idle", DrawRequest::Exactly(44_000)).await.unwrap();
    let draw_for = async |seconds| {
        for _ in 0..seconds {
            node.draw("f:busy", DrawRequest::Exactly(1000)).await.unwrap();
            pass_ms(1000).await;
        }
    };
    draw_for(42).await;
    for report in [node.report("f:"), afresh(&node, "f:busy").await] {
        assert_eq!(report.member.as_deref(), Some("f:busy"));
        assert_near(report.forecast.seconds(), 18.0, 1.2);
    }
    assert_eq!(ending_members(&node, "f:"), [("f:busy".to_owned(), false)]);
    assert_eq!(afresh(&node, "f:idle").await.forecast, Forecast::None);

    // The other node reads the mark only every ten seconds, so it sees the end later, and less exactly.
    draw_for(10).await;
    assert_near(other.report("f:").forecast.seconds(), 8.0, 2.0);
}

#[tokio::test(start_paused = true)]
async fn of_many_exhausted_members_the_last_that_was_refused_is_named() {
    let node = Setup::shared().start().await;
    node.create("f:", "kind family max 1").await.unwrap();
    for number in 10..40 {
        node.id(&format!("f:{number}")).await;
    }
    assert_eq!(node.refusal("f:33").await, Code::Exhausted);
    pass_ms(MINUTE_MS).await;
    let ending = ending_members(&node, "f:");
    assert_eq!((ending.len(), &ending[0]), (10, &("f:33".to_owned(), true)));
}

#[tokio::test(start_paused = true)]
async fn a_members_end_goes_with_a_higher_max_or_a_lower_mark() {
    let setup = Setup::shared();
    let node = setup.start().await;
    node.create("f:", "kind family max 10").await.unwrap();
    node.draw("f:1", DrawRequest::Exactly(10)).await.unwrap();
    assert!(node.report("f:").exhausted);
    node.alter("f:", "max 100").await.unwrap();
    assert_eq!(node.report("f:").used, Some(0.1));
    setup.memory().data.lock().members.values_mut().for_each(|mark| *mark = 6);
    pass_ms(12_000).await;
    assert_eq!(node.report("f:").used, Some(0.05));
}

#[tokio::test(start_paused = true)]
async fn the_next_id_is_what_a_draw_gets_and_asking_writes_nothing() {
    let setup = Setup::shared();
    let first = setup.start().await;
    let tags = [
        ("loose", "loose", "start 500"),
        ("strict", "strict", "order strict"),
        ("day", "day", "period day digits 3"),
        ("f:", "f:1", "kind family start 7"),
        ("g:", "g:1", "kind family period day"),
    ];
    for (tag, _, settings) in tags {
        first.create(tag, settings).await.unwrap();
    }
    for round in 0..3 {
        for node in [&setup.start().await, &first] {
            for (_, name, _) in tags {
                let writes = setup.writes();
                let next = afresh(node, name).await.next_id;
                assert_eq!(setup.writes(), writes, "{name}");
                assert_eq!(next, Some(node.id(name).await), "{name} in round {round}");
                pass_ms(2000).await;
            }
        }
        pass_ms(12 * HOUR_MS).await;
    }
}

#[tokio::test(start_paused = true)]
async fn other_nodes_follow_strict_tags_and_periods_and_remember_them_in_an_outage() {
    let setup = Setup::shared();
    let (node, other) = (setup.start().await, setup.start().await);
    node.create("strict", "order strict max 100").await.unwrap();
    node.create("day", "period day digits 2").await.unwrap();
    node.draw("strict", DrawRequest::Exactly(80)).await.unwrap();
    node.draw("day", DrawRequest::Exactly(99)).await.unwrap();
    pass_ms(11_000).await;
    let (strict, day) = (other.report("strict"), other.report("day"));
    assert_eq!((strict.used, strict.next_id, strict.is_failing()), (Some(0.8), Some(81), false));
    assert_eq!((day.used, day.next_id, day.exhausted), (Some(1.0), None, true));
    other.set_fate(0, Fate::Fails);
    pass_ms(24 * HOUR_MS).await;
    let (strict, day) = (other.report("strict"), other.report("day"));
    assert_eq!((strict.used, strict.next_id, strict.is_failing()), (Some(0.8), None, true));
    assert_eq!((day.used, day.exhausted), (Some(0.0), false));
}

#[tokio::test(start_paused = true)]
async fn a_tag_is_exhausted_only_when_no_stripe_has_an_id_for_this_node() {
    let setup = Setup::striped();
    let node = setup.start().await;
    node.create("t", "start 1048570 max 1048579 step 1 max_step 1").await.unwrap();
    for id in 1_048_570..=1_048_579 {
        pass_ms(2000).await;
        let report = afresh(&node, "t").await;
        assert_eq!((report.next_id, report.is_failing()), (Some(id), false));
        assert_eq!(node.id("t").await, id);
    }
    for node in [node, setup.start().await] {
        let report = node.report("t");
        assert_eq!((report.next_id, report.exhausted, report.used), (None, true, Some(1.0)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_not_drawn_reports_a_halt_as_a_draw_would() {
    let setup = Setup::shared();
    let first = setup.start().await;
    first.create("t", "").await.unwrap();
    first.id("t").await;
    pass_ms(2000).await;
    setup.marks("t").clear();
    let refusal = first.drain("t").await;
    let node = setup.start().await;
    let report = node.report("t");
    assert!(report.halted && report.next_id.is_none());
    assert_eq!(Refusal::from(report.fault.unwrap()), refusal);
    first.advance("t", 50_000).await.unwrap();
    pass_ms(1500).await;
    assert!(!node.report("t").is_failing());
}

#[tokio::test(start_paused = true)]
async fn totals_keep_the_counts_of_tags_that_have_left_memory() {
    let node = Setup::alone().start().await;
    let total = |text: &str| {
        let view = pattern(text);
        let (tags, mut total) = node.registry.tags().all_and_departed(std::slice::from_ref(&view));
        tags.filter(|tag| view.matches(&tag.name)).for_each(|tag| total.add(tag.counts()));
        total.issued
    };
    assert_eq!(total("mine*"), 0);
    for number in 1..=2000 {
        create_use_and_drop(&node, &format!("mine{number}")).await;
        create_use_and_drop(&node, &format!("theirs{number}")).await;
        if number % 100 == 0 {
            assert_eq!((total("mine*"), total("*")), (number, 2 * number));
        }
    }
    assert!(node.registry.tags().get(b"mine1").is_none());
    create_use_and_drop(&node, "mine1").await;
    assert_eq!((total("mine*"), total("*")), (2001, 4001));
}

#[tokio::test(start_paused = true)]
async fn many_marks_are_read_at_a_bounded_pace_and_small_tags_first() {
    const TAGS: usize = 25_000;
    let setup = Setup::shared();
    let first = setup.start().await;
    for (name, settings) in [("t", ""), ("z", "max 1000 order strict")] {
        first.create(name, settings).await.unwrap();
        first.draw(name, DrawRequest::Exactly(100)).await.unwrap();
    }
    pass_ms(2000).await;
    multiply(&setup, "t", TAGS);
    let node = setup.start().await;
    let writes = setup.writes();
    let read = || {
        let reports = node.registry.tags().live().map(|tag| node.registry.report(&tag));
        reports.filter(|report| report.used.is_some()).count()
    };
    assert_eq!((read(), node.report("z").used), (1000, Some(0.1)));
    for _ in 0..70 {
        let before = read();
        pass_ms(1000).await;
        assert!(read() - before <= 1100);
    }
    assert_eq!((read(), setup.writes()), (TAGS + 2, writes));
    first.draw("z", DrawRequest::Exactly(800)).await.unwrap();
    pass_ms(12_000).await;
    assert_eq!(node.report("z").used, Some(0.9));
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_was_migrated_away_is_failing_without_a_draw_until_it_is_back() {
    let (setup, target) = (Setup::shared(), Setup::shared());
    let node = setup.start().await;
    node.create("t", "").await.unwrap();
    migrate(setup.store(0), target.store(0), Some(pattern("t"))).await.unwrap();
    pass_ms(MINUTE_MS).await;
    for report in [node.report("t"), setup.start().await.report("t")] {
        assert!(report.is_failing() && report.next_id.is_none(), "{report:?}");
    }
    migrate(target.store(0), setup.store(0), None).await.unwrap();
    pass_ms(2000).await;
    assert!(!node.report("t").is_failing());
}
