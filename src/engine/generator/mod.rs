//! The generators.

pub mod atomic;
pub mod segment;
pub mod snowflake;
