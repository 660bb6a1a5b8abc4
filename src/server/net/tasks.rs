//! The tasks that accept and serve clients, and the signal that ends them.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::TaskTracker;

use super::listener::Accept;

/// All accept loops and connections of a node, RESP and HTTP, so that a shutdown can wait for them.
#[derive(Default)]
pub struct Tasks {
    /// A copy of `stop` that is cheap to read. It is set before `stop` is cancelled, whose wake-ups
    /// publish it.
    stopping: AtomicBool,
    stop: CancellationToken,
    tracker: TaskTracker,
}

/// A future that is ready once the tasks are to end.
///
/// A connection polls it for every request. So while the same task waits, a poll only reads a flag,
/// and doesn't take the cancellation token's locks.
pub struct StopSignal<'a> {
    stopping: &'a AtomicBool,
    cancelled: Pin<Box<WaitForCancellationFutureOwned>>,
    /// What `cancelled` will wake.
    waker: Option<Waker>,
}

impl Tasks {
    /// Accepts connections on `socket` in the background, and closes it at the stop signal.
    ///
    /// `admit` turns each connection into the task that serves it, or into `None` to turn it away.
    /// Nothing more is accepted while `admit` waits. The task is not dropped at the stop signal: it
    /// must watch [`Tasks::stop_signal`], and can then end in its own time.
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

    /// Returns a future that is ready once [`Tasks::stop`] has been called.
    pub fn stop_signal(&self) -> StopSignal<'_> {
        let cancelled = Box::pin(self.stop.clone().cancelled_owned());
        StopSignal { stopping: &self.stopping, cancelled, waker: None }
    }

    /// Gives the stop signal, and waits until every task has ended. It may be called again.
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
