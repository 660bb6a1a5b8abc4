//! MariaDB and MySQL with replicas, as a Galera cluster, and with each way to log in.

mod groups;
mod replicas;
mod sessions;

use std::io::{Read, Write};
use std::net::TcpListener;

use super::common::{TINY, config, large_draw, on_both_servers};
use super::support::databases::{ACCOUNT, Database, Flavor, Mysql, PASSWORD, mysql_url};
use super::support::proxy::Proxy;
use super::*;

const MARK: &str = "SELECT max_id FROM leaf_alloc WHERE biz_tag = 'count'";

on_both_servers!(
    a_privileged_user_leaves_a_read_only_primary,
    a_replica_gets_every_write,
    a_writable_replica_is_used_only_once_promoted,
    a_two_way_pair_is_used_one_side_at_a_time,
    commits_that_wait_for_a_replica_do_not_pile_up,
    a_host_with_innodb_read_only_is_passed_over,
    a_failback_to_a_primary_that_missed_the_switch_is_explained,
);

/// Nodes under load, whose IDs go into one history.
struct Nodes {
    loads: Vec<Load>,
    nodes: Vec<Node>,
}

impl Nodes {
    /// One node for each list of ports.
    fn start(urls: &[&[u16]]) -> Self {
        let history = Arc::default();
        let nodes: Vec<_> =
            urls.iter().map(|ports| Node::run(&config(&mysql_url(ports), TINY))).collect();
        let loads = nodes.iter().map(|node| Load::start(node.address, "count", None, &history));
        let nodes = Self { loads: loads.collect(), nodes };
        nodes.await_reservations();
        nodes
    }

    /// Each issues more than its reserve can hold.
    #[track_caller]
    fn await_reservations(&self) {
        self.loads.iter().for_each(|load| load.await_more(8000));
    }

    /// Waits until this node has run out, and has since tried several times to reach its store.
    #[track_caller]
    fn await_refusals(&self, index: usize) {
        let errors = || self.loads[index].errors.lock().unwrap().len();
        let before = errors();
        until("it has run out", || errors() > before + 25_000);
    }

    #[track_caller]
    fn check(&self) {
        self.loads[0].history.check(1..=MAX_ID, 8000);
        self.loads.iter().for_each(Load::assert_only_loading);
    }
}

/// A primary, and a replica that takes writes. The user may see replication.
fn writable_pair(flavor: Flavor) -> (Mysql, Mysql) {
    let primary = Mysql::primary(flavor);
    let replica = primary.replica();
    replica.set_read_only(false);
    primary.grant_monitoring();
    replica.grant_monitoring();
    (primary, replica)
}

/// Whether its own header names it as the server that nodes write to.
fn is_in_use(server: &Mysql) -> bool {
    let sql = "SELECT JSON_UNQUOTE(JSON_EXTRACT(CONVERT(header USING utf8mb4), '$.primary.server'))
        FROM nextid_store";
    server.sql(sql) == server.sql(server.pick("SELECT @@server_id", "SELECT @@server_uuid"))
}

fn a_privileged_user_leaves_a_read_only_primary(flavor: Flavor) {
    let old = Mysql::primary(flavor);
    let new = old.replica();
    old.grant("ALL");
    new.grant("ALL");
    // The second node's proxy keeps its connections to the old primary open.
    let proxy = Proxy::to(old.port);
    let nodes = Nodes::start(&[&[old.port, new.port], &[proxy.port]]);
    old.set_read_only(true);
    new.catch_up_with(&old);
    new.promote();
    let last = old.checksums();
    proxy.lead_to(new.port);
    nodes.await_reservations();
    assert_eq!(old.checksums(), last, "nothing more is written to the old primary");
    assert!(is_in_use(&new));
    nodes.check();
}

fn a_replica_gets_every_write(flavor: Flavor) {
    let primary = Mysql::primary(flavor);
    let replica = primary.replica();
    for format in ["STATEMENT", "MIXED", "ROW"] {
        primary.sql(&format!("SET GLOBAL binlog_format = {format}"));
        let mut nodes = Nodes::start(&[&[primary.port], &[primary.port]]);
        nodes.nodes[0].client().id("time");
        nodes.nodes[1].expect(&format!(
            "TAG CREATE 订'单\\{format} start 7 => OK\nNEXTID 订'单\\{format} => 7"
        ));
        nodes.check();
        nodes.loads.clear();
        nodes.nodes.iter_mut().for_each(Node::stop);
        replica.catch_up_with(&primary);
        assert_eq!(replica.checksums(), primary.checksums(), "{format}");
    }
    let log = primary.process.as_ref().unwrap().log();
    assert!(!log.contains("nsafe statement"), "{log}");
}

fn a_writable_replica_is_used_only_once_promoted(flavor: Flavor) {
    let mut primary = Mysql::primary(flavor);
    let replica = primary.replica();
    replica.set_read_only(false);
    let warning = |ports: &[u16]| {
        let mut node = Node::run(&config(&mysql_url(ports), ""));
        node.stop();
        let log = node.log();
        Some(log.split_once("mend it with: ")?.1.split(" store=").next()?.to_owned())
    };
    assert_eq!(warning(&[primary.port]), None);
    let grant = warning(&[primary.port, replica.port]);
    // MariaDB shows enough to a user without it.
    if flavor == Flavor::Mysql {
        replica.grant_monitoring();
    }
    let proxy = Proxy::to(primary.port);
    let nodes = Nodes::start(&[&[proxy.port, replica.port], &[replica.port, primary.port]]);
    let assert_untouched = |primary: &Mysql| {
        nodes.await_reservations();
        replica.catch_up_with(primary);
        assert!(!is_in_use(&replica));
        nodes.check();
    };
    proxy.cut();
    nodes.await_refusals(0);
    nodes.nodes[0].expect("NEXTID count => -LOADING …");
    proxy.lead_to(primary.port);
    assert_untouched(&primary);

    primary.sql(&grant.unwrap());
    assert_eq!(warning(&[primary.port, replica.port]), None);
    primary.shut_down();
    nodes.await_refusals(1);
    primary.options.push("--read-only".into());
    primary.start();
    nodes.await_refusals(1);
    primary.set_read_only(false);
    assert_untouched(&primary);

    primary.set_read_only(true);
    replica.catch_up_with(&primary);
    replica.sql("STOP REPLICA");
    nodes.await_reservations();
    assert!(is_in_use(&replica));
    // The old primary is not used again, even if it takes writes.
    let last = primary.sql(MARK);
    primary.set_read_only(false);
    let late = Node::run(&config(&mysql_url(&[primary.port, replica.port]), TINY));
    let id = eventually("it serves", || late.client().call("NEXTID count").ids().pop());
    assert!(id > last.parse().unwrap());
    assert_eq!(primary.sql(MARK), last);
    nodes.check();
}

fn a_two_way_pair_is_used_one_side_at_a_time(flavor: Flavor) {
    let (mut a, b) = writable_pair(flavor);
    a.follow(b.port);
    a.catch_up_with(&b);
    let mut first = Node::run(&config(&mysql_url(&[a.port, b.port]), ""));
    until("the pair is known", || b.sql("SELECT header FROM nextid_store").contains("partners"));
    first.stop();
    let nodes = Nodes::start(&[&[a.port, b.port], &[b.port, a.port]]);
    let assert_on = |used: &Mysql, other: &Mysql| {
        nodes.await_reservations();
        other.catch_up_with(used);
        assert!(is_in_use(used) && !is_in_use(other));
        nodes.check();
    };
    assert_on(&a, &b);
    for (old, new) in [(&a, &b), (&b, &a)] {
        old.set_read_only(true);
        assert_on(new, old);
        old.set_read_only(false);
        assert_on(new, old);
    }
    // Only a semi-synchronous replica is sure to have every commit of a source that dies.
    a.wait_for(&b);
    nodes.await_reservations();
    a.shut_down();
    nodes.await_reservations();
    assert!(is_in_use(&b));
    a.start();
    assert_on(&b, &a);
}

fn commits_that_wait_for_a_replica_do_not_pile_up(flavor: Flavor) {
    let (primary, replica) = writable_pair(flavor);
    primary.wait_for(&replica);
    let tags: String = (0..12).map(|n| format!("[tags.t{n}]\nstep = 5\nmax_step = 5\n")).collect();
    let url = mysql_url(&[primary.port, replica.port]);
    let node = Node::run(&config(&url, &format!("timeout = '1s'\n{tags}")));
    // Each tag is asked at the same moment, so that each has a commit under way.
    let mut tags: Vec<_> = (0..12).map(|_| (node.client(), History::default())).collect();
    let draw_from_all = |tags: &mut Vec<(Client, History)>| {
        for (n, (client, _)) in tags.iter_mut().enumerate() {
            client.send(request(&format!("NEXTIDS t{n} 20"))).unwrap();
        }
        let drawn = tags.iter_mut().filter_map(|(client, history)| {
            let ids = client.read().unwrap().ids();
            history.record(None, history.start(), &ids);
            ids.first().copied()
        });
        drawn.count() == 12
    };
    until("all tags serve", || draw_from_all(&mut tags));
    replica.stop_receiving();
    // This is the length of the outage, and no wait for a condition.
    let end = Instant::now() + Duration::from_secs(15);
    let mut most = 0;
    while Instant::now() < end {
        draw_from_all(&mut tags);
        let sql = "SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'nextid'";
        most = most.max(primary.sql(sql).parse().unwrap());
    }
    println!("at most {most} connections");
    for (n, (_, history)) in tags.iter().enumerate() {
        let replicated: u64 =
            replica.sql(&MARK.replace("count", &format!("t{n}"))).parse().unwrap();
        history.check(1..=replicated - 1, 20);
    }
    assert!((1..=9).contains(&most), "{most}");
    replica.sql("START REPLICA");
    until("all tags serve again", || draw_from_all(&mut tags));
    // The old primary still answers reads, and calls itself writable.
    replica.stop_receiving();
    until("commits wait", || !draw_from_all(&mut tags));
    until("the replica has applied all", || {
        replica.sql("SHOW REPLICA STATUS").contains("has read all relay log")
    });
    replica.promote();
    until("all tags serve from the replica", || draw_from_all(&mut tags));
    for (_, history) in &tags {
        history.check(1..=MAX_ID, 60);
    }
    assert!(is_in_use(&replica));
}

/// MariaDB then commits without the replica, and reports no error.
#[test]
#[ignore = "needs MariaDB"]
fn a_commit_whose_wait_was_killed_is_not_used() {
    let (primary, replica) = writable_pair(Flavor::Mariadb);
    primary.wait_for(&replica);
    let node = Node::run(&config(&primary.url(), TINY));
    let load = Load::start(node.address, "count", None, &Arc::default());
    load.await_more(1000);
    replica.stop_receiving();
    // The commit that waits may also be that of the stamp.
    let waiting = "SELECT id, info LIKE '%leaf_alloc%' FROM information_schema.processlist
        WHERE state LIKE '%semi-sync ACK%'";
    for _ in 0..3 {
        eventually("a reservation's wait is killed", || {
            let rows = primary.sql(waiting);
            let (id, is_reserving) = rows.lines().next()?.split_once('\t')?;
            let killed = primary.client().args(["-e", &format!("KILL QUERY {id}")]).output();
            (killed.unwrap().status.success() && is_reserving == "1").then_some(())
        });
    }
    until("the node has run out", || !load.errors.lock().unwrap().is_empty());
    let replicated: u64 = replica.sql(MARK).parse().unwrap();
    assert!(primary.sql(MARK).parse::<u64>().unwrap() > replicated);
    load.history.check(1..=replicated - 1, 1000);
}

fn a_host_with_innodb_read_only_is_passed_over(flavor: Flavor) {
    let mut old = Mysql::primary(flavor);
    let new = old.replica();
    Node::run(&config(&old.url(), TINY)).stop();
    new.catch_up_with(&old);
    new.promote();
    old.shut_down();
    old.options = vec!["--innodb-read-only".into(), "--skip-log-bin".into()];
    old.start();
    // No node ran during the promotion.
    let both = Node::new(&config(&mysql_url(&[old.port, new.port]), ""));
    both.tool(&["repair", "--skip", "0"]).unwrap();
    Nodes::start(&[&[old.port, new.port]]).check();
    let node = Node::run(&config(&old.url(), ""));
    assert!(node.log().contains("it has innodb_read_only"), "{}", node.log());
}

fn a_failback_to_a_primary_that_missed_the_switch_is_explained(flavor: Flavor) {
    let old = Mysql::primary(flavor);
    let mut new = old.replica();
    let url = mysql_url(&[old.port, new.port]);
    let mut node = Node::run(&config(&url, "[tags.strict]\norder = 'strict'"));
    let draw =
        |node: &Node| eventually("it serves", || node.client().call("INCR strict").ids().pop());
    old.set_read_only(true);
    new.catch_up_with(&old);
    new.promote();
    assert_eq!(draw(&node), 1);
    new.stop();
    node.expect("INCR strict => -LOADING …");
    old.set_read_only(false);
    node.process().await_log("--store <store> --skip <ids>` and only then restart the nodes");
    node.tool(&["repair", "--store", "default", "--skip", "100"]).unwrap();
    node.restart();
    assert_eq!(draw(&node), 101);
}

#[test]
#[ignore = "needs MariaDB with Galera"]
fn nodes_share_tags_across_galera_and_leave_an_isolated_member() {
    let [first, second] = Mysql::galera();
    let nodes = Nodes::start(&[&[first.port], &[second.port, first.port]]);
    // The second member applies nothing for a while, so what it has is stale.
    second.sql("SET GLOBAL wsrep_desync = ON; FLUSH TABLES WITH READ LOCK; DO SLEEP(1)");
    second.sql("SET GLOBAL wsrep_desync = OFF");
    nodes.await_reservations();
    second.sql("SET GLOBAL wsrep_provider_options = 'gmcast.isolate=1'");
    until("it is isolated", || second.status("wsrep_ready") == "OFF");
    nodes.await_reservations();
    nodes.check();
    let node = Node::run(&config(&second.url(), ""));
    assert!(node.log().contains("cut off from its cluster"), "{}", node.log());
}

#[test]
#[ignore = "needs MariaDB with Galera"]
fn a_galera_member_that_lags_halts_no_tag() {
    let [first, second] = Mysql::galera();
    let proxy = Proxy::to(first.port);
    let nodes = Nodes::start(&[&[proxy.port]]);
    let lock = "FLUSH TABLES WITH READ LOCK; DO SLEEP(90)";
    let log = second.directory().join("lock");
    let mut client = second.client();
    let holder = support::process::Process::spawn(client.args(["-e", lock]), &log);
    until("it lags", || second.status("wsrep_local_state_comment") == "Donor/Desynced");
    nodes.await_reservations();
    proxy.cut();
    proxy.lead_to(second.port);
    nodes.await_refusals(0);
    drop(holder);
    nodes.await_reservations();
    nodes.check();
}

#[test]
fn a_server_that_is_down_is_reported_plainly() {
    let port = support::process::free_port();
    let mut node = Node::run(&config(&mysql_url(&[port]), ""));
    node.process().await_log(&format!("127.0.0.1:{port}: Connection refused"));
}

#[test]
#[ignore = "needs MariaDB"]
fn logs_in_with_ed25519() {
    let database = Mysql::mariadb();
    database.sql(&format!(
        "INSTALL SONAME 'auth_ed25519';
        ALTER USER {ACCOUNT} IDENTIFIED VIA ed25519 USING PASSWORD('{PASSWORD}')"
    ));
    Node::run(&config(&database.url(), TINY)).expect("NEXTID count => 1");
}

#[test]
#[ignore = "needs MySQL"]
fn a_login_that_the_driver_cannot_do_is_explained() {
    let database = Mysql::new(Flavor::Mysql);
    let long = "s3cret".repeat(40);
    for (plugin, password, remedy) in [
        ("caching_sha2_password", long.as_str(), "use TLS"),
        ("sha256_password", PASSWORD, "give the user caching_sha2_password"),
    ] {
        database.sql(&format!("ALTER USER {ACCOUNT} IDENTIFIED WITH {plugin} BY '{password}'"));
        let url = database.url().replace(PASSWORD, password) + "?sslmode=disable";
        let node = Node::run(&config(&url, TINY));
        node.expect("NEXTID count => -LOADING …");
        assert!(node.log().contains(remedy) && !node.log().contains("s3cret"), "{}", node.log());
    }
}

/// MariaDB has parsec only from 11.6, so this plays the server's part up to the signature.
#[test]
fn answers_a_parsec_challenge() {
    const GREETING: &[u8] =
        b"\x0a5.5.5-11.8.0-MariaDB\0\x01\0\0\0nonce678\0\xfe\xf7\x2d\x02\0\xff\x81\
        \x15\0\0\0\0\0\0\0\0\0\0nonce6789012\0mysql_native_password\0";
    let switch = [b"\xfeparsec\0".as_slice(), &[7; 32]].concat();
    let salt = [b"\x01P\0".as_slice(), &[9; 18]].concat();
    for (password, signature) in [(PASSWORD, Some(96)), ("", None)] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = mysql_url(&[listener.local_addr().unwrap().port()]).replace(PASSWORD, password);
        let mut node = Node::new(&config(&(url + "?sslmode=disable"), ""));
        node.spawn();
        let (mut stream, _) = eventually("it connects", || listener.accept().ok());
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(support::process::PATIENCE)).unwrap();
        let mut exchange = |number: u8, packet: &[u8]| {
            stream.write_all(&[&[packet.len() as u8, 0, 0, number], packet].concat()).unwrap();
            let mut head = [0; 4];
            stream.read_exact(&mut head).ok()?;
            let length = usize::from(u16::from_le_bytes([head[0], head[1]]));
            stream.read_exact(&mut vec![0; length]).ok().map(|()| length)
        };
        exchange(0, GREETING).unwrap();
        exchange(2, &switch).unwrap();
        assert_eq!(exchange(4, &salt), signature);
        drop(stream);
        node.process().await_log(if signature.is_some() {
            "serving"
        } else {
            "there is a password"
        });
        assert!(node.process().exited().is_none());
    }
}
