//! `nextid backup`, and the manual's way back from one.

use super::*;
use crate::common::copy_fixture;
use crate::manual::{blocks_in, section};
use crate::support::databases::{Database, Postgres};

#[test]
fn a_backup_is_in_doubt_wherever_it_is_started() {
    let mut site = Site::new("data");
    let report = site.node.tool(&["backup", "--to", "deep/backup"]).unwrap();
    assert!(report.contains("names 4") && report.contains("repair --skip"), "{report}");
    site.assert_needs_nothing();
    site.use_store("deep/backup");
    site.assert_needs_one_command();
}

#[test]
fn a_backup_of_an_earlier_format_is_in_doubt_too() {
    let mut node = Node::new("[store]\nurl = 'backup'");
    copy_fixture("format-2", &node.path("old"));
    let report = node.tool(&["backup", "--store", "old", "--to", "backup"]).unwrap();
    assert!(report.contains("An earlier release would serve it"), "{report}");
    node.start();
    node.expect("INCR chat:old => -UNSAFE …in doubt…\nTAG SKIP * 0 => […]\nINCR chat:old => 1029");
}

#[test]
fn a_backup_of_a_busy_node_is_whole_and_has_every_id_from_before_it() {
    let tags = "[tags.loose]\nstep = 1\nmax_step = 1\n[tags.strict]\norder = 'strict'\n[tags.'m:']\nkind = 'family'";
    let node = Node::run(tags);
    node.client().pipeline((0..20_000).map(|n| format!("INCR m:{n}")));
    let names = ["loose", "strict", "m:busy"];
    let loads = names.map(|name| Load::start(node.address, name, None, &Arc::default()));
    let mut copy = Node::new("");
    for _ in 0..6 {
        loads.iter().for_each(|load| load.await_more(50));
        let before = names.map(|name| node.client().id(name));
        node.tool(&["backup", "--to", copy.path("data").to_str().unwrap()]).unwrap();
        copy.start();
        copy.expect("INCR strict => -UNSAFE …in doubt…\nTAG SKIP * 0 => […]\nINCR m:19999 => 2");
        assert!(names.iter().zip(before).all(|(name, id)| copy.client().id(name) > id));
        copy.kill();
        std::fs::remove_dir_all(copy.path("data")).unwrap();
    }
    loads.iter().for_each(Load::assert_only_loading);
}

#[test]
fn a_backup_that_hangs_stops_no_node() {
    let site = Site::new("data");
    let witness = std::fs::File::open(site.node.path("data/witness")).unwrap();
    witness.lock_shared().unwrap();
    until("a tag is made", || site.node.client().call("TAG CREATE new").to_string() == "OK");
    site.node.expect("INCR new => 1");
}

#[test]
fn a_backup_replaces_nothing_and_names_what_it_cannot_copy() {
    let node = Node::run("[stores.other]\nurl = 'other'\ntags = ['far']");
    let back_up = |flags: &str| {
        node.tool(&["backup"].into_iter().chain(flags.split(' ')).collect::<Vec<_>>())
    };
    assert!(back_up("--to first").unwrap().contains("The store 'other' was left out"));
    assert!(!back_up("--store other --to second").unwrap().contains("left out"));
    for (flags, cause) in [
        ("--to first", "is not empty"),
        ("--to data", "is not empty"),
        ("--store missing --to third", "there is no store at"),
        ("--store postgres://me:hunter2@127.0.0.1:1/ids --to third", "its database's own tools"),
    ] {
        let refusal = back_up(flags).unwrap_err();
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
    assert!(!node.path("third").exists() && !node.path("missing").exists());
}

/// Types the `sh` blocks of a section of the manual, with paths in the node's directory.
fn follow(node: &Node, page: &str, anchor: &str) {
    let script = blocks_in(&section(page, anchor), "sh").concat();
    let script = script.replace("/var/lib/nextid", "data").replace("/backup/", "");
    shell(node, &format!("PATH='{}'\n{script}", support::node::path_with_binary()));
}

/// A node that has died, with a backup from before its last IDs.
fn with_an_old_backup() -> Node {
    let mut node = Node::run("");
    node.expect(
        "TAG CREATE chat: kind family => OK
        TAG CREATE shop: kind family period day digits 4 start 280001010001 => OK
        INCR order => 1
        INCRBY shop:1 10 => 280001010010",
    );
    node.stop();
    follow(&node, "docs/production.md", "backups");
    node.start();
    node.expect("INCRBY order 900000 => 900001\nINCRBY chat:7 2500 => 2500");
    node.expect("INCRBY shop:1 180 => 280001010190");
    node.kill();
    node
}

#[test]
fn the_manuals_example_of_a_restore_repeats_no_id() {
    let mut node = with_an_old_backup();
    follow(&node, "docs/incidents.md", "restoring-a-backup");
    node.start();
    node.expect("INCR order => 1000000002\nINCR chat:7 => 10001\nINCR shop:1 => 280001010511");
}

#[test]
#[ignore = "needs PostgreSQL and redis-cli"]
fn the_manuals_example_of_a_restore_without_a_gap_leaves_none() {
    let database = Postgres::new();
    database.sql("CREATE TABLE messages AS SELECT 7 AS chat_id, generate_series(1, 2500) AS seq");
    let mut node = with_an_old_backup();
    shell(&node, "rm -r data && cp -a nextid-monday data");
    node.tool(&["repair", "--skip", "500", "--tags", "shop:*"]).unwrap();
    node.start();
    let script = blocks_in(&section("docs/incidents.md", "restoring-without-a-gap"), "sh").concat();
    let script = script.replace("-p 6390", &format!("-p {}", node.address.port()));
    shell(&node, &script.replace("psql ", &format!("psql {} ", database.url())));
    node.expect("INCR chat:7 => 2501\nINCR chat:8 => 1\nINCR order => 1000000002");
}
