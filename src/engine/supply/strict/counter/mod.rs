//! The requests for one name in one batch: the single rise that serves as many of them as it can, and their
//! answers. There is no I/O here.
//!
//! A rise takes a mark to `max(mark, floor) + count`, and any run of draws and sets adds up to one of those. A
//! request with a condition needs a rise of its own, unless those before it show that it changes nothing.
//! What a batch leaves unanswered joins the next.

use super::pipeline::{CounterAnswer, Operation, Origin};
use crate::engine::definition::{CounterRules, PeriodIds, Terms};
use crate::engine::error::Error;
use crate::engine::generator::DrawRequest;
use crate::engine::store::Rise;

#[cfg(test)]
mod tests;

/// One request, as a step of its counter's plan.
pub struct CounterStep {
    pub operation: Operation,
    pub origin: Origin,
    /// How many IDs it gets if the rise applies.
    count: u64,
}

/// What is asked of the store for one counter.
#[derive(Clone, Copy)]
pub struct Plan {
    pub rise: Rise,
    /// How far the IDs are above the mark that the rise leaves.
    pub shift: u64,
    pub terms: Terms,
    /// The rise is for this many of the steps.
    pub steps: usize,
}

/// What a batch has done for one counter.
pub enum Settled {
    /// Nothing, since the mark is further on than was thought: near the limit, or in a later period.
    Again { mark: u64 },
    /// `moved_to` is the first ID that nobody holds, if this batch has moved the mark there.
    Done { issued: u64, moved_to: Option<u64> },
}

impl CounterStep {
    /// A request that has not been planned yet.
    pub fn new(operation: Operation, origin: Origin) -> Self {
        Self { operation, origin, count: 0 }
    }

    /// The mark that it raises the counter to, if it sets one that has this mark.
    pub fn raises_to(&self, mark: Option<u64>) -> Option<u64> {
        match self.operation {
            Operation::Set(value) | Operation::Advance(value, _) | Operation::Import(value) => {
                Some(value + 1)
            }
            Operation::SetIfNew(value) | Operation::Start { last: value, .. } if mark.is_none() => {
                Some(value + 1)
            }
            _ => None,
        }
    }

    /// Whether it leaves alone a counter that exists, and has got at least to `mark`.
    fn changes_nothing(&self, mark: u64, terms: Terms) -> bool {
        match self.operation {
            Operation::Draw(DrawRequest::From { first, .. }) => first < mark && mark >= terms.floor,
            Operation::Draw(_) => false,
            _ => self.raises_to(Some(mark)).is_none_or(|to| to <= mark),
        }
    }

    fn conflicts(&self, mark: Option<u64>, terms: Terms) -> bool {
        let next = terms.floor.max(mark.unwrap_or(0));
        matches!(self.operation, Operation::Draw(DrawRequest::From { first, .. }) if first < next)
    }
}

impl Plan {
    /// Plans the rise, and gives each draw its count. `present` is the period by this node's clock. The counter
    /// has reached the stored mark `least`, and was last seen at `seen`.
    pub fn new(
        steps: &mut [CounterStep],
        rules: CounterRules<'_>,
        present: Option<PeriodIds>,
        least: u64,
        seen: u64,
    ) -> Self {
        let seen = seen.max(least);
        let mut plan = Self::shared(steps, rules.terms(present, seen), seen);
        let mut period = plan.terms.period;
        let only_reads =
            steps[..plan.steps].iter().all(|it| matches!(it.operation, Operation::Read));
        if only_reads && let Some(step) = steps.get_mut(plan.steps) {
            (plan, period) = Self::alone(step, plan.steps + 1, rules, present, seen);
        }
        let calendar = rules.settings.calendar.as_ref();
        plan.rise.period = calendar.zip(period).map(|(calendar, period)| calendar.start_of(period));
        plan.rise.least = least;
        plan
    }

    /// Answers the steps that it can, now that the store has committed the plan and has found the mark `stored`.
    /// `answer` also gets the counter's mark before each step.
    pub fn settle(
        self,
        steps: &[CounterStep],
        rules: CounterRules<'_>,
        stored: Option<u64>,
        mut answer: impl FnMut(&CounterStep, Option<u64>, Result<CounterAnswer, Error>),
    ) -> Settled {
        let Self { rise, terms, .. } = self;
        let found = stored.map(|stored| rules.mark_of(stored));
        let moved_to = rise.of(stored.unwrap_or(0)).map(|stored| rules.mark_of(stored));
        let (planned, later) = steps.split_at(self.steps);
        let is_later = || found.and_then(|mark| rules.period_of(mark)) > terms.period;
        let was_to_draw = |step: &CounterStep| {
            matches!(step.operation, Operation::Draw(_))
                && !step.conflicts(found, terms)
                && (step.count > 0 || is_later())
        };
        if moved_to.is_none() && planned.iter().any(was_to_draw) {
            return Settled::Again { mark: found.unwrap_or(0) };
        }
        let mut mark = found;
        let mut issued = 0;
        for step in planned {
            let outcome = outcome(step, mark, rules, terms);
            let drawn = outcome.as_ref().map_or(0..0, |answer| answer.ids.clone());
            answer(step, mark, outcome);
            issued += drawn.end - drawn.start;
            mark = mark.max(step.raises_to(mark));
            if !drawn.is_empty() {
                mark = mark.max(Some(drawn.end));
            }
        }
        assert!(issued == 0 || mark == moved_to, "the IDs are those that the mark has passed");
        let mark = moved_to.or(found);
        let is_idle = |step: &&CounterStep| match mark {
            Some(mark) => step.changes_nothing(mark, terms),
            None => matches!(step.operation, Operation::Read),
        };
        for step in later.iter().take_while(is_idle) {
            answer(step, mark, outcome(step, mark, rules, terms));
        }
        Settled::Done { issued, moved_to }
    }

    /// The rise for the first steps, up to one that needs a rise of its own.
    fn shared(steps: &mut [CounterStep], terms: Terms, seen: u64) -> Self {
        // The rise takes a mark to `max(mark, floor) + count`, and so at least to `reached`.
        let mut floor = terms.floor;
        let mut count = 0;
        let mut reached = seen.max(terms.floor);
        let mut writes = false;
        let mut planned = 0;
        for step in steps {
            let room = terms.limit.saturating_sub(reached);
            match step.operation {
                Operation::Read => {}
                _ if writes && step.changes_nothing(reached, terms) => {}
                Operation::Draw(DrawRequest::From { .. }) => break,
                Operation::Draw(DrawRequest::UpTo(most)) => step.count = most.min(room),
                Operation::Draw(request) if request.least() <= room => step.count = request.least(),
                Operation::Draw(_) => {}
                _ => match step.raises_to(Some(reached)) {
                    Some(to) if terms.floor < to && to < terms.limit => {
                        floor = floor.max(to.saturating_sub(count));
                        reached = reached.max(to);
                        writes = true;
                    }
                    _ => break,
                },
            }
            count += step.count;
            reached += step.count;
            writes |= step.count > 0;
            planned += 1;
        }
        let most = if count > 0 { terms.limit - terms.shift - count } else { i64::MAX as u64 };
        let rise = Rise { most, floor: floor - terms.shift, count, ..Rise::default() };
        Self {
            rise: if writes { rise } else { Rise::default() },
            shift: terms.shift,
            terms,
            steps: planned,
        }
    }

    /// The rise for one step, which is the last of `steps`, and the period that it leads into.
    fn alone(
        step: &mut CounterStep,
        steps: usize,
        rules: CounterRules<'_>,
        present: Option<PeriodIds>,
        seen: u64,
    ) -> (Self, Option<PeriodIds>) {
        let terms = match step.operation {
            Operation::Draw(DrawRequest::From { first, .. }) => {
                rules.terms(present, seen.max(first))
            }
            _ => rules.terms(present, seen),
        };
        let plan = |rise| Self { rise, shift: terms.shift, terms, steps };
        let raise = |mark: u64, most| {
            let mark = mark.max(rules.floor);
            let (rise, shift) = rules.rise_to(mark);
            (Self { shift, ..plan(Rise { most, ..rise }) }, rules.period_of(mark))
        };
        match step.operation {
            Operation::Read => (plan(Rise::default()), None),
            Operation::Set(value) | Operation::Advance(value, _) | Operation::Import(value) => {
                raise(value + 1, i64::MAX as u64)
            }
            Operation::SetIfNew(value) | Operation::Start { last: value, .. } => {
                raise(value + 1, 0)
            }
            // The counter is behind its floor, as after midnight. It is moved there for the next try.
            Operation::Draw(DrawRequest::From { first, .. }) if first < terms.floor => {
                raise(terms.floor, i64::MAX as u64)
            }
            Operation::Draw(DrawRequest::From { first, count })
                if count <= terms.limit.saturating_sub(first) =>
            {
                step.count = count;
                let stored = first - terms.shift;
                (plan(Rise { most: stored, floor: stored, count, ..Rise::default() }), terms.period)
            }
            Operation::Draw(_) => (plan(Rise::default()), terms.period),
        }
    }
}

/// Refuses a `SET` of a counter that is past the value. `mark` is `None` if it had no value before.
///
/// A skip can make a new counter begin higher. It is created all the same, so that code that seeds it gets
/// on at its next try. But that code may take the value for an ID, so only 0 is accepted.
pub fn check_set(value: u64, mark: Option<u64>, floor: u64) -> Result<(), Error> {
    let next = floor.max(mark.unwrap_or(0));
    let is_empty_seed = value == 0 && mark.is_none();
    if value + 1 < next && !is_empty_seed {
        return Err(Error::WouldLower { last: next as i64 - 1 });
    }
    Ok(())
}

/// The answer to a step that finds the counter at `mark`.
fn outcome(
    step: &CounterStep,
    mark: Option<u64>,
    rules: CounterRules<'_>,
    terms: Terms,
) -> Result<CounterAnswer, Error> {
    let last = mark.map(|mark| mark.max(rules.floor) as i64 - 1);
    let first = match step.operation {
        _ if step.conflicts(mark, terms) => return Err(Error::Conflict),
        Operation::Draw(_) if step.count == 0 => return Err(exhausted(rules, terms)),
        Operation::Set(value) => {
            check_set(value, mark, rules.floor)?;
            0
        }
        Operation::Start { first, .. } if first < rules.floor => {
            let last = last.or(Some(rules.floor as i64 - 1));
            return Ok(CounterAnswer { last, ids: 0..0 });
        }
        Operation::Draw(DrawRequest::From { first, .. }) => first,
        Operation::Draw(_) => terms.floor.max(mark.unwrap_or(0)),
        _ => 0,
    };
    Ok(CounterAnswer { last, ids: first..first + step.count })
}

fn exhausted(rules: CounterRules<'_>, terms: Terms) -> Error {
    match rules.settings.calendar.as_ref().zip(terms.period) {
        Some((calendar, period)) => Error::PeriodFull { date: calendar.split(period.first).0 },
        None => Error::MaxReached { max: rules.settings.max_id() },
    }
}
