//! Puts a change of a definition into the journal's terms. There is no I/O here.

use super::survey::Survey;
use crate::engine::definition::{ChangeContext, Definition, TagKind};
use crate::engine::journal::{Author, Line};

type Values = Vec<(&'static str, String)>;

/// The line for a change from what the stores hold to `new`, or to nothing in a purge. It is `None`
/// if nothing differs, unless the change may lift a halt or end a doubt.
pub fn difference(
    name: &str,
    survey: &Survey,
    new: Option<&Definition>,
    at: ChangeContext<'_>,
) -> Option<Line> {
    let line = |change, old_values, new_values| Line {
        tag: name.into(),
        change,
        old: old_values,
        new: new_values,
        next_id: new.and_then(|new| next_id(survey, new, at)),
        author: Author::current(),
    };
    match (&survey.definition, new) {
        (None, None) => None,
        (None, Some(new)) => Some(line("create", Values::new(), given(new))),
        (Some(old), None) => Some(line("purge", given(old), Values::new())),
        (Some(old), Some(new)) if old.dropped && !new.dropped => {
            Some(line("create", given(old), given(new)))
        }
        (Some(old), Some(new)) if new.dropped && !old.dropped => {
            Some(line("drop", given(old), Values::new()))
        }
        (Some(old), Some(new)) => {
            let before = effective(old, at);
            let after = effective(new, at);
            let is_halted = survey.stages().any(|stage| stage.halt().is_some());
            if before == after && !is_halted && !survey.is_in_doubt() {
                return None;
            }
            let change = if old.rotations != new.rotations {
                "rotate"
            } else if old.settings != new.settings {
                "alter"
            } else {
                "advance"
            };
            Some(line(change, without(&before, &after), without(&after, &before)))
        }
    }
}

/// The settings that were given, and the floor.
fn given(definition: &Definition) -> Values {
    let given = definition.settings.iter().map(|(name, value)| (name, value.into()));
    given.chain([("floor", definition.floor.to_string())]).collect()
}

/// All settings with their defaults, the latest key, and the floor.
fn effective(definition: &Definition, at: ChangeContext<'_>) -> Values {
    let mut values = definition.resolve(at.shared).map(|it| it.list()).unwrap_or_default();
    if let Some(rotation) = definition.rotations.all().last() {
        values.retain(|(name, _)| *name != "token_key");
        values.push(("token_key", rotation.key.clone()));
        if !rotation.pending {
            values.push(("from", rotation.from.to_string()));
        }
    }
    values.push(("floor", definition.floor.to_string()));
    values
}

fn without(values: &Values, others: &Values) -> Values {
    values.iter().filter(|value| !others.contains(value)).cloned().collect()
}

/// The next ID of a live counter, unless nodes may go on with lower ones that they hold.
fn next_id(survey: &Survey, new: &Definition, at: ChangeContext<'_>) -> Option<u64> {
    let settings = new.resolve(at.shared).ok()?;
    let mark = survey.segment_mark().unwrap_or(0);
    if new.dropped
        || settings.kind() != TagKind::Segment
        || (mark > new.floor && !settings.is_strict)
    {
        return None;
    }
    let stripes = survey.routed_headers().map(|header| header.stripe);
    stripes.filter_map(|it| new.counter_rules(&settings).next_id(at.now_ms, mark, it)).min()
}
