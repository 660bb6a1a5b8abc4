//! Synchronous replication loses commits too, if the wrong steps are taken.

use super::*;
use crate::common::{on_both_servers, with_first_host};
use crate::support::databases::{Database, Flavor, Mysql, Postgres, mysql_url};

on_both_servers!(relay_logs_that_are_deleted_repeat_no_id, the_manuals_promotion_loses_nothing);

/// A semi-synchronous pair whose primary has died, and whose replica has not applied the last commits.
fn with_unapplied_commits(flavor: Flavor) -> (Mysql, Node, Tags) {
    let mut primary = Mysql::primary(flavor);
    let replica = primary.replica();
    primary.wait_for(&replica);
    let mut node = node(&mysql_url(&[primary.port, replica.port]));
    let tags = Tags::create(&node);
    replica.catch_up_with(&primary);
    replica.sql("STOP REPLICA SQL_THREAD");
    drop(tags.load(&node));
    node.kill();
    primary.stop();
    (replica, node, tags)
}

fn relay_logs_that_are_deleted_repeat_no_id(flavor: Flavor) {
    let (replica, mut node, tags) = with_unapplied_commits(flavor);
    replica.promote();
    node.start();
    assert!(settled(&node, "INCR strict").starts_with("-UNSAFE"));
    node.expect(&format!("TAG SKIP * {SKIP} => […]"));
    drop(tags.load(&node));
    tags.check();
}

fn the_manuals_promotion_loses_nothing(flavor: Flavor) {
    let (replica, mut node, tags) = with_unapplied_commits(flavor);
    replica.sql("START REPLICA SQL_THREAD; STOP REPLICA IO_THREAD");
    let status = replica.replica_status();
    let source = replica.pick("Master", "Source");
    let [file, position] =
        [format!("{source}_Log_File"), format!("Read_{source}_Log_Pos")].map(|name| &status[&name]);
    replica.sql(&format!("SELECT {source}_POS_WAIT('{file}', {position})"));
    replica.promote();
    node.configure(&config(&replica.url(), "trust_failover = true"));
    node.start();
    drop(tags.load(&node));
    tags.check_dense(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_standby_that_a_quorum_left_behind_repeats_no_id() {
    let mut primary = Postgres::new();
    let [_ahead, behind] = [(); 2].map(|()| primary.asynchronous_standby());
    primary.set("synchronous_standby_names", "ANY 1 (*)");
    let url = with_first_host(&primary.url(), behind.port);
    let mut node = node(&url);
    let tags = Tags::create(&node);
    behind.catch_up_with(&primary);
    behind.stop_replication();
    drop(tags.load(&node));
    node.kill();
    primary.stop();
    behind.promote();

    node.start();
    assert!(settled(&node, "INCR strict").starts_with("-UNSAFE"));
    node.expect(&format!("TAG SKIP * {SKIP} => […]"));
    drop(tags.load(&node));
    tags.check();
}
