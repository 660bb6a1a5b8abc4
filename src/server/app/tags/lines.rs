//! The lines that `nextid tags` prints: a table for people, or JSON for programs.

use serde::Serialize;

use crate::engine::maintenance::{ListedStore, ListedTag};
use crate::engine::{Bound, Concerns, Error, GivenSettings, Loss, TagKind, rfc3339};
use crate::server::app::table::{Columns, count};
use crate::server::wording::message;

const HEADINGS: [&str; 7] = ["NAME", "KIND", "STATE", "MARK", "FLOOR", "NEXT", "SETTINGS"];

const WIDEST_COLUMN: usize = 40;

/// What a store says of itself, in a few lines.
pub fn store(summary: &ListedStore) -> String {
    let ListedStore { store, format, losses, .. } = summary;
    let (location, id, stripe) = (&store.location, &store.id, store.stripe);
    let mut lines =
        vec![format!("The store at {location}: id {id}, format {format}, stripe {stripe}.")];
    if summary.is_retired {
        lines.push("It is retired: `nextid migrate` has moved it, and nodes refuse it.".into());
    }
    lines.extend(losses.all().iter().map(loss));
    if summary.is_on_read_only_host {
        lines.push("It is read from a host that takes no writes, and may lag.".into());
    }
    lines.join("\n") + "\n"
}

fn loss(loss: &Loss) -> String {
    let mut facts = vec![format!("{} at {}", loss.cause, rfc3339(loss.noticed_ms))];
    if let Some(ms) = loss.written_ms {
        facts.push(format!("last written at {}", rfc3339(ms)));
    }
    if loss.count > 1 {
        facts.push(format!("the last of {}", loss.count));
    }
    if loss.concerns == Concerns::NewNames {
        facts.push("for new names only".into());
    }
    if loss.standing > 0 {
        facts.push(format!("failover_skip {}", loss.standing));
    }
    for skip in loss.skips() {
        facts.push(format!("skip {} for {}", skip.ids, word(skip.tags.text())));
    }
    if loss.bound == Bound::Unknown {
        facts.push("of unknown size".into());
    } else if loss.bound == Bound::NothingLost && loss.roll_call.is_some() {
        facts.push("nothing lost".into());
    } else if loss.is_open() {
        let absent = loss.roll_call.as_ref().map(|it| it.names()).unwrap_or_default();
        if !absent.is_empty() {
            facts.push(format!("not answered by {absent}"));
        }
        if loss.stops_all_tags() {
            facts.push("in doubt until it has a general skip".into());
        } else {
            facts.push("tags without a failover_skip are in doubt".into());
        }
    }
    format!("Loss: {}.", facts.join(", "))
}

/// One store's table, which is printed in pages.
pub struct Table {
    columns: Columns<{ HEADINGS.len() }>,
    names: usize,
}

impl Table {
    pub fn new() -> Self {
        Self { columns: Columns::new(WIDEST_COLUMN), names: 0 }
    }

    /// A line for each tag, after the headings if these are the first.
    pub fn rows(&mut self, tags: &[ListedTag]) -> String {
        let mut rows = Vec::new();
        if self.names == 0 {
            rows.push(HEADINGS.map(String::from));
        }
        rows.extend(tags.iter().map(cells));
        self.names += tags.len();
        self.columns.lines(&rows)
    }

    /// The last line, which shows that the list is complete.
    pub fn end(&self) -> String {
        format!("{}.\n\n", count(self.names, "name", "names"))
    }
}

/// A line with one object for each tag.
pub fn json(tags: &[ListedTag], summary: &ListedStore) -> serde_json::Result<String> {
    #[derive(Serialize)]
    struct Object<'a> {
        name: &'a str,
        kind: &'a str,
        state: &'a str,
        mark: Option<u64>,
        window_end: Option<String>,
        floor: Option<u64>,
        next_id: Option<u64>,
        settings: &'a GivenSettings,
        later_keys: &'a [(String, u64)],
        elsewhere: &'a [String],
        note: Option<String>,
        store_id: &'a str,
    }
    let line = |tag: &ListedTag| {
        let object = Object {
            name: &tag.name,
            kind: kind(tag),
            state: tag.state,
            mark: tag.mark,
            window_end: window_end(tag),
            floor: tag.floor,
            next_id: tag.next_id,
            settings: &tag.settings,
            later_keys: &tag.later_keys,
            elsewhere: &tag.elsewhere,
            note: note(tag),
            store_id: &summary.store.id,
        };
        Ok(serde_json::to_string(&object)? + "\n")
    };
    tags.iter().map(line).collect()
}

fn cells(tag: &ListedTag) -> [String; HEADINGS.len()] {
    let number = |value: Option<u64>| value.map_or("-".into(), |value| value.to_string());
    let given = tag.settings.names().filter(|name| *name != "kind");
    let setting = |name| format!("{}={}", word(name), word(tag.settings.get(name).unwrap_or("")));
    let keys = tag.later_keys.iter().map(|(key, from)| format!("(key {} from {from})", word(key)));
    let elsewhere = tag.elsewhere.iter().map(|id| format!("(store {})", word(id)));
    let note = match &tag.problem {
        // The store's own lines give the loss, which would be the same for each tag.
        Some(Error::InDoubt { doubt, .. }) if doubt.too_large.is_none() => None,
        // A note can quote a damaged definition, which must not reach a terminal as it is.
        _ => note(tag).map(|note| format!("({})", note.replace(char::is_control, "\u{fffd}"))),
    };
    let rest: Vec<_> = given.map(setting).chain(keys).chain(elsewhere).chain(note).collect();
    [
        word(&tag.name),
        kind(tag).into(),
        tag.state.into(),
        window_end(tag).unwrap_or_else(|| number(tag.mark)),
        number(tag.floor),
        number(tag.next_id),
        rest.join(" "),
    ]
}

fn kind(tag: &ListedTag) -> &'static str {
    tag.kind.map_or("unknown", TagKind::name)
}

fn window_end(tag: &ListedTag) -> Option<String> {
    if tag.kind == Some(TagKind::Snowflake) { tag.mark.map(rfc3339) } else { None }
}

fn note(tag: &ListedTag) -> Option<String> {
    match &tag.problem {
        Some(problem) => Some(message(problem)),
        None if tag.is_used_up => Some("it has no IDs left to reserve".into()),
        None => None,
    }
}

/// The text as it is if it reads as one word, and otherwise in quotes and with escapes.
fn word(text: &str) -> String {
    let escaped = text.escape_debug().to_string();
    let is_plain = escaped == text && !text.is_empty() && !text.contains(' ');
    if is_plain { escaped } else { format!("\"{escaped}\"") }
}
