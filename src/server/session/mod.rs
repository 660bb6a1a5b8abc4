//! The RESP server. Every buffer and every wait of a connection has a limit.
//!
//! `server` lets clients in, and starts a task for each. In that task, `connection` moves bytes
//! between the socket and `buffers`, and `execute` turns the input into output by running commands.
//! `replies` keeps their replies in order while some wait, and `shortcut` exists only for speed.
//!
//! A connection reads, lets its session run, and writes once. A draw from memory allocates nothing, takes no lock of ours
//! and stays in its task. A plain `INCR` of a strict tag or a member goes from `shortcut` to the engine's queue, as part
//! of a pipeline, and its reply waits in `replies` until the store has committed that.

mod buffers;
mod connection;
mod execute;
mod input;
mod replies;
mod server;
mod shortcut;
#[cfg(test)]
mod tests;

pub use server::RespServer;
