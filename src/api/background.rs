//! The thread that an embedded engine runs on.
//!
//! The thread owns the registry, its stores and a runtime. Callers reach them only by sending it
//! work. So the host needs no particular executor, and when the thread ends, every connection and
//! file is closed, however many tags the host still holds.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::error;

use super::error::Error;
use crate::engine::{EngineSettings, ErrorKind, Registry, StartError, StoreSettings, SystemClock};

/// How long closing may take to give IDs back.
const CLOSE_WITHIN: Duration = Duration::from_secs(10);

/// A running engine: its thread, and the way to it.
pub struct Background {
    pub handle: Arc<ThreadHandle>,
    thread: Thread,
}

/// Dropping this stops the thread, which gives nothing back, and waits until the store is let go of.
struct Thread {
    /// Sending asks the thread to close, and dropping asks it to stop at once.
    close: Mutex<Option<oneshot::Sender<()>>>,
    /// How the thread has ended. It is set after the store has been let go of.
    outcome: watch::Receiver<Option<Result<(), Error>>>,
    join_handle: Option<JoinHandle<()>>,
}

/// The way to the thread. It keeps neither the thread nor the store alive.
pub struct ThreadHandle {
    runtime: Handle,
    registry: Weak<Registry>,
    stopped: AtomicBool,
    /// Tells the thread that some work has panicked.
    panicked: Arc<Notify>,
}

/// Stops the tags when the thread ends in any way, even by a panic.
struct StopOnDrop(Arc<ThreadHandle>);

impl Background {
    /// Starts the thread, and waits until it has opened the store and read its tags.
    pub async fn start(store: StoreSettings, settings: EngineSettings) -> Result<Self, Error> {
        let (opened, when_opened) = oneshot::channel();
        let (close, asked) = oneshot::channel();
        let (report, outcome) = watch::channel(None);
        let spawned = std::thread::Builder::new().name("nextid".into()).spawn(move || {
            report.send_replace(Some(run(store, settings, opened, asked)));
        });
        let thread = Thread {
            close: Some(close).into(),
            outcome,
            join_handle: Some(spawned.map_err(cannot_start)?),
        };
        match when_opened.await {
            Ok(handle) => Ok(Self { handle, thread }),
            Err(_) => Err(thread.ended().await.err().unwrap_or_else(Error::closed)),
        }
    }

    /// Has the thread give back what the tags hold, and waits until it has ended.
    pub async fn close(&self) -> Result<(), Error> {
        self.handle.stop();
        if let Some(close) = self.thread.close.lock().take() {
            let _ = close.send(());
        }
        self.thread.ended().await
    }
}

impl Thread {
    async fn ended(&self) -> Result<(), Error> {
        let mut outcome = self.outcome.clone();
        match outcome.wait_for(Option::is_some).await.as_deref() {
            Ok(Some(ended)) => ended.clone(),
            _ => Err(Error::closed()),
        }
    }
}

impl Drop for Thread {
    /// The thread's own waits have limits, and so this one has.
    fn drop(&mut self) {
        drop(self.close.get_mut().take());
        // Some executors drop a task, and an engine in it, on the thread that last held its waker.
        if let Some(thread) = self.join_handle.take()
            && thread.thread().id() != std::thread::current().id()
        {
            drop(thread.join());
        }
    }
}

impl ThreadHandle {
    /// Fails once the engine has stopped. Nobody watches the store after that, so a tag could not
    /// learn that its reserve has become unsafe.
    #[inline]
    pub fn check_running(&self) -> Result<(), Error> {
        if self.stopped.load(Relaxed) { Err(Error::closed()) } else { Ok(()) }
    }

    /// Runs `work` on the engine's thread, and fails only if the engine has stopped. Dropping the
    /// returned future cancels it.
    pub async fn run<T: Send + 'static, F: Future<Output = T> + Send>(
        &self,
        work: impl FnOnce(Arc<Registry>) -> F + Send + 'static,
    ) -> Result<T, Error> {
        self.check_running()?;
        let registry = self.registry.clone();
        let panicked = self.panicked.clone();
        let work = async move { Some(work(registry.upgrade()?).await) };
        // Nothing that a panic has left half done is used for long, since the engine then stops.
        let task = AssertUnwindSafe(work).catch_unwind().map(move |caught| match caught {
            Ok(done) => done,
            Err(_) => {
                panicked.notify_one();
                None
            }
        });
        let done = AbortOnDropHandle::new(self.runtime.spawn(task)).await;
        done.ok().flatten().ok_or_else(Error::closed)
    }

    fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// All that the thread does. The store is closed when this returns.
fn run(
    store: StoreSettings,
    settings: EngineSettings,
    opened: oneshot::Sender<Arc<ThreadHandle>>,
    mut close: oneshot::Receiver<()>,
) -> Result<(), Error> {
    let runtime =
        runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    let outcome = runtime.block_on(async {
        let (registry, tasks) = tokio::select! {
            started = open(store, settings) => started?,
            _ = &mut close => return Ok(()),
        };
        let handle = Arc::new(ThreadHandle {
            runtime: Handle::current(),
            registry: Arc::downgrade(&registry),
            stopped: AtomicBool::new(false),
            panicked: Arc::default(),
        });
        let _stop = StopOnDrop(handle.clone());
        drop(opened.send(handle.clone()));
        serve(&registry, tasks, &handle.panicked, close).await
    });
    // This drops every task, and with them the store. It doesn't wait for a name lookup that hangs.
    runtime.shutdown_background();
    outcome
}

/// Unlike a server, which starts without a shared store that is down, this reports it.
async fn open(
    store: StoreSettings,
    settings: EngineSettings,
) -> Result<(Arc<Registry>, JoinSet<()>), Error> {
    let location = store.location.to_string();
    let clock = Arc::new(SystemClock::new());
    let failed = |error: StartError| Error::new(error.kind(), error);
    let registry = Registry::new(vec![(store, Vec::new())], settings, clock).map_err(|cause| {
        Error::new(ErrorKind::Invalid, format_args!("the store at {location}: {cause}"))
    })?;
    let tasks = registry.start().await.map_err(failed)?;
    match registry.store_reports().swap_remove(0).fault {
        None => Ok((registry, tasks)),
        Some(fault) => Err(Error::new(
            ErrorKind::Unavailable,
            format_args!("the store at {location} is not answering: {fault}"),
        )),
    }
}

/// Keeps the engine's tasks until it is closed or dropped, or one of them panics.
async fn serve(
    registry: &Registry,
    mut tasks: JoinSet<()>,
    work_panicked: &Notify,
    close: oneshot::Receiver<()>,
) -> Result<(), Error> {
    let task_panicked = async { while let Some(Ok(())) = tasks.join_next().await {} };
    let panicked = async {
        tokio::select! { () = task_panicked => {}, () = work_panicked.notified() => {} }
    };
    let is_asked_to_close = tokio::select! {
        asked = close => asked.is_ok(),
        () = panicked => {
            error!("a task of the engine has panicked; it issues no more IDs");
            return Err(Error::closed());
        }
    };
    if !is_asked_to_close || timeout(CLOSE_WITHIN, registry.close()).await == Ok(true) {
        return Ok(());
    }
    let message = "the engine is closed, but the store did not take back all IDs; those are a gap";
    Err(Error::new(ErrorKind::Unavailable, message))
}

fn cannot_start(cause: std::io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format_args!("can't start the engine's thread: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Location;
    use crate::simulation::Setup;

    #[tokio::test(start_paused = true)]
    async fn a_task_that_panics_stops_the_engine_and_not_the_process() {
        let node = Setup::alone().start().await;
        let (_close, asked) = oneshot::channel();
        let mut tasks = JoinSet::new();
        tasks.spawn(async {});
        tasks.spawn(std::future::pending());
        tasks.spawn(async { panic!("a broken invariant") });
        let error = serve(&node.registry, tasks, &Notify::new(), asked).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Closed);
    }

    #[tokio::test]
    async fn work_that_panics_stops_the_engine_and_frees_its_store() {
        let directory = tempfile::tempdir().unwrap();
        let start = || {
            let store = StoreSettings::new("default", Location::Directory(directory.path().into()));
            Background::start(store, Setup::alone().options)
        };
        let failed = start().await.unwrap();
        let result: Result<(), _> =
            failed.handle.run(|_| async { panic!("a broken invariant") }).await;
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Closed);
        assert!(failed.thread.ended().await.is_err() && failed.handle.check_running().is_err());
        start().await.unwrap();
    }
}
