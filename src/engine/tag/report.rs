//! How a tag is doing, for `TAG INFO`, the metrics and the status page.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;
use smol_str::SmolStr;

use super::Tag;
use super::registry::Registry;
use super::wait::STORE_WAIT;
use crate::common::counter::Rate;
use crate::engine::clock::format_duration;
use crate::engine::definition::{TagKind, is_left_out};
use crate::engine::error::Error;
use crate::engine::generator::WithSettings;
use crate::engine::store::{Slot, Store};
use crate::engine::stripe::Stripe;

const REVIEW_EVERY: Duration = Duration::from_secs(10);
const DAY_SECONDS: f64 = 24.0 * 3600.0;

const UNSKIPPED: &str = "the store's failover_skip is too large for this tag's range, so a failover \
                         could repeat its IDs; give it a failover_skip of its own";

#[derive(Debug)]
pub struct TagReport {
    pub name: SmolStr,
    pub kind: TagKind,
    pub issued: u64,
    /// Requests that found no ID ready.
    pub waits: u64,
    pub rate_per_second: f64,
    pub reserve_ids: u64,
    /// `None` for a segment tag without traffic, as is `life_seconds`.
    pub reserve_seconds: Option<f64>,
    pub life_seconds: Option<f64>,
    /// The share of the ID space that is behind this node, from 0 to 1.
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

/// How one store is doing.
pub struct StoreReport {
    pub name: String,
    /// `None` until the store has been reached.
    pub id: Option<String>,
    pub stripe: Option<Stripe>,
    /// Why calls fail at the moment. It may name hosts and users.
    pub fault: Option<String>,
    /// How many calls have failed or timed out.
    pub failures: u64,
    pub latency_seconds: Histogram,
}

impl StoreReport {
    /// The store's figures at this moment.
    pub fn of(store: &Store) -> Self {
        Self {
            name: store.name().into(),
            id: store.header().map(|header| header.id),
            stripe: store.stripe(),
            fault: store.fault().map(|fault| fault.to_string()),
            failures: store.failures.get(),
            latency_seconds: store.latency_seconds.clone(),
        }
    }
}

/// What the last regular look at a tag saw.
pub(super) struct Review {
    rate: Rate,
    issued: u64,
    warned: Option<Duration>,
}

impl Review {
    fn new(now: Duration) -> Box<Self> {
        Self { rate: Rate::starting(now), issued: 0, warned: None }.into()
    }
}

impl Registry {
    /// Keeps the reported rates fresh, and warns of tags that near their end.
    pub(super) async fn review_regularly(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REVIEW_EVERY).await;
            for tag in self.live() {
                tag.review();
                tokio::task::coop::consume_budget().await;
            }
        }
    }
}

impl Tag {
    /// Comes before each reservation, and so before the first ID.
    pub(super) fn begin_reviews(&self) {
        self.review.lock().get_or_insert_with(|| Review::new(self.shared.clock.monotonic()));
    }

    fn review(&self) {
        let (issued, now) = (self.issued.get(), self.shared.clock.monotonic());
        let mut guard = self.review.lock();
        let Some(review) = guard.as_deref_mut() else { return };
        review.rate = review.rate.sample(issued, now);
        let in_use = std::mem::replace(&mut review.issued, issued) != issued;
        let due = review.warned.is_none_or(|warned| (now - warned).as_secs_f64() > DAY_SECONDS);
        drop(guard);
        if in_use
            && due
            && let Some(warning) = self.report().lasting_warning()
        {
            self.review.lock().iter_mut().for_each(|review| review.warned = Some(now));
            tracing::warn!(tag = &*self.name, "{warning}");
        }
    }

    pub fn report(&self) -> TagReport {
        let (state, issued, clock) = (self.state(), self.issued.get(), &self.shared.clock);
        let rate = self.review.lock().as_ref().map(|review| review.rate);
        let rate = rate.map_or(0.0, |rate| rate.sample(issued, clock.monotonic()).per_second);
        let control = self.control.lock();
        let mut report = TagReport {
            name: self.name.clone(),
            kind: state.settings.kind(),
            issued,
            waits: self.waits.get(),
            rate_per_second: rate,
            reserve_ids: 0,
            reserve_seconds: None,
            life_seconds: None,
            used: 0.0,
            position: 0,
            worker: None,
            drift_ms: 0,
            clock_steps: 0,
            halted: control.memories().iter().any(|memory| memory.halted),
            unskipped: false,
            fault: state.check_open().err().or_else(|| control.fault.as_deref().cloned()),
        };
        drop(control);
        match self.generator.with(&state.settings) {
            WithSettings::Segment(generator, settings) => {
                let lasts = |ids: u64| (rate >= 1e-6).then(|| ids as f64 / rate);
                report.position = generator.position(settings);
                let position = report.position;
                report.unskipped = self.route.iter().any(|index| {
                    let store = self.shared.routes.store(index);
                    store.header_says(|header| is_left_out(&state.settings, position, header))
                });
                report.reserve_ids = generator.held(settings);
                report.reserve_seconds = lasts(report.reserve_ids);
                let left = (settings.max + 1).saturating_sub(report.position);
                report.life_seconds = lasts(left);
                report.used = 1.0
                    - left as f64
                        / (settings.max + 1).saturating_sub(state.settings.start).max(1) as f64;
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
                report.used = (1.0
                    - left_ms as f64 / (layout.end_ms() - layout.epoch_ms).max(1) as f64)
                    .max(0.0);
                report.clock_steps = generator.clock_steps.get();
            }
        }
        report
    }

    /// The highest mark in the stores that answer within the usual wait: of the segment, or of this
    /// node's worker number.
    pub async fn mark(&self, worker: Option<u32>) -> Option<u64> {
        let slot = worker.map_or(Slot::Segment, Slot::Worker);
        let load = |index| async move {
            let loaded =
                tokio::time::timeout(STORE_WAIT, self.shared.routes.store(index).load(&self.name));
            loaded.await.ok()?.ok()?.mark(slot)
        };
        futures_util::future::join_all(self.route.iter().map(load)).await.into_iter().max()?
    }

    pub fn store_names(&self) -> Vec<&str> {
        self.route.iter().map(|index| self.shared.routes.store(index).name()).collect()
    }
}

impl TagReport {
    /// Early enough to widen a column or plan a new layout.
    pub fn end_warning(&self) -> Option<String> {
        let soon_days = if self.kind == TagKind::Snowflake { 365.0 } else { 30.0 };
        let soon = self.life_seconds.filter(|life| *life < soon_days * DAY_SECONDS);
        (self.used >= 0.75 || soon.is_some()).then(|| {
            let life =
                soon.map(|life| format!(", and ends in {}", roughly(life))).unwrap_or_default();
            format!("the tag nears its end: it has used {:.0}% of its IDs{life}", self.used * 100.0)
        })
    }

    /// What is logged once a day while the tag is in use.
    fn lasting_warning(&self) -> Option<String> {
        self.end_warning().or_else(|| self.unskipped.then(|| UNSKIPPED.into()))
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
