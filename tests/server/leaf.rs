//! Beside Meituan Leaf, on its own table.

use std::process::Stdio;

use super::databases::config;
use super::support::databases::{Database, Mysql};
use super::*;

fn leaf_database() -> Mysql {
    let database = Mysql::mariadb();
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

#[test]
#[ignore = "needs MariaDB"]
fn serves_leafs_rows_as_they_are() {
    let database = leaf_database();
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
        NEXTID bad => -UNSAFE …not valid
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
    let (database, mut node) = (leaf_database(), Node::run(""));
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
    let (database, history) = (leaf_database(), Arc::<History>::default());
    let node = Node::run(&config(&database.url(), "[tags.order]\nstep = 20\nmax_step = 20"));
    let load = Load::start(node.address, "order", Some(0), &history);
    let transaction = "BEGIN; UPDATE leaf_alloc SET max_id = max_id + step WHERE biz_tag = 'order';
        SELECT max_id FROM leaf_alloc WHERE biz_tag = 'order'; COMMIT;\n";
    std::fs::write(node.path("leaf.sql"), transaction.repeat(5000)).unwrap();
    load.await_more(100);
    let input = Stdio::from(std::fs::File::open(node.path("leaf.sql")).unwrap());
    let printed = support::process::run(database.client().arg("ids").stdin(input));
    let marks: Vec<u64> = printed.lines().map(|line| line.parse().unwrap()).collect();
    marks.iter().for_each(|mark| {
        history.record(Some(1), history.start(), &(mark - 20..*mark).collect::<Vec<_>>())
    });
    let between = marks.windows(2).filter(|pair| pair[1] - pair[0] > 20).count();
    println!(
        "nextid reserved {between} times among Leaf's 5000, with {} errors",
        load.errors.lock().unwrap().len()
    );
    assert!(between >= 10);
    history.check(5001..=MAX_ID, 100_100);
}
