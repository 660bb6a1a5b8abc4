//! Restores and upkeep of MariaDB and MySQL.

use support::databases::{ACCOUNT, Database, Flavor, Mysql};

use super::*;

/// All tables but `nextid_place`, as a script for backups that was written for format 2 lists them.
const OLD_TABLES: [&str; 5] =
    ["leaf_alloc", "nextid_members", "nextid_workers", "nextid_tags", "nextid_store"];

fn site_on(database: &Mysql) -> Site {
    let site = Site::new(&database.url());
    database.await_next_second();
    site
}

fn whole_dumps_are_noticed(flavor: Flavor) {
    let (database, other) = (Mysql::new(flavor), Mysql::new(flavor));
    let mut site = site_on(&database);
    site.back_up_and_restore(|_| database.dump(&[]), |_, dump| database.restore(&dump));
    site.assert_needs_one_command();
    database.await_next_second();
    site.back_up_and_restore_under_the_node(|| database.dump(&[]), |dump| database.restore(&dump));
    database.await_next_second();
    site.back_up_and_restore(|_| database.dump(&[]), |_, dump| other.restore(&dump));
    site.use_store(&other.url());
    site.assert_needs_one_command();
}

#[test]
#[ignore = "needs MariaDB"]
fn a_dump_is_in_doubt_on_mariadb() {
    whole_dumps_are_noticed(Flavor::Mariadb);
}

#[test]
#[ignore = "needs MySQL"]
fn a_dump_is_in_doubt_on_mysql() {
    whole_dumps_are_noticed(Flavor::Mysql);
}

fn some_tables_are_noticed(flavor: Flavor) {
    let database = Mysql::new(flavor);
    let mut site = site_on(&database);
    let only_rows = ["--no-create-info", "--replace", "leaf_alloc"];
    for arguments in
        [&OLD_TABLES[..1], &OLD_TABLES[1..2], &OLD_TABLES[3..4], &OLD_TABLES, &only_rows]
    {
        site.back_up_and_restore(|_| database.dump(arguments), |_, dump| database.restore(&dump));
        site.assert_needs_one_command();
    }
    site.back_up_and_restore_under_the_node(
        || database.dump(&OLD_TABLES),
        |dump| database.restore(&dump),
    );
    site.back_up_and_restore(
        |_| database.dump(&["nextid_workers"]),
        |_, dump| database.restore(&dump),
    );
    site.node.start();
    site.assert_in_doubt();
}

#[test]
#[ignore = "needs MariaDB"]
fn some_tables_are_in_doubt_on_mariadb() {
    some_tables_are_noticed(Flavor::Mariadb);
}

#[test]
#[ignore = "needs MySQL"]
fn some_tables_are_in_doubt_on_mysql() {
    some_tables_are_noticed(Flavor::Mysql);
}

#[test]
#[ignore = "needs MariaDB"]
fn only_the_data_is_in_doubt_on_mariadb() {
    let database = Mysql::mariadb();
    let mut site = site_on(&database);
    site.back_up_and_restore(
        |_| database.dump(&["--no-create-info", "--replace"]),
        |_, dump| database.restore(&dump),
    );
    site.assert_needs_one_command();
}

/// The header comes last, and so replaces one that has noticed the other tables.
fn a_start_in_the_middle_of_a_restore_gives_no_id(flavor: Flavor) {
    let database = Mysql::new(flavor);
    let mut site = site_on(&database);
    let mut dumps = None;
    site.back_up_and_restore(
        |_| OLD_TABLES.map(|table| database.dump(&[table])),
        |_, taken| dumps = Some(taken),
    );
    let dumps = dumps.unwrap();
    let gives_no_id = |node: &mut Node| {
        node.start();
        assert!(
            NAMES.iter().all(|name| node.client().call(&format!("NEXTID {name}")).ids().is_empty())
        );
        node.kill();
    };
    for dump in &dumps {
        database.restore(dump);
        gives_no_id(&mut site.node);
    }
    database.sql("DROP DATABASE ids; CREATE DATABASE ids");
    for dump in &dumps {
        database.restore(dump);
        gives_no_id(&mut site.node);
    }
    site.node.tool(&["repair", "--skip", "100000"]).unwrap();
    site.node.start();
    site.assert_needs_nothing();
}

#[test]
#[ignore = "needs MariaDB"]
fn a_start_in_the_middle_of_a_restore_gives_no_id_on_mariadb() {
    a_start_in_the_middle_of_a_restore_gives_no_id(Flavor::Mariadb);
}

#[test]
#[ignore = "needs MySQL"]
fn a_start_in_the_middle_of_a_restore_gives_no_id_on_mysql() {
    a_start_in_the_middle_of_a_restore_gives_no_id(Flavor::Mysql);
}

fn upkeep_raises_no_alarm(flavor: Flavor) {
    let mut database = Mysql::primary(flavor);
    database.sql("CREATE TABLE leaf_alloc (biz_tag varchar(128), max_id bigint, step int)");
    let mut site = site_on(&database);
    let tables = OLD_TABLES.join(", ") + database.pick(", nextid_place", "");
    for sql in [
        "ALTER TABLE leaf_alloc ADD UNIQUE (biz_tag)",
        &format!("OPTIMIZE TABLE {tables}"),
        &format!("ANALYZE TABLE {tables}; FLUSH TABLES"),
    ] {
        database.sql(sql);
        site.assert_needs_nothing();
    }
    database.dump(&[]);
    database.stop();
    run(Command::new("chown").args(["-R", database.owner()]).arg(database.directory()));
    database.start();
    site.assert_needs_nothing();

    let replica = database.replica();
    site.node.stop();
    replica.catch_up_with(&database);
    replica.promote();
    // A copy would be in doubt even with this.
    let more = "trust_failover = true\n[server]\nhttp = '127.0.0.1:0'";
    site.node.configure(&config(&replica.url(), more));
    site.node.start();
    site.assert_needs_nothing();
    assert_eq!(
        replica
            .sql(replica.pick("SELECT COUNT(*) FROM nextid_place FOR SYSTEM_TIME ALL", "SELECT 1")),
        "1"
    );
}

#[test]
#[ignore = "needs MariaDB"]
fn upkeep_raises_no_alarm_on_mariadb() {
    upkeep_raises_no_alarm(Flavor::Mariadb);
}

#[test]
#[ignore = "needs MySQL"]
fn upkeep_raises_no_alarm_on_mysql() {
    upkeep_raises_no_alarm(Flavor::Mysql);
}

#[test]
#[ignore = "needs MySQL"]
fn rebuilding_the_table_of_the_place_on_mysql_takes_a_skip_of_0() {
    let database = Mysql::new(Flavor::Mysql);
    let mut site = site_on(&database);
    database.sql("OPTIMIZE TABLE nextid_place");
    assert!(site.draw("invoice").to_string().contains("--skip 0"));
    site.node.expect("TAG SKIP * 0 => […]\nINCR chat:1 => 21");
    site.assert_needs_nothing();
}

#[test]
#[ignore = "needs MariaDB and Galera"]
fn another_galera_member_raises_no_alarm() {
    let members = Mysql::galera::<2>();
    let mut site = Site::new(&members[0].url());
    for member in [&members[1], &members[0]] {
        site.use_store(&member.url());
        site.assert_needs_nothing();
    }
    site.back_up_and_restore(|_| members[0].dump(&[]), |_, dump| members[1].restore(&dump));
    site.assert_needs_one_command();
}

#[test]
#[ignore = "needs MariaDB"]
fn a_user_who_cannot_make_the_table_is_warned_until_an_upgrade() {
    let database = Mysql::mariadb();
    let mut site = Site::new(&database.url());
    site.node.stop();
    database.sql(&format!("DROP TABLE nextid_place; REVOKE CREATE ON ids.* FROM {ACCOUNT}"));
    site.node.tool(&["repair", "--skip", "0"]).unwrap();
    site.node.start();
    site.assert_issues();
    assert!(site.node.log().contains("may go unnoticed"), "{}", site.node.log());
    database.sql(&format!("GRANT CREATE ON ids.* TO {ACCOUNT}"));
    site.node.tool(&["upgrade"]).unwrap();
    site.assert_needs_nothing();
}

#[test]
#[ignore = "needs MariaDB and MySQL"]
fn a_restore_under_load_repeats_no_id() {
    for database in [Flavor::Mariadb, Flavor::Mysql].map(Mysql::new) {
        let mut site = site_on(&database);
        for tables in [&[][..], &["nextid_members"]] {
            let restore = |dump: &str| {
                await_renewal(&database);
                database.restore(dump);
            };
            restore_under_load(&mut site, || database.dump(tables), restore);
        }
    }
}

/// The node is killed before its next poll, at which it would have noted the write.
#[test]
#[ignore = "needs MariaDB and MySQL"]
fn a_table_that_lacks_only_the_first_draw_after_a_pause_is_in_doubt() {
    for database in [Flavor::Mariadb, Flavor::Mysql].map(Mysql::new) {
        let mut site = site_on(&database);
        for (table, name, restarts) in
            [("nextid_members", "chat:1", true), ("leaf_alloc", "invoice", false)]
        {
            if restarts {
                site.node.restart();
            } else {
                let is_old = "SELECT segments < UNIX_TIMESTAMP() * 1000 - 4000 FROM nextid_place";
                until("the stamp is old", || database.sql(is_old) == "1");
            }
            let dump = database.dump(&[table]);
            site.last.insert(name, site.node.client().id(name));
            site.node.kill();
            database.restore(&dump);
            site.assert_needs_one_command();
        }
    }
}

/// The dump's other rows arrive later, those of the receipts last.
#[test]
#[ignore = "needs MariaDB and MySQL"]
fn rows_that_are_back_with_those_of_the_place_repeat_no_id() {
    for database in [Flavor::Mariadb, Flavor::Mysql].map(Mysql::new) {
        let site = site_on(&database);
        let load = Load::start(site.node.address, "chat:2", None, &Arc::default());
        load.await_more(20);
        let dump =
            database.dump(&["--no-create-info", "--replace", "nextid_members", "nextid_place"]);
        await_renewal(&database);
        database.restore(&dump);
        until("it is in doubt", || site.draw("invoice").to_string().starts_with("-UNSAFE"));
        load.history.check(1..=MAX_ID, 20);
    }
}

#[test]
#[ignore = "needs MariaDB and MySQL"]
fn a_restore_that_pauses_before_its_rows_ends_and_takes_one_skip() {
    for database in [Flavor::Mariadb, Flavor::Mysql].map(Mysql::new) {
        let mut site = site_on(&database);
        let dump = database.dump(&["--compact", "--add-drop-table", "nextid_members"]);
        let (table, rows) = dump.split_at(dump.find("INSERT INTO").unwrap());
        database.restore(table);
        until("it has a new stamp", || database.sql("SELECT COUNT(*) FROM nextid_members") == "1");
        database.restore(rows);
        site.node.stop();
        site.assert_needs_one_command();
    }
}

/// A node that has written does this within a second.
fn await_renewal(database: &Mysql) {
    let time = || database.sql("SELECT members FROM nextid_place");
    let then = time();
    until("the stamp is renewed", || time() != then);
}
