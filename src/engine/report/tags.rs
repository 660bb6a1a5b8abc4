//! How a tag is doing: its rate, its reserve, how far it has got, and how long it will last.

use std::time::Duration;

use smol_str::{SmolStr, format_smolstr};

use super::doubt::doubt_of;
use super::forecast::Forecast;
use super::position::Position;
use crate::common::meter::Reading;
use crate::engine::catalog::{Catalog, store_error};
use crate::engine::clock::{format_duration, rfc3339};
use crate::engine::definition::{PeriodLength, TagKind, is_left_out};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::generator::WithSettings;
use crate::engine::store::Store;
use crate::engine::tag::{Tag, TagState};

const DAY_SECONDS: f64 = 24.0 * 3600.0;

/// A tag is warned of from this share of its IDs on, and a store from this share of a limit.
pub(super) const NEAR_SHARE: f64 = 0.75;

/// A rate is an average over at least this long, unless a tag that has only just begun has steady traffic.
const RATE_SECONDS: f64 = 60.0;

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

/// The tag's figures at this moment. It asks no store.
pub fn report_on(catalog: &Catalog, tag: &Tag) -> TagReport {
    let state = tag.state();
    if !state.settings.is_family {
        return report_at(catalog, tag, &state, Position::of(catalog, tag, &state), None);
    }
    // A family has the figures of the member that is closest to its end.
    let life =
        |it: &TagReport| if it.exhausted { 0.0 } else { it.forecast.seconds().unwrap_or(f64::MAX) };
    let used = |it: &TagReport| it.used.unwrap_or(0.0);
    let closest = reports_on_furthest(catalog, tag, &state)
        .into_iter()
        .min_by(|a, b| life(a).total_cmp(&life(b)).then(used(b).total_cmp(&used(a))));
    let unused = || report_at(catalog, tag, &state, Position::of(catalog, tag, &state), None);
    TagReport {
        name: tag.name.clone(),
        family: None,
        next_id: None,
        ..closest.unwrap_or_else(unused)
    }
}

/// The figures of a family, with the position of its member `name`, which stands at `mark`.
pub fn report_on_member(catalog: &Catalog, tag: &Tag, name: &str, mark: Option<u64>) -> TagReport {
    let (state, furthest) = (tag.state(), tag.furthest());
    let far =
        furthest.members().iter().find(|far| name.strip_prefix(&*tag.name) == Some(&far.name));
    let recent = far.map(|far| far.recent(catalog.clock.monotonic()));
    let position = Position::of_member(catalog, tag, &state, mark);
    as_member(report_at(catalog, tag, &state, position, recent), name.into())
}

/// For a family, the reports on those of its furthest members that near their end. It asks no store.
pub fn report_on_ending_members(catalog: &Catalog, tag: &Tag) -> Vec<TagReport> {
    let state = tag.state();
    if !state.settings.is_family {
        return Vec::new();
    }
    reports_on_furthest(catalog, tag, &state).into_iter().filter(TagReport::nears_end).collect()
}

fn reports_on_furthest(catalog: &Catalog, tag: &Tag, state: &TagState) -> Vec<TagReport> {
    let (mut reports, now) = (Vec::new(), catalog.clock.monotonic());
    for far in tag.furthest().members() {
        let mark = state.counter_rules().mark_of(far.mark);
        let position = Position::of_member(catalog, tag, state, Some(mark));
        let report = report_at(catalog, tag, state, position, Some(far.recent(now)));
        reports.push(as_member(report, format_smolstr!("{}{}", tag.name, far.name)));
    }
    reports
}

fn as_member(family: TagReport, name: SmolStr) -> TagReport {
    TagReport { family: Some(family.name.clone()), member: Some(name.clone()), name, ..family }
}

/// Whether every store waits for a general skip, and no tag has an answer of its own or IDs in reserve.
pub fn is_all_in_doubt(catalog: &Catalog) -> bool {
    let waits = |store: &Store| {
        let doubt = store.header_says(|header| header.losses.doubt(store.now_ms()));
        doubt.is_some_and(|doubt| !doubt.is_transient)
    };
    let is_stopped = |report: TagReport| report.in_doubt.is_some() && report.reserve_ids == 0;
    catalog.routes.stores().all(waits)
        && catalog.tags.live().all(|tag| is_stopped(report_on(catalog, &tag)))
}

/// `of_member` is the last minute of the member at this position, if that is known.
fn report_at(
    catalog: &Catalog,
    tag: &Tag,
    state: &TagState,
    position: Option<Position>,
    of_member: Option<Reading>,
) -> TagReport {
    let (counts, now) = (tag.counts(), catalog.clock.monotonic());
    let recent = tag.activity().map(|it| it.issued.read(counts.issued, now));
    let recent = recent.unwrap_or_default();
    let steady = recent.steady.unwrap_or(0.0);
    let rate = steady.max(recent.rise / recent.seconds.max(RATE_SECONDS));
    let mut report = TagReport {
        name: tag.name.clone(),
        family: None,
        member: None,
        kind: state.settings.kind(),
        is_strict: state.settings.is_strict,
        period: state.settings.calendar.as_ref().map(|calendar| calendar.length),
        period_ends_ms: None,
        max: state.settings.max_id(),
        issued: counts.issued,
        waits: counts.waits,
        rate_per_second: rate,
        reserve_ids: 0,
        reserve_seconds: None,
        forecast: Forecast::None,
        seconds_at_rate: None,
        used: None,
        next_id: None,
        worker: None,
        drift_ms: 0,
        clock_steps: counts.clock_steps,
        halted: false,
        in_doubt: doubt_of(catalog, tag, state),
        exhausted: false,
        unskipped: false,
        is_cut_off: tag.route().iter().all(|index| catalog.routes.store(index).fault().is_some()),
        fault: None,
    };
    // A tag that has given its reserve back looks used up.
    if let Some(position) = position.filter(|_| !tag.is_closing()) {
        report.max = position.range.end - 1;
        (report.next_id, report.exhausted) = (position.next_id, position.is_exhausted);
        report.used = Some(position.used()).filter(|used| position.is_known || *used > 0.0);
        report.reserve_ids = position.held;
        report.reserve_seconds =
            (steady > 0.0 && !report.is_strict).then(|| position.held as f64 / rate);
        report.period_ends_ms =
            state.settings.calendar.as_ref().and_then(|it| it.end_ms(report.max));
        if !report.exhausted {
            let (left, now_ms) = (position.left(), catalog.clock.unix_ms());
            let restarts_in =
                report.period_ends_ms.map(|ms| ms.saturating_sub(now_ms) as f64 / 1e3);
            let is_family = report.kind == TagKind::Family;
            report.seconds_at_rate = (rate > 0.0 && !is_family).then(|| left as f64 / rate);
            report.forecast = match restarts_in {
                _ if is_family => {
                    Forecast::of_last_minute(left, of_member.unwrap_or_default(), restarts_in)
                }
                Some(_) => Forecast::of_last_minute(left, recent, restarts_in),
                None => Forecast::of_counter(tag, left, recent, now),
            };
        }
        report.unskipped = tag.route().iter().any(|index| {
            let store = catalog.routes.store(index);
            let is_left_out = store.header_says(|header| {
                is_left_out(&state.settings, position.reached, header.stripe, header.failover_skip)
            });
            is_left_out && !store.settings().trust_failover
        });
    } else if let WithSettings::Snowflake(generator, settings) = tag.generator.with(&state.settings)
    {
        let layout = &settings.layout;
        if let Some(window) = generator.window(settings) {
            (report.worker, report.drift_ms) = (Some(window.worker), window.drift_ms);
            report.reserve_ids = window.left_ms / layout.tick_ms * layout.per_tick();
            report.reserve_seconds = Some(window.left_ms as f64 / 1e3);
        }
        let left_ms = layout.end_ms().saturating_sub(catalog.clock.unix_ms() + report.drift_ms);
        (report.forecast, report.exhausted) = (Forecast::Known(left_ms as f64 / 1e3), left_ms == 0);
        let whole_ms = (layout.end_ms() - layout.epoch_ms).max(1);
        report.used = Some((1.0 - left_ms as f64 / whole_ms as f64).max(0.0));
    }
    add_fault(catalog, tag, state, &mut report);
    report
}

/// Fills in what keeps the tag from issuing or reserving, and clears the figures that then don't hold.
fn add_fault(catalog: &Catalog, tag: &Tag, state: &TagState, report: &mut TagReport) {
    let supply = tag.supply.lock();
    let read = supply.pending().and_then(|pending| pending.read_halt.clone());
    let halt = read.filter(|read| read.0 == supply.epoch).map(|read| read.1);
    report.halted = halt.is_some() || supply.histories().iter().any(|history| history.halted);
    // These two kinds may only say that one request asked for too many IDs.
    let of_refill = supply.fault();
    let of_refill =
        of_refill.filter(|it| !matches!(it.kind(), ErrorKind::Exhausted | ErrorKind::Limit));
    // A refill soon forgets a refusal, although only an operator can end it. Halts, doubts and stores have
    // their own records, which show their end sooner.
    let failure = supply.pending().and_then(|pending| pending.failure.as_deref());
    let lasting = failure.filter(|(epoch, error)| {
        *epoch == supply.epoch
            && error.kind() == ErrorKind::Unsafe
            && !matches!(error, Error::Halted { .. } | Error::StoreRefused { .. })
    });
    let of_refill = of_refill.or_else(|| Some(lasting?.1.clone()));
    let of_refill = of_refill.filter(|error| !matches!(error, Error::InDoubt { .. }));
    drop(supply);
    let refusal = state.check_open().err();
    if refusal.is_some() {
        (report.reserve_ids, report.reserve_seconds) = (0, None);
    }
    let outage = || {
        let store = catalog.routes.store(tag.route().iter().next()?);
        let has_nothing = report.is_cut_off && report.reserve_ids == 0;
        Some(store_error(store, &store.fault().filter(|_| has_nothing)?))
    };
    report.fault = refusal.or(halt).or(report.in_doubt.clone()).or(of_refill).or_else(outage);
    // Its marks say nothing yet, and each tag counts under one alarm.
    report.exhausted &= report.in_doubt.is_none();
    if report.reserve_ids == 0 && (report.halted || report.fault.is_some()) {
        report.next_id = None;
    }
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
        let (percent, max) = (self.used_percent().unwrap_or(0), self.max);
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
        let needs_own = self.period.is_some() || self.kind == TagKind::Family;
        self.unskipped.then(|| if needs_own { NEEDS_OWN_SKIP } else { UNSKIPPED }.into())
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
