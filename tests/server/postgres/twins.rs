//! Two standbys that are promoted without a shared archive get the same timeline, and so the same name.

use super::*;

const SKIP: u64 = 1_000_000_000;

fn file(hosts: &[&Postgres]) -> String {
    let url = hosts[1..].iter().fold(hosts[0].url(), |url, host| with_next_host(&url, host.port));
    config(&url, &format!("failover_skip = {SKIP}\n{TINY}"))
}

fn twins() -> [Postgres; 2] {
    let mut primary = Postgres::new();
    Node::run(&file(&[&primary])).expect("NEXTID count => 1");
    let standbys = [(); 2].map(|()| primary.asynchronous_standby());
    primary.stop();
    for standby in &standbys {
        standby.promote();
        assert_eq!(
            standby.sql("SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)"),
            "00000002"
        );
    }
    standbys
}

fn draw(node: &Node) -> Vec<u64> {
    eventually("it serves", || Some(large_draw(node).ids()).filter(|ids| !ids.is_empty()))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_starting_node_passes_over_the_twin_with_the_older_term() {
    let [used, stale] = twins();
    let mark = number(&stale, MARK);
    let earlier = draw(&Node::run(&file(&[&used, &stale])));
    let later = draw(&Node::run(&file(&[&stale, &used])));
    assert!(earlier[0] > SKIP && later.first() > earlier.last(), "{} repeats", later[0]);
    assert_eq!(number(&stale, MARK), mark);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn of_twins_with_one_term_all_nodes_keep_to_the_later() {
    let [earlier, mut later] = twins();
    for twin in [&earlier, &later] {
        draw(&Node::run(&file(&[twin])));
    }
    let mark = number(&earlier, MARK);
    let nodes = [[&earlier, &later], [&later, &earlier]].map(|hosts| Node::run(&file(&hosts)));
    for node in &nodes {
        draw(node);
    }
    assert_eq!(number(&earlier, MARK), mark);

    later.stop();
    for node in &nodes {
        // The second refusal follows a survey that has found only the earlier twin.
        for _ in 0..2 {
            node.expect("NEXTIDS count 8000 => -LOADING …");
        }
    }
    assert_eq!(number(&earlier, MARK), mark);
}
