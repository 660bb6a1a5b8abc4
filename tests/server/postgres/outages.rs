//! Standbys that go away or are promoted, and connections that are cut.

use super::*;

fn abandoned_queries_are_cancelled(primary: &Postgres, standby: &mut Postgres, url: &str) {
    let tags: Vec<_> = (0..12).map(|number| format!("t{number}")).collect();
    let settings: String =
        tags.iter().map(|tag| format!("[tags.{tag}]\nstep = 10\nmax_step = 10\n")).collect();
    let node = Node::run(&config(url, &format!("timeout = '500ms'\n{settings}")));
    let draw = |tag: &String| node.client().call(&format!("NEXTIDS {tag} 100")).ids();
    until("it serves", || tags.iter().all(|tag| !draw(tag).is_empty()));
    standby.stop();
    // A pooler keeps idle sessions, and those are not the node's.
    let direct = url.contains(&primary.port.to_string());
    let sessions = format!("SELECT count(*) {SESSIONS} AND ({direct} OR state <> 'idle')");
    let log = primary.directory().join("log");
    let cancelled = || std::fs::read_to_string(&log).unwrap().matches("canceling wait").count();
    let goal = cancelled() + 20;
    until("many commits have been cancelled", || {
        std::thread::scope(|scope| {
            for tag in &tags {
                scope.spawn(|| draw(tag));
            }
        });
        let count = number(primary, &sessions);
        assert!(count <= 9, "the node has {count} sessions");
        cancelled() >= goal
    });
    standby.start();
    until("it serves again", || tags.iter().all(|tag| !draw(tag).is_empty()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lost_standby_costs_at_most_nine_connections() {
    let primary = Postgres::new();
    let url = format!("{}?sslrootcert={}/ca.pem", primary.url(), primary.directory().display());
    abandoned_queries_are_cancelled(&primary, &mut primary.synchronous_standby(), &url);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lost_standby_costs_at_most_nine_connections_on_a_unix_socket() {
    let primary = Postgres::new();
    let url = format!("{}?host={}", primary.url(), primary.directory().display());
    abandoned_queries_are_cancelled(&primary, &mut primary.synchronous_standby(), &url);
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_lost_standby_costs_at_most_nine_sessions_of_a_pooler() {
    let primary = Postgres::new();
    let mut standby = primary.synchronous_standby();
    let pooler = PgBouncer::to(&primary);
    let url = format!("{}?sslrootcert={}/ca.pem", pooler.url(), pooler.directory().display());
    for url in [url, pooler.url()] {
        abandoned_queries_are_cancelled(&primary, &mut standby, &url);
    }
    // A cancel request has no user.
    let closed_early = |line: &&str| line.contains("(nouser)") && line.contains("unexpected eof");
    assert_eq!(pooler.log().lines().find(closed_early), None);
}

/// Each of these leaves a call that will never be answered, and there are more than a node may keep.
#[test]
#[ignore = "needs PostgreSQL"]
fn connections_that_were_cut_during_a_call_are_given_up() {
    let database = Postgres::new();
    let proxy = Proxy::to(database.port);
    let url = proxy.in_url(&database.url());
    let node = Node::run(&config(&url, &format!("timeout = '500ms'\n{TINY}")));
    let load = Load::start(node.address, "count", Some(0), &Arc::default());
    until("many calls have failed", || {
        load.await_more(2000);
        proxy.silence_open_connections();
        node.log().matches("the store failed").count() >= 12
    });
    load.await_more(2000);
    load.history.check(1..=MAX_ID, 4000);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_idle_connection_that_was_cut_goes_unnoticed() {
    let database = Postgres::new();
    let proxy = Proxy::to(database.port);
    let url = proxy.in_url(&database.url());
    let node = Node::run(&config(&url, TINY));
    proxy.cut_idle_connections_in_each_way(|| {
        let reply = large_draw(&node);
        assert_eq!(reply.ids().len(), 8000, "{reply}");
    });
    assert!(!node.log().contains("the store failed"), "{}", node.log());
}

/// The old primary goes on answering reads. The nodes' user has no privileges.
fn nodes_follow(promote: impl FnOnce(&Postgres, &Postgres)) {
    let primary = Postgres::new();
    let url = primary.user("app");
    let standby = primary.synchronous_standby();
    let nodes = [(); 2].map(|()| Node::run(&config(&with_next_host(&url, standby.port), TINY)));
    let history = Arc::default();
    let loads =
        [0, 1].map(|lane| Load::start(nodes[lane].address, "count", Some(lane as u64), &history));
    loads.iter().for_each(|load| load.await_more(3000));
    promote(&primary, &standby);
    loads.iter().for_each(|load| load.await_more(10_000));
    loads.iter().for_each(Load::assert_only_loading);
    drop(loads);
    let mark = number(&standby, &MARK.replace("FROM ", "FROM app."));
    history.check(1..=mark - 1, 26_000);
    let system = primary.sql("SELECT system_identifier FROM pg_control_system()");
    assert_eq!(primary.sql(RECORDED_SERVER), format!("{system}/1"));
    assert_eq!(standby.sql(RECORDED_SERVER), format!("{system}/2"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_leave_an_old_primary_whose_commits_hang() {
    nodes_follow(|_, standby| standby.promote());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_leave_an_old_primary_that_is_read_only() {
    nodes_follow(|primary, standby| {
        primary.set("default_transaction_read_only", "on");
        primary.set("synchronous_standby_names", "");
        standby.catch_up_with(primary);
        standby.promote();
    });
}

/// It has no write that could hang, so only the missing standby shows what has happened.
#[test]
#[ignore = "needs PostgreSQL"]
fn an_idle_node_follows_a_promotion() {
    let primary = Postgres::new();
    let url = primary.user("app");
    let standby = primary.synchronous_standby();
    let node = Node::run(&config(&with_next_host(&url, standby.port), "[tags.count]"));
    node.expect("NEXTID count => 1");
    standby.promote();
    until("it has moved", || standby.sql(RECORDED_SERVER).ends_with("/2"));
    until("it serves", || node.client().call("NEXTIDS count 100000").ids().len() == 100_000);
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_node_notices_another_server_behind_a_pooler() {
    let primary = Postgres::new();
    primary.user("app");
    let standby = primary.asynchronous_standby();
    let pooler = PgBouncer::to(&primary);
    let node = Node::run(&config(&as_app(&pooler.url()), "[tags.count]"));
    node.expect("NEXTID count => 1");
    standby.catch_up_with(&primary);
    standby.stop_replication();
    standby.promote();
    pooler.lead_to(&standby);
    until("it reserves", || !node.client().call("NEXTIDS count 100000").ids().is_empty());
    assert!(standby.sql(RECORDED_SERVER).ends_with("/2"), "it reserved before it noticed");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_logical_replica_is_no_primary() {
    let (mut primary, replica) = (Postgres::new(), Postgres::new());
    primary.sql("ALTER SYSTEM SET wal_level = logical");
    primary.stop();
    primary.start();
    for database in [&primary, &replica] {
        Node::new(&config(&database.url(), "")).tool(&["init"]).unwrap();
    }
    primary.sql("CREATE PUBLICATION ids FOR ALL TABLES");
    replica.sql("DELETE FROM nextid_store");
    replica.sql(&format!("CREATE SUBSCRIPTION ids CONNECTION '{}' PUBLICATION ids", primary.url()));
    let url = with_next_host(&primary.url(), replica.port);
    let node = Node::run(&config(&url, TINY));
    until("the replica has the store", || {
        replica.sql("SELECT DISTINCT srsubstate FROM pg_subscription_rel") == "r"
    });
    primary.stop();
    let late = Node::run(&config(&url, TINY));
    assert!(late.log().contains("is a replica of another server"), "{}", late.log());
    assert!(large_draw(&node).to_string().starts_with("-LOADING"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_never_goes_back_to_a_former_primary() {
    let mut former = Postgres::new();
    let url = former.user("app");
    let mut standby = former.asynchronous_standby();
    let settings = format!("timeout = '1s'\n{TINY}");
    let node = Node::run(&config(&with_next_host(&url, standby.port), &settings));
    standby.catch_up_with(&former);
    former.stop();
    standby.promote();
    let load = Load::start(node.address, "count", Some(0), &Arc::default());
    load.await_more(5000);
    former.start();
    let marks = "SELECT sum(mark) FROM app.nextid_marks";
    let before = former.sql(marks);
    // For longer than the node's timeout, reads work and reservations wait.
    standby.sql("LOCK app.nextid_marks IN SHARE MODE; SELECT pg_sleep(3)");
    assert_eq!(former.sql(marks), before, "{}", node.log());
    load.await_more(1000);
    standby.stop();
    let failures = load.errors.lock().unwrap().len();
    until("it has tried for a while", || load.errors.lock().unwrap().len() > failures + 5000);
    standby.start();
    load.await_more(4000);
    assert_eq!(former.sql(marks), before, "{}", node.log());
    load.history.check(1..=MAX_ID, 10_000);
}
