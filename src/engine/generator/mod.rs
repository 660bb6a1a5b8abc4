//! Turns reservations into IDs. There is no I/O here, and drawing takes no lock.
//!
//! A refill asks a generator for a plan, makes that reservation in a store, and publishes it to the
//! generator. A generator issues only from a `Reservation`, which only a store can make.

mod any;
pub mod atomic;
mod draw;
mod segment;
mod snowflake;

pub use any::{Generator, WithSettings};
pub use draw::{Demand, DrawRequest, Stall};
pub use segment::{Ring, Run};
pub use snowflake::{ClockReading, Lease, StoreMarks, TakeAttempt, TickWaiter};
