//! The engine.

pub mod clock;
pub mod defaults;
pub mod definition;
pub mod error;
pub mod generator;
pub mod ids;
pub mod maintenance;
pub mod store;
pub mod stripe;
pub mod tag;
pub mod token;
