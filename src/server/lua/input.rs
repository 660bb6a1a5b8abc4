//! What a script is started with, and how it can end.

use std::hash::RandomState;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::server::refusal::Refusal;
use crate::server::resp::Frame;
use crate::server::service::scripts::Script;

/// A key or an argument. Most are short.
pub type Word = SmallVec<[u8; 32]>;

/// A script with its arguments. Given the same replies, it sends the same commands each time it is started.
pub struct ScriptInput {
    pub script: Arc<Script>,
    /// `KEYS`, and then `ARGV`.
    pub values: SmallVec<[Word; 3]>,
    pub key_count: usize,
    /// The source of `math.random`.
    pub random: RandomState,
}

impl ScriptInput {
    /// The script's `KEYS`.
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.values[..self.key_count].iter().map(|key| &key[..])
    }
}

/// Carries out a script's commands.
pub trait Host {
    /// The reply to the request, in RESP2. `None` stops the script.
    fn call(&mut self, request: &[u8]) -> Option<&[u8]>;
}

/// How much a script may work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Allowance {
    /// About as much as one connection's turn.
    Quick,
    /// Up to the limit.
    Full,
}

/// Why a script is no longer running.
pub enum Ending {
    Returned(Frame),
    Failed(Refusal),
    /// Its host has stopped it.
    Stopped,
    /// It has used up [`Allowance::Quick`].
    NeedsMore,
}
