//! Keeps this node's view of one store fresh, and brings the store back after a fault.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, warn};

use super::claims::Trace;
use super::{Registry, Stored, Tag, check_name};
use crate::refusal::{Code, Refusal};
use crate::store;

const POLL_EVERY: Duration = Duration::from_secs(1);
const CORRECTIONS: usize = 5;
const FIRST_RETRY: Duration = Duration::from_millis(20);

pub(super) struct Watcher {
    registry: Arc<Registry>,
    index: usize,
    /// Every definition up to this revision has been seen. `None` before the first listing.
    revision: Option<u64>,
    /// The store has failed since its tags were last looked at.
    interrupted: bool,
    /// How many of the store's upsets have been dealt with.
    upsets: u64,
    adoption: Option<AbortOnDropHandle<()>>,
    audit: Option<AbortOnDropHandle<()>>,
    audits_all: bool,
}

impl Watcher {
    pub fn new(registry: Arc<Registry>, index: usize) -> Self {
        let (revision, interrupted, upsets, adoption, audit, audits_all) = Default::default();
        Self { registry, index, revision, interrupted, upsets, adoption, audit, audits_all }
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
            if self.poll().await.is_ok() {
                let _ = store.tend_receipts().await;
            }
        }
    }

    /// Drops each reserve that the store has lost, whatever a poll is waiting for.
    pub fn drop_lost_reserves(&self) -> impl Future<Output = ()> + use<> {
        let registry = self.registry.clone();
        let mut upsets = registry.routes().store(self.index).upsets();
        async move {
            while upsets.changed().await.is_ok() {
                // Each refill then halts its tag, or goes on above a skip.
                let dropped: Vec<_> =
                    registry.all().filter(|tag| tag.drop_unsafe_reserve()).collect();
                dropped.iter().for_each(Tag::request_refill);
            }
        }
    }

    pub async fn poll(&mut self) -> store::Result<()> {
        let registry = self.registry.clone();
        let store = registry.routes().store(self.index);
        self.interrupted |= store.fault().is_some();
        let latest = store.probe().await?;
        let upsets = *store.upsets().borrow();
        let rewound = upsets != self.upsets || self.revision.is_some_and(|seen| latest < seen);
        let since = self.revision.filter(|_| !rewound).unwrap_or(0);
        let mut unmarked = Vec::new();
        // On sled, every change that is known to have succeeded was this node's own.
        if latest > since && (store.is_shared() || self.interrupted) {
            let asked = registry.next_reading();
            for (name, definition) in store.changes(since).await? {
                let learnt = match Stored::parse(&definition) {
                    Ok(stored) => {
                        if since == 0
                            && store.is_shared()
                            && stored.stage().is_open()
                            && stored.marked == 0
                        {
                            unmarked.push(name.clone());
                        }
                        registry.learn(&name, self.index, asked, &stored).map(drop)
                    }
                    Err(refusal) => registry
                        .note_trace(&name, self.index, asked, Trace::Unreadable(refusal.clone()))
                        .and(Err(refusal)),
                };
                log_refusal(&name, learnt);
                tokio::task::coop::consume_budget().await;
            }
        }
        if self.revision.is_none() {
            for warning in store.warnings().await? {
                warn!(store = store.name(), "{warning}");
            }
            let adopt = adopt(registry.clone(), self.index, store.bare_tags().await?, unmarked);
            self.adoption = Some(AbortOnDropHandle::new(tokio::spawn(adopt)));
        } else if store.is_shared() && (rewound || self.interrupted) {
            // An audit that is cut short by the next must not lose its reach.
            self.audits_all = rewound
                || (self.audits_all
                    && self.audit.as_ref().is_some_and(|audit| !audit.is_finished()));
            let audit = audit(registry.clone(), self.index, self.audits_all);
            self.audit = Some(AbortOnDropHandle::new(tokio::spawn(audit)));
        }
        (self.revision, self.upsets) = (Some(latest), upsets);
        if std::mem::take(&mut self.interrupted) {
            registry.shared.retry_now.notify_waiters();
        }
        Ok(())
    }
}

/// Gives Leaf's `bare` rows definitions, so that they are listed before their first use. Then
/// records which of the `unmarked` tags have a mark, so that its deletion would be noticed.
async fn adopt(registry: Arc<Registry>, index: usize, bare: Vec<String>, unmarked: Vec<String>) {
    for name in &bare {
        let adopted = async { registry.find(check_name(name.as_bytes())?).await.map(drop) };
        log_refusal(name, adopted.await);
    }
    for tag in unmarked.iter().filter_map(|name| registry.get(name.as_bytes())) {
        if tag.route.contains(index) {
            correct(&tag, index).await;
        }
    }
}

/// A failover can lose commits. Looking now halts a tag, or writes a lost change again, long before
/// its next refill would. The tags that this node has reserved from come first.
async fn audit(registry: Arc<Registry>, index: usize, all: bool) {
    let urgency = |tag: &Tag| {
        let memory = *tag.control.lock().memories().iter().find(|memory| memory.store == index)?;
        match memory.reserved {
            Some(last) if last.loss(registry.routes().store(index)).is_some() => Some(0),
            Some(_) => Some(1),
            None => (all && memory.version > 0).then_some(2),
        }
    };
    let mut tags: Vec<_> = registry.all().filter_map(|tag| Some((urgency(&tag)?, tag))).collect();
    tags.sort_by_key(|(urgency, _)| *urgency);
    for (_, tag) in tags {
        correct(&tag, index).await;
    }
}

/// After a correction, the next reading shows whether it was written. If the store fails, the tag's
/// next refill makes up for it.
async fn correct(tag: &Tag, index: usize) {
    for _ in 0..CORRECTIONS {
        if !matches!(tag.inspect(index).await, Ok(None)) {
            break;
        }
    }
    tokio::task::coop::consume_budget().await;
}

pub(super) fn log_refusal(tag: &str, result: Result<(), Refusal>) {
    match result {
        Err(refusal) if refusal.code != Code::Loading => {
            error!(tag, "the tag is refused: {refusal}")
        }
        _ => {}
    }
}
