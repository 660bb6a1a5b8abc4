//! nextid hands out unique 64-bit IDs. docs/architecture.md is the map.

mod app;
mod atomic;
mod auth;
mod budget;
mod cli;
mod clock;
mod command;
mod config;
mod counter;
mod defaults;
mod endpoint;
mod http;
mod ids;
mod logging;
mod maintenance;
mod panic;
mod pattern;
mod pem;
mod refusal;
mod resp;
mod secret;
mod segment;
mod server;
mod service;
#[cfg(test)]
mod simulation;
mod snowflake;
mod stats;
mod store;
mod stripe;
mod tag;
mod tasks;
#[cfg(test)]
mod testing;
mod token;
mod window;

mod program;

#[doc(hidden)]
pub use program::run_program;
