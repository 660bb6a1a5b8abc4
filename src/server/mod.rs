//! The `nextid` program: sockets, protocols, the config file and the command line.
//!
//! It reaches tags and stores only through the names that `engine` exports. Its own imports point
//! down the code map in src/README.md.

mod app;
mod commands;
mod health;
mod http;
mod log_queue;
mod lua;
mod net;
mod peers;
pub mod refusal;
mod resp;
mod service;
mod session;
pub mod wording;

#[cfg(test)]
pub use app::reports;
pub use app::run_program;
