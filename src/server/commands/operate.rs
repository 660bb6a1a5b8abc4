//! What the commands that read or set a counter share: they work alike on every tag and member.

use super::call::{Outcome, Reply, later, reply};
use crate::engine::{Done, Error, Operation, Registry, Source};
use crate::server::resp::Frame;
use crate::server::wording::about;

/// Carries out `operation` on the name, and replies with what `answer` makes of the outcome. For a
/// member, it joins the store's next batch at once, in the order of the pipeline.
pub fn operate<'a>(
    registry: &'a Registry,
    name: String,
    operation: Operation,
    answer: impl FnOnce(Done) -> Frame + Send + 'a,
) -> Outcome<'a> {
    match registry.queued_source(&name, operation) {
        Some(source) => {
            let done = registry.begin(source, operation);
            let pending = async move { reply(answer(done.await.map_err(about(&name))?)) };
            Ok(Reply::Queued(Box::pin(pending), 1))
        }
        None => later(async move {
            registry.perform(&name, operation).await.map(answer).map_err(about(&name))
        }),
    }
}

/// Replies with what `answer` makes of whether the name [`exists`].
pub fn by_existence<'a>(
    registry: &'a Registry,
    name: String,
    answer: impl FnOnce(bool) -> Frame + Send + 'a,
) -> Outcome<'a> {
    match registry.tags().source(&name).filter(|source| source.check_open().is_ok()) {
        Some(Source { member: None, .. }) => reply(answer(true)),
        Some(_) => operate(registry, name, Operation::Read, |done| answer(done.last.is_some())),
        None => {
            later(async move { exists(registry, &name).await.map(answer).map_err(about(&name)) })
        }
    }
}

/// Whether the name is that of a live tag, or of a member that has been used.
pub async fn exists(registry: &Registry, name: &str) -> Result<bool, Error> {
    match registry.find(name).await? {
        Some(member @ Source { member: Some(_), .. }) => {
            Ok(registry.begin(member, Operation::Read).await?.last.is_some())
        }
        found => Ok(found.is_some_and(|found| !found.tag.is_dropped())),
    }
}
