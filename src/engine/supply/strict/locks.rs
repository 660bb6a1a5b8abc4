//! The counters whose rows someone else's transaction has locked. Their requests stay out of the batches for a
//! while, since each try holds up all the others.
//!
//! An add waits only briefly for a row, and the store then says which rows are locked. So a lock stops only its own
//! counter.

use std::collections::BTreeMap;
use std::time::Duration;

use smol_str::SmolStr;
use tokio::time::Instant;

/// The pause doubles with each try. At the longest, requests are refused and wait no more.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(512);

/// A tag's name, and for a member the rest of its own.
pub type CounterName = (SmolStr, Option<SmolStr>);

/// The counters that were locked at their last try.
#[derive(Default)]
pub struct Locks(BTreeMap<CounterName, Lock>);

/// How long a counter is left alone.
#[derive(Clone, Copy)]
pub struct Lock {
    pause: Duration,
    pub until: Instant,
}

impl Locks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The counter's lock, unless it is time for another try.
    pub fn get(&self, name: &CounterName, now: Instant) -> Option<Lock> {
        self.0.get(name).copied().filter(|lock| now < lock.until)
    }

    /// Notes that a try has met a lock.
    pub fn note(&mut self, name: CounterName) -> Lock {
        let pause = self.0.get(&name).map_or(FIRST_PAUSE, |old| LONGEST_PAUSE.min(old.pause * 2));
        let lock = Lock { pause, until: Instant::now() + pause };
        self.0.insert(name, lock);
        lock
    }

    /// Notes that a try has met none.
    pub fn remove(&mut self, name: &CounterName) {
        self.0.remove(name);
    }

    /// Forgets the counters that nobody has asked for since their pause.
    pub fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, lock| now < lock.until + LONGEST_PAUSE * 2);
    }
}

impl Lock {
    /// Whether it has lasted so long that requests are refused.
    pub fn is_lasting(self) -> bool {
        self.pause == LONGEST_PAUSE
    }
}
