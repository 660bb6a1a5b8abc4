//! Works out how a tag is doing: its rate, its reserve, how far it has got, and how long it will last.

use std::cmp::Ordering;

use smol_str::{SmolStr, format_smolstr};

use super::doubt::doubt_of;
use super::forecast::Forecast;
use super::position::CounterPosition;
use super::tag_report::TagReport;
use crate::common::meter::RateReading;
use crate::engine::catalog::{Catalog, store_error};
use crate::engine::definition::{TagKind, is_left_out};
use crate::engine::error::{Error, ErrorKind};
use crate::engine::generator::WithSettings;
use crate::engine::store::Store;
use crate::engine::tag::{SupplyState, Tag, TagState};

/// A rate is an average over at least this long, unless a tag that has only just begun has steady traffic.
const RATE_SECONDS: f64 = 60.0;

/// The tag's figures at this moment. It asks no store.
pub fn report_on(catalog: &Catalog, tag: &Tag) -> TagReport {
    let state = tag.state();
    if !state.settings.is_family {
        return report_at(catalog, tag, &state, CounterPosition::of(catalog, tag, &state), None);
    }
    report_on_family(catalog, tag, &state, &reports_on_furthest(catalog, tag, &state))
}

/// A family has the figures of the member that is closest to its end.
fn report_on_family(
    catalog: &Catalog,
    tag: &Tag,
    state: &TagState,
    furthest: &[TagReport],
) -> TagReport {
    let closest = match furthest.iter().min_by(|a, b| by_nearness_of_end(a, b)) {
        Some(closest) => closest.clone(),
        None => report_at(catalog, tag, state, CounterPosition::of(catalog, tag, state), None),
    };
    TagReport { name: tag.name.clone(), family: None, next_id: None, ..closest }
}

/// Puts first what ends soonest, and among equals what is used most.
fn by_nearness_of_end(a: &TagReport, b: &TagReport) -> Ordering {
    let life = |report: &TagReport| {
        if report.exhausted { 0.0 } else { report.forecast.seconds().unwrap_or(f64::MAX) }
    };
    let used = |report: &TagReport| report.used.unwrap_or(0.0);
    life(a).total_cmp(&life(b)).then(used(b).total_cmp(&used(a)))
}

/// The figures of a family, with the position of its member `name`, which stands at `mark`.
pub fn report_on_member(catalog: &Catalog, tag: &Tag, name: &str, mark: Option<u64>) -> TagReport {
    let state = tag.state();
    let furthest = tag.furthest();
    let far =
        furthest.members().iter().find(|far| name.strip_prefix(&*tag.name) == Some(&far.name));
    let recent = far.map(|far| far.recent(catalog.clock.monotonic()));
    let position = CounterPosition::of_member(catalog, tag, &state, mark);
    as_member(report_at(catalog, tag, &state, position, recent), name.into())
}

/// Like [`report_on`], and for a family also the reports on those of its furthest members that near their end.
pub fn report_with_ending_members(catalog: &Catalog, tag: &Tag) -> (TagReport, Vec<TagReport>) {
    let state = tag.state();
    if !state.settings.is_family {
        return (report_on(catalog, tag), Vec::new());
    }
    let mut members = reports_on_furthest(catalog, tag, &state);
    let family = report_on_family(catalog, tag, &state, &members);
    members.retain(TagReport::nears_end);
    (family, members)
}

fn reports_on_furthest(catalog: &Catalog, tag: &Tag, state: &TagState) -> Vec<TagReport> {
    let now = catalog.clock.monotonic();
    let mut reports = Vec::new();
    for far in tag.furthest().members() {
        let mark = state.counter_rules().mark_of(far.mark);
        let position = CounterPosition::of_member(catalog, tag, state, Some(mark));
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
        let doubt = store.with_header(|header| header.losses.doubt(store.now_ms()));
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
    position: Option<CounterPosition>,
    of_member: Option<RateReading>,
) -> TagReport {
    let counts = tag.counts();
    let now = catalog.clock.monotonic();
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
    if let Some(position) = position
        && !tag.is_closing()
    {
        add_position(catalog, tag, state, &position, &mut report);
        if steady > 0.0 && !report.is_strict {
            report.reserve_seconds = Some(position.held as f64 / rate);
        }
        if !report.exhausted {
            let left = position.left();
            let now_ms = catalog.clock.unix_ms();
            let restarts_in =
                report.period_ends_ms.map(|ms| ms.saturating_sub(now_ms) as f64 / 1e3);
            let is_family = report.kind == TagKind::Family;
            if rate > 0.0 && !is_family {
                report.seconds_at_rate = Some(left as f64 / rate);
            }
            report.forecast = if is_family {
                Forecast::of_last_minute(left, of_member.unwrap_or_default(), restarts_in)
            } else if restarts_in.is_some() {
                Forecast::of_last_minute(left, recent, restarts_in)
            } else {
                Forecast::of_counter(tag, left, recent, now)
            };
        }
    }
    add_window(catalog, tag, state, &mut report);
    add_fault(catalog, tag, state, &mut report);
    report
}

/// Fills in how far a segment tag or a member has got.
fn add_position(
    catalog: &Catalog,
    tag: &Tag,
    state: &TagState,
    position: &CounterPosition,
    report: &mut TagReport,
) {
    report.max = position.range.end - 1;
    report.next_id = position.next_id;
    report.exhausted = position.is_exhausted;
    if position.is_known || position.used() > 0.0 {
        report.used = Some(position.used());
    }
    report.reserve_ids = position.held;
    report.period_ends_ms = state.settings.calendar.as_ref().and_then(|it| it.end_ms(report.max));
    report.unskipped = tag.route().iter().any(|index| {
        let store = catalog.routes.store(index);
        let is_left_out = store.with_header(|header| {
            is_left_out(&state.settings, position.reached, header.stripe, header.failover_skip)
        });
        is_left_out && !store.settings().trust_failover
    });
}

/// For a snowflake tag, fills in its window and how much of its time is left.
fn add_window(catalog: &Catalog, tag: &Tag, state: &TagState, report: &mut TagReport) {
    let WithSettings::Snowflake(generator, settings) = tag.generator.with(&state.settings) else {
        return;
    };
    let layout = &settings.layout;
    if let Some(window) = generator.window(settings) {
        report.worker = Some(window.worker);
        report.drift_ms = window.drift_ms;
        report.reserve_ids = window.left_ms / layout.tick_ms * layout.per_tick();
        report.reserve_seconds = Some(window.left_ms as f64 / 1e3);
    }
    let left_ms = layout.end_ms().saturating_sub(catalog.clock.unix_ms() + report.drift_ms);
    report.forecast = Forecast::Known(left_ms as f64 / 1e3);
    report.exhausted = left_ms == 0;
    let whole_ms = (layout.end_ms() - layout.epoch_ms).max(1);
    report.used = Some((1.0 - left_ms as f64 / whole_ms as f64).max(0.0));
}

/// Fills in what keeps the tag from issuing or reserving, and clears the figures that then don't hold.
fn add_fault(catalog: &Catalog, tag: &Tag, state: &TagState, report: &mut TagReport) {
    let supply = tag.supply.lock();
    let halt = supply.read_halt();
    report.halted = halt.is_some() || supply.histories().iter().any(|history| history.halted);
    let of_refill = refill_fault(&supply).filter(|error| !matches!(error, Error::InDoubt { .. }));
    drop(supply);
    let refusal = state.check_open().err();
    if refusal.is_some() {
        report.reserve_ids = 0;
        report.reserve_seconds = None;
    }
    report.fault = refusal.or(halt).or(report.in_doubt.clone()).or(of_refill);
    if report.fault.is_none() && report.is_cut_off && report.reserve_ids == 0 {
        let store = catalog.routes.store(tag.route().iter().next().expect("a route has a store"));
        report.fault = store.fault().map(|fault| store_error(store, &fault));
    }
    // Its marks say nothing yet, and each tag counts under one alarm.
    report.exhausted &= report.in_doubt.is_none();
    if report.reserve_ids == 0 && (report.halted || report.fault.is_some()) {
        report.next_id = None;
    }
}

/// Why the tag's refill fails, or was last refused.
fn refill_fault(supply: &SupplyState) -> Option<Error> {
    // These two kinds may only say that one request asked for too many IDs.
    if let Some(fault) = supply.fault()
        && !matches!(fault.kind(), ErrorKind::Exhausted | ErrorKind::Limit)
    {
        return Some(fault);
    }
    // A refill soon forgets a refusal, although only an operator can end it. Halts, doubts and stores have
    // their own records, which show their end sooner.
    let (epoch, error) = supply.pending()?.failure.as_deref()?;
    let is_lasting = *epoch == supply.epoch
        && error.kind() == ErrorKind::Unsafe
        && !matches!(error, Error::Halted { .. } | Error::StoreRefused { .. });
    is_lasting.then(|| error.clone())
}
