//! How a tag is doing: its rate, its reserve, and how long it will last.

use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use crate::engine::catalog::{Catalog, STORE_WAIT, store_error};
use crate::engine::clock::format_duration;
use crate::engine::definition::{TagKind, is_left_out};
use crate::engine::error::Error;
use crate::engine::generator::WithSettings;
use crate::engine::store::Slot;
use crate::engine::tag::Tag;

const REVIEW_EVERY: Duration = Duration::from_secs(10);
const DAY_SECONDS: f64 = 24.0 * 3600.0;

const UNSKIPPED: &str = "the store's failover_skip is too large for this tag's range, so a failover \
                         could repeat its IDs; give it a failover_skip of its own";
const NEEDS_OWN_SKIP: &str = "the store's failover_skip does not apply to a family or with a period, so \
                              a failover could repeat its IDs; give it a failover_skip of its own";

/// One tag's figures on this node, at one moment.
#[derive(Debug)]
pub struct TagReport {
    pub name: SmolStr,
    pub kind: TagKind,
    pub is_strict: bool,
    pub has_period: bool,
    /// For a family, this and all the figures below cover its members together.
    pub issued: u64,
    /// Requests that found no ID ready.
    pub waits: u64,
    pub rate_per_second: f64,
    pub reserve_ids: u64,
    /// `None` for a segment tag without traffic, as is `life_seconds`. A strict tag has no reserve, and
    /// a family or a tag with a period has no one end.
    pub reserve_seconds: Option<f64>,
    pub life_seconds: Option<f64>,
    /// The share of the ID space that is behind this node, from 0 to 1. With a period, it is that
    /// of the present one, and for a family, that of the furthest member that this node has served.
    pub used: f64,
    /// A segment tag's next ID, or a bound below it.
    pub position: u64,
    pub worker: Option<u32>,
    pub drift_ms: u64,
    pub clock_steps: u64,
    pub halted: bool,
    /// A failover would skip its store's other tags, but not this one.
    pub unskipped: bool,
    /// Why the tag is refused, or can't reserve.
    pub fault: Option<Error>,
}

/// Keeps the reported rates fresh, and warns of tags that near their end.
pub async fn review_regularly(catalog: Arc<Catalog>) {
    loop {
        tokio::time::sleep(REVIEW_EVERY).await;
        for tag in catalog.tags.live() {
            review(&catalog, &tag);
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// Samples the tag's rate, and logs its warning once a day while it is in use.
fn review(catalog: &Catalog, tag: &Tag) {
    let (issued, now) = (tag.issued.get(), catalog.clock.monotonic());
    let mut guard = tag.usage.lock();
    let Some(usage) = guard.as_deref_mut() else { return };
    usage.rate = usage.rate.sample(issued, now);
    let in_use = std::mem::replace(&mut usage.issued, issued) != issued;
    let due = usage.warned.is_none_or(|warned| (now - warned).as_secs_f64() > DAY_SECONDS);
    drop(guard);
    if in_use
        && due
        && let Some(warning) = report_on(catalog, tag).lasting_warning()
    {
        tag.usage.lock().iter_mut().for_each(|usage| usage.warned = Some(now));
        tracing::warn!(tag = &*tag.name, "{warning}");
    }
}

/// The tag's figures at this moment. It asks no store.
pub fn report_on(catalog: &Catalog, tag: &Tag) -> TagReport {
    let (state, issued, clock) = (tag.state(), tag.issued.get(), &catalog.clock);
    let rate = tag.usage.lock().as_ref().map(|usage| usage.rate);
    let rate = rate.map_or(0.0, |rate| rate.sample(issued, clock.monotonic()).per_second);
    let supply = tag.supply.lock();
    let mut report = TagReport {
        name: tag.name.clone(),
        kind: state.settings.kind(),
        is_strict: state.settings.is_strict,
        has_period: state.settings.calendar.is_some(),
        issued,
        waits: tag.waits.get(),
        rate_per_second: rate,
        reserve_ids: 0,
        reserve_seconds: None,
        life_seconds: None,
        used: 0.0,
        position: 0,
        worker: None,
        drift_ms: 0,
        clock_steps: 0,
        halted: supply.histories().iter().any(|history| history.halted),
        unskipped: false,
        fault: state.check_open().err().or_else(|| supply.fault.as_deref().cloned()),
    };
    let reserved_to = supply.histories().iter().filter_map(|it| it.reserved).map(|it| it.end).max();
    drop(supply);
    match tag.generator.with(&state.settings) {
        WithSettings::Segment(generator, settings) => {
            let lasts = |ids: u64| (rate >= 1e-6).then(|| ids as f64 / rate);
            report.position = match report.is_strict {
                true => reserved_to.unwrap_or(0).max(settings.floor),
                false => generator.position(settings),
            };
            let position = report.position;
            report.unskipped = tag.route.iter().any(|index| {
                let store = catalog.routes.store(index);
                store.header_says(|header| is_left_out(&state.settings, position, header))
            });
            if report.is_strict {
                let store = catalog.routes.first_store(&tag.name);
                report.fault = report.fault.or_else(|| Some(store_error(store, &store.fault()?)));
            } else {
                report.reserve_ids = generator.held(settings);
                report.reserve_seconds = lasts(report.reserve_ids);
            }
            let calendar = state.settings.calendar.as_ref();
            let period = calendar.map(|it| it.at(clock.unix_ms()).max(it.of_mark(position)));
            let (first, limit) =
                period.map_or((state.settings.start, settings.limit()), |it| (it.first, it.limit));
            let left = limit.saturating_sub(position.max(first));
            report.life_seconds = lasts(left).filter(|_| !state.settings.skips_only_by_its_own());
            report.used = 1.0 - left as f64 / limit.saturating_sub(first).max(1) as f64;
        }
        WithSettings::Snowflake(generator, settings) => {
            let layout = &settings.layout;
            if let Some(window) = generator.window(settings) {
                (report.worker, report.drift_ms) = (Some(window.worker), window.drift_ms);
                report.reserve_ids = window.left_ms / layout.tick_ms * layout.per_tick();
                report.reserve_seconds = Some(window.left_ms as f64 / 1e3);
            }
            let left_ms = layout.end_ms().saturating_sub(clock.unix_ms() + report.drift_ms);
            report.life_seconds = Some(left_ms as f64 / 1e3);
            report.used =
                (1.0 - left_ms as f64 / (layout.end_ms() - layout.epoch_ms).max(1) as f64).max(0.0);
            report.clock_steps = generator.clock_steps.get();
        }
    }
    report
}

/// The highest mark in the stores that answer within the usual wait: of the segment, or of this
/// node's worker number.
pub async fn highest_mark(catalog: &Catalog, tag: &Tag, worker: Option<u32>) -> Option<u64> {
    let slot = worker.map_or(Slot::Segment, Slot::Worker);
    let load = |index| async move {
        let loaded = tokio::time::timeout(STORE_WAIT, catalog.routes.store(index).load(&tag.name));
        loaded.await.ok()?.ok()?.mark(slot)
    };
    futures_util::future::join_all(tag.route.iter().map(load)).await.into_iter().max()?
}

impl TagReport {
    /// A warning if the tag nears its end. It comes early enough to widen a column or plan a new
    /// layout.
    pub fn end_warning(&self) -> Option<String> {
        let soon_days = if self.kind == TagKind::Snowflake { 365.0 } else { 30.0 };
        let soon = self.life_seconds.filter(|life| *life < soon_days * DAY_SECONDS);
        (self.used >= 0.75 || soon.is_some()).then(|| {
            let life =
                soon.map(|life| format!(", and ends in {}", roughly(life))).unwrap_or_default();
            let percent = self.used * 100.0;
            match self.has_period {
                true => format!("it has used {percent:.0}% of this period's IDs"),
                false => {
                    format!("the tag nears its end: it has used {percent:.0}% of its IDs{life}")
                }
            }
        })
    }

    /// What is logged once a day while the tag is in use.
    fn lasting_warning(&self) -> Option<String> {
        let needs_own = self.has_period || self.kind == TagKind::Family;
        let unskipped = if needs_own { NEEDS_OWN_SKIP } else { UNSKIPPED };
        self.end_warning().or_else(|| self.unskipped.then(|| unskipped.into()))
    }

    /// What an operator should know of a tag that works: that it nears its end, would not skip at a
    /// failover, or is far ahead of the clock.
    pub fn caution(&self) -> Option<String> {
        let adrift = || {
            let ahead = Some(self.drift_ms as f64 / 1e3).filter(|seconds| *seconds > 3600.0)?;
            Some(format!("its IDs are {} ahead of the clock", roughly(ahead)))
        };
        self.lasting_warning().or_else(adrift)
    }
}

fn roughly(seconds: f64) -> String {
    if seconds >= 2.0 * DAY_SECONDS {
        return format!("{:.0} days", seconds / DAY_SECONDS);
    }
    format_duration(Duration::from_secs(seconds as u64))
}
