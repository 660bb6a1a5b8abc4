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
    /// `None` unless each request gets a new random name.
    names: Option<(Popularity, RefCell<fastrand::Rng>)>,
}

/// How many numbered names there are, and how they are chosen.
#[derive(Clone, Copy)]
pub enum Popularity {
    Uniform(u64),
    /// The name of rank `k` is used in proportion to about `1 / k`.
    Zipf(u64),
}

impl Popularity {
    fn choose(self, random: &mut fastrand::Rng) -> u64 {
        match self {
            Self::Uniform(names) => random.u64(..names),
            // The factor is prime, and scatters the ranks so that busy names are not neighbours.
            Self::Zipf(names) => (names as f64).powf(random.f64()) as u64 * 2_654_435_761 % names,
        }
    }
}

/// The size of one reply.
#[derive(Clone, Copy)]
pub struct ReplySize {
    pub ids: usize,
    pub lines: usize,
}

pub const ONE_ID: ReplySize = ReplySize { ids: 1, lines: 1 };

/// What stands for a random number in a request, which has as many digits.
const DIGITS: &str = "########";

impl Work {
    /// `{}` in the command stands for a number below `tags`.
    pub fn new(command: &str, depth: usize, tags: usize, reply: ReplySize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut one = || request(&command.replace("{}", &format!("{:03}", random.usize(..tags))));
        let pipelines =
            (0..tags.min(200)).map(|_| (0..depth).map(|_| one()).collect::<String>().into_bytes());
        Self {
            pipelines: pipelines.collect(),
            lines: reply.lines * depth,
            ids: reply.ids * depth,
            names: None,
        }
    }

    /// For more names than `new` can cover. `{}` stands for eight digits, and must end the command.
    pub fn over_many(command: &str, depth: usize, names: Popularity) -> Self {
        let names = Some((names, fastrand::Rng::with_seed(1).into()));
        Self { names, ..Self::new(&command.replace("{}", DIGITS), depth, 1, ONE_ID) }
    }

    fn send(&self, number: usize, mut stream: &TcpStream) {
        let pipeline = &self.pipelines[number % self.pipelines.len()];
        let Some((names, random)) = &self.names else { return stream.write_all(pipeline).unwrap() };
        let mut bytes = pipeline.to_vec();
        let random = &mut *random.borrow_mut();
        for request in bytes.chunks_mut(pipeline.len() / self.ids) {
            let mut number = names.choose(random);
            for digit in request.iter_mut().rev().skip(2).take(DIGITS.len()) {
                *digit = b'0' + (number % 10) as u8;
                number /= 10;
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
            stream.set_nodelay(true).unwrap();
            stream.set_nonblocking(true).unwrap();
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

/// Connections that each send a pipeline as soon as they have the replies to the last.
struct Saturation<'w> {
    clients: Clients,
    work: &'w Work,
    /// How many lines each connection still waits for.
    owed: [usize; CONNECTIONS],
    sent: usize,
    answered: usize,
}

impl<'w> Saturation<'w> {
    fn start(address: SocketAddr, work: &'w Work) -> Self {
        let clients = Clients::connect(address);
        for (number, stream) in clients.streams.iter().enumerate() {
            work.send(number, stream);
        }
        Self { clients, work, owed: [work.lines; CONNECTIONS], sent: CONNECTIONS, answered: 0 }
    }

    /// Takes the replies that have come, and sends new pipelines if `more`.
    fn step(&mut self, more: bool) {
        self.clients.receive(|index, lines, stream| {
            self.owed[index] -= lines;
            if self.owed[index] == 0 {
                self.answered += 1;
                self.owed[index] = self.work.lines;
                if more {
                    self.work.send(self.sent, stream);
                    self.sent += 1;
                }
            }
        });
    }
}

fn assert_answers(started: Instant, time: Duration) {
    let limit = time + Duration::from_secs(60);
    assert!(started.elapsed() < limit, "the server has stopped answering");
}

/// IDs a second.
pub fn throughput(address: SocketAddr, work: &Work, time: Duration) -> f64 {
    let mut load = Saturation::start(address, work);
    let started = Instant::now();
    while load.answered < load.sent {
        assert_answers(started, time);
        load.step(started.elapsed() < time);
    }
    (load.answered * work.ids) as f64 / started.elapsed().as_secs_f64()
}

/// Microseconds, at a fixed rate, while other connections saturate the server with the work `beside`.
/// Each is counted from when its request was due, so that a stall is charged to every request that it
/// delays.
pub fn latency(
    address: SocketAddr,
    command: &str,
    per_second: u32,
    time: Duration,
    beside: Option<&Work>,
) -> Histogram<u64> {
    let mut clients = Clients::connect(address);
    let bytes = request(command);
    let mut due_times = vec![VecDeque::<Instant>::new(); CONNECTIONS];
    let mut histogram = Histogram::new(3).unwrap();
    let mut load = beside.map(|work| Saturation::start(address, work));
    let started = Instant::now();
    let total = per_second * time.as_secs() as u32;
    let mut sent = 0;
    while histogram.len() < total.into() {
        assert_answers(started, time);
        if let Some(load) = &mut load {
            load.step(true);
        }
        while sent < total
            && let due = started + Duration::from_secs(1) / per_second * sent
            && Instant::now() >= due
        {
            let index = sent as usize % CONNECTIONS;
            clients.streams[index].write_all(bytes.as_bytes()).unwrap();
            due_times[index].push_back(due);
            sent += 1;
        }
        clients.receive(|index, lines, _| {
            for due in due_times[index].drain(..lines) {
                histogram.record(due.elapsed().as_micros() as u64).unwrap();
            }
        });
    }
    histogram
}
