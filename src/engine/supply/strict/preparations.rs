//! Whether each strict tag and family may be added to. A tag is prepared in a task of its own, so that one which
//! has to wait for something holds up no other.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;
use tokio::task::JoinSet;

use crate::common::panic::pass_on_panic;
use crate::engine::editor::Editor;
use crate::engine::error::Error;
use crate::engine::readiness::{Preparer, Purpose, Reading};
use crate::engine::store::{Slot, Store};
use crate::engine::tag::Tag;

/// The most tags whose preparation is remembered. Beyond it, all are prepared again.
const MOST_KEPT: usize = 50_000;
const MOST_RUNNING: usize = 1024;

/// The preparations of one store's tags.
pub struct Preparations {
    editor: Arc<Editor>,
    index: usize,
    ended: HashMap<SmolStr, Preparation>,
    running: HashSet<SmolStr>,
    tasks: JoinSet<(SmolStr, Preparation)>,
}

/// What one preparation has found.
pub struct Preparation {
    /// It began after the pipelines up to this number had arrived, and so is their answer whatever it found.
    pub covers: u64,
    pub outcome: Result<Box<Reading>, Error>,
    /// The highest mark that a strict tag is known to have reached. It is 0 for a family.
    pub mark: u64,
}

impl Preparations {
    /// None yet, for the store with this index.
    pub fn new(editor: Arc<Editor>, index: usize) -> Self {
        let (ended, running, tasks) = Default::default();
        Self { editor, index, ended, running, tasks }
    }

    /// Takes the tag's last preparation, for the time of a batch.
    pub fn take(&mut self, tag: &Tag) -> Option<Preparation> {
        self.ended.remove(&tag.name)
    }

    /// Remembers a preparation.
    pub fn keep(&mut self, name: SmolStr, preparation: Preparation) {
        if self.ended.len() >= MOST_KEPT {
            self.ended.clear();
        }
        self.ended.insert(name, preparation);
    }

    /// Begins to prepare the tag, unless that or too many others are under way.
    pub fn start(&mut self, tag: &Arc<Tag>, purpose: Purpose, covers: u64) {
        if self.running.len() >= MOST_RUNNING || !self.running.insert(tag.name.clone()) {
            return;
        }
        let (editor, tag, index) = (self.editor.clone(), tag.clone(), self.index);
        self.tasks.spawn(async move {
            let outcome = prepare(Preparer { editor: &editor, tag: &tag, index }, purpose).await;
            let of_tag = outcome.as_ref().ok().filter(|it| !it.state.settings.is_family);
            let mark = of_tag.and_then(|it| it.loaded.mark(Slot::Segment)).unwrap_or(0);
            (tag.name.clone(), Preparation { covers, outcome: outcome.map(Box::new), mark })
        });
    }

    /// Takes in the preparations that have ended.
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

    fn note_end(&mut self, ended: Result<(SmolStr, Preparation), tokio::task::JoinError>) {
        match ended {
            Ok((name, preparation)) => {
                self.running.remove(&name);
                self.keep(name, preparation);
            }
            Err(error) => pass_on_panic(Err(error)),
        }
    }
}

impl Preparation {
    /// Whether it serves later pipelines too. That holds until a batch loses, or this node learns more.
    pub fn is_current(&self, tag: &Tag, store: &Store) -> bool {
        self.outcome.as_ref().is_ok_and(|reading| {
            Arc::ptr_eq(&reading.state, &tag.state())
                && store.is_current(&reading.loaded)
                && reading.doubt().is_none()
        })
    }
}

async fn prepare(preparer: Preparer<'_>, purpose: Purpose) -> Result<Reading, Error> {
    let Preparer { editor, tag, index } = preparer;
    tag.activate(editor.catalog.clock.monotonic());
    let reading = preparer.prepare(purpose).await?;
    if !reading.state.settings.is_strict {
        return Err(Error::Rerouted);
    }
    reading.state.definition().check_stripe(reading.loaded.header().stripe)?;
    editor.catalog.routes.check_stripe(tag.route(), index)?;
    Ok(reading)
}
