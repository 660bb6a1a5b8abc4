//! x

mod ahead;
mod buffers;
mod connection;
mod execute;
mod server;
mod shortcut;
#[cfg(test)]
mod tests;

pub use server::RespServer;
