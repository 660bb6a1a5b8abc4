//! The promise under load and under `kill -9`.

use super::*;

#[test]
fn ten_million_ids_through_tiny_segments() {
    let node = Node::run("[tags.t]\nstep = 10\nmax_step = 100");
    let history = History::default();
    let draw = |seed| {
        let mut client = node.client();
        let mut random = fastrand::Rng::with_seed(seed);
        while history.count() < 10_000_000 {
            let (singles, batch) = (random.usize(..6), random.usize(1..4000));
            let started = history.start();
            client
                .send(request("NEXTID t").repeat(singles) + &request(&format!("NEXTIDS t {batch}")))
                .unwrap();
            history.record(
                Some(0),
                started,
                &Reply::List(client.read_many(singles + 1).unwrap()).ids(),
            );
            assert!(started < 1_000_000, "it refuses nearly everything");
        }
    };
    std::thread::scope(|scope| {
        for seed in 0..32 {
            scope.spawn(move || draw(seed));
        }
    });
    let ids = history.check(1..=MAX_ID, 10_000_000);
    assert_eq!(ids[ids.len() - 1], ids.len() as u64, "there is no gap either");
}

#[test]
fn a_kill_at_any_moment_is_followed_by_a_start_that_repeats_nothing() {
    let config = "[tags.count]\nstep = 5\nmax_step = 50\n[tags.time]\nkind = 'snowflake'\nreserve_for = '50ms'\non_rollback = 'wait'";
    let mut node = Node::run(&on_a_fixed_port(config));
    let mut random = fastrand::Rng::with_seed(7);
    let loads =
        ["count", "time"].map(|tag| Load::start(node.address, tag, Some(0), &Arc::default()));
    let mut moment = |most_us| std::thread::sleep(Duration::from_micros(random.u64(..most_us)));
    for round in 0..90 {
        loads.iter().for_each(|load| load.await_more(100));
        match round % 3 {
            0 => moment(5000),
            1 => {
                node.process().signal(Signal::TERM);
                moment(if round % 2 == 0 { 3000 } else { 120_000 });
            }
            _ => {
                node.spawn();
                moment(60_000);
            }
        }
        node.kill();
        node.start();
    }
    for load in loads {
        load.history.check(1..=MAX_ID, 9000);
        load.assert_only_loading();
    }
}

#[test]
fn a_kill_while_the_store_is_being_made_is_harmless() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..40 {
        let mut node = Node::new("");
        node.spawn();
        until("it has begun", || node.path("data").exists());
        std::thread::sleep(Duration::from_micros(random.u64(..30_000)));
        node.start();
        assert_eq!(node.client().id("t"), 1);
    }
}

#[test]
fn a_huge_batch_does_not_starve_another_connection() {
    let node = Node::run(&format!(
        "[server]\nthreads = 1\n[keys.k]\nsecret = '{KEY}'\n[tags.slow]\ntoken = 'ff1'\ntoken_key = 'k'"
    ));
    let (mut greedy, mut modest) = (node.client(), node.client());
    // The PING keeps the last command from running while the first waits for the store.
    greedy.send("NEXTIDS slow 300000 WITHTOKENS\r\nPING\r\nNEXTID order\r\n").unwrap();
    std::io::BufRead::fill_buf(&mut greedy.0).unwrap();
    let reader = std::thread::spawn(move || greedy.read_many(3).unwrap());
    for id in 1..=20 {
        assert_eq!(modest.id("order"), id);
    }
    assert_eq!(reader.join().unwrap()[2], Reply::Integer(21));
}

#[test]
fn the_checker_rejects_each_kind_of_bad_history() {
    let passes = |draws: &[&[u64]]| {
        std::panic::catch_unwind(|| {
            let history = History::default();
            draws.iter().for_each(|ids| history.record(Some(0), history.start(), ids));
            history.check(1..=9, 3)
        })
        .is_ok()
    };
    assert!(passes(&[&[1, 2], &[5]]));
    for bad in
        [&[&[1, 2][..], &[2]][..], &[&[2, 1, 3]], &[&[2, 3], &[1]], &[&[1, 2, 10]], &[&[1, 2]]]
    {
        assert!(!passes(bad), "{bad:?}");
    }
}
