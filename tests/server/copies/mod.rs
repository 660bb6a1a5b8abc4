//! Stores that were restored or copied with their usual tools, and upkeep that must not look like that.
//! No config file here has more than the store's URL and where to listen.

mod backups;
mod directories;
mod etcd;
mod forgotten_names;
mod mysql;
mod postgres;

use std::collections::BTreeMap;
use std::process::Command;

use super::common::config;
use super::support::process::run;
use super::*;

const NAMES: [&str; 4] = ["order", "invoice", "chat:1", "time"];

/// A node with a tag of each kind, and the last ID that each has given.
struct Site {
    node: Node,
    last: BTreeMap<&'static str, u64>,
}

impl Site {
    fn new(url: &str) -> Self {
        let mut site = Self { node: node(url), last: BTreeMap::new() };
        site.node.start();
        site.node.expect(
            "TAG CREATE order => OK
            TAG CREATE invoice order strict => OK
            TAG CREATE chat: kind family => OK
            TAG CREATE time kind snowflake => OK",
        );
        site.assert_issues();
        site
    }

    fn use_store(&mut self, url: &str) {
        self.node.configure(&settings(url));
    }

    /// Every tag gives IDs above its last, once the store answers.
    #[track_caller]
    fn assert_issues(&mut self) {
        for name in NAMES {
            let reply = self.draw(name);
            let ids = reply.ids();
            assert!(ids.first() > self.last.get(name), "{name}: {reply}\n{}", self.node.log());
            self.last.insert(name, ids[ids.len() - 1]);
        }
    }

    fn draw(&self, name: &str) -> Reply {
        self.node.call_past_loading(&format!("NEXTIDS {name} 20"))
    }

    /// Takes a backup between two runs of the node, and restores it while none runs.
    fn back_up_and_restore<T>(
        &mut self,
        back_up: impl FnOnce(&Node) -> T,
        restore: impl FnOnce(&Node, T),
    ) {
        self.node.stop();
        let backup = back_up(&self.node);
        self.node.start();
        self.assert_issues();
        self.node.stop();
        restore(&self.node, backup);
    }

    /// A node that starts gives no ID, and says why, until one command has been run.
    #[track_caller]
    fn assert_needs_one_command(&mut self) {
        // A supervisor may start it any number of times.
        self.node.start();
        self.node.start();
        self.assert_in_doubt();
        self.node.stop();
        let report = self.node.tool(&["repair", "--skip", "100000"]).unwrap();
        assert!(report.ends_with("Nothing is in doubt.\n") && !report.contains("were waiting"));
        self.node.start();
        self.assert_issues();
        self.assert_needs_nothing();
    }

    #[track_caller]
    fn assert_in_doubt(&self) {
        let says_all = |text: &str| {
            let parts = [
                "last written at 2",
                "any node that still runs on the original store",
                "nextid repair --skip <ids>",
                "nextid repair --skip 0",
            ];
            assert!(parts.iter().all(|part| text.contains(part)), "{text}");
        };
        for name in NAMES {
            let reply = self.draw(name).to_string();
            assert!(reply.starts_with("-UNSAFE"), "{name}: {reply}\n{}", self.node.log());
            says_all(&reply);
        }
        says_all(&self.node.log());
        says_all(&self.node.get("/status.json").1);
        assert_eq!(self.node.get("/readyz").0, 503);
    }

    /// The running node serves every tag, and so does one that starts.
    #[track_caller]
    fn assert_needs_nothing(&mut self) {
        self.assert_issues();
        self.node.restart();
        self.assert_issues();
        let log = self.node.log();
        assert!(!log.contains("in doubt") && !log.contains("may go unnoticed"), "{log}");
        assert_eq!(self.node.get("/readyz").0, 200);
    }

    /// Restores a backup under the node, which gives no ID twice, and goes on after one command.
    fn back_up_and_restore_under_the_node<T>(
        &mut self,
        back_up: impl FnOnce() -> T,
        restore: impl FnOnce(T),
    ) {
        let backup = back_up();
        // This node's receipts stay as the backup has them, so only the place shows the restore.
        let mut other = Node::new("");
        std::fs::copy(self.node.path("nextid.toml"), other.path("nextid.toml")).unwrap();
        other.start();
        for name in ["invoice", "chat:1"] {
            self.last.insert(name, other.client().id(name));
        }
        other.stop();
        restore(backup);
        for name in ["invoice", "chat:1"] {
            assert!(self.draw(name).to_string().starts_with("-UNSAFE"), "{name}");
        }
        self.node.expect("TAG SKIP * 100000 => […]");
        self.assert_issues();
    }
}

/// Restores a dump again and again while clients draw. No restore fails, no ID comes twice, and
/// one command brings every tag back.
fn restore_under_load(site: &mut Site, back_up: impl Fn() -> String, restore: impl Fn(&str)) {
    let load = Load::start(site.node.address, "chat:2", None, &Arc::default());
    for _ in 0..4 {
        load.await_more(20);
        let dump = back_up();
        load.await_more(200);
        site.assert_issues();
        restore(&dump);
        until("it is in doubt", || site.draw("invoice").to_string().starts_with("-UNSAFE"));
        site.node.expect("TAG SKIP * 1000000 => […]");
        site.assert_issues();
    }
    load.history.check(1..=MAX_ID, 800);
}

fn settings(url: &str) -> String {
    config(url, "[server]\nhttp = '127.0.0.1:0'")
}

/// `.ci/signals` names a program with planted bugs in `PLANTED_NEXTID`.
fn node(url: &str) -> Node {
    let mut node = Node::new(&settings(url));
    node.binary = std::env::var("PLANTED_NEXTID").unwrap_or(node.binary.clone());
    node
}

/// Runs a script in the node's directory.
#[track_caller]
fn shell(node: &Node, script: &str) {
    run(Command::new("sh").args(["-ec", script]).current_dir(node.path("")));
}
