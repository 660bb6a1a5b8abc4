//! The `cluster:` listener, which answers as a Redis Cluster of one shard, and `SELECT`.

use super::support::certificates;
use super::support::process::free_port;
use super::*;

const DISABLED: &str = "-ERR This instance has cluster support disabled";

/// A node with an ordinary listener and a `cluster:` one, and the port of that.
fn run_with_cluster_port(more: &str) -> (Node, u16) {
    let port = free_port();
    let listen = format!("listen = ['127.0.0.1:0', 'cluster:127.0.0.1:{port}']");
    (Node::run(&format!("[server]\n{listen}\n{more}")), port)
}

fn connect(port: u16) -> Client {
    Client::connect(("127.0.0.1", port)).unwrap()
}

#[test]
fn the_node_is_the_only_master_of_all_slots() {
    let (_node, port) = run_with_cluster_port("");
    let mut client = connect(port);
    let id = client.call("CLUSTER MYID").text();
    assert_eq!(id.len(), 40);
    for protocol in [2, 3] {
        client.expect(&format!(
            r#"HELLO {protocol} => […"mode", "cluster", "role", "master"…]
            CLUSTER SLOTS => [[0, 16383, ["127.0.0.1", {port}, "{id}", []]]]
            CLUSTER SHARDS => [["slots", [0, 16383], "nodes", [["id", "{id}", "port", {port}, "ip", "127.0.0.1", …"online"]]]]
            CLUSTER NODES => "…{id} 127.0.0.1:{port}@0 myself,master - 0 0 1 connected 0-16383…"
            CLUSTER INFO => …cluster_state:ok…cluster_slots_ok:16384…
            INFO => …redis_mode:cluster…cluster_enabled:1…
            READONLY => OK
            READWRITE => OK
            ASKING => OK"#
        ));
    }
}

#[test]
fn keys_have_the_slots_of_redis_and_may_be_mixed() {
    let (node, port) = run_with_cluster_port("");
    let mut client = connect(port);
    client.expect(
        r#"CLUSTER KEYSLOT foo => 12182
        CLUSTER KEYSLOT bar => 5061
        CLUSTER KEYSLOT a{foo}{bar} => 12182
        CLUSTER KEYSLOT foo{}{bar} => 8363
        CLUSTER KEYSLOT foo{{bar}}zap => 4015
        CLUSTER KEYSLOT { => 4092
        MULTI => OK
        INCR foo => QUEUED
        NEXTIDS bar 2 => QUEUED
        EXEC => [1, [1, 2]]
        MGET foo bar => ["1", "2"]"#,
    );
    client.send(b"CLUSTER KEYSLOT \"\"\r\nCLUSTER KEYSLOT \"\\xff{foo}\"\r\n").unwrap();
    assert_eq!(client.read_many(2).unwrap(), [Reply::Integer(0), Reply::Integer(12182)]);
    node.expect("INCR foo => 2");
}

#[test]
fn the_ordinary_port_stays_standalone() {
    let (node, _) = run_with_cluster_port("");
    let mut client = node.client();
    for subcommand in ["SLOTS", "SHARDS", "NODES", "INFO", "MYID", "KEYSLOT a"] {
        client.expect(&format!("CLUSTER {subcommand} => {DISABLED}"));
    }
    client.expect(&format!(
        r#"READONLY => {DISABLED}
        INFO => …redis_mode:standalone…cluster_enabled:0…
        HELLO => […"mode", "standalone"…]"#
    ));
}

#[test]
fn clients_are_sent_to_the_advertised_host() {
    let (_node, port) = run_with_cluster_port("[sentinel]\nadvertise = 'ids.example.com:1'");
    connect(port).expect(&format!(r#"CLUSTER SLOTS => [[0, 16383, ["ids.example.com", {port}, …"#));
}

#[test]
fn a_draining_node_serves_but_does_not_offer_itself() {
    let (mut node, port) = run_with_cluster_port("shutdown_delay = '1h'");
    let mut client = connect(port);
    node.process().signal(Signal::TERM);
    until("it drains", || client.call("CLUSTER INFO").text().contains("cluster_state:fail"));
    client.expect(
        "CLUSTER SLOTS => -LOADING …ask another
        CLUSTER SHARDS => -LOADING …
        CLUSTER NODES => -LOADING …
        NEXTID order => 1",
    );
}

#[test]
fn a_cluster_port_can_have_tls() {
    let port = free_port();
    let listen = format!("[server]\nlisten = ['127.0.0.1:0', 'cluster:tls:127.0.0.1:{port}']");
    assert!(Node::new(&listen).tool(&["check"]).unwrap_err().contains("needs a [tls] section"));

    let mut node =
        Node::new(&format!("{listen}\n[tls]\ncert_file = 'server.pem'\nkey_file = 'server.key'"));
    certificates::write(&node.path(""));
    node.start();
    tls::connect_to(&node, ([127, 0, 0, 1], port).into(), None)
        .expect(&format!(r#"CLUSTER SLOTS => [[0, 16383, ["127.0.0.1", {port}, …"#));
}

#[test]
fn all_sixteen_databases_name_the_same_tags() {
    Node::run("").expect(
        r#"INCR order => 1
        SELECT 15 => OK
        INCR order => 2
        SELECT 16 => -ERR DB index is out of range
        SELECT -1 => -ERR DB index is out of range
        CLIENT INFO => … db=15 …
        CONFIG GET databases => ["databases", "16"]
        RESET => RESET
        CLIENT INFO => … db=0 …"#,
    );
}
