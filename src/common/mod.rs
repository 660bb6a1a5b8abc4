//! Small tools that both the engine and the server use. None of them knows what an ID is.

pub mod endpoint;
pub mod meter;
pub mod names;
pub mod pacing;
pub mod panic;
pub mod pattern;
pub mod pem;
pub mod secret;
pub mod statistic;
pub mod trust;
