//! The ring and the public API in process, beside what else could hand out numbers:
//! `cargo bench --bench ring`.

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Instant;

use nextid::__lock_free::{Ring, Run, Stripe};
use nextid::Engine;

const IDS: u64 = 1 << 24;
const ROUNDS: usize = 9;

/// UidGenerator's design: a slot for each ID. Here the slot's reader refills it, at no other cost.
struct SingleIds {
    cursor: AtomicU64,
    slots: Vec<AtomicU64>,
}

impl SingleIds {
    const SLOTS: u64 = 1 << 16;

    fn take(&self) -> u64 {
        let slot = &self.slots[(self.cursor.fetch_add(1, AcqRel) % Self::SLOTS) as usize];
        let id = slot.load(Acquire);
        slot.store(id + Self::SLOTS, Release);
        id
    }
}

/// Millions of IDs a second.
fn rate(threads: u64, batch: u64, draw: impl Fn() -> u64 + Sync) -> f64 {
    let started = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| (0..IDS / threads).for_each(|_| _ = black_box(draw())));
        }
    });
    (IDS * batch) as f64 / started.elapsed().as_secs_f64() / 1e6
}

/// Like [`rate`], through the public API. Each thread awaits its draws on a runtime of its own.
fn api_rate(threads: u64, batch: u64, draw: impl AsyncFn() -> u64 + Sync) -> f64 {
    let started = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                block_on(async {
                    for _ in 0..IDS / threads {
                        black_box(draw().await);
                    }
                })
            });
        }
    });
    (IDS * batch) as f64 / started.elapsed().as_secs_f64() / 1e6
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn main() {
    let directory = tempfile::tempdir().unwrap();
    let engine = block_on(Engine::open(directory.path().to_str().unwrap())).unwrap();
    let [single, batched] = ["single", "batched"].map(|name| block_on(engine.tag(name)).unwrap());
    let counter = AtomicU64::new(0);
    let mutex = Mutex::new(0u64);
    let ring = Ring::<16>::new();
    let singles =
        SingleIds { cursor: 0.into(), slots: (0..SingleIds::SLOTS).map(Into::into).collect() };
    let limit = black_box(1 << 60);
    ring.push(Run { ids: 0..limit, stripe: Stripe::WHOLE });
    let locked = || {
        let mut next = mutex.lock().unwrap();
        *next += 1;
        *next
    };
    let cases: [(&str, &dyn Fn(u64) -> f64); 8] = [
        ("A bare atomic counter", &|threads| rate(threads, 1, || counter.fetch_add(1, Relaxed))),
        ("A bare compare-and-swap loop", &|threads| {
            rate(threads, 1, || counter.fetch_update(Relaxed, Relaxed, |id| Some(id + 1)).unwrap())
        }),
        ("A mutex", &|threads| rate(threads, 1, locked)),
        ("A ring of single IDs", &|threads| rate(threads, 1, || singles.take())),
        ("The ring", &|threads| rate(threads, 1, || ring.take(1, 1, limit).unwrap().start)),
        ("The ring, 128 IDs at a time", &|threads| {
            rate(threads, 128, || ring.take(1, 128, limit).unwrap().start)
        }),
        ("`Tag::next`", &|threads| api_rate(threads, 1, async || single.next().await.unwrap())),
        ("`Tag::next_batch` of 128", &|threads| {
            api_rate(threads, 128, async || batched.next_batch(128).await.unwrap().next().unwrap())
        }),
    ];
    let mut samples = cases.map(|_| [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        for ((_, measure), samples) in cases.iter().zip(&mut samples) {
            for (threads, samples) in (1..).zip(samples) {
                samples.push(measure(threads));
            }
        }
    }
    let medians = samples.map(|both| {
        both.map(|mut runs| *runs.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1)
    });
    println!(
        "| Millions of IDs a second | One thread | Share of the counter | Two threads |\n|---|---|---|---|"
    );
    for ((name, _), [one, two]) in cases.iter().zip(medians) {
        println!("| {name} | {one:.0} | {:.0}% | {two:.0} |", 100.0 * one / medians[0][0]);
    }
}
