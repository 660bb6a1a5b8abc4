//! The parts about IDs that a node serves from its reserve.

use std::time::Duration;

use crate::load::{self, ONE_ID, ReplySize, Work};
use crate::servers::{
    Server, UNSAVED, as_client, compare, fastest, label, median, pinned_node, race, store, timed,
};
use crate::support::client::{Client, request};
use crate::support::databases::{Database, Etcd, Mysql, Postgres};
use crate::support::node::Node;

const HUNDRED_IDS: ReplySize = ReplySize { ids: 100, lines: 101 };

pub fn redis() {
    let nextid = Server::nextid("");
    let floor = Server::floor(1);
    let peers = Server::peers();
    for (depth, tags) in [(1, 1), (16, 1), (128, 1), (128, 1000)] {
        let [ours, theirs] = ["NEXTID order{}", "INCR order{}"]
            .map(|command| Work::new(command, depth, tags, ONE_ID));
        let mut entrants = vec![(&nextid, &ours), (&floor, &ours)];
        entrants.extend(peers.iter().map(|server| (server, &theirs)));
        let rates = race(&entrants);
        let work = label(if tags > 1 { "1,000 loose tags" } else { "One loose tag" }, depth);
        compare(&work, &rates[0], UNSAVED, fastest(&rates[2..]));
        compare(&work, &rates[0], "The floor", &rates[1]);
    }
}

/// This build against the one that `OTHER_BUILD` names, if it is set.
pub fn builds() {
    let Ok(other) = std::env::var("OTHER_BUILD") else { return };
    let config = "[tags.strict]\norder = 'strict'";
    let (ours, theirs) = (Server::nextid(config), Server::build(&other, config));
    for (name, command, tags, reply) in [
        ("One loose tag", "NEXTID order", 1, ONE_ID),
        ("1,000 loose tags", "NEXTID order{}", 1000, ONE_ID),
        ("One strict tag", "INCR strict", 1, ONE_ID),
        ("`NEXTIDS` 100", "NEXTIDS order 100", 1, HUNDRED_IDS),
    ] {
        for depth in [1, 16, 128] {
            let work = Work::new(command, depth, tags, reply);
            let rates = race(&[(&ours, &work), (&theirs, &work)]);
            compare(&label(name, depth), &rates[0], "The other build", &rates[1]);
        }
    }
}

/// The script that django-redis sends for each `cache.incr`, and a `PING` beside scripts that never end.
pub fn scripts() {
    let script = "local exists = redis.call('EXISTS', KEYS[1]) if (exists == 1) then \
        return redis.call('INCRBY', KEYS[1], ARGV[1]) else return false end";
    let nextid = Server::nextid("");
    let peers = Server::peers();
    let connect = |server: &Server| Client::connect(server.address).unwrap();
    for server in peers.iter().chain([&nextid]) {
        connect(server).expect("SET order 0 => OK");
    }
    for depth in [1, 16] {
        let work = Work::new(&format!("EVAL `{script}` 1 order 1"), depth, 1, ONE_ID);
        let servers = [&nextid].into_iter().chain(&peers);
        let rates = race(&servers.map(|server| (server, &work)).collect::<Vec<_>>());
        compare(&label("django-redis's script", depth), &rates[0], UNSAVED, fastest(&rates[1..]));
    }
    let mut looping: Vec<_> = (0..50).map(|_| connect(&nextid)).collect();
    let endless = request("EVAL `while true do end` 0").repeat(100);
    for client in &mut looping {
        client.send(&endless).unwrap();
    }
    let mut modest = connect(&nextid);
    let mut waits_us: Vec<_> =
        as_client(|| (0..500).map(|_| timed(|| modest.call("PING")).as_micros()).collect());
    waits_us.sort_unstable();
    let (middle, longest) = (waits_us[250], waits_us[499]);
    println!(
        "| `PING` beside 50 scripts that loop for ever | median {middle} µs, longest {longest} µs | | |"
    );
}

pub fn batch() {
    let work = Work::new("NEXTIDS order 100", 16, 1, HUNDRED_IDS);
    let rates = race(&[(&Server::nextid(""), &work), (&Server::floor(100), &work)]);
    compare("`NEXTIDS` 100, depth 16", &rates[0], "The floor", &rates[1]);
}

pub fn latency() {
    let node = pinned_node("");
    let peers = Server::peers();
    let mut entrants = vec![(node.address, "NEXTID t")];
    entrants.extend(peers.iter().map(|peer| (peer.address, "INCR t")));
    let measure = |(address, command): &(_, &str)| {
        as_client(|| load::latency(*address, command, 20_000, Duration::from_secs(5), None))
            .value_at_quantile(0.999) as f64
    };
    let figure = |name: &str| node.client().map("TAG INFO t")[name].parse::<u64>().unwrap();
    // A warm-up.
    for entrant in &entrants {
        measure(entrant);
    }
    let (waits, mark) = (figure("waits"), figure("mark"));
    let rounds: Vec<Vec<_>> = (0..7).map(|_| entrants.iter().map(measure).collect()).collect();
    let of = |index: usize| median(rounds.iter().map(|round| round[index]).collect());
    let ours = of(0);
    let theirs = (1..entrants.len()).map(of).fold(f64::MAX, f64::min);
    let refills = format!(
        "{} waits while {} IDs were reserved",
        figure("waits") - waits,
        figure("mark") - mark
    );
    println!(
        "| p99.9 at 20,000 requests a second | {ours} µs; {refills} | {UNSAVED}: {theirs} µs | {:.2} |",
        ours / theirs
    );
}

pub fn snowflake() {
    let long_borrow = "layout = 'uidgenerator'\nepoch = 2026-01-01\nmax_borrow = '30days'";
    let server = Server::nextid(&format!(
        "[tags.default]\nkind = 'snowflake'\n[tags.uid]\nkind = 'snowflake'\n{long_borrow}"
    ));
    let [default, uid] = ["default", "uid"]
        .map(|tag| Work::new(&format!("NEXTID {tag}"), 128, 1, ReplySize { ids: 1, lines: 2 }));
    // The warm-up borrows its second of ticks, and the runs follow before it is paid back.
    let rate = &race(&[(&server, &default)])[0];
    println!(
        "| Snowflake, default layout, depth 128 | {rate} | its ceiling: 4.096 M/s | {:.2} |",
        rate.millions() / 4.096
    );
    println!(
        "| Snowflake, `uidgenerator`, `max_borrow` 30 days, depth 128 | {} | | |",
        race(&[(&server, &uid)])[0]
    );
}

pub fn fairness() {
    let node = Node::run("[tags.t]\nkind = 'snowflake'");
    let mut waits_ms = std::thread::scope(|scope| {
        let batches = [(); 8].map(|()| {
            let mut greedy = node.client();
            scope.spawn(move || {
                greedy.send("NEXTIDS t 1000000\r\n".repeat(8) + "QUIT\r\n").unwrap();
                assert!(std::io::copy(&mut greedy.0, &mut std::io::sink()).unwrap() > 160_000_000);
            })
        });
        let mut modest = node.client();
        let single = || {
            std::thread::sleep(Duration::from_millis(10));
            timed(|| modest.id("t")).as_secs_f64() * 1e3
        };
        let all_run = |_: &f64| !batches.iter().any(|batch| batch.is_finished());
        std::iter::repeat_with(single).take_while(all_run).collect::<Vec<_>>()
    });
    waits_ms.sort_by(f64::total_cmp);
    let (middle, longest) = (waits_ms[waits_ms.len() / 2], waits_ms[waits_ms.len() - 1]);
    println!(
        "| One snowflake ID beside eight connections that draw 1,000,000 at a time | median {middle:.1} ms, longest {longest:.0} ms | | |"
    );
}

pub fn tokens() {
    let methods = ["plain", "xor", "aes", "hash", "ff1"];
    let tag = |method| {
        format!(
            "[tags.{method}]\ntoken = '{method}'\n{}",
            if method == "plain" { "" } else { "token_key = 'k'\n" }
        )
    };
    let server = Server::nextid(&format!(
        "[keys.k]\nsecret = '{}'\n{}",
        "ab".repeat(32),
        methods.map(tag).concat()
    ));
    let reply = ReplySize { ids: 1000, lines: 4001 };
    let works =
        methods.map(|method| Work::new(&format!("NEXTIDS {method} 1000 WITHTOKENS"), 1, 1, reply));
    for (method, rate) in methods.iter().zip(race(&works.each_ref().map(|work| (&server, work)))) {
        println!("| `NEXTIDS` 1000 `WITHTOKENS`, `{method}` | {rate} | | |");
    }
    let [mut greedy, mut modest] = [(); 2].map(|()| Client::connect(server.address).unwrap());
    let mut waits_us = as_client(|| {
        let batch = std::thread::spawn(move || {
            greedy.send("NEXTIDS ff1 1000000 WITHTOKENS\r\nQUIT\r\n").unwrap();
            std::io::copy(&mut greedy.0, &mut std::io::sink()).unwrap()
        });
        let ping = || timed(|| modest.call("PING")).as_micros();
        std::iter::repeat_with(ping).take_while(|_| !batch.is_finished()).collect::<Vec<_>>()
    });
    waits_us.sort_unstable();
    let (middle, longest) = (waits_us[waits_us.len() / 2], waits_us[waits_us.len() - 1]);
    println!(
        "| `PING` during a batch of 1,000,000 `ff1` tokens | median {middle} µs, longest {longest} µs | | |"
    );
}

pub fn memory() {
    let node = Node::run("[limits]\nconnections = 10010");
    println!("| Memory, idle | {:.1} MiB | | |", node.resident_mib());
    rlimit::increase_nofile_limit(11_000).unwrap();
    let mut clients: Vec<_> = (0..10_000).map(|_| node.client()).collect();
    for client in &mut clients {
        client.id("t");
    }
    println!("| Memory, 10,000 idle connections | {:.1} MiB | | |", node.resident_mib());
}

pub fn stores() {
    let (postgres, mariadb, etcd) = (Postgres::new(), Mysql::mariadb(), Etcd::new(1));
    let urls = ["data".into(), postgres.url(), mariadb.url(), etcd.url()];
    let servers = urls.map(|url| Server::nextid(&(store(&url) + "[tags.order]")));
    let work = Work::new("NEXTID order", 128, 1, ONE_ID);
    let rates = race(&servers.each_ref().map(|server| (server, &work)));
    for (name, rate) in ["PostgreSQL", "MariaDB", "etcd"].iter().zip(&rates[1..]) {
        compare(&format!("`NEXTID`, depth 128, on {name}"), rate, "sled", &rates[0]);
    }
}
