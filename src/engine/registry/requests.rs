//! Carries out a request on whatever its name stands for: a tag with a reserve, a strict tag, a member,
//! or nothing yet. If that changes on the way, the name is looked up again.

use smol_str::SmolStr;

use crate::engine::catalog::Catalog;
use crate::engine::definition::TagSettings;
use crate::engine::directory::Source;
use crate::engine::editor::{self, Editor};
use crate::engine::error::Error;
use crate::engine::ids::{IdTemplate, Ids};
use crate::engine::readiness::{is_blank, last_of_unused};
use crate::engine::supply::{
    CounterAnswer, Operation, PendingAnswers, Supply, check_set, draw_ids, last_value,
};

/// How often a name is looked up again. Each time means that a tag was just created or altered.
const LOOK_UPS: usize = 8;

/// What a request has done.
pub struct Done {
    /// What the name turned out to stand for. `None` if it was unknown.
    pub source: Option<Source>,
    /// For a read, or before a set or an import, one below the next ID. For `SetIfNew` and `Start`,
    /// anything if the counter was not new. `None` for an unknown, dropped or blank tag, and for a member
    /// that was never used.
    pub last: Option<i64>,
    pub ids: Ids,
}

/// A request that has begun. One for the store's next batch is queued already.
pub struct Begun<'a> {
    name: SmolStr,
    source: Option<Source>,
    operation: Operation,
    queueing: Queueing<'a>,
}

#[derive(Default)]
enum Queueing<'a> {
    #[default]
    NotQueued,
    Queued(PendingAnswers<'a>),
    Answered(Result<CounterAnswer, Box<Error>>),
}

/// The strict tag or the member of this name, if `operation` would be queued for it. It asks no store.
pub fn queued_source(catalog: &Catalog, name: &str, operation: Operation) -> Option<Source> {
    let source = catalog.tags.source(name).filter(|source| is_queued(source, operation))?;
    // A declared tag under a family is no member, even before the store has it.
    (source.member.is_none() || !catalog.is_declared(name)).then_some(source)
}

/// Whether the request goes into a batch of the store. Setting a strict tag doesn't, since that
/// changes its definition. Nor does reading a blank one, since only its definition shows that.
fn is_queued(source: &Source, operation: Operation) -> bool {
    let state = source.tag.state();
    let suits_a_batch = if source.member.is_some() {
        true
    } else if state.settings.is_family {
        false
    } else if operation == Operation::Read {
        !state.is_blank()
    } else {
        matches!(operation, Operation::Draw(_))
    };
    state.settings.is_strict && suits_a_batch && state.check_open().is_ok()
}

impl<'a> Begun<'a> {
    /// Begins a request on what the name is known to stand for.
    pub fn new(
        editor: &Editor,
        supply: &'a Supply,
        name: &str,
        source: Option<Source>,
        operation: Operation,
    ) -> Self {
        let mut queueing = Queueing::NotQueued;
        if let Some(source) = &source {
            if let Err(error) =
                check_value(&source.tag.state().settings, operation, &editor.catalog)
            {
                queueing = Queueing::Answered(Err(error.into()));
            } else if is_queued(source, operation) {
                queueing = Queueing::Queued(supply.queue(source, operation));
            }
        }
        Self { name: name.into(), source, operation, queueing }
    }

    /// A request that was queued as part of a pipeline, and has this answer.
    pub fn answered(
        source: Source,
        operation: Operation,
        answer: Result<CounterAnswer, Box<Error>>,
    ) -> Self {
        let queueing = Queueing::Answered(answer);
        Self { name: source.name().into(), source: Some(source), operation, queueing }
    }

    /// Waits for the outcome.
    pub async fn finish(mut self, editor: &Editor, supply: &'a Supply) -> Result<Done, Error> {
        let with_ids =
            |CounterAnswer { last, ids }| (last, Ids::from_template(ids, IdTemplate::default()));
        for _ in 0..LOOK_UPS {
            let outcome = match std::mem::take(&mut self.queueing) {
                Queueing::Queued(pending) => pending.answer().await.map(with_ids),
                Queueing::Answered(answer) => answer.map(with_ids).map_err(|error| *error),
                // These are rare or slow, and would make every queued request's future large.
                Queueing::NotQueued => Box::pin(self.without_queue(editor, supply)).await,
            };
            match outcome {
                Ok((last, ids)) => return Ok(Done { source: self.source, last, ids }),
                Err(Error::Rerouted | Error::IsStrict) => {}
                Err(error) => return Err(error),
            }
            let source = Box::pin(editor::find(editor, &self.name)).await?;
            self = Self::new(editor, supply, &self.name, source, self.operation);
        }
        Err(Error::Rerouted)
    }

    /// Serves a tag from its reserve, or changes its definition.
    async fn without_queue(
        &self,
        editor: &Editor,
        supply: &Supply,
    ) -> Result<(Option<i64>, Ids), Error> {
        let name = &*self.name;
        let source = self.source.as_ref();
        let live = source.filter(|source| !source.tag.is_dropped());
        let last = match (self.operation, source) {
            (Operation::Read, _) if live.is_none() => None,
            (_, Some(member)) if member.member.is_some() => {
                return Err(member.check_open().err().unwrap_or(Error::Rerouted));
            }
            (Operation::Draw(request), Some(source)) => {
                return Ok((None, draw_ids(&source.tag, request).await?));
            }
            (Operation::Draw(_) | Operation::Read, None) => return Err(Error::NoSuchTag),
            (Operation::Read, Some(_)) => read(live, editor, supply).await?,
            (Operation::Set(value), _) => {
                let last = match read(live, editor, supply).await {
                    Ok(Some(last)) if (value as i64) < last => {
                        return Err(Error::WouldLower { last });
                    }
                    // In doubt, nothing is known to be lower, and the floor only rises.
                    Err(Error::InDoubt { .. }) => Some(0),
                    last => last?,
                };
                editor::set(editor, name, value).await?;
                if last.is_none() {
                    let tag = editor.catalog.tags.get(name.as_bytes());
                    check_set(value, None, tag.map_or(0, |tag| tag.state().floor()))?;
                }
                last
            }
            // The floor rises even if this node is further on, since another may not be.
            (Operation::Import(value), _) => {
                let last = match read(live, editor, supply).await {
                    Err(Error::InDoubt { .. }) => {
                        Some(editor::last_stored(&editor.catalog, name).await?)
                    }
                    last => last?,
                };
                editor::import(editor, name, value).await?;
                last
            }
            (Operation::SetIfNew(_) | Operation::Start { .. }, Some(_)) if live.is_none() => {
                return Err(Error::Dropped);
            }
            (Operation::SetIfNew(_) | Operation::Start { .. }, Some(source))
                if !is_blank(editor, &source.tag).await? =>
            {
                Some(0)
            }
            (Operation::SetIfNew(value), _) => {
                let was_new = editor::set_if_new(editor, name, value).await?;
                if was_new { None } else { Some(0) }
            }
            (Operation::Start { first, last }, _) => {
                let was_new = editor::start(editor, name, first, last).await?;
                if was_new { None } else { Some(0) }
            }
            (Operation::Advance(id, asker), _) => {
                editor::advance(editor, name, id, asker).await?;
                None
            }
        };
        Ok((last, Ids::from_runs(std::iter::empty())))
    }
}

/// One below the next ID of a tag, strict or not. `None` if it is blank.
async fn read(
    source: Option<&Source>,
    editor: &Editor,
    supply: &Supply,
) -> Result<Option<i64>, Error> {
    let Some(source) = source else { return Ok(None) };
    if is_blank(editor, &source.tag).await? {
        Ok(None)
    } else if is_queued(source, Operation::Read) {
        Ok(supply.queue(source, Operation::Read).answer().await?.last)
    } else {
        last_of_loose(editor, source).await.map(Some)
    }
}

/// One below the next ID of a tag with a reserve. It fills that reserve, unless the tag is unused.
async fn last_of_loose(editor: &Editor, source: &Source) -> Result<i64, Error> {
    match last_of_unused(editor, &source.tag).await? {
        Some(last) => Ok(last),
        None => last_value(&source.tag).await,
    }
}

/// Refuses a value that a member, or a tag with a period, can't be set to.
fn check_value(
    settings: &TagSettings,
    operation: Operation,
    catalog: &Catalog,
) -> Result<(), Error> {
    if !settings.is_family && settings.calendar.is_none() {
        return Ok(());
    }
    match operation {
        Operation::Draw(_) | Operation::Read => Ok(()),
        Operation::Advance(id, _) => settings.check_position(id, catalog.clock.unix_ms()),
        Operation::Set(id)
        | Operation::SetIfNew(id)
        | Operation::Start { last: id, .. }
        | Operation::Import(id) => {
            let now_ms = catalog.clock.unix_ms();
            settings.check_position(id, now_ms).and(settings.check_not_ahead(id, now_ms))
        }
    }
}
