//! The limit on members, and the warnings before a store is full.

use serde_json::json;

use super::common::{HTTP, config, on_both_servers};
use super::figures::{each, metric, status};
use super::support::databases::{Database, Etcd, Flavor, Mysql, Postgres};
use super::*;

const FAMILY: &str = "[tags.'f:']\nkind = 'family'\n";

fn members(node: &Node) -> f64 {
    metric(node, None, "nextid_store_members{store=\"default\"}").unwrap()
}

fn alarms(node: &Node) -> serde_json::Value {
    let alarms = &status(node, None, "")["alarms"];
    json!([each(alarms, "kind"), each(alarms, "severity")])
}

fn stops_at_its_limit(url: &str) -> Node {
    let settings = |most| config(url, &format!("{HTTP}{FAMILY}[limits]\nmembers = {most}"));
    let mut node = Node::run(&settings(1000));
    let draws = |node: &Node, count| {
        let replies = node.client().pipeline((0..count).map(|number| format!("INCR f:{number}")));
        replies.iter().filter(|reply| matches!(reply, Reply::Integer(_))).count()
    };
    assert_eq!(draws(&node, 800), 800);
    // A count that runs beside a draw can be too high, and the one at a start never does.
    node.start();
    assert_eq!((members(&node), alarms(&node)), (800.0, json!([["member_limit"], ["warning"]])));
    node.process().await_log("the store has about 800 members, and takes no more than 1000");
    assert_eq!(draws(&node, 1500), 1000);
    node.restart();
    assert_eq!((members(&node), alarms(&node)), (1000.0, json!([["member_limit"], ["critical"]])));
    node.expect(
        "INCR f:new => -LIMIT …limit of 1000; raise limits.members
        SETNX f:new 5 => -LIMIT …
        HINCRBY f:new a 1 => -LIMIT …
        GET f:new => nil
        INCR f:0 => 3",
    );
    node.configure(&settings(1_000_000));
    node.restart();
    node.expect("INCR f:new => 1");
    node
}

#[track_caller]
fn assert_estimates(node: &mut Node, right: f64, factor: f64) {
    node.restart();
    until("the estimate is near", || (right / factor..right * factor).contains(&members(node)));
}

#[test]
fn on_sled() {
    stops_at_its_limit("data");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    let database = Postgres::new();
    let mut node = stops_at_its_limit(&database.url());
    database.sql(
        "ALTER TABLE nextid_members SET (autovacuum_enabled = false);
        INSERT INTO nextid_members SELECT 'f:', 'x' || n, 2 FROM generate_series(1, 500000) n",
    );
    assert_estimates(&mut node, 501_001.0, 1.15);
}

on_both_servers!(on_innodb);

fn on_innodb(flavor: Flavor) {
    let database = Mysql::new(flavor);
    let mut node = stops_at_its_limit(&database.url());
    database.sql(
        "INSERT INTO nextid_members SELECT 'f:', CONCAT('x', a.member, '/', b.member), 2
        FROM (SELECT m.member FROM nextid_members m WHERE family = 'f:' LIMIT 500) a,
            (SELECT m.member FROM nextid_members m WHERE family = 'f:' LIMIT 500) b",
    );
    assert_estimates(&mut node, 251_001.0, 1.6);
}

#[test]
#[ignore = "needs etcd"]
fn on_etcd() {
    stops_at_its_limit(&Etcd::new(1).url());
}

#[test]
#[ignore = "needs etcd"]
fn a_few_busy_members_raise_an_alarm_before_they_fill_etcd() {
    let mut etcd = Etcd::new(1);
    etcd.stop();
    etcd.options.push("--quota-backend-bytes=4194304");
    etcd.start();
    let mut node = Node::run(&config(&etcd.url(), &format!("{HTTP}{FAMILY}")));
    let mut client = node.client();
    let status = || etcd.post("maintenance/status", &json!({}), 1);
    while status()["dbSize"].as_str().unwrap().parse::<u64>().unwrap() < 3_200_000 {
        for _ in 0..5 {
            client.pipeline((0..60).map(|number| format!("INCR f:{number:0100}")));
        }
    }
    node.process().await_log("of its server's quota of 4.0 MiB, at which no tag can reserve");
    assert_eq!(alarms(&node)[0], json!(["quota"]));
    let used = metric(&node, None, "nextid_store_used_ratio{store=\"default\"}").unwrap();
    assert!((0.75..1.0).contains(&used) && !node.log().contains("shows no quota"), "{used}");
    node.expect("INCR f:still => 1");

    etcd.run(&["compact", "--physical", status()["header"]["revision"].as_str().unwrap()]);
    etcd.run(&["defrag"]);
    until("the alarm has gone", || alarms(&node)[0] == json!([]));
}
