//! Everything that hands out IDs and keeps them unique. It knows nothing of RESP, HTTP or config files.
//!
//! The names that this file exports are the engine's *front door*. The server and the public API can
//! reach nothing else, since all modules but [`maintenance`] are private. Most work goes through [`Registry`].

mod catalog;
mod clock;
mod defaults;
mod definition;
mod directory;
mod editor;
mod error;
mod generator;
mod ids;
mod journal;
pub mod maintenance;
mod old_formats;
mod readiness;
mod records;
mod registry;
mod report;
mod store;
mod stripe;
mod supply;
mod tag;
mod token;
mod watch;

pub use catalog::{DEFAULT_MAX_TAGS, DeclaredTags, EngineSettings};
pub use clock::{Clock, SystemClock, as_text, format_duration, millis, rfc3339, timestamp};
pub use definition::{
    Boundary, ChangeContext, Definition, GivenSettings, PeriodLength, TagKind, TextFormat,
    TokenKeys, WorkerPin, check_name, just_after,
};
pub use directory::{FIELD_SEPARATOR, Source, field_name};
pub use editor::{Asker, StartError};
pub use error::{Doubt, Error, ErrorKind, Unpurgeable};
pub use generator::DrawRequest;
pub use ids::{Ids, MAX_ID, MAX_NARROW_ID, Series};
pub use journal::{Author, JOURNAL, NOTICE};
pub use registry::{Done, Drawn, Registry, Skipped};
pub use report::{NodeReport, NodeState, StoreReport, TagReport, roughly, settings_in_force};
pub use store::{
    Bound, Concerns, DEFAULT_CACHE, DEFAULT_MAX_MEMBERS, DEFAULT_STORE, DEFAULT_TIMEOUT, Location,
    Loss, StoreSettings, check_cache, host_name, repair_command, store_advice,
};
pub use stripe::Stripe;
pub use supply::{Operation, draw_without_waiting};
pub use tag::{Counts, MAX_STORES, StoreSet, Tag, TagState, TokenAnswer};
pub use token::{TokenCodec, TokenKey};

/// The lock-free parts, for `tests/loom` and `benches/ring.rs`. They are no part of the public API,
/// and change without notice.
pub mod lock_free {
    pub use super::clock::Clock;
    pub use super::definition::{BitFields, Layout, RollbackPolicy, SnowflakeSettings, Workers};
    pub use super::generator::atomic::{Atomic, Atomics};
    pub use super::generator::{ClockReading, Lease, Ring, Run, TakeAttempt};
    pub use super::stripe::Stripe;
    pub use super::tag::Trigger;
}

/// What the simulation and other modules' tests need from behind the front door.
#[cfg(test)]
pub mod internals {
    pub use super::catalog::Routes;
    pub use super::clock::TestClock;
    pub use super::definition::{Halt, PRESETS, SETTINGS, Stage, StageEvent, StoredTag};
    pub use super::error::HaltCause;
    pub use super::maintenance::*;
    pub use super::report::Forecast;
    pub use super::store::memory::{Data, Fate, Memory};
    pub use super::store::{Access, COUNTERS_KEPT, Header, PAGE, Place, Record, Slot, Store};
    pub use super::stripe::BLOCK;
    pub use super::supply::draw_ids;
    pub use super::*;
}
