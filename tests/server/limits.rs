//! Every limit refuses clearly, and a client that misbehaves hurts only itself.

use std::process::Command;

use super::support::process::run;
use super::*;

/// Reads on to the last reply before the connection closes.
fn last_reply(client: &mut Client) -> String {
    std::iter::from_fn(|| client.read().ok()).last().unwrap().to_string()
}

#[test]
fn one_command_has_a_size() {
    let node = Node::run("[users.default]\npassword = 'p'");
    for (request, cause) in [
        ("*11\r\n".into(), "before AUTH"),
        ("*1\r\n$16385\r\n".into(), "before AUTH"),
        ("AUTH p\r\n*1025\r\n".into(), "1024 arguments"),
        ("AUTH p\r\n*2\r\n$4\r\nECHO\r\n$1048576\r\n".into(), "1048576 bytes"),
        (format!("AUTH p\r\n{}", "x".repeat(3 << 20)), "1048576 bytes"),
    ] {
        let mut client = node.client();
        // The server may close before all of it is sent.
        drop(client.send(request));
        let refusal = last_reply(&mut client);
        assert!(refusal.starts_with("-LIMIT") && refusal.contains(cause), "{refusal}");
    }
    let mut client = node.client();
    let large = "x".repeat(1_000_000);
    client.expect("AUTH p => OK");
    assert_eq!(client.call(&format!("ECHO {large}")).text(), large);
}

#[test]
fn counts_are_settings() {
    let node = Node::run("[limits]\nbatch = 2\nmulti = 2\ntags = 2\nconnections = 2");
    let (mut client, mut second) = (node.client(), node.client());
    client.expect(
        "NEXTIDS a 3 => -LIMIT …
        NEXTIDS a 2 => [1, 2]
        MULTI => OK
        NEXTID a => QUEUED
        NEXTID a => QUEUED
        NEXTID a => -LIMIT one MULTI holds at most 2 commands
        EXEC => -EXECABORT …
        NEXTID b => 1
        NEXTID c => -LIMIT tag 'c': there are 2 tags already…
        TAG CREATE c => -LIMIT …
        TAG DROP b => OK
        NEXTID c => 1",
    );
    second.expect("PING => PONG");
    assert_eq!(last_reply(&mut node.client()), "-LIMIT max number of clients reached");
    drop(second);
    until("its place is free", || {
        node.client().try_call("NEXTID a").is_ok_and(|reply| reply.ids() == [3])
    });
}

#[test]
fn a_client_that_never_reads_is_cut_off_at_the_buffer_limits() {
    for (limit, cause) in
        [("connection_buffer", "this connection"), ("total_buffer", "all connections")]
    {
        let node = Node::run(&format!("[limits]\n{limit} = '4 MiB'"));
        for start in ["", "MULTI\r\n"] {
            let mut deaf = node.client();
            drop(deaf.send(
                start.to_owned() + &request(&format!("ECHO {}", "x".repeat(1000))).repeat(60_000),
            ));
            node.expect("PING => PONG");
            let refusal = last_reply(&mut deaf);
            assert!(refusal.starts_with("-LIMIT") && refusal.contains(cause), "{refusal}");
        }
        assert!(node.resident_mib() < 60.0);
    }
}

#[test]
fn a_few_bytes_cannot_ask_for_gigabytes() {
    let node = Node::run("");
    let mut deaf: Vec<_> = (0..20).map(|_| node.client()).collect();
    for client in &mut deaf {
        client.send("NEXTIDS t 1000000\r\n".repeat(1000)).unwrap();
        std::io::BufRead::fill_buf(&mut client.0).unwrap();
    }
    assert!(node.client().id("t") < 100_000_000 && node.resident_mib() < 60.0);
}

#[test]
fn unread_lists_stay_within_the_total() {
    let node = Node::run("[limits]\ntotal_buffer = '8 MiB'");
    let mut client = node.client();
    let name = |n| format!("{n:0120}");
    client.pipeline((0..40_000).map(|n| format!("TAG CREATE {}", name(n))));
    let label = "x".repeat(500);
    let labels = format!("CLIENT SETNAME {label}\r\nCLIENT SETINFO lib-name {label}\r\n");
    let before = node.resident_mib();
    let commands = ["KEYS *", "TAG LIST", "SCAN 0 COUNT 99999", "CLIENT LIST"].map(String::from);
    for command in commands.into_iter().chain(["COMMAND INFO".to_owned() + &" tag".repeat(1000)]) {
        let mut deaf: Vec<_> = (0..100).map(|_| node.client()).collect();
        for client in &mut deaf {
            client.send(labels.clone() + &format!("{command}\r\n").repeat(10)).unwrap();
        }
        for client in &mut deaf {
            client.read_many(2).unwrap();
            std::io::BufRead::fill_buf(&mut client.0).unwrap();
        }
        assert!(node.resident_mib() < before + 60.0, "{command}");
    }
    let names: Vec<_> = client.call("KEYS *").items().iter().map(Reply::text).collect();
    assert!(names == (0..40_000).map(name).collect::<Vec<_>>());
}

#[test]
fn when_the_total_is_reached_the_largest_is_closed() {
    let node = Node::run("[limits]\ntotal_buffer = '4 MiB'");
    let [mut hoarder, mut modest] = [(); 2].map(|()| node.client());
    let queue = |client: &mut Client, count| {
        let echo = request(&format!("ECHO {}", "x".repeat(100_000)));
        client.send("MULTI\r\n".to_owned() + &echo.repeat(count)).unwrap();
        assert_eq!(client.read_many(count + 1).unwrap()[count].to_string(), "QUEUED");
    };
    queue(&mut hoarder, 38);
    queue(&mut modest, 15);
    assert_eq!(modest.call("EXEC").items().len(), 15);
    assert!(last_reply(&mut hoarder).contains("this one the most"));
}

#[test]
fn sending_does_not_excuse_a_client_from_reading() {
    let node = Node::run("[limits]\nstall_timeout = '1s'");
    let mut deaf = node.client();
    deaf.send("NEXTIDS t 1000000\r\n".repeat(100)).unwrap();
    until("it is closed", || deaf.send("PING\r\n").is_err());
}

#[test]
fn clients_that_stall_are_closed_and_idle_ones_are_not() {
    let node = Node::run(
        "[limits]\nauth_timeout = '2s'\nstall_timeout = '500ms'\n[users.default]\npassword = 'p'",
    );
    let [mut idle, mut stranger, mut unfinished, mut deaf] = [(); 4].map(|()| node.client());
    idle.expect("AUTH p => OK");
    unfinished.send("AUTH p\r\n*2\r\n$4\r\nECHO\r\n").unwrap();
    deaf.send(format!("AUTH p\r\n{}", "NEXTIDS t 1000000\r\n".repeat(100))).unwrap();
    assert_eq!(last_reply(&mut stranger), "-LIMIT this connection did not authenticate in time");
    assert_eq!(
        last_reply(&mut unfinished),
        "-LIMIT this connection did not finish its command in time"
    );
    until("only the idle one is left", || idle.info("connected_clients") == 1);
}

#[test]
#[ignore = "needs sh"]
fn clients_can_not_take_the_descriptors_that_a_store_needs() {
    let mut node = Node::new("[server]\nhttp = '127.0.0.1:0'\n[tags.strict]\norder = 'strict'");
    node.wrapper = ["sh", "-c", "ulimit -n 64 && exec \"$@\"", "sh"].map(Into::into).into();
    node.start();
    let mut first = node.client();
    first.expect("PING => PONG");
    let mut crowd: Vec<_> = (0..100).map(|_| node.client()).collect();
    assert_eq!(last_reply(&mut crowd[99]), "-LIMIT max number of clients reached");
    crowd.extend((0..100).map(|_| Client::connect(node.logged_address("http")).unwrap()));
    // Of 32 connections, RESP has 24 and HTTP 8.
    until("the others are closed", || first.info("rejected_connections") == 77 + 92);
    // A store's first strict draw opens a file.
    first.expect("INCR strict => 1\nNEXTID loose => 1");
    assert!(!node.log().contains("Too many open files"));
}

#[test]
#[ignore = "needs prlimit"]
fn running_out_of_descriptors_is_survived() {
    let mut node = Node::run("[tags.strict]\norder = 'strict'");
    let pid = format!("--pid={}", node.process().id());
    let allow =
        |files: u32| run(Command::new("prlimit").args([&pid, &format!("--nofile={files}:")]));
    let mut first = node.client();
    first.expect("PING => PONG");
    allow(0);
    let mut second = node.client();
    node.process().await_log("can't accept a connection");
    first.expect("INCR strict => -LOADING …");
    allow(1000);
    until("the store is back", || second.call("INCR strict").ids() == [1]);
}
