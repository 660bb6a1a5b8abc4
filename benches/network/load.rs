//! The load generator. It only counts line ends, so that the server is what gets measured.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use crate::support::client::request;

pub const CONNECTIONS: usize = 50;

/// What each connection sends, over and over, once it has all the replies to the last.
pub struct Work {
    pipelines: Vec<Vec<u8>>,
    lines: usize,
    ids: usize,
    /// How many names there are, if each request gets a new random one.
    names: Option<(u64, RefCell<fastrand::Rng>)>,
}

/// What stands for a random number in a request, which has as many digits.
const DIGITS: &str = "########";

impl Work {
    /// `{}` in the command stands for a number below `tags`. One reply has `ids` IDs in `lines` lines.
    pub fn new(command: &str, depth: usize, tags: usize, (ids, lines): (usize, usize)) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut one = || request(&command.replace("{}", &format!("{:03}", random.usize(..tags))));
        let pipelines =
            (0..tags.min(200)).map(|_| (0..depth).map(|_| one()).collect::<String>().into_bytes());
        Self { pipelines: pipelines.collect(), lines: lines * depth, ids: ids * depth, names: None }
    }

    /// For more names than `new` can cover. `{}` stands for eight digits, and must end the command.
    pub fn over_many(command: &str, depth: usize, names: u64) -> Self {
        let names = Some((names, fastrand::Rng::with_seed(1).into()));
        Self { names, ..Self::new(&command.replace("{}", DIGITS), depth, 1, (1, 1)) }
    }

    fn send(&self, pipeline: &[u8], mut stream: &TcpStream) {
        let Some((names, random)) = &self.names else { return stream.write_all(pipeline).unwrap() };
        let (mut bytes, random) = (pipeline.to_vec(), &mut *random.borrow_mut());
        for request in bytes.chunks_mut(pipeline.len() / self.ids) {
            let mut number = random.u64(..*names);
            for digit in request.iter_mut().rev().skip(2).take(DIGITS.len()) {
                (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
            }
        }
        stream.write_all(&bytes).unwrap();
    }
}

struct Clients {
    poll: Poll,
    events: Events,
    streams: Vec<TcpStream>,
    buffer: Vec<u8>,
}

impl Clients {
    fn connect(address: SocketAddr) -> Self {
        let poll = Poll::new().unwrap();
        let connect = |index| {
            let stream = std::net::TcpStream::connect(address).unwrap();
            stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true)).unwrap();
            let mut stream = TcpStream::from_std(stream);
            poll.registry().register(&mut stream, Token(index), Interest::READABLE).unwrap();
            stream
        };
        let streams = (0..CONNECTIONS).map(connect).collect();
        Self { poll, events: Events::with_capacity(CONNECTIONS), streams, buffer: vec![0; 1 << 18] }
    }

    /// Never sleeps, so the server doesn't pay for waking this core. Tells of the lines that came.
    fn receive(&mut self, mut on_lines: impl FnMut(usize, usize, &TcpStream)) {
        self.poll.poll(&mut self.events, Some(Duration::ZERO)).unwrap();
        for Token(index) in self.events.iter().map(|event| event.token()) {
            loop {
                let len = match (&self.streams[index]).read(&mut self.buffer) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    read => read.unwrap(),
                };
                let bytes = &self.buffer[..len];
                assert!(
                    len > 0 && memchr::memchr(b'-', bytes).is_none(),
                    "an error: {}",
                    bytes.escape_ascii()
                );
                on_lines(index, memchr::memchr_iter(b'\n', bytes).count(), &self.streams[index]);
                if len < self.buffer.len() {
                    break;
                }
            }
        }
    }
}

/// IDs a second.
pub fn throughput(address: SocketAddr, work: &Work, time: Duration) -> f64 {
    let (mut clients, mut pipelines) = (Clients::connect(address), work.pipelines.iter().cycle());
    let mut send = |stream: &TcpStream| work.send(pipelines.next().unwrap(), stream);
    let (started, mut owed, mut open, mut ids) =
        (Instant::now(), [work.lines; CONNECTIONS], CONNECTIONS, 0);
    clients.streams.iter().for_each(&mut send);
    while open > 0 {
        assert!(
            started.elapsed() < time + Duration::from_secs(60),
            "the server has stopped answering"
        );
        let more = started.elapsed() < time;
        clients.receive(|index, lines, stream| {
            owed[index] -= lines;
            if owed[index] == 0 {
                (ids, owed[index]) = (ids + work.ids, work.lines);
                if more { send(stream) } else { open -= 1 }
            }
        });
    }
    ids as f64 / started.elapsed().as_secs_f64()
}

/// Microseconds, at a fixed rate. Each is counted from when its request was due, so that a stall
/// is charged to every request that it delays.
pub fn latency(
    address: SocketAddr,
    command: &str,
    per_second: u32,
    time: Duration,
) -> Histogram<u64> {
    let (mut clients, bytes) = (Clients::connect(address), request(command));
    let (mut due_times, mut histogram) =
        (vec![VecDeque::<Instant>::new(); CONNECTIONS], Histogram::new(3).unwrap());
    let (started, total, mut sent) = (Instant::now(), per_second * time.as_secs() as u32, 0);
    while histogram.len() < total.into() {
        assert!(
            started.elapsed() < time + Duration::from_secs(60),
            "the server has stopped answering"
        );
        let (due, index) =
            (started + Duration::from_secs(1) / per_second * sent, sent as usize % CONNECTIONS);
        if sent < total && Instant::now() >= due {
            clients.streams[index].write_all(bytes.as_bytes()).unwrap();
            due_times[index].push_back(due);
            sent += 1;
        }
        clients.receive(|index, lines, _| {
            due_times[index]
                .drain(..lines)
                .for_each(|due| histogram.record(due.elapsed().as_micros() as u64).unwrap());
        });
    }
    histogram
}
