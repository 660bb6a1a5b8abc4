//! Repeats work that reads a tag and then writes it, until no other writer comes in between.

use crate::engine::store::ATTEMPTS;

/// How one try has ended, if not with an error.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt<T = ()> {
    Done(T),
    /// What it has read is out of date, most often because another writer came first.
    Again,
}

impl Attempt {
    pub fn of_swap(has_won: bool) -> Self {
        if has_won { Self::Done(()) } else { Self::Again }
    }
}

impl<T> Attempt<T> {
    pub fn is_again(&self) -> bool {
        matches!(self, Self::Again)
    }

    pub fn map<U>(self, f: impl FnOnce(T) -> U) -> Attempt<U> {
        match self {
            Self::Done(value) => Attempt::Done(f(value)),
            Self::Again => Attempt::Again,
        }
    }
}

/// Repeats `attempt` until it is done or fails. After [`ATTEMPTS`] tries, the result is that of `give_up`.
pub async fn retry<T, E, F: Future<Output = Result<Attempt<T>, E>>>(
    attempt: impl Fn() -> F,
    give_up: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    for _ in 0..ATTEMPTS {
        if let Attempt::Done(value) = attempt().await? {
            return Ok(value);
        }
    }
    give_up()
}
