//! `nextid tags` on PostgreSQL, MySQL and etcd.

use super::*;
use crate::common::{config, on_both_servers, with_first_host};
use crate::support::databases::{Database, Etcd, Flavor, Mysql, PASSWORD, Postgres};

on_both_servers!(leafs_rows_are_listed_and_not_adopted);

const FIELDS: [&str; 5] = ["name", "kind", "state", "mark", "next_id"];
const USUAL: [&str; 6] = [
    "bad unknown unreadable null null",
    "count segment live 101 101",
    "gone segment dropped null null",
    "lost segment halted null null",
    "seq: family live null null",
    "typo unknown purged null null",
];

/// Gives the store the [`USUAL`] tags. `spoil` makes a bad definition and deletes a mark. Returns a
/// node that was killed, and so has left its receipts.
fn fill(url: &str, spoil: impl FnOnce()) -> Node {
    let mut node = Node::run(&config(url, ""));
    node.expect(
        "TAG CREATE bad => OK
        TAG CREATE count order strict => OK
        INCRBY count 100 => 100
        TAG CREATE gone => OK
        TAG DROP gone => OK
        TAG CREATE lost => OK
        NEXTID lost => 1
        TAG CREATE seq: kind family => OK
        INCR seq:a => 1
        TAG CREATE typo => OK
        TAG DROP typo => OK
        TAG PURGE typo => OK",
    );
    node.kill();
    spoil();
    // A node would write this setting into the header.
    node.configure(&config(url, "failover_skip = 1000"));
    node
}

fn assert_no_store(url: &str) {
    let text = Node::new(&config(url, "")).tool(&["tags"]).unwrap_err();
    assert!(text.contains("there is no store there") && !text.contains(PASSWORD), "{text}");
}

fn may_lag(node: &Node, url: &str) -> bool {
    let text = node.tool(&["tags", "--store", url]).unwrap();
    assert!(!text.contains(PASSWORD), "{text}");
    text.contains("may lag")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres_with_a_standby_and_a_user_who_only_reads() {
    let database = Postgres::new();
    assert_no_store(&database.url());
    assert_eq!(database.sql("SELECT count(*) FROM pg_class WHERE relname LIKE 'nextid%'"), "0");
    let node = fill(&database.url(), || {
        database.sql("UPDATE nextid_tags SET definition = '{' WHERE tag = 'bad'");
        database.sql("DELETE FROM nextid_marks WHERE tag = 'lost'");
    });
    let reader = database.user("reader");
    database.sql("GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader");
    let standby = database.asynchronous_standby();
    // `xmin` shows even a write that changes no value.
    let rows = |server: &Postgres| {
        ["store", "tags", "marks", "members"]
            .map(|table| server.sql(&format!("SELECT xmin, * FROM nextid_{table}")))
    };
    let before = rows(&database);
    assert_eq!(listed(&node, &[], &FIELDS), USUAL);
    let both = with_first_host(&database.url(), standby.port);
    for (url, lags) in [(&reader, false), (&standby.url(), true), (&both, false)] {
        assert_eq!(listed(&node, &["--store", url], &FIELDS), USUAL);
        assert_eq!(may_lag(&node, url), lags);
    }
    // The listing shows what a node would make of this failover, and records none.
    standby.promote();
    node.configure(&config(&standby.url(), "failover_skip = 1000"));
    let after = listed(&node, &[], &FIELDS);
    assert_eq!(
        [&after[1], &after[4]],
        ["count segment live 101 1101", "seq: family in_doubt null null"]
    );
    assert_eq!([rows(&database), rows(&standby)], [before.clone(), before]);
}

fn leafs_rows_are_listed_and_not_adopted(flavor: Flavor) {
    let database = Mysql::new(flavor);
    assert_no_store(&database.url());
    assert_eq!(database.sql("SHOW TABLES"), "");
    let node = fill(&database.url(), || {
        database.sql(&format!(
            "UPDATE nextid_tags SET definition = '{{' WHERE tag = 'bad';
            DELETE FROM leaf_alloc WHERE biz_tag = 'lost';
            INSERT INTO leaf_alloc (biz_tag, max_id, step)
                VALUES ('a\\nb', 7, 20), ('deal', 5001, 20), ('zone', -1, 20);
            CREATE USER reader@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';
            GRANT SELECT ON ids.* TO reader@'127.0.0.1'"
        ));
    });
    let mut all = USUAL.to_vec();
    all.extend([
        "a\nb segment leaf 7 7",
        "deal segment leaf 5001 5001",
        "zone segment leaf null null",
    ]);
    all.sort_unstable();
    let before = database.checksums();
    assert_eq!(listed(&node, &[], &FIELDS), all);
    assert!(
        listed(&node, &["--match", "z*"], &["note"])[0]
            .contains("max_id in leaf_alloc is not valid")
    );
    assert!(!may_lag(&node, &database.url()));
    database.set_read_only(true);
    let reader = database.url().replace("//nextid:", "//reader:");
    assert_eq!(listed(&node, &["--store", &reader], &FIELDS), all);
    assert!(may_lag(&node, &reader));
    assert_eq!(database.checksums(), before);
}

#[test]
#[ignore = "needs etcd"]
fn on_etcd_with_a_user_who_only_reads() {
    let database = Etcd::new(1);
    assert_no_store(&database.url());
    assert_eq!(database.run(&["get", "--prefix", "/"]), "");
    let node = fill(&database.url(), || {
        database.run(&["put", "/ids/tags/bad", "{"]);
        database.run(&["del", "--prefix", "/ids/marks/lost"]);
    });
    database.run(&["user", "add", &format!("reader:{PASSWORD}")]);
    database.run(&["role", "add", "reader"]);
    database.run(&["role", "grant-permission", "reader", "--prefix=true", "read", "/ids/"]);
    database.run(&["user", "grant-role", "reader", "reader"]);
    // This has the revision of the whole cluster, and of each key.
    let keys = || database.run(&["get", "--prefix", "/", "--write-out=json"]);
    let before = keys();
    assert_eq!(listed(&node, &[], &FIELDS), USUAL);
    let reader = database.url().replace("//root:", "//reader:");
    assert_eq!(listed(&node, &["--store", &reader], &FIELDS), USUAL);
    assert_eq!(keys(), before);
}
