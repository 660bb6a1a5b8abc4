//! Snowflake tags from the outside. src/simulation has the clock's many faults.

use std::time::SystemTime;

use super::common::config;
use super::*;

fn age_ms(client: &mut Client, tag: &str, id: u64) -> i64 {
    let made: i64 = client.map(&format!("IDINFO {tag} {id}"))["unix_ms"].parse().unwrap();
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - made
}

#[test]
fn published_examples_decode_exactly() {
    Node::run("").expect(
        r#"
        TAG CREATE t kind snowflake layout twitter => OK
        IDINFO t 1541815603606036480 => ["time", "2022-06-28T16:07:40.105Z", "unix_ms", 1656432460105, "datacenter", 11, "worker", 26, "sequence", 0]
        TAG CREATE d kind snowflake layout discord => OK
        IDINFO d 175928847299117063 => ["time", "2016-04-30T11:18:25.796Z", "unix_ms", 1462015105796, "datacenter", 1, "worker", 0, "sequence", 7]
        TAG CREATE u kind snowflake layout time:29,worker:21,sequence:13 tick 1s epoch 1474300800000 => OK
        IDINFO u 180363646902239241 => ["time", "2017-01-19T04:15:46.000Z", "unix_ms", 1484799346000, "worker", 4, "sequence", 9]
        TAG CREATE s kind snowflake layout sonyflake => OK
        IDINFO s 16908291 => ["time", "2014-09-01T00:00:00.010Z", "unix_ms", 1409529600010, "sequence", 2, "worker", 3]
        TAG CREATE j kind snowflake layout js => OK
        TAG INFO j => […"reply", "integer", …"wide", "false", …"ends", "2090-09-07T15:47:35.551Z", …]
        IDINFO j 9007199254740991 => -ERR tag 'j': its IDs end at…
        "#,
    );
}

#[test]
fn a_layout_is_checked_when_the_tag_is_made() {
    Node::run("[node]\ndatacenter = 3\nworker = 5").expect(
        r#"
        TAG CREATE t kind snowflake layout time:43,worker:10,sequence:12 => -ERR …at most 63 bits, so that IDs stay positive
        TAG CREATE t kind snowflake layout time:1,sequence:63 => -ERR …at most 63 bits, so that IDs stay positive
        TAG CREATE t kind snowflake layout time:64,datacenter:64,worker:64,sequence:64 => -ERR …at most 24 bits together
        TAG CREATE t kind snowflake layout time:30,worker:25,sequence:9 => -ERR …at most 24 bits together
        TAG CREATE t kind snowflake layout worker:10,time:41,sequence:12 => -ERR …starts with time, so that later IDs are higher…starts with worker
        TAG CREATE t kind snowflake layout sequence:16,time:48 => -ERR …starts with time…starts with sequence
        TAG CREATE t kind snowflake layout datacenter:5,sequence:12 => -ERR …starts with time…starts with datacenter
        TAG CREATE t kind snowflake layout time:48,worker:16 => -ERR …has a sequence…
        TAG CREATE t kind snowflake layout time:41,worker:1,worker:1,sequence:1 => -ERR …twice
        TAG CREATE t kind snowflake layout instagram => -ERR …expected a preset…
        TAG CREATE t kind snowflake layout uidgenerator => -ERR …needs an epoch…
        TAG CREATE t kind snowflake layout uidgenerator epoch 2016-05-20 => -EXHAUSTED …ran out at 2024-11-20…
        TAG CREATE t kind snowflake epoch 2999-01-01 => -ERR …in the future
        TAG CREATE t kind snowflake tick 0s => -ERR …at least 1ms
        TAG CREATE t kind snowflake workers 9-1 => -ERR …not empty…
        TAG CREATE t kind snowflake workers 1024 => -ERR …only 0-1023
        TAG CREATE t kind snowflake workers 512-1023 => -ERR …leave no worker number…
        TAG CREATE t kind snowflake layout js => -ERR …leave no worker number…
        TAG CREATE t kind snowflake start 9000000000000000000 => -UNSAFE …below start…
        TAG CREATE t kind snowflake workers 101 => OK
        NEXTID t => "…"
        TAG INFO t => […"worker", 101, …]
        TAG ALTER t layout twitter => -UNSAFE tag 't': its epoch is 2021-01-01T00:00:00.000Z for good…
        TAG ALTER t tick 2ms => -UNSAFE …
        TAG ALTER t workers 0-100 => -ERR …leave no worker number…
        TAG ALTER t max_borrow 0s epoch 2021-01-01 => OK
        NEXTIDS t 4097 => -LIMIT …max_borrow…
        INCR t => -UNSAFE …
        TAG ALTER t wide_incr true => OK
        INCRBY t 2 => -WRONGKIND …
        GET t => -WRONGKIND …
        SET t 5 => -WRONGKIND …
        "#,
    );
}

#[test]
fn a_64_bit_layout_is_refused_with_one_that_continues_it() {
    let node = Node::run("");
    for (wide, narrow) in [
        ("time:48,sequence:16", "time:47,sequence:16"),
        ("time:41,worker:13,sequence:10", "time:40,worker:13,sequence:10"),
        ("TIME:40,Sequence:8,worker:16", "time:39,sequence:8,worker:16"),
    ] {
        let advice = format!("at most 63 bits…; {narrow} continues…same tick and epoch");
        node.expect(&format!(
            "TAG CREATE {narrow} kind snowflake layout {wide} => -ERR …{advice}
            TAG CREATE {narrow} kind snowflake layout {narrow} => OK"
        ));
        let file = Node::new(&format!("[tags.t]\nkind = 'snowflake'\nlayout = '{wide}'"));
        let error = file.tool(&["check"]).unwrap_err();
        assert!(error.contains(&format!("; {narrow} continues")), "{error}");
    }
}

/// Runs the line of docs/moving.md that creates `tag`, and cuts over from the ID `old` as that page
/// says. `decoded` is what `IDINFO` must say of that ID, and `ends` is the page's date for the tag.
fn follow_recipe(tag: &str, old: u64, decoded: &str, ends: &str) {
    let examples = manual::blocks("docs/moving.md", "redis").concat();
    let line = examples.lines().find(|line| line.starts_with(&format!("TAG CREATE {tag} ")));
    let recipe = line.unwrap().split(" # ").next().unwrap().trim();
    assert!(include_str!("../../docs/moving.md").contains(&format!("| {ends} |")));
    let node = Node::run("");
    let mut client = node.client();
    client.expect(&format!(
        r#"{recipe} start {ahead} => -UNSAFE …below start…
        {recipe} start {above} workers 8-15 => OK
        IDINFO {tag} {old} => {decoded}
        TAG INFO {tag} => […"ends", "{ends}T…]"#,
        ahead = 9_000_000_000_000_000_000u64,
        above = old + 1,
    ));
    let new = client.id(tag);
    assert!(new > old);
    assert!((-1001..90_000).contains(&age_ms(&mut client, tag, new)));
    assert_eq!(client.map(&format!("IDINFO {tag} {new}"))["worker"], "8");

    // An old generator whose clock was ahead, and whose number the tag then takes in.
    let highest = new + (1 << 36);
    client.expect(&format!("TAG ADVANCE {tag} {highest} => OK\nTAG ALTER {tag} workers 0 => OK"));
    assert!(client.id(tag) > highest);
}

/// The ID is made by the formula of `Compose` in Sonyflake's v2/sonyflake.go.
#[test]
fn the_recipe_for_sonyflake_v2_continues_its_ids() {
    let ticks = (1_748_779_200_000 - 1_735_689_600_000) / 10;
    let decoded = r#"["time", "2025-06-01T12:00:00.000Z", …"sequence", 3, "worker", 258]"#;
    follow_recipe("sonyflake2", ticks << 24 | 3 << 16 | 258, decoded, "2199-03-19");
}

/// The ID is the worked example of "Sharding & IDs at Instagram", whose day is 9 September 2011.
#[test]
fn the_recipe_for_instagram_continues_its_ids() {
    let old = 1_387_263_000 << 23 | 1341 << 10 | (5001 % 1024);
    let decoded = r#"["time", "2011-09-09T22:28:04.721Z", …"worker", 1341, "sequence", 905]"#;
    follow_recipe("instagram", old, decoded, "2046-06-27");
}

/// The ID is that of the status in Mastodon's API reference. Its `created_at`, which is taken
/// apart from the ID, is 03:48:33.901.
#[test]
fn the_recipe_for_mastodon_continues_its_ids() {
    let decoded = r#"["time", "2019-12-08T03:48:33.849Z", …]"#;
    follow_recipe("mastodon", 103_270_115_826_048_975, decoded, "6429-10-17");
}

/// The ID's time, random part and instant are those in the README of tsid-creator 4.1.2.
#[test]
fn the_recipe_for_tsid_continues_its_ids() {
    let decoded = r#"["time", "2020-04-15T22:31:02.458Z", …"worker", 74, "sequence", 2412]"#;
    follow_recipe("tsid", 9_153_062_458 << 22 | 305_516, decoded, "2089-09-06");
}

#[test]
fn ids_rise_and_tell_the_time() {
    let node = Node::run("[tags.t]\nkind = 'snowflake'");
    let history = History::default();
    let draw = || {
        let mut client = node.client();
        for count in (1..60).map(|n| n * n * 5) {
            let started = history.start();
            client
                .send(request("NEXTID t").repeat(50) + &request(&format!("NEXTIDS t {count}")))
                .unwrap();
            history.record(Some(0), started, &Reply::List(client.read_many(51).unwrap()).ids());
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(draw);
        }
    });
    let ids = history.check(1..=MAX_ID, 2_000_000);
    assert!((-1001..90_000).contains(&age_ms(&mut node.client(), "t", ids[ids.len() - 1])));
}

#[test]
#[ignore = "needs faketime"]
fn the_real_binary_survives_a_real_step_back() {
    const HOUR_MS: i64 = 3_600_000;
    let tags = ["continue", "wait", "spare_worker"];
    let mut node = Node::new(
        &tags
            .map(|tag| format!("[tags.{tag}]\nkind = 'snowflake'\non_rollback = '{tag}'\n"))
            .concat(),
    );
    let set_clock = node.fake_clock();
    let histories = tags.map(|_| History::default());
    let draw = |node: &Node, index: usize| {
        let mut client = node.client();
        let started = histories[index].start();
        let ids = client.call(&format!("NEXTIDS {} 1000", tags[index])).ids();
        histories[index].record((index < 2).then_some(0), started, &ids);
        ids.first().map(|id| {
            (age_ms(&mut client, tags[index], *id) as f64 / HOUR_MS as f64).round() as i64
        })
    };
    set_clock("+0");
    node.start();
    assert_eq!([0, 1, 2].map(|index| draw(&node, index)), [Some(0); 3]);
    set_clock("-24h");
    for restarted in [false, true] {
        assert_eq!(
            [0, 1, 2].map(|index| draw(&node, index)),
            [Some(0), None, Some(24)],
            "restarted: {restarted}"
        );
        node.expect("NEXTID wait => -CLOCK tag 'wait': the clock is…\nTAG INFO continue => […\"clock_steps\", 1, …]");
        assert!(node.log().contains("the clock stepped back"));
        node.kill();
        // The wrapper is not the server, which may hold the store a moment longer.
        eventually("it starts", || node.try_start().ok());
    }
    set_clock("+0");
    assert_eq!([0, 1, 2].map(|index| draw(&node, index)), [Some(0); 3]);
    for history in &histories {
        history.check(1..=MAX_ID, 2000);
    }
}

#[test]
#[ignore = "needs faketime and PostgreSQL"]
fn a_clock_that_is_years_ahead_moves_no_mark() {
    use support::databases::{Database, Postgres};
    let database = Postgres::new();
    let file = config(&database.url(), "[tags.time]\nkind = 'snowflake'\n[tags.count]");
    let (right, mut wrong) = (Node::run(&file), Node::new(&file));
    let set_clock = wrong.fake_clock();
    set_clock("+5y");
    right.client().id("time");
    let marks = || database.sql("SELECT count(*), max(mark) FROM nextid_marks WHERE tag = 'time'");
    let before = marks();
    wrong.start();
    wrong.expect("NEXTID time => -CLOCK …ahead of that of the store…");
    wrong.client().id("count");
    assert_eq!(marks(), before);
}
