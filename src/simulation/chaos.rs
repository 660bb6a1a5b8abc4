//! Random faults from a seed: crashes, pauses, wrong clocks, and calls that fail in every way.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use fastrand::Rng;

use super::machine::{Machine, assert_replays, make_unreliable, play_seeds, runtime};
use super::*;
use crate::server::wording::NO_WORKER;
use crate::testing::support::history::History;

const TURNS: usize = 600;

/// Tiny segments and windows, so that nearly every request meets a refill.
const TAGS: [(&str, &str); 6] = [
    ("tiny", "step 1 max_step 4"),
    ("edge", "step 5 max_step 50 start 1048000 reserve_for 100ms"),
    (
        "continue",
        "kind snowflake layout time:41,worker:1,sequence:3 reserve_for 200ms max_borrow 50ms",
    ),
    (
        "wait",
        "kind snowflake layout time:41,worker:2,sequence:3 reserve_for 200ms on_rollback wait",
    ),
    (
        "spare",
        "kind snowflake layout time:41,worker:3,sequence:3 reserve_for 100ms on_rollback spare_worker max_wait 20ms",
    ),
    ("sony", "kind snowflake layout sonyflake workers 0-3 reserve_for 500ms"),
];

/// The first two of [`TAGS`] are segment tags, and the rest snowflake tags.
fn is_segment_tag(index: usize) -> bool {
    index < 2
}

#[derive(Default)]
struct Observer {
    histories: BTreeMap<&'static str, History>,
    /// The faults have stopped.
    is_calm: AtomicBool,
}

/// One run of a node.
struct Process {
    node: Node,
    number: usize,
    shared: bool,
    stripes: Vec<Stripe>,
    observer: Arc<Observer>,
    /// By tag: no later draw may be below this, because this node has answered an `ADVANCE`.
    floors: [AtomicU64; TAGS.len()],
}

struct World {
    random: Rng,
    stores: Vec<StoreSetup>,
    shared: bool,
    observer: Arc<Observer>,
    machines: Vec<Machine<Process>>,
    starts: usize,
    now_ms: u64,
}

impl Process {
    async fn draw(&self, index: usize, request: DrawRequest) -> Result<u64, Refusal> {
        let name = TAGS[index].0;
        let history = &self.observer.histories[name];
        let started = history.start();
        let floor = self.floors[index].load(Relaxed);
        let ids = self.node.draw(name, request).await?;
        match request {
            DrawRequest::UpTo(most) => assert!((1..=most).contains(&(ids.len() as u64))),
            DrawRequest::Exactly(count) => assert_eq!(ids.len() as u64, count),
            DrawRequest::Consecutive(count) => {
                assert_eq!(ids, (ids[0]..ids[0] + count).collect::<Vec<_>>())
            }
            DrawRequest::From { first, count } => {
                assert_eq!(ids, (first..first + count).collect::<Vec<_>>())
            }
        }
        assert!(ids[0] >= floor, "{name} issued {} after it was advanced to {floor}", ids[0]);
        ids.iter().for_each(|id| self.assert_durable(name, *id));
        // On a store of its own, a node keeps its order across restarts.
        let lane = if self.shared { self.number as u64 } else { 0 };
        history.record((name != "spare").then_some(lane), started, &ids);
        Ok(ids[0])
    }

    /// A store has already told this very node that it holds the ID.
    fn assert_durable(&self, name: &str, id: u64) {
        let layout =
            self.node.registry.tags().get(name.as_bytes()).unwrap().state().settings.layout();
        // A stripe owns whole blocks of a segment tag, and whole worker numbers of a snowflake tag.
        let (slot, value, number) = match layout {
            None => (Slot::Segment, id, id / BLOCK),
            Some(layout) => {
                let worker = layout.worker_of(id);
                (Slot::Worker(worker), layout.decode(id).unwrap().0, worker.into())
            }
        };
        let owner = self.stripes.iter().position(|stripe| stripe.owns_number(number)).unwrap();
        let data = self.node.links[owner].data.lock();
        let mut own = data.moves.iter().rev().filter(|m| m.client == self.number && m.acknowledged);
        let reserved =
            own.any(|m| m.slot == slot && m.tag == name && (m.old..m.new).contains(&value));
        assert!(reserved, "{name} issued {id}, which was not reserved");
    }

    async fn client(self: Arc<Self>, mut random: Rng) {
        while !self.observer.is_calm.load(Relaxed) {
            let index = random.usize(..TAGS.len());
            let count = random.u64(1..30);
            // A snowflake tag has no consecutive IDs.
            let kinds = if is_segment_tag(index) { 3 } else { 2 };
            let mut request = match random.usize(..kinds) {
                0 => DrawRequest::UpTo(count),
                1 => DrawRequest::Exactly(count),
                _ => DrawRequest::Consecutive(count),
            };
            if is_segment_tag(index)
                && random.u8(..4) == 0
                && let Some(conditional) = self.conditional(index, count).await
            {
                request = conditional;
            }
            let outcome = match self.draw(index, request).await {
                Ok(id) if random.u8(..) < 8 => self.administer(index, id, &mut random).await,
                Err(refusal) if refusal.code == Code::NoTag => self.recreate(index).await,
                outcome => outcome.map(drop),
            };
            // No store ever goes backwards here, so nothing may be halted.
            let halted =
                |refusal: &Refusal| refusal.code == Code::Unsafe && refusal.message != NO_WORKER;
            assert!(!outcome.as_ref().is_err_and(halted), "{outcome:?}");
            pass_ms(random.u64(1..40)).await;
        }
    }

    /// A draw from the ID that a read says is next, unless the read fails.
    async fn conditional(&self, index: usize, count: u64) -> Option<DrawRequest> {
        let last = self.node.perform(TAGS[index].0, Operation::Read).await.ok()?;
        Some(DrawRequest::From { first: (last.unwrap_or(0) + 1) as u64, count })
    }

    async fn administer(
        &self,
        index: usize,
        last_id: u64,
        random: &mut Rng,
    ) -> Result<(), Refusal> {
        let (name, registry) = (TAGS[index].0, &self.node.registry);
        match random.u8(..5) {
            0 => Ok(registry.drop_tag(name).await?),
            1 if is_segment_tag(index) => {
                self.node.alter(name, &format!("max_step {}", random.u8(5..50))).await
            }
            1 if self.shared => {
                self.node.alter(name, ["workers 0-1", "workers 1"][random.usize(..2)]).await
            }
            2 => self.node.alter(name, &format!("reserve_for {}ms", random.u16(50..500))).await,
            _ => {
                let id = last_id + random.u64(..500);
                self.node.advance(name, id).await?;
                self.floors[index].fetch_max(id + 1, Relaxed);
                Ok(())
            }
        }
    }

    async fn recreate(&self, index: usize) -> Result<(), Refusal> {
        self.node.create(TAGS[index].0, TAGS[index].1).await
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let (shared, stores) = runtime().block_on(async {
            let setup = [Setup::alone, Setup::shared, Setup::striped][seed as usize % 3]();
            let node = setup.start().await;
            for (tag, settings) in TAGS {
                node.create(tag, settings).await.unwrap();
            }
            (setup.shared, setup.stores)
        });
        let observer = Observer {
            histories: TAGS.map(|(tag, _)| (tag, History::default())).into(),
            is_calm: false.into(),
        };
        let random = Rng::with_seed(seed);
        let mut world = Self {
            random,
            stores,
            shared,
            observer: observer.into(),
            machines: Vec::new(),
            starts: 0,
            now_ms: 0,
        };
        world.machines = (0..if shared { 3 } else { 1 }).map(|_| world.boot(0)).collect();
        world
    }

    fn boot(&mut self, skew_ms: i64) -> Machine<Process> {
        self.starts += 1;
        let runtime = runtime();
        let _context = runtime.enter();
        let mut setup =
            Setup { stores: self.stores.clone(), shared: self.shared, ..Setup::alone() };
        setup.options.declared.auto_create = Some(Vec::new());
        setup.clock.step(self.now_ms as i64 + skew_ms);
        let node = runtime.block_on(setup.try_start(self.starts)).unwrap();
        for link in &node.links {
            let observer = self.observer.clone();
            make_unreliable(link, self.random.fork(), move || observer.is_calm.load(Relaxed));
        }
        let stripes =
            self.stores.iter().map(|store| store.stripe.unwrap_or(Stripe::WHOLE)).collect();
        let process = Arc::new(Process {
            node,
            number: self.starts,
            shared: self.shared,
            stripes,
            observer: self.observer.clone(),
            floors: Default::default(),
        });
        let clients = (0..4).map(|_| process.clone().client(self.random.fork())).collect();
        Machine::new(process, setup.clock, clients, runtime, self.now_ms)
    }

    fn advance(&mut self, step_ms: u64) {
        self.now_ms += step_ms;
        self.machines.iter_mut().for_each(|machine| machine.run(self.now_ms, step_ms));
    }

    fn inject_fault(&mut self) {
        let index = self.random.usize(..self.machines.len());
        let size_ms = [1, 50, 700, 5000][self.random.usize(..4)];
        let direction = [-1, -1, 1][self.random.usize(..3)];
        let step_ms = size_ms * direction;
        let machine = &mut self.machines[index];
        match self.random.u8(..200) {
            0..4 => self.restart(index, false, step_ms),
            4..8 => self.restart(index, true, 0),
            8..10 => machine.paused_until_ms = self.now_ms + self.random.u64(..1500),
            10..13 => machine.clock.step(step_ms),
            13 => machine.clock.step(-DAY_MS),
            14 => machine.runtime.block_on(async { machine.clock.freeze() }),
            15..30 => machine
                .runtime
                .block_on(async { machine.clock.set(TestClock::START_MS + machine.now_ms) }),
            30..45 => self.stores.iter().for_each(|store| store.memory.deliver_delayed()),
            _ => {}
        }
    }

    fn restart(&mut self, index: usize, clean: bool, skew_ms: i64) {
        let Machine { process, runtime, .. } = &self.machines[index];
        if clean {
            // Its clients go on drawing while it closes.
            runtime.block_on(process.node.registry.close());
        }
        self.machines[index] = self.boot(skew_ms);
    }

    /// Once the faults stop, every node serves every tag again.
    fn recover(&mut self) {
        self.observer.is_calm.store(true, Relaxed);
        for machine in &self.machines {
            machine
                .runtime
                .block_on(async { machine.clock.set(TestClock::START_MS + machine.now_ms) });
        }
        // A node is far more patient with its own disk than with a network.
        let seconds = if self.shared { 60 } else { 150 };
        for _ in 0..seconds {
            self.advance(1000);
        }
        for Machine { process, runtime, .. } in &self.machines {
            for (index, (name, _)) in TAGS.iter().enumerate() {
                runtime.block_on(async {
                    pass_ms(1100).await;
                    if process.node.registry.open(name).await.is_err() {
                        process.recreate(index).await.unwrap();
                    }
                    process
                        .draw(index, DrawRequest::Exactly(5))
                        .await
                        .unwrap_or_else(|refusal| panic!("{name}: {refusal}"));
                });
            }
        }
    }
}

/// Returns every ID, by tag.
fn run(seed: u64) -> Vec<Vec<u64>> {
    let mut world = World::new(seed);
    for _ in 0..TURNS {
        let step_ms = world.random.u64(1..30);
        world.advance(step_ms);
        world.inject_fault();
    }
    world.recover();
    world.observer.histories.values().map(|history| history.check(1..=MAX_ID, 50)).collect()
}

#[test]
fn no_fault_repeats_an_id() {
    play_seeds("no_fault", run);
}

#[test]
fn a_seed_replays() {
    assert_replays(3, run);
}
