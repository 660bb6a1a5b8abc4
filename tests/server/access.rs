//! Passwords, roles and protected mode.

use super::common::HTTP;
use super::*;

const USERS: &str = "
    [users.root]
    password = 'root-s3cret'
    role = 'admin'
    [users.app]
    password = 'app-s3cret'
    tags = ['order*']
    [users.eye]
    password = 'eye-s3cret'
    role = 'monitor'
    [tags.private]";

#[test]
fn the_variable_alone_sets_a_password() {
    let mut node = Node::new("[log]\nlevel = 'debug'");
    node.variables.push(("NEXTID_PASSWORD".into(), "s3cret".into()));
    node.start();
    node.expect(
        "NEXTID t => -NOAUTH Authentication required.
        PING => -NOAUTH …
        HELLO 3 => -NOAUTH …
        AUTH wrong => -WRONGPASS …
        HELLO 3 AUTH default wrong => -WRONGPASS …
        AUTH s3cret => OK
        TAG CREATE t => OK
        AUTH wrong => -WRONGPASS …
        NEXTID t => 1
        RESET => RESET
        NEXTID t => -NOAUTH …
        HELLO 3 AUTH default s3cret SETNAME me => […]
        NEXTID t => 2",
    );
    let mut client = node.client();
    client.send("AUTH wrong\r\nAUTH s3cret\r\nCONFIG GET *\r\nINFO\r\nCLIENT LIST\r\n").unwrap();
    let replies = Reply::List(client.read_many(5).unwrap()).to_string();
    assert!(replies.starts_with("[-WRONGPASS"));
    assert!(!(replies + &node.log() + &node.tool(&["check"]).unwrap()).contains("s3cret"));
}

#[test]
fn roles_and_patterns_bound_what_a_user_does_and_sees() {
    let node = Node::run(USERS);
    node.expect(
        r#"
        AUTH anything => -WRONGPASS …
        AUTH root root-s3cret => OK
        NEXTID private => 1
        AUTH app app-s3cret => OK
        NEXTID private => -NOPERM …
        NEXTID unknown => -NOPERM …
        NEXTID order => 1
        SETNX order2 5 => 1
        SET order3 5 NX => OK
        SETNX other 5 => -NOPERM …
        SET order 100 => -NOPERM …
        TAG CREATE order4 => -NOPERM …
        TAG ALTER order step 5 => -NOPERM …
        TAG ADVANCE order 5 => -NOPERM …
        TAG DROP order => -NOPERM …
        GET private => -NOPERM …
        TAG INFO private => -NOPERM …
        IDINFO private 1 => -NOPERM …
        EXISTS private order => 1
        TYPE private => none
        KEYS * => ["order", "order2", "order3"]
        SCAN 0 => ["0", ["order", "order2", "order3"]]
        DBSIZE => 3
        INFO keyspace => "…keys=3,…"
        AUTH eye eye-s3cret => OK
        GET order => "1"
        TAG LIST p* => ["private"]
        NEXTID order => -NOPERM …
        INCR order => -NOPERM …
        SETNX new 1 => -NOPERM …
        MULTI => OK
        NEXTIDS order 1 => -NOPERM …
        EXEC => -EXECABORT …
        "#,
    );
}

#[test]
fn a_reload_applies_to_open_connections() {
    let mut node = Node::run("");
    let (mut anonymous, mut app) = (node.client(), node.client());
    anonymous.expect("NEXTID order => 1");
    node.reload(USERS);
    anonymous.expect("NEXTID order => -NOAUTH …");
    app.expect("AUTH app app-s3cret => OK\nNEXTID order => 2");
    node.reload(&USERS.replace("app-s3cret", "rotated"));
    app.expect("NEXTID order => 3");
    node.expect("AUTH app app-s3cret => -WRONGPASS …\nAUTH app rotated => OK");
    node.reload(&USERS.replace("order*", "other*"));
    app.expect("NEXTID order => -NOPERM …");
    node.reload(&USERS.replace("users.app", "users.another"));
    app.expect("NEXTID other => -NOAUTH …");
    node.reload("[users.app]\nnopass = true");
    app.expect("AUTH app anything => OK");
    node.reload(USERS);
    app.expect("NEXTID order => -NOAUTH …");
}

/// The peer's address is on the loopback device of a network namespace that the test makes.
#[test]
#[ignore = "needs root, iproute2, curl and redis-cli"]
fn protected_mode_turns_away_other_machines() {
    use std::process::Command;
    let config = "[server]\nlisten = ['[::]:6390']\nhttp = '0.0.0.0:9390'\n[store]\ncreate = true";
    let mut node = Node::new(config);
    let setup = "ip link set lo up && ip addr add 192.0.2.1/32 dev lo && exec \"$@\"";
    node.wrapper = ["unshare", "--net", "sh", "-c", setup, "sh"].map(Into::into).into();
    node.start();
    let inside = format!("--net=/proc/{}/ns/net", node.process().id());
    let run = |command: &str| {
        support::process::run(Command::new("nsenter").arg(&inside).args(command.split(' ')))
    };
    assert_eq!(run("redis-cli -h 127.0.0.1 -p 6390 NEXTID t"), "1\n");
    assert!(run("redis-cli -h 192.0.2.1 -p 6390 NEXTID t").starts_with("DENIED"));
    assert!(run("curl -s --noproxy * 192.0.2.1:9390/metrics").starts_with("DENIED"));
    assert_eq!(run("curl -s --noproxy * 192.0.2.1:9390/healthz"), "ok\n");
    node.reload(&format!("{config}\n[users.default]\nnopass = true"));
    assert_eq!(run("redis-cli -h 192.0.2.1 -p 6390 NEXTID t"), "2\n");
}

#[test]
fn failed_logins_are_counted_and_logged_without_their_secrets() {
    let node = Node::run("[server]\nhttp = '127.0.0.1:0'\n[users.app]\npassword = 'right'");
    node.expect("AUTH app guess1 => -WRONGPASS …\nHELLO 3 AUTH guess2 app => -WRONGPASS …");
    assert_eq!(node.get_as(Some("app:guess3"), "/metrics").0, 401);
    let mut client = node.client();
    client.expect("AUTH app right => OK");
    assert_eq!(client.info("acl_access_denied_auth"), 3);
    assert!(node.get_as(Some("app:right"), "/metrics").1.contains("nextid_auth_failures_total 3"));
    let log = node.log();
    let failures: Vec<_> = log.lines().filter(|line| line.contains("a login failed")).collect();
    assert!(
        failures.len() == 3 && failures.iter().all(|line| line.contains("127.0.0.1:")),
        "{log}"
    );
    assert!(failures[0].contains("app") && !log.contains("guess"), "{log}");
}

/// Linux has all of 127.0.0.0/8 on its loopback device.
#[cfg(target_os = "linux")]
#[test]
fn an_address_that_keeps_failing_waits_for_every_login_and_no_other_does() {
    use socket2::{Domain, Socket, Type};
    let node = Node::run(&format!("{HTTP}{USERS}"));
    let from = |last: u8, to: SocketAddr| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, last], 0)).into()).unwrap();
        socket.connect(&to.into()).unwrap();
        Client::over(std::net::TcpStream::from(socket))
    };
    let status = |client: &mut Client| {
        let login = "Authorization: Basic YXBwOmFwcC1zM2NyZXQ=";
        client.send(format!("GET /none HTTP/1.1\r\n{login}\r\n\r\n")).unwrap();
        let lines = std::io::BufRead::lines(&mut client.0).map(Result::unwrap);
        lines.skip_while(|line| !line.is_empty()).nth(1).unwrap()
    };
    let (mut open, mut open_http) = (from(2, node.address), from(2, node.logged_address("http")));
    open.expect("AUTH app app-s3cret => OK");
    assert_eq!(status(&mut open_http), "not found");
    for _ in 0..8 {
        from(2, node.address).expect("AUTH app guess => -WRONGPASS …");
    }

    // The command behind a login tells no sooner.
    let mut client = from(2, node.address);
    let started = Instant::now();
    client.send("HELLO 3 AUTH app app-s3cret\r\nNEXTID order\r\n").unwrap();
    client.read().unwrap();
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_eq!(client.read().unwrap(), Reply::Integer(1));
    let started = Instant::now();
    assert_eq!(status(&mut from(2, node.logged_address("http"))), "not found");
    assert!(started.elapsed() >= Duration::from_secs(1));

    // A guesser who waits for no answer fills the line, and is then refused unheard.
    let flood = || {
        for _ in 0..60 {
            from(2, node.address).send("AUTH app guess\r\n").unwrap();
        }
    };
    until("a right password is refused", || {
        flood();
        from(2, node.address).call("AUTH app app-s3cret").to_string().starts_with("-LIMIT too many")
    });
    until("that is so over HTTP", || {
        flood();
        status(&mut from(2, node.logged_address("http"))).starts_with("LIMIT too many")
    });
    open.expect("NEXTID order => 2");
    assert_eq!(status(&mut open_http), "not found");
    from(3, node.address).expect("AUTH app app-s3cret => OK\nNEXTID order => 3");
}
