//! Restores and upkeep of etcd.

use serde_json::json;
use support::databases::{Database, Etcd};

use super::*;

#[test]
#[ignore = "needs etcd"]
fn a_snapshot_with_the_same_peers_is_in_doubt_each_time() {
    for members in [1, 3] {
        let mut cluster = Etcd::new(members);
        let mut site = Site::new(&cluster.url());
        for _ in 0..2 {
            site.node.stop();
            cluster.save_snapshot();
            site.node.start();
            site.assert_issues();
            site.node.stop();
            cluster.restore_snapshot("etcd-cluster");
            // Another program's writes take the log past where it had been.
            cluster.post("kv/put", &json!({"key": "b3RoZXI=", "value": ""}), 300);
            site.assert_needs_one_command();
        }
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_snapshot_in_a_new_cluster_is_in_doubt() {
    let cluster = std::cell::RefCell::new(Etcd::new(1));
    let mut site = Site::new(&cluster.borrow().url());
    site.back_up_and_restore(
        |_| cluster.borrow().save_snapshot(),
        |_, ()| cluster.borrow_mut().restore_snapshot("new"),
    );
    site.assert_needs_one_command();
    let restore = |()| cluster.borrow_mut().restore_snapshot("new");
    site.back_up_and_restore_under_the_node(|| cluster.borrow().save_snapshot(), restore);
}

#[test]
#[ignore = "needs etcd"]
fn keys_that_are_put_back_are_in_doubt() {
    let cluster = Etcd::new(1);
    let mut site = Site::new(&cluster.url());
    let put_back = |_: &Node, keys: String| {
        let keys: serde_json::Value = serde_json::from_str(&keys).unwrap();
        for pair in keys["kvs"].as_array().unwrap() {
            cluster.post("kv/put", &json!({"key": pair["key"], "value": pair["value"]}), 1);
        }
    };
    site.back_up_and_restore(
        |_| cluster.run(&["get", "--prefix", "/ids/", "-w", "json"]),
        put_back,
    );
    site.assert_needs_one_command();
}

#[test]
#[ignore = "needs etcd"]
fn upkeep_raises_no_alarm() {
    let mut cluster = Etcd::new(3);
    let mut site = Site::new(&cluster.url());
    let status = cluster.post("maintenance/status", &json!({}), 1);
    cluster.run(&["compact", status["header"]["revision"].as_str().unwrap(), "--physical"]);
    site.assert_needs_nothing();
    cluster.run(&["defrag"]);
    cluster.save_snapshot();
    site.assert_needs_nothing();

    let leader = cluster.leader().unwrap();
    cluster.members[leader] = None;
    site.assert_needs_nothing();
    cluster.start_member(leader);
    until("the old leader is back", || cluster.is_healthy(leader));
    cluster.replace_member(2);
    site.use_store(&cluster.url_of(2));
    site.assert_needs_nothing();
    cluster.stop();
    cluster.start();
    site.assert_needs_nothing();
}
