//! Failovers that lose commits, from a seed, under an operator who acts only on errors: two in a row, during
//! a roll call or a rollout, with paused, late and short-lived nodes, restores under running nodes, and
//! midnight.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use fastrand::Rng;

use super::copies::{Sign, give_place};
use super::machine::{
    Machine, assert_replays, make_unreliable, play_seeds, replace_data, runtime, tag_of,
};
use super::*;
use crate::testing::support::history::History;

const TURNS: u64 = 300;
const MOST_LOSSES: u32 = 10;
const DAY_IDS: u64 = 1_000_000_000;

/// Midnight comes a few seconds into the run.
const START_MS: i64 = DAY_MS - 6000;

/// The names in the order of their first use, with the settings of the tag or the family. The first
/// [`LOOSE`] keep a reserve.
const NAMES: [(&str, &str); 10] = [
    ("loose", "step 2 max_step 20"),
    ("time", "kind snowflake layout time:41,worker:4,sequence:3 reserve_for 1s"),
    ("strict", "order strict"),
    ("seq:1", "kind family"),
    ("day", "period day digits 9"),
    ("shop:1", "kind family period day digits 9"),
    ("seq:2", "kind family"),
    ("late", "order strict"),
    ("late:1", "kind family"),
    ("seq:3", "kind family"),
];
const LOOSE: usize = 2;

/// What may happen in one run.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Scenario {
    /// No node dies, so nobody need act, and strict counters have no gap.
    AllSurvive,
    /// Nodes die and failovers lose nothing, with `trust_failover`. Nobody need act either.
    Trusted,
    /// Anything happens, with the default settings.
    Rough,
    /// The same with `failover_skip`.
    RoughWithSkip,
}

#[derive(Default)]
struct Observer {
    histories: [History; NAMES.len()],
    names_in_use: AtomicU64,
    /// The highest number that any counter has issued, without its date.
    highest: AtomicU64,
    is_calm: AtomicBool,
    clients_rest: AtomicBool,
}

struct Process {
    node: Node,
    number: u64,
    observer: Arc<Observer>,
}

struct World {
    scenario: Scenario,
    random: Rng,
    memory: Memory,
    replica: Data,
    backup: Data,
    machines: Vec<Machine<Process>>,
    observer: Arc<Observer>,
    losses: u32,
    starts: u64,
    now_ms: u64,
}

impl Process {
    async fn draw(&self, index: usize, count: u64) -> Result<(), Refusal> {
        let ((name, settings), history) = (NAMES[index], &self.observer.histories[index]);
        let started = history.ask(count);
        let ids = match self.node.draw(name, DrawRequest::Exactly(count)).await {
            Ok(ids) => ids,
            Err(refusal) => {
                // A refusal by a doubt has drawn nothing, so it explains no gap.
                if refusal.code == Code::NoTag || refusal.message.contains("in doubt") {
                    history.withdraw(count);
                }
                if refusal.code == Code::NoTag {
                    self.node.create(tag_of(name), settings).await?;
                }
                assert!(!refusal.message.contains("halted"), "{name}: {refusal}");
                return Err(refusal);
            }
        };
        history.record((index < LOOSE).then_some(self.number), started, &ids);
        if name != "time" {
            let last = ids[ids.len() - 1];
            let number = if settings.contains("period") { last % DAY_IDS } else { last };
            self.observer.highest.fetch_max(number, Relaxed);
        }
        Ok(())
    }

    async fn client(self: Arc<Self>, mut random: Rng) {
        loop {
            if self.observer.clients_rest.load(Relaxed) {
                pass_ms(1000).await;
                continue;
            }
            let index = random.usize(..self.observer.names_in_use.load(Relaxed) as usize);
            let _ = self.draw(index, random.u64(1..8)).await;
            pass_ms(random.u64(1..150)).await;
        }
    }
}

impl World {
    fn new(seed: u64) -> Self {
        use Scenario::{AllSurvive, Rough, RoughWithSkip, Trusted};
        let memory = Memory::default();
        memory.data.lock().head.server = Some("first".into());
        give_place(&memory);
        let mut world = Self {
            scenario: [AllSurvive, Rough, Trusted, Rough, RoughWithSkip][seed as usize % 5],
            random: Rng::with_seed(seed),
            memory,
            replica: Data::default(),
            backup: Data::default(),
            machines: Vec::new(),
            observer: Arc::default(),
            losses: 0,
            starts: 0,
            now_ms: 0,
        };
        world.observer.names_in_use.store(1, Relaxed);
        world.machines = (0..3).map(|_| world.boot()).collect();
        world.replicate();
        world.backup = world.replica.clone();
        world
    }

    fn note(&self, event: impl std::fmt::Display) {
        println!("{} ms, {:?}: {event}", self.now_ms, self.scenario);
    }

    fn boot(&mut self) -> Machine<Process> {
        self.starts += 1;
        let runtime = runtime();
        let _context = runtime.enter();
        let setup = Setup {
            stores: vec![StoreSetup::on(self.memory.clone())],
            failover_skip: (self.scenario == Scenario::RoughWithSkip).then_some(SKIP),
            trust_failover: self.scenario == Scenario::Trusted,
            ..Setup::shared()
        };
        setup.clock.step(START_MS + self.now_ms as i64 + self.random.i64(-300..300));
        let node = runtime.block_on(setup.try_start(self.starts as usize)).unwrap();
        let observer = self.observer.clone();
        let mut random = self.random.fork();
        if self.scenario == Scenario::AllSurvive {
            node.links[0].decide(move || Fate::Slow(Duration::from_millis(random.u64(..12))));
        } else {
            make_unreliable(&node.links[0], random, move || observer.is_calm.load(Relaxed));
        }
        let process =
            Arc::new(Process { node, number: self.starts, observer: self.observer.clone() });
        let clients = (0..3).map(|_| process.clone().client(self.random.fork())).collect();
        Machine::new(process, setup.clock, clients, runtime, self.now_ms)
    }

    fn advance(&mut self, step_ms: u64) {
        self.now_ms += step_ms;
        self.machines.iter_mut().for_each(|machine| machine.run(self.now_ms, step_ms));
    }

    /// Lets time pass without any request.
    fn rest(&mut self, seconds: u64) {
        self.observer.clients_rest.store(true, Relaxed);
        for _ in 0..seconds * 4 {
            self.advance(250);
        }
        self.observer.clients_rest.store(false, Relaxed);
    }

    /// Runs `work` on one node, while all go on.
    fn on_node<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        index: usize,
        work: impl FnOnce(Arc<Process>) -> F,
    ) -> T {
        let machine = &mut self.machines[index];
        machine.paused_until_ms = 0;
        let task = machine.runtime.spawn(work(machine.process.clone()));
        while !task.is_finished() {
            self.advance(10);
        }
        futures_util::FutureExt::now_or_never(task).unwrap().unwrap()
    }

    fn act(&mut self) {
        let node = self.random.usize(..3);
        let is_rough = matches!(self.scenario, Scenario::Rough | Scenario::RoughWithSkip);
        match self.random.u16(..300) {
            0..12 => self.replicate(),
            12..18 => self.fail_over(),
            18 => {
                self.fail_over();
                let pause_ms = self.random.u64(1..4000);
                for _ in 0..pause_ms / 50 {
                    self.advance(50);
                }
                self.fail_over();
            }
            19..22 => self.machines[node].paused_until_ms = self.now_ms + self.random.u64(..5000),
            22 => {
                self.note(format_args!("node {node} is paused for long"));
                self.machines[node].paused_until_ms =
                    self.now_ms + self.random.u64(60_000..100_000);
                if self.random.bool() {
                    self.fail_over();
                }
                self.rest(75);
            }
            23..26 => self.restart(node),
            26..28 if self.scenario != Scenario::AllSurvive => {
                self.note(format_args!("node {node} is killed"));
                self.machines[node] = self.boot();
            }
            28..30 if self.scenario != Scenario::AllSurvive => self.run_a_job(),
            30 if is_rough => self.backup = self.memory.data.lock().clone(),
            31 if is_rough => self.restore(),
            32..50 => self.memory.deliver_delayed(),
            50..70 if is_rough => self.follow_advice(node),
            _ => {}
        }
    }

    fn replicate(&mut self) {
        self.replica = self.memory.data.lock().clone();
    }

    fn restart(&mut self, node: usize) {
        self.note(format_args!("node {node} is restarted"));
        self.on_node(node, async |process| process.node.registry.close().await);
        self.machines[node] = self.boot();
        // A stop that the replica lacks is as good as a death.
        if self.scenario == Scenario::AllSurvive {
            self.replicate();
        }
    }

    /// A program opens an engine, draws a few IDs, and ends.
    fn run_a_job(&mut self) {
        self.note("a job runs");
        let job = self.boot();
        self.machines.push(job);
        for _ in 0..self.random.u8(1..20) {
            self.advance(20);
        }
        // The other nodes use this name only late in the run, so they can't put its IDs back.
        let _ = self.on_node(3, async |process| process.draw(NAMES.len() - 1, 1).await);
        if self.random.bool() {
            self.on_node(3, async |process| process.node.registry.close().await);
        }
        self.machines.pop();
    }

    /// Nothing covers a process that no other has seen, and that ends before it can show itself.
    fn have_all_seen_each_other(&self) -> bool {
        self.machines.iter().all(|machine| machine.process.node.has_seen_all_who_use(&self.memory))
    }

    fn fail_over(&mut self) {
        if self.losses == MOST_LOSSES {
            return;
        }
        // A skip is too small if the failover also loses the record of the one before.
        let term = |data: &Data| Header::parse(data.head.header.as_ref().unwrap()).unwrap().primary;
        let loses_a_skip = self.scenario == Scenario::RoughWithSkip
            && term(&self.replica) != term(&self.memory.data.lock());
        if self.scenario == Scenario::Trusted || loses_a_skip || !self.have_all_seen_each_other() {
            self.replicate();
        }
        self.note("it fails over");
        let mut promoted = self.replica.clone();
        promoted.head.server = Some(format!("promoted as {}", self.losses));
        self.lose_data(promoted);
    }

    /// Puts the backup in the store's place, or on another server.
    fn restore(&mut self) {
        if self.losses == MOST_LOSSES || !self.have_all_seen_each_other() {
            return;
        }
        let sign = self.random.choice(Sign::ALL).unwrap();
        let mut copy = sign.on(self.backup.clone(), format!("restored as {}", self.losses));
        let server = self.memory.data.lock().head.server.clone();
        copy.head.server =
            if self.random.bool() { Some(format!("restored as {}", self.losses)) } else { server };
        self.note(format_args!("it is restored, with {sign:?} on {:?}", copy.head.server));
        self.lose_data(copy);
        self.replicate();
    }

    fn lose_data(&mut self, data: Data) {
        self.losses += 1;
        replace_data(&self.memory, data);
    }

    /// Gives the general skip if a draw's error asks for one.
    fn follow_advice(&mut self, node: usize) {
        let index = self.random.usize(..self.observer.names_in_use.load(Relaxed) as usize);
        let drawn = self.on_node(node, async move |process| process.draw(index, 1).await);
        if drawn.is_err_and(|refusal| refusal.code == Code::Unsafe) {
            let ids = self.observer.highest.load(Relaxed).min(DAY_IDS / 16) + 1000;
            self.note(format_args!("an admin skips {ids}"));
            let _ = self.on_node(node, async move |process| process.node.skip("*", ids).await);
            // The manual asks for more if a skip is lost, and with it how far a snowflake tag had gone.
            self.replicate();
            self.backup = self.replica.clone();
        }
    }

    /// Once the faults stop, every node serves every name.
    fn recover(&mut self) {
        self.observer.is_calm.store(true, Relaxed);
        self.machines.iter_mut().for_each(|machine| machine.paused_until_ms = 0);
        self.observer.names_in_use.store(NAMES.len() as u64, Relaxed);
        self.rest(15);
        if matches!(self.scenario, Scenario::Rough | Scenario::RoughWithSkip) {
            for turn in 0..40 {
                self.follow_advice(turn % 3);
            }
            self.rest(3);
        }
        for (index, node) in (0..NAMES.len()).flat_map(|index| [0, 1, 2].map(|node| (index, node)))
        {
            let draw = async move |process: Arc<Process>| {
                let _ = process.draw(index, 1).await;
                process.draw(index, 5).await
            };
            self.on_node(node, draw)
                .unwrap_or_else(|refusal| panic!("{}: {refusal}", NAMES[index].0));
        }
    }
}

/// Returns every ID, by name.
fn run(seed: u64) -> Vec<Vec<u64>> {
    let mut world = World::new(seed);
    for turn in 0..TURNS {
        world.observer.names_in_use.store(NAMES.len().min(6 + turn as usize / 60) as u64, Relaxed);
        let step_ms = world.random.u64(1..200);
        world.advance(step_ms);
        world.act();
    }
    world.recover();
    let has_no_skips = matches!(world.scenario, Scenario::AllSurvive | Scenario::Trusted);
    let check = |(index, history): (usize, &History)| {
        if index < LOOSE {
            return history.check(1..=MAX_ID, 15);
        }
        if has_no_skips && !NAMES[index].1.contains("period") {
            history.check_dense(15);
        }
        history.check_strict(1..=MAX_ID, 15)
    };
    world.observer.histories.iter().enumerate().map(check).collect()
}

#[test]
fn no_failover_repeats_an_id() {
    play_seeds("no_failover", run);
}

#[test]
fn a_seed_replays() {
    assert_replays(5, run);
}
