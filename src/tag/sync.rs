//! Keeps this node's view of one store fresh, and brings the store back after a fault.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, warn};

use super::{Registry, Stored, check_name};
use crate::refusal::{Code, Refusal};
use crate::store;

const POLL_EVERY: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(20);

pub(super) struct Watcher {
    registry: Arc<Registry>,
    index: usize,
    /// Every definition up to this revision has been seen. `None` before the first listing.
    revision: Option<u64>,
    /// The store has failed since its tags were last looked at.
    interrupted: bool,
    audit: Option<AbortOnDropHandle<()>>,
}

impl Watcher {
    pub fn new(registry: Arc<Registry>, index: usize) -> Self {
        Self { registry, index, revision: None, interrupted: false, audit: None }
    }

    pub async fn run(mut self) {
        let registry = self.registry.clone();
        let store = registry.routes().store(self.index);
        let mut retry = FIRST_RETRY;
        loop {
            tokio::select! {
                biased;
                // The pause grows even if each poll works, as it does when only writes fail.
                () = store.faulted() => {
                    sleep(retry).await;
                    retry = POLL_EVERY.min(retry * 2);
                }
                () = sleep(POLL_EVERY) => retry = FIRST_RETRY,
            }
            // The store has logged the failure.
            let _ = self.poll().await;
        }
    }

    pub async fn poll(&mut self) -> store::Result<()> {
        let registry = self.registry.clone();
        let store = registry.routes().store(self.index);
        self.interrupted |= store.fault().is_some();
        let latest = store.probe().await?;
        let rewound = self.revision.is_some_and(|seen| latest < seen);
        let since = self.revision.filter(|_| !rewound).unwrap_or(0);
        // On sled, every change that is known to have succeeded was this node's own.
        if latest > since && (store.is_shared() || self.interrupted) {
            for (name, definition) in store.changes(since).await? {
                let learnt = Stored::parse(&definition)
                    .and_then(|stored| registry.learn(&name, self.index, &stored));
                log_refusal(&name, learnt);
                tokio::task::coop::consume_budget().await;
            }
        }
        if self.revision.is_none() {
            for warning in store.warnings().await? {
                warn!(store = store.name(), "{warning}");
            }
            self.audit = Some(AbortOnDropHandle::new(tokio::spawn(adopt(
                registry.clone(),
                store.bare_tags().await?,
            ))));
        } else if store.is_shared() && (rewound || self.interrupted) {
            self.audit =
                Some(AbortOnDropHandle::new(tokio::spawn(audit(registry.clone(), self.index))));
        }
        self.revision = Some(latest);
        if std::mem::take(&mut self.interrupted) {
            registry.shared.retry_now.notify_waiters();
        }
        Ok(())
    }
}

/// Gives Leaf's rows definitions, so that they are listed before their first use.
async fn adopt(registry: Arc<Registry>, names: Vec<String>) {
    for name in &names {
        let adopted = async { registry.find(check_name(name.as_bytes())?).await.map(drop) };
        log_refusal(name, adopted.await);
    }
}

/// A failover can lose commits. Looking now halts a tag long before its next refill would, and so
/// before most other nodes reserve from the old mark.
async fn audit(registry: Arc<Registry>, index: usize) {
    for tag in registry.from(0) {
        let memory =
            tag.control.lock().memories().iter().find(|memory| memory.store == index).copied();
        if memory.is_some_and(|memory| memory.reserved.is_some()) {
            // After a correction, the next reading shows whether it was written.
            for _ in 0..3 {
                if !matches!(tag.inspect(index).await, Ok(None)) {
                    break;
                }
            }
        }
        tokio::task::coop::consume_budget().await;
    }
}

pub(super) fn log_refusal(tag: &str, result: Result<(), Refusal>) {
    match result {
        Err(refusal) if refusal.code != Code::Loading => {
            error!(tag, "the tag is refused: {refusal}")
        }
        _ => {}
    }
}
