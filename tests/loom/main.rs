//! The interleavings of the lock-free code, up to a few preemptions, under loom's model of memory.
//! The product's own source files are compiled here, with loom's atomics in the place of std's.
#![allow(dead_code, unused_imports)]

mod leases;
mod rings;

mod atomic {
    pub use loom::sync::atomic::{AtomicI64, AtomicU8, AtomicU64};
}
#[path = "../../src/clock/mod.rs"]
mod clock;
#[path = "../../src/ids.rs"]
mod ids;
#[path = "../../src/snowflake/layout.rs"]
mod layout;
#[path = "../../src/snowflake/lease.rs"]
mod lease;
#[path = "../../src/refusal.rs"]
mod refusal;
#[path = "../../src/segment/ring.rs"]
mod ring;
#[path = "../../src/snowflake/settings.rs"]
mod settings;
#[path = "../../src/store/backend.rs"]
mod store;
#[path = "../../src/stripe.rs"]
mod stripe;
#[path = "../../src/tag/trigger.rs"]
mod trigger;
#[path = "../../src/snowflake/workers.rs"]
mod workers;

use layout::Layout;

fn model(preemptions: usize, test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(test);
}
