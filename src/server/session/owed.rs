//! Once a command has joined the store's next batch, runs those behind it at once, so that a whole
//! pipeline or transaction of strict draws shares one commit. Their replies are *owed* until then.
//!
//! The batch keeps the order of the commands on one name. Any command that must wait in another way,
//! or that is not about one tag, ends the run.

use std::collections::VecDeque;

use bytes::{Buf, BytesMut};
use futures_util::FutureExt;

use super::ahead::Ahead;
use crate::server::commands::call::{Call, Outcome, Reply, served};
use crate::server::commands::caller::Caller;
use crate::server::commands::dispatch;
use crate::server::resp::{RequestLimits, Scanner};

/// The most outcomes that one connection is owed.
const MOST: usize = 1024;

/// Roughly the memory that a queued command holds.
const BYTES_EACH: usize = 1024;

/// The outcomes of commands that have left the input, in order. Some are still waits.
#[derive(Default)]
pub struct Owed<'a>(VecDeque<Outcome<'a>>);

impl<'a> Owed<'a> {
    /// How much memory the outcomes hold.
    pub fn held_bytes(&self) -> usize {
        self.0.len() * BYTES_EACH
    }

    /// Runs the commands at the start of `source`, removes them from it, and keeps their outcomes.
    /// Returns how many there were.
    pub fn run_behind(
        &mut self,
        caller: &mut Caller<'a>,
        ahead: &mut Ahead<'a>,
        source: &mut BytesMut,
    ) -> u64 {
        let (mut scanner, mut commands) = (Scanner::default(), 0);
        while self.0.len() < MOST
            && !caller.service.registry.is_crowded()
            && let Ok(Some(request)) = scanner.scan(source, &RequestLimits::AUTHENTICATED)
        {
            let len = request.len;
            let call = Call { args: request.args, raw: &source[..len], input: source };
            if dispatch::only_tag(caller, call).is_none() {
                break;
            }
            let outcome = ahead.run_next(caller, call);
            let (count, waits) = (served(&outcome), matches!(outcome, Ok(Reply::Later(_))));
            source.advance(len * count as usize);
            commands += count;
            self.0.push_back(outcome);
            if waits {
                break;
            }
        }
        commands
    }

    /// Takes the first outcome. It is still a wait only if its batch has not ended.
    #[inline]
    pub fn next(&mut self) -> Option<Outcome<'a>> {
        let mut outcome = self.0.pop_front()?;
        if self.0.is_empty() {
            self.0.shrink_to(16);
        }
        let ready = match &mut outcome {
            Ok(Reply::Queued(pending, _)) => pending.now_or_never(),
            _ => None,
        };
        Some(ready.unwrap_or(outcome))
    }

    /// Puts these outcomes before all others.
    pub fn put_first(&mut self, outcomes: Vec<Outcome<'a>>) {
        outcomes.into_iter().rev().for_each(|outcome| self.0.push_front(outcome));
    }
}
