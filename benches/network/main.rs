//! nextid over loopback, beside Redis and a bare loop: `cargo bench --bench network -- [PART]...`.
//! It needs Linux and two cores. docs/performance.md has the method and the results.

mod floor;
mod load;
mod servers;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use load::{CONNECTIONS, Work};
use servers::{Rate, Server, as_client, median, pinned_node, race};
use support::client::request;
use support::databases::{Database, Etcd, Mysql, Postgres};
use support::node::Node;

const PARTS: [(&str, fn()); 8] = [
    ("redis", redis),
    ("batch", batch),
    ("latency", latency),
    ("snowflake", snowflake),
    ("tokens", tokens),
    ("memory", memory),
    ("growth", growth),
    ("stores", stores),
];

const ONE: (usize, usize) = (1, 1);

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [mode, port, ids] = &words[..]
        && mode == "floor"
    {
        floor::serve(port.parse().unwrap(), ids.parse().unwrap());
    }
    let names = PARTS.map(|part| part.0);
    assert!(words.iter().all(|word| names.contains(&&**word)), "the parts are {names:?}");
    servers::print_peers();
    println!("\n| Work | nextid | Compared with | Ratio |\n|---|---|---|---|");
    PARTS
        .iter()
        .filter(|part| words.is_empty() || words.iter().any(|word| word == part.0))
        .for_each(|part| part.1());
}

fn compare(work: &str, ours: &Rate, other: &str, theirs: &Rate) {
    let [low, ratio, high] = ours.against(theirs);
    println!("| {work} | {ours} | {other}: {theirs} | {ratio:.2} ({low:.2} to {high:.2}) |");
}

fn redis() {
    let (nextid, floor, peers) = (Server::nextid(""), Server::floor(1), Server::peers());
    let durable =
        Server::redis("redis-server", &["--appendonly", "yes", "--appendfsync", "always"]);
    for (depth, tags) in [(1, 1), (16, 1), (128, 1), (128, 1000)] {
        let [ours, theirs] =
            ["NEXTID order{}", "INCR order{}"].map(|command| Work::new(command, depth, tags, ONE));
        let others =
            peers.iter().chain((depth == 1).then_some(&durable)).map(|server| (server, &theirs));
        let rates = race(
            &[(&nextid, &ours), (&floor, &ours)].into_iter().chain(others).collect::<Vec<_>>(),
        );
        let fastest = rates[2..][..peers.len()]
            .iter()
            .max_by(|a, b| a.millions().total_cmp(&b.millions()))
            .unwrap();
        let work = format!("`NEXTID`, depth {depth}{}", if tags > 1 { ", 1,000 tags" } else { "" });
        compare(&work, &rates[0], "the peer", fastest);
        compare(&work, &rates[0], "the floor", &rates[1]);
        compare(&format!("The floor, for {work}"), &rates[1], "the peer", fastest);
        if depth == 1 {
            compare(&work, &rates[0], "Redis with `appendfsync always`", &rates[rates.len() - 1]);
            compare("The floor, for the same", &rates[1], "the same", &rates[rates.len() - 1]);
        }
    }
}

fn batch() {
    let work = Work::new("NEXTIDS order 100", 16, 1, (100, 101));
    let rates = race(&[(&Server::nextid(""), &work), (&Server::floor(100), &work)]);
    compare("`NEXTIDS` 100, depth 16", &rates[0], "the floor", &rates[1]);
}

fn latency() {
    let (node, peers) = (pinned_node(""), Server::peers());
    let entrants: Vec<_> = [(node.address, "NEXTID t")]
        .into_iter()
        .chain(peers.iter().map(|peer| (peer.address, "INCR t")))
        .collect();
    let measure = |(address, command): &(_, &str)| {
        as_client(|| load::latency(*address, command, 20_000, Duration::from_secs(5)))
            .value_at_quantile(0.999) as f64
    };
    let figure = |name: &str| node.client().map("TAG INFO t")[name].parse::<u64>().unwrap();
    entrants.iter().for_each(|entrant| _ = measure(entrant));
    let (waits, mark) = (figure("waits"), figure("mark"));
    let rounds: Vec<Vec<_>> = (0..7).map(|_| entrants.iter().map(measure).collect()).collect();
    let of = |index: usize| median(rounds.iter().map(|round| round[index]).collect());
    let (ours, theirs) = (of(0), (1..entrants.len()).map(of).fold(f64::MAX, f64::min));
    let refills = format!(
        "{} waits while {} IDs were reserved",
        figure("waits") - waits,
        figure("mark") - mark
    );
    println!(
        "| p99.9 at 20,000 requests a second | {ours} µs; {refills} | the peer: {theirs} µs | {:.2} |",
        ours / theirs
    );
}

fn snowflake() {
    let long_borrow = "layout = 'uidgenerator'\nepoch = 2026-01-01\nmax_borrow = '30days'";
    let server = Server::nextid(&format!(
        "[tags.default]\nkind = 'snowflake'\n[tags.uid]\nkind = 'snowflake'\n{long_borrow}"
    ));
    let [default, uid] =
        ["default", "uid"].map(|tag| Work::new(&format!("NEXTID {tag}"), 128, 1, (1, 2)));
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

fn tokens() {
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
    let works = methods
        .map(|method| Work::new(&format!("NEXTIDS {method} 1000 WITHTOKENS"), 1, 1, (1000, 4001)));
    for (method, rate) in methods.iter().zip(race(&works.each_ref().map(|work| (&server, work)))) {
        println!("| `NEXTIDS` 1000 `WITHTOKENS`, `{method}` | {rate} | | |");
    }
    let [mut greedy, mut modest] =
        [(); 2].map(|()| support::client::Client::connect(server.address).unwrap());
    let mut waits_us = as_client(|| {
        let batch = std::thread::spawn(move || {
            greedy.send("NEXTIDS ff1 1000000 WITHTOKENS\r\nQUIT\r\n").unwrap();
            std::io::copy(&mut greedy.0, &mut std::io::sink()).unwrap()
        });
        let ping = || (Instant::now(), modest.call("PING")).0.elapsed().as_micros();
        std::iter::repeat_with(ping).take_while(|_| !batch.is_finished()).collect::<Vec<_>>()
    });
    waits_us.sort_unstable();
    let (middle, longest) = (waits_us[waits_us.len() / 2], waits_us[waits_us.len() - 1]);
    println!(
        "| `PING` during a batch of 1,000,000 `ff1` tokens | median {middle} µs, longest {longest} µs | | |"
    );
}

fn memory() {
    let node = Node::run("[limits]\nconnections = 10010");
    println!("| Memory, idle | {:.1} MiB | | |", node.resident_mib());
    rlimit::increase_nofile_limit(11_000).unwrap();
    let mut clients: Vec<_> = (0..10_000).map(|_| node.client()).collect();
    clients.iter_mut().for_each(|client| _ = client.id("t"));
    println!("| Memory, 10,000 idle connections | {:.1} MiB | | |", node.resident_mib());
}

/// Draws one ID of each tag.
fn touch_all(node: &Node, tags: usize) {
    let share = |first: usize| {
        let mut client = node.client();
        client
            .send(
                (first..tags)
                    .step_by(CONNECTIONS)
                    .map(|n| request(&format!("NEXTID tenant:{n}")))
                    .collect::<String>(),
            )
            .unwrap();
        assert!(
            client
                .read_many(tags / CONNECTIONS)
                .unwrap()
                .iter()
                .all(|reply| reply.ids().len() == 1)
        );
    };
    std::thread::scope(|scope| {
        (0..CONNECTIONS).for_each(|first| drop(scope.spawn(move || share(first))))
    });
}

fn growth() {
    let measure = |tags: usize| {
        let mut node = pinned_node("[server]\nhttp = '127.0.0.1:0'");
        let mut timed = |work: &dyn Fn(&mut Node)| {
            (Instant::now(), as_client(|| work(&mut node))).0.elapsed().as_secs_f64()
        };
        let create = timed(&|node| touch_all(node, tags));
        let serve = timed(&|node| (0..20).for_each(|_| touch_all(node, tags))) / 20.0;
        let scrape = timed(&|node| assert_eq!(node.get("/metrics").0, 200));
        let mib = node.resident_mib();
        let reopen = (Instant::now(), node.restart()).0.elapsed().as_secs_f64();
        touch_all(&node, tags);
        [create, serve, reopen, create + serve + reopen, scrape, mib.max(node.resident_mib())]
    };
    let rounds: Vec<_> = (0..3).map(|_| [measure(10_000), measure(100_000)]).collect();
    let of =
        |size: usize, index: usize| median(rounds.iter().map(|round| round[size][index]).collect());
    for (index, work) in
        ["Creating", "Serving", "Closing and reopening", "All three, for", "A scrape of"]
            .iter()
            .enumerate()
    {
        let (few, many) = (of(0, index), of(1, index));
        println!(
            "| {work} 100,000 tags | {many:.3} s | 10,000 tags: {few:.3} s | {:.1} |",
            many / few
        );
    }
    println!("| Memory, 100,000 tags in use | {:.0} MiB | | |", of(1, 5));
}

fn stores() {
    let (postgres, mariadb, etcd) = (Postgres::new(), Mysql::mariadb(), Etcd::new(1));
    let urls = ["data".into(), postgres.url(), mariadb.url(), etcd.url()];
    let servers = urls.map(|url| Server::nextid(&format!("[store]\nurl = '{url}'\n[tags.order]")));
    let work = Work::new("NEXTID order", 128, 1, ONE);
    let rates = race(&servers.each_ref().map(|server| (server, &work)));
    for (name, rate) in ["PostgreSQL", "MariaDB", "etcd"].iter().zip(&rates[1..]) {
        compare(&format!("`NEXTID`, depth 128, on {name}"), rate, "sled", &rates[0]);
    }
}
