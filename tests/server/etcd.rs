//! What is particular to etcd: its tokens, its errors and its connections.

use super::common::{TINY, config, large_draw};
use super::support::databases::{Database, Etcd, PASSWORD};
use super::support::proxy::Proxy;
use super::*;

fn restarted_with(options: &[&'static str]) -> Etcd {
    let mut etcd = Etcd::new(1);
    etcd.stop();
    etcd.options = options.into();
    etcd.start();
    etcd
}

#[track_caller]
fn draw_from_the_store(node: &Node) {
    let reply = large_draw(node);
    assert_eq!(reply.ids().len(), 8000, "{reply}");
    assert!(!node.log().contains("the store failed"), "{}", node.log());
}

#[test]
#[ignore = "needs etcd"]
fn a_stale_token_goes_unnoticed() {
    // Unlike etcd's simple tokens, these expire however often they are used.
    let etcd = restarted_with(&["--auth-token=jwt,priv-key=server.key,sign-method=HS256,ttl=2s"]);
    let node = Node::run(&config(&etcd.url(), TINY));
    let log = || etcd.members[0].as_ref().unwrap().log();
    until("several tokens have expired", || {
        draw_from_the_store(&node);
        log().matches("invalid auth token").count() >= 4
    });
    // A change to the users makes every token stale.
    etcd.run(&["user", "add", "other:password"]);
    draw_from_the_store(&node);
}

#[test]
#[ignore = "needs etcd"]
fn its_own_errors_reach_the_log() {
    let etcd = restarted_with(&["--client-cert-auth", "--trusted-ca-file=ca.pem"]);
    etcd.run(&["user", "add", &format!("guest:{PASSWORD}")]);
    let files = etcd.directory().display();
    let with_certificate = format!(
        "{}?sslrootcert={files}/ca.pem&sslcert={files}/client.pem&sslkey={files}/client.key",
        etcd.tls_url()
    );
    for (url, cause) in [
        (etcd.url().replace("root:", "guest:"), "etcdserver: permission denied"),
        // This one comes as plain text.
        (with_certificate, "CommonName of client"),
    ] {
        let log = Node::run(&config(&url, "")).log();
        assert!(log.contains(cause) && !log.contains(PASSWORD), "{log}");
    }
}

#[test]
#[ignore = "needs etcd"]
fn an_idle_connection_that_was_cut_goes_unnoticed() {
    let etcd = Etcd::new(1);
    let proxy = Proxy::to(etcd.ports[0][0]);
    let node = Node::run(&config(&proxy.in_url(&etcd.url()), TINY));
    proxy.cut_idle_connections_in_each_way(|| draw_from_the_store(&node));
}

#[test]
#[ignore = "needs etcd"]
fn credentials_work_whether_authentication_is_on_or_off() {
    let etcd = Etcd::new(1);
    etcd.run(&["auth", "disable"]);
    let node = Node::run(&config(&etcd.url(), TINY));
    draw_from_the_store(&node);
    for change in ["enable", "disable", "enable"] {
        etcd.run(&["auth", change]);
        draw_from_the_store(&node);
    }
}
