//! `POST /v1/ids`.

use serde_json::{Value, json};

use super::*;

fn post_as(node: &Node, user: Option<&str>, query: &str, rest: &str) -> (u16, Value) {
    let (status, body) = node.http(user, &format!("POST /v1/ids?{query}"), rest);
    (status, serde_json::from_str(&body).unwrap())
}

fn post(node: &Node, query: &str) -> (u16, Value) {
    post_as(node, None, query, "\r\n")
}

fn code((status, body): (u16, Value)) -> String {
    format!("{status} {}", body["error"].as_str().unwrap())
}

fn strings(array: &Value) -> Vec<String> {
    serde_json::from_value(array.clone()).unwrap()
}

#[test]
fn ids_come_as_strings_from_every_kind_of_tag() {
    let node = Node::run(&format!("{HTTP}[keys.main]\nsecret = '{KEY}'"));
    node.expect(
        r#"TAG CREATE order start 123456789 token aes token_key main => OK
        TAG CREATE seq: kind family => OK
        TAG CREATE text format "\{seq} digits 2 => OK
        TAG CREATE shop: kind family format {member}-{seq} digits 2 => OK
        TAG CREATE m kind snowflake => OK"#,
    );
    for (query, expected) in [
        ("tag=new", json!({"tag": "new", "ids": ["1"]})),
        ("count=2&tag=new&tokens=false", json!({"tag": "new", "ids": ["2", "3"]})),
        ("tag=%E8%AE%A2%22%5C", json!({"tag": "订\"\\", "ids": ["1"]})),
        ("tag=seq:7&count=2", json!({"tag": "seq:7", "ids": ["1", "2"]})),
        ("tag=shop:042&count=2", json!({"tag": "shop:042", "ids": ["042-01", "042-02"]})),
        ("tag=text", json!({"tag": "text", "ids": ["\"\\01"]})),
        (
            "tag=order&tokens=True",
            json!({"tag": "order", "ids": ["123456789"], "tokens": ["7334GRzU3qBauwzi0MAbdF"]}),
        ),
    ] {
        assert_eq!(post(&node, query), (200, expected));
    }
    node.expect("NEXTID new => 4\nINCR seq:7 => 3");
    let before = node.client().id("m");
    assert!(strings(&post(&node, "tag=m").1["ids"])[0].parse::<u64>().unwrap() > before);
    assert_eq!(post_as(&node, None, "tag=new", "Content-Length: 2\r\n\r\n{}").1["ids"][0], "5");
}

#[test]
fn a_long_reply_is_whole_and_takes_little_memory() {
    let node = Node::run(&format!("{HTTP}[keys.main]\nsecret = '{KEY}'"));
    node.expect("TAG CREATE t token aes token_key main => OK");
    let reply = post(&node, "tag=t&count=100000&tokens=true").1;
    let (ids, tokens) = (strings(&reply["ids"]), strings(&reply["tokens"]));
    assert!(ids.into_iter().eq((1..=100_000).map(|id| id.to_string())));
    assert_eq!(tokens.len(), 100_000);
    node.expect(&format!("IDDECODE t {} => 100000", tokens[99_999]));

    // Each of these replies has 35 MB.
    let before = node.resident_mib();
    let mut deaf = Vec::new();
    for _ in 0..20 {
        let mut client = Client::connect(node.logged_address("http")).unwrap();
        client.send("POST /v1/ids?tag=t&count=1000000&tokens=true HTTP/1.0\r\n\r\n").unwrap();
        assert!(std::io::BufRead::fill_buf(&mut client.0).unwrap().starts_with(b"HTTP/1.0 200"));
        deaf.push(client);
    }
    assert!(node.resident_mib() < before + 30.0);
}

#[test]
fn a_refusal_has_a_fitting_status_and_consumes_nothing() {
    let node =
        Node::run(&format!("{HTTP}auto_create = []\n[limits]\nbatch = 50\n[tags.t]\nmax = 10"));
    node.expect("TAG CREATE seq: kind family => OK");
    for (query, expected) in [
        ("", "400 ERR"),
        ("tag=t&cout=2", "400 ERR"),
        ("tag=t&tag=u", "400 ERR"),
        ("tag=t&count=0", "400 ERR"),
        ("tag=t&count=-1", "400 ERR"),
        ("tag=t&count=1e3", "400 ERR"),
        ("tag=t&tokens=maybe", "400 ERR"),
        ("tag=%FF", "400 ERR"),
        ("tag=", "400 LIMIT"),
        ("tag=a%0Ab", "400 LIMIT"),
        ("tag=t&count=51", "400 LIMIT"),
        ("tag=t&tokens=true", "400 WRONGKIND"),
        ("tag=seq:", "400 WRONGKIND"),
        ("tag=other", "404 NOTAG"),
        ("tag=t&count=11", "409 EXHAUSTED"),
    ] {
        assert_eq!(code(post(&node, query)), expected, "{query}");
    }
    assert_eq!(code(post_as(&node, None, "tag=t", "Content-Length: 7\r\n\r\ncount=5")), "400 ERR");
    assert_eq!(node.get("/v1/ids?tag=t").0, 405);
    assert!(post(&node, "tag=t&cout=2").1["message"].as_str().unwrap().contains("'cout'"));
    assert!(node.get("/metrics").1.contains("nextid_errors_total{prefix=\"NOTAG\"} 1"));
    node.expect("NEXTID t => 1");
}

#[cfg(feature = "postgres")]
#[test]
fn a_store_that_is_down_gives_503() {
    let url = format!("postgres://nextid@127.0.0.1:{}/ids", support::process::free_port());
    let node = Node::run(&format!("{HTTP}[store]\nurl = '{url}'"));
    assert_eq!(code(post(&node, "tag=t")), "503 LOADING");
}

#[test]
fn users_apply_and_web_pages_are_turned_away() {
    let users = "[users.app]\npassword = 'a'\ntags = ['order']\n[users.eye]\npassword = 'e'\nrole = 'monitor'";
    let node = Node::run(&format!("{HTTP}{users}"));
    let own_page = format!("Origin: http://{0}\r\nHost: {0}\r\n\r\n", node.logged_address("http"));
    for (user, query, rest, expected) in [
        (None, "tag=order", "\r\n", "401 NOAUTH"),
        (Some("app:wrong"), "tag=order", "\r\n", "401 WRONGPASS"),
        (Some("eye:e"), "tag=order", "\r\n", "403 NOPERM"),
        (Some("app:a"), "tag=other", "\r\n", "403 NOPERM"),
        (Some("app:a"), "tag=order", "Origin: https://example.com\r\n\r\n", "403 DENIED"),
        (Some("app:a"), "tag=order", "Origin: null\r\n\r\n", "403 DENIED"),
        (Some("app:a"), "tag=order", &own_page, "403 DENIED"),
    ] {
        assert_eq!(code(post_as(&node, user, query, rest)), expected, "{user:?} {query} {rest}");
    }
    assert_eq!(post_as(&node, Some("app:a"), "tag=order", "\r\n").1["ids"], json!(["1"]));
}
