//! What this node has learnt of the tags from its stores. There is no I/O here.
//!
//! Whoever reads a definition passes it to [`Catalog::learn`]. `traces` has what the stores outside a tag's
//! route hold of its name, and `correction` what a store should hold that has gone back.

mod correction;
mod errors;
mod known;
mod progress;
mod routes;
mod settings;
mod traces;

pub use correction::{check_segment, correction, drop_unsafe_reserve};
pub use errors::{
    STORE_WAIT, busy, check_clock, log_error, note_failure, note_recovery, store_error,
};
pub use known::Catalog;
pub use routes::Routes;
pub use settings::{DEFAULT_MAX_TAGS, DeclaredTags, EngineSettings};
pub use traces::{Trace, Traces, claimants};
