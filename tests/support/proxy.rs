//! A TCP proxy on loopback, as a network between a node and its store that a test can break.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::process::{free_port, until};

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The port that new connections lead to. Without one they are closed at once.
    target: Option<u16>,
    links: Vec<Arc<Link>>,
    ended: bool,
}

struct Link {
    ends: [TcpStream; 2],
    silent: AtomicBool,
    last_used: Mutex<Instant>,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let (port, state) = (free_port(), State { target: Some(target), ..State::default() });
        let (listener, state) =
            (TcpListener::bind(("127.0.0.1", port)).unwrap(), Arc::new(Mutex::new(state)));
        let shared = state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.lock().unwrap();
                if state.ended {
                    return;
                }
                let connect = |port| TcpStream::connect(("127.0.0.1", port)).ok();
                let Some(server) = state.target.and_then(connect) else { continue };
                let (silent, last_used) = (false.into(), Instant::now().into());
                let link = Arc::new(Link { ends: [client, server], silent, last_used });
                for from in 0..2 {
                    let link = link.clone();
                    std::thread::spawn(move || link.copy(from));
                }
                state.links.retain(|link| Arc::strong_count(link) > 1);
                state.links.push(link);
            }
        });
        Self { port, state }
    }

    /// The target's URL, with this proxy in the target's place.
    pub fn in_url(&self, url: &str) -> String {
        let target = self.state.lock().unwrap().target.unwrap();
        url.replace(&format!(":{target}"), &format!(":{}", self.port))
    }

    /// Closes every connection, and refuses new ones until [`Proxy::lead_to`].
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.target = None;
        state.links.drain(..).for_each(|link| link.close());
    }

    pub fn lead_to(&self, target: u16) {
        self.state.lock().unwrap().target = Some(target);
    }

    /// As a firewall that forgets them: the open connections stay open and carry nothing more.
    pub fn silence_open_connections(&self) {
        self.state.lock().unwrap().links.iter().for_each(|link| link.silent.store(true, SeqCst));
    }

    /// Runs `work` after a firewall has forgotten the idle connections, and after it has closed them.
    pub fn cut_idle_connections_in_each_way(&self, work: impl Fn()) {
        let forget: fn(&Link) = |link| link.silent.store(true, SeqCst);
        for cut in [forget, Link::close] {
            work();
            // A node polls once a second, so this falls between two polls.
            let between_polls = Duration::from_millis(300)..Duration::from_millis(700);
            until("the connections are idle", || {
                let links = &self.state.lock().unwrap().links;
                let idle = links.iter().map(|link| link.last_used.lock().unwrap().elapsed()).min();
                let is_idle = idle.is_some_and(|idle| between_polls.contains(&idle));
                links.iter().filter(|_| is_idle).for_each(|link| cut(link));
                is_idle
            });
            work();
        }
    }
}

impl Link {
    fn copy(&self, from: usize) {
        let (mut source, mut sink, mut bytes) =
            (&self.ends[from], &self.ends[1 - from], [0; 16384]);
        drop(sink.set_nodelay(true));
        while let Ok(count @ 1..) = source.read(&mut bytes) {
            *self.last_used.lock().unwrap() = Instant::now();
            if !self.silent.load(SeqCst) && sink.write_all(&bytes[..count]).is_err() {
                break;
            }
        }
        if !self.silent.load(SeqCst) {
            self.close();
        }
    }

    fn close(&self) {
        self.ends.iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.state.lock().unwrap().ended = true;
        // Wakes the listener.
        drop(TcpStream::connect(("127.0.0.1", self.port)));
    }
}
