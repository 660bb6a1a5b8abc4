//! A logical subscriber takes over once it is promoted. The nodes' user has no privileges.

use super::*;

const DISABLE: &str = r#"ALTER SUBSCRIPTION "Our ids" DISABLE"#;

/// A publisher with a store that has been used, a server with empty tables, and a file with both.
fn servers() -> (Postgres, Postgres, String) {
    let (mut publisher, subscriber) = (Postgres::new(), Postgres::new());
    publisher.sql("ALTER SYSTEM SET wal_level = logical");
    publisher.stop();
    publisher.start();
    let url = publisher.user("app");
    let mut node = Node::run(&config(&url, TINY));
    node.expect("NEXTID count => 1");
    node.stop();
    publisher.sql("CREATE PUBLICATION ids FOR ALL TABLES");
    subscriber.sql(&format!("CREATE USER app PASSWORD '{}'", support::databases::PASSWORD));
    subscriber.restore(&publisher.dump(&["--schema-only", "--schema=app"]));
    subscriber.set("wal_retrieve_retry_interval", "100ms");
    let file = config(&with_next_host(&url, subscriber.port), TINY);
    (publisher, subscriber, file)
}

/// Returns once all but this many tables have been copied.
fn subscribe(subscriber: &Postgres, publisher: &Postgres, unfinished: u64) {
    let url = publisher.url();
    subscriber.sql(&format!(
        r#"CREATE SUBSCRIPTION "Our ids" CONNECTION '{url}' PUBLICATION ids WITH (slot_name = ids)"#
    ));
    let sql = "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'";
    until("the tables are copied", || number(subscriber, sql) == unfinished);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_disabled_subscription_is_a_promotion() {
    let (mut publisher, subscriber, file) = servers();
    subscribe(&subscriber, &publisher, 0);
    publisher.stop();
    let node = Node::run(&file);
    assert!(node.log().contains(DISABLE), "{}", node.log());

    subscriber.sql(DISABLE);
    let system = subscriber.sql("SELECT system_identifier FROM pg_control_system()");
    until("the node has moved", || subscriber.sql(RECORDED_SERVER) == format!("{system}/1"));
    until("it is in doubt", || node.log().contains("the store is in doubt"));
    node.client().call("TAG SKIP * 1000000");
    let id = eventually("it serves", || node.client().call("NEXTID count").ids().pop());
    assert!(id > 1_000_000);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_blue_green_switch_under_running_nodes_needs_nobody() {
    let (blue, green, file) = servers();
    subscribe(&green, &blue, 0);
    let nodes = [(); 2].map(|()| Node::run(&file));
    nodes[0].expect("TAG CREATE chat: kind family => OK\nINCRBY chat:quiet 5 => 5");
    let [loose, strict] = [(); 2].map(|()| Arc::<History>::default());
    let on_both =
        |name, history| nodes.each_ref().map(|it| Load::start(it.address, name, None, history));
    let loads = [on_both("count", &loose), on_both("chat:1", &strict)];
    let go_on = || loads.iter().flatten().for_each(|load| load.await_more(2000));
    go_on();

    blue.set("default_transaction_read_only", "on");
    let end = blue.sql("SELECT pg_current_wal_lsn()");
    let has_all = format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots");
    until("the subscriber has every commit", || blue.sql(&has_all) == "t");
    green.sql(DISABLE);
    go_on();
    nodes[1].expect("INCR chat:quiet => 6\nINCR chat:new => 1");
    loads.iter().flatten().for_each(Load::assert_only_loading);
    drop(loads);
    loose.check(1..=MAX_ID, 8000);
    assert!(strict.check_dense(8000) <= 80);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_subscriber_that_lacks_a_table_is_never_promoted() {
    let (mut publisher, subscriber, file) = servers();
    subscriber.sql("ALTER TABLE app.nextid_marks ADD CONSTRAINT no_rows CHECK (false)");
    subscribe(&subscriber, &publisher, 1);
    publisher.stop();
    subscriber.sql(DISABLE);
    let node = Node::run(&file);
    assert!(node.log().contains("has not finished copying"), "{}", node.log());
    node.expect("NEXTID count => -LOADING …");
}
