//! A snowflake's lease on a window of time.

use std::time::Duration;

use loom::sync::Arc;
use loom::thread::{self, JoinHandle};
use nextid::__lock_free::{
    self, BitFields, Clock, ClockReading, Layout, RollbackPolicy, SnowflakeSettings, TakeAttempt,
    Workers,
};

use crate::atomics::LoomAtomics;
use crate::model;

type Lease = __lock_free::Lease<LoomAtomics>;

const NOW_MS: u64 = 10;

/// A tick has two positions, so this is the first of `NOW_MS`.
const FIRST: u64 = 20;

struct Still;

impl Clock for Still {
    fn unix_ms(&self) -> u64 {
        NOW_MS
    }

    fn monotonic(&self) -> Duration {
        Duration::ZERO
    }
}

fn settings() -> SnowflakeSettings {
    let layout = Layout::new(BitFields::parse("time:20,worker:1,sequence:1").unwrap(), 0, 1);
    SnowflakeSettings {
        workers: Workers::all(&layout),
        layout,
        floor: 0,
        policy: RollbackPolicy::Continue,
        reserve_for_ms: 100,
        max_wait_ms: 100,
        max_borrow_ms: 100,
    }
}

fn lease_until(end_ms: u64) -> Arc<Lease> {
    let lease = Lease::new(0, FIRST, NOW_MS, &settings());
    lease.extend(end_ms, NOW_MS, &settings());
    Arc::new(lease)
}

/// The positions of exactly `count` IDs, or none.
fn draw_with(lease: &Lease, count: u64, settings: &SnowflakeSettings) -> Vec<u64> {
    loop {
        let now = ClockReading { ms: NOW_MS, seen_ms: lease.seen_ms(), position: lease.position() };
        match lease.take((count, count), now, &Still, settings) {
            Ok(TakeAttempt::Done(taken)) => {
                return taken.ids.map(|id| (id >> 2 << 1) | (id & 1)).collect();
            }
            Ok(TakeAttempt::Retry) => {}
            Err(_) => return Vec::new(),
        }
    }
}

fn draw(lease: &Lease, count: u64) -> Vec<u64> {
    draw_with(lease, count, &settings())
}

fn draw_elsewhere(lease: &Arc<Lease>, count: u64) -> JoinHandle<Vec<u64>> {
    let lease = lease.clone();
    thread::spawn(move || draw(&lease, count))
}

fn sorted(draws: &[Vec<u64>]) -> Vec<u64> {
    let mut all = draws.concat();
    all.sort_unstable();
    all
}

#[test]
fn draws_share_a_growing_window_and_never_pass_its_end() {
    model(3, || {
        let lease = lease_until(NOW_MS + 1);
        let (two, three) = (draw_elsewhere(&lease, 2), draw_elsewhere(&lease, 3));
        lease.extend(NOW_MS + 2, NOW_MS, &settings());
        let mut draws = vec![two.join().unwrap(), three.join().unwrap()];
        draws.extend((0..5).map(|_| draw(&lease, 1)));
        assert_eq!(sorted(&draws), [20, 21, 22, 23]);
    });
}

#[test]
fn what_closing_gives_back_is_never_taken() {
    model(4, || {
        let lease = lease_until(NOW_MS + 2);
        let reader = draw_elsewhere(&lease, 3);
        let unissued = (lease.close().unwrap()..24).collect();
        assert_eq!(sorted(&[unissued, reader.join().unwrap()]), [20, 21, 22, 23]);
    });
}

/// Even a draw that began before the window was revoked.
#[test]
fn the_next_lease_goes_on_above_every_draw_of_the_last() {
    model(4, || {
        let (old, new) = (lease_until(NOW_MS + 2), lease_until(NOW_MS + 4));
        let reader = draw_elsewhere(&old, 3);
        old.revoke();
        assert!(draw(&old, 1).is_empty());
        new.follow(&old, &settings());
        let (next, last) = (draw(&new, 1), reader.join().unwrap());
        assert_eq!(next, [if last.is_empty() { 20 } else { 24 }]);
    });
}

#[test]
fn a_jump_to_a_new_floor_never_moves_draws_back() {
    model(4, || {
        let lease = lease_until(NOW_MS + 4);
        let reader = draw_elsewhere(&lease, 3);
        let own = draw_with(&lease, 1, &SnowflakeSettings { floor: 22, ..settings() });
        let all = sorted(&[own.clone(), reader.join().unwrap(), draw(&lease, 1)]);
        assert!(own[0] >= 22 && all.len() == 5 && all.is_sorted_by(|a, b| a < b), "{all:?}");
    });
}
