//! The parts about millions of members on sled.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::load::{Popularity, Work, latency, throughput};
use crate::servers::{
    DURABLE, Server, as_client, compare, fastest, label, median, pinned_node, race,
};
use crate::support::client::{Client, request};

pub const MILLION: u64 = 1_000_000;
const FAMILY: &str = "[tags.'seq:']\nkind = 'family'";

/// Uses each of these members once, in one pipeline after another. Returns the seconds that it took.
pub fn fill(address: SocketAddr, mut members: impl Iterator<Item = u64>) -> f64 {
    let mut client = Client::connect(address).unwrap();
    let started = Instant::now();
    loop {
        let requests = members.by_ref().take(10_000).map(|n| request(&format!("INCR seq:{n:08}")));
        let requests: Vec<_> = requests.collect();
        if requests.is_empty() {
            return started.elapsed().as_secs_f64();
        }
        client.send(requests.concat()).unwrap();
        let replies = client.read_many(requests.len()).unwrap();
        assert!(replies.iter().all(|reply| reply.ids().len() == 1));
    }
}

pub fn against_redis() {
    let nextid = Server::nextid(FAMILY);
    let floor = Server::durable_floor();
    let peers = Server::durable_peers();
    let race_all = |nextid: &Server, name: &str, names, depth| {
        let work = Work::over_many("INCR seq:{}", depth, names);
        let servers = [nextid, &floor].into_iter().chain(&peers);
        let rates = race(&servers.map(|server| (server, &work)).collect::<Vec<_>>());
        compare(&label(name, depth), &rates[0], DURABLE, fastest(&rates[2..]));
        compare(&label(name, depth), &rates[0], "The durable floor", &rates[1]);
    };
    let report = |what: String, unit: &str, figure: &dyn Fn(&Server) -> f64| {
        let ours = figure(&nextid);
        let theirs = peers.iter().map(figure).fold(f64::MAX, f64::min);
        println!("| {what} members | {ours:.1} {unit} | {DURABLE}: {theirs:.1} {unit} | |");
    };
    let mut filled = 0;
    for (count, members) in [("1,000,000", MILLION), ("10,000,000", 10 * MILLION)] {
        report(format!("Filling up to {count}"), "s", &|server| {
            fill(server.address, filled..members)
        });
        fill(floor.address, filled..members);
        filled = members;
        for depth in [1, 16, 128] {
            race_all(
                &nextid,
                &format!("{count} random members"),
                Popularity::Uniform(members),
                depth,
            );
        }
        report(format!("Memory with {count}"), "MiB", &Server::resident_mib);
    }
    drop(nextid);
    // All the members fit in the first cache, and a quarter of them in the second.
    for mib in [64, 16] {
        let nextid = Server::nextid(&format!("[store]\ncache = '{mib} MiB'\n{FAMILY}"));
        fill(nextid.address, 0..filled);
        let name = format!("10,000,000 Zipf members, {mib} MiB of cache");
        race_all(&nextid, &name, Popularity::Zipf(filled), 16);
        println!("| Memory with {mib} MiB of cache | {:.1} MiB | | |", nextid.resident_mib());
    }
}

/// How long checkpoints hold a draw up, and how long a start after a kill takes.
pub fn checkpoints() {
    let mut node = pinned_node(FAMILY);
    fill(node.address, 0..10 * MILLION);
    let work = |depth| Work::over_many("INCR seq:{}", depth, Popularity::Uniform(10 * MILLION));
    let time = Duration::from_secs(60);
    let waits = as_client(|| latency(node.address, "INCR seq:probe", 1000, time, Some(&work(16))));
    let (middle, longest) = (waits.value_at_quantile(0.5), waits.max());
    println!(
        "| A draw during a minute of 10,000,000 random members, depth 16 | median {:.1} ms, longest {:.0} ms | | |",
        middle as f64 / 1e3,
        longest as f64 / 1e3
    );
    let mut start = |_| {
        // Long enough for the log to reach its full length.
        as_client(|| throughput(node.address, &work(128), Duration::from_secs(20)));
        node.kill();
        let started = Instant::now();
        node.start();
        node.client().id("seq:probe");
        started.elapsed().as_secs_f64()
    };
    let took = median((0..3).map(&mut start).collect());
    println!("| From a kill with 10,000,000 members to the next ID | {took:.1} s | | |");
}

/// The processor time for the first use of members whose names come in no order.
pub fn scattered() {
    let measure = |count: u64| {
        let server = Server::nextid(FAMILY);
        // The factor is prime, so no name comes twice.
        as_client(|| fill(server.address, (0..count).map(|n| n * 2_654_435_761 % (100 * MILLION))));
        server.processor_seconds()
    };
    let (few, many) = (measure(MILLION), measure(10 * MILLION));
    println!(
        "| Processor time for 10,000,000 new members in no order | {many:.1} s | 1,000,000: {few:.1} s | {:.1} |",
        many / few
    );
}
