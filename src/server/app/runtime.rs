//! The async runtime that a command runs on.

use tokio::runtime::{Builder, Runtime};

/// Builds a runtime with this many threads. With 1, tasks run on the caller's own thread.
pub fn runtime(threads: usize) -> std::io::Result<Runtime> {
    match threads {
        1 => Builder::new_current_thread().enable_all().build(),
        _ => Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
    }
}
