//! The requests for one name in one batch: the single rise that serves them all, and their answers.
//! There is no I/O here.

use smallvec::{SmallVec, smallvec};

use super::queue::{Answer, Operation, Request};
use crate::engine::definition::{CounterRules, Period, Terms};
use crate::engine::directory::Source;
use crate::engine::error::Error;
use crate::engine::generator::DrawRequest;
use crate::engine::journal::Line;
use crate::engine::store::{Found, Rise};

/// Requests for one name, in their order. They are any number of draws and reads, or one that sets or
/// has a condition.
pub struct Counter {
    /// Each with how many IDs it gets if the rise applies.
    requests: SmallVec<[(Request, u64); 1]>,
    /// A request for this name waits for a later batch, and so must those behind it.
    is_closed: bool,
}

/// What is asked of the store for one counter.
#[derive(Clone, Copy)]
pub struct Plan {
    pub rise: Rise,
    /// How far the IDs are above the mark that the rise leaves.
    pub shift: u64,
    terms: Terms,
}

/// What a batch has done for one counter.
#[derive(Default)]
pub struct Settled {
    pub issued: u64,
    /// The first ID that nobody holds, if this batch has moved the mark there.
    pub moved_to: Option<u64>,
    /// Why a draw got nothing, if none got anything.
    pub refusal: Option<Error>,
}

impl Counter {
    /// Starts with one request.
    pub fn new(request: Request) -> Self {
        Self { is_closed: !request.operation.shares_rise(), requests: smallvec![(request, 0)] }
    }

    /// Adds a later request for the same name, or gives it back if it must wait for another batch.
    pub fn join(&mut self, request: Request) -> Option<Request> {
        let is_same = std::sync::Arc::ptr_eq(&request.source.tag, &self.source().tag);
        self.is_closed |= !is_same || !request.operation.shares_rise();
        if self.is_closed {
            return Some(request);
        }
        self.requests.push((request, 0));
        None
    }

    /// The tag or the member.
    pub fn source(&self) -> &Source {
        &self.requests[0].0.source
    }

    /// How many requests there are.
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    /// Whether any request wants IDs.
    pub fn draws(&self) -> bool {
        self.requests.iter().any(|it| matches!(it.0.operation, Operation::Draw(_)))
    }

    /// Whether any request may move the mark.
    pub fn writes(&self) -> bool {
        self.requests.iter().any(|it| !matches!(it.0.operation, Operation::Read))
    }

    /// Whether the request only raises the mark, and so is safe in a store that has forgotten some.
    pub fn only_raises(&self) -> bool {
        let operation = self.requests[0].0.operation;
        matches!(operation, Operation::Set(_) | Operation::Import(_) | Operation::Advance(..))
    }

    /// Works out the rise. `present` is the period by this node's clock. `least` is a mark, as it is
    /// stored, that the counter has reached already.
    pub fn plan(&mut self, rules: CounterRules<'_>, present: Option<Period>, least: u64) -> Plan {
        let seen = self.requests.iter().map(|(request, _)| request.seen_mark).fold(least, u64::max);
        let first = self.condition();
        let terms = rules.terms(present, seen.max(first.unwrap_or(0)));
        let raise = |value: u64, most| {
            let mark = (value + 1).max(rules.floor);
            let (rise, shift) = rules.rise_to(mark);
            (Rise { most, ..rise }, shift, rules.period_of(mark))
        };
        let (mut rise, shift, period) = match self.requests[0].0.operation {
            Operation::Set(value) if value + 1 < rules.floor => (Rise::default(), 0, None),
            Operation::Set(value) | Operation::Advance(value, _) | Operation::Import(value) => {
                raise(value, i64::MAX as u64)
            }
            Operation::SetIfNew(value) | Operation::Start { last: value, .. } => raise(value, 0),
            // The counter is behind its floor, as after midnight. It is moved there for the next try.
            Operation::Draw(DrawRequest::From { first, .. }) if first < terms.floor => {
                raise(terms.floor - 1, i64::MAX as u64)
            }
            Operation::Draw(DrawRequest::From { first, .. }) => {
                let (rise, stored) = (self.share_out(terms, first), first - terms.shift);
                let rise = if rise.count > 0 {
                    Rise { most: stored, floor: stored, ..rise }
                } else {
                    rise
                };
                (rise, terms.shift, terms.period)
            }
            Operation::Draw(_) | Operation::Read => {
                (self.share_out(terms, seen), terms.shift, terms.period)
            }
        };
        let calendar = rules.settings.calendar.as_ref();
        (rise.least, rise.period) = (least, calendar.zip(period).map(|(it, at)| it.start_of(at)));
        Plan { rise, shift, terms }
    }

    /// The journal's line, if the plan sets a member and would raise it. `found` is what the store has
    /// answered, if it has.
    pub fn line(&self, rules: CounterRules<'_>, plan: Plan, found: Option<Found>) -> Option<Line> {
        let author = self.requests[0].0.author.as_deref()?.clone();
        let stored = match found {
            Some(Found::Mark(stored)) => stored,
            Some(Found::OwnRecord) => return None,
            Some(Found::NoMark) | None => 0,
        };
        let [old, new] =
            [stored, plan.rise.of(stored)?].map(|it| rules.mark_of(it).max(rules.floor));
        let floor = |id: u64| vec![("floor", id.to_string())];
        (new > old).then(|| Line {
            tag: self.source().name().into(),
            change: "advance",
            old: found.map(|_| floor(old)).unwrap_or_default(),
            new: floor(new),
            next_id: Some(new.max(plan.terms.floor)),
            author,
        })
    }

    /// Answers the requests, now that the store has committed the plan. If they need another batch,
    /// it gives them back instead.
    pub fn settle(
        mut self,
        rules: CounterRules<'_>,
        Plan { rise, terms, .. }: Plan,
        found: Found,
    ) -> Result<Settled, Box<Self>> {
        let stored = match found {
            Found::Mark(stored) => Some(stored),
            Found::NoMark => None,
            Found::OwnRecord => {
                self.fail(&Error::Rerouted);
                return Ok(Settled::default());
            }
        };
        let mark = stored.map(|stored| rules.mark_of(stored));
        let moved_to = rise.of(stored.unwrap_or(0)).map(|stored| rules.mark_of(stored));
        if self.condition().is_some_and(|first| first < terms.floor.max(mark.unwrap_or(0))) {
            self.fail(&Error::Conflict);
            return Ok(Settled { moved_to, ..Settled::default() });
        }
        let is_later = mark.and_then(|mark| rules.period_of(mark)) > terms.period;
        // The mark is further on than was thought: near the limit, or in a later period.
        if self.draws() && moved_to.is_none() && (rise.count > 0 || is_later) {
            self.requests.iter_mut().for_each(|it| it.0.seen_mark = mark.unwrap_or(0));
            return Err(self.into());
        }
        let refusal = (self.draws() && rise.count == 0).then(|| exhausted(rules, terms));
        let mut last = mark.map(|mark| mark.max(rules.floor) as i64 - 1);
        let mut next = moved_to.unwrap_or(0).saturating_sub(rise.count);
        for (request, count) in self.requests {
            let (ids, at_least) = (next..next + count, last.unwrap_or(rules.floor as i64 - 1));
            let answer = match request.operation {
                Operation::Draw(_) if count == 0 => Err(exhausted(rules, terms)),
                Operation::Set(value) if (value as i64) < at_least => {
                    Err(Error::WouldLower { last: at_least })
                }
                Operation::Start { first, .. } if first < rules.floor => {
                    Ok(Answer { last: Some(at_least), ids })
                }
                _ => Ok(Answer { last, ids }),
            };
            request.answer(answer);
            next += count;
            last = if count > 0 { Some(next as i64 - 1) } else { last };
        }
        Ok(Settled { issued: rise.count, moved_to, refusal })
    }

    /// Answers every request with this error.
    pub fn fail(self, error: &Error) {
        self.into_requests().for_each(|request| request.answer(Err(error.clone())));
    }

    /// The requests, in their order.
    pub fn into_requests(self) -> impl DoubleEndedIterator<Item = Request> {
        self.requests.into_iter().map(|(request, _)| request)
    }

    /// The ID at which a conditional draw must start.
    fn condition(&self) -> Option<u64> {
        match self.requests[0].0.operation {
            Operation::Draw(DrawRequest::From { first, .. }) => Some(first),
            _ => None,
        }
    }

    /// Gives each draw its count, as far as there is room above the mark `seen`.
    fn share_out(&mut self, terms: Terms, seen: u64) -> Rise {
        let (room, mut total) = (terms.limit.saturating_sub(seen.max(terms.floor)), 0);
        for (request, count) in &mut self.requests {
            *count = match request.operation {
                Operation::Draw(DrawRequest::UpTo(most)) => most.min(room - total),
                Operation::Draw(request) if request.least() <= room - total => request.least(),
                _ => 0,
            };
            total += *count;
        }
        if total == 0 {
            return Rise::default();
        }
        let (most, floor) = (terms.limit - terms.shift - total, terms.floor - terms.shift);
        Rise { most, floor, count: total, ..Rise::default() }
    }
}

fn exhausted(rules: CounterRules<'_>, terms: Terms) -> Error {
    match rules.settings.calendar.as_ref().zip(terms.period) {
        Some((calendar, period)) => Error::PeriodFull { date: calendar.split(period.first).0 },
        None => Error::MaxReached { max: rules.settings.max_id() },
    }
}
