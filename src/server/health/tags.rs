//! The alarms of a tag or a member.

use std::cmp::Reverse;

use smol_str::SmolStr;

use super::alarm::{Alarm, AlarmKind, Severity};
use crate::engine::{Error, MAX_ID, TagKind, TagReport, roughly};
use crate::server::service::auth::{Role, User};
use crate::server::wording::{advance_command, message, quoted, skip_command};

/// While its stores are down, a tag with less than this in reserve is about to stop.
const SHORT_RESERVE_SECONDS: f64 = 300.0;
/// So is a tag that will run out of IDs in less than this.
const SHORT_LIFE_SECONDS: f64 = 3600.0;
/// A tag that lasts longer than this ranks as an idle one.
const LONG_LIFE_SECONDS: f64 = 365.0 * 24.0 * 3600.0;
const FAR_AHEAD_MS: u64 = 3_600_000;

const HALTED: &str = "it is halted, because a store went backwards, lost the tag's mark, or forgot \
                      which tags were migrated out of it";

/// An alarm without its words, which is cheap enough to find for each of a million tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trouble {
    pub severity: Severity,
    pub kind: AlarmKind,
}

/// Sorts a tag's alarm among others, by these fields in turn. Numbers that are not negative have the order of their bits.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct AlarmRank {
    trouble: Trouble,
    life_bits: u64,
    /// The used share or the rate.
    measure_bits: Reverse<u64>,
    name: SmolStr,
}

impl Trouble {
    /// The most pressing trouble of a tag, if it has any.
    pub fn of(report: &TagReport) -> Option<Self> {
        use Severity::{Critical, Warning};
        let is_short = report.rate_per_second >= 1.0
            && report.reserve_seconds.is_some_and(|seconds| seconds < SHORT_RESERVE_SECONDS);
        let ends_soon = report.forecast.seconds().is_some_and(|life| life < SHORT_LIFE_SECONDS);
        let (severity, kind) = match report.fault {
            _ if report.halted => (Critical, AlarmKind::Halted),
            _ if report.in_doubt.is_some() => (Critical, AlarmKind::InDoubt),
            _ if report.exhausted => (Critical, AlarmKind::Exhausted),
            Some(_) if report.reserve_ids == 0 => (Critical, AlarmKind::Failing),
            Some(_) => (if is_short { Critical } else { Warning }, AlarmKind::ReserveLow),
            None if report.is_cut_off && is_short => (Critical, AlarmKind::ReserveLow),
            None if ends_soon => (Critical, AlarmKind::NearEnd),
            None if report.nears_end() => (Warning, AlarmKind::NearEnd),
            None if report.unskipped => (Warning, AlarmKind::Unskipped),
            None if report.drift_ms > FAR_AHEAD_MS => (Warning, AlarmKind::AheadOfClock),
            None => return None,
        };
        Some(Self { severity, kind })
    }

    /// Sorts the tags' alarms, with the most pressing first. Of those that near their end, that is the one that will end
    /// first, and of those that are idle, the most used. Of any other kind, it is the busiest.
    pub fn rank(self, report: &TagReport) -> AlarmRank {
        let (life, measure) = match self.kind {
            AlarmKind::NearEnd => {
                (report.forecast.seconds().or(report.seconds_at_rate), report.used.unwrap_or(0.0))
            }
            _ => (None, report.rate_per_second),
        };
        let life = life.filter(|life| *life < LONG_LIFE_SECONDS).unwrap_or(f64::INFINITY);
        AlarmRank {
            trouble: self,
            life_bits: life.to_bits(),
            measure_bits: Reverse(measure.to_bits()),
            name: report.name.clone(),
        }
    }
}

/// The alarm of a tag or a member, in the words that this user may read.
pub fn tag_alarm(report: &TagReport, user: &User) -> Option<Alarm> {
    let Trouble { severity, kind } = Trouble::of(report)?;
    let AlarmText { text, action, command } = match kind {
        AlarmKind::Halted => halt(report),
        AlarmKind::InDoubt => doubt(report)?,
        AlarmKind::Exhausted | AlarmKind::NearEnd => end(report, user),
        AlarmKind::Unskipped => unskipped(report)?,
        AlarmKind::AheadOfClock => ahead_of_clock(report),
        _ => fault(report, user.role),
    };
    let store = report.fault.as_ref().and_then(store_of).map(Into::into);
    let tag = Some(report.name.to_string());
    Some(Alarm { severity, kind, tag, store, text, action: action.into(), command })
}

/// A tag's alarm as one text, as `TAG INFO` and each row of the status page give it.
pub fn warning(report: &TagReport, user: &User) -> Option<String> {
    tag_alarm(report, user).map(|Alarm { text, action, .. }| format!("{text}. {action}"))
}

/// The fields of an [`Alarm`] that differ in their words from kind to kind.
struct AlarmText {
    text: String,
    action: &'static str,
    command: Option<String>,
}

fn unskipped(report: &TagReport) -> Option<AlarmText> {
    Some(AlarmText {
        text: report.skip_warning()?,
        action: "Choose more IDs than all nodes can reserve in the time that a failover may lose.",
        command: Some(format!("TAG ALTER {} failover_skip <ids>", quoted(report.owner()))),
    })
}

fn ahead_of_clock(report: &TagReport) -> AlarmText {
    AlarmText {
        text: format!("its IDs are {} ahead of the clock", roughly(report.drift_ms as f64 / 1e3)),
        action: "Check this machine's clock. The IDs stay unique, but tell the wrong time until the \
                 clock catches up.",
        command: None,
    }
}

fn halt(report: &TagReport) -> AlarmText {
    let text = match &report.fault {
        Some(error @ Error::Halted { .. }) => message(error),
        _ => HALTED.into(),
    };
    let action = "Find the highest ID that was stored, add a margin for those that nodes and clients \
                  may still hold, and TAG ADVANCE the tag to that with FORCE, unless it has moved to \
                  another store.";
    let command = Some(advance_command(report.owner()));
    AlarmText { text, action, command }
}

fn doubt(report: &TagReport) -> Option<AlarmText> {
    let error = report.in_doubt.as_ref()?;
    let action = match error {
        Error::InDoubt { doubt, .. } if doubt.absent.is_some() && doubt.too_large.is_none() => {
            "Unless all nodes can answer, give it a skip of more IDs than it can have lost, and fewer \
             than it has left."
        }
        _ => {
            "Give it a skip of more IDs than it can have lost, and fewer than it has left. Or TAG \
             ADVANCE it past every ID that any node may hold, with FORCE."
        }
    };
    Some(AlarmText { text: error.to_string(), action, command: Some(skip_command(report.owner())) })
}

fn end(report: &TagReport, user: &User) -> AlarmText {
    // A pattern can match a family's name and not its members'.
    let member = report.member.clone().filter(|member| user.sees(member));
    let text = TagReport { member, ..report.clone() }.end_warning().unwrap_or_default();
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
    AlarmText { text, action, command }
}

fn fault(report: &TagReport, role: Role) -> AlarmText {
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
        Some(error) if error.is_transient() => {
            "This should pass. If it lasts, check the store's load."
        }
        _ => "This won't pass by itself. Mend the cause, and the tag goes on at its next draw.",
    };
    AlarmText { text, action, command: None }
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
