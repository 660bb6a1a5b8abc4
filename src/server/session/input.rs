//! Where a session's next command comes from.

use bytes::{Buf, BytesMut};

use crate::server::commands::call::{Outcome, Reply, served};

/// The bytes of the commands that have yet to run.
pub struct Input<'i> {
    /// What is left of a transaction. It runs before anything more that was received.
    pub replay: &'i mut BytesMut,
    pub received: &'i mut BytesMut,
    /// Counts the commands that are taken.
    pub commands: &'i mut u64,
}

impl Input<'_> {
    /// The bytes that the next command starts with, if there is one.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        if self.replay.is_empty() { self.received } else { self.replay }
    }

    /// Removes this many commands, of this many bytes in all.
    #[inline]
    pub fn take(&mut self, commands: u64, len: usize) {
        *self.commands += commands;
        if self.replay.is_empty() {
            return self.received.advance(len);
        }
        self.replay.advance(len);
        if self.replay.is_empty() {
            *self.replay = BytesMut::new();
        }
    }

    /// Removes the commands that have this outcome, each of `len` bytes. After `EXEC`, its own come next.
    #[inline]
    pub fn take_served(&mut self, outcome: &mut Outcome<'_>, len: usize) {
        let commands = served(outcome);
        self.take(commands, len * commands as usize);
        if let Ok(Reply::Replay(_, commands)) = outcome {
            *self.replay = std::mem::take(commands);
        }
    }
}
