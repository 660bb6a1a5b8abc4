//! Keeps this node's view of one store fresh, and brings the store back after a fault.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::audit::{adopt, audit};
use crate::common::panic::pass_on_panic;
use crate::engine::catalog::{Trace, log_error};
use crate::engine::definition::StoredTag;
use crate::engine::editor::Editor;
use crate::engine::error::Error;
use crate::engine::records::{LOCK_LIFE, upgrade};
use crate::engine::store::{self, NamesVersion, PAGE};

const POLL_EVERY: Duration = Duration::from_secs(1);
/// Strict tags stand still during a roll call, so its end is looked for more often.
const POLL_IN_ROLL_CALL: Duration = Duration::from_millis(200);
const WARN_EVERY: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(20);

/// Follows one store: reads all its definitions once, and then those that change.
pub struct Watcher {
    editor: Arc<Editor>,
    index: usize,
    /// Whether it upgrades a shared store that older nodes may be using.
    stops_old_nodes: bool,
    /// Every definition up to this revision has been seen. `None` before the first listing.
    revision: Option<u64>,
    relisting: Option<Relisting>,
    /// The store has failed since its tags were last looked at.
    interrupted: bool,
    /// How many of the store's resets have been dealt with.
    resets: u64,
    adoption: Option<AbortOnDropHandle<()>>,
    audit: Option<AbortOnDropHandle<()>>,
    /// The warnings about the store's server that held when it was last asked, and when that was.
    warnings: Option<(BTreeSet<String>, Instant)>,
    /// The last lock on the store's names, and when it was first seen.
    lock: Option<(NamesVersion, Instant)>,
}

/// How far the watcher has got in reading all tags again.
struct Relisting {
    /// The name that the next page follows, if any.
    after: Option<String>,
    due: Instant,
}

/// Names with their stored definitions, from one read of the store.
struct ChangesPage {
    /// The number of that read.
    asked: u64,
    definitions: Vec<(String, String)>,
}

impl ChangesPage {
    fn last_name(&self) -> Option<String> {
        self.definitions.last().map(|(name, _)| name.clone())
    }
}

impl Watcher {
    /// It does nothing until it is polled.
    pub fn new(editor: Arc<Editor>, index: usize, stops_old_nodes: bool) -> Self {
        Self {
            editor,
            index,
            stops_old_nodes,
            revision: None,
            relisting: None,
            interrupted: false,
            resets: 0,
            adoption: None,
            audit: None,
            warnings: None,
            lock: None,
        }
    }

    /// Polls the store each second, and sooner after a fault or when a request wants it.
    pub async fn run(mut self) {
        let catalog = self.editor.catalog.clone();
        let store = catalog.routes.store(self.index);
        let mut retry = FIRST_RETRY;
        let mut stamped = Instant::now();
        loop {
            let has_roll_call =
                store.with_header(|header| header.losses.has_young_roll_call(store.now_ms()));
            tokio::select! {
                biased;
                // The pause grows even if each poll works, as it does when only writes fail.
                () = store.faulted() => {
                    sleep(retry).await;
                    retry = POLL_EVERY.min(retry * 2);
                }
                () = sleep(if has_roll_call { POLL_IN_ROLL_CALL } else { POLL_EVERY }) => retry = FIRST_RETRY,
                () = catalog.polls[self.index].wanted() => {}
            }
            self.pass_on_panics().await;
            // A failed poll is not logged here, because the store logs it.
            if self.poll().await.is_ok() {
                if stamped.elapsed() >= POLL_EVERY {
                    stamped = Instant::now();
                    let _ = store.renew_stamp().await;
                }
                let _ = store.roster().keep_up().await;
            }
        }
    }

    /// Checks the store, which ends a fault, and takes in the definitions that have changed.
    pub async fn poll(&mut self) -> store::Result<()> {
        let number = self.editor.catalog.polls[self.index].begin();
        let polled = self.read_news().await;
        let names = polled.clone().unwrap_or(None);
        let has_listed = self.revision.is_some();
        self.editor.catalog.polls[self.index].end(number, names, has_listed);
        polled.map(drop)
    }

    /// Returns the version of the store's families that this node now knows in full, if it can tell.
    async fn read_news(&mut self) -> store::Result<Option<NamesVersion>> {
        let catalog = self.editor.catalog.clone();
        let store = catalog.routes.store(self.index);
        self.interrupted |= store.fault().is_some();
        let mut latest = store.probe().await?;
        if store.with_header(|header| header.upgrading.is_some()) {
            upgrade(store, self.stops_old_nodes).await?;
            latest = store.probe().await?;
        }
        let resets = store.roster().resets();
        let names = store.names_version_up_to(latest);
        match self.revision {
            None => self.read_all().await?,
            Some(seen) => {
                let rewound = resets != self.resets || latest < seen;
                self.catch_up(seen, latest, rewound).await?;
            }
        }
        self.revision = Some(latest);
        self.resets = resets;
        if std::mem::take(&mut self.interrupted) {
            catalog.refills.retry_now();
        }
        if let Some(relisting) = &self.relisting
            && relisting.due <= Instant::now()
        {
            let page = self.read_page(relisting.after.as_deref()).await?;
            let due = Instant::now() + POLL_EVERY;
            self.relisting = page.last_name().map(|last| Relisting { after: Some(last), due });
            self.learn(page).await;
        }
        if let Some(locked) = names.filter(|names| names.is_locked()) {
            self.end_if_abandoned(locked).await?;
        }
        if self.warnings.as_ref().is_none_or(|(_, asked)| asked.elapsed() >= WARN_EVERY) {
            self.log_new_warnings().await?;
        }
        Ok(names)
    }

    /// Logs each warning once for as long as it holds. Replicas come and go while a node runs.
    async fn log_new_warnings(&mut self) -> store::Result<()> {
        let store = self.editor.catalog.routes.store(self.index);
        let warnings = store.warnings().await?;
        let old = self.warnings.take().map(|(old, _)| old).unwrap_or_default();
        for warning in warnings.iter().filter(|warning| !old.contains(*warning)) {
            warn!(store = store.name(), "{warning}");
        }
        self.warnings = Some((warnings.into_iter().collect(), Instant::now()));
        Ok(())
    }

    /// Ends a lock on the store's names that has lasted too long.
    async fn end_if_abandoned(&mut self, locked: NamesVersion) -> store::Result<()> {
        let store = self.editor.catalog.routes.store(self.index);
        let since = match self.lock {
            Some((seen, since)) if seen == locked => since,
            _ => Instant::now(),
        };
        self.lock = Some((locked, since));
        if since.elapsed() < LOCK_LIFE {
            return Ok(());
        }
        // On sled, nobody else would read what the writer has left.
        if !store.is_shared() {
            self.revision = Some(0);
            self.interrupted = true;
        }
        store.unlock_names(locked).await
    }

    /// Panics if the adoption or an audit has, so that whoever keeps this watcher can stop the node.
    async fn pass_on_panics(&mut self) {
        for task in [&mut self.adoption, &mut self.audit] {
            if let Some(task) = task.take_if(|task| task.is_finished()) {
                pass_on_panic(task.await);
            }
        }
    }

    /// Reads every definition. Each page is read while the one before it is taken in.
    async fn read_all(&mut self) -> store::Result<()> {
        let store = self.editor.catalog.routes.store(self.index);
        let mut page = self.read_page(None).await?;
        let mut uncounted = Vec::new();
        while let Some(last) = page.last_name() {
            let (next, more) = join(self.read_page(Some(&last)), self.learn(page)).await;
            uncounted.extend(more);
            page = next?;
        }
        let task = adopt(self.editor.clone(), self.index, store.bare_tags().await?, uncounted);
        self.adoption = Some(AbortOnDropHandle::new(tokio::spawn(task)));
        Ok(())
    }

    /// Reads the definitions that have changed since the revision `seen`.
    ///
    /// A store that was `rewound` uses revisions again, from an unknown one on. That is nearly
    /// always a recent one, so those are read now, and all the others by a page each second.
    async fn catch_up(&mut self, seen: u64, latest: u64, rewound: bool) -> store::Result<()> {
        let store = self.editor.catalog.routes.store(self.index);
        let since = if rewound { seen.min(latest).saturating_sub(PAGE as u64) } else { seen };
        // On sled, every change that is known to have succeeded was this node's own.
        if latest > since && (store.is_shared() || self.interrupted) {
            let asked = self.editor.catalog.next_read_number();
            let definitions = store.changes(since).await?;
            self.learn(ChangesPage { asked, definitions }).await;
        }
        if rewound && since > 0 {
            self.relisting = Some(Relisting { after: None, due: Instant::now() });
        }
        if store.is_shared() && (rewound || self.interrupted) {
            let task = audit(self.editor.clone(), self.index);
            self.audit = Some(AbortOnDropHandle::new(tokio::spawn(task)));
        }
        Ok(())
    }

    async fn read_page(&self, after: Option<&str>) -> store::Result<ChangesPage> {
        let asked = self.editor.catalog.next_read_number();
        let definitions = self.editor.catalog.routes.store(self.index).list(after).await?;
        Ok(ChangesPage { asked, definitions })
    }

    /// Passes the definitions to the catalog. Returns the tags of a shared store whose definitions
    /// count no mark there.
    async fn learn(&self, page: ChangesPage) -> Vec<String> {
        let mut uncounted = Vec::new();
        for (name, definition) in page.definitions {
            match self.learn_one(&name, page.asked, &definition) {
                Ok(true) => uncounted.push(name),
                Ok(false) => {}
                Err(error) => log_error(&name, Err(error)),
            }
            tokio::task::coop::consume_budget().await;
        }
        uncounted
    }

    /// Returns whether it is a tag that counts no mark.
    fn learn_one(&self, name: &str, asked: u64, definition: &str) -> Result<bool, Error> {
        let catalog = &self.editor.catalog;
        let stored = match StoredTag::parse(definition) {
            Ok(stored) => stored,
            Err(error) => {
                if StoredTag::is_family(definition) {
                    catalog.note_family(name, self.index);
                }
                catalog.note_trace(name, self.index, asked, Trace::Unreadable(error.clone()))?;
                return Err(error);
            }
        };
        let tag = catalog.learn(name, self.index, asked, &stored)?;
        let counts_marks =
            catalog.routes.store(self.index).is_shared() && !stored.definition.settings.is_family();
        Ok(tag.is_some() && counts_marks && stored.stage().is_open() && stored.marked == 0)
    }
}
