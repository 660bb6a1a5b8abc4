//! Unique 64-bit IDs, drawn in your own process.
//!
//! This is the engine of the `nextid` server, as a library. It uses the same stores and keeps the
//! same promise: within a tag, no ID is issued twice. On PostgreSQL, MySQL or etcd, any number of
//! applications and servers can draw from one tag side by side.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), nextid::Error> {
//! # let directory = tempfile::tempdir().unwrap();
//! # let store = directory.path().to_str().unwrap();
//! let engine = nextid::Engine::open(store).await?; // a directory, or a database's URL
//! let order = engine.tag("order").await?;
//! assert_eq!(order.next().await?, 1);
//! let ids: Vec<u64> = order.next_batch(3).await?.collect();
//! assert_eq!(ids, [2, 3, 4]);
//! engine.close().await?; // gives back the IDs that it holds
//! # Ok(())
//! # }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Draw IDs, read them, and turn them into tokens | [`Tag`] |
//! | Create a snowflake tag, or a counter with settings | [`Engine::create`], [`TagOptions`] |
//! | Give a password, a key, or other options of the store | [`Builder`] |
//! | Tell an outage from a mistake | [`Error::kind`] |
//!
//! # What it does to your process
//!
//! - Each [`Engine`] has a thread of its own for its stores, and sled starts a few more. So its
//!   futures work on any executor, and a busy executor doesn't hold up its refills.
//! - It installs no signal handler, logger, panic hook or allocator, and never ends the process. It
//!   logs through the `tracing` crate, which is silent until you set a subscriber.
//! - For MySQL over TLS, it installs ring as rustls's default cryptography, unless there is a default
//!   already. If you install your own, do that first.
//! - If a bug makes the engine's thread panic, the engine stops, and calls fail with
//!   [`ErrorKind::Closed`]. sled can panic on damaged files, and the MySQL driver on a bad greeting.
//!   Those become errors, unless you build with `panic = "abort"`.
//! - An engine's IDs are in its memory. If you copy the process, by `fork` or by a snapshot of the
//!   machine, both copies issue them. Open the engine after the copy.

mod api;
mod common;
mod engine;
mod server;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod testing;

pub use api::{
    Builder, Engine, Error, Ids, OnRollback, Order, Period, SerialParts, SnowflakeParts, Tag,
    TagOptions, TokenAlphabet, TokenMethod,
};
#[doc(hidden)]
pub use engine::lock_free as __lock_free;
pub use engine::{ErrorKind, Skipped};
#[doc(hidden)]
pub use server::run_program as __run_program;

/// Has `cargo test` compile the example in the manual.
#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Manual;
