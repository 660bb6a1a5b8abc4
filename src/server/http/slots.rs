//! The limit on HTTP connections. When all slots are taken, the connection that has gone longest
//! without a request is closed, so that idle sockets can't keep a health check out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::common::statistic::Statistic;

/// A fixed number of slots, one for each open connection.
pub struct ConnectionSlots {
    free: Arc<Semaphore>,
    /// The token that closes each connection, by the serial number of its latest use.
    taken: Mutex<BTreeMap<u64, CancellationToken>>,
    uses: Statistic,
}

/// One connection's slot. Dropping it frees the slot.
pub struct ConnectionSlot {
    /// The connection must end at once when this is cancelled.
    pub close: CancellationToken,
    slots: Arc<ConnectionSlots>,
    last_use: AtomicU64,
    _permit: OwnedSemaphorePermit,
}

impl ConnectionSlots {
    pub fn new(count: usize) -> Arc<Self> {
        Arc::new(Self {
            free: Semaphore::new(count).into(),
            taken: Mutex::default(),
            uses: Statistic::default(),
        })
    }

    /// If no slot is free, closes the connection that has been idle longest. Returns whether it
    /// did.
    pub fn make_room(&self) -> bool {
        if self.free.available_permits() > 0 {
            return false;
        }
        let Some((_, idlest)) = self.taken.lock().pop_first() else { return false };
        idlest.cancel();
        true
    }

    /// Takes a slot, and waits for one if none is free.
    pub async fn take(self: &Arc<Self>) -> ConnectionSlot {
        let _permit = self.free.clone().acquire_owned().await.expect("it is never closed");
        let slot = ConnectionSlot {
            close: CancellationToken::new(),
            slots: self.clone(),
            last_use: AtomicU64::new(0),
            _permit,
        };
        slot.note_use();
        slot
    }
}

impl ConnectionSlot {
    /// Records a request, which makes this the last connection to be closed for room.
    pub fn note_use(&self) {
        let mut taken = self.slots.taken.lock();
        let number = self.slots.uses.add(1);
        taken.remove(&self.last_use.swap(number, Relaxed));
        taken.insert(number, self.close.clone());
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.slots.taken.lock().remove(self.last_use.get_mut());
    }
}
