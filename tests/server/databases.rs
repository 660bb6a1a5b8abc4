//! Nodes on PostgreSQL, MariaDB and etcd.

pub mod replica_warnings;
mod tables;
mod urls;

use super::common::{TAGS, TINY, config, with_first_host};
use super::support::databases::{Database, Etcd, Flavor, Mysql, PASSWORD, PgBouncer, Postgres};
use super::*;

const USUAL: &str =
    "[server]\nhttp = '127.0.0.1:0'\n[tags.count]\n[tags.time]\nkind = 'snowflake'\n";

/// `secure` is the store's URL with TLS, but with no root to trust.
fn check_a_shared_store(mut database: impl Database, secure: &str) {
    nodes_share_tags(&database.url());
    tls_and_passwords_are_checked(&database, secure);
    a_long_outage_goes_unnoticed(&mut database);
    a_node_starts_during_an_outage(&mut database);
}

fn nodes_share_tags(url: &str) {
    // Nothing listens at the first host.
    let url = with_first_host(url, support::process::free_port());
    Node::new(&config(&url, "")).tool(&["init"]).unwrap();
    let nodes = [(); 3].map(|()| Node::run(&config(&url, "")));
    nodes[0].expect(
        "NEXTID a => -NOTAG …
        TAG CREATE a step 10 max_step 100 => OK
        TAG CREATE b kind snowflake reserve_for 100ms workers 0-1 => OK",
    );
    for tag in ["a", "b"] {
        let history = Arc::default();
        let loads: Vec<_> = (0..)
            .zip(&nodes)
            .map(|(lane, node)| Load::start(node.address, tag, Some(lane), &history))
            .collect();
        loads.iter().for_each(|load| load.await_more(10_000));
        history.check(1..=MAX_ID, 30_000);
    }
    nodes[1].expect("SET a 900000000 => OK\nTAG DROP b => OK");
    until("the others follow", || {
        nodes[2].client().id("a") > 900_000_000 && nodes[2].client().call("EXISTS b").ids() == [0]
    });
}

fn tls_and_passwords_are_checked(database: &impl Database, secure: &str) {
    let trusted = format!("{secure}&sslrootcert={}", database.directory().join("ca.pem").display());
    let mut node = Node::new(&config(
        &trusted.replace(&format!(":{PASSWORD}"), ""),
        "password_file = 'password'",
    ));
    std::fs::write(node.path("password"), PASSWORD).unwrap();
    node.start();
    node.client().id("a");
    for (url, cause) in [
        (secure.into(), "certificate"),
        (database.url().replace(PASSWORD, "wrong-s3cret"), "assword"),
        (database.url().replace(&format!(":{PASSWORD}"), "%3As3cret:wrong"), "(hidden)"),
    ] {
        let node = Node::run(&config(&url, ""));
        let reply = node.client().call("NEXTID a").to_string();
        assert!(
            reply.starts_with("-LOADING") && node.log().contains(cause),
            "{reply}\n{}",
            node.log()
        );
        assert!(!(reply + &node.log() + &node.tool(&["check"]).unwrap()).contains("s3cret"));
    }
}

fn a_long_outage_goes_unnoticed(database: &mut impl Database) {
    let node = Node::run(&config(&database.url(), USUAL));
    let loads = TAGS.map(|tag| Load::start(node.address, tag, Some(0), &Arc::default()));
    loads[0].await_more(50_000);
    // These are the lengths of the traffic and of the outage, and no waits for a condition.
    std::thread::sleep(Duration::from_secs(20));
    database.stop();
    std::thread::sleep(Duration::from_secs(30));
    assert!(
        node.get("/readyz").0 == 200
            && node.get("/metrics").1.contains("nextid_store_up{store=\"default\"} 0")
    );
    database.start();
    until("it is back", || node.client().info("stores_up") == 1);
    for load in loads {
        load.history.check(1..=MAX_ID, 100_000);
        assert_eq!(*load.errors.lock().unwrap(), [""; 0]);
    }
    assert!(node.log().lines().count() < 20, "{}", node.log());
}

fn a_node_starts_during_an_outage(database: &mut impl Database) {
    database.stop();
    let node = Node::run(&config(&database.url(), &format!("{USUAL}[tags.new]\nstart = 500")));
    node.expect("NEXTID new => -LOADING …\nSENTINEL GET-MASTER-ADDR-BY-NAME nextid => nil");
    assert_eq!([node.get("/healthz").0, node.get("/readyz").0], [200, 503]);
    assert_eq!(node.get("/readyz").1, "waiting for a store that is down or refused\n");
    database.start();
    until("it is ready", || node.get("/readyz").0 == 200);
    database.stop();
    assert_eq!(node.client().id("new"), 500, "it had reserved before it said so");
    until("the reserve is gone", || {
        node.client().call("NEXTIDS new 1000").to_string().starts_with("-LOADING")
    });
    database.start();
    until("it recovers", || !node.client().call("NEXTIDS new 1000").ids().is_empty());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    let database = Postgres::new();
    database.sql("ALTER SYSTEM SET full_page_writes = off");
    database.sql("SELECT pg_reload_conf()");
    assert!(
        Node::run(&config(&database.url(), ""))
            .log()
            .contains("can lose a commit, and IDs could repeat: full_page_writes is off")
    );
    let collations = "SELECT collname FROM pg_index JOIN pg_collation ON oid = ANY(indcollation)
        WHERE indrelid::regclass::text LIKE 'nextid%'";
    assert_eq!(database.sql(collations), "C\nC\nC", "no index of names depends on a locale");
    let secure = database.url() + "?sslmode=verify-full";
    check_a_shared_store(database, &secure);
}

#[test]
#[ignore = "needs MariaDB"]
fn on_mariadb() {
    let database = Mysql::mariadb();
    database.sql("SET GLOBAL innodb_flush_log_at_trx_commit = 2");
    assert!(
        Node::run(&config(&database.url(), ""))
            .log()
            .contains("innodb_flush_log_at_trx_commit is not 1")
    );
    database.sql("SET GLOBAL innodb_flush_log_at_trx_commit = 1");
    let secure = database.url() + "?sslmode=verify-full";
    check_a_shared_store(database, &secure);
}

#[test]
#[ignore = "needs MySQL"]
fn on_mysql() {
    let database = Mysql::new(Flavor::Mysql);
    let secure = database.url() + "?sslmode=verify-full";
    check_a_shared_store(database, &secure);
}

#[test]
#[ignore = "needs etcd"]
fn on_etcd() {
    let database = Etcd::new(1);
    let secure = database.tls_url() + "?sslmode=verify-full";
    check_a_shared_store(database, &secure);
}

#[test]
#[ignore = "needs MariaDB"]
fn a_store_that_hangs_gives_loading_and_recovers() {
    let mut database = Mysql::mariadb();
    let node = Node::run(&config(&database.url(), TINY));
    let load = Load::start(node.address, "count", Some(0), &Arc::default());
    load.await_more(1000);
    database.process.as_mut().unwrap().signal(Signal::STOP);
    until("errors come at once", || {
        load.errors.lock().unwrap().len() > 1000 && node.client().info("stores_up") == 0
    });
    database.process.as_mut().unwrap().signal(Signal::CONT);
    load.await_more(5000);
    load.history.check(1..=MAX_ID, 6000);
    load.assert_only_loading();
}

#[test]
#[ignore = "needs PostgreSQL, MariaDB and etcd"]
fn migration_goes_through_every_kind_of_store_under_live_nodes() {
    let postgres = Postgres::new();
    let mariadb = Mysql::mariadb();
    let etcd = Etcd::new(1);
    let mut node = Node::run(&on_a_fixed_port(TINY));
    node.expect("NEXTID gone => 1\nTAG DROP gone => OK");
    let histories = TAGS.map(|_| Arc::<History>::default());
    let scratch = tempfile::tempdir().unwrap();
    let [first, last] =
        [node.path("data"), scratch.path().join("last")].map(|path| path.display().to_string());
    let urls = [first, postgres.url(), mariadb.url(), etcd.url(), last];
    let mut old = Vec::new();
    for (step, pair) in urls.windows(2).enumerate() {
        let loads =
            [0, 1].map(|index| Load::start(node.address, TAGS[index], None, &histories[index]));
        loads.iter().for_each(|load| load.await_more(3000));
        if step == 0 {
            node.stop();
        }
        for _ in 0..2 {
            let report = node.tool(&["migrate", "--from", &pair[0], "--to", &pair[1]]).unwrap();
            assert!(report.starts_with("Moved 3 tags") && !report.contains(PASSWORD), "{report}");
        }
        assert!(
            Node::new(&config(&pair[0], "")).try_start().unwrap_err().contains("has retired it")
        );
        let refused = |load: &Load| {
            load.errors.lock().unwrap().iter().any(|error| error.starts_with("UNSAFE"))
        };
        let next = Node::run(&config(&pair[1], ""));
        next.expect(
            "NEXTID gone => -NOTAG …dropped…\nTAG INFO count => […\"max_step\", \"500\", …]",
        );
        until("the old node has run out", || step == 0 || loads.iter().all(refused));
        old.push(std::mem::replace(&mut node, next));
    }
    for (tag, history) in TAGS.iter().zip(histories) {
        history.record(
            None,
            history.start(),
            &node.client().call(&format!("NEXTIDS {tag} 100000")).ids(),
        );
        history.check(1..=MAX_ID, 112_000);
    }
    node.expect("TAG CREATE gone => OK\nNEXTID gone => 2");
}
