//! Whether each strict tag and family may be added to. A tag is inspected in a task of its own, so that one which
//! has to wait for something holds up no other.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;
use tokio::task::JoinSet;

use crate::common::panic::pass_on_panic;
use crate::engine::editor::Editor;
use crate::engine::error::Error;
use crate::engine::readiness::{Inspector, Purpose, Reading};
use crate::engine::store::{Slot, Store};
use crate::engine::tag::Tag;

/// The most tags whose inspection is remembered. Beyond it, all are inspected again.
const MOST_KEPT: usize = 50_000;
const MOST_RUNNING: usize = 1024;

/// The inspections of one store's tags.
pub struct Inspections {
    editor: Arc<Editor>,
    index: usize,
    ended: HashMap<SmolStr, Inspection>,
    running: HashSet<SmolStr>,
    tasks: JoinSet<(SmolStr, Inspection)>,
}

/// What one inspection has found.
pub struct Inspection {
    /// It began after the pipelines up to this number had arrived, and so is their answer whatever it found.
    pub covers: u64,
    pub outcome: Result<Box<Reading>, Error>,
    /// The highest mark that a strict tag is known to have reached. It is 0 for a family.
    pub mark: u64,
}

impl Inspections {
    /// None yet, for the store with this index.
    pub fn new(editor: Arc<Editor>, index: usize) -> Self {
        let (ended, running, tasks) = Default::default();
        Self { editor, index, ended, running, tasks }
    }

    /// Takes the tag's last inspection, for the time of a batch.
    pub fn take(&mut self, tag: &Tag) -> Option<Inspection> {
        self.ended.remove(&tag.name)
    }

    /// Remembers an inspection.
    pub fn keep(&mut self, name: SmolStr, inspection: Inspection) {
        if self.ended.len() >= MOST_KEPT {
            self.ended.clear();
        }
        self.ended.insert(name, inspection);
    }

    /// Begins to inspect the tag, unless that or too many others are under way.
    pub fn start(&mut self, tag: &Arc<Tag>, purpose: Purpose, covers: u64) {
        if self.running.len() >= MOST_RUNNING || !self.running.insert(tag.name.clone()) {
            return;
        }
        let (editor, tag, index) = (self.editor.clone(), tag.clone(), self.index);
        self.tasks.spawn(async move {
            let outcome = inspect(Inspector { editor: &editor, tag: &tag, index }, purpose).await;
            let of_tag = outcome.as_ref().ok().filter(|it| !it.state.settings.is_family);
            let mark = of_tag.and_then(|it| it.loaded.mark(Slot::Segment)).unwrap_or(0);
            (tag.name.clone(), Inspection { covers, outcome: outcome.map(Box::new), mark })
        });
    }

    /// Takes in the inspections that have ended.
    pub fn collect(&mut self) {
        while let Some(ended) = self.tasks.try_join_next() {
            self.note_end(ended);
        }
    }

    /// Waits for one to end, and takes it in. Returns `None` if none is under way.
    pub async fn next(&mut self) -> Option<()> {
        let ended = self.tasks.join_next().await?;
        self.note_end(ended);
        Some(())
    }

    fn note_end(&mut self, ended: Result<(SmolStr, Inspection), tokio::task::JoinError>) {
        match ended {
            Ok((name, inspection)) => {
                self.running.remove(&name);
                self.keep(name, inspection);
            }
            Err(error) => pass_on_panic(Err(error)),
        }
    }
}

impl Inspection {
    /// Whether it serves later pipelines too. That holds until a batch loses, or this node learns more.
    pub fn is_current(&self, tag: &Tag, store: &Store) -> bool {
        self.outcome.as_ref().is_ok_and(|reading| {
            Arc::ptr_eq(&reading.state, &tag.state())
                && store.is_current(&reading.loaded)
                && reading.doubt().is_none()
        })
    }
}

async fn inspect(inspector: Inspector<'_>, purpose: Purpose) -> Result<Reading, Error> {
    let Inspector { editor, tag, index } = inspector;
    tag.activate(editor.catalog.clock.monotonic());
    let reading = inspector.prepare(purpose).await?;
    if !reading.state.settings.is_strict {
        return Err(Error::Rerouted);
    }
    reading.state.definition().check_stripe(reading.loaded.header().stripe)?;
    editor.catalog.routes.check_stripe(tag.route(), index)?;
    Ok(reading)
}
