//! The parts about very many tags.

use std::time::{Duration, Instant};

use crate::load::CONNECTIONS;
use crate::servers::{as_client, median, pinned_node, store, timed};
use crate::support::client::request;
use crate::support::databases::{Database, Etcd, Flavor, Mysql, Pair, Postgres};
use crate::support::node::Node;
use crate::support::process::{eventually, until};

const HTTP: &str = "[server]\nhttp = '127.0.0.1:0'\n";

fn seconds(work: impl FnOnce()) -> f64 {
    timed(work).as_secs_f64()
}

/// Sends one pipeline, with `#` in the command standing for each number in turn.
fn pipeline(node: &Node, command: &str, count: usize) -> f64 {
    let each = |n: usize| request(&command.replace('#', &n.to_string()));
    let mut client = node.client();
    let requests: String = (0..count).map(each).collect();
    seconds(|| {
        client.send(requests).unwrap();
        for reply in client.read_many(count).unwrap() {
            assert!(!reply.to_string().starts_with('-'), "{reply}");
        }
    })
}

/// Draws one ID of each tag.
fn touch_all(node: &Node, tags: usize) {
    let share = |first: usize| {
        let mut client = node.client();
        let numbers = (first..tags).step_by(CONNECTIONS);
        let requests: String = numbers.map(|n| request(&format!("NEXTID tenant:{n}"))).collect();
        client.send(requests).unwrap();
        let replies = client.read_many(tags / CONNECTIONS).unwrap();
        assert!(replies.iter().all(|reply| reply.ids().len() == 1));
    };
    std::thread::scope(|scope| {
        for first in 0..CONNECTIONS {
            scope.spawn(move || share(first));
        }
    });
}

pub fn growth() {
    let measure = |tags: usize| {
        let mut node = pinned_node(HTTP);
        let mut time = |work: &dyn Fn(&mut Node)| seconds(|| as_client(|| work(&mut node)));
        let create = time(&|node| touch_all(node, tags));
        let serve = time(&|node| (0..20).for_each(|_| touch_all(node, tags))) / 20.0;
        let scrape = time(&|node| assert_eq!(node.get("/metrics").0, 200));
        let mib = node.resident_mib();
        let reopen = seconds(|| node.restart());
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

/// Nothing is pinned here, since the database needs a core too.
pub fn pipelines() {
    let (postgres, mariadb, etcd) = (Postgres::new(), Mysql::mariadb(), Etcd::new(1));
    let urls = ["data".into(), postgres.url(), mariadb.url(), etcd.url()];
    for (name, url) in ["sled", "PostgreSQL", "MariaDB", "etcd"].iter().zip(urls) {
        let mut node = Node::run(&format!("[server]\nauto_create = ['*']\n{}", store(&url)));
        let mut measure = |round: usize| {
            let new = pipeline(&node, &format!("NEXTID new{round}:#"), 4000);
            let created = pipeline(&node, &format!("TAG CREATE cold{round}:#"), 10_000);
            let unused = pipeline(&node, &format!("NEXTID cold{round}:#"), 10_000);
            node.restart();
            let [cold, warm] =
                [(); 2].map(|()| pipeline(&node, &format!("NEXTID cold{round}:#"), 10_000));
            [new, created, unused, cold, warm]
        };
        let rounds: Vec<_> = (0..3).map(&mut measure).collect();
        let works = [
            "first use of 4,000 new tags",
            "`TAG CREATE` of 10,000 tags",
            "their first IDs",
            "their next IDs after a restart",
            "their next IDs from memory",
        ];
        for (index, work) in works.iter().enumerate() {
            let took = median(rounds.iter().map(|round| round[index]).collect());
            println!("| One pipeline on {name}: {work} | {took:.3} s | | |");
        }
    }
}

pub fn million() {
    const TAGS: usize = 1_000_000;
    let postgres = Postgres::new();
    for (name, url) in [("sled", "data".into()), ("PostgreSQL", postgres.url())] {
        let mut node = Node::run(&format!("{HTTP}auto_create = ['*']\n{}", store(&url)));
        // The tags stand at different IDs, so a skip gives them different floors.
        let draw_from_all = |node: &Node, least: usize| {
            let command = |part| format!("INCRBY tenant:{part}:# {}", least + part);
            (0..100).map(|part| pipeline(node, &command(part), TAGS / 100)).sum::<f64>()
        };
        let create = draw_from_all(&node, 1);
        let used_mib = node.resident_mib();
        let stop = seconds(|| node.stop());
        let mut start = || {
            let mut healthy = None;
            let mut slowest = Duration::ZERO;
            let started = Instant::now();
            node.spawn();
            node.process().await_log("http=");
            until("it is ready", || {
                let asked = Instant::now();
                assert_eq!(node.get("/healthz").0, 200);
                slowest = slowest.max(asked.elapsed());
                healthy.get_or_insert(started.elapsed());
                node.get("/readyz").0 == 200
            });
            let ready = started.elapsed().as_secs_f64();
            node.process().await_log("serving");
            node.address = node.logged_address("address");
            assert_eq!(node.client().call("DBSIZE").ids(), [TAGS as u64]);
            let mib = node.resident_mib();
            node.stop();
            [ready, healthy.unwrap().as_secs_f64(), slowest.as_secs_f64(), mib]
        };
        let rounds = [(); 3].map(|()| start());
        let [ready, healthy, slowest, mib] =
            [0, 1, 2, 3].map(|index| median(rounds.iter().map(|round| round[index]).collect()));
        node.tool(&["repair", "--skip", "1000"]).unwrap();
        node.start();
        draw_from_all(&node, 1);
        let skipped_mib = node.resident_mib();
        draw_from_all(&node, 1000);
        let busy_mib = node.resident_mib();
        println!(
            "| 1,000,000 tags on {name} | made by first use in {create:.0} s; {used_mib:.0} MiB in use, \
             {skipped_mib:.0} MiB after a skip, and {busy_mib:.0} MiB once each has issued 1,000 more; \
             stopped in {stop:.1} s; started in {ready:.1} s, with {mib:.0} MiB; `/healthz` answered \
             after {healthy:.3} s, and within {slowest:.3} s meanwhile | | |"
        );
    }
}

pub fn repair() {
    let (postgres, mariadb, etcd) = (Postgres::new(), Mysql::mariadb(), Etcd::new(1));
    // MariaDB and etcd are slow to create tags, so they get fewer.
    for (name, url, tags) in [
        ("sled", "data".into(), 200_000),
        ("PostgreSQL", postgres.url(), 200_000),
        ("MariaDB", mariadb.url(), 20_000),
        ("etcd", etcd.url(), 20_000),
    ] {
        let mut node = Node::run(&format!("{HTTP}auto_create = ['*']\n{}", store(&url)));
        for part in 0..tags / 2000 {
            pipeline(&node, &format!("NEXTID tenant:{part}:#"), 2000);
        }
        node.kill();
        let skip = |_| seconds(|| drop(node.tool(&["repair", "--skip", "1000"]).unwrap()));
        let took = median((0..3).map(skip).collect());
        println!("| `repair --skip` over {tags} tags on {name} | {took:.1} s | | |");
    }
}

pub fn roll_call() {
    let postgres: fn() -> Pair = || Pair::postgres(false);
    let mariadb: fn() -> Pair = || Pair::mysql(Flavor::Mariadb);
    for (name, new_pair, tags, lost_tags, lost_members) in [
        ("PostgreSQL", postgres, 2000, 2000, 2000),
        ("PostgreSQL", postgres, 200_000, 2000, 2000),
        ("PostgreSQL", postgres, 200_000, 200_000, 0),
        ("PostgreSQL", postgres, 2000, 0, 200_000),
        ("MariaDB", mariadb, 2000, 2000, 2000),
        ("MariaDB", mariadb, 20_000, 20_000, 0),
        ("MariaDB", mariadb, 2000, 0, 200_000),
    ] {
        let round = |_| fail_over(new_pair(), tags, lost_tags, lost_members);
        let took = median((0..3).map(round).collect());
        println!(
            "| A failover of {name} with {tags} tags in use, which loses the reservations of {lost_tags} \
             and the last IDs of {lost_members} members | {took:.1} s | | |"
        );
    }
}

/// Returns the seconds from the promotion until both nodes serve a strict tag again.
fn fail_over(mut pair: Pair, tags: usize, lost_tags: usize, lost_members: usize) -> f64 {
    let file = format!(
        "{HTTP}auto_create = ['*']\n{}[tags.strict]\norder = 'strict'\n[tags.'chat:']\nkind = 'family'",
        store(&pair.url())
    );
    let nodes = [(); 2].map(|()| Node::run(&file));
    let draw = |node: &Node, prefix: &str, count: usize| {
        for part in 0..count / 2000 {
            pipeline(node, &format!("NEXTID {prefix}{part}:#"), 2000);
        }
    };
    draw(&nodes[0], "tenant:", tags);
    pair.start_lagging();
    draw(&nodes[1], "tenant:", lost_tags);
    draw(&nodes[1], "chat:", lost_members);
    nodes[0].expect("INCR strict => 1");
    pair.fail_over();
    seconds(|| {
        for (node, id) in nodes.iter().zip(2..) {
            assert_eq!(
                eventually("it serves", || node.client().call("INCR strict").ids().pop()),
                id
            );
        }
    })
}
