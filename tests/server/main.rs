//! The real binary over real sockets. Ignored tests need other programs: `.ci/external` runs them.

mod access;
mod cluster;
mod commands;
mod crates;
mod damage;
mod databases;
mod disks;
mod http;
mod leaf;
mod lifecycle;
mod limits;
mod load;
mod manual;
mod page;
mod protocol;
mod snowflakes;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod tokens;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use support::client::{Client, Reply, request};
use support::history::History;
use support::node::Node;
use support::process::{Signal, eventually, until};

const MAX_ID: u64 = i64::MAX as u64 - 1;
const KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

/// Clients that draw from one tag until they are dropped, and reconnect as they must.
struct Load {
    pub history: Arc<History>,
    pub errors: Arc<Mutex<Vec<String>>>,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    fn start(address: SocketAddr, tag: &str, lane: Option<u64>, history: &Arc<History>) -> Self {
        let (errors, stop, threads) = Default::default();
        let mut load = Self { history: history.clone(), errors, stop, threads };
        for command in [format!("NEXTID {tag}"), format!("NEXTIDS {tag} 7")] {
            let (history, errors, stop) = (history.clone(), load.errors.clone(), load.stop.clone());
            let deadline = Instant::now() + Duration::from_secs(600);
            let going = move || !stop.load(Relaxed) && Instant::now() < deadline;
            let draw = move |client: &mut Client| {
                let started = history.start();
                client.send(request(&command).repeat(5)).ok()?;
                // Each reply counts as soon as it is read, even if the connection then breaks.
                for _ in 0..5 {
                    match client.read().ok()? {
                        Reply::Error(error) => errors.lock().unwrap().push(error),
                        reply => history.record(lane, started, &reply.ids()),
                    }
                }
                Some(())
            };
            load.threads.push(std::thread::spawn(move || {
                let mut client = None;
                while going() {
                    client = client
                        .or_else(|| Client::connect(address).ok())
                        .and_then(|mut c| draw(&mut c).map(|()| c));
                    // This sets the rate, and leaves the processor to the servers.
                    std::thread::sleep(Duration::from_millis(1));
                }
            }));
        }
        load
    }

    #[track_caller]
    fn await_more(&self, ids: usize) {
        let goal = self.history.count() + ids;
        until("more IDs are issued", || self.history.count() >= goal);
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        if !std::thread::panicking() {
            self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        }
    }
}

/// For a node that is restarted under load. Another test's server could take a port of the kernel's
/// choosing in between, and its IDs would look like duplicates.
fn on_a_fixed_port(config: &str) -> String {
    format!("[server]\nlisten = ['127.0.0.1:{}']\n{config}", support::process::free_port())
}

fn copy_tree(from: &std::path::Path, to: &std::path::Path) {
    drop(std::fs::remove_dir_all(to));
    support::process::run(std::process::Command::new("cp").arg("-R").args([from, to]));
}
