//! `nextid nodes`: prints who is on the roster of each shared store.

use std::io::{Write, stderr, stdout};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;

use super::cli::Nodes;
use super::config::Config;
use super::offline::chosen_stores;
use super::runtime::runtime;
use super::table::{Columns, count};
use crate::engine::maintenance::{self, ListedNodes};
use crate::engine::{Clock, NodeReport, rfc3339, store_advice};
use crate::server::wording::with_causes;

const HEADINGS: [&str; 5] = ["ADDRESS", "VERSION", "STARTED", "LAST SEEN", "STATE"];

/// Lists the named store, or else every shared one. One that fails doesn't hide the others.
pub fn run(config: &Config, flags: Nodes, clock: &Arc<dyn Clock>) -> Result<()> {
    let mut stores = chosen_stores(config, &flags.target)?;
    stores.retain(|store| store.is_shared());
    ensure!(
        !stores.is_empty(),
        "only a shared store has a roster, since a directory has one node; give --store or --config"
    );
    let mut failures = Vec::new();
    for store in stores {
        let failure = format!("the nodes of the store at {} can't be listed", store.location);
        let name = store.name.clone();
        match runtime(1)?.block_on(maintenance::nodes(store, clock.clone())).context(failure) {
            Ok(listed) if flags.json => {
                write!(stderr(), "{}", heading(&name, &listed))?;
                write!(stdout(), "{}", json_lines(&listed))?;
            }
            Ok(listed) => {
                writeln!(stdout(), "{}{}", heading(&name, &listed), table(&listed.nodes))?
            }
            Err(error) => failures.push(with_causes(&error)),
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(anyhow!(failures.join("\nnextid: "))) }
}

fn heading(name: &str, listed: &ListedNodes) -> String {
    let ListedNodes { store, doubt, is_on_read_only_host, .. } = listed;
    let mut text = format!("The store at {}: id {}.\n", store.location, store.id);
    if let Some(doubt) = doubt {
        text += &format!("It {doubt}; {}.\n", store_advice(name, doubt));
    }
    if *is_on_read_only_host {
        text += "It is read from a host that takes no writes, and may lag.\n";
    }
    text
}

fn table(nodes: &[NodeReport]) -> String {
    let cells = |node: &NodeReport| {
        let [started, seen] = [node.started_ms, node.seen_ms].map(rfc3339);
        [node.address.clone(), node.version.clone(), started, seen, node.state.name().into()]
    };
    let mut rows: Vec<_> = nodes.iter().map(cells).collect();
    if !rows.is_empty() {
        rows.insert(0, HEADINGS.map(String::from));
    }
    let lines = Columns::new(usize::MAX).lines(&rows);
    format!("{lines}{}.\n", count(nodes.len(), "node", "nodes"))
}

fn json_lines(listed: &ListedNodes) -> String {
    let line = |node: &NodeReport| {
        let object = json!({
            "address": node.address,
            "version": node.version,
            "started": rfc3339(node.started_ms),
            "last_seen": rfc3339(node.seen_ms),
            "state": node.state,
            "store_id": listed.store.id,
        });
        format!("{object}\n")
    };
    listed.nodes.iter().map(line).collect()
}
