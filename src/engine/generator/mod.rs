//! The generators.

mod any;
pub mod atomic;
mod segment;
mod snowflake;

pub use any::{Generator, WithSettings};
pub use segment::{Ring, Run};
pub use snowflake::{ClockReading, Lease, QueuePlace, StoreMarks};
