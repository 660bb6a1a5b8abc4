//! The alarms of a tag or a member.

use std::cmp::Reverse;

use smol_str::SmolStr;

use super::alarm::{Alarm, Kind, Severity};
use crate::engine::{Error, MAX_ID, TagKind, TagReport, roughly};
use crate::server::service::auth::{Role, User};
use crate::server::wording::{message, quoted, skip_command};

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
    pub kind: Kind,
}

/// The place of a tag's alarm among others. Numbers that are not negative have the order of their bits.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(Trouble, u64, Reverse<u64>, SmolStr);

impl Trouble {
    /// The most pressing trouble of a tag, if it has any.
    pub fn of(report: &TagReport) -> Option<Self> {
        use Severity::{Critical, Warning};
        let is_short = report.rate_per_second >= 1.0
            && report.reserve_seconds.is_some_and(|seconds| seconds < SHORT_RESERVE_SECONDS);
        let ends_soon = report.forecast.seconds().is_some_and(|life| life < SHORT_LIFE_SECONDS);
        let (severity, kind) = match report.fault {
            _ if report.halted => (Critical, Kind::Halted),
            _ if report.in_doubt.is_some() => (Critical, Kind::InDoubt),
            _ if report.exhausted => (Critical, Kind::Exhausted),
            Some(_) if report.reserve_ids == 0 => (Critical, Kind::Failing),
            Some(_) => (if is_short { Critical } else { Warning }, Kind::ReserveLow),
            None if report.is_cut_off && is_short => (Critical, Kind::ReserveLow),
            None if ends_soon => (Critical, Kind::NearEnd),
            None if report.nears_end() => (Warning, Kind::NearEnd),
            None if report.unskipped => (Warning, Kind::Unskipped),
            None if report.drift_ms > FAR_AHEAD_MS => (Warning, Kind::AheadOfClock),
            None => return None,
        };
        Some(Self { severity, kind })
    }

    /// Sorts the tags' alarms, with the most pressing first. Of those that near their end, that is the one that will end
    /// first, and of those that are idle, the most used. Of any other kind, it is the busiest.
    pub fn rank(self, report: &TagReport) -> Rank {
        let (life, measure) = match self.kind {
            Kind::NearEnd => {
                (report.forecast.seconds().or(report.seconds_at_rate), report.used.unwrap_or(0.0))
            }
            _ => (None, report.rate_per_second),
        };
        let life = life.filter(|life| *life < LONG_LIFE_SECONDS).unwrap_or(f64::INFINITY);
        Rank(self, life.to_bits(), Reverse(measure.to_bits()), report.name.clone())
    }
}

/// The alarm of a tag or a member, in the words that this user may read.
pub fn tag_alarm(report: &TagReport, user: &User) -> Option<Alarm> {
    let Trouble { severity, kind } = Trouble::of(report)?;
    let (text, action, command) = match kind {
        Kind::Halted => halt(report),
        Kind::InDoubt => doubt(report)?,
        Kind::Exhausted | Kind::NearEnd => end(report, user),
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
        _ => fault(report, user.role),
    };
    let store = report.fault.as_ref().and_then(store_of).map(Into::into);
    Some(Alarm { severity, kind, tag: Some(report.name.to_string()), store, text, action, command })
}

/// A tag's alarm as one text, as `TAG INFO` and each row of the status page give it.
pub fn warning(report: &TagReport, user: &User) -> Option<String> {
    tag_alarm(report, user).map(|Alarm { text, action, .. }| format!("{text}. {action}"))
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

fn end(report: &TagReport, user: &User) -> Words {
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
    (text, action.into(), command)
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
        Some(error) if error.is_transient() => {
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
