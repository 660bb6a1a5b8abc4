//! Turns reports into *alarms*: what is wrong, how pressing it is, and what to do about it. `TAG INFO`
//! and the status page show the same words.

use std::cmp::Reverse;

use serde::Serialize;

use super::service::auth::Role;
use super::wording::{message, quoted, skip_command};
use crate::engine::{Error, MAX_ID, StoreReport, TagKind, TagReport, repair_command, roughly};

/// While its stores are down, a tag with less than this in reserve is about to stop.
const SHORT_RESERVE_SECONDS: f64 = 300.0;
const FAR_AHEAD_MS: u64 = 3_600_000;

const HALTED: &str = "it is halted, because a store went backwards, lost the tag's mark, or forgot \
                      which tags were migrated out of it";

/// What anyone but an admin is told of a store's fault, whose own text names hosts and users.
const HIDDEN_FAULT: &str = "it can't be used at the moment; an admin can see why";

/// How pressing an alarm is, with the most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Requests are refused, or soon will be.
    Critical,
    Warning,
}

/// What an alarm is about. Within one severity, alarms come in this order, so a cause comes before the
/// many tags that it stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    StoreDown,
    StoreInDoubt,
    NotReady,
    Halted,
    InDoubt,
    Exhausted,
    ReserveLow,
    Failing,
    NearEnd,
    Unskipped,
    AheadOfClock,
}

/// An alarm without its words, which is cheap enough to find for each of a million tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trouble {
    pub severity: Severity,
    pub kind: Kind,
}

/// One thing that needs an operator.
#[derive(Debug, Serialize)]
pub struct Alarm {
    pub severity: Severity,
    pub kind: Kind,
    pub tag: Option<String>,
    pub store: Option<String>,
    /// What is wrong. "It" is the tag or the store.
    pub text: String,
    /// What to do, in whole sentences.
    pub action: String,
    /// For redis-cli. A number that only the operator can choose stands as a word in angle brackets,
    /// so that the command is refused until it is filled in.
    pub command: Option<String>,
}

impl Trouble {
    /// The most pressing trouble of a tag, if it has any.
    pub fn of(report: &TagReport) -> Option<Self> {
        use Severity::{Critical, Warning};
        let is_short = report.rate_per_second >= 1.0
            && report.reserve_seconds.is_some_and(|seconds| seconds < SHORT_RESERVE_SECONDS);
        let (severity, kind) = match report.fault {
            _ if report.halted => (Critical, Kind::Halted),
            _ if report.in_doubt.is_some() => (Critical, Kind::InDoubt),
            _ if report.exhausted => (Critical, Kind::Exhausted),
            Some(_) if report.reserve_ids == 0 => (Critical, Kind::Failing),
            Some(_) => (if is_short { Critical } else { Warning }, Kind::ReserveLow),
            None if report.is_cut_off && is_short => (Critical, Kind::ReserveLow),
            None if report.nears_end() => (Warning, Kind::NearEnd),
            None if report.unskipped => (Warning, Kind::Unskipped),
            None if report.drift_ms > FAR_AHEAD_MS => (Warning, Kind::AheadOfClock),
            None => return None,
        };
        Some(Self { severity, kind })
    }

    /// Sorts the tags' alarms, with the most pressing first: of one kind, the tag that is nearest to
    /// its end, or else the busiest.
    pub fn rank(self, report: &TagReport) -> impl Ord + use<> {
        let measure = match self.kind {
            Kind::NearEnd => report.used.unwrap_or(0.0),
            _ => report.rate_per_second,
        };
        // Numbers that are not negative have the order of their bits.
        (self, Reverse(measure.to_bits()), report.name.clone())
    }
}

impl Alarm {
    /// The alarm of a tag, in the words that a user with this role may read.
    pub fn of_tag(report: &TagReport, role: Role) -> Option<Self> {
        let Trouble { severity, kind } = Trouble::of(report)?;
        let (text, action, command) = match kind {
            Kind::Halted => halt(report),
            Kind::InDoubt => doubt(report)?,
            Kind::Exhausted | Kind::NearEnd => end(report),
            Kind::Unskipped => (
                report.skip_warning()?,
                "Choose more IDs than all nodes can reserve in the time that a failover may lose."
                    .into(),
                Some(format!("TAG ALTER {} failover_skip <ids>", quoted(report.owner()))),
            ),
            Kind::AheadOfClock => (
                format!("its IDs are {} ahead of the clock", roughly(report.drift_ms as f64 / 1e3)),
                "Check this machine's clock. The IDs stay unique, but tell the wrong time until the \
                 clock catches up."
                    .into(),
                None,
            ),
            _ => fault(report, role),
        };
        let store = report.fault.as_ref().and_then(store_of).map(Into::into);
        Some(Self {
            severity,
            kind,
            tag: Some(report.name.to_string()),
            store,
            text,
            action,
            command,
        })
    }

    /// The alarm of a store that can't be used or is in doubt, in the words that a user with this role
    /// may read.
    pub fn of_store(store: &StoreReport, role: Role) -> Option<Self> {
        let Some(cause) = store_fault(store, role) else { return Self::of_store_in_doubt(store) };
        let action = if store.needs_restart {
            "Put the store's files right, and restart this node. Until then it reserves nothing."
        } else {
            "Bring the store back; this node reconnects by itself. Until then, don't restart the node: \
             tags issue only from their reserve, and strict tags are refused."
        };
        Some(Self {
            severity: Severity::Critical,
            kind: Kind::StoreDown,
            tag: None,
            store: Some(store.name.clone()),
            text: format!("the store '{}' is down: {cause}", store.name),
            action: action.into(),
            command: None,
        })
    }

    fn of_store_in_doubt(store: &StoreReport) -> Option<Self> {
        let doubt = store.doubt.as_ref()?;
        let before = match doubt.absent.as_deref() {
            _ if doubt.is_late => "Check your tables for duplicates. ",
            None | Some("") => "",
            Some(_) => {
                "If those nodes are running, let them reach the store, and the doubt ends by itself. "
            }
        };
        let repair = repair_command(&store.name);
        let after = doubt.harmless_case().map_or(String::new(), |case| {
            format!(" If {case}, give 0, as in `{repair} --skip 0`.")
        });
        Some(Self {
            severity: Severity::Critical,
            kind: Kind::StoreInDoubt,
            tag: None,
            store: Some(store.name.clone()),
            text: format!("the store '{}' {doubt}", store.name),
            action: format!(
                "{before}First give a skip of their own to the tags that need a smaller one. Then give all \
                 the rest, and the names that the store has forgotten, more IDs than any can have lost. \
                 Without a node, the command is `{repair} --skip <ids>`.{after}"
            ),
            command: Some("TAG SKIP * <ids>".into()),
        })
    }

    /// The alarm of a node that is not ready.
    pub fn not_ready() -> Self {
        Self {
            severity: Severity::Critical,
            kind: Kind::NotReady,
            tag: None,
            store: None,
            text: "this node is not ready: it waits for a store or a skip, or is shutting down"
                .into(),
            action: "Send clients to another node. This node's log says what it waits for.".into(),
            command: None,
        }
    }
}

/// A tag's alarm as one text, as `TAG INFO` and each row of the status page give it.
pub fn warning(report: &TagReport, role: Role) -> Option<String> {
    Alarm::of_tag(report, role).map(|Alarm { text, action, .. }| format!("{text}. {action}"))
}

/// Why the store can't be used, as far as a user with this role may know.
pub fn store_fault(store: &StoreReport, role: Role) -> Option<&str> {
    store.fault.as_deref().map(|fault| if role == Role::Admin { fault } else { HIDDEN_FAULT })
}

/// An alarm's text, action and command.
type Words = (String, String, Option<String>);

fn halt(report: &TagReport) -> Words {
    let text = match &report.fault {
        Some(error @ Error::Halted { .. }) => message(error),
        _ => HALTED.into(),
    };
    let action = "Find the highest ID that was stored, add a margin for those that nodes and clients \
                  may still hold, and TAG ADVANCE the tag to that, unless it has moved to another store.";
    (text, action.into(), Some(format!("TAG ADVANCE {} <id>", quoted(report.owner()))))
}

fn doubt(report: &TagReport) -> Option<Words> {
    let error = report.in_doubt.as_ref()?;
    let action = match error {
        Error::InDoubt { doubt, .. } if doubt.absent.is_some() && doubt.too_large.is_none() => {
            "Unless all nodes can answer, give it a skip of more IDs than it can have lost, and fewer \
             than it has left."
        }
        _ => {
            "Give it a skip of more IDs than it can have lost, and fewer than it has left. Or TAG \
             ADVANCE it past every ID that any node may hold."
        }
    };
    Some((error.to_string(), action.into(), Some(skip_command(report.owner()))))
}

fn end(report: &TagReport) -> Words {
    let mut command = None;
    let action = if report.period.is_some() {
        "It starts again in the next period. For more IDs in one, move its clients to a new tag with \
         more digits."
    } else if report.kind == TagKind::Snowflake {
        "Check this machine's clock. If it is right, move the tag's clients to a new tag with a later \
         epoch or more time bits."
    } else if report.max >= MAX_ID {
        "No tag can count further. Move its clients to a new tag."
    } else {
        command = Some(format!("TAG ALTER {} max <id>", quoted(report.owner())));
        "Make sure that whatever keeps its IDs can take larger ones. Then raise its max with TAG \
         ALTER, or in the config file if that sets it."
    };
    (report.end_warning().unwrap_or_default(), action.into(), command)
}

fn fault(report: &TagReport, role: Role) -> Words {
    let cause = match &report.fault {
        None => "its store is down".into(),
        Some(Error::StoreDown { store }) => format!("the store '{store}' is not answering"),
        Some(Error::StoreRefused { store, .. }) if role != Role::Admin => {
            format!("the store '{store}' is refused, and an admin can see why")
        }
        Some(error) => message(error),
    };
    let text = match (report.reserve_ids, report.reserve_seconds) {
        (0, _) => format!("it can't issue IDs: {cause}"),
        (_, Some(seconds)) => {
            format!("its reserve lasts {}, and it gets no more: {cause}", roughly(seconds))
        }
        (ids, None) => format!("it has {ids} IDs in reserve, and gets no more: {cause}"),
    };
    let action = match &report.fault {
        _ if report.is_cut_off => "Bring the store back. The tag then goes on by itself.",
        Some(error) if error.is_passing() => {
            "This should pass. If it lasts, check the store's load."
        }
        _ => "This won't pass by itself. Mend the cause, and the tag goes on at its next draw.",
    };
    (text, action.into(), None)
}

/// The store that a tag's fault lies with, if it names one.
fn store_of(error: &Error) -> Option<&str> {
    match error {
        Error::StoreDown { store }
        | Error::StoreBusy { store }
        | Error::StoreRefused { store, .. }
        | Error::Halted { store, .. } => Some(store),
        Error::InDoubt { store, .. } => Some(store),
        _ => None,
    }
}
