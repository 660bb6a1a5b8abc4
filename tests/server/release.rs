//! Beside the binary of the last release, which the variable `RELEASED_NEXTID` names.

use super::databases::tables::database_with;
use super::databases::{ANY_NAME, TAGS, TINY, config};
use super::support::databases::{Database, Etcd, Flavor, Mysql, Postgres};
use super::*;

/// Not started yet.
fn released(config: &str) -> Node {
    let mut node = Node::new(config);
    node.binary = std::env::var("RELEASED_NEXTID").expect("RELEASED_NEXTID is set");
    node
}

fn run_released(config: &str) -> Node {
    let mut node = released(config);
    node.start();
    node
}

fn old_and_new_share_a_store_until_the_upgrade(url: &str) {
    // A reserve that lasts through a slow commit, and is still renewed many times.
    let file = config(url, &TINY.replace("500ms", "2s"));
    let nodes = [run_released(&file), Node::run(&file)];
    let histories = TAGS.map(|_| Arc::<History>::default());
    let [old, new] = nodes
        .each_ref()
        .map(|node| [0, 1].map(|tag| Load::start(node.address, TAGS[tag], None, &histories[tag])));
    old.iter().chain(&new).for_each(|load| load.await_more(10_000));
    nodes[0].expect("TAG CREATE a => OK\nNEXTID a => 1\nSET count 5000000 => OK");
    nodes[1].expect("TAG CREATE b => OK\nNEXTID b => 1\nTAG ADVANCE count 9000000 => OK");
    assert!(nodes[1].client().id("a") > 1 && nodes[0].client().id("b") > 1);
    old.iter().chain(&new).for_each(|load| load.await_more(10_000));
    for load in old.iter().chain(&new) {
        assert_eq!(*load.errors.lock().unwrap(), [""; 0]);
    }

    nodes[1].expect("TAG ALTER b failover_skip 5 => -UNSAFE …nextid upgrade…");
    nodes[1].expect("TAG CREATE seq: kind family => -UNSAFE …nextid upgrade…");
    let refusal = Node::new(&config(url, "failover_skip = 5")).try_start().unwrap_err();
    assert!(refusal.contains("nextid upgrade"), "{refusal}");
    assert!(nodes[1].tool(&["upgrade"]).unwrap().contains("now has format 2"));
    nodes[1].expect("TAG ALTER b failover_skip 5 => OK");
    nodes[1].expect("TAG CREATE seq: kind family => OK\nINCR seq:1 => 1");
    let mark: u64 = nodes[1].client().map("TAG INFO count")["mark"].parse().unwrap();
    let is_refused = |tag: &str| {
        let reply = nodes[0].client().call(&format!("NEXTIDS {tag} 100"));
        assert!(tag != "count" || reply.ids().iter().all(|id| *id < mark), "{reply}");
        reply.to_string().starts_with("-UNSAFE")
    };
    until("the old node has run out", || TAGS.into_iter().all(is_refused));
    new.iter().for_each(|load| load.await_more(10_000));
    new.iter().for_each(|load| assert_eq!(*load.errors.lock().unwrap(), [""; 0]));
    histories.iter().for_each(|history| drop(history.check(1..=MAX_ID, 50_000)));
    assert!(released(&file).try_start().unwrap_err().contains("format 2"));
    assert!(nodes[1].tool(&["upgrade"]).unwrap().contains("already has format 2"));
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn on_postgres() {
    old_and_new_share_a_store_until_the_upgrade(&Postgres::new().url());
}

#[test]
#[ignore = "needs the last release and MariaDB"]
fn on_mariadb() {
    old_and_new_share_a_store_until_the_upgrade(&Mysql::mariadb().url());
}

#[test]
#[ignore = "needs the last release and MySQL"]
fn on_mysql() {
    old_and_new_share_a_store_until_the_upgrade(&Mysql::new(Flavor::Mysql).url());
}

#[test]
#[ignore = "needs the last release and etcd"]
fn on_etcd() {
    old_and_new_share_a_store_until_the_upgrade(&Etcd::new(1).url());
}

#[test]
#[ignore = "needs the last release and PostgreSQL"]
fn an_old_node_respects_a_claim_on_a_tag_that_an_old_node_made() {
    let database = Postgres::new();
    let lacking = format!("{ANY_NAME}{}", config(&database.url(), ""));
    let other = database.database("other");
    let whole = format!("{lacking}[stores.other]\nurl = '{other}'\ntags = ['order*']");
    let old = run_released(&whole);
    old.expect("NEXTID order => 1");
    let new = Node::run(&whole);
    until("the name is claimed", || database.sql("SELECT tag FROM nextid_tags") == "order");
    new.expect("NEXTID order:eu => 1");
    run_released(&lacking).expect("NEXTID order => -UNSAFE …\nNEXTID order:eu => -UNSAFE …");
    old.expect("NEXTID order => 2");
    assert!(old.client().id("order:eu") > 1);
}

#[test]
#[ignore = "needs the last release and MariaDB"]
fn old_and_new_never_count_in_two_tables() {
    let database = database_with(Flavor::Mariadb, "t_leaf_alloc");
    let [plain, renamed] =
        ["", "?table=t_leaf_alloc"].map(|option| config(&(database.url() + option), TINY));
    Node::run(&renamed).expect("NEXTID count => 1");
    let mut old = released(&plain);
    assert!(old.try_start().unwrap_err().contains("format 2"));
    let migrate = ["migrate", "--from", &database.url(), "--to", "data"];
    for tool in [&["init"][..], &["repair", "--skip", "1000"], &migrate] {
        let refusal = old.tool(tool).unwrap_err();
        assert!(refusal.contains("format 2"), "{refusal}");
    }
    assert!(released(&renamed).try_start().unwrap_err().contains("a URL's options are"));
    assert_eq!(database.sql("SHOW TABLES LIKE 'leaf%'"), "");

    database.sql("DROP TABLE nextid_store, nextid_tags, nextid_workers, nextid_members");
    old.start();
    assert!(Node::new(&renamed).try_start().unwrap_err().contains("table=leaf_alloc"));
}

#[test]
#[ignore = "needs the last release"]
fn a_sled_store_can_go_back_until_it_needs_format_2() {
    let mut node = run_released("[tags.time]\nkind = 'snowflake'");
    let (old, new) = (node.binary.clone(), support::node::BINARY.to_owned());
    let mut last = TAGS.map(|tag| node.client().id(tag));
    for binary in [&new, &old, &new] {
        node.binary.clone_from(binary);
        node.restart();
        let next = TAGS.map(|tag| node.client().id(tag));
        assert!(next[0] == last[0] + 1 && next[1] > last[1], "{next:?} after {last:?}");
        last = next;
    }
    node.expect("TAG ALTER count failover_skip 5 => OK");
    node.stop();
    node.binary = old;
    assert!(node.try_start().unwrap_err().contains("format 2"));
}
