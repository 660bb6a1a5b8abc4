//! Where the scans of families' members have got to. Clients take a cursor for a number, and a store
//! resumes at a name, so the node keeps the name for each number.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// No cursor of a scan over tags is this high, and JavaScript still holds those above it exactly.
const FIRST: u64 = 1 << 52;

/// The most cursors that are kept. A scan needs two, and the oldest go first.
const MOST_KEPT: usize = 8192;

/// The cursors that this node has given out.
pub struct Cursors(Mutex<Kept>);

struct Kept {
    last: u64,
    by_cursor: BTreeMap<u64, Resumption>,
}

#[derive(Clone)]
struct Resumption {
    from: String,
    /// The cursor that came before in the same scan.
    previous: u64,
}

impl Cursors {
    /// Starts at a `random` number, so that another node's cursor is refused.
    pub fn new(random: u64) -> Self {
        Self(Kept { last: FIRST + random % (FIRST / 2), by_cursor: BTreeMap::new() }.into())
    }

    /// Whether the cursor is from a scan over members, and not over tags.
    pub fn is_for_members(cursor: u64) -> bool {
        cursor >= FIRST
    }

    /// Makes the cursor that follows `previous`, and resumes at the name `from`.
    pub fn add(&self, from: String, previous: u64) -> u64 {
        let Kept { last, by_cursor } = &mut *self.0.lock();
        *last += 1;
        by_cursor.insert(*last, Resumption { from, previous });
        if by_cursor.len() > MOST_KEPT {
            by_cursor.pop_first();
        }
        *last
    }

    /// The name that the cursor resumes at. It stays good until the next one is used, so that a call can
    /// be repeated.
    pub fn resume(&self, cursor: u64) -> Option<String> {
        let by_cursor = &mut self.0.lock().by_cursor;
        let Resumption { from, previous } = by_cursor.get(&cursor)?.clone();
        by_cursor.remove(&previous);
        Some(from)
    }
}
