//! The log's lines on who changed what, on failures and recoveries, and on what it has dropped.

use serde_json::{Value, json};

use super::common::{HTTP, config};
use super::support::databases::{Database, Postgres};
use super::*;

const JSON: &str = "[log]\nformat = 'json'\n";

/// The lines whose message starts so.
fn lines(node: &Node, message: &str) -> Vec<Value> {
    let log = node.log();
    // The last line may be half written.
    let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let lines = whole.map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["message"].as_str().unwrap().starts_with(message)).collect()
}

/// These fields of each change, with `-` for one that it lacks.
fn changes(node: &Node, fields: &[&str]) -> Vec<String> {
    let words = |line: Value| {
        let words: Vec<_> = fields.iter().map(|name| line[name].as_str().unwrap_or("-")).collect();
        words.join(" | ")
    };
    lines(node, "a tag was changed").into_iter().map(words).collect()
}

#[test]
fn each_change_is_logged_with_its_old_and_new_values() {
    let keys =
        format!("[keys.a]\nsecret = '{KEY}'\n[keys.b]\nsecret = '{}'", KEY.replace('0', "f"));
    let node = Node::run(&format!("{JSON}{keys}"));
    node.expect(
        "TAG CREATE t start 100 max 5000 => OK
        TAG CREATE t start 100 max 5000 => OK
        TAG ALTER t max 9000 step 10 => OK
        TAG ALTER t max 5 => -ERR …
        TAG ADVANCE t 200 => OK
        SET t 200 => OK
        TAG DROP t => OK
        TAG CREATE t start 7 => OK
        TAG DROP t => OK
        TAG PURGE t => OK
        SETNX t 5 => 1
        TAG IMPORT t 50 => […]
        TAG CREATE k token aes token_key a => OK
        TAG ROTATE k b => OK
        TAG CREATE f: kind family => OK
        TAG ALTER f: order strict => OK
        SETNX f:1 0 => 1
        INCRBY f:1 5 => 5
        SET f:1 70 => OK
        TAG ADVANCE f:1 9 => OK
        NEXTID first-use => 1",
    );
    assert_eq!(
        changes(&node, &["tag", "change", "old", "new", "next_id"]),
        [
            "t | create | - | start 100 max 5000 floor 100 | 100",
            "t | alter | max 5000 step 1000 | max 9000 step 10 | 100",
            "t | advance | floor 100 | floor 201 | 201",
            "t | drop | start 100 max 9000 step 10 floor 201 | - | -",
            "t | create | start 100 max 9000 step 10 floor 201 | start 7 floor 201 | 201",
            "t | drop | start 7 floor 201 | - | -",
            "t | purge | start 7 floor 201 | - | -",
            "t | create | - | floor 6 | 6",
            "t | advance | floor 6 | floor 51 | 51",
            "k | create | - | token aes token_key a floor 1 | 1",
            "k | rotate | token_key a | token_key b | 1",
            "k | rotate | - | from 1 | 1",
            "f: | create | - | kind family floor 1 | -",
            "f:1 | advance | floor 6 | floor 71 | 71",
            "first-use | create | - | floor 1 | 1",
        ]
    );
    assert!(!node.log().contains(KEY));
}

#[test]
fn a_change_names_its_user_and_address_however_it_came() {
    let users = "[users.ops]\npassword = 'p'\nrole = 'admin'\n[users.app]\npassword = 'q'\n";
    let mut node = Node::run(&format!("{HTTP}{JSON}{users}[tags.file]"));
    let mut client = node.client();
    client.expect(
        "AUTH ops p => OK
        TAG CREATE f: kind family => OK
        MULTI => OK
        SET f:1 5 => QUEUED
        EXEC => [OK]
        AUTH app q => OK
        NEXTID resp => 1",
    );
    assert_eq!(node.http(Some("app:q"), "POST /v1/ids?tag=http", "\r\n").0, 200);
    node.reload(&format!("{HTTP}{JSON}{users}[tags.file]\nstep = 5"));
    until("the reload is written", || lines(&node, "a tag was changed").len() == 6);
    let mut logged = changes(&node, &["tag", "user", "address"]);
    let info = client.call("CLIENT INFO").to_string();
    let address = info.split_whitespace().find_map(|it| it.strip_prefix("addr=")).unwrap();
    let http = logged.remove(4);
    assert!(http.starts_with("http | app | 127.0.0.1:") && !http.ends_with(address), "{http}");
    let file = "file | the config file | -".to_owned();
    let [family, member, resp] =
        ["f: | ops", "f:1 | ops", "resp | app"].map(|it| format!("{it} | {address}"));
    assert_eq!(logged, [file.clone(), family, member, resp, file]);
}

#[test]
fn a_description_can_forge_neither_a_line_nor_a_setting() {
    let node = Node::run("");
    node.expect("TAG CREATE t => OK");
    let mut client = node.client();
    client.send(b"TAG ALTER t description \"x' max 5 \\\" user=\\\"root\"\r\n").unwrap();
    assert_eq!(client.read().unwrap().to_string(), "OK");
    let expected = r#"old="description ''" new="description 'x\\' max 5 \" user=\"root'""#;
    assert!(node.log().contains(expected), "{}", node.log());
}

#[test]
fn no_change_or_failure_is_dropped_and_other_messages_are_counted() {
    let mut node = Node::run(&format!("{JSON}[users.default]\npassword = 'p'\nrole = 'admin'"));
    let mut client = node.client();
    client.expect("AUTH p => OK");
    for number in 0..50 {
        client.expect(&format!(
            "TAG CREATE t{number} max 1 => OK
            NEXTID t{number} => 1
            NEXTID t{number} => -EXHAUSTED …
            NEXTID t{number} => -EXHAUSTED …
            TAG ALTER t{number} max 9 => OK
            NEXTID t{number} => 2"
        ));
    }
    let mut strangers: Vec<_> = (0..33).map(|_| node.client()).collect();
    for stranger in &mut strangers {
        stranger.send(request("AUTH wrong")).unwrap();
    }
    for stranger in &mut strangers {
        stranger.read().unwrap();
    }
    node.stop();
    let count = |message| lines(&node, message).len();
    assert_eq!(count("a tag was changed"), 100);
    assert_eq!(
        (count("the tag has failed: too few IDs"), count("the tag has recovered")),
        (50, 50)
    );
    let mut reports = lines(&node, "the log has dropped");
    reports.retain(|report| report["like"] == json!("a login failed"));
    let dropped: u64 = reports.iter().map(|report| report["dropped"].as_u64().unwrap()).sum();
    assert_eq!((count("a login failed"), dropped), (20, 13));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_outage_and_a_change_with_no_answer_are_logged() {
    let mut database = Postgres::new();
    let tags = "timeout = '500ms'\n[tags.loose]\nstep = 1\nmax_step = 1\n[tags.strict]\norder = 'strict'\n";
    let node = Node::run(&config(&database.url(), &format!("{tags}{JSON}")));
    let about = |message| {
        let tags = lines(&node, message).into_iter().map(|line| line["tag"].to_string());
        tags.collect::<std::collections::BTreeSet<_>>().len()
    };
    database.stop();
    for tag in ["loose", "strict"] {
        until("it runs out", || node.client().call(&format!("NEXTID {tag}")).ids().is_empty());
    }
    assert_eq!((about("the store failed"), about("the tag has failed")), (1, 2));
    database.start();
    for tag in ["loose", "strict"] {
        until("it is back", || !node.client().call(&format!("NEXTID {tag}")).ids().is_empty());
    }
    until("that is logged", || {
        (about("the store is back"), about("the tag has recovered")) == (1, 2)
    });

    // The commit waits for a standby that never comes.
    database.set("synchronous_standby_names", "absent");
    node.expect("TAG ALTER strict max 5000 => -LOADING …");
    let unknown = lines(&node, "a tag may have been changed");
    assert_eq!((unknown.len(), &unknown[0]["new"]), (1, &json!("max 5000")));
}

#[test]
fn a_log_that_nobody_reads_stops_nothing_and_its_losses_are_counted() {
    const CHANGES: usize = 30_000;
    let [port, http] = [(); 2].map(|()| support::process::free_port());
    let server = format!("[server]\nlisten = ['127.0.0.1:{port}']\nhttp = '127.0.0.1:{http}'");
    let mut node = Node::new(&format!("{server}\n{JSON}[tags.'f:']\nkind = 'family'"));
    let pipe = node.path("pipe");
    support::process::run(std::process::Command::new("mkfifo").arg(&pipe));
    // Opened for writing too, so that opening waits for nobody.
    let mut unread = std::fs::File::options().read(true).write(true).open(&pipe).unwrap();
    node.wrapper = ["sh", "-c", "exec \"$@\" 2>pipe", "sh"].map(Into::into).into();
    node.spawn();
    let mut client = eventually("it listens", || Client::connect(("127.0.0.1", port)).ok());
    let mut fill = |round: usize| {
        let sets = (0..CHANGES).map(|number| format!("SETNX f:{round}{number:0100} 5"));
        assert!(client.pipeline(sets).iter().all(|reply| *reply == Reply::Integer(1)));
    };
    fill(0);
    let mut http = Client::connect(("127.0.0.1", http)).unwrap();
    let mut metrics = String::new();
    http.send("GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    std::io::Read::read_to_string(&mut http.0, &mut metrics).unwrap();
    let dropped = metrics.lines().find_map(|it| it.strip_prefix("nextid_log_lines_dropped_total "));
    let dropped: usize = dropped.unwrap().parse().unwrap();

    let mut kept = 0;
    for line in std::io::BufRead::lines(std::io::BufReader::new(&mut unread)) {
        let line: Value = serde_json::from_str(&line.unwrap()).unwrap();
        kept += usize::from(line["change"] == "advance");
        if line["message"] == "the log has dropped lines that it could not write" {
            assert_eq!(line["dropped"], dropped);
            break;
        }
    }
    assert!(dropped > 0 && kept + dropped == CHANGES, "{kept} and {dropped}");
    fill(1);
    node.stop();
}
