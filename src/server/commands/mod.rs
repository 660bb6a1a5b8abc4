//! x

pub mod batch;
pub mod call;
pub mod caller;
mod command;
mod connection;
mod describe;
pub mod dispatch;
mod ids;
mod info;
mod keys;
pub mod long;
mod queue;
mod sentinel;
pub mod table;
mod tags;
#[cfg(test)]
mod tests;
mod transaction;
pub mod turn;
