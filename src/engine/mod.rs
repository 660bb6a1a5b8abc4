//! The engine.

pub mod clock;
pub mod defaults;
pub mod definition;
pub mod generator;
pub mod ids;
pub mod maintenance;
pub mod refusal;
pub mod store;
pub mod stripe;
pub mod tag;
pub mod token;
