//! The part about `nextid import`.

use std::process::Command;
use std::time::Instant;

use crate::servers::{median, store};
use crate::support::client::request;
use crate::support::databases::{Database, Etcd, Mysql, Postgres};
use crate::support::node::{BINARY, Node};
use crate::support::process::run;
use crate::support::redis::Redis;

const MEMBERS: usize = 50_000;
const ROUNDS: usize = 3;

/// Each round imports a new family. Nothing is pinned, since four programs share the cores.
pub fn members() {
    let redis = Redis::start("");
    let seconds = |url: &str| {
        let node = Node::run(&store(url));
        let round = |round| {
            node.expect(&format!("TAG CREATE seq{round}: kind family => OK"));
            let mut source = redis.client();
            source.expect("FLUSHALL => OK");
            let set = |n| request(&format!("SET seq{round}:{n} {n}"));
            source.send((0..MEMBERS).map(set).collect::<String>()).unwrap();
            source.read_many(MEMBERS).unwrap();
            let to = format!("redis://{}", node.address);
            let started = Instant::now();
            let report =
                run(Command::new(BINARY).args(["import", "--from", &redis.url(), "--to", &to]));
            assert!(report.contains(&format!("Members: {MEMBERS} new")), "{report}");
            started.elapsed().as_secs_f64()
        };
        median((0..ROUNDS).map(round).collect())
    };
    let report = |store, seconds: f64| {
        println!("| Importing 50,000 members into {store} | {seconds:.1} s | | |")
    };
    report("sled", seconds("data"));
    report("PostgreSQL", seconds(&Postgres::new().url()));
    report("MariaDB", seconds(&Mysql::mariadb().url()));
    report("etcd", seconds(&Etcd::new(1).url()));
}
