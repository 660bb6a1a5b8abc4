//! The servers under test, each pinned to the first core, and the runs that compare them.

use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::load::{Work, throughput};
use crate::support::client::Client;
use crate::support::node::{BINARY, Node};
use crate::support::process::{Process, free_port, run};

/// The machine's speed drifts within seconds, so runs are short and are compared within a round.
const ROUNDS: usize = 31;
const RUN: Duration = Duration::from_millis(250);
const WARM_UP: Duration = Duration::from_secs(2);

pub struct Server {
    pub address: SocketAddr,
    pid: u32,
    _keep: Box<dyn std::any::Any>,
}

pub fn pinned_node(config: &str) -> Node {
    pinned_build(BINARY, config)
}

fn pinned_build(binary: &str, config: &str) -> Node {
    let mut node = Node::new(config);
    node.binary = binary.into();
    node.wrapper = ["taskset", "-c", "0"].map(Into::into).into();
    node.start();
    node
}

impl Server {
    pub fn nextid(config: &str) -> Self {
        Self::build(BINARY, config)
    }

    /// Another build of nextid.
    pub fn build(binary: &str, config: &str) -> Self {
        let mut node = pinned_build(binary, config);
        Self { address: node.address, pid: node.process().id(), _keep: Box::new(node) }
    }

    /// Redis with nothing saved, and Valkey too if it is on the path.
    pub fn peers() -> Vec<Self> {
        peer_programs().into_iter().map(|program| Self::redis(program, &[])).collect()
    }

    /// The same, syncing before each reply.
    pub fn durable_peers() -> Vec<Self> {
        let options = ["--appendonly", "yes", "--appendfsync", "always"];
        peer_programs().into_iter().map(|program| Self::redis(program, &options)).collect()
    }

    fn redis(program: &str, options: &[&str]) -> Self {
        Self::other(|command, port| {
            command
                .args([program, "--bind", "127.0.0.1", "--save", "", "--port", port])
                .args(options)
        })
    }

    pub fn floor(ids: usize) -> Self {
        Self::other(|command, port| {
            command.arg(std::env::current_exe().unwrap()).args(["floor", port, &ids.to_string()])
        })
    }

    pub fn durable_floor() -> Self {
        Self::other(|command, port| {
            command.arg(std::env::current_exe().unwrap()).args(["durable-floor", port])
        })
    }

    fn other(arguments: impl for<'c> FnOnce(&'c mut Command, &str) -> &'c mut Command) -> Self {
        let port = free_port();
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new("taskset");
        arguments(command.args(["-c", "0"]).current_dir(&directory), &port.to_string());
        let process = Process::spawn(&mut command, &directory.path().join("log"));
        process.await_log("Ready to accept");
        Self {
            address: ([127, 0, 0, 1], port).into(),
            pid: process.id(),
            _keep: Box::new((process, directory)),
        }
    }

    pub fn resident_mib(&self) -> f64 {
        Client::connect(self.address).unwrap().info("used_memory_rss") as f64 / f64::from(1 << 20)
    }

    pub fn processor_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
            / 100.0
    }
}

fn peer_programs() -> Vec<&'static str> {
    let mut programs = vec!["redis-server"];
    if Command::new("valkey-server").arg("--version").output().is_ok() {
        programs.push("valkey-server");
    }
    programs
}

pub fn print_peers() {
    for program in peer_programs() {
        println!(
            "Peer: {}",
            run(Command::new(program).arg("--version")).split(" sha").next().unwrap()
        );
    }
}

/// Runs on the second core.
pub fn as_client<T>(work: impl FnOnce() -> T) -> T {
    let before = sched_getaffinity(None).unwrap();
    let mut second = CpuSet::new();
    second.set(1);
    sched_setaffinity(None, &second).unwrap();
    let result = work();
    sched_setaffinity(None, &before).unwrap();
    result
}

pub fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// One figure for each round.
#[derive(Clone, Default)]
pub struct Throughput {
    millions: Vec<f64>,
    /// The share of its core that the server used. Well below 1, something else was the limit.
    busy: Vec<f64>,
}

impl Throughput {
    pub fn millions(&self) -> f64 {
        median(self.millions.clone())
    }

    /// The lower quartile, the median and the upper quartile of the rounds' ratios.
    fn against(&self, other: &Self) -> [f64; 3] {
        let mut ratios: Vec<_> =
            self.millions.iter().zip(&other.millions).map(|(a, b)| a / b).collect();
        ratios.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quarters| ratios[ratios.len() * quarters / 4])
    }
}

impl std::fmt::Display for Throughput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let millions = self.millions();
        let busy = median(self.busy.clone()) * 100.0;
        let decimals = [100.0, 10.0, 1.0].iter().filter(|size| millions < **size).count();
        write!(f, "{millions:.decimals$} M/s, {busy:.0}% busy")
    }
}

/// What the rows call the faster of Redis and Valkey, with nothing saved and with `appendfsync always`.
pub const UNSAVED: &str = "Unsaved Redis";
pub const DURABLE: &str = "Durable Redis";

pub fn label(work: &str, depth: usize) -> String {
    if depth == 1 { format!("{work}, no pipeline") } else { format!("{work}, depth {depth}") }
}

pub fn fastest(rates: &[Throughput]) -> &Throughput {
    rates.iter().max_by(|a, b| a.millions().total_cmp(&b.millions())).unwrap()
}

pub fn compare(work: &str, ours: &Throughput, other: &str, theirs: &Throughput) {
    let [low, ratio, high] = ours.against(theirs);
    println!("| {work} | {ours} | {other}: {theirs} | {ratio:.2} ({low:.2} to {high:.2}) |");
}

/// The entrants take turns, after each has warmed up.
pub fn race(entrants: &[(&Server, &Work)]) -> Vec<Throughput> {
    for (server, work) in entrants {
        as_client(|| throughput(server.address, work, WARM_UP));
    }
    let mut rates = vec![Throughput::default(); entrants.len()];
    for _ in 0..ROUNDS {
        for ((server, work), rate) in entrants.iter().zip(&mut rates) {
            let started = Instant::now();
            let used = server.processor_seconds();
            rate.millions.push(as_client(|| throughput(server.address, work, RUN)) / 1e6);
            rate.busy.push((server.processor_seconds() - used) / started.elapsed().as_secs_f64());
        }
    }
    rates
}

/// The `[store]` section. A database is used without TLS, as Redis and `pgbench` are.
pub fn store(url: &str) -> String {
    let options = if url.contains("://") { "?sslmode=disable" } else { "" };
    format!("[store]\nurl = '{url}{options}'\n")
}
