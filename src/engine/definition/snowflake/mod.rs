//! The settings of a snowflake tag: the layout of its bits, its worker numbers and its limits in time.

mod layout;
mod settings;
mod workers;

pub use layout::{Fields, Layout, PRESETS};
pub use settings::{RollbackPolicy, SnowflakeSettings, behind_clock, exhausted};
pub use workers::{NO_WORKER, WorkerPin, Workers, mark_of};
