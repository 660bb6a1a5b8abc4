//! The scripts that this node knows, and the turns that they take. It knows no Lua.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::RwLock;
use sha1::{Digest, Sha1};
use tokio::sync::Mutex;

use crate::server::refusal::{Code, Refusal};

/// The most scripts that `SCRIPT LOAD` keeps.
const MOST_LOADED: usize = 1000;

/// How many of the latest scripts of `EVAL` are kept besides.
const MOST_RECENT: usize = 500;

/// Keys share this many locks.
const TURNS: usize = 4096;

/// The SHA-1 of a script's text, by which clients name it.
pub type Sha = [u8; 20];

/// The name of a script with this text.
pub fn sha_of(text: &[u8]) -> Sha {
    Sha1::digest(text).into()
}

/// A script's text, and what is known of how it runs.
pub struct Script {
    pub sha: Sha,
    pub text: Bytes,
    has_run: AtomicBool,
    may_conflict: AtomicBool,
}

impl Script {
    pub fn new(text: &[u8]) -> Self {
        Self {
            sha: sha_of(text),
            text: Bytes::copy_from_slice(text),
            has_run: false.into(),
            may_conflict: mentions(text, "set").into(),
        }
    }

    /// Whether it must have its keys to itself on this node. One that only draws needn't, and so shares
    /// commits with others.
    pub fn takes_turns(&self) -> bool {
        self.may_conflict.load(Relaxed) || !self.has_run.load(Relaxed)
    }

    /// Records a run, and whether a write of it depended on a read.
    pub fn note_run(&self, was_conditional: bool) {
        if was_conditional {
            self.may_conflict.store(true, Relaxed);
        }
        // Threads share this line of memory, so it is written only once.
        if !self.has_run.load(Relaxed) {
            self.has_run.store(true, Relaxed);
        }
    }
}

/// Whether a script's text has this word, in any case.
pub fn mentions(text: &[u8], word: &str) -> bool {
    text.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
}

/// The node's scripts and their locks.
pub struct Scripts {
    cache: RwLock<ScriptCache>,
    turns: Box<[Mutex<()>]>,
    hasher: RandomState,
    /// Held by a script that needs more than a moment, so that those never occupy more than one thread.
    pub long_run: Mutex<()>,
}

#[derive(Default)]
struct ScriptCache {
    loaded: HashMap<Sha, Arc<Script>>,
    recent: HashMap<Sha, Arc<Script>>,
    /// The same scripts, which `EVAL` so finds without SHA-1.
    recent_by_text: HashMap<Bytes, Arc<Script>>,
    /// The keys of `recent`, oldest first.
    order: VecDeque<Sha>,
}

impl Default for Scripts {
    fn default() -> Self {
        Self {
            cache: RwLock::default(),
            turns: (0..TURNS).map(|_| Mutex::new(())).collect(),
            hasher: RandomState::default(),
            long_run: Mutex::new(()),
        }
    }
}

impl Scripts {
    /// The script of this name, if it is cached.
    pub fn get(&self, sha: &Sha) -> Option<Arc<Script>> {
        let cache = self.cache.read();
        cache.recent.get(sha).or_else(|| cache.loaded.get(sha)).cloned()
    }

    /// The script with this text, if `EVAL` has run it lately.
    pub fn recent(&self, text: &[u8]) -> Option<Arc<Script>> {
        self.cache.read().recent_by_text.get(text).cloned()
    }

    /// Keeps a script of `EVAL`, until enough later ones have come.
    pub fn remember(&self, script: &Arc<Script>) {
        let mut cache = self.cache.write();
        cache.recent_by_text.insert(script.text.clone(), script.clone());
        if cache.recent.insert(script.sha, script.clone()).is_none() {
            cache.order.push_back(script.sha);
        }
        if cache.order.len() > MOST_RECENT
            && let Some(oldest) = cache.order.pop_front()
            && let Some(oldest) = cache.recent.remove(&oldest)
        {
            cache.recent_by_text.remove(&oldest.text);
        }
    }

    /// Keeps a script until [`Scripts::flush`].
    pub fn load(&self, script: Arc<Script>) -> Result<(), Refusal> {
        let mut cache = self.cache.write();
        if cache.loaded.len() >= MOST_LOADED && !cache.loaded.contains_key(&script.sha) {
            return Err(Code::Limit.because(format!(
                "{MOST_LOADED} scripts are loaded; use EVAL or SCRIPT FLUSH, and pass what varies in ARGV"
            )));
        }
        cache.loaded.insert(script.sha, script);
        Ok(())
    }

    pub fn flush(&self) {
        *self.cache.write() = ScriptCache::default();
    }

    /// The locks of these keys, in the one order in which every script takes them.
    pub fn turns_of<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) -> Vec<&Mutex<()>> {
        let mut indices: Vec<_> =
            keys.map(|key| self.hasher.hash_one(key) as usize % TURNS).collect();
        indices.sort_unstable();
        indices.dedup();
        indices.into_iter().map(|index| &self.turns[index]).collect()
    }
}
