//! The parts about strict tags, and about members on a database. Both commit each draw.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::load::{CONNECTIONS, ONE_ID, Popularity, Work, latency, throughput};
use crate::members::{MILLION, fill};
use crate::servers::{DURABLE, Server, as_client, compare, fastest, label, median, race, store};
use crate::support::client::request;
use crate::support::databases::{Database, Etcd, Flavor, Mysql, Postgres};
use crate::support::node::Node;
use crate::support::process::run;

const TAGS: &str = "[tags.order]\norder = 'strict'\n[tags.'seq:']\nkind = 'family'";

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
        let work = Work::new("INCR order", depth, 1, ONE_ID);
        race_all(&servers, &label("One strict tag", depth), &work);
    }
}

/// How much a saturated strict tag delays a loose one, beside what a saturated loose tag does.
pub fn neighbours() {
    let server = Server::nextid(TAGS);
    for depth in [1, 16] {
        let works =
            ["INCR order", "INCR loose"].map(|command| Work::new(command, depth, 1, ONE_ID));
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

/// Statements a second.
fn pgbench(database: &Postgres, script: &str, clients: usize) -> f64 {
    let file = database.directory().join("script.sql");
    std::fs::write(&file, script).unwrap();
    let options = format!(
        "-n -M prepared -j {} -c {clients} -T {} -f",
        clients.min(2),
        DATABASE_RUN.as_secs()
    );
    let url = database.url() + "?sslmode=disable";
    let report = run(Command::new("pgbench").args(options.split(' ')).arg(file).arg(url));
    report.split("tps = ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
}

/// IDs a second for one client, which waits for each reply.
fn one_client(node: &Node) -> f64 {
    let mut client = node.client();
    let mut random = fastrand::Rng::with_seed(1);
    let started = Instant::now();
    let mut count = 0;
    while started.elapsed() < DATABASE_RUN {
        client.id(&format!("seq:{:08}", random.u64(..MILLION)));
        count += 1;
    }
    f64::from(count) / started.elapsed().as_secs_f64()
}

fn works() -> [(&'static str, Work); 2] {
    [
        ("One strict tag", Work::new("INCR order", 1, 1, ONE_ID)),
        (
            "1,000,000 random members",
            Work::over_many("INCR seq:{}", 1, Popularity::Uniform(MILLION)),
        ),
    ]
}

/// A node whose members have all been used, and how long that took.
fn filled_node(url: String) -> (Node, String) {
    let node = Node::run(&(store(&url) + TAGS));
    let seconds = fill(node.address, 0..MILLION);
    (node, format!("{seconds:.0} s to fill"))
}

/// Nothing is pinned here or on the other databases, since each needs a core too.
pub fn on_postgres() {
    let postgres = Postgres::new();
    postgres.sql(
        "CREATE TABLE counters (name text COLLATE \"C\" PRIMARY KEY, value bigint NOT NULL);
        INSERT INTO counters SELECT 'seq:' || n, 1 FROM generate_series(1, 1000000) n",
    );
    let update = "UPDATE counters SET value = value + 1 WHERE name = 'seq:1' RETURNING value";
    let upsert = "\\set n random(1, 1000000)\nINSERT INTO counters VALUES ('seq:' || :n, 1)
        ON CONFLICT (name) DO UPDATE SET value = counters.value + 1 RETURNING value";
    let (node, filling) = filled_node(postgres.url());
    postgres.sql("VACUUM ANALYZE");
    let report = |name: &str, ours: &dyn Fn() -> f64, other: &str, script, clients| {
        let round = |_| (ours(), pgbench(&postgres, script, clients));
        let rounds: Vec<_> = (0..DATABASE_ROUNDS).map(round).collect();
        let of = |figure: fn(&(f64, f64)) -> f64| median(rounds.iter().map(figure).collect());
        let (ours, theirs, ratio) = (of(|r| r.0), of(|r| r.1), of(|r| r.0 / r.1));
        println!(
            "| {name} on PostgreSQL ({filling}) | {ours:.0}/s | {other}: {theirs:.0}/s | {ratio:.2} |"
        );
    };
    let others = [("`UPDATE … RETURNING`", update), ("an upsert", upsert)];
    for ((name, work), (other, script)) in works().iter().zip(others) {
        report(name, &|| throughput(node.address, work, DATABASE_RUN), other, script, CONNECTIONS);
    }
    report("One client", &|| one_client(&node), "an upsert", upsert, 1);
    mixed_pipelines(&node);
    price_of_tls(&postgres, &node);
}

/// A node with the default URL, which uses TLS, in turns with the `plain` one.
fn price_of_tls(postgres: &Postgres, plain: &Node) {
    let with_tls = Node::run(&format!("[store]\nurl = '{}'\n{TAGS}", postgres.url()));
    for (name, work) in &works() {
        let rate = |node: &Node| throughput(node.address, work, DATABASE_RUN);
        let ratios = (0..DATABASE_ROUNDS).map(|_| rate(&with_tls) / rate(plain));
        println!(
            "| {name} on PostgreSQL, with TLS against without | | | {:.2} |",
            median(ratios.collect())
        );
    }
}

/// Pipelines that have other commands between their draws, and another client's wait behind eight of them.
fn mixed_pipelines(node: &Node) {
    node.expect("TAG CREATE day: kind family ignore_expire true => OK");
    let time = |commands: &str, times: usize| {
        let requests: String = commands.split("; ").map(request).collect();
        let mut client = node.client();
        let started = Instant::now();
        client.send(requests.repeat(times)).unwrap();
        let replies = client.read_many(commands.split("; ").count() * times).unwrap();
        assert!(replies.iter().all(|reply| !reply.to_string().starts_with('-')));
        started.elapsed().as_secs_f64()
    };
    let seeded = "SETNX day:1 0; INCR day:1";
    for commands in [
        "INCR day:1",
        seeded,
        "INCR day:1; EXISTS day:1",
        "MULTI; INCR day:1; EXPIRE day:1 60; EXEC",
    ] {
        let took = median((0..7).map(|_| time(commands, 1000)).collect());
        println!("| A pipeline of 1,000 `{commands}` on PostgreSQL | {took:.3} s | | |");
    }
    let longest = std::thread::scope(|scope| {
        let others = [(); 8].map(|()| scope.spawn(|| time(seeded, 1000)));
        let mut longest = time("INCR day:1", 1);
        while !others.iter().all(|other| other.is_finished()) {
            longest = longest.max(time("INCR day:1", 1));
        }
        longest
    });
    println!("| The longest wait of an `INCR` beside eight of the second | {longest:.3} s | | |");
}

pub fn on_other_databases() {
    let report = |store: &str, database: &dyn Database| {
        let (node, filling) = filled_node(database.url());
        for (name, work) in &works() {
            let rates = (0..DATABASE_ROUNDS).map(|_| throughput(node.address, work, DATABASE_RUN));
            println!("| {name} on {store} ({filling}) | {:.0}/s | | |", median(rates.collect()));
        }
    };
    report("MariaDB", &Mysql::mariadb());
    report("MySQL", &Mysql::new(Flavor::Mysql));
    report("etcd", &Etcd::new(1));
}
