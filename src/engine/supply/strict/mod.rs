//! Serves strict tags and members: each request is committed to the store before it is answered.
//!
//! There is no leader, lease or clock. A request joins the node's next batch, and never one that was
//! already sent. The store applies each batch at one moment between its sending and its answer, so a
//! request that starts after another was answered gets higher IDs, on any node. An add whose outcome is
//! unknown owns nothing, as with a reservation.
//!
//! | Module | Job |
//! |---|---|
//! | `pipeline`, `queue` | The requests that a caller sends together, and where they wait for one store |
//! | `writer` | The task that sends them, a batch at a time |
//! | `gather`, `batch` | When a batch is complete, and which requests are in it |
//! | `preparations`, `locks` | The tags and the counters whose requests must wait, while the others go on |
//! | `new_members` | The limit on a store's members |
//! | `counter` | The one rise that serves the requests for one name, and their answers |
//! | `notes` | What a batch tells the journal and the reports |

mod batch;
mod counter;
mod gather;
mod locks;
mod new_members;
mod notes;
mod pipeline;
mod preparations;
mod queue;
mod writer;

pub use counter::check_set;
pub use pipeline::{CounterAnswer, Operation, Pipeline};
pub use queue::{Answers, PendingAnswers, WriteQueue};
pub use writer::Writer;
