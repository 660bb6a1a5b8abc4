//! Three nodes under load, their stores, and the config files that they may be started from.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;

use super::super::copies::give_place;
use super::super::machine::{Machine, make_unreliable, runtime, tag_of};
use super::*;
use crate::testing::support::history::History;

const COUNTER: &str = "step 2 max_step 20";
const SNOWFLAKE: &str = "kind snowflake layout time:41,worker:2,sequence:3 reserve_for 2s";

const STRICT: &str = "order strict";
const FAMILY: &str = "kind family failover_skip 100000000";
const DAILY: &str = "period day digits 11 failover_skip 100000000";
const DAILY_FAMILY: &str = "kind family period day digits 11 failover_skip 100000000";

pub const TAG_COUNT: usize = 10;

/// The names that a fleet draws from, with their settings. First use creates those that have none.
/// A name with a colon is a member, and has its family's.
pub type Tags = [(&'static str, &'static str); TAG_COUNT];

pub const STRICT_TAGS: Tags = [
    ("a0", STRICT),
    ("o0", STRICT),
    ("a:1", FAMILY),
    ("o:1", FAMILY),
    ("o-day", DAILY),
    ("a-day:1", DAILY_FAMILY),
    ("o:2", FAMILY),
    ("a-day:2", DAILY_FAMILY),
    ("o-late:1", FAMILY),
    ("a:2", FAMILY),
];

pub const LOOSE_TAGS: Tags = [
    ("a0", COUNTER),
    ("o0", COUNTER),
    ("a-time", SNOWFLAKE),
    ("o-time", SNOWFLAKE),
    ("o1", ""),
    ("a1", ""),
    ("o2", COUNTER),
    ("a2", COUNTER),
    ("o3", ""),
    ("a3", ""),
];

/// More than any tag moves in one run, apart from skips.
pub const LARGE_SKIP: u64 = 100_000_000;

/// The stores of a config file, by their number in [`Fleet::stores`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct File {
    pub main: usize,
    /// It has the tags that match `o*`.
    pub other: Option<usize>,
}

#[derive(Default)]
pub struct Observer {
    histories: [History; TAG_COUNT],
    /// By name.
    pub highest_issued: [AtomicU64; TAG_COUNT],
    names_in_use: AtomicUsize,
    /// The stores answer every call.
    pub is_calm: AtomicBool,
}

/// One run of a node.
pub struct Process {
    pub node: Node,
    pub file: Option<File>,
    tags: &'static Tags,
    number: u64,
    observer: Arc<Observer>,
}

pub struct Fleet {
    pub hazard: Hazard,
    pub tags: &'static Tags,
    pub random: Rng,
    /// The first three are the nodes' own directories.
    pub stores: Vec<Memory>,
    /// By store: what its replica has received.
    pub replicas: Vec<Data>,
    pub backup: Option<actions::Backup>,
    /// The last is the right one.
    pub files: Vec<File>,
    pub machines: Vec<Machine<Process>>,
    pub observer: Arc<Observer>,
    pub now_ms: u64,
    starts: u64,
}

impl Process {
    pub async fn draw(&self, index: usize, count: u64) -> Result<(), Refusal> {
        let history = &self.observer.histories[index];
        let started = history.start();
        let ids = self.node.draw(self.tags[index].0, DrawRequest::Exactly(count)).await?;
        self.observer.highest_issued[index].fetch_max(ids[ids.len() - 1], Relaxed);
        history.record(Some(self.number), started, &ids);
        Ok(())
    }

    async fn client(self: Arc<Self>, mut random: Rng) {
        loop {
            let index = random.usize(..self.observer.names_in_use.load(Relaxed));
            let (name, settings) = self.tags[index];
            let outcome = self.draw(index, random.u64(1..30)).await;
            // What follows may be refused too. An application would only try again later.
            match outcome.map_err(|refusal| refusal.code) {
                Err(Code::NoTag) if settings.is_empty() && random.bool() => {
                    drop(self.node.set_if_new(name, 0).await)
                }
                Err(Code::NoTag) => drop(self.node.create(tag_of(name), settings).await),
                Ok(()) if random.u8(..) == 0 => {
                    drop(self.node.registry.drop_tag(tag_of(name)).await)
                }
                _ => {}
            }
            pass_ms(random.u64(1..60)).await;
        }
    }
}

impl Fleet {
    pub fn new(seed: u64, hazard: Hazard, tags: &'static Tags) -> Self {
        let mut fleet = Self {
            hazard,
            tags,
            random: Rng::with_seed(seed),
            stores: Vec::new(),
            replicas: Vec::new(),
            backup: None,
            files: Vec::new(),
            machines: Vec::new(),
            observer: Arc::default(),
            now_ms: 0,
            starts: 0,
        };
        fleet.open_names(2);
        // The nodes' own directories.
        for _ in 0..3 {
            fleet.new_store();
        }
        let main = fleet.new_store();
        let other = fleet.random.bool().then(|| fleet.new_store());
        fleet.files.push(File { main, other });
        fleet.restart_all();
        fleet
    }

    pub fn histories(&self) -> impl Iterator<Item = &History> {
        self.observer.histories.iter()
    }

    /// A failed test shows these.
    pub fn note(&self, event: std::fmt::Arguments<'_>) {
        println!("{} ms: {event}", self.now_ms);
    }

    pub fn open_names(&self, count: usize) {
        self.observer.names_in_use.store(count.min(TAG_COUNT), Relaxed);
    }

    pub fn file(&self) -> File {
        self.files[self.files.len() - 1]
    }

    /// The store that the right file routes the tag to.
    pub fn home(&self, name: &str) -> usize {
        match self.file().other {
            Some(other) if name.starts_with('o') => other,
            _ => self.file().main,
        }
    }

    pub fn new_store(&mut self) -> usize {
        let memory = Memory::default();
        memory.data.lock().head.server = Some("first".into());
        give_place(&memory);
        runtime()
            .block_on(async { self.setup(vec![(memory.clone(), "")]).store(0).probe().await })
            .unwrap();
        self.replicas.push(memory.data.lock().clone());
        self.stores.push(memory);
        self.stores.len() - 1
    }

    /// Call this inside the runtime that will use it.
    pub fn setup(&self, stores: Vec<(Memory, &str)>) -> Setup {
        let route =
            |(memory, tags): (Memory, &str)| StoreSetup { memory, ..StoreSetup::for_tags(&[tags]) };
        let mut setup =
            Setup { stores: stores.into_iter().map(route).collect(), ..Setup::shared() };
        setup.failover_skip = (self.hazard == Hazard::LossWithSkip).then_some(LARGE_SKIP);
        setup.options.declared.auto_create = Some(vec![pattern("?[13]")]);
        setup.clock.step(self.now_ms as i64);
        setup
    }

    /// With no `file`, it has one that gives the main store only `a[02]`, and its own directory the
    /// rest. `None` if the node refuses to start.
    fn boot(&mut self, index: usize, file: Option<File>) -> Option<Machine<Process>> {
        self.starts += 1;
        self.note(format_args!("node {index} starts as client {} on {file:?}", self.starts));
        let runtime = runtime();
        let _context = runtime.enter();
        let stores = match file {
            Some(File { main, other }) => [Some((main, "")), other.map(|other| (other, "o*"))],
            None => [Some((index, "")), Some((self.file().main, "a[02]"))],
        };
        let stores = stores.into_iter().flatten();
        let mut setup =
            self.setup(stores.map(|(at, tags)| (self.stores[at].clone(), tags)).collect());
        // The store remembers the skip for a node whose file lacks it.
        if let Some(skip) = setup.failover_skip {
            let lacks_it = self.random.u8(..3) == 0;
            setup.failover_skip = if lacks_it { None } else { Some(skip * self.random.u64(1..20)) };
        }
        let node = runtime.block_on(setup.try_start(self.starts as usize)).ok()?;
        node.links.iter().for_each(|link| self.make_unreliable(link));
        let process = Arc::new(Process {
            node,
            file,
            tags: self.tags,
            number: self.starts,
            observer: self.observer.clone(),
        });
        let clients = (0..3).map(|_| process.clone().client(self.random.fork())).collect();
        Some(Machine::new(process, setup.clock, clients, runtime, self.now_ms))
    }

    pub fn make_unreliable(&mut self, link: &Memory) {
        let observer = self.observer.clone();
        make_unreliable(link, self.random.fork(), move || observer.is_calm.load(Relaxed));
    }

    /// A node that refuses to start leaves the old one running.
    pub fn restart(&mut self, index: usize, file: Option<File>) {
        if let Some(machine) = self.boot(index, file) {
            self.machines[index] = machine;
        }
    }

    /// On the right file.
    pub fn restart_all(&mut self) {
        self.machines.clear();
        self.machines = (0..3).map(|index| self.boot(index, Some(self.file())).unwrap()).collect();
    }

    pub fn advance(&mut self, step_ms: u64) {
        self.now_ms += step_ms;
        self.machines.iter_mut().for_each(|machine| machine.run(self.now_ms, step_ms));
    }

    /// Runs an operator's command on the stores with these numbers, while the nodes go on.
    pub fn command<T: 'static, F: Future<Output = T> + 'static, const N: usize>(
        &mut self,
        stores: [usize; N],
        command: impl FnOnce([Store; N]) -> F,
    ) -> T {
        let runtime = runtime();
        let mut command = {
            let _context = runtime.enter();
            let links = stores.map(|at| self.stores[at].client(0));
            for link in &links {
                self.make_unreliable(link);
            }
            Box::pin(command(links.map(|link| self.setup(vec![(link, "")]).store(0))))
        };
        loop {
            let slice =
                async { tokio::time::timeout(Duration::from_millis(20), &mut command).await };
            match runtime.block_on(slice) {
                Ok(done) => return done,
                Err(_) => self.advance(20),
            }
        }
    }

    /// Runs `work` on one node, while all go on.
    pub fn on_node<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        index: usize,
        work: impl FnOnce(Arc<Process>) -> F,
    ) -> T {
        let machine = &self.machines[index];
        let task = machine.runtime.spawn(work(machine.process.clone()));
        while !task.is_finished() {
            self.advance(5);
        }
        futures_util::FutureExt::now_or_never(task).unwrap().unwrap()
    }
}
