//! The *journal*: the lines of the log that say who changed which tag, and when a tag or a store failed
//! or recovered. Unlike other lines, none of them is left out for being a repeat.

use std::cell::RefCell;
use std::sync::Arc;

use smol_str::SmolStr;
use tracing::{Level, enabled, info, warn};

/// The `tracing` target of the journal's lines.
pub const JOURNAL: &str = "nextid::journal";

/// The `tracing` target of the warnings that a command without a log prints too.
pub const NOTICE: &str = "nextid::notice";

tokio::task_local! {
    static AUTHOR: RefCell<Author>;
}

/// Who a task works for. Any request can lead to a change, as a first draw does, so this goes with the
/// task and not with each call. The node's own work has neither user nor address.
#[derive(Clone, Default)]
pub struct Author {
    user: Option<SmolStr>,
    address: Option<Arc<str>>,
}

/// A change that is on its way to a store. If it is dropped without an outcome, as after a timeout or
/// when the client has left, the line says that the change may have happened.
pub struct PendingLine(Option<Line>);

/// What one line says of a change.
#[derive(Clone, Default)]
pub struct Line {
    pub tag: SmolStr,
    pub change: &'static str,
    /// The values that differ, each as its name and its value.
    pub old: Vec<(&'static str, String)>,
    pub new: Vec<(&'static str, String)>,
    /// The ID that comes next, where the change decides that.
    pub next_id: Option<u64>,
    pub author: Author,
}

impl Author {
    /// A client at this address, who has yet to log in.
    pub fn at(address: &str) -> Self {
        Self { user: None, address: Some(address.into()) }
    }

    /// An author that is no client, such as a config file.
    pub fn named(name: &str) -> Self {
        Self { user: Some(name.into()), address: None }
    }

    /// Makes this the author of every change that `work` asks for.
    pub fn does<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        AUTHOR.scope(self.into(), work)
    }

    /// Names the user of the present task's author.
    pub fn set_user(name: &str) {
        _ = AUTHOR.try_with(|author| author.borrow_mut().user = Some(name.into()));
    }

    pub(in crate::engine) fn current() -> Self {
        AUTHOR.try_with(|author| author.borrow().clone()).unwrap_or_default()
    }
}

impl PendingLine {
    /// Begins an entry. `line` is called only if the log takes such lines, and gives `None` if
    /// nothing changes.
    pub fn begin(line: impl FnOnce() -> Option<Line>) -> Self {
        if enabled!(target: JOURNAL, Level::WARN) { Self(line()) } else { Self(None) }
    }

    /// Ends the entry, and logs it if the change has `happened`.
    pub fn end(mut self, happened: bool) {
        // Taken in any case, so that dropping the entry logs nothing.
        let Some(line) = self.0.take() else { return };
        if happened {
            line.write(true);
        }
    }
}

impl Drop for PendingLine {
    fn drop(&mut self) {
        if let Some(line) = &self.0 {
            line.write(false);
        }
    }
}

impl Line {
    fn write(&self, is_certain: bool) {
        let tag = &*self.tag;
        let change = self.change;
        let user = self.author.user.as_deref();
        let address = self.author.address.as_deref();
        let old = in_words(&self.old);
        let new = in_words(&self.new);
        // As text, since a reader of JSON logs may round a large number.
        let next_id = self.next_id.map(tracing::field::display);
        if is_certain {
            info!(target: JOURNAL, tag, change, user, address, old, new, next_id, "a tag was changed");
        } else {
            warn!(target: JOURNAL, tag, change, user, address, old, new, next_id, "a tag may have been changed");
        }
    }
}

/// The values as a command would give them. One that could be misread is quoted.
fn in_words(values: &[(&str, String)]) -> Option<String> {
    if values.is_empty() {
        return None;
    }
    let is_plain = |c: char| c.is_ascii_graphic() && !"'\"\\".contains(c);
    let mut words = Vec::new();
    for (name, value) in values {
        if !value.is_empty() && value.chars().all(is_plain) {
            words.push(format!("{name} {value}"));
        } else {
            let escaped = value.replace('\\', "\\\\").replace('\'', "\\'");
            words.push(format!("{name} '{escaped}'"));
        }
    }
    Some(words.join(" "))
}
