//! Reading and setting a counter, for every command that does so. It works alike on each tag, member and
//! field, and within a transaction or script it goes by the [`View`].

use std::sync::Arc;

use super::caller::Caller;
use super::view::{CounterEvent, View, ViewFailure};
use super::work::Work;
use crate::engine::{DrawRequest, Error, ErrorKind, Operation, Source, field_name};
use crate::server::refusal::{Code, Refusal};
use crate::server::service::Service;
use crate::server::service::auth::{Role, User};
use crate::server::wording::about;

/// What Redis would have at a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyType {
    Missing,
    Counter,
    Hash,
}

/// The counters, as one command of one user sees them. The names that it is given have been checked.
#[derive(Clone)]
pub struct Counters<'a> {
    pub service: &'a Service,
    pub user: Arc<User>,
    view: Option<View>,
}

impl<'a> Counters<'a> {
    /// Those of the caller's present command.
    pub fn of(caller: &Caller<'a>) -> Result<Self, Refusal> {
        let view = caller.view.as_ref().or(caller.watch.as_ref()).cloned();
        Ok(Self { service: caller.service, user: caller.user()?.clone(), view })
    }

    /// One below the counter's next ID, or `None` if it has no value.
    pub fn read(self, name: String) -> Work<'a, Option<i64>> {
        if let Some(value) = self.view.as_ref().and_then(|view| view.value(&name)) {
            self.note(&name, CounterEvent::Read(value));
            return Work::Ready(value);
        }
        Work::of(&self.service.registry, name, Operation::Read, |name, done| async move {
            let value = done.map_err(about(&name))?.last;
            self.note(&name, CounterEvent::Read(value));
            Ok(value)
        })
    }

    /// Whether the counter has a value.
    pub fn exists(&self, name: &str) -> Work<'a, bool> {
        if let Some(exists) = self.view.as_ref().and_then(|view| view.exists(name)) {
            return Work::Ready(exists);
        }
        let registry = &self.service.registry;
        let source = registry.tags().source(name).filter(|source| source.check_open().is_ok());
        if source.as_ref().is_some_and(|it| it.member.is_none() && !it.tag.is_blank()) {
            // Only a watch needs to remember this. A script can ask again for less.
            if let Some(view) = &self.view
                && !view.is_script()
            {
                view.note(name, CounterEvent::Found);
            }
            return Work::Ready(true);
        }
        let counters = self.clone();
        let name = name.to_string();
        let note = move |name: &str, exists| {
            counters
                .note(name, if exists { CounterEvent::Found } else { CounterEvent::Read(None) });
            exists
        };
        match source {
            Some(Source { member: Some(_), .. }) => {
                Work::of(registry, name, Operation::Read, |name, done| async move {
                    Ok(note(&name, done.map_err(about(&name))?.last.is_some()))
                })
            }
            _ => Work::later(async move {
                Ok(note(&name, registry.exists(&name).await.map_err(about(&name))?))
            }),
        }
    }

    /// What the key holds, of all that the user may see. Fields are listed after the counter is read. A
    /// session holds the commands on them back meanwhile, and with a view no later command begins.
    pub fn key_type(self, key: &str) -> Work<'a, KeyType> {
        let counter = if self.user.sees(key) { self.exists(key) } else { Work::Ready(false) };
        if let Work::Ready(true) = counter {
            return Work::Ready(KeyType::Counter);
        }
        let is_queued = matches!(counter, Work::Queued(_)) && self.view.is_none();
        let key = key.to_string();
        let found = Box::pin(async move {
            if counter.wait().await? {
                return Ok(KeyType::Counter);
            }
            let first = self.fields(&key, 1).await?;
            if first.is_empty() {
                self.note_listed(&key);
            }
            let is_hash = first.iter().any(|field| self.user.sees(field));
            Ok(if is_hash { KeyType::Hash } else { KeyType::Missing })
        });
        if is_queued { Work::Queued(found) } else { Work::Later(found) }
    }

    /// The whole names of up to `most` of the key's fields, and of all that a script holds, in order.
    pub async fn fields(&self, key: &str, most: usize) -> Result<Vec<String>, Refusal> {
        let mut names = self.service.registry.fields(key, most).await.map_err(about(key))?;
        if let Some(view) = &self.view {
            names.extend(view.held(|held| held.fields_of(key)));
        }
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// Whether the user may see the key, or its fields.
    pub fn sees_key(&self, key: &str) -> bool {
        self.user.sees(key) || self.user.sees(&field_name(key, ""))
    }

    /// Makes the next ID higher than `value`. Gives whether the counter had no value before.
    ///
    /// That takes an admin, unless the counter was read first. The write then creates it, or draws the IDs
    /// in between, which any user who may draw can do.
    pub fn set(self, name: String, value: u64) -> Result<Work<'a, bool>, Refusal> {
        if let Some(view) = &self.view
            && let Some(held) = view.held(|held| held.get(&name))
        {
            if value < held.last {
                return Err(about(&name)(Error::WouldLower { last: held.last as i64 }));
            }
            if held.draws == 0 {
                self.check_is_no_copy(&name, value)?;
            }
            view.hold(&name, value, true);
            return Ok(Work::Ready(false));
        }
        match self.view.as_ref().and_then(|view| view.condition(&name)) {
            Some(None) => return Ok(self.set_if_new(name, value)),
            Some(Some(last)) => return Ok(Work::later(self.draw_up_to(name, last, value))),
            None => {}
        }
        self.user.require(Role::Admin, "set")?;
        if !self.view.as_ref().is_some_and(View::is_script) {
            self.service.failed_scripts.check(&name, self.service.clock.monotonic())?;
            return Ok(self.raise(name, value));
        }
        self.check_is_no_copy(&name, value)?;
        // A script may take a new counter's value for an ID, so it must learn if a skip begins that higher.
        Ok(Work::later(async move {
            if self.exists(&name).wait().await? {
                self.raise(name, value).wait().await
            } else {
                self.set_if_new(name, value).wait().await
            }
        }))
    }

    /// Like [`Counters::set`], unless the counter has a value. Gives whether it had none.
    pub fn set_if_new(self, name: String, value: u64) -> Work<'a, bool> {
        if let Some(view) = self.view.clone().filter(View::is_script) {
            return Work::later(async move {
                let is_new = !self.exists(&name).wait().await?;
                if is_new {
                    self.check_is_no_copy(&name, value)?;
                    view.hold(&name, value, true);
                }
                Ok(is_new)
            });
        }
        match self.view.as_ref().and_then(|view| view.exists(&name)) {
            Some(true) => return Work::Ready(false),
            Some(false) => {
                return Work::later(async move {
                    self.start(&name, value.max(1), value).await.map(|()| true)
                });
            }
            None => {}
        }
        let registry = &self.service.registry;
        Work::of(registry, name, Operation::SetIfNew(value), move |name, done| async move {
            let is_new = done.map_err(refuse_value(&name))?.last.is_none();
            // A start or a skip can make it begin higher. The value may then have been issued, and code
            // that takes it for its ID must not.
            let floor = registry.tags().source(&name).map(|it| it.tag.state().floor());
            let last = value.max(floor.unwrap_or(0).saturating_sub(1));
            self.note(&name, if is_new { CounterEvent::Set(last) } else { CounterEvent::Found });
            Ok(is_new && (value == last || value == 0))
        })
    }

    /// Gives the value `last` to a counter that was seen to have none. It is a conflict unless the caller
    /// may then take the values from `first` on for IDs.
    pub async fn start(&self, name: &str, first: u64, last: u64) -> Result<(), Refusal> {
        let registry = &self.service.registry;
        let done = registry.perform(name, Operation::Start { first, last }).await;
        if done.map_err(refuse_value(name))?.last.is_some() {
            return Err(self.conflict(name));
        }
        self.note(name, CounterEvent::Set(last));
        Ok(())
    }

    /// Ends the transaction or the script's run, since this counter has moved.
    pub fn conflict(&self, name: &str) -> Refusal {
        if let Some(view) = &self.view {
            view.fail(ViewFailure::Conflict);
        }
        about(name)(Error::Conflict)
    }

    /// Records that the key has no fields but those that were read.
    pub fn note_listed(&self, key: &str) {
        if let Some(view) = &self.view {
            view.note_listed(key);
        }
    }

    /// Sets the counter, with no condition.
    fn raise(self, name: String, value: u64) -> Work<'a, bool> {
        Work::of(
            &self.service.registry,
            name,
            Operation::Set(value),
            move |name, done| async move {
                let before = done.map_err(refuse_value(&name))?.last;
                self.note(&name, CounterEvent::Set(value));
                Ok(before.is_none())
            },
        )
    }

    /// Refuses a script's `SET` whose value may be another counter's ID. A skip would raise the copy into
    /// someone else's ID, and a run that a conflict ends would leave it behind.
    fn check_is_no_copy(&self, name: &str, value: u64) -> Result<(), Refusal> {
        if value == 0 || !self.view.as_ref().is_some_and(|view| view.has_drawn_beside(name)) {
            return Ok(());
        }
        let cause = "a counter can't store another's ID, so a script can't set it after a draw from \
            another; seed it before the draw, and keep other data in Redis";
        Err(Code::Unsafe.because(cause).about(name))
    }

    /// Takes a counter from `last` to `value`, if it is still at `last`.
    async fn draw_up_to(self, name: String, last: i64, value: u64) -> Result<bool, Refusal> {
        let registry = &self.service.registry;
        let first = (last + 1) as u64;
        let Some(count) = (value + 1).checked_sub(first) else {
            return Err(about(&name)(Error::WouldLower { last }));
        };
        let source = registry.open(&name).await.map_err(about(&name))?;
        registry.check_common_value(&source.tag).map_err(about(&name))?;
        let max = source.tag.state().settings.max_id();
        if value > max {
            return Err(about(&name)(Error::PastLastId { id: value, max }));
        }
        if self.service.limits.check_batch(count).is_err() {
            self.user.require(Role::Admin, "set")?;
        }
        if count > 0 {
            match registry.begin(source, Operation::Draw(DrawRequest::From { first, count })).await
            {
                Ok(_) => self.note(&name, CounterEvent::Drew { first, last: value }),
                Err(Error::Conflict) => return Err(self.conflict(&name)),
                Err(error) => return Err(about(&name)(error)),
            }
        }
        Ok(false)
    }

    /// Records an event in the view, if there is one.
    pub fn note(&self, name: &str, event: CounterEvent) {
        if let Some(view) = &self.view {
            view.note(name, event);
        }
    }
}

/// Words why a counter can't be set. The prefix is never `ERR`: phpredis turns that into `false`, which
/// after `SETNX` says that the counter needs no start.
fn refuse_value(name: &str) -> impl FnOnce(Error) -> Refusal {
    move |error| match error.kind() {
        ErrorKind::Invalid => Refusal { code: Code::Unsafe, ..about(name)(error) },
        _ => about(name)(error),
    }
}
