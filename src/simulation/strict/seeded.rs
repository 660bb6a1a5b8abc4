//! Strict counters on three nodes under random faults from a seed, while tags and families are created
//! under the very names that are being drawn from. Every third seed has no fault, and so no gap.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;

use super::super::machine::{Machine, assert_replays, make_unreliable, play_seeds, runtime};
use super::*;
use crate::testing::support::history::History;

/// The faults end at `CALM_FROM`, and every counter must then serve again.
const TURNS: u64 = 460;
const CALM_FROM: u64 = 360;

const TAGS: [(&str, &str); 5] = [
    ("strict", "order strict"),
    ("seq:", "kind family"),
    ("new:", "kind family"),
    ("day", "period day timezone Asia/Tokyo"),
    ("shop:", "kind family period day timezone Asia/Tokyo"),
];

const NAMES: [&str; 5] = ["strict", "seq:1", "seq:2", "day", "shop:1"];
/// Which of [`NAMES`] have a period.
const WITH_A_PERIOD: Range<usize> = 3..5;

/// A name under `new:` is first used after each this many turns.
const TURNS_PER_NAME: u64 = 20;

/// Midnight in Tokyo comes two seconds into the run.
const START_MS: i64 = 15 * 3_600_000 - 2000;

struct Observer {
    /// Those of `NAMES`, and then of each name under `new:`.
    histories: Vec<History>,
    turn: AtomicU64,
    has_faults: bool,
}

struct Process {
    node: Node,
    observer: Arc<Observer>,
}

impl Process {
    async fn client(self: Arc<Self>, mut random: Rng) {
        let Self { node, observer } = &*self;
        while let turn @ ..TURNS = observer.turn.load(Relaxed) {
            let newest = turn / TURNS_PER_NAME;
            let index = random.usize(..NAMES.len() + 2);
            let (name, history) = match NAMES.get(index) {
                Some(name) => (name.to_string(), index),
                None => (format!("new:{newest}:x"), NAMES.len() + newest as usize),
            };
            let history = &observer.histories[history];
            let count = random.u64(1..5);
            let outcome = match random.u8(..20) {
                0..3 => self.read(&name, history).await.map(drop),
                3 => self.create_over(newest + random.u64(..2), &mut random).await,
                4..9 => self.compare_and_draw(&name, history, count).await,
                _ => {
                    let started = history.ask(count);
                    let drawn = node.draw(&name, DrawRequest::Consecutive(count)).await;
                    drawn.map(|ids| history.record(None, started, &ids))
                }
            };
            let is_expected =
                |refusal: &Refusal| observer.has_faults && refusal.code == Code::Loading;
            assert!(outcome.as_ref().err().is_none_or(is_expected), "{name}: {outcome:?}");
            pass_ms(random.u64(..25)).await;
        }
    }

    async fn read(&self, name: &str, history: &History) -> Result<u64, Refusal> {
        let started = history.start();
        let last = self.node.perform(name, Operation::Read).await?.unwrap_or(0) as u64;
        history.record_read(started, last);
        Ok(last)
    }

    async fn compare_and_draw(
        &self,
        name: &str,
        history: &History,
        count: u64,
    ) -> Result<(), Refusal> {
        let first = self.read(name, history).await? + 1;
        let started = history.ask(count);
        let ids = self.node.draw_from(name, first, count).await?;
        history.record_conditional(started, first..first + count, ids.as_deref());
        Ok(())
    }

    /// Races the first use of a member, with a tag of its name or a family above it.
    async fn create_over(&self, number: u64, random: &mut Rng) -> Result<(), Refusal> {
        let created = if random.bool() {
            self.node.create(&format!("new:{number}:x"), "order strict").await
        } else {
            self.node.create(&format!("new:{number}:"), "kind family").await
        };
        match created {
            Err(refusal) if refusal.message.contains("in use as a member") => Ok(()),
            created => created,
        }
    }
}

struct World {
    random: Rng,
    memory: Memory,
    observer: Arc<Observer>,
    now_ms: u64,
}

impl World {
    fn setup(&self) -> Setup {
        Setup { stores: vec![StoreSetup::on(self.memory.clone())], ..Setup::shared() }
    }

    /// The nodes' clocks differ by up to two seconds.
    fn boot(&mut self) -> Machine<Process> {
        let runtime = runtime();
        let _context = runtime.enter();
        let setup = self.setup();
        setup.clock.step(START_MS + self.now_ms as i64 + self.random.i64(-1000..1000));
        let node = runtime.block_on(setup.start());
        let observer = self.observer.clone();
        let mut random = self.random.fork();
        if observer.has_faults {
            let observer = observer.clone();
            let is_calm = move || observer.turn.load(Relaxed) >= CALM_FROM;
            make_unreliable(&node.links[0], random, is_calm);
        } else {
            node.links[0].decide(move || Fate::Slow(Duration::from_millis(random.u64(..12))));
        }
        let process = Arc::new(Process { node, observer });
        let clients = (0..4).map(|_| process.clone().client(self.random.fork())).collect();
        Machine::new(process, setup.clock, clients, runtime, self.now_ms)
    }

    fn inject_fault(&mut self, machine: &mut Machine<Process>) {
        match self.random.u8(..150) {
            0..3 => *machine = self.boot(),
            3..5 => {
                machine.runtime.block_on(machine.process.node.registry.close());
                *machine = self.boot();
            }
            5..7 => machine.paused_until_ms = self.now_ms + self.random.u64(..1500),
            7..9 => {
                let wrong_ms = START_MS + self.random.i64(-40_000_000..40_000_000);
                let wrong_ms = TestClock::START_MS.saturating_add_signed(wrong_ms);
                machine.runtime.block_on(async { machine.clock.set(wrong_ms) });
            }
            9..25 => self.memory.deliver_delayed(),
            _ => {}
        }
    }
}

/// Returns every ID, by name.
fn run(seed: u64) -> Vec<Vec<u64>> {
    let histories = (0..NAMES.len() as u64 + TURNS / TURNS_PER_NAME).map(|_| History::default());
    let has_faults = !seed.is_multiple_of(3);
    let observer =
        Arc::new(Observer { histories: histories.collect(), turn: 0.into(), has_faults });
    let random = Rng::with_seed(seed);
    let memory = Memory::default();
    let mut world = World { random, memory, observer: observer.clone(), now_ms: 0 };
    world.memory.data.lock().head.server = Some("first".into());
    runtime().block_on(async {
        let node = world.setup().start().await;
        for (tag, settings) in TAGS {
            node.create(tag, settings).await.unwrap();
        }
    });
    let mut machines = [(); 3].map(|()| world.boot());
    // After the last turn, the clients get the time to finish.
    for turn in 0..TURNS + 5 {
        let step_ms = if turn < CALM_FROM { world.random.u64(1..30) } else { 60 };
        world.now_ms += step_ms;
        observer.turn.store(turn, Relaxed);
        machines.iter_mut().for_each(|machine| machine.run(world.now_ms, step_ms));
        if has_faults && turn < CALM_FROM {
            let index = world.random.usize(..3);
            world.inject_fault(&mut machines[index]);
        }
    }
    let check = |(index, history): (usize, &History)| {
        let least = if index < NAMES.len() { 10 } else { 1 };
        let ids = history.check_strict(1..=MAX_ID, least);
        assert!(has_faults || history.unanswered() == 0);
        if !WITH_A_PERIOD.contains(&index) {
            history.check_dense(least);
        } else if !has_faults {
            let starts: Vec<_> = ids.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]).collect();
            assert_eq!(starts, [20240101000001, 20240102000001], "each day is whole");
        }
        ids
    };
    let used = |(index, history): &(usize, &History)| *index < NAMES.len() || history.count() > 0;
    observer.histories.iter().enumerate().filter(used).map(check).collect()
}

#[test]
fn no_strict_counter_repeats_an_id() {
    play_seeds("no_strict", run);
}

#[test]
fn a_seed_replays() {
    assert_replays(3, run);
}
