//! The tasks that serve clients, and the signal that ends them.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Default)]
pub struct Tasks {
    stop: CancellationToken,
    tracker: TaskTracker,
}

impl Tasks {
    /// For a task that watches [`Tasks::stop_signal`], and ends in its own time.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(task);
    }

    /// For a task that can be dropped at any moment.
    pub fn spawn_until_stop(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop_signal().run_until_cancelled_owned(task));
    }

    /// Each is a token of its own, so that polling it takes no lock that other tasks take.
    pub fn stop_signal(&self) -> CancellationToken {
        self.stop.child_token()
    }

    /// Gives the signal, and waits until every task has ended.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}
