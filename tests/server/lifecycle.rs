//! Starting, stopping, reloading, and the subcommands.

use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Command;

use super::support::node::BINARY;
use super::support::process::{Process, run};
use super::*;

#[test]
fn a_clean_restart_leaves_no_gap() {
    let mut node = Node::run("");
    assert!(
        node.log().contains("store created")
            && node.log().contains(node.path("data").to_str().unwrap())
    );
    for (signal, last) in [(Signal::TERM, 27), (Signal::INT, 54)] {
        assert_eq!(node.client().call("NEXTIDS t 27").ids()[26], last);
        assert!(node.process().end(signal).success());
        node.start();
        assert!(node.log().contains("store resumed"));
    }
    assert_eq!(node.client().id("t"), 55);
}

#[test]
fn shutdown_sends_what_is_owed() {
    let mut node = Node::run("[server]\nshutdown_timeout = '1h'");
    let (mut client, mut idle) = (node.client(), node.client());
    client.send("NEXTIDS t 1000000\r\nNEXTIDS t 1000000\r\n").unwrap();
    std::io::BufRead::fill_buf(&mut client.0).unwrap();
    node.process().signal(Signal::TERM);
    until("it stops accepting", || Client::connect(node.address).is_err());
    assert!(idle.is_closed());
    assert_eq!(Reply::List(client.read_many(2).unwrap()).ids().len(), 2_000_000);
    assert!(client.is_closed() && eventually("it exits", || node.process().exited()).success());
    node.start();
    assert_eq!(node.client().id("t"), 2_000_001);
}

#[test]
fn a_client_that_never_reads_cannot_prevent_shutdown() {
    let mut node = Node::run("[server]\nshutdown_timeout = '4s'");
    let mut client = node.client();
    assert_eq!(client.id("quiet"), 1);
    client.send("NEXTIDS t 1000000\r\n".repeat(20)).unwrap();
    std::io::BufRead::fill_buf(&mut client.0).unwrap();
    node.restart();
    assert_eq!(node.client().id("quiet"), 2, "nor does it keep reserves from going back");
}

#[test]
fn what_is_not_given_back_in_time_is_a_gap() {
    let mut node = Node::run("[server]\nshutdown_timeout = '0s'");
    let draw_all = |node: &Node| {
        Reply::List(node.client().pipeline((0..5000).map(|n| format!("NEXTID t{n}")))).ids()
    };
    assert_eq!(draw_all(&node), [1; 5000]);
    node.stop();
    assert!(node.log().contains("shutdown_timeout is over"));
    node.start();
    let ids = draw_all(&node);
    assert!(ids.len() == 5000 && ids.iter().all(|id| *id > 1) && ids.iter().any(|id| *id > 2));
}

#[test]
fn a_store_or_a_port_in_use_is_refused() {
    let first = Node::run("");
    let mut second = Node::new(&format!("[store]\nurl = {:?}", first.path("data")));
    assert!(second.try_start().unwrap_err().contains("another process holds it"));
    assert!(second.tool(&["repair"]).unwrap_err().contains("another process holds it"));
    second.configure(&format!("[server]\nlisten = ['{}']", first.address));
    assert!(second.try_start().unwrap_err().contains("can't listen on"));
    assert!(!second.path("data").exists());
}

#[test]
fn create_false_needs_init() {
    let mut node = Node::new("[store]\ncreate = false\nstripe = '1/2'");
    assert!(node.try_start().unwrap_err().contains("nextid init"));
    assert!(!node.path("data").exists());
    assert!(node.tool(&["init"]).unwrap().contains("was created"));
    assert!(node.tool(&["init"]).unwrap().contains("exists already"));
    node.start();
    assert_eq!(node.client().id("t"), 1 << 20);
}

#[test]
fn the_default_store_is_in_the_users_data_directory() {
    let home = tempfile::tempdir().unwrap();
    for state in ["store created", "store resumed"] {
        let elsewhere = tempfile::tempdir().unwrap();
        let mut command = Command::new(BINARY);
        command
            .env_clear()
            .env("HOME", home.path())
            .env("NEXTID_LISTEN", "127.0.0.1:0")
            .current_dir(&elsewhere);
        let process = Process::spawn(&mut command, &home.path().join("log"));
        process.await_log("serving");
        assert!(
            process.log().contains(state) && process.log().contains(home.path().to_str().unwrap())
        );
    }
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let mut node = Node::new("[server]\nthreads = 3\n[node]\nworker = 1");
    let threads = |node: &Node, flags: &[&str]| {
        let printed: toml::Table =
            node.tool(&[&["check"], flags].concat()).unwrap().parse().unwrap();
        [&printed["server"]["threads"], &printed["node"]["worker"]]
            .map(|value| value.as_integer().unwrap())
    };
    assert_eq!(threads(&node, &[]), [3, 1]);
    node.variables = [("NEXTID_THREADS", "4"), ("NEXTID_WORKER", "2"), ("NEXTID_TYPO", "")]
        .map(|(a, b)| (a.into(), b.into()))
        .into();
    assert_eq!(threads(&node, &[]), [4, 2]);
    assert_eq!(threads(&node, &["--threads", "5"]), [5, 2]);
    assert!(!node.path("data").exists(), "check touches no store");
    node.start();
    assert!(node.log().contains("threads=4") && node.log().contains("NEXTID_TYPO"));
    let help = run(Command::new(BINARY).arg("--help").env("NEXTID_STORE", "mysql://a:hunter2@b/c"));
    assert!(help.contains("NEXTID_STORE") && !help.contains("hunter2"));
}

#[test]
fn the_file_governs_its_tags() {
    let mut node = Node::run("[tags.t]\nstart = 1000\nstep = 10");
    node.expect(
        "NEXTID t => 1000
        TAG ALTER t step 20 => -ERR tag 't': the config file sets its step…
        TAG ALTER t max_step 20 => OK
        TAG DROP t => -ERR …config file…",
    );
    node.stop();
    node.configure("[tags.t]\nkind = 'snowflake'");
    assert!(node.try_start().unwrap_err().contains("tag 't': its kind is segment for good"));
    node.configure("[tags.t]\nstart = 5000");
    node.start();
    assert_eq!(node.client().id("t"), 5000);
}

#[test]
fn a_reload_changes_tags_unless_the_file_is_bad() {
    let mut node = Node::run("[tags.t]");
    let mut client = node.client();
    node.reload("[tags.t]\nstart = 100\n[tags.new]\nstart = 7\n[limits]\nbatch = 1");
    client.expect("NEXTIDS t 2 => [100, 101]\nNEXTID new => 7");
    assert!(node.log().contains("[limits] takes effect at the next start"));
    for bad in ["[tags.t]\nstrat = 1", "[tags.t]\nkind = 'snowflake'"] {
        node.reload(&format!("[users.default]\npassword = 'x'\n[tags.new]\nstart = 500\n{bad}"));
    }
    assert_eq!(node.log().matches("reload failed").count(), 2);
    client.expect("NEXTID new => 8");
}

#[test]
fn unix_sockets_and_ipv6_serve_too() {
    let mut node = Node::run("[server]\nlisten = ['[::1]:0', 'unix:socket']");
    assert!(node.address.is_ipv6());
    assert_eq!(node.client().id("t"), 1);
    // The file of a killed server must not be in the way.
    node.start();
    assert!(Client::over(UnixStream::connect(node.path("socket")).unwrap()).id("t") > 1);
    node.stop();
    assert!(!node.path("socket").exists());
}

#[test]
fn systemd_is_told_of_readiness_and_of_stopping() {
    let mut node = Node::new("");
    let path = node.path("notify").display().to_string();
    let mut sockets = vec![(UnixDatagram::bind(&path).unwrap(), path.clone())];
    #[cfg(target_os = "linux")]
    {
        use std::os::linux::net::SocketAddrExt;
        let address = std::os::unix::net::SocketAddr::from_abstract_name(&path).unwrap();
        sockets.push((UnixDatagram::bind_addr(&address).unwrap(), format!("@{path}")));
    }
    for (socket, name) in sockets {
        socket.set_read_timeout(Some(support::process::PATIENCE)).unwrap();
        node.variables = vec![("NOTIFY_SOCKET".into(), name)];
        node.start();
        node.stop();
        for expected in ["READY=1\n", "STOPPING=1\n"] {
            let mut message = [0; 64];
            let len = socket.recv(&mut message).unwrap();
            assert_eq!(&message[..len], expected.as_bytes());
        }
    }
}

#[test]
fn logs_are_json_on_request_and_never_grow_with_traffic() {
    let mut node = Node::run("[log]\nformat = 'json'\nlevel = 'debug'");
    let mut client = node.client();
    for tag in (0..100).map(|n| format!("\"quoted\\{n}")) {
        client.expect(&format!("TAG CREATE {tag} max 100 => OK\nNEXTIDS {tag} 80 => [1, …]\nNEXTIDS {tag} 80 => -EXH…\nNOPE => -ERR…"));
    }
    node.process().await_log("nears its end");
    node.stop();
    let lines: Vec<serde_json::Value> =
        node.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    // Each tag was made once and failed once, and those lines are never dropped.
    assert!((200..230).contains(&lines.len()), "{lines:?}");
    assert!(lines.iter().any(|line| line["tag"] == "\"quoted\\0"
        && line["message"].as_str().unwrap().contains("nears its end")));
}

#[test]
fn nodes_with_only_their_stripes_in_common_serve_one_tag() {
    let config =
        |stripe| format!("[store]\nstripe = '{stripe}/2'\n[tags.time]\nkind = 'snowflake'");
    let nodes = [0, 1].map(|stripe| Node::run(&config(stripe)));
    for tag in ["count", "time"] {
        let history = History::default();
        for lane in [0, 1, 0, 1] {
            let started = history.start();
            history.record(
                Some(lane as u64),
                started,
                &nodes[lane].client().call(&format!("NEXTIDS {tag} 600000")).ids(),
            );
        }
        history.check(1..=MAX_ID, 2_400_000);
    }
}
