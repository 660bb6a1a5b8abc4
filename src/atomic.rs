//! The atomics of the code that tests/loom.rs checks, which puts loom's in their place.

pub use std::sync::atomic::{AtomicU8, AtomicU64};
