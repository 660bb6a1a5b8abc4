//! The parts about strict tags and members, which commit each draw.

use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::load::{CONNECTIONS, Names, Work, latency, throughput};
use crate::servers::{DURABLE, Server, as_client, compare, fastest, label, median, race};
use crate::support::client::{Client, request};
use crate::support::databases::{Database, Etcd, Flavor, Mysql, Postgres};
use crate::support::node::Node;
use crate::support::process::run;

const TAGS: &str = "[tags.order]\norder = 'strict'\n[tags.'seq:']\nkind = 'family'";
const MILLION: u64 = 1_000_000;

const DATABASE_ROUNDS: usize = 7;
const DATABASE_RUN: Duration = Duration::from_secs(2);

/// nextid and the durable peers, in that order.
fn servers() -> Vec<Server> {
    [Server::nextid(TAGS)].into_iter().chain(Server::durable_peers()).collect()
}

fn race_all(servers: &[Server], label: &str, work: &Work) {
    let rates = race(&servers.iter().map(|server| (server, work)).collect::<Vec<_>>());
    compare(label, &rates[0], DURABLE, fastest(&rates[1..]));
}

pub fn one_tag() {
    let servers = servers();
    for depth in [1, 16, 128] {
        let work = Work::new("INCR order", depth, 1, (1, 1));
        race_all(&servers, &label("One strict tag", depth), &work);
    }
}

/// How much a saturated strict tag delays a loose one, beside what a saturated loose tag does.
pub fn neighbours() {
    let server = Server::nextid(TAGS);
    for depth in [1, 16] {
        let works = ["INCR order", "INCR loose"].map(|it| Work::new(it, depth, 1, (1, 1)));
        let measure = |work| {
            let time = Duration::from_secs(2);
            let waits = as_client(|| latency(server.address, "INCR t", 5_000, time, Some(work)));
            waits.value_at_quantile(0.999) as f64
        };
        let rounds: Vec<_> = (0..16).map(|_| works.each_ref().map(measure)).skip(1).collect();
        let of = |figure: fn(&[f64; 2]) -> f64| median(rounds.iter().map(figure).collect());
        let (strict, loose, ratio) = (of(|r| r[0]), of(|r| r[1]), of(|r| r[0] / r[1]));
        let work = label("p99.9 of a loose tag beside a strict one", depth);
        println!("| {work} | {strict} µs | Beside a loose one: {loose} µs | {ratio:.2} |");
    }
}

/// Uses each of these members once, in one pipeline after another. Returns the seconds that it took.
fn fill(address: SocketAddr, members: std::ops::Range<u64>) -> f64 {
    let (mut client, started) = (Client::connect(address).unwrap(), Instant::now());
    for first in members.step_by(10_000) {
        let each = |n| request(&format!("INCR seq:{n:08}"));
        client.send((first..first + 10_000).map(each).collect::<String>()).unwrap();
        assert!(client.read_many(10_000).unwrap().iter().all(|reply| reply.ids().len() == 1));
    }
    started.elapsed().as_secs_f64()
}

pub fn members() {
    let (servers, mut filled) = (servers(), 0);
    for (count, members) in [("1,000,000", MILLION), ("10,000,000", 10 * MILLION)] {
        let report = |what: &str, unit: &str, figure: &dyn Fn(&Server) -> f64| {
            let ours = figure(&servers[0]);
            let theirs = servers[1..].iter().map(figure).fold(f64::MAX, f64::min);
            println!(
                "| {what} {count} members | {ours:.1} {unit} | {DURABLE}: {theirs:.1} {unit} | |"
            );
        };
        report("Filling up to", "s", &|server| fill(server.address, filled..members));
        filled = members;
        let (uniform, zipf) = (Names::Uniform(members), Names::Zipf(members));
        for (kind, names, depth) in
            [("random", uniform, 1), ("random", uniform, 16), ("Zipf", zipf, 16)]
        {
            let work = Work::over_many("INCR seq:{}", depth, names);
            race_all(&servers, &label(&format!("{count} {kind} members"), depth), &work);
        }
        report("Memory with", "MiB", &|server| {
            Client::connect(server.address).unwrap().info("used_memory_rss") as f64
                / f64::from(1 << 20)
        });
    }
}

/// Statements a second, from as many clients as the load generator has connections.
fn pgbench(database: &Postgres, script: &str) -> f64 {
    let file = database.directory().join("script.sql");
    std::fs::write(&file, script).unwrap();
    let options = format!("-n -M prepared -j 2 -c {CONNECTIONS} -T {} -f", DATABASE_RUN.as_secs());
    let url = database.url() + "?sslmode=disable";
    let report = run(Command::new("pgbench").args(options.split(' ')).arg(file).arg(url));
    report.split("tps = ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
}

/// Nothing is pinned here, since the database needs a core too.
pub fn on_databases() {
    let works = [
        ("One strict tag", Work::new("INCR order", 1, 1, (1, 1))),
        ("1,000,000 random members", Work::over_many("INCR seq:{}", 1, Names::Uniform(MILLION))),
    ];
    let start = |url: String| {
        let node = Node::run(&format!("[store]\nurl = '{url}'\n{TAGS}"));
        let seconds = fill(node.address, 0..MILLION);
        (node, format!("{seconds:.0} s to fill"))
    };
    let postgres = Postgres::new();
    postgres.sql(
        "CREATE TABLE counters (name text COLLATE \"C\" PRIMARY KEY, value bigint NOT NULL);
        INSERT INTO counters SELECT 'seq:' || n, 1 FROM generate_series(1, 1000000) n",
    );
    let scripts = [
        (
            "`UPDATE … RETURNING`",
            "UPDATE counters SET value = value + 1 WHERE name = 'seq:1' RETURNING value",
        ),
        (
            "an upsert",
            "\\set n random(1, 1000000)\nINSERT INTO counters VALUES ('seq:' || :n, 1)
            ON CONFLICT (name) DO UPDATE SET value = counters.value + 1 RETURNING value",
        ),
    ];
    let (node, filling) = start(postgres.url());
    postgres.sql("VACUUM ANALYZE");
    for ((name, work), (other, script)) in works.iter().zip(scripts) {
        let round = |_| (throughput(node.address, work, DATABASE_RUN), pgbench(&postgres, script));
        let rounds: Vec<_> = (0..DATABASE_ROUNDS).map(round).collect();
        let of = |figure: fn(&(f64, f64)) -> f64| median(rounds.iter().map(figure).collect());
        let (ours, theirs, ratio) = (of(|r| r.0), of(|r| r.1), of(|r| r.0 / r.1));
        println!(
            "| {name} on PostgreSQL ({filling}) | {ours:.0}/s | {other}: {theirs:.0}/s | {ratio:.2} |"
        );
    }
    drop((node, postgres));
    let report = |store: &str, database: &dyn Database| {
        let (node, filling) = start(database.url());
        for (name, work) in &works {
            let rates = (0..DATABASE_ROUNDS).map(|_| throughput(node.address, work, DATABASE_RUN));
            println!("| {name} on {store} ({filling}) | {:.0}/s | | |", median(rates.collect()));
        }
    };
    report("MariaDB", &Mysql::mariadb());
    report("MySQL", &Mysql::new(Flavor::Mysql));
    report("etcd", &Etcd::new(1));
}
