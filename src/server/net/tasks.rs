//! The tasks that serve clients, and the signal that ends them.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::TaskTracker;

use super::listener::Accept;

#[derive(Default)]
pub struct Tasks {
    /// Set before `stop` is cancelled, whose wake-ups publish it.
    stopping: AtomicBool,
    stop: CancellationToken,
    tracker: TaskTracker,
}

/// Ready once the tasks are to end. A connection polls it for every request, so while the same task
/// waits, that costs a look at a flag instead of the token's locks.
pub struct StopSignal<'a> {
    stopping: &'a AtomicBool,
    cancelled: Pin<Box<WaitForCancellationFutureOwned>>,
    /// What `cancelled` will wake.
    waker: Option<Waker>,
}

impl Tasks {
    pub fn serve<S, A, T>(
        &self,
        socket: S,
        admit: impl Fn(S::Connection) -> A + Send + Sync + 'static,
    ) where
        S: Accept,
        A: Future<Output = Option<T>> + Send,
        T: Future<Output = ()> + Send + 'static,
    {
        let tracker = self.tracker.clone();
        let accept = async move {
            loop {
                if let Some(task) = admit(socket.next_connection().await).await {
                    tracker.spawn(task);
                }
            }
        };
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(accept));
    }

    pub fn stop_signal(&self) -> StopSignal<'_> {
        let cancelled = Box::pin(self.stop.clone().cancelled_owned());
        StopSignal { stopping: &self.stopping, cancelled, waker: None }
    }

    /// Gives the signal, and waits until every task has ended.
    pub async fn stop(&self) {
        self.stopping.store(true, Relaxed);
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

impl Future for StopSignal<'_> {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.stopping.load(Relaxed) {
            return Poll::Ready(());
        }
        if self.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            return Poll::Pending;
        }
        self.waker = Some(cx.waker().clone());
        self.cancelled.as_mut().poll(cx)
    }
}
