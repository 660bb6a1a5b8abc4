//! `TAG PURGE`, on every kind of store.

use super::common::{config, on_both_servers};
use super::support::databases::{Database, Etcd, Flavor, Mysql, Postgres};
use super::*;

on_both_servers!(mistakes_are_undone_and_leafs_ids_are_kept);

fn make_mistakes(node: &Node) {
    node.expect(
        "TAG CREATE kind kind snowflake => OK
        TAG CREATE start start 9000000 => OK
        SETNX set 9223372036854775806 => 1
        TAG CREATE prefix: => OK
        TAG CREATE family kind family => OK
        TAG CREATE used start 500 => OK",
    );
}

/// `other` is on the same store as `admin`, and may be the same node.
fn undo_mistakes(admin: &Node, other: &Node) {
    other.expect(
        "GET start => \"8999999\"
        GET family1 => nil
        GET family => -WRONGKIND …
        SET family 5 => -WRONGKIND …
        TAG INFO kind => …
        NEXTID set => -EXHAUSTED …
        NEXTID used => 500",
    );
    admin.expect(
        "TAG PURGE start => -UNSAFE …TAG DROP it first
        TAG PURGE family1 => -UNSAFE …it is a member…
        TAG PURGE unknown => -NOTAG …
        TAG DROP used => OK
        TAG PURGE used => -UNSAFE …may have issued IDs…
        TAG ALTER kind kind segment => -UNSAFE …TAG PURGE…",
    );
    for tag in ["kind", "start", "set", "prefix:", "family"] {
        admin.expect(&format!("TAG DROP {tag} => OK\nTAG PURGE {tag} => OK\nEXISTS {tag} => 0"));
    }
    admin.expect(
        "TAG CREATE kind => OK
        TAG CREATE start start 900 => OK
        SETNX set 5 => 1
        TAG CREATE prefix: kind family => OK
        TAG CREATE family1 start 3 => OK
        TAG CREATE used => OK",
    );
    until("the other node follows", || {
        other.client().call("TAG LIST family*").to_string() == "[\"family1\"]"
    });
    until("it has all changes", || other.client().call("EXISTS used").ids() == [1]);
    other.expect(
        "NEXTID kind => 1
        NEXTID start => 900
        NEXTID set => 6
        NEXTID prefix:a => 1
        NEXTID family1 => 3
        DBSIZE => 6",
    );
    assert!(admin.client().id("used") > 500);
}

fn on_two_nodes(database: &impl Database) {
    let [admin, other] = [(); 2].map(|()| Node::run(&config(&database.url(), "")));
    make_mistakes(&admin);
    undo_mistakes(&admin, &other);
}

#[test]
fn mistakes_are_undone_on_sled_after_a_crash_and_stay_so() {
    let mut node = Node::run("");
    make_mistakes(&node);
    node.kill();
    node.start();
    undo_mistakes(&node, &node);
    node.kill();
    node.start();
    assert!((901..1_000_000).contains(&node.client().id("start")));
    node.expect("NEXTID family => 1\nTAG DROP start => OK\nTAG PURGE start => -UNSAFE …");
}

#[test]
fn a_rebuild_allows_for_a_tag_that_was_made_after_a_purge() {
    let purge = "TAG DROP t => OK\nTAG PURGE t => OK";
    let family = format!("{purge}\nTAG CREATE t kind family => OK");
    for (kept, lost, name) in [(purge, "PING => PONG", "t"), ("PING => PONG", &family, "t1")] {
        let mut node = Node::run("");
        node.expect(&format!("SETNX t 5000 => 1\n{kept}"));
        node.stop();
        copy_tree(&node.path("data/sled"), &node.path("earlier"));
        node.start();
        node.expect(&format!("{lost}\nINCR {name} => 1"));
        node.stop();
        copy_tree(&node.path("earlier"), &node.path("data/sled"));
        node.tool(&["repair"]).unwrap();
        node.start();
        let reply = node.client().call(&format!("INCR {name}"));
        let is_refused = reply.to_string().contains("may have forgotten it");
        assert!(if name == "t" { reply.ids()[0] > 1 } else { is_refused }, "{reply}");
    }
}

#[test]
fn a_restore_names_the_tags_whose_purge_it_may_have_undone() {
    let mut node = Node::run("");
    make_mistakes(&node);
    node.stop();
    let report = node.tool(&["repair", "--skip", "1000"]).unwrap();
    let named = report.lines().filter(|line| line.contains("is unused in this copy"));
    let names: Vec<_> = named.map(|line| line.split('"').nth(1).unwrap()).collect();
    assert_eq!(names, ["family", "kind"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn mistakes_are_undone_on_postgres() {
    on_two_nodes(&Postgres::new());
}

#[test]
#[ignore = "needs etcd"]
fn mistakes_are_undone_on_etcd() {
    on_two_nodes(&Etcd::new(1));
}

fn mistakes_are_undone_and_leafs_ids_are_kept(flavor: Flavor) {
    let database = Mysql::new(flavor);
    on_two_nodes(&database);
    let node = Node::run(&config(&database.url(), ""));
    node.expect("TAG CREATE leaf start 5000 => OK");
    database.sql("UPDATE leaf_alloc SET max_id = max_id + 1000 WHERE biz_tag = 'leaf'");
    node.expect(
        "TAG ADVANCE leaf 7000 => OK
        TAG DROP leaf => OK
        TAG PURGE leaf => -UNSAFE …may have issued IDs…",
    );
    assert_eq!(database.sql("SELECT max_id FROM leaf_alloc WHERE biz_tag = 'leaf'"), "7001");

    node.expect("SET gone 5 => OK\nTAG DROP gone => OK\nTAG PURGE gone => OK");
    node.tool(&["repair", "--skip", "1000"]).unwrap();
    assert_eq!(database.sql("SELECT max_id FROM leaf_alloc WHERE biz_tag = 'gone'"), "1001");
}
