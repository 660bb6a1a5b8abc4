//! `TAG INFO`, the metrics and the status page's data, held to each other and to the store.

use serde_json::{Value, json};

use super::common::{HTTP, config};
use super::support::databases::{Database, PASSWORD, Postgres};
use super::*;

const EXAMPLE: &str = "TAG CREATE small max 1000 => OK\nNEXTIDS small 900 => [1, …]";

const USERS: &str = "[users.default]\nnopass = true\nrole = 'admin'\n\
                     [users.eye]\npassword = 'e'\nrole = 'monitor'\ntags = ['mine*']\n";
const EYE: Option<&str> = Some("eye:e");

pub fn status(node: &Node, user: Option<&str>, query: &str) -> Value {
    serde_json::from_str(&node.get_as(user, &format!("/status.json{query}")).1).unwrap()
}

pub fn metric(node: &Node, user: Option<&str>, series: &str) -> Option<f64> {
    let text = node.get_as(user, "/metrics").1;
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

/// One key of each item of a list.
pub fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

/// All three views show the tag `small` so, and with no `next_id`, as exhausted. The metrics and the
/// rows come first, since the detail and `TAG INFO` read the store anew.
#[track_caller]
fn assert_small(node: &Node, percent: u32, next_id: Option<u64>) {
    let (used, exhausted) = (f64::from(percent) / 100.0, f64::from(next_id.is_none()));
    for (series, value) in [
        ("nextid_max_used_ratio", used),
        ("nextid_tag_used_ratio{tag=\"small\"}", used),
        ("nextid_tags_exhausted", exhausted),
        ("nextid_tags_failing", exhausted),
    ] {
        assert_eq!(metric(node, None, series), Some(value), "{series}");
    }
    let (page, detail) = (status(node, None, ""), status(node, None, "?tag=small"));
    let info = node.client().map("TAG INFO small");
    let (alarm, words) = match next_id {
        Some(_) => {
            ("near_end", format!("the tag nears its end: it has used {percent}% of its IDs."))
        }
        None => ("exhausted", "it is exhausted: ".into()),
    };
    for row in [&page["tags"][0], &detail["detail"]] {
        assert_eq!(
            json!([row["used"], row["next_id"], row["alarm"], row["warning"]]),
            json!([used, next_id.map(|id| id.to_string()), alarm, info["warning"]])
        );
    }
    assert!(info["warning"].starts_with(&words), "{info:?}");
    assert_eq!(info["used_percent"], percent.to_string());
    assert_eq!(info["next_id"], next_id.map_or("nil".into(), |id| id.to_string()));
    assert_eq!(detail["detail"]["mark"], info["mark"]);
    assert_eq!(each(&page["alarms"], "command"), json!(["TAG ALTER \"small\" max <id>"]));
}

#[test]
fn the_figures_agree_with_the_store_after_a_stop_and_after_a_kill() {
    let mut node = Node::run(HTTP);
    node.expect(EXAMPLE);
    assert_small(&node, 90, Some(901));
    node.restart();
    assert_small(&node, 90, Some(901));
    // Looking has reserved nothing, so a kill loses nothing.
    node.start();
    assert_small(&node, 90, Some(901));
    node.expect("NEXTIDS small 50 => [901, …]");
    assert_small(&node, 95, Some(951));
    node.start();
    assert_small(&node, 100, None);
    // GET waits for the refill that the refused draw has left. Until then the mark can be ahead of the reserve.
    node.expect(
        "NEXTID small => -EXHAUSTED …
        TAG ALTER small max 10000 => OK
        GET small => \"1000\"
        TAG INFO small => […\"next_id\", 1001, …\"used_percent\", 10, …\"warning\", nil]",
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_second_node_agrees_with_postgres_and_hides_its_errors_from_all_but_admins() {
    let mut database = Postgres::new();
    let settings = config(&database.url(), &format!("{HTTP}{USERS}"));
    let mark = || database.sql("SELECT mark FROM nextid_marks WHERE tag = 'small'");
    Node::new(&settings).tool(&["init"]).unwrap();
    let mut first = Node::run(&settings);
    first.expect(EXAMPLE);
    assert_small(&first, 90, Some(901));
    // The first node holds the last hundred.
    let second = Node::run(&settings);
    assert_small(&second, 100, None);
    assert_eq!(mark(), "1001");
    first.restart();
    assert_small(&first, 90, Some(901));
    until("the mark is read again", || metric(&second, None, "nextid_max_used_ratio") == Some(0.9));
    assert_small(&second, 90, Some(901));
    assert_eq!(mark(), "901");

    first.expect("TAG CREATE mine order strict => OK");
    second.expect("NEXTID mine => 1");
    database.stop();
    until("the outage is noticed", || status(&second, None, "")["stores"][0]["fault"].is_string());
    assert_eq!(metric(&second, None, "nextid_max_used_ratio"), Some(0.9));
    let (admins, others) = (status(&second, None, ""), status(&second, EYE, "?tag=mine"));
    assert_eq!(each(&admins["alarms"], "kind"), json!(["store_down", "failing", "failing"]));
    assert_eq!(each(&others["alarms"], "kind"), json!(["store_down", "failing"]));
    let store = &admins["stores"][0];
    let others = others.to_string();
    assert_eq!(json!([store["backend"], store["format"]]), json!(["postgres", 3]));
    for key in ["location", "primary"] {
        assert!(!others.contains(store[key].as_str().unwrap()), "{others}");
    }
    assert!(others.contains("an admin can see why") && !others.contains("127.0.0.1"), "{others}");
    assert!(!admins.to_string().contains("an admin can") && !admins.to_string().contains(PASSWORD));
}

#[test]
fn no_total_falls_when_a_tag_is_dropped() {
    let node = Node::run(&format!("{HTTP}{USERS}"));
    node.expect("NEXTIDS mine 5000 => […]\nNEXTIDS theirs 70000 => […]");
    let totals = |name| [EYE, None].map(|user| metric(&node, user, name).unwrap());
    let waits = totals("nextid_waits_total");
    node.expect("TAG DROP mine => OK\nTAG DROP theirs => OK");
    assert_eq!(totals("nextid_ids_issued_total"), [5000.0, 75_000.0]);
    assert!(totals("nextid_waits_total") == waits && waits[0] > 0.0);
    node.expect("TAG CREATE mine => OK\nNEXTIDS mine 1 => […]");
    assert_eq!(totals("nextid_ids_issued_total"), [5001.0, 75_001.0]);
}

#[test]
fn the_status_has_the_most_pressing_first_and_its_filter_hides_no_alarm() {
    let node = Node::run(&format!("{HTTP}{USERS}"));
    node.expect(&format!(
        r#"NEXTIDS mine:Slow 2000 => […]
        NEXTIDS mine:fast 3000 => […]
        TAG CREATE mine"\ max 10 => OK
        NEXTIDS mine"\ 8 => […]
        TAG CREATE top start {MAX_ID} max {MAX_ID} => OK
        NEXTID top => "{MAX_ID}""#
    ));
    let all = status(&node, None, "");
    assert_eq!(each(&all["tags"], "name"), json!(["top", "mine\"\\", "mine:fast", "mine:Slow"]));
    assert_eq!(
        each(&all["tags"], "forecast"),
        json!(["none", "too_early", "too_early", "too_early"])
    );
    assert_eq!(all["alarm_counts"], json!({"critical": 1, "warning": 1}));
    assert_eq!(each(&all["alarms"], "command"), json!([null, r#"TAG ALTER "mine\"\\" max <id>"#]));
    assert!(!all["tags"][0]["warning"].as_str().unwrap().contains("raise"));

    let filtered = status(&node, None, "?filter=sLOW&tag=mine:fast");
    assert_eq!(each(&filtered["tags"], "name"), json!(["mine:Slow"]));
    assert_eq!(
        json!([filtered["tag_count"], filtered["matching"], filtered["warned"]]),
        json!([4, 1, 0])
    );
    assert_eq!(
        (&filtered["alarms"], &filtered["detail"]["next_id"]),
        (&all["alarms"], &json!("3001"))
    );
    assert_eq!(filtered["detail"]["settings"][0], json!(["kind", "segment"]));

    for name in ["top", "mine:unknown", "%00", ""] {
        let own = status(&node, EYE, &format!("?tag={name}"));
        assert_eq!(json!([own["tag_count"], own["detail"]]), json!([3, null]));
        assert_eq!(each(&own["alarms"], "kind"), json!(["near_end"]));
        assert!(own["stores"][0]["location"].is_null());
    }
}

#[test]
fn an_exhausted_member_is_named_with_the_end_of_its_period_also_after_a_restart() {
    let only_family = "[users.top]\npassword = 't'\ntags = ['shop:']";
    let only_member = "[users.seven]\npassword = 's'\ntags = ['shop:7']";
    let mut node = Node::run(&format!("{HTTP}{USERS}{only_family}\n{only_member}"));
    // A period in the future can't end during the test.
    node.expect(
        "TAG CREATE shop: kind family period day digits 2 timezone Asia/Tokyo start 2800122601 => OK
        INCRBY shop:7 99 => 2800122699
        INCRBY shop:8 5 => 2800122605
        INCR shop:7 => -EXHAUSTED …",
    );
    let end = "is exhausted: this period has no ID left, and ends at 2800-12-26T15:00:00.000Z";
    for _ in 0..2 {
        for (user, tag, subject) in [
            (None, "shop:7", "the member 'shop:7'"),
            (Some("seven:s"), "shop:7", "the member 'shop:7'"),
            (Some("top:t"), "shop:", "a member"),
        ] {
            let alarms = status(&node, user, "")["alarms"].take();
            assert_eq!(
                ["severity", "tag", "text"].map(|key| each(&alarms, key)),
                [json!(["critical"]), json!([tag]), json!([format!("{subject} {end}")])]
            );
        }
        assert_eq!(status(&node, EYE, "")["alarms"], json!([]));
        assert!(!status(&node, Some("top:t"), "?tag=shop:").to_string().contains("shop:7"));
        assert!(node.client().map("TAG INFO shop:")["warning"].contains("'shop:7' is exhausted"));
        assert_eq!(node.client().map("TAG INFO shop:8")["warning"], "nil");
        assert_eq!(metric(&node, None, "nextid_tags_exhausted"), Some(1.0));
        node.start();
    }
}

#[test]
fn a_user_who_sees_one_member_learns_nothing_of_its_familys_volume() {
    let node = Node::run(&format!("{HTTP}{USERS}[limits]\nmembers = 4"));
    node.expect(
        "TAG CREATE m kind family => OK
        INCRBY mine 5 => 5
        INCRBY more 70000 => 70000
        INCR most => 1",
    );
    let mut eye = node.client();
    eye.expect("AUTH eye e => OK");
    let info = eye.map("TAG INFO mine");
    let page = status(&node, EYE, "?tag=mine");
    for key in ["issued", "waits", "rate"] {
        assert_eq!((&*info[key], &page["detail"][key]), ("nil", &Value::Null), "{key}");
    }
    assert_eq!((&*info["next_id"], &page["alarms"]), ("6", &json!([])));
    assert_eq!(metric(&node, EYE, "nextid_ids_issued_total"), Some(0.0));
    assert!(!node.get_as(EYE, "/metrics").1.contains("nextid_store_members"));
    assert_eq!(node.client().map("TAG INFO mine")["issued"], "70006");
    assert_eq!(each(&status(&node, None, "")["alarms"], "kind"), json!(["member_limit"]));
}

#[test]
fn of_tags_that_near_their_end_the_one_that_will_end_first_comes_first() {
    let mut node = Node::run(HTTP);
    node.expect(
        "TAG CREATE idle max 1000 => OK
        INCRBY idle 800 => 800
        TAG CREATE busy max 720000000 => OK
        SET busy 547000000 => OK",
    );
    node.restart();
    node.expect("INCRBY busy 60000 => 547060000");
    let page = status(&node, None, "");
    assert_eq!(each(&page["alarms"], "tag"), json!(["busy", "idle"]));
    assert_eq!(each(&page["tags"], "name"), json!(["busy", "idle"]));
}

#[cfg(feature = "postgres")]
#[test]
fn tags_that_were_never_read_are_not_listed_as_none() {
    let url = format!("postgres://nextid@127.0.0.1:{}/ids", support::process::free_port());
    let node = Node::run(&config(&url, HTTP));
    for command in ["KEYS *", "SCAN 0", "TAG LIST", "DBSIZE", "HGETALL h"] {
        node.expect(&format!("{command} => -LOADING …the store 'default' is not answering…"));
    }
    let info = node.client().call("INFO keyspace").to_string();
    assert!(info.contains("Keyspace") && !info.contains("db0"), "{info}");
    let metrics = node.get("/metrics").1;
    assert!(!metrics.contains("nextid_store_members"));
    assert!(!metrics.contains("\nnextid_tags "));
    let page = status(&node, None, "");
    assert_eq!(
        json!([page["tags_are_known"], page["first_steps"]["commands"]]),
        json!([false, []])
    );
}
