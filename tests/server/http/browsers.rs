//! What a web page can have a browser ask of a node. tests/page/other_site.cjs does it with a real one.

use super::*;

const CHROME: &str = "User-Agent: Mozilla/5.0 (X11; Linux x86_64) Chrome/131.0.0.0 Safari/537.36\r\n\
    Accept-Language: en\r\n";
const HUTOOL: &str = "User-Agent: Mozilla/5.0 (Windows NT 10.0) Chrome/75.0 Safari/537.36 Hutool\r\n\
    Accept-Language: zh-CN\r\n";

fn status(node: &Node, user: Option<&str>, path: &str, headers: &str) -> u16 {
    node.http(user, &format!("GET {path}"), &format!("{headers}\r\n")).0
}

#[test]
fn with_no_users_only_known_names_are_answered() {
    let node = Node::run(&format!("{HTTP}http_hosts = ['IDs.example.com:80']\n[tags.t]"));
    let known =
        ["127.0.0.1:1", "[::1]", "10.0.0.1", "LocalHost:1", "a.localhost", "ids.example.com.:1"];
    let unknown =
        ["evil.test", "localhost.evil.test", "127.0.0.1.evil.test", "a@localhost", "é", ""];
    for path in ["/", "/status.json", "/metrics", "/api/segment/get/t"] {
        for (hosts, expected) in [(known, 200), (unknown, 403)] {
            for host in hosts {
                let header = format!("Host: {host}\r\n");
                assert_eq!(status(&node, None, path, &header), expected, "{host}{path}");
                assert_eq!(status(&node, Some("default:any"), path, &header), expected);
                assert_eq!(status(&node, None, "/readyz", &header), 200);
            }
        }
    }
    let (status, refusal) = node.http(None, "POST /v1/ids?tag=t", "Host: evil.test\r\n\r\n");
    assert!(status == 403 && refusal.contains("server.http_hosts"), "{refusal}");
    for mistake in ["http://ids.example.com", "*.example.com", ""] {
        let check = Node::new(&format!("{HTTP}http_hosts = ['{mistake}']")).tool(&["check"]);
        assert!(check.unwrap_err().contains("expected a name such as"), "{mistake}");
    }
}

#[test]
fn with_users_a_program_or_a_password_may_use_any_name() {
    let users = "[users.default]\nnopass = true\n[users.app]\npassword = 'a'";
    for (listed, for_programs) in [("", 200), ("'ids'", 403)] {
        let node = Node::run(&format!("{HTTP}http_hosts = [{listed}]\n{users}"));
        let ask = |user, agent| status(&node, user, "/metrics", &format!("Host: other\r\n{agent}"));
        assert_eq!([ask(None, ""), ask(None, HUTOOL)], [for_programs; 2]);
        assert_eq!([ask(None, CHROME), ask(Some("app:a"), CHROME)], [403, 200]);
    }
}

#[test]
fn leafs_routes_draw_for_programs_and_for_no_other_site() {
    let tags = "[leaf]\nsnowflake_tag = 'm'\n[tags.m]\nkind = 'snowflake'\n[tags.t]";
    let node = Node::run(&format!("{HTTP}{tags}\n[users.app]\npassword = 'a'"));
    for (headers, expected) in [
        (String::new(), 200),
        (HUTOOL.into(), 200),
        ("User-Agent: node\r\nAccept-Language: *\r\nSec-Fetch-Mode: cors\r\n".into(), 200),
        (format!("{CHROME}Sec-Fetch-Site: none\r\n"), 200),
        (format!("{CHROME}Sec-Fetch-Site: same-site\r\n"), 403),
        ("Sec-Fetch-Site: cross-site\r\n".into(), 403),
        ("Origin: http://evil.test\r\n".into(), 403),
        (CHROME.into(), 403),
    ] {
        for path in ["/api/segment/get/t", "/api/snowflake/get/t"] {
            assert_eq!(status(&node, Some("app:a"), path, &headers), expected, "{headers}");
        }
    }
    node.expect("AUTH app a => OK\nNEXTID t => 5");
}
