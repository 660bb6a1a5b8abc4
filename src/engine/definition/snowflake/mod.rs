//! The settings of a snowflake tag: the layout of its bits, its worker numbers and its limits in time.

mod layout;
mod settings;
mod workers;

pub use layout::{DecodedId, Fields, Layout, PRESETS};
pub use settings::{RollbackPolicy, SnowflakeSettings};
pub use workers::{WorkerPin, Workers, mark_of};
