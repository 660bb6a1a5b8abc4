//! The settings of a snowflake tag: the layout of its bits, its worker numbers and its limits in time.

mod layout;
mod settings;
mod workers;

pub use layout::{BitFields, DecodedId, Layout, PRESETS};
pub use settings::{RollbackPolicy, SnowflakeSettings};
pub use workers::{WorkerPin, Workers, mark_of};
