//! What the tests and the benchmarks share. Each uses only a part.
#![allow(dead_code)]

pub mod certificates;
pub mod client;
pub mod databases;
pub mod files;
pub mod history;
pub mod node;
pub mod process;
pub mod prometheus;
pub mod proxy;
pub mod redis;
pub mod traffic;
