//! The `[limits]` section, and its defaults.

use std::num::NonZeroU64;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::engine::{DEFAULT_MAX_MEMBERS, DEFAULT_MAX_TAGS, as_text};
use crate::server::refusal::{Code, Refusal};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub batch: NonZeroU64,
    pub multi: NonZeroU64,
    pub connection_buffer: ByteSize,
    pub total_buffer: ByteSize,
    pub connections: NonZeroU64,
    pub tags: NonZeroU64,
    pub members: NonZeroU64,
    #[serde(with = "as_text")]
    pub auth_timeout: Duration,
    #[serde(with = "as_text")]
    pub stall_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        let count = |count| NonZeroU64::new(count).expect("not zero");
        Self {
            batch: count(1_000_000),
            multi: count(2_000_000),
            connection_buffer: ByteSize::mib(256),
            total_buffer: ByteSize::gib(1),
            connections: count(10_000),
            tags: count(DEFAULT_MAX_TAGS),
            members: count(DEFAULT_MAX_MEMBERS),
            auth_timeout: Duration::from_secs(30),
            stall_timeout: Duration::from_secs(60),
        }
    }
}

impl Limits {
    /// Refuses a draw of more IDs than `limits.batch`.
    #[inline]
    pub fn check_batch(&self, count: u64) -> Result<(), Refusal> {
        let most = self.batch.get();
        if count <= most {
            return Ok(());
        }
        Err(Code::Limit.because(format!("one command gives at most {most} IDs; ask for fewer, raise limits.batch, or to reach a start value use SET")))
    }
}
