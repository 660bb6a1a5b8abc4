//! Failover of nodes and of their stores, under load.

use std::process::Command;

use redis::sentinel::Sentinel;

use super::common::{TAGS, TINY, config, with_first_host};
use super::support::databases::{Database, Etcd, Postgres};
use super::support::process::{Process, free_port};
use super::*;

/// conf/haproxy.cfg, pointed at these nodes.
fn haproxy(nodes: &[Node], port: u16) -> Process {
    let mut text = include_str!("../../conf/haproxy.cfg")
        .replace("127.0.0.1:6390", &format!("127.0.0.1:{port}"));
    for (number, node) in (1..).zip(nodes) {
        let server = format!("{} check port {}", node.address, node.logged_address("http").port());
        text = text.replace(&format!("id{number}.example.com:6390 check port 9390"), &server);
    }
    assert!(!text.contains("example.com"));
    std::fs::write(nodes[0].path("haproxy.cfg"), text).unwrap();
    Process::spawn(
        Command::new("haproxy").arg("-f").arg(nodes[0].path("haproxy.cfg")),
        &nodes[0].path("haproxy.log"),
    )
}

/// The `redis` crate's own Sentinel client, given all the nodes as its sentinels.
fn draw_through_sentinel(ports: &[u16], histories: &[Arc<History>; 2]) {
    let mut sentinel =
        Sentinel::build(ports.iter().map(|port| format!("redis://127.0.0.1:{port}")).collect())
            .unwrap();
    for (tag, history) in TAGS.iter().zip(histories) {
        let ids: Vec<u64> = eventually("the Sentinel client gets IDs", || {
            let mut connection = sentinel.master_for("nextid", None).ok()?.get_connection().ok()?;
            redis::cmd("NEXTIDS").arg(tag).arg(100).query(&mut connection).ok()
        });
        history.record(None, history.start(), &ids);
    }
}

#[test]
#[ignore = "needs etcd and HAProxy"]
fn three_nodes_on_etcd_survive_kills_and_pauses() {
    let mut etcd = Etcd::new(3);
    let sentinels = [(); 3].map(|()| free_port());
    let server = |sentinel| {
        let listen =
            format!("listen = ['127.0.0.1:{}', 'sentinel:127.0.0.1:{sentinel}']", free_port());
        format!("[server]\n{listen}\nhttp = '127.0.0.1:{}'\n{TINY}", free_port())
    };
    let mut nodes = sentinels.map(|port| Node::run(&config(&etcd.url(), &server(port))));
    let front = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let histories = TAGS.map(|_| Arc::<History>::default());
    let _haproxy = haproxy(&nodes, front.port());
    let addresses = nodes.iter().map(|node| node.address).chain([front]);
    let loads: Vec<_> = addresses
        .flat_map(|at| [0, 1].map(|tag| Load::start(at, TAGS[tag], None, &histories[tag])))
        .collect();
    let through_haproxy = || {
        for (tag, history) in TAGS.iter().zip(&histories) {
            let ids = eventually("the client behind HAProxy gets IDs", || {
                let mut client = Client::connect(front).ok()?;
                client.0.get_ref().set_read_timeout(Some(Duration::from_secs(2))).unwrap();
                let ids = client.try_call(&format!("NEXTIDS {tag} 100")).ok()?.ids();
                if ids.is_empty() { None } else { Some(ids) }
            });
            history.record(None, history.start(), &ids);
        }
        // Any of the nodes may be down, so the IDs of all of them count.
        for history in &histories {
            let goal = history.count() + 3000;
            until("more IDs are issued", || history.count() >= goal);
        }
    };
    let both_clients = || {
        through_haproxy();
        draw_through_sentinel(&sentinels, &histories);
    };
    for node in &mut nodes {
        node.kill();
        both_clients();
        node.start();

        node.process().signal(Signal::STOP);
        let window_over = Instant::now() + Duration::from_millis(1500);
        while Instant::now() < window_over {
            through_haproxy();
        }
        node.process().signal(Signal::CONT);
        both_clients();

        for signal in [Signal::KILL, Signal::STOP] {
            let leader = eventually("etcd has a leader", || etcd.leader());
            etcd.members[leader].as_mut().unwrap().signal(signal);
            eventually("etcd has another leader", || etcd.leader().filter(|new| *new != leader));
            both_clients();
            if signal == Signal::KILL {
                etcd.members[leader] = None;
                etcd.start_member(leader);
            } else {
                etcd.members[leader].as_mut().unwrap().signal(Signal::CONT);
            }
            until("the member is back", || etcd.is_healthy(leader));
        }
    }
    for (node, tag) in nodes.iter().flat_map(|node| TAGS.map(|tag| (node, tag))) {
        until("every node serves", || {
            !node.client().call(&format!("NEXTIDS {tag} 5000")).ids().is_empty()
        });
    }
    loads.iter().for_each(Load::assert_only_loading);
    println!(
        "IDs by tag: {:?}",
        histories.each_ref().map(|history| history.check(1..=MAX_ID, 45_000).len())
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn promoting_a_synchronous_standby_repeats_nothing() {
    let mut primary = Postgres::new();
    let standby = primary.synchronous_standby();
    // The standby comes first, and must be passed over while it is read-only.
    let url = with_first_host(&primary.url(), standby.port);
    let nodes = [(); 2].map(|()| Node::run(&config(&url, TINY)));
    let histories = TAGS.map(|_| Arc::<History>::default());
    let load = |lane: usize, tag: usize| {
        Load::start(nodes[lane].address, TAGS[tag], Some(lane as u64), &histories[tag])
    };
    let loads = [load(0, 0), load(0, 1), load(1, 0), load(1, 1)];
    loads.iter().for_each(|load| load.await_more(10_000));
    primary.stop();
    until("the reserves are gone", || {
        loads.iter().all(|load| !load.errors.lock().unwrap().is_empty())
    });
    standby.sql("SELECT pg_promote()");
    loads.iter().for_each(|load| load.await_more(10_000));
    for load in loads {
        load.history.check(1..=MAX_ID, 40_000);
        load.assert_only_loading();
    }
}
