//! `nextid migrate`, with an operator's restores, typos and old files.

use std::process::{Command, Stdio};

use super::common::{ANY_NAME, TAGS, config};
use super::support::client::race;
use super::support::databases::{Database, Postgres};
use super::support::process::run;
use super::*;

const TIME: &str = "[tags.time]\nkind = 'snowflake'\n";

/// Draws 50,000 IDs of each tag.
fn draw(node: &Node, histories: &[History; 2]) {
    for (tag, history) in TAGS.iter().zip(histories) {
        let started = history.start();
        let reply = node.client().call(&format!("NEXTIDS {tag} 50000"));
        assert_eq!(reply.ids().len(), 50_000, "{reply}");
        history.record(Some(0), started, &reply.ids());
    }
}

/// `early` says that the backup is from before the migration.
fn restore_and_migrate_again(target: &str, early: bool, back_up: impl Fn(), restore: impl Fn()) {
    let mut node = Node::run(TIME);
    let histories = Default::default();
    draw(&node, &histories);
    node.stop();
    let migrate = ["migrate", "--from", "data", "--to", target];
    node.tool(&["init", "--store", target]).unwrap();
    back_up();
    node.tool(&migrate).unwrap();
    if !early {
        back_up();
    }
    let mut next = Node::run(&config(target, ""));
    draw(&next, &histories);
    next.stop();
    restore();
    node.tool(&["repair", "--store", target, "--skip", "1000000000"]).unwrap();
    node.tool(&migrate).unwrap();
    next.start();
    draw(&next, &histories);
    for history in &histories {
        history.check(1..=MAX_ID, 150_000);
    }
}

#[test]
fn a_restored_directory_takes_its_skip_at_the_second_migration() {
    for early in [true, false] {
        let scratch = tempfile::tempdir().unwrap();
        let [target, backup] = ["target", "backup"].map(|name| scratch.path().join(name));
        let (back_up, restore) = (|| copy_tree(&target, &backup), || copy_tree(&backup, &target));
        restore_and_migrate_again(target.to_str().unwrap(), early, back_up, restore);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restored_database_takes_its_skip_at_the_second_migration() {
    let database = Postgres::new();
    let copy = |from: &str, to: &str| {
        database.sql(&format!("DROP DATABASE IF EXISTS {to} WITH (FORCE)"));
        database.sql(&format!("CREATE DATABASE {to} TEMPLATE {from}"));
    };
    for (name, early) in [("early", true), ("late", false)] {
        let (back_up, restore) = (|| copy(name, "backup"), || copy("backup", name));
        restore_and_migrate_again(&database.database(name), early, back_up, restore);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_with_the_old_file_shares_no_new_name_with_the_new_store() {
    let database = Postgres::new();
    let old_file = format!("{ANY_NAME}{}", config(&database.url(), ""));
    let orders = database.database("orders");
    let new_file = format!("{old_file}[stores.orders]\nurl = '{orders}'\ntags = ['order*']");
    let (old, mut new) = (Node::run(&old_file), Node::new(&new_file));
    old.expect("NEXTID order => 1");
    new.tool(&["migrate", "--from", "default", "--to", "orders", "--tags", "order*"]).unwrap();
    new.start();
    new.expect("NEXTID order:eu => 1");
    old.expect("NEXTID order:eu => -UNSAFE …add that one to this node's config file…\nNEXTID order:us => 1");
    new.expect("NEXTID order:us => -UNSAFE …nextid migrate…");
    // Both are asked for a new name at the same moment.
    let mut clients = [old.client(), new.client()];
    for number in 0..100 {
        let replies = race(&mut clients, &format!("NEXTID order:{number}"));
        assert_eq!(replies.iter().flat_map(Reply::ids).count(), 1, "{replies:?}");
    }
}

#[test]
fn a_mistyped_target_is_migrated_back() {
    let mut node = Node::run(TIME);
    let histories = Default::default();
    draw(&node, &histories);
    node.stop();
    node.tool(&["migrate", "--from", "data", "--to", "typo"]).unwrap();
    assert!(node.try_start().unwrap_err().contains("migrate that one back into it"));
    node.configure(&config("typo", ""));
    node.start();
    draw(&node, &histories);
    node.expect("NEXTID meanwhile => 1");
    node.stop();
    node.tool(&["migrate", "--from", "typo", "--to", "data"]).unwrap();
    assert!(node.try_start().unwrap_err().contains("has retired it"));
    node.configure("");
    node.start();
    draw(&node, &histories);
    node.expect("NEXTID meanwhile => 2");
    for history in &histories {
        history.check(1..=MAX_ID, 150_000);
    }
}

#[test]
fn a_dry_run_shows_the_plan_and_changes_nothing() {
    let mut node = Node::run("");
    node.expect("NEXTID order => 1\nNEXTID user => 1");
    node.stop();
    let plan = node.tool(&["migrate", "--from", "data", "--to", "typo", "--dry-run"]).unwrap();
    for part in ["DOES NOT EXIST", "Tags: 2 (\"order\", \"user\")", "nothing was changed"] {
        assert!(plan.contains(part), "{plan}");
    }
    assert!(!node.path("typo").exists());
    node.start();
    node.expect("NEXTID order => 2");
}

#[test]
#[ignore = "needs script, from util-linux"]
fn on_a_terminal_it_asks_first() {
    let mut node = Node::run("");
    let on_a_terminal = |node: &Node, arguments: &str, answer: &str| {
        std::fs::write(node.path("answer"), answer).unwrap();
        let mut script = Command::new("script");
        script.args(["-qc", &format!("\"$NEXTID\" migrate {arguments}"), "/dev/null"]);
        let answer = Stdio::from(std::fs::File::open(node.path("answer")).unwrap());
        run(script.env("NEXTID", &node.binary).current_dir(node.path("")).stdin(answer))
    };
    for (number, answer) in [(1, "n\n"), (2, "\n")] {
        node.expect(&format!("NEXTID order => {number}"));
        node.stop();
        let shown = on_a_terminal(&node, "--from data --to new", answer);
        assert!(shown.contains("Go ahead?") && shown.contains("nothing was changed"), "{shown}");
        node.start();
    }
    node.stop();
    let shown = on_a_terminal(&node, "--from data --to new", "y\n");
    assert!(shown.contains("DOES NOT EXIST") && shown.contains("Moved 1 tag"), "{shown}");
    let shown = on_a_terminal(&node, "--from new --to data --yes", "");
    assert!(!shown.contains("Go ahead?") && shown.contains("Moved 1 tag"), "{shown}");
}
