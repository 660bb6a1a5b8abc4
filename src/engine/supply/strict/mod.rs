//! Serves strict tags and members: each request is committed to the store before it is answered.
//!
//! There is no leader, lease or clock. A request joins the node's next batch, and never one that was
//! already sent. The store applies each batch at one moment between its sending and its answer, so a
//! request that starts after another was answered gets higher IDs, on any node.
//!
//! `queue` holds the requests that wait for one store, and `writer` is the task that sends them.
//! `gather` says when a batch is complete, and `counter` works out what the requests for one name need from the store, and their answers.

mod counter;
mod gather;
mod queue;
mod writer;

pub use queue::{Answer, Operation, Ticket, WriteQueue};
pub use writer::Writer;
