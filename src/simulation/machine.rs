//! What the seeded simulations share. Each node has a runtime of its own, on paused time, and the
//! nodes take turns: so a crash really ends a node's tasks, a pause really stops them, and a seed
//! replays.
//!
//! `SIMULATION_SEED=n` runs one seed, and `SIMULATION_SEEDS=n` that many.

use std::panic::RefUnwindSafe;

use fastrand::Rng;
use tokio::runtime::{Builder, Runtime};

use super::*;

/// One node with its clients, clock and runtime. `process` is what the clients share for one run of the
/// node. Dropping it ends its tasks.
pub struct Machine<T> {
    pub process: Arc<T>,
    pub clock: Arc<TestClock>,
    pub clients: JoinSet<()>,
    pub runtime: Runtime,
    pub paused_until_ms: u64,
    /// How far its own time has got.
    pub now_ms: u64,
}

impl<T> Machine<T> {
    /// A machine that starts at the simulation's time `now_ms`.
    pub fn new(
        process: Arc<T>,
        clock: Arc<TestClock>,
        clients: JoinSet<()>,
        runtime: Runtime,
        now_ms: u64,
    ) -> Self {
        Self { process, clock, clients, runtime, paused_until_ms: 0, now_ms }
    }

    /// Runs the `step_ms` that end at `now_ms`, unless it is paused.
    pub fn run(&mut self, now_ms: u64, step_ms: u64) {
        if self.paused_until_ms > now_ms {
            return;
        }
        let missed_ms = now_ms - step_ms - self.now_ms;
        self.now_ms = now_ms;
        self.runtime.block_on(async {
            tokio::time::advance(Duration::from_millis(missed_ms)).await;
            pass_ms(step_ms).await;
        });
        while let Some(client) = self.clients.try_join_next() {
            client.unwrap();
        }
    }
}

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// Makes calls on `link` fail in every way, while `is_calm` says no.
pub fn make_unreliable(
    link: &Memory,
    mut random: Rng,
    is_calm: impl Fn() -> bool + Send + 'static,
) {
    link.decide(move || match random.u16(..1000) {
        _ if is_calm() => Fate::Works,
        0..5 => Fate::Fails,
        5..15 => Fate::Unanswered,
        15..25 => Fate::Delayed,
        25 => Fate::Hangs,
        26..400 => Fate::Slow(Duration::from_millis(random.u64(..40))),
        _ => Fate::Works,
    });
}

/// Puts `data` in a store's place. What was sent to the old server never arrives, and the record of
/// moved marks is kept, since the checks read it.
pub fn replace_data(store: &Memory, data: Data) {
    store.deliver_delayed();
    let mut present = store.data.lock();
    *present = Data { moves: std::mem::take(&mut present.moves), ..data };
}

/// The tag of this name, or the member's family.
pub fn tag_of(name: &str) -> &str {
    name.split_inclusive(':').next().unwrap()
}

/// Plays the seeds that the environment asks for, or the first 150. `play` returns the IDs by tag.
pub fn play_seeds(name: &str, play: impl Fn(u64) -> Vec<Vec<u64>> + RefUnwindSafe) {
    let variable = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let seeds = match variable("SIMULATION_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..variable("SIMULATION_SEEDS").unwrap_or(150),
    };
    let play = |seed| {
        std::panic::catch_unwind(|| play(seed))
            .unwrap_or_else(|_| panic!("replay with: SIMULATION_SEED={seed} cargo test {name}"))
    };
    let ids: usize = seeds.clone().flat_map(play).map(|ids| ids.len()).sum();
    println!("seeds {seeds:?} issued {ids} IDs");
}

/// Plays each of the first `seeds` twice, and expects the same IDs.
pub fn assert_replays(seeds: u64, play: impl Fn(u64) -> Vec<Vec<u64>>) {
    for seed in 0..seeds {
        assert!(play(seed) == play(seed), "seed {seed} took another course");
    }
}
