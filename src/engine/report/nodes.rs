//! The processes on a store's roster.

use serde::Serialize;

use crate::engine::store::{RosterEntry, Store};

/// A running node renews its entry three times in this long.
const SILENT_AFTER_MS: u64 = 30_000;

/// How a process stands with a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Running,
    /// It has not renewed its entry lately, and will be struck off.
    Silent,
    /// A roll call waits for it.
    Absent,
}

/// One server, program or tool that uses a store.
#[derive(Clone, Debug)]
pub struct NodeReport {
    pub address: String,
    pub version: String,
    pub started_ms: u64,
    pub seen_ms: u64,
    pub state: NodeState,
    pub is_this_node: bool,
}

impl NodeState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Silent => "silent",
            Self::Absent => "absent",
        }
    }
}

/// Describes the entries of the store's roster, apart from those that are struck off and that nothing waits
/// for.
pub fn report_on_nodes(store: &Store, entries: Vec<RosterEntry>) -> Vec<NodeReport> {
    let losses = store.with_header(|header| header.losses.clone());
    let roster = store.roster();
    let mut nodes = Vec::new();
    for RosterEntry { id, address, version, started_ms, seen_ms } in entries {
        let state = if losses.is_waiting_for(|absent| absent == id) {
            NodeState::Absent
        } else if losses.has_struck_off(&id) {
            continue;
        } else if seen_ms + SILENT_AFTER_MS < roster.time_ms() {
            NodeState::Silent
        } else {
            NodeState::Running
        };
        let is_this_node = roster.is_own(&id);
        nodes.push(NodeReport { address, version, started_ms, seen_ms, state, is_this_node });
    }
    nodes
}
