//! The atomics of the code that tests/loom checks, which puts loom's in their place.

pub use std::sync::atomic::{AtomicI64, AtomicU8, AtomicU64};
