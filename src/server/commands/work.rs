//! A request to the engine that may have to wait, and how the session is told which kind of wait it is.

use futures_util::future::BoxFuture;

use super::call::{Outcome, Reply, reply};
use crate::engine::{Done, Error, Operation, Registry};
use crate::server::refusal::Refusal;
use crate::server::resp::Frame;

/// A value that is ready, or on its way.
pub enum Work<'a, T> {
    Ready(T),
    /// It has joined the store's next batch, in the order of the pipeline.
    Queued(BoxFuture<'a, Result<T, Refusal>>),
    /// Nothing happens until it is awaited.
    Later(BoxFuture<'a, Result<T, Refusal>>),
}

impl<'a, T: Send + 'a> Work<'a, T> {
    /// Work that begins once it is awaited.
    pub fn later(future: impl Future<Output = Result<T, Refusal>> + Send + 'a) -> Self {
        Self::Later(Box::pin(future))
    }

    /// Carries out `operation` on a tag or a member, and hands the name and the outcome to `finish`.
    pub fn of<F: Future<Output = Result<T, Refusal>> + Send + 'a>(
        registry: &'a Registry,
        name: String,
        operation: Operation,
        finish: impl FnOnce(String, Result<Done, Error>) -> F + Send + 'a,
    ) -> Self {
        match registry.queued_source(&name, operation) {
            Some(source) => {
                let done = registry.begin(source, operation);
                Self::Queued(Box::pin(async move { finish(name, done.await).await }))
            }
            None => Self::later(async move {
                let done = registry.perform(&name, operation).await;
                finish(name, done).await
            }),
        }
    }

    /// Waits for the value.
    pub async fn wait(self) -> Result<T, Refusal> {
        match self {
            Self::Ready(value) => Ok(value),
            Self::Queued(future) | Self::Later(future) => future.await,
        }
    }

    /// Answers the command with what `answer` makes of the value.
    pub fn reply(self, answer: impl FnOnce(T) -> Frame + Send + 'a) -> Outcome<'a> {
        match self {
            Self::Ready(value) => reply(answer(value)),
            Self::Queued(future) => {
                Ok(Reply::Queued(Box::pin(async { reply(answer(future.await?)) }), 1))
            }
            Self::Later(future) => {
                Ok(Reply::Later(Box::pin(async { reply(answer(future.await?)) })))
            }
        }
    }
}
