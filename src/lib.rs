//! nextid hands out unique 64-bit IDs. docs/architecture.md is the map.

mod common;
mod engine;
mod server;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod testing;

#[doc(hidden)]
pub use engine::lock_free as __lock_free;
#[doc(hidden)]
pub use server::run_program;
