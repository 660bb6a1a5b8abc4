//! The interleavings of the lock-free code, up to a few preemptions, under loom's model of memory.
//! The product's own source files are compiled here, with loom's atomics in the place of std's.
#![allow(dead_code, unused_imports)]

mod leases;
mod rings;

mod atomic {
    pub use loom::sync::atomic::{AtomicI64, AtomicU8, AtomicU64};
}
#[path = "../../src/engine/clock/mod.rs"]
mod clock;
#[path = "../../src/engine/error.rs"]
mod error;
#[path = "../../src/engine/ids.rs"]
mod ids;
#[path = "../../src/engine/definition/snowflake/layout.rs"]
mod layout;
#[path = "../../src/engine/generator/snowflake/lease.rs"]
mod lease;
#[path = "../../src/engine/generator/segment/ring.rs"]
mod ring;
#[path = "../../src/engine/definition/snowflake/settings.rs"]
mod settings;
#[path = "../../src/engine/store/backend.rs"]
mod store;
#[path = "../../src/engine/stripe.rs"]
mod stripe;
#[path = "../../src/engine/tag/trigger.rs"]
mod trigger;
#[path = "../../src/engine/definition/snowflake/workers.rs"]
mod workers;

/// The paths that those files import from.
mod engine {
    pub(crate) use crate::{clock, error, ids, store, stripe};
    pub mod definition {
        pub(crate) use crate::settings::*;
    }
    pub mod generator {
        pub(crate) use crate::atomic;
    }
}

fn model(preemptions: usize, test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(test);
}
