//! Nodes that agree on a master, with `[sentinel] agree`.

use super::support::certificates;
use super::support::process::free_port;
use super::*;

const ASK: &str = "SENTINEL GET-MASTER-ADDR-BY-NAME nextid";
const USERS: &str = "[users.default]\npassword = 'secret'\n";

/// `prefix` is empty or `tls:`. Every node gets the same list of peers, which has their sentinel ports.
fn config(prefix: &str, [port, sentinel]: [u16; 2], all: &[[u16; 2]], more: &str) -> String {
    let peers: Vec<_> = all.iter().map(|[_, port]| format!("127.0.0.1:{port}")).collect();
    format!(
        "[server]\nshutdown_delay = '1h'
        listen = ['{prefix}127.0.0.1:{port}', 'sentinel:{prefix}127.0.0.1:{sentinel}']
        [sentinel]\nagree = true\nadvertise = '127.0.0.1:{port}'\npeers = {peers:?}\n{more}"
    )
}

fn ports<const N: usize>() -> [[u16; 2]; N] {
    [(); N].map(|()| [free_port(), free_port()])
}

fn log_in(port: u16) -> Client {
    let mut client = Client::connect(("127.0.0.1", port)).unwrap();
    client.expect("AUTH secret => OK");
    client
}

#[track_caller]
fn await_master<S: std::io::Read + std::io::Write>(client: &mut Client<S>, port: u16) {
    let expected = format!(r#"["127.0.0.1", "{port}"]"#);
    until("it names the master", || client.call(ASK).to_string() == expected);
}

#[test]
fn all_name_the_oldest_ready_node_and_publish_each_change() {
    let all = ports::<3>();
    let mut nodes = all.map(|own| Node::run(&config("", own, &all, USERS)));
    let [a, b, c] = all.map(|[port, _]| port);
    all.iter().for_each(|[_, sentinel]| await_master(&mut log_in(*sentinel), a));

    let [mut plain, mut pattern, mut resp3, mut other] = [c; 4].map(log_in);
    plain.expect("SUBSCRIBE +switch-master => […1]");
    pattern.expect("PSUBSCRIBE * => […1]");
    resp3.expect("HELLO 3 => …\nSUBSCRIBE +switch-master => …");
    other.expect("SUBSCRIBE +sdown => …");
    let mut switches = |old: u16, new: u16| {
        let message = format!(r#""+switch-master", "nextid 127.0.0.1 {old} 127.0.0.1 {new}"]"#);
        assert_eq!(plain.read().unwrap().to_string(), format!(r#"["message", {message}"#));
        assert_eq!(pattern.read().unwrap().to_string(), format!(r#"["pmessage", "*", {message}"#));
        assert!(resp3.read().unwrap().to_string().ends_with(&message));
        await_master(&mut resp3, new);
    };
    nodes[0].process().signal(Signal::STOP);
    switches(a, b);
    await_master(&mut log_in(b), b);
    log_in(c).expect(
        r#"SENTINEL SENTINELS nextid => [[…"s_down,sentinel"], […"sentinel"], […"sentinel"]]"#,
    );
    nodes[0].process().signal(Signal::CONT);
    switches(b, a);
    nodes[0].kill();
    switches(a, b);

    // A node that comes back is the youngest.
    nodes[0].start();
    await_master(&mut log_in(a), b);
    nodes[1].process().signal(Signal::TERM);
    switches(b, c);
    [a, b].into_iter().for_each(|port| await_master(&mut log_in(port), c));
    log_in(b).expect(&format!(r#"SENTINEL MASTER nextid => […"port", "{c}"…]"#));
    other.expect(r#"PING => ["pong", ""]"#);
}

#[test]
fn nodes_agree_over_tls_with_client_certificates() {
    let all = ports::<2>();
    let keys = tempfile::tempdir().unwrap();
    certificates::write(keys.path());
    let tls = format!(
        "{USERS}[tls]\ncert_file = 'server.pem'\nkey_file = 'server.key'\nclient_ca_file = 'ca.pem'"
    );
    let mut nodes = all.map(|own| {
        let mut node = Node::new(&config("tls:", own, &all, &tls));
        for file in ["server.pem", "server.key", "ca.pem"] {
            std::fs::copy(keys.path().join(file), node.path(file)).unwrap();
        }
        node.start();
        node
    });
    let mut client =
        tls::connect_to(&nodes[1], ([127, 0, 0, 1], all[1][1]).into(), Some(keys.path()));
    client.expect(
        "AUTH secret => OK\nROLE => [\"sentinel\", …]\nINFO server => …redis_mode:sentinel…",
    );
    await_master(&mut client, all[0][0]);
    client.expect("SUBSCRIBE +switch-master => …");
    nodes[0].kill();
    assert!(client.read().unwrap().to_string().ends_with(&format!(" {}\"]", all[1][0])));
}

#[test]
fn a_peer_that_cannot_take_part_is_logged_with_the_cause() {
    let all = ports::<4>();
    let copied = config("", all[1], &all, "")
        .replace(&format!("= '127.0.0.1:{}", all[1][0]), &format!("= '127.0.0.1:{}", all[0][0]));
    let _peers = [
        copied,
        config("", all[2], &all, "").replace("true", "false"),
        config("", all[3], &all, "name = 'other'"),
    ]
    .map(|config| Node::run(&config));
    let mut node = Node::run(&config("", all[0], &all, USERS));
    for cause in ["it advertises this node's address", "has no sentinel.agree", "No such master"] {
        node.process().await_log(cause);
    }
    await_master(&mut log_in(all[0][0]), all[0][0]);
    node.expect(&format!(
        "SENTINEL PROBE nextid => READY …127.0.0.1:{} …\n{ASK} => -NOAUTH …",
        all[0][0]
    ));
    log_in(all[0][0]).expect("INFO server => …redis_mode:standalone…");
    let id = support::node::store_id(&node.tool(&["tags"]).unwrap());
    assert!(!node.client().call("SENTINEL PROBE nextid").to_string().contains(&id));
}

#[test]
fn a_peer_that_would_repeat_ids_is_logged() {
    let all = ports::<3>();
    let stripes = ["0/2", "1/2", "0/4"].map(|stripe| format!("[store]\nstripe = '{stripe}'"));
    let mut nodes =
        [0, 1, 2].map(|index| Node::run(&config("", all[index], &all, &stripes[index])));
    nodes[0].process().await_log(&format!("each its own stripe peer=127.0.0.1:{}", all[2][1]));
    assert_eq!(nodes[0].log().matches("would repeat IDs").count(), 1);
}

#[test]
fn agreeing_needs_peers_and_an_address() {
    for (settings, cause) in [
        ("advertise = 'a:1'", "needs the other nodes' addresses"),
        ("peers = ['b:1']", "needs advertise"),
        ("peers = ['b:1']\nadvertise = '0.0.0.0:1'", "that clients can reach"),
        ("peers = ['b:1']\nadvertise = 'a:1'\nname = 'my ids'", "one word"),
    ] {
        let refusal = Node::new(&format!("[sentinel]\nagree = true\n{settings}")).tool(&["check"]);
        assert!(refusal.unwrap_err().contains(cause), "{settings}");
    }
}
