//! Restores and upkeep of PostgreSQL.

use support::databases::{Database, PgBouncer, Postgres};

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dump_is_in_doubt_in_its_own_server() {
    let database = Postgres::new();
    let mut site = Site::new(&database.url());
    site.back_up_and_restore_under_the_node(
        || database.dump(&["--clean"]),
        |dump| database.restore(&dump),
    );
    site.back_up_and_restore(|_| database.dump(&["--clean"]), |_, dump| database.restore(&dump));
    site.assert_needs_one_command();
}

/// The second and the third server give the tables and their rows the same numbers.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_dump_is_in_doubt_in_each_new_server() {
    let mut database = Postgres::new();
    let mut site = Site::new(&database.url());
    for _ in 0..2 {
        let next = Postgres::new();
        site.back_up_and_restore(|_| database.dump(&[]), |_, dump| next.restore(&dump));
        database = next;
        site.use_store(&database.url());
        site.assert_needs_one_command();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_from_a_template_is_in_doubt() {
    let database = Postgres::new();
    let mut site = Site::new(&database.database("ids"));
    site.back_up_and_restore(|_| database.sql("CREATE DATABASE copy TEMPLATE ids"), |_, _| {});
    site.use_store(
        &database
            .url()
            .replace(&format!("{}/postgres", database.port), &format!("{}/copy", database.port)),
    );
    site.assert_needs_one_command();
}

fn rows_are_noticed(pattern: &str, tables: &str) {
    let database = Postgres::new();
    let mut site = Site::new(&database.url());
    let restore = |_: &Node, dump| database.restore(&format!("TRUNCATE {tables};\n{dump}"));
    site.back_up_and_restore(|_| database.dump(&["--data-only", "-t", pattern]), restore);
    site.assert_needs_one_command();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_the_data_is_in_doubt() {
    rows_are_noticed("nextid_*", "nextid_store, nextid_tags, nextid_marks, nextid_members");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_the_marks_are_in_doubt() {
    rows_are_noticed("nextid_marks", "nextid_marks");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_the_definitions_are_in_doubt() {
    rows_are_noticed("nextid_tags", "nextid_tags");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_the_header_is_in_doubt_and_its_counter_catches_up() {
    let database = Postgres::new();
    let mut site = Site::new(&database.url());
    let dump = database.dump(&["--clean", "-t", "nextid_store"]);
    site.node.expect("TAG CREATE later => OK");
    site.node.stop();
    database.restore(&dump);
    site.assert_needs_one_command();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_the_members_are_in_doubt() {
    rows_are_noticed("nextid_members", "nextid_members");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_starts_in_the_middle_of_a_restore_gives_no_id() {
    let database = Postgres::new();
    let mut site = Site::new(&database.url());
    let tables = ["nextid_store", "nextid_tags", "nextid_marks", "nextid_members"];
    let back_up = |_: &Node| tables.map(|table| database.dump(&["--data-only", "-t", table]));
    let mut dumps = None;
    site.back_up_and_restore(back_up, |_, taken| dumps = Some(taken));
    database.sql(&format!("TRUNCATE {}", tables.join(", ")));
    for dump in dumps.unwrap() {
        site.node.start();
        for name in NAMES {
            assert!(site.node.client().call(&format!("NEXTID {name}")).ids().is_empty(), "{name}");
        }
        database.restore(&dump);
    }
    site.assert_needs_one_command();
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn upkeep_raises_no_alarm() {
    let mut database = Postgres::new();
    let pooler = PgBouncer::to(&database);
    let mut site = Site::new(&database.url());
    for sql in [
        "VACUUM FULL",
        "VACUUM (FREEZE, ANALYZE)",
        "VACUUM FULL",
        "REINDEX DATABASE postgres",
        "CLUSTER nextid_marks USING nextid_marks_pkey",
    ] {
        database.sql(sql);
        site.assert_needs_nothing();
    }
    database.dump(&[]);
    database.stop();
    database.start();
    site.assert_needs_nothing();
    site.use_store(&pooler.url());
    site.assert_needs_nothing();

    let standby = database.synchronous_standby();
    site.assert_issues();
    database.stop();
    standby.promote();
    standby.set("synchronous_standby_names", "");
    pooler.lead_to(&standby);
    site.assert_needs_nothing();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restore_under_load_repeats_no_id() {
    let database = Postgres::new();
    let mut site = Site::new(&database.url());
    for options in [&["--clean"][..], &["--clean", "-t", "nextid_members"]] {
        restore_under_load(&mut site, || database.dump(options), |dump| database.restore(dump));
    }
}
