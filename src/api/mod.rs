//! The public API. Like the server, it is an edge: it reaches the engine through the front door, and
//! words the engine's errors for its own users.
//!
//! Whatever is public here has to keep working in every later release, and shows no other crate's types.

#![warn(missing_docs)]

mod background;
mod engine;
mod error;
mod options;
mod tag;

pub use engine::{Builder, Engine};
pub use error::Error;
pub use options::{OnRollback, Order, Period, TagOptions, TokenAlphabet, TokenMethod};
pub use tag::{Ids, SerialParts, SnowflakeParts, Tag};
