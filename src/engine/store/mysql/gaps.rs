//! The families in which someone's open transaction has locked the *gap* where a new member's row would go.
//!
//! No query shows such a lock. Only an insert meets it, and that holds up its whole batch for a second. So the
//! family then takes no new members for a while.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::warn;

/// A family is barred for this many times as long as its insert has held up the others.
const TIMES_HELD_UP: u32 = 10;
const SHORTEST_BAR: Duration = Duration::from_millis(100);
const LONGEST_BAR: Duration = Duration::from_secs(10);

/// How long after its bar a family is remembered.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

/// Until when each family is barred.
#[derive(Default)]
pub struct LockedGaps(Mutex<HashMap<String, Instant>>);

impl LockedGaps {
    /// Notes that an insert has met a lock, in a batch that `took` this long.
    pub fn note(&self, family: &str, took: Duration) {
        let (mut families, now) = (self.0.lock(), Instant::now());
        families.retain(|_, until| now < *until + REMEMBERED_FOR);
        let until = now + (took * TIMES_HELD_UP).clamp(SHORTEST_BAR, LONGEST_BAR);
        if families.insert(family.into(), until).is_none() {
            warn!(tag = family, "another transaction's lock keeps new members out of the family");
        }
    }

    /// Whether the family's new members count as locked.
    pub fn bars(&self, family: &str) -> bool {
        self.0.lock().get(family).is_some_and(|until| Instant::now() < *until)
    }

    /// Whether the family has met a lock lately.
    pub fn remembers(&self, family: &str) -> bool {
        self.0.lock().get(family).is_some_and(|until| Instant::now() < *until + REMEMBERED_FOR)
    }
}
