//! The figures of one tag, and the words of its warnings.

use std::time::Duration;

use smol_str::SmolStr;

use super::forecast::Forecast;
use crate::engine::clock::{format_duration, rfc3339};
use crate::engine::definition::{PeriodLength, TagKind};
use crate::engine::error::Error;

const DAY_SECONDS: f64 = 24.0 * 3600.0;

/// A tag is warned of from this share of its IDs on, and a store from this share of a limit.
pub(super) const NEAR_SHARE: f64 = 0.75;

const UNSKIPPED: &str = "the store's failover_skip is too large for this tag's range, so it stops if a \
                         node dies in a failover; give it a failover_skip of its own";
const NEEDS_OWN_SKIP: &str = "the store's failover_skip does not apply to a family or with a period, so \
                              it stops if a node dies in a failover; give it a failover_skip of its own";

/// One tag's figures on this node, at one moment.
#[derive(Clone, Debug)]
pub struct TagReport {
    pub name: SmolStr,
    /// In the report on a member, its family.
    pub family: Option<SmolStr>,
    /// The member that `used`, `forecast` and `exhausted` are about. For a family, the one closest to its end.
    pub member: Option<SmolStr>,
    pub kind: TagKind,
    pub is_strict: bool,
    pub period: Option<PeriodLength>,
    /// When the present period ends, in Unix milliseconds.
    pub period_ends_ms: Option<u64>,
    /// The highest ID that the tag can issue, in the present period if it has one.
    pub max: u64,
    /// This and the next two cover a whole family, in the report on one member too.
    pub issued: u64,
    /// Requests that found no ID ready.
    pub waits: u64,
    /// This node's average over about the last minute.
    pub rate_per_second: f64,
    pub reserve_ids: u64,
    /// How long the reserve lasts at that rate. `None` for a segment tag without steady traffic, and for
    /// a strict tag, which has no reserve.
    pub reserve_seconds: Option<f64>,
    pub forecast: Forecast,
    /// How long a counter's IDs last at that rate, however unsteady it is.
    pub seconds_at_rate: Option<f64>,
    /// The share of the ID space that all nodes have used, from 0 to 1. With a period, it is that of
    /// the present one. `None` until this node has seen a mark.
    pub used: Option<f64>,
    /// What the next draw on this node would get. `None` if it would be refused, or if that can't be
    /// told, as for a snowflake tag or a family.
    pub next_id: Option<u64>,
    pub worker: Option<u32>,
    pub drift_ms: u64,
    pub clock_steps: u64,
    pub halted: bool,
    /// The refusal of a tag that can't reserve until it gets a skip.
    pub in_doubt: Option<Error>,
    /// No ID is left for this node, or none in the present period.
    pub exhausted: bool,
    /// A failover would skip its store's other tags, but not this one.
    pub unskipped: bool,
    /// All of the tag's stores are down.
    pub is_cut_off: bool,
    /// Why the tag is refused, or can't reserve. Having no IDs left is no fault.
    pub fault: Option<Error>,
}

impl TagReport {
    /// The name of the tag that has the settings: a member's family, or else the tag itself.
    pub fn owner(&self) -> &str {
        self.family.as_ref().unwrap_or(&self.name)
    }

    /// Whether the tag can't issue, or can't reserve and so will stop.
    pub fn is_failing(&self) -> bool {
        self.halted || self.exhausted || self.fault.is_some()
    }

    /// The used share in whole percent. It is rounded down, so that 100 means all.
    pub fn used_percent(&self) -> Option<u64> {
        // 0.29 times 100 is a little below 29.
        self.used.map(|used| (used * 100.0 + 1e-12) as u64)
    }

    /// Whether the tag's end is near or has come. This is early enough to widen a column or plan a new
    /// layout.
    pub fn nears_end(&self) -> bool {
        self.exhausted || self.used >= Some(NEAR_SHARE) || self.short_life().is_some()
    }

    /// The words for [`TagReport::nears_end`], if that holds.
    pub fn end_warning(&self) -> Option<String> {
        if !self.nears_end() {
            return None;
        }
        let percent = self.used_percent().unwrap_or(0);
        let max = self.max;
        let subject = match &self.member {
            Some(name) => format!("the member '{name}'"),
            None if self.kind == TagKind::Family => "a member".into(),
            None if self.exhausted || self.period.is_some() => "it".into(),
            None => "the tag".into(),
        };
        let life = self.short_life().map(roughly);
        Some(match (self.exhausted, self.period_ends_ms) {
            (true, Some(end_ms)) => format!(
                "{subject} is exhausted: this period has no ID left, and ends at {}",
                rfc3339(end_ms)
            ),
            (true, None) if self.kind == TagKind::Snowflake => {
                "it is exhausted: its time bits have ended".into()
            }
            (true, None) => {
                format!("{subject} is exhausted: this node can get no ID up to its max, {max}")
            }
            (false, Some(_)) => {
                let life = life.map_or(String::new(), |life| format!(", and runs out in {life}"));
                format!("{subject} has used {percent}% of this period's IDs{life}")
            }
            (false, None) => {
                let life = life.map_or(String::new(), |life| format!(", and ends in {life}"));
                format!("{subject} nears its end: it has used {percent}% of its IDs{life}")
            }
        })
    }

    /// A warning if a failover would not move the tag.
    pub fn skip_warning(&self) -> Option<String> {
        if !self.unskipped {
            None
        } else if self.period.is_some() || self.kind == TagKind::Family {
            Some(NEEDS_OWN_SKIP.into())
        } else {
            Some(UNSKIPPED.into())
        }
    }

    /// The time until the end, if that is little.
    fn short_life(&self) -> Option<f64> {
        let days = if self.kind == TagKind::Snowflake { 365.0 } else { 30.0 };
        self.forecast.seconds().filter(|life| *life < days * DAY_SECONDS)
    }
}

/// A time as people say it: in whole days, hours or minutes once it has two of them.
pub fn roughly(seconds: f64) -> String {
    let units = [(DAY_SECONDS, "days"), (3600.0, "hours"), (60.0, "minutes")];
    match units.into_iter().find(|(unit, _)| seconds >= 2.0 * unit) {
        Some((unit, name)) => format!("{:.0} {name}", seconds / unit),
        None => format_duration(Duration::from_secs(seconds as u64)),
    }
}
