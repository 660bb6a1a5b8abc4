//! How the roster is shown: by `nextid nodes`, in the metrics and in the status.

use serde_json::Value;

use super::*;
use crate::common::HTTP;
use crate::support::databases::{Database, Etcd, Mysql, Postgres};

/// The address and the state of each process that `nextid nodes --json` lists.
fn listed(node: &Node) -> Vec<(String, String)> {
    let output = node.command(&["nodes", "--json"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let line = |line: &str| {
        let object: Value = serde_json::from_str(line).unwrap();
        let text = |field: &str| object[field].as_str().unwrap().to_owned();
        assert_eq!(text("version"), env!("CARGO_PKG_VERSION"));
        assert!(text("started") <= text("last_seen"), "{object}");
        (text("address"), text("state"))
    };
    String::from_utf8(output.stdout).unwrap().lines().map(line).collect()
}

fn await_metric(node: &Node, name: &str, value: u64) {
    let line = format!("\nnextid_store_{name}{{store=\"default\"}} {value}.0\n");
    until(&line, || node.get("/metrics").1.contains(&line));
}

fn nodes_come_and_go(database: impl Database) {
    let [first, mut second] = [(); 2].map(|()| Node::run(&config(&database.url(), HTTP)));
    let running = |node: &Node| (address(node), "running".to_owned());
    assert_eq!(listed(&first), [running(&first), running(&second)]);
    await_metric(&first, "nodes", 2);
    let table = first.tool(&["nodes"]).unwrap();
    assert!(table.contains("LAST SEEN") && table.contains(&address(&second)), "{table}");
    assert!(table.contains("2 nodes.") && !table.contains("s3cret"), "{table}");

    second.stop();
    first.tool(&["repair", "--skip", "0"]).unwrap();
    assert_eq!(listed(&first), [running(&first)]);
    await_metric(&first, "nodes", 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_come_and_go_on_postgres() {
    nodes_come_and_go(Postgres::new());
}

#[test]
#[ignore = "needs MariaDB"]
fn nodes_come_and_go_on_mariadb() {
    nodes_come_and_go(Mysql::mariadb());
}

#[test]
#[ignore = "needs etcd"]
fn nodes_come_and_go_on_etcd() {
    nodes_come_and_go(Etcd::new(1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_absent_node_is_shown_until_the_doubt_ends() {
    let mut pair = Pair::postgres(false);
    let [survivor, mut dies] = [(); 2].map(|()| Node::run(&config(&pair.url(), HTTP)));
    let running = (address(&survivor), "running".to_owned());
    pair.start_lagging();
    dies.kill();
    pair.fail_over();
    await_metric(&survivor, "in_doubt", 1);
    await_metric(&survivor, "nodes_absent", 1);
    assert_eq!(listed(&survivor), [running.clone(), (address(&dies), "absent".into())]);
    let table = survivor.tool(&["nodes"]).unwrap();
    assert!(table.contains("`nextid repair --skip <ids>`"), "{table}");

    survivor.tool(&["repair", "--skip", "0"]).unwrap();
    await_metric(&survivor, "nodes_absent", 0);
    assert_eq!(listed(&survivor), [running]);
}

#[test]
fn a_directory_has_no_roster() {
    let refusal = Node::run("").tool(&["nodes"]).unwrap_err();
    assert!(refusal.contains("only a shared store has a roster"), "{refusal}");
}
