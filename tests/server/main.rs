//! The real binary over real sockets. Ignored tests need other programs: `.ci/external` runs them.

mod access;
mod cluster;
mod cluster_mode;
mod commands;
mod common;
mod config_files;
mod containers;
mod copies;
mod counters;
mod crates;
mod damage;
mod dashboard;
mod databases;
mod disks;
mod embedded;
mod etcd;
mod failover;
mod figures;
mod formats;
mod http;
mod import;
mod journal;
mod leaf;
mod lifecycle;
mod limits;
mod listing;
mod load;
mod locks;
mod manual;
mod migrations;
mod mysql;
mod page;
mod postgres;
mod protocol;
mod purge;
mod redis_code;
mod release;
mod restore;
mod runbook;
mod sentinel;
mod sequences;
mod snowflakes;
mod strict;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod tokens;
mod tutorial;
mod usage;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use support::client::{Client, Reply, request};
use support::files::copy_tree;
use support::history::History;
use support::node::Node;
use support::process::{Signal, eventually, until};
use support::traffic::Load;

const MAX_ID: u64 = i64::MAX as u64 - 1;
const KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

/// For a node that is restarted under load. Another test's server could take a port of the kernel's
/// choosing in between, and its IDs would look like duplicates.
fn on_a_fixed_port(config: &str) -> String {
    format!("[server]\nlisten = ['127.0.0.1:{}']\n{config}", support::process::free_port())
}
