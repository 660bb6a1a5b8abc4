//! Health checks, metrics and Leaf's routes.

mod browsers;
mod ids;

use super::common::HTTP;
use super::*;

#[test]
fn leafs_routes_answer_as_leaf_does() {
    let mut node = Node::new(&format!(
        "{HTTP}[leaf]\nsnowflake_tag = 'm'\n[tags.m]\nkind = 'snowflake'\nlayout = 'twitter'\n[tags.'订单']"
    ));
    node.variables.push(("TZ".into(), "CST-8".into()));
    node.start();
    assert_eq!(node.get("/api/segment/get/%E8%AE%A2%E5%8D%95"), (200, "1".into()));
    assert_eq!(node.client().id("订单"), 2);
    let ids = ["a", "b"]
        .map(|key| node.get(&format!("/api/snowflake/get/{key}")).1.parse::<u64>().unwrap());
    assert!(ids[0] < ids[1] && ids[1] < node.client().id("m"));
    let (_, decoded) = node.get("/decodeSnowflakeId?snowflakeId=1541815603606036480");
    let expected = r#"{"sequenceId":"0","timestamp":"1656432460105(2022-06-29 00:07:40.105)","workerId":"378"}"#;
    assert_eq!(decoded, expected);
    for path in [
        "/api/segment/get/new",
        "/api/segment/get/m",
        "/api/segment/get/%FF",
        "/decodeSnowflakeId?snowflakeId=x",
    ] {
        assert_eq!(node.get(path).0, 500, "{path}");
    }
    assert_eq!(node.get("/nothing").0, 404);
    node.expect("DBSIZE => 2");
}

#[test]
fn only_the_health_routes_are_open_to_all() {
    let users = "[users.app]\npassword = 'a:b'\ntags = ['order']\n[users.eye]\npassword = 'e'\nrole = 'monitor'";
    let node = Node::run(&format!("{HTTP}[tags.order]\n[tags.private]\n{users}"));
    assert_eq!([node.get("/healthz").0, node.get("/readyz").0], [200, 200]);
    for path in ["/", "/status.js", "/status.json", "/metrics", "/api/segment/get/order"] {
        let statuses =
            [None, Some("app:wrong"), Some("app:a:b")].map(|user| node.get_as(user, path).0);
        assert_eq!(statuses, [401, 401, 200], "{path}");
    }
    assert_eq!(node.get_as(Some("app:a:b"), "/api/segment/get/private").0, 403);
    assert_eq!(node.get_as(Some("eye:e"), "/api/segment/get/order").0, 403);
    for path in ["/metrics", "/status.json"] {
        assert_eq!(
            ["app:a:b", "eye:e"].map(|user| node.get_as(Some(user), path).1.contains("private")),
            [false, true]
        );
    }
}

/// A store that accepts connections and says nothing holds the start up, as a million tags do.
#[cfg(feature = "postgres")]
#[test]
fn health_checks_are_answered_during_the_start() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://nextid@{}/ids", silent.local_addr().unwrap());
    let mut node = Node::new(&format!("{HTTP}[store]\nurl = '{url}'\ntimeout = '10m'"));
    node.spawn();
    node.process().await_log("http=");
    assert_eq!([node.get("/healthz").0, node.get("/readyz").0], [200, 503]);
    assert_eq!(node.get("/readyz").1, "starting: it is still reading its tags\n");
    assert!(!node.log().contains("serving"));
    node.stop();
}

#[test]
fn a_draining_node_is_not_ready_and_still_serves() {
    let mut node = Node::run(&format!("{HTTP}shutdown_delay = '1h'"));
    node.process().signal(Signal::TERM);
    until("it is not ready", || node.get("/readyz").0 == 503);
    assert_eq!(node.get("/readyz").1, "shutting down\n");
    assert_eq!((node.get("/healthz").0, node.client().id("t")), (200, 1));
    node.stop();
}

#[test]
fn metrics_count_every_tag_and_name_only_some() {
    let node = Node::run(&format!("{HTTP}metrics_tags = 3\n[tags.mine]"));
    let mut client = node.client();
    for n in 0..50 {
        assert_eq!(client.id(&format!("t{n}")), 1);
    }
    client.expect(
        r#"NEXTIDS <script>"\ 5000 => […]
        TAG CREATE full max 10 => OK
        NEXTIDS full 8 => […]
        NEXTIDS full 8 => -EXHAUSTED …"#,
    );
    let metrics = node.get("/metrics").1;
    for line in [
        "nextid_ids_issued_total 5058",
        "nextid_tags 53.0",
        "nextid_tags_omitted 50.0",
        "nextid_max_used_ratio 0.8",
        "nextid_connections 1.0",
        r#"nextid_errors_total{prefix="EXHAUSTED"} 1"#,
        r#"nextid_store_up{store="default"} 1.0"#,
        r#"nextid_tag_ids_issued_total{tag="<script>\"\\"} 5000"#,
        r#"nextid_tag_ids_issued_total{tag="mine"} 0"#,
        r#"nextid_tag_reserve_ids{tag="full"} 2.0"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in\n{metrics}");
    }
    assert_eq!(metrics.matches("nextid_tag_ids_issued_total{").count(), 3);
}

#[test]
fn the_manual_and_the_alerts_name_real_metrics() {
    let node = Node::run(&format!("{HTTP}[tags.m]\nkind = 'snowflake'"));
    node.expect("NEXTIDS t 1000 => […]\nNEXTIDS m 1000 => […]");
    let metrics = node.get("/metrics").1;
    let words = |text: &'static str| {
        text.split(|c: char| !c.is_ascii_lowercase() && c != '_')
            .filter(|word| word.starts_with("nextid_"))
    };
    let documented: Vec<_> = words(include_str!("../../docs/monitoring.md")).collect();
    for name in documented.iter().copied().chain(words(include_str!("../../conf/alerts.yml"))) {
        assert!(metrics.contains(&format!("\n{name}")), "{name} is not exported");
    }
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(
            documented.iter().any(|found| found.trim_end_matches("_total") == name),
            "{name} is not in the manual"
        );
    }
}

#[test]
fn idle_sockets_make_room_for_a_health_check() {
    rlimit::increase_nofile_limit(8000).unwrap();
    let node = Node::run(HTTP);
    let connect = || Client::connect(node.logged_address("http")).unwrap();
    let check = |client: &mut Client| {
        client.send("GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n").unwrap();
        assert!(std::io::BufRead::lines(&mut client.0).any(|line| line.unwrap() == "ok"));
    };
    let mut regular = connect();
    let mut idle = Vec::new();
    for _ in 0..4 {
        idle.extend((0..500).map(|_| connect()));
        check(&mut connect());
        check(&mut regular);
    }
    assert!(idle[0].is_closed());
}

#[test]
fn unread_reports_stay_within_the_total() {
    let node = Node::run(&format!("{HTTP}metrics_tags = 13000\n[limits]\ntotal_buffer = '20 MiB'"));
    node.client().pipeline((0..13000).map(|n| format!("NEXTID {n:0128}")));
    let size = node.get("/metrics").1.len();
    let mut deaf = Vec::new();
    let before = node.resident_mib();
    for _ in 0..(150 << 20) / size {
        let mut client = Client::connect(node.logged_address("http")).unwrap();
        client.send("GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        drop(std::io::BufRead::fill_buf(&mut client.0));
        deaf.push(client);
    }
    assert!(size > 8 << 20 && node.resident_mib() < before + 80.0, "{size}");
}
