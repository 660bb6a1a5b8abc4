//! What this node has learnt of the tags from its stores. Nothing here reads or writes one.
//!
//! Whoever reads a definition passes it to [`Catalog::learn`]. `traces` has what the stores outside a tag's
//! route hold of its name, and `correction` what a store should hold that has gone back.

mod correction;
mod errors;
mod failures;
mod known;
mod polls;
mod routes;
mod settings;
mod traces;

pub use correction::{KnownTag, drop_unsafe_reserve};
pub use errors::{STORE_WAIT, busy, check_clock, check_segment, store_error};
pub use failures::{log_error, note_failure, note_recovery};
pub use known::Catalog;
pub use routes::Routes;
pub use settings::{DEFAULT_MAX_TAGS, DeclaredTags, EngineSettings};
pub use traces::{Trace, Traces, claimants};
