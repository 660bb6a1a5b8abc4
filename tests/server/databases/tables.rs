//! A MySQL store whose URL names another table than `leaf_alloc`.

use super::*;
use crate::common::on_both_servers;

on_both_servers!(
    a_renamed_table_serves_every_kind_of_tag,
    a_store_refuses_any_table_but_its_own,
    a_new_store_never_starts_a_table_by_mistake,
);

/// Has one row of Leaf's in a table with this name.
fn database_with(flavor: Flavor, table: &str) -> Mysql {
    let database = Mysql::new(flavor);
    database.sql(&format!(
        "CREATE TABLE `{table}` (biz_tag varchar(128), max_id bigint, step int);
        INSERT INTO `{table}` VALUES ('order', 5001, 20)"
    ));
    database
}

fn with_table(database: &Mysql, table: &str) -> String {
    format!("{}?table={table}", database.url())
}

fn a_renamed_table_serves_every_kind_of_tag(flavor: Flavor) {
    // A word of SQL's own.
    let database = database_with(flavor, "order");
    let mut node = Node::run(&config(&with_table(&database, "order"), TINY));
    node.expect(
        "NEXTID order => 5001
        NEXTID count => 1
        TAG CREATE invoice order strict => OK
        INCR invoice => 1
        TAG CREATE seq: kind family => OK
        INCR seq:a => 1",
    );
    node.client().id("time");
    assert!(node.log().contains("ALTER TABLE `order` ADD UNIQUE"), "{}", node.log());
    node.stop();
    let rows =
        database.sql("SELECT biz_tag, max_id FROM `order` WHERE ASCII(biz_tag) > 2 ORDER BY 1");
    assert_eq!(rows, "count\t2\ninvoice\t2\norder\t5002");
    assert_eq!(database.sql("SHOW TABLES LIKE 'leaf%'"), "");
    let from = with_table(&database, "order");
    node.tool(&["migrate", "--from", &from, "--to", "data"]).unwrap();
    node.configure("");
    node.start();
    node.expect("NEXTID order => 5002");
}

fn a_store_refuses_any_table_but_its_own(flavor: Flavor) {
    let database = database_with(flavor, "t_leaf_alloc");
    database.sql("CREATE TABLE leaf_alloc AS SELECT * FROM t_leaf_alloc");
    database.sql("CREATE TABLE copy AS SELECT * FROM t_leaf_alloc");
    let right = with_table(&database, "t_leaf_alloc");
    let mut first = Node::run(&config(&right, ""));
    first.expect("NEXTID order => 5001");
    first.stop();
    let before = database.checksums();
    let assert_refused = |url: &str, advice: &str| {
        let mut node = Node::new(&config(url, ""));
        let mut refusals = vec![node.try_start().unwrap_err()];
        for tool in [
            &["init"][..],
            &["upgrade"],
            &["repair", "--skip", "1000"],
            &["migrate", "--from", url, "--to", "data"],
        ] {
            refusals.push(node.tool(tool).unwrap_err());
        }
        refusals.iter().for_each(|refusal| assert!(refusal.contains(advice), "{refusal}"));
    };
    for url in [database.url(), with_table(&database, "leaf_alloc"), with_table(&database, "copy")]
    {
        assert_refused(&url, "give the URL table=t_leaf_alloc");
    }
    assert_eq!(database.checksums(), before);

    database.sql("DROP TABLE nextid_store, nextid_tags, nextid_workers, nextid_members");
    Node::new(&config(&database.url(), "")).tool(&["init"]).unwrap();
    assert_refused(&right, "give the URL table=leaf_alloc");
}

fn a_new_store_never_starts_a_table_by_mistake(flavor: Flavor) {
    let database = database_with(flavor, "t_leaf_alloc");
    let mut mistyped = Node::new(&config(&with_table(&database, "t_leaf_aloc"), ""));
    for refusal in [mistyped.try_start().unwrap_err(), mistyped.tool(&["init"]).unwrap_err()] {
        assert!(refusal.contains("has no table t_leaf_aloc"), "{refusal}");
    }
    let refusal = Node::new(&config(&database.url(), "")).try_start().unwrap_err();
    assert!(refusal.contains("\"t_leaf_alloc\" looks like Leaf's table"), "{refusal}");
    assert_eq!(database.sql("SHOW TABLES"), "t_leaf_alloc");
    Node::run(&config(&with_table(&database, "leaf_alloc"), TINY)).expect("NEXTID count => 1");
    assert!(Node::run(&config(&database.url(), "")).client().id("count") > 1);
}
