//! A node finds the one store that it should use, among schemas, databases and hosts.

use super::*;

const COUNT: &str = "[tags.count]";
const SCHEMAS: &str = "SELECT relnamespace::regnamespace::text FROM pg_class
    WHERE relname = 'nextid_store' ORDER BY 1";

/// Creates a store, and returns its id.
fn init(url: &str) -> String {
    support::node::store_id(&Node::new(&config(url, "")).tool(&["init"]).unwrap())
}

#[track_caller]
fn assert_refused(config: &str, cause: &str) {
    let log = Node::new(config).try_start().expect_err("it has started");
    assert!(log.contains(cause), "{log}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_second_schema_gets_a_store_only_from_init() {
    let database = Postgres::new();
    let (first, second) = (database.user("one"), database.user("two"));
    Node::run(&config(&first, COUNT)).expect("NEXTID count => 1");
    assert_refused(&config(&second, COUNT), "the schema \"one\" has one; put that schema first");
    assert_eq!(database.sql(SCHEMAS), "one");
    init(&second);
    Node::run(&config(&second, COUNT)).expect("NEXTID count => 1");
    assert!(Node::run(&config(&first, COUNT)).client().id("count") > 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn first_starts_in_two_schemas_make_one_store() {
    let database = Postgres::new();
    let urls = [database.user("one"), database.user("two")];
    let locks = |granted: bool| {
        let sql = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted =";
        number(&database, &format!("{sql} {granted}"))
    };
    // Both nodes find the database empty, and then wait for this lock.
    let mut holder = database.psql(&database.url(), "SELECT pg_advisory_lock(6390), pg_sleep(90)");
    let started = std::thread::scope(|scope| {
        scope.spawn(|| holder.output().unwrap());
        until("the lock is held", || locks(true) == 1);
        let starts = urls
            .each_ref()
            .map(|url| scope.spawn(move || Node::new(&config(url, "timeout = '60s'")).try_start()));
        until("both wait", || locks(false) == 2);
        database.sql(
            "SELECT pg_cancel_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND granted",
        );
        starts.map(|start| start.join().unwrap())
    });
    assert_eq!(database.sql(SCHEMAS).lines().count(), 1);
    let refusals: Vec<_> = started.into_iter().filter_map(Result::err).collect();
    assert!(refusals.len() == 1 && refusals[0].contains("search_path"), "{refusals:?}");
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_node_keeps_to_its_schema_when_the_path_changes() {
    let database = Postgres::new();
    init(&database.user("other"));
    database.sql(
        r#"CREATE SCHEMA "Odd ""name"; ALTER USER nextid SET search_path = nextid, "Odd ""name""#,
    );
    init(&database.url());
    let pooler = PgBouncer::to(&database);
    open_sessions(&database, &pooler.url());
    let node = Node::run(&config(&pooler.url(), TINY));
    let history = Arc::default();
    let load = Load::start(node.address, "count", Some(0), &history);

    // The path gains an earlier, empty schema.
    database.sql("CREATE SCHEMA nextid");
    let late = Node::run(&config(&database.url(), TINY));
    history.record(None, history.start(), &large_draw(&late).ids());
    assert_eq!(database.sql(SCHEMAS).lines().count(), 2);

    // Other clients of the pooler leave their own paths in its sessions.
    for path in ["other", "public"] {
        run(&mut database.psql(&pooler.url(), &format!("SET search_path = {path}")));
        load.await_more(20_000);
    }
    history.check(1..=MAX_ID, 45_000);
    assert!(!node.log().contains("the store failed"), "{}", node.log());
    assert_eq!(database.sql("SELECT count(*) FROM other.nextid_tags WHERE revision > 0"), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_store_id_refuses_every_other_database() {
    let database = Postgres::new();
    let [staging, empty] = ["staging", "empty"].map(|name| database.database(name));
    let (id, other) = (init(&database.url()), init(&staging));
    let pinned = |url| config(url, &format!("id = '{id}'\n{COUNT}"));
    assert_refused(
        &pinned(&staging),
        &format!("it is the store {other}, and the config file expects {id}"),
    );
    assert_refused(
        &pinned(&empty),
        &format!("it is empty, and the config file expects the store {id}"),
    );
    assert_eq!(run(&mut database.psql(&empty, SCHEMAS)), "");
    Node::run(&pinned(&database.url())).expect("NEXTID count => 1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_second_host_with_another_database_is_never_used() {
    let (mut first, second) = (Postgres::new(), Postgres::new());
    let id = init(&first.url());
    let url = with_next_host(&first.url(), second.port);
    Node::run(&config(&url, COUNT)).expect("NEXTID count => 1");
    first.stop();
    let node = Node::run(&config(&url, COUNT));
    node.expect("NEXTID count => -LOADING …");
    assert!(node.log().contains("the store may be on"), "{}", node.log());
    first.start();
    let next = eventually("it serves", || node.client().call("NEXTID count").ids().pop());
    assert!(next > 1 && second.sql(SCHEMAS).is_empty());

    init(&second.url());
    assert_refused(&config(&url, COUNT), "its hosts hold different stores");
    // Nodes that know their store stay with it, and wait for it.
    let pinned = Node::run(&config(&url, &format!("id = '{id}'\n{COUNT}")));
    assert!(pinned.client().id("count") > next);
    first.stop();
    for node in [node, pinned] {
        node.expect("NEXTIDS count 1000000 => -LOADING …");
    }
    assert_eq!(second.sql("SELECT count(*) FROM nextid_tags WHERE revision > 0"), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_name_that_leads_to_another_store_for_a_while_halts_nothing() {
    let (right, wrong) = (Postgres::new(), Postgres::new());
    Node::run(&config(&wrong.url(), TINY)).expect("NEXTID count => 1");
    let proxy = Proxy::to(right.port);
    let url = proxy.in_url(&right.url());
    let node = Node::run(&config(&url, TINY));
    let history = Arc::<History>::default();
    let draw = || history.record(Some(0), history.start(), &large_draw(&node).ids());
    let mark = number(&wrong, MARK);
    draw();
    proxy.lead_to(wrong.port);
    proxy.silence_open_connections();
    until("it is refused", || large_draw(&node).to_string().contains("has taken its place"));
    proxy.cut();
    proxy.lead_to(right.port);
    until("it serves again", || {
        draw();
        history.count() >= 10_000
    });
    history.check(1..=MAX_ID, 10_000);
    assert_eq!(number(&wrong, MARK), mark);
}
