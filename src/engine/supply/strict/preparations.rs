//! Prepares strict tags and families for their batches, and keeps what that has found. Each is prepared in a task of
//! its own, so that one which has to wait for something holds up no other.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;
use tokio::task::JoinSet;

use crate::common::panic::pass_on_panic;
use crate::engine::editor::Editor;
use crate::engine::error::Error;
use crate::engine::readiness::{Preparer, Purpose, TagReading};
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

/// The outcome of preparing one tag.
pub struct Preparation {
    /// It began after the pipelines up to this number had arrived, and so holds for them even if it is not current.
    pub covers: u64,
    pub outcome: Result<Box<TagReading>, Error>,
    /// The highest mark that a strict tag is known to have reached. It is 0 for a family.
    pub mark: u64,
}

impl Preparations {
    pub fn new(editor: Arc<Editor>, index: usize) -> Self {
        Self {
            editor,
            index,
            ended: HashMap::default(),
            running: HashSet::default(),
            tasks: JoinSet::new(),
        }
    }

    /// Lends the tag's last preparation to a batch. It comes back by [`Preparations::keep`], unless the batch has lost.
    pub fn take(&mut self, tag: &Tag) -> Option<Preparation> {
        self.ended.remove(&tag.name)
    }

    pub fn keep(&mut self, name: SmolStr, preparation: Preparation) {
        if self.ended.len() >= MOST_KEPT {
            self.ended.clear();
        }
        self.ended.insert(name, preparation);
    }

    /// Begins to prepare the tag, unless it is being prepared already, or too many others are.
    pub fn start(&mut self, tag: &Arc<Tag>, purpose: Purpose, covers: u64) {
        if self.running.len() >= MOST_RUNNING || !self.running.insert(tag.name.clone()) {
            return;
        }
        let editor = self.editor.clone();
        let tag = tag.clone();
        let index = self.index;
        self.tasks.spawn(async move {
            let outcome =
                prepare_strict(Preparer { editor: &editor, tag: &tag, index }, purpose).await;
            let mark = match &outcome {
                Ok(reading) if !reading.state.settings.is_family => {
                    reading.loaded.mark(Slot::Segment).unwrap_or(0)
                }
                _ => 0,
            };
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
    /// `None` if it has failed.
    pub fn reading(&self) -> Option<&TagReading> {
        self.outcome.as_deref().ok()
    }

    /// Whether it serves later pipelines too. That holds until a batch loses, or this node learns more.
    pub fn is_current(&self, tag: &Tag, store: &Store) -> bool {
        self.reading().is_some_and(|reading| {
            Arc::ptr_eq(&reading.state, &tag.state())
                && store.is_current(&reading.loaded)
                && reading.doubt().is_none()
        })
    }
}

async fn prepare_strict(preparer: Preparer<'_>, purpose: Purpose) -> Result<TagReading, Error> {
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
