//! Beside Meituan Leaf, on its own table.

use std::process::Stdio;

use super::common::{ANY_NAME, config, on_both_servers};
use super::support::client::race;
use super::support::databases::{Database, Flavor, Mysql};
use super::*;

on_both_servers!(
    serves_leafs_rows_as_they_are,
    a_row_that_is_unfit_for_segments_leaves_snowflakes_alone,
    a_table_without_a_unique_key_gets_one_row_for_each_name,
    a_name_with_two_rows_is_refused,
    a_deleted_or_renamed_row_halts_its_tag,
);

fn leaf_database(flavor: Flavor) -> Mysql {
    let database = Mysql::new(flavor);
    database.sql(
        "CREATE TABLE leaf_alloc (
            biz_tag varchar(128) NOT NULL DEFAULT '' PRIMARY KEY, max_id bigint NOT NULL DEFAULT 1,
            step int NOT NULL, description varchar(256),
            update_time timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP
        ) ENGINE = InnoDB DEFAULT CHARSET = utf8mb3;
        INSERT INTO leaf_alloc (biz_tag, max_id, step) VALUES ('order', 5001, 20), ('wide', 1e18, 20)",
    );
    database
}

/// As some of Leaf's users have it. `index` ends the list of columns.
fn make_table_without_a_unique_key(database: &Mysql, index: &str) {
    database.sql(&format!(
        "CREATE TABLE leaf_alloc (
            id bigint AUTO_INCREMENT PRIMARY KEY, biz_tag varchar(128) NOT NULL DEFAULT '',
            max_id bigint NOT NULL DEFAULT 1, step int NOT NULL {index});
        INSERT INTO leaf_alloc (biz_tag, max_id, step) VALUES ('order', 5001, 20)"
    ));
}

/// Each node is asked for each new name at the same moment.
fn race_to_create(nodes: &[Node; 2], prefix: &str) {
    let mut clients = nodes.each_ref().map(Node::client);
    for number in 0..120 {
        let replies = race(&mut clients, &format!("NEXTID {prefix}{number}"));
        let [first, second] = replies.each_ref().map(Reply::ids);
        assert!(first.len() + second.len() == 2 && first != second, "{number}: {replies:?}");
    }
}

const SECOND_ROWS: &str = "SELECT COUNT(*) - COUNT(DISTINCT biz_tag) FROM leaf_alloc";

fn a_table_without_a_unique_key_gets_one_row_for_each_name(flavor: Flavor) {
    let database = Mysql::new(flavor);
    let start = || Node::run(&config(&database.url(), ANY_NAME));
    make_table_without_a_unique_key(&database, ", KEY (biz_tag)");
    let nodes = [start(), start()];
    nodes[0].expect("NEXTID order => 5001");
    race_to_create(&nodes, "indexed");
    database.sql("ALTER TABLE leaf_alloc DROP KEY biz_tag");
    race_to_create(&nodes, "unindexed");
    assert_eq!(database.sql(SECOND_ROWS), "0");
    let remedy = "ALTER TABLE leaf_alloc ADD UNIQUE (biz_tag)";
    assert!(nodes[0].log().contains(remedy), "{}", nodes[0].log());
    database.sql(remedy);
    assert!(!start().log().contains("leaf_alloc"));
}

#[test]
#[ignore = "needs MariaDB with Galera"]
fn two_galera_members_make_one_row_for_each_name() {
    let members = Mysql::galera::<2>();
    make_table_without_a_unique_key(&members[0], ", KEY (biz_tag)");
    let nodes = members.each_ref().map(|member| Node::run(&config(&member.url(), ANY_NAME)));
    race_to_create(&nodes, "new");
    assert_eq!(members[0].sql(SECOND_ROWS), "0");
}

fn a_name_with_two_rows_is_refused(flavor: Flavor) {
    let database = Mysql::new(flavor);
    make_table_without_a_unique_key(&database, "");
    database.sql("INSERT INTO leaf_alloc (biz_tag, max_id, step) VALUES ('order', 21, 20)");
    let node = Node::run(&config(&database.url(), ""));
    node.expect("NEXTID order => -UNSAFE …has 2 rows…highest max_id");
    database.sql("DELETE FROM leaf_alloc WHERE max_id = 21");
    node.expect("NEXTID order => 5001");
}

fn a_deleted_or_renamed_row_halts_its_tag(flavor: Flavor) {
    let database = leaf_database(flavor);
    let mut node = Node::run(&config(&database.url(), ANY_NAME));
    node.expect("NEXTID order => 5001\nNEXTID user => 1");
    node.stop();
    database.sql(
        "DELETE FROM leaf_alloc WHERE biz_tag = 'user';
        UPDATE leaf_alloc SET biz_tag = 'order_old' WHERE biz_tag = 'order'",
    );
    node.start();
    for tag in ["order", "user"] {
        node.expect(&format!(
            "NEXTID {tag} => -UNSAFE …lost its mark…TAG ADVANCE…
            SETNX {tag} 0 => 0
            NEXTID {tag} => -UNSAFE …lost its mark…
            TAG ADVANCE {tag} 1000000 FORCE => OK
            NEXTID {tag} => 1000001"
        ));
    }
}

fn a_row_that_is_unfit_for_segments_leaves_snowflakes_alone(flavor: Flavor) {
    let database = leaf_database(flavor);
    let mut node = Node::run(&config(&database.url(), ""));
    node.expect("TAG CREATE Msg kind snowflake => OK\nTAG CREATE 😀 kind snowflake => OK");
    let before = ["Msg", "😀"].map(|tag| node.client().id(tag));
    database.sql("INSERT INTO leaf_alloc (biz_tag, max_id, step) VALUES ('msg', 77, 1)");
    node.restart();
    assert!(node.client().id("Msg") > before[0] && node.client().id("😀") > before[1]);
    node.expect("NEXTID msg => 77");
}

fn serves_leafs_rows_as_they_are(flavor: Flavor) {
    let database = leaf_database(flavor);
    let columns = database.sql("SHOW CREATE TABLE leaf_alloc");
    assert!(
        Node::new(&config(&database.url(), "stripe = '0/2'"))
            .try_start()
            .unwrap_err()
            .contains("knows no stripes")
    );
    let mut node = Node::run(&config(&database.url(), ""));
    until("they are listed", || node.client().call("DBSIZE").ids() == [2]);
    node.expect(
        "NEXTID order => 5001\nNEXTID wide => \"1000000000000000000\"\nNEXTID manual => -NOTAG …",
    );
    database.sql("INSERT INTO leaf_alloc (biz_tag, max_id, step) VALUES ('manual', 77, 1), ('bare', 1, 1), ('bad', -5, 1)");
    node.expect(
        "NEXTID manual => 77
        NEXTID Order => -UNSAFE tag 'Order': …collation…
        TAG CREATE ordér => -UNSAFE …collation…
        TAG CREATE 😀 => -UNSAFE …can't hold this name…
        TAG CREATE bare kind snowflake => -UNSAFE …Leaf…
        NEXTID bad => -UNSAFE …not valid…
        TAG CREATE 订单 start 300 => OK
        NEXTID 订单 => 300
        SET order 90000 => OK",
    );
    node.stop();
    assert_eq!(
        database.sql("SELECT max_id > 90000, step FROM leaf_alloc WHERE biz_tag = 'order'"),
        "1\t20"
    );
    assert_eq!(database.sql("SHOW CREATE TABLE leaf_alloc"), columns);
}

#[test]
#[ignore = "needs MariaDB"]
fn a_migration_that_the_collation_would_merge_retires_nothing() {
    let database = leaf_database(Flavor::Mariadb);
    let mut node = Node::run("");
    node.expect("NEXTID user => 1\nNEXTID User => 1");
    node.stop();
    let refusal = node.tool(&["migrate", "--from", "data", "--to", &database.url()]).unwrap_err();
    assert!(refusal.contains("collation"), "{refusal}");
    node.start();
    node.expect("NEXTID user => 2\nNEXTID User => 2");
}

#[test]
#[ignore = "needs MariaDB"]
fn never_overlaps_leafs_own_transaction() {
    let database = leaf_database(Flavor::Mariadb);
    let history = Arc::<History>::default();
    let node = Node::run(&config(&database.url(), "[tags.order]\nstep = 20\nmax_step = 20"));
    let load = Load::start(node.address, "order", Some(0), &history);
    let transaction = "BEGIN; UPDATE leaf_alloc SET max_id = max_id + step WHERE biz_tag = 'order';
        SELECT max_id FROM leaf_alloc WHERE biz_tag = 'order'; COMMIT;\n";
    std::fs::write(node.path("leaf.sql"), transaction.repeat(5000)).unwrap();
    load.await_more(100);
    let input = Stdio::from(std::fs::File::open(node.path("leaf.sql")).unwrap());
    let printed = support::process::run(database.client().arg("ids").stdin(input));
    let marks: Vec<u64> = printed.lines().map(|line| line.parse().unwrap()).collect();
    for mark in &marks {
        history.record(Some(1), history.start(), &(mark - 20..*mark).collect::<Vec<_>>());
    }
    let between = marks.windows(2).filter(|pair| pair[1] - pair[0] > 20).count();
    println!(
        "nextid reserved {between} times among Leaf's 5000, with {} errors",
        load.errors.lock().unwrap().len()
    );
    assert!(between >= 10);
    history.check(5001..=MAX_ID, 100_100);
}
