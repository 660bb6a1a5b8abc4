//! Clients that draw from one tag until they are dropped, and reconnect as they must.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::client::{Client, Reply, request};
use super::history::History;
use super::process::until;

pub struct Load {
    pub history: Arc<History>,
    pub errors: Arc<Mutex<Vec<String>>>,
    /// What these clients got. Others may write to the same history.
    drawn: Arc<AtomicUsize>,
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn start(
        address: SocketAddr,
        tag: &str,
        lane: Option<u64>,
        history: &Arc<History>,
    ) -> Self {
        let (errors, drawn, stop, threads) = Default::default();
        let mut load = Self { history: history.clone(), errors, drawn, stop, threads };
        for (command, count) in [(format!("NEXTID {tag}"), 1), (format!("NEXTIDS {tag} 7"), 7)] {
            let (history, errors, stop) = (history.clone(), load.errors.clone(), load.stop.clone());
            let drawn = load.drawn.clone();
            let deadline = Instant::now() + Duration::from_secs(600);
            let going = move || !stop.load(Relaxed) && Instant::now() < deadline;
            let draw = move |client: &mut Client| {
                let started = history.ask(5 * count);
                client.send(request(&command).repeat(5)).ok()?;
                // Each reply counts as soon as it is read, even if the connection then breaks.
                for _ in 0..5 {
                    match client.read().ok()? {
                        Reply::Error(error) => errors.lock().unwrap().push(error),
                        reply => {
                            let ids = reply.ids();
                            history.record(lane, started, &ids);
                            drawn.fetch_add(ids.len(), Relaxed);
                        }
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
    pub fn await_more(&self, ids: usize) {
        let goal = self.drawn.load(Relaxed) + ids;
        until("more IDs are issued", || self.drawn.load(Relaxed) >= goal);
    }

    #[track_caller]
    pub fn assert_only_loading(&self) {
        let errors = self.errors.lock().unwrap();
        assert_eq!(errors.iter().find(|error| !error.starts_with("LOADING")), None);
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
