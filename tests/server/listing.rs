//! `nextid tags`, which lists a store and changes nothing in it.

mod shared;

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use serde_json::{Value, json};
use support::process::run;

use super::*;
use crate::common::copy_fixture;

/// What `tags --json` prints, which must be nothing but objects.
#[track_caller]
fn objects(node: &Node, flags: &[&str]) -> Vec<Value> {
    let output = node.command(&[&["tags", "--json"], flags].concat()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// For each name, a line with the values of these fields.
#[track_caller]
fn listed(node: &Node, flags: &[&str], fields: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let line = |tag: &Value| fields.iter().map(|it| text(&tag[it])).collect::<Vec<_>>().join(" ");
    objects(node, flags).iter().map(line).collect()
}

/// The time of last change of everything in a directory, and the bytes of each file.
fn snapshot(path: &Path) -> BTreeMap<PathBuf, (SystemTime, Option<Vec<u8>>)> {
    let own = (fs::metadata(path).unwrap().modified().unwrap(), fs::read(path).ok());
    let entries = fs::read_dir(path).into_iter().flatten();
    entries.flat_map(|entry| snapshot(&entry.unwrap().path())).chain([(path.into(), own)]).collect()
}

/// A node whose commands have a temporary directory of their own.
fn node_with(config: &str) -> Node {
    let mut node = Node::new(config);
    fs::create_dir(node.path("tmp")).unwrap();
    node.variables.push(("TMPDIR".into(), node.path("tmp").display().to_string()));
    node
}

fn copies(node: &Node) -> usize {
    fs::read_dir(node.path("tmp")).unwrap().count()
}

/// A stopped node, after this script.
fn store_after(script: &str) -> Node {
    let mut node =
        node_with(&format!("[keys.a]\nsecret = '{KEY}'\n[keys.b]\nsecret = '{:0>64}'", 7));
    node.start();
    node.expect(script);
    node.stop();
    node
}

fn with_fixture() -> Node {
    let node = node_with("");
    copy_fixture("format-1", &node.path("data"));
    node
}

#[test]
fn a_store_of_format_1_is_listed_as_the_manual_shows_and_stays_as_it_is() {
    let node = with_fixture();
    let before = snapshot(&node.path("data"));
    let printed = node.tool(&["tags", "--match", "[gms]*"]).unwrap();
    let (first_line, table) = printed.split_once('\n').unwrap();
    assert!(first_line.ends_with("id b41733ba098d7958, format 1, stripe 0/1."), "{first_line}");
    assert_eq!(table.trim_end(), manual::blocks("docs/settings.md", "text")[0].trim_end());
    assert_eq!(
        listed(&node, &[], &["name", "kind", "state", "mark", "next_id"]),
        [
            "gone segment dropped 43 null",
            "message snowflake live 1798224948407 null",
            "order segment live 123456789 123456789",
            "short segment live null 1",
            "wide segment live 9007199254740993 9007199254740993",
            "订单 segment live 28 28",
        ]
    );
    assert!(snapshot(&node.path("data")) == before && copies(&node) == 0);
}

#[test]
fn the_next_id_is_the_one_that_a_node_then_issues() {
    let mut node = store_after(
        "NEXTIDS plain 7 => […]
        TAG CREATE unused start 5000 => OK
        TAG CREATE strict order strict => OK
        INCRBY strict 40 => 40
        TAG CREATE full max 3 => OK
        NEXTIDS full 3 => [1, 2, 3]
        TAG CREATE year period year digits 5 => OK
        TAG CREATE seq: kind family => OK
        INCR seq:a => 1
        TAG CREATE secret token aes token_key a => OK
        TAG ROTATE secret b FROM 100 => OK",
    );
    node.tool(&["repair", "--skip", "0", "--tags", "full"]).unwrap();
    node.tool(&["repair", "--skip", "1000"]).unwrap();
    let text = node.tool(&["tags"]).unwrap();
    assert!(
        text.contains("format 3") && text.contains(", skip 0 for full, skip 1000 for *."),
        "{text}"
    );
    assert!(text.contains("(key b from 100)") && !text.contains(KEY), "{text}");
    assert_eq!(
        listed(&node, &["--match", "[fs]*[l:]"], &["name", "kind", "next_id", "note"]),
        ["full segment null it has no IDs left to reserve", "seq: family null null"]
    );
    let tags = objects(&node, &[]);
    node.start();
    let issuing: Vec<_> = tags.iter().filter(|tag| !tag["next_id"].is_null()).collect();
    assert_eq!((tags.len(), issuing.len()), (7, 5));
    for tag in issuing {
        assert_eq!(node.client().id(tag["name"].as_str().unwrap()), tag["next_id"], "{tag}");
    }
}

#[test]
fn all_stores_are_listed_with_their_claims_even_if_one_fails() {
    let orders = "[stores.orders]\nurl = 'orders'\ntags = ['order*']\nstripe = '1/2'\n";
    let mut node = node_with(orders);
    node.start();
    node.expect("TAG CREATE order => OK\nNEXTID user => 1");
    node.stop();
    let fields = ["name", "state", "next_id"];
    let all = ["order claimed null", "user live 2", "order live 1048576", "user claimed null"];
    assert_eq!(listed(&node, &[], &fields), all);
    assert_eq!(listed(&node, &["--store", "orders"], &fields), all[2..]);
    let tags = objects(&node, &["--match", "order"]);
    assert_eq!(tags[0]["elsewhere"], json!([tags[1]["store_id"]]));

    node.configure(&format!("[store]\nurl = 'missing'\n{orders}"));
    let text = node.tool(&["tags"]).unwrap_err();
    assert!(text.contains("missing can't be listed: there is no store there"), "{text}");
    assert!(text.contains("stripe 1/2") && text.contains("2 names."), "{text}");
    assert!(!node.path("missing").exists());
}

#[test]
fn a_retired_store_says_where_its_tags_went() {
    let node = store_after("NEXTIDS order 5 => […]");
    node.tool(&["migrate", "--from", "default", "--to", "./new"]).unwrap();
    let before = snapshot(&node.path("data"));
    assert!(node.tool(&["tags"]).unwrap().contains("It is retired"));
    let new = &objects(&node, &["--store", "./new"])[0]["store_id"];
    assert_eq!(listed(&node, &[], &["state", "mark", "elsewhere"]), [format!("moved 6 [{new}]")]);
    assert!(snapshot(&node.path("data")) == before);
}

#[test]
fn a_damaged_store_is_left_for_repair() {
    for (file, cause) in [("sled/db", "it is rewound"), ("witness", "witness file is damaged")] {
        let node = store_after("NEXTIDS order 5 => […]");
        fs::write(node.path("data").join(file), []).unwrap();
        let before = snapshot(&node.path("data"));
        let text = node.tool(&["tags"]).unwrap_err();
        assert!(text.contains(cause) && text.contains("run `nextid repair`"), "{text}");
        assert!(snapshot(&node.path("data")) == before && copies(&node) == 0);
    }
}

#[test]
#[ignore = "needs chmod, and as root setpriv"]
fn a_backup_needs_only_to_be_readable() {
    let mut node = with_fixture();
    let chmod = |mode: &str, path: PathBuf| run(Command::new("chmod").args(["-R", mode]).arg(path));
    if rustix::process::geteuid().is_root() {
        // Root's own files, without root's right to ignore their permissions.
        node.wrapper = ["setpriv", "--bounding-set=-all"].map(Into::into).into();
    }
    chmod("a-w", node.path("data"));
    assert_eq!(objects(&node, &[]).len(), 6);
    chmod("a-r", node.path("data/sled/db"));
    let text = node.tool(&["tags"]).unwrap_err();
    assert!(text.contains("Permission denied") && !text.contains("damaged"), "{text}");
    chmod("u+rw", node.path("data"));
    assert_eq!(copies(&node), 0);
    fs::remove_dir(node.path("tmp")).unwrap();
    assert!(node.tool(&["tags"]).unwrap_err().contains("set TMPDIR"));
}

#[test]
fn a_store_is_listed_while_its_node_commits() {
    let mut node = node_with("[tags.count]\norder = 'strict'");
    node.start();
    let load = Load::start(node.address, "count", Some(0), &Arc::default());
    for _ in 0..20 {
        load.await_more(10);
        let issued = node.client().id("count");
        let mark = objects(&node, &[])[0]["mark"].as_u64().unwrap();
        assert!(issued < mark && mark <= node.client().id("count"));
    }
    assert_eq!(*load.errors.lock().unwrap(), [""; 0]);
}

#[test]
fn odd_names_and_settings_stay_text() {
    let mut node = node_with("");
    node.start();
    let mut client = node.client();
    let description = "two\nlines \u{1b}[2J";
    let names = ["\"q\" \\", "-", "a b", "a\u{202e}b"];
    for name in names {
        let words = ["TAG", "CREATE", name, "description", description];
        let words = words.map(|word| format!("${}\r\n{word}\r\n", word.len()));
        client.send(format!("*5\r\n{}", words.concat())).unwrap();
        assert_eq!(client.read().unwrap().to_string(), "OK");
    }
    assert_eq!(listed(&node, &[], &["name"]), names);
    assert_eq!(objects(&node, &[])[0]["settings"], json!({"description": description}));
    let text = node.tool(&["tags"]).unwrap();
    let starts = [r#""\"q\" \\" "#, "- ", "\"a b\" ", r#""a\u{202e}b" "#, "4 names."];
    assert!(
        text.lines().skip(2).zip(starts).all(|(line, start)| line.starts_with(start)),
        "{text}"
    );
    assert_eq!(text.matches(r#"description="two\nlines \u{1b}[2J""#).count(), 4, "{text}");
}

/// Starts a listing that is too long for a pipe, and reads its first line.
fn begin_listing(node: &Node) -> Child {
    let mut command = node.command(&["tags"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(copies(node), 1);
    child
}

#[test]
fn a_list_of_several_pages_is_whole_and_can_be_cut_short() {
    let mut node = node_with("");
    node.start();
    let names: Vec<_> = (0..21_000).map(|number| format!("t{number:05}")).collect();
    let mut client = node.client();
    for names in names.chunks(1000) {
        client.pipeline(names.iter().map(|name| format!("NEXTID {name}")));
    }
    node.stop();
    assert!(listed(&node, &[], &["name"]) == names);
    assert_eq!(listed(&node, &["--match", "t20999"], &["name"]), ["t20999"]);

    let mut child = begin_listing(&node);
    child.stdout = None;
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty() && copies(&node) == 0);
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let mut child = begin_listing(&node);
        rustix::process::kill_process(rustix::process::Pid::from_child(&child), signal).unwrap();
        assert_eq!((child.wait().unwrap().code(), copies(&node)), (Some(1), 0));
    }
}
