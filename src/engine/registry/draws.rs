//! Many draws of single IDs from strict tags and members, which a caller sends together and waits for once.
//!
//! They become one pipeline, which finds a family once for all its members.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::requests::{Begun, Done, queued_source};
use crate::engine::definition::check_name;
use crate::engine::directory::Source;
use crate::engine::editor::Editor;
use crate::engine::error::Error;
use crate::engine::generator::DrawRequest;
use crate::engine::supply::{Answers, Operation, Pipeline, Supply};
use crate::engine::tag::Tag;

/// Draws that have yet to be sent. They are all from counters whose IDs every client gets as integers.
pub struct Draws<'a> {
    editor: &'a Editor,
    supply: &'a Supply,
    pipeline: Pipeline,
    /// The family of the last member.
    family: Option<Arc<Tag>>,
    /// Whether each name under that family is its member, unless a tag has it. `None` until a second is asked for.
    has_all_names: Option<bool>,
}

/// Draws that the store has answered, or has failed to.
pub struct Drawn<'a> {
    editor: &'a Editor,
    supply: &'a Supply,
    pipeline: Arc<Pipeline>,
    answers: Result<Answers, Error>,
}

impl<'a> Draws<'a> {
    pub(super) fn new(editor: &'a Editor, supply: &'a Supply, expected: usize) -> Self {
        let pipeline = Pipeline::expecting(expected);
        Self { editor, supply, pipeline, family: None, has_all_names: None }
    }

    /// Adds a draw of up to `count` IDs. `tag` is the tag of this name, if the node has one. Returns `false`, and
    /// adds nothing, unless the name is such a counter's, and in the same store as the others.
    #[inline]
    pub fn push(&mut self, name: &[u8], tag: Option<&Arc<Tag>>, count: u64) -> bool {
        let operation = Operation::Draw(DrawRequest::UpTo(count));
        let Ok(name) = check_name(name) else { return false };
        if tag.is_none()
            && let Some(family) = &self.family
            && let Some(member) = name.strip_prefix(&*family.name).filter(|rest| !rest.is_empty())
            && *self.has_all_names.get_or_insert_with(|| has_all_names(self.editor, family))
        {
            return self.pipeline.push(family, Some(member), operation);
        }
        let Some(source) = queued_source(&self.editor.catalog, name, operation) else {
            return false;
        };
        if !source.tag.state().has_plain_ids()
            || !self.pipeline.push(&source.tag, source.suffix(), operation)
        {
            return false;
        }
        let is_known = self.family.as_ref().is_some_and(|it| Arc::ptr_eq(it, &source.tag));
        if source.member.is_some() && !is_known {
            self.family = Some(source.tag);
            self.has_all_names = None;
        }
        true
    }

    /// Queues the draws, unless there are none. The future waits for their answers.
    pub fn send(self) -> Option<impl Future<Output = Drawn<'a>> + Send + use<'a>> {
        let Self { editor, supply, pipeline, .. } = self;
        if pipeline.tags().is_empty() {
            return None;
        }
        let pipeline = Arc::new(pipeline);
        let pending = supply.queue_all(pipeline.clone());
        Some(async move { Drawn { editor, supply, pipeline, answers: pending.answers().await } })
    }
}

impl<'a> Drawn<'a> {
    /// The IDs of each draw, if each has got all that it asked for, and they are still plain integers.
    pub fn all_ids(&self) -> Option<SmallVec<[Range<u64>; 1]>> {
        let answers = self.answers.as_ref().ok()?;
        let mut all = SmallVec::with_capacity(answers.len());
        for (answer, operation) in answers.iter().zip(self.pipeline.operations()) {
            let ids = &answer.as_ref()?.as_ref().ok()?.ids;
            if operation != Operation::Draw(DrawRequest::UpTo(ids.end - ids.start)) {
                return None;
            }
            all.push(ids.clone());
        }
        self.pipeline.tags().iter().all(|tag| tag.state().has_plain_ids()).then_some(all)
    }

    /// Each draw by itself: its counter, what it asked for, and its outcome, as `Registry::begin` gives that.
    pub fn into_each(
        self,
    ) -> Vec<(Source, DrawRequest, impl Future<Output = Result<Done, Error>> + Send + use<'a>)>
    {
        let Self { editor, supply, pipeline, mut answers } = self;
        let mut each = Vec::with_capacity(pipeline.operations().count());
        for (index, (source, operation)) in
            pipeline.sources().zip(pipeline.operations()).enumerate()
        {
            let Operation::Draw(request) = operation else { unreachable!("all are draws") };
            let answer = match &mut answers {
                Ok(answers) => answers[index].take().unwrap_or(Err(Error::Closing.into())),
                Err(error) => Err(error.clone().into()),
            };
            let begun = Begun::answered(source.clone(), operation, answer);
            each.push((source, request, begun.finish(editor, supply)));
        }
        each
    }
}

fn has_all_names(editor: &Editor, family: &Tag) -> bool {
    let catalog = &editor.catalog;
    !catalog.tags.families.has_any_under(&family.name) && !catalog.has_declared_under(&family.name)
}
