//! What happens on a panic.
//!
//! The `nextid` program aborts, because a task that died alone could leave a tag without refills.
//! Only the program installs the hook for that, by calling [`abort_on_panic`] as it starts. The
//! engine never does, so an application that embeds it keeps its own handling of panics.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

const REPORT_WAIT: Duration = Duration::from_secs(5);

thread_local! {
    /// Set while this thread is inside [`catch`].
    static EXPECTED: Cell<bool> = const { Cell::new(false) };
}

/// Installs a hook that reports a panic and then aborts the process, except within [`catch`]. The
/// hook applies to the whole process, so only the program may call this, never the engine.
pub fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !EXPECTED.get() {
            // The report waits for good if standard error is a full pipe.
            drop(std::thread::Builder::new().spawn(|| {
                std::thread::sleep(REPORT_WAIT);
                std::process::abort();
            }));
            report(panic);
            std::process::abort();
        }
    }));
}

/// Runs a call into a library that panics on bad input, and returns `None` if it did. The hook of
/// [`abort_on_panic`] lets such a panic pass in silence. Any other hook still sees it.
pub fn catch<T>(work: impl FnOnce() -> T) -> Option<T> {
    EXPECTED.set(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    EXPECTED.set(false);
    result.ok()
}

/// Takes the result of a task that has ended, and panics too if that task did.
pub fn pass_on_panic(ended: Result<(), tokio::task::JoinError>) {
    if let Err(error) = ended
        && let Ok(panic) = error.try_into_panic()
    {
        std::panic::resume_unwind(panic);
    }
}
