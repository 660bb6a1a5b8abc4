//! The memory that all connections together may hold. When it is used up, the connection that holds
//! the most is closed, and not the one that happened to ask last.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// What any connection may hold without asking: a read and a watermark of output, with room to
/// spare. So ordinary traffic touches nothing shared, and no other client can get it closed.
pub const ALLOWANCE_BYTES: usize = 128 << 10;

/// The limit `limits.total_buffer`, and what each connection holds of it.
pub struct Budget {
    limit_bytes: u64,
    usage: Mutex<BudgetUsage>,
}

/// One connection's part of the budget. Dropping it gives the bytes back.
pub struct Share {
    budget: Arc<Budget>,
    /// What it holds beyond the allowance.
    bytes: u64,
    /// Tells it from other shares of the same size.
    number: u64,
    close: CancellationToken,
}

impl Budget {
    pub fn new(limit_bytes: u64) -> Arc<Self> {
        Self { limit_bytes, usage: Mutex::default() }.into()
    }

    /// What connections hold beyond their allowances.
    pub fn used_bytes(&self) -> u64 {
        self.usage.lock().total_bytes
    }

    /// Makes an empty share. If the budget evicts it, `close` is cancelled: the share then counts
    /// as empty, and its holder must free the memory.
    pub fn share(self: &Arc<Self>, close: CancellationToken) -> Share {
        let mut usage = self.usage.lock();
        usage.shares_made += 1;
        Share { budget: self.clone(), bytes: 0, number: usage.shares_made, close }
    }
}

impl Share {
    /// Records how much the connection holds, and evicts the largest shares until the total fits.
    /// Returns `false` if this one has been evicted.
    pub fn set(&mut self, held_bytes: usize) -> bool {
        let mut usage = self.budget.usage.lock();
        if usage.shares.remove(&(self.bytes, self.number)).is_some() {
            usage.total_bytes -= self.bytes;
        }
        self.bytes = held_bytes.saturating_sub(ALLOWANCE_BYTES) as u64;
        if self.bytes > 0 && !self.close.is_cancelled() {
            usage.total_bytes += self.bytes;
            usage.shares.insert((self.bytes, self.number), self.close.clone());
        }
        while usage.total_bytes > self.budget.limit_bytes
            && let Some(((bytes, _), close)) = usage.shares.pop_last()
        {
            usage.total_bytes -= bytes;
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

#[derive(Default)]
struct BudgetUsage {
    total_bytes: u64,
    shares_made: u64,
    /// The token that closes each share's connection, by the share's bytes and then its number.
    shares: BTreeMap<(u64, u64), CancellationToken>,
}
