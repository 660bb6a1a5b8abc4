//! The memory that all connections together may hold. When it is used up, the connection that holds
//! the most is closed, and not the one that happened to ask last.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// What any connection may hold without asking: a read and a watermark of output, with room to
/// spare. So ordinary traffic touches nothing shared, and no other client can get it closed.
pub const ALLOWANCE_BYTES: usize = 128 << 10;

pub struct Budget {
    limit_bytes: u64,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    total_bytes: u64,
    shares_made: u64,
    /// By the bytes and the number of each share, what closes its connection.
    shares: BTreeMap<(u64, u64), CancellationToken>,
}

/// One connection's part. Dropping it gives the bytes back.
pub struct Share {
    budget: Arc<Budget>,
    key: (u64, u64),
    close: CancellationToken,
}

impl Budget {
    pub fn new(limit_bytes: u64) -> Arc<Self> {
        Self { limit_bytes, ledger: Mutex::default() }.into()
    }

    /// What connections hold beyond their allowances.
    pub fn used_bytes(&self) -> u64 {
        self.ledger.lock().total_bytes
    }

    /// Once `close` is cancelled, the share counts as empty, and its holder must make that true.
    pub fn share(self: &Arc<Self>, close: CancellationToken) -> Share {
        let mut ledger = self.ledger.lock();
        ledger.shares_made += 1;
        Share { budget: self.clone(), key: (0, ledger.shares_made), close }
    }
}

impl Share {
    /// Returns whether the connection may go on.
    pub fn set(&mut self, held_bytes: usize) -> bool {
        let mut ledger = self.budget.ledger.lock();
        if ledger.shares.remove(&self.key).is_some() {
            ledger.total_bytes -= self.key.0;
        }
        self.key.0 = held_bytes.saturating_sub(ALLOWANCE_BYTES) as u64;
        if self.key.0 > 0 && !self.close.is_cancelled() {
            ledger.total_bytes += self.key.0;
            ledger.shares.insert(self.key, self.close.clone());
        }
        while ledger.total_bytes > self.budget.limit_bytes
            && let Some(((bytes, _), close)) = ledger.shares.pop_last()
        {
            ledger.total_bytes -= bytes;
            close.cancel();
        }
        !self.close.is_cancelled()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}
