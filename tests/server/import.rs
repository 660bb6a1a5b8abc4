//! `nextid import`, from a real Redis.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::common::config;
use super::support::certificates;
use super::support::databases::{Database, Postgres};
use super::support::node::BINARY;
use super::support::process::free_port;
use super::support::redis::Redis;
use super::*;

/// What it printed, as an error if it failed.
fn import(from: &str, to: &str, flags: &str) -> Result<String, String> {
    let mut command = Command::new(BINARY);
    command.args(["import", "--from", from, "--to", to]).args(flags.split_whitespace());
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{text}");
    if output.status.success() { Ok(text) } else { Err(text) }
}

fn url(node: &Node) -> String {
    format!("redis://{}", node.address)
}

/// The rules of the manual for Redis's user: those for any server, and the further ones for a cluster.
fn acl_of_the_manual() -> [String; 2] {
    let page = std::fs::read_to_string("docs/moving.md").unwrap();
    let (_, row) = page.split_once("The Redis user needs").unwrap();
    let mut quoted = row.split('`').skip(1).step_by(2);
    [(); 2].map(|()| quoted.next().unwrap().into())
}

/// Makes a user with only these rules, and returns the URL that logs in as that user.
fn url_with_acl(redis: &Redis, rules: &str) -> String {
    redis.client().expect(&format!("ACL SETUSER reader on >hunter2 {rules} => OK"));
    format!("redis://reader:hunter2@127.0.0.1:{}", redis.port)
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in\n{text}"));
}

#[test]
fn the_command_only_raises_and_says_what_it_found() {
    Node::run("[tags.feed]\norder = 'strict'\n[tags.'seq:']\nkind = 'family'\n[tags.m]\nkind = 'snowflake'").expect(
        r#"TAG IMPORT order 50 DRYRUN => ["tag", nil]
        EXISTS order => 0
        TAG IMPORT order 50 => ["tag", nil]
        TAG IMPORT order 20 => ["tag", "50"]
        INCR order => 51
        TAG IMPORT feed 7 => ["tag", nil]
        TAG IMPORT feed 3 => ["tag", "7"]
        INCR feed => 8
        TAG IMPORT seq:1 9 DRYRUN => ["member", nil]
        TAG IMPORT seq:1 9 => ["member", nil]
        TAG IMPORT seq:1 0 => ["member", "9"]
        INCR seq:1 => 10
        TAG IMPORT seq: 5 => -WRONGKIND …
        TAG IMPORT m 5 => -WRONGKIND …
        TAG IMPORT order 5 NOW => -ERR syntax error"#,
    );
}

/// An import that is run again after a restore knows nothing of what was issued since the first.
#[test]
fn an_import_does_not_vouch_for_a_tag_that_the_store_may_have_forgotten() {
    let mut node = Node::run("");
    node.stop();
    node.tool(&["repair", "--skip", "1000"]).unwrap();
    node.start();
    node.expect("TAG IMPORT order 50 => […]\nNEXTID order => 1051");
}

#[test]
fn a_bad_url_is_refused_and_never_shown() {
    let node = Node::run("");
    let closed = format!("redis://app:hunter2@127.0.0.1:{}", free_port());
    for (from, cause) in [
        ("app:hunter2@127.0.0.1:1", "--from: expected redis://"),
        ("redis://localhost:1#hunter2@127.0.0.1:1", "percent-encoded"),
        ("redis://localhost:1/hunter2@127.0.0.1:1", "percent-encoded"),
        ("redis://:hunter2@127.0.0.1:1/one", "database number"),
        (&closed, "can't connect"),
        (&url(&node), "this is nextid, not Redis"),
    ] {
        let refusal = import(from, &url(&node), "").unwrap_err();
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn counters_are_copied_and_everything_else_is_named() {
    let redis = Redis::start("");
    let node = Node::run("[tags.'seq:']\nkind = 'family'\n[tags.small]\nmax = 10");
    let mut source = redis.client();
    source.expect(
        "MSET order 500 zero 0 seq:1 7 ahead 5 name x padded 007 float 1.5 owed -3 big 9007199254740992 => OK
        SET seq:2 9 EX 1000 => OK
        SETRANGE long 100000 1 => 100001
        SADD user:1 3 => 1",
    );
    redis.client().expect("SELECT 3 => OK\nSET order 9000 => OK");
    node.expect("SET ahead 100 => OK");
    let run = |flags: &str| import(&redis.url(), &url(&node), flags);

    let summary = [
        "Read 12 keys and fields, of which 6 are counters.",
        "Tags: 3 new, 0 raised, 0 level, 1 ahead of Redis.\nMembers: 2 new,",
        "Left out: 1 of other types, 4 text, 1 negative.\nWith an expiry: 1. Wide: 1. Refused: 0.",
        "left out \"user:1\": its type is set",
        "left out \"padded\": it is text",
        "left out \"owed\": it is negative",
        "expires \"seq:2\"",
        "wide \"big\"",
        "also has keys in db3",
        "So far 12 keys",
    ];
    assert_has(&run("--dry-run").unwrap(), &summary);
    node.expect("EXISTS order seq:1 => 0");
    assert_has(&run("").unwrap(), &summary);
    node.expect(r#"MGET order zero seq:1 seq:2 ahead big owed => ["500", "0", "7", "9", "100", "9007199254740992", nil]"#);

    assert_has(
        &run("--match seq:* --add 10").unwrap(),
        &["Read 2 keys", "Members: 0 new, 2 raised"],
    );
    import(&format!("{}/3", redis.url()), &url(&node), "").unwrap();
    node.expect("INCR seq:1 => 18\nINCR order => 9001");
    assert_has(&run("--match nothing*").unwrap_err(), &["found no counter"]);
    assert_has(&run(&format!("--add {}", u64::MAX)).unwrap_err(), &["no ID left"]);

    source.send(b"SET \"a\\nb\\xff\" 1\r\nSET small 11\r\nSET later 4\r\n").unwrap();
    source.read_many(3).unwrap();
    let refusals =
        [r#"REFUSED "a\nb\xff": a name is"#, "REFUSED \"small\": EXHAUSTED", "2 of the counters"];
    assert_has(&run("").unwrap_err(), &refusals);
    node.expect("INCR later => 5");
}

#[test]
#[ignore = "needs redis-server"]
fn the_fields_of_a_hash_are_copied_as_counters() {
    let redis = Redis::start("");
    let node = Node::run("[tags.'shop#']\nkind = 'family'");
    let mut source = redis.client();
    source.expect(
        "HSET ids order 500 user 7 name x padded 007 owed -3 => 5
        SET ids#user 9 => OK
        HSET shop 042 17 => 1
        EXPIRE shop 1000 => 1",
    );
    let run = |flags: &str| import(&redis.url(), &url(&node), flags);

    assert_has(&run("--match ids --dry-run").unwrap(), &["Read 5 keys and fields", "Tags: 2 new"]);
    node.expect("EXISTS ids#order => 0");
    let summary = [
        "Read 7 keys and fields, of which 4 are counters.",
        "Members: 1 new",
        "Left out: 0 of other types, 2 text, 1 negative.",
        "left out \"ids#name\": it is text",
        "left out \"ids#owed\": it is negative",
        "expires \"shop#042\"",
    ];
    assert_has(&run("").unwrap(), &summary);
    node.expect(r#"MGET ids#order ids#user shop#042 ids#name ids => ["500", "9", "17", nil, nil]"#);

    source.send(b"HSET ids \"a\\nb\" 1\r\n").unwrap();
    source.read().unwrap();
    assert_has(&run("").unwrap_err(), &[r#"REFUSED "ids#a\nb": a name is"#]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_large_hash_and_many_small_ones_are_read_whole() {
    let redis = Redis::start("");
    let node = Node::run("[tags.'h:']\nkind = 'family'");
    let large = (1..=10_000).map(|n| ("h:large".to_string(), n));
    let fields: Vec<_> = large.chain((1..=5000).map(|n| (format!("h:{n}"), n))).collect();
    redis.client().pipeline(fields.iter().map(|(key, n)| format!("HSET {key} {n} {n}")));

    assert_has(&import(&redis.url(), &url(&node), "").unwrap(), &["Members: 15000 new"]);
    let replies = node.client().pipeline(fields.iter().map(|(key, n)| format!("INCR {key}#{n}")));
    assert!(Reply::List(replies).ids().into_iter().eq(fields.iter().map(|(_, n)| n + 1)));
}

#[test]
#[ignore = "needs redis-server"]
fn the_acl_of_the_manual_reads_any_database() {
    let redis = Redis::start("");
    let node = Node::run("");
    redis.client().expect("SELECT 3 => OK\nSET order 5 => OK\nHSET ids user 7 => 1");
    let [rules, _] = acl_of_the_manual();
    import(&format!("{}/3", url_with_acl(&redis, &rules)), &url(&node), "").unwrap();
    node.expect("INCR order => 6\nINCR ids#user => 8");
}

#[test]
#[ignore = "needs redis-server"]
fn a_wrong_server_is_refused_before_anything_is_written() {
    let redis = Redis::start("");
    let node = Node::run("[users.default]\nnopass = true");
    let replica = Redis::start(&format!("--replicaof 127.0.0.1 {}", redis.port));
    redis.client().expect("SET order 5 => OK");
    for (from, to, cause) in [
        (replica.url(), url(&node), "this is a replica"),
        (redis.url(), replica.url(), "this is not nextid"),
        (redis.url(), url(&node), "no permissions to run the 'tag|import' command"),
    ] {
        assert_has(&import(&from, &to, "").unwrap_err(), &[cause]);
    }
    node.expect("DBSIZE => 0");
}

#[test]
#[ignore = "needs redis-server"]
fn both_sides_may_need_a_user_and_tls() {
    let mut node = Node::new(
        "[server]\nlisten = ['tls:127.0.0.1:0', '127.0.0.1:0']\n[users.boss]\npassword = 'p@ss/word'\nrole = 'admin'
        [tls]\ncert_file = 'server.pem'\nkey_file = 'server.key'\nclient_ca_file = 'ca.pem'",
    );
    certificates::write(&node.path(""));
    node.start();
    let at = node.path("").display().to_string();
    let port = free_port();
    let redis = Redis::start(&format!(
        "--tls-port {port} --tls-cert-file {at}/server.pem --tls-key-file {at}/server.key --tls-ca-cert-file {at}/ca.pem"
    ));
    redis
        .client()
        .expect("SET order 5 => OK\nACL SETUSER reader on >hunter2 ~* +@read +info => OK");
    let from = format!("rediss://reader:hunter2@localhost:{port}");
    let to = format!("rediss://boss:p%40ss%2Fword@{}", node.address);
    let flags = format!("--cacert {at}/ca.pem --cert {at}/client.pem --key {at}/client.key");

    assert_has(&import(&from, &to, "").unwrap_err(), &["certificate"]);
    let wrong = import(&from.replace("hunter2", "hunter3"), &to, &flags).unwrap_err();
    assert!(wrong.contains("WRONGPASS") && !wrong.contains("hunter"), "{wrong}");
    assert_has(&import(&from, &to, &flags).unwrap(), &["Tags: 1 new"]);
    assert_has(&import(&from, &to, &flags).unwrap(), &["Tags: 0 new, 0 raised, 1 level"]);
}

#[test]
#[ignore = "needs redis-server"]
fn every_master_of_a_cluster_is_read() {
    let buses = [(); 3].map(|()| free_port());
    let masters =
        buses.map(|bus| Redis::start(&format!("--cluster-enabled yes --cluster-port {bus}")));
    let node = Node::run("[tags.'seq:']\nkind = 'family'");
    let urls =
        masters.each_ref().map(|master| url_with_acl(master, &acl_of_the_manual().join(" ")));
    let run = || import(&urls[1], &url(&node), "");
    for (master, slots) in masters.iter().zip(["0 5000", "5001 10000", "10001 16383"]) {
        assert_has(&run().unwrap_err(), &["have no master"]);
        master.client().expect(&format!("CLUSTER ADDSLOTSRANGE {slots} => OK"));
    }
    for master in &masters[1..] {
        master
            .client()
            .expect(&format!("CLUSTER MEET 127.0.0.1 {} {} => OK", masters[0].port, buses[0]));
    }
    for master in &masters {
        until("the cluster is up", || {
            master.client().call("CLUSTER INFO").text().contains("cluster_state:ok")
        });
    }
    for master in &masters {
        // Each takes its own keys, and refuses the others.
        master.client().pipeline((1..=20_000).map(|n| format!("SET seq:{n} {n}")));
    }
    assert_has(&run().unwrap(), &["Members: 20000 new"]);
    let replies = node.client().pipeline((1..=20_000).map(|n| format!("INCR seq:{n}")));
    assert!(Reply::List(replies).ids().into_iter().eq(2..=20_001));

    let other = masters[0].client().call("CLUSTER MYID").text();
    masters[2].client().expect(&format!("CLUSTER SETSLOT 16000 MIGRATING {other} => OK"));
    assert_has(&run().unwrap_err(), &["a slot is being moved"]);
}

#[test]
#[ignore = "needs redis-server and PostgreSQL"]
fn an_import_outlasts_the_reserve_of_a_tag_that_has_just_changed() {
    let redis = Redis::start("");
    let database = Postgres::new();
    let nodes = [(); 2].map(|()| Node::run(&config(&database.url(), "")));
    nodes[1].expect("TAG CREATE t => OK\nINCR t => 1");
    redis.client().expect("SET t 500 => OK");
    nodes[0].expect("TAG ALTER t order strict => OK");
    import(&redis.url(), &url(&nodes[0]), "").unwrap();
    assert!(nodes[1].client().id("t") > 500);
}

/// The steps of docs/moving.md. Both nodes hold a reserve of `order` from before the import.
#[test]
#[ignore = "needs redis-server and PostgreSQL"]
fn a_cut_over_beside_a_writer_repeats_no_number() {
    let redis = Redis::start("");
    let database = Postgres::new();
    let file =
        config(&database.url(), "[tags.order]\nstep = 1000000\n[tags.'seq:']\nkind = 'family'");
    let nodes = [(); 2].map(|()| Node::run(&file));
    let mut random = fastrand::Rng::with_seed(17);
    let mut issued = BTreeSet::new();
    let mut write = |client: &mut Client| {
        let member = |_| format!("seq:{}", random.u32(..5000));
        let names: Vec<_> =
            ["order".into(), "other".into()].into_iter().chain((0..50).map(member)).collect();
        let replies = client.pipeline(names.iter().map(|name| format!("INCR {name}")));
        for (name, reply) in names.into_iter().zip(replies) {
            assert!(issued.insert((name.clone(), reply.ids()[0])), "{name} gave {reply} twice");
        }
    };
    let mut source = redis.client();
    for _ in 0..200 {
        write(&mut source);
    }
    let stop = AtomicBool::new(false);
    let first = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Relaxed) {
                write(&mut source);
                std::thread::sleep(Duration::from_millis(2));
            }
        });
        let first = import(&redis.url(), &url(&nodes[0]), "");
        stop.store(true, Relaxed);
        first
    });
    assert_has(&first.unwrap(), &["Waiting 5 s"]);
    let second = import(&redis.url(), &url(&nodes[0]), "").unwrap();
    assert_has(&second, &["Tags: 0 new, 2 raised"]);
    let mut clients = [nodes[1].client(), nodes[0].client()];
    for turn in 0..200 {
        write(&mut clients[turn % 2]);
    }

    // The strict counters go on without a gap.
    let members: Vec<_> = issued.iter().filter(|(name, _)| name.starts_with("seq:")).collect();
    for numbers in members.chunk_by(|a, b| a.0 == b.0) {
        assert_eq!(numbers.last().unwrap().1, numbers.len() as u64, "{}", numbers[0].0);
    }
}
