//! Snowflake tags under every policy and every kind of wrong clock.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::*;
use crate::testing::support::history::History;

const POLICIES: [&str; 3] = ["continue", "wait", "spare_worker"];
const YEARS_MS: i64 = 3 * 365 * DAY_MS;

/// One snowflake tag, `t`, and all that it has issued.
struct Fixture {
    setup: Setup,
    node: Node,
    history: History,
    ordered: bool,
}

impl Fixture {
    async fn new(settings: &str) -> Self {
        Self::on(Setup::alone(), settings).await
    }

    async fn on(setup: Setup, settings: &str) -> Self {
        let node = setup.start().await;
        node.create("t", &format!("kind snowflake {settings}")).await.unwrap();
        let ordered = !setup.shared && !settings.contains("spare_worker");
        Self { setup, node, history: History::default(), ordered }
    }

    /// The last ID.
    async fn draw(&self, count: u64) -> Result<u64, Code> {
        let started = self.history.start();
        let ids = self
            .node
            .draw("t", DrawRequest::Exactly(count))
            .await
            .map_err(|refusal| refusal.code)?;
        self.history.record(self.ordered.then_some(0), started, &ids);
        Ok(ids[ids.len() - 1])
    }

    /// How far a fresh ID's time is ahead of the clock.
    async fn drift_ms(&self) -> Result<i64, Code> {
        let id = self.draw(1).await?;
        Ok(decode(&self.node, id).0 as i64 - self.setup.clock.unix_ms() as i64)
    }

    async fn crash(&mut self) {
        self.node = self.setup.start().await;
    }

    fn check(&self) {
        self.history.check(1..=MAX_ID, 2);
    }
}

/// The time and the worker number.
fn decode(node: &Node, id: u64) -> (u64, u64) {
    let layout = node.registry.tags().get(b"t").unwrap().state().settings.layout().unwrap();
    (layout.decode(id).unwrap().0, layout.worker_of(id).into())
}

/// Covers the rollback faults of Leaf and of Twitter's original.
#[tokio::test(start_paused = true)]
async fn each_policy_answers_each_step_back() {
    for policy in POLICIES {
        for (back_ms, crash) in
            [1, 50, 5000, DAY_MS].into_iter().flat_map(|ms| [(ms, false), (ms, true)])
        {
            let case = format!("{policy}, {back_ms} ms, crash: {crash}");
            let mut fixture = Fixture::new(&format!("on_rollback {policy}")).await;
            fixture.draw(10_000).await.unwrap();
            pass_ms(20).await;
            fixture.draw(1).await.unwrap();
            fixture.setup.clock.step(-back_ms);
            if crash {
                fixture.crash().await;
            }
            let started = Instant::now();
            let drift = fixture.drift_ms().await;
            let waited_ms = started.elapsed().as_millis() as i64;
            match (policy, back_ms > 1000) {
                ("continue", _) => assert!(drift.unwrap() >= back_ms && waited_ms == 0, "{case}"),
                ("wait", true) => assert_eq!((drift, waited_ms), (Err(Code::Clock), 0), "{case}"),
                // After a crash, a step this small can't be told from the crash itself.
                ("wait", false) if crash => assert!(drift.is_ok(), "{case}"),
                (_, false) if !crash => assert_eq!((drift, waited_ms), (Ok(0), back_ms), "{case}"),
                _ => assert_eq!((drift, waited_ms), (Ok(0), 0), "{case}"),
            }
            let noticed = !crash || (back_ms > 1000 && policy != "spare_worker");
            assert_eq!(fixture.node.report("t").clock_steps, u64::from(noticed), "{case}");
            pass_ms(back_ms as u64 + 11_000).await;
            assert_eq!(fixture.drift_ms().await, Ok(0), "{case}: it rejoins the clock");
            fixture.check();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn continue_keeps_the_full_rate_behind_a_wrong_clock() {
    for fault in [|clock: &TestClock| clock.step(-DAY_MS), TestClock::freeze] {
        let fixture = Fixture::new("layout js").await;
        fixture.draw(1).await.unwrap();
        fault(&fixture.setup.clock);
        let started = Instant::now();
        for _ in 0..30 {
            fixture.draw(512 * 500).await.unwrap();
        }
        assert!(started.elapsed() <= Duration::from_millis(14_100), "15 s of ticks, 1 s borrowed");
        fixture.check();
    }
}

#[tokio::test(start_paused = true)]
async fn a_frozen_or_oscillating_clock_gives_no_error() {
    for (policy, frozen) in
        POLICIES.into_iter().flat_map(|policy| [(policy, true), (policy, false)])
    {
        let mut fixture = Fixture::new(&format!("on_rollback {policy}")).await;
        if frozen {
            fixture.setup.clock.freeze();
        }
        for turn in 0..200 {
            fixture.draw(1000).await.unwrap();
            fixture.setup.clock.step(if turn % 2 == 0 { -300 } else { 300 });
            pass_ms(5).await;
            if turn == 100 {
                fixture.crash().await;
            }
        }
        fixture.check();
    }
}

#[tokio::test(start_paused = true)]
async fn a_jump_years_ahead_and_back_has_a_way_to_true_time() {
    for (policy, crash) in POLICIES.into_iter().flat_map(|policy| [(policy, false), (policy, true)])
    {
        let mut fixture = Fixture::new(&format!("on_rollback {policy}")).await;
        fixture.draw(1).await.unwrap();
        fixture.setup.clock.step(YEARS_MS);
        assert_eq!(fixture.drift_ms().await, Ok(0));
        fixture.setup.clock.step(-YEARS_MS);
        if crash {
            fixture.crash().await;
        }
        match (policy, fixture.drift_ms().await) {
            ("continue", drift) => assert!(drift.unwrap() >= YEARS_MS),
            ("wait", drift) => assert_eq!(drift, Err(Code::Clock)),
            (_, drift) => assert_eq!(drift, Ok(0)),
        }
        // The steps that docs/snowflake.md gives.
        fixture.ordered = false;
        fixture.node.alter("t", "on_rollback spare_worker").await.unwrap();
        assert_eq!(fixture.drift_ms().await, Ok(0));
        fixture.node.alter("t", &format!("workers 1-1023 on_rollback {policy}")).await.unwrap();
        fixture.crash().await;
        assert!(fixture.drift_ms().await.unwrap() <= 10_001);
        fixture.check();
    }
}

#[tokio::test(start_paused = true)]
async fn crashes_under_any_load_give_no_error() {
    for policy in POLICIES {
        for layout in
            ["layout js workers 0", "layout time:30,worker:1,sequence:16 tick 1s max_wait 0s"]
        {
            let mut fixture = Fixture::new(&format!("on_rollback {policy} {layout}")).await;
            for _ in 0..30 {
                fixture
                    .draw(100_000)
                    .await
                    .unwrap_or_else(|code| panic!("{policy} {layout}: {code:?}"));
                fixture.crash().await;
            }
            fixture.check();
        }
    }
}

/// Leaf's restarts use up its worker numbers.
#[tokio::test(start_paused = true)]
async fn five_thousand_restarts_still_get_a_worker_number() {
    for setup in [Setup::alone(), Setup::shared()] {
        let mut fixture = Fixture::on(setup, "layout js reserve_for 10s").await;
        for _ in 0..5000 {
            assert!(fixture.drift_ms().await.unwrap() <= 10_001, "windows don't pile up");
            pass_ms(2).await;
            fixture.crash().await;
        }
        fixture.check();
    }
}

#[tokio::test(start_paused = true)]
async fn a_clean_restart_keeps_its_number_and_true_time() {
    for setup in [Setup::alone(), Setup::shared()] {
        let mut fixture = Fixture::on(setup, "").await;
        fixture.draw(1).await.unwrap();
        fixture.node.registry.close().await;
        pass_ms(1).await;
        fixture.crash().await;
        assert_eq!((fixture.drift_ms().await, fixture.node.report("t").worker), (Ok(0), Some(0)));
    }
}

/// Numbers made from an address or a PID collide, and pinned ones can be set alike by mistake.
#[tokio::test(start_paused = true)]
async fn identical_nodes_never_collide() {
    let pinned = WorkerPin { datacenter: Some(3), worker: Some(5) };
    let whole = WorkerPin { datacenter: None, worker: Some(101) };
    let any_of_three = WorkerPin { datacenter: Some(3), worker: None };
    for (pins, expected) in [
        ([Default::default(); 2], [0, 1]),
        ([any_of_three; 2], [96, 97]),
        ([pinned, whole], [101, 101]),
    ] {
        let mut setup = Setup::shared();
        let history = History::default();
        let mut nodes = Vec::new();
        for pin in pins {
            setup.options.node = pin;
            nodes.push(setup.start().await);
        }
        nodes[0].create("t", "kind snowflake reserve_for 50ms").await.unwrap();
        for lane in (0..2).cycle().take(400) {
            let started = history.start();
            let ids = nodes[lane].draw("t", DrawRequest::Exactly(3000)).await.unwrap();
            assert_eq!(decode(&nodes[lane], ids[0]).1, expected[lane]);
            history.record(Some(lane as u64), started, &ids);
            pass_ms(1).await;
        }
        history.check(1..=MAX_ID, 1_200_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_stops_when_its_lease_has_gone_to_another() {
    let setup = Setup::shared();
    let (cut_off, other) = (setup.start().await, setup.start().await);
    cut_off.create("t", "kind snowflake reserve_for 1s").await.unwrap();
    let before = cut_off.id("t").await;
    cut_off.set_fate(0, Fate::Fails);
    pass_ms(1001).await;
    assert_eq!(decode(&other, other.id("t").await).1, decode(&cut_off, before).1);
    assert_eq!(cut_off.refusal("t").await, Code::Loading);
    cut_off.set_fate(0, Fate::Works);
    pass_ms(1500).await;
    other.id("t").await;
    assert_eq!(decode(&cut_off, cut_off.id("t").await).1, 1);
}

#[tokio::test(start_paused = true)]
async fn a_window_that_ended_before_its_commit_is_renewed_after_a_step_back() {
    let fixture = Fixture::new("reserve_for 50ms layout time:41,worker:1,sequence:2").await;
    fixture.node.set_fate(0, Fate::Slow(Duration::from_millis(200)));
    assert_eq!(fixture.draw(1).await, Err(Code::Loading));
    pass_ms(2000).await;
    fixture.node.set_fate(0, Fate::Works);
    fixture.setup.clock.step(-10_000);
    for _ in 0..3000 {
        fixture.draw(4).await.unwrap();
    }
    fixture.check();
}

/// UidGenerator's ring holds IDs that were made long ago.
#[tokio::test(start_paused = true)]
async fn an_idle_tag_writes_nothing_and_its_next_id_is_fresh() {
    let fixture = Fixture::new("").await;
    fixture.draw(1).await.unwrap();
    let writes = fixture.setup.writes();
    pass_ms(3_600_000).await;
    assert_eq!(fixture.setup.writes(), writes);
    assert_eq!(fixture.drift_ms().await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn time_bits_end_in_exhausted_and_never_wrap() {
    let epoch = TestClock::START_MS - 24;
    let fixture = Fixture::new(&format!("layout time:10,worker:1,sequence:2 epoch {epoch}")).await;
    fixture.setup.clock.step(YEARS_MS);
    assert_eq!((fixture.draw(1).await, fixture.setup.writes()), (Err(Code::Exhausted), 0));
    fixture.setup.clock.step(-YEARS_MS);
    while fixture.draw(4).await.is_ok() {}
    assert_eq!(fixture.draw(1).await, Err(Code::Exhausted));
    fixture.history.check(1..=(1 << 13) - 1, 4000);
}

#[tokio::test(start_paused = true)]
async fn load_borrows_up_to_max_borrow_and_then_waits() {
    let fixture = Fixture::new("max_borrow 100ms").await;
    assert_eq!(fixture.draw(101 * 4096 + 1).await, Err(Code::Limit));
    let started = Instant::now();
    fixture.draw(101 * 4096).await.unwrap();
    assert_eq!(started.elapsed(), Duration::ZERO);
    fixture.draw(50 * 4096).await.unwrap();
    assert_eq!(started.elapsed(), Duration::from_millis(50));
    assert_eq!(fixture.drift_ms().await, Ok(100));
}

#[tokio::test(start_paused = true)]
async fn small_requests_do_not_starve_a_large_one() {
    let fixture = Fixture::new("layout time:41,worker:1,sequence:4 max_borrow 100ms").await;
    let small = async {
        loop {
            fixture.draw(10).await.unwrap();
        }
    };
    let large = async {
        pass_ms(10).await;
        timeout(Duration::from_millis(300), fixture.draw(1200)).await.unwrap().unwrap();
    };
    tokio::select! { biased; () = small => {}, () = large => {} }
}

/// Each batch takes 250 ms of ticks, as a million IDs do in the default layout.
#[tokio::test(start_paused = true)]
async fn single_ids_pass_a_queue_of_batches_which_take_turns() {
    let fixture = Fixture::new("layout time:41,worker:1,sequence:4").await;
    let within = async |ms, count| {
        timeout(Duration::from_millis(ms), fixture.draw(count)).await.unwrap().unwrap();
    };
    let batches = join_all((0..8).map(async |_| {
        for _ in 0..10 {
            within(8 * 250 + 50, 4000).await;
        }
    }));
    let singles = async {
        for _ in 0..100 {
            pass_ms(137).await;
            within(3, 1).await;
        }
    };
    tokio::join!(batches, singles);
    fixture.check();
}

#[tokio::test(start_paused = true)]
async fn the_line_has_a_time_limit_and_goes_on_when_waiters_leave() {
    let fixture = Fixture::new("layout time:41,worker:1,sequence:4").await;
    let outcomes = join_all((0..40).map(|_| fixture.draw(16_000))).await;
    let served = outcomes.iter().take_while(|outcome| outcome.is_ok()).count();
    assert!((30..=32).contains(&served), "{outcomes:?}");
    assert!(outcomes[served..].iter().all(|outcome| *outcome == Err(Code::Limit)));
    fixture.draw(16_000).await.unwrap();
    let leaver = timeout(Duration::from_millis(200), fixture.draw(16_000));
    let stayer = timeout(Duration::from_millis(1010), fixture.draw(16_000));
    let (leaver, stayer) = tokio::join!(leaver, stayer);
    assert!(leaver.is_err() && stayer.unwrap().is_ok());
    fixture.check();
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_stays_within_one_window() {
    for policy in POLICIES {
        for (count, draws, pause_ms) in [(1, 1, 0), (1, 3, 100), (16_000, 1, 0), (4000, 9, 50)] {
            let layout = "layout time:41,worker:1,sequence:4 workers 0";
            let mut fixture = Fixture::new(&format!("on_rollback {policy} {layout}")).await;
            for crash in 0..40 {
                for _ in 0..draws {
                    fixture.draw(count).await.unwrap();
                    pass_ms(pause_ms).await;
                }
                fixture.crash().await;
                let drift_ms = fixture.drift_ms().await.unwrap();
                assert!(drift_ms <= 11_001, "{policy}, {count} IDs, crash {crash}: {drift_ms} ms");
            }
            fixture.check();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_tag_fills_every_shard_evenly() {
    for pause_ms in [1, 1000] {
        let fixture = Fixture::new("reserve_for 1day").await;
        let mut ids = Vec::new();
        for _ in 0..100_000 {
            ids.push(fixture.draw(1).await.unwrap());
            pass_ms(pause_ms).await;
        }
        for shards in 2..=256 {
            let mut counts = vec![0.0; shards];
            for id in &ids {
                counts[*id as usize % shards] += shards as f64 / ids.len() as f64;
            }
            assert!(
                counts.iter().all(|share| (0.72..1.35).contains(share)),
                "{shards} shards: {counts:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_preset_issues_rising_ids_in_its_own_range() {
    let mut seen = BTreeSet::new();
    for preset in PRESETS {
        let epoch = if preset.epoch_ms.is_none() { "epoch 2023-06-01" } else { "" };
        let fixture = Fixture::new(&format!("layout {} {epoch}", preset.name)).await;
        assert_eq!(fixture.drift_ms().await, Ok(0));
        seen.insert(fixture.draw(10_000).await.unwrap());
        let settings = fixture.node.registry.tags().get(b"t").unwrap().state().settings.clone();
        assert_eq!(settings.is_wide(), preset.name != "js");
        fixture.history.check(1..=settings.max_id().min(MAX_ID), 10_001);
    }
    assert_eq!(seen.len(), PRESETS.len());
}
