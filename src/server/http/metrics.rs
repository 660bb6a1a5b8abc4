//! Prometheus metrics. The totals and the extremes cover every tag, so that alerts do; only a
//! limited number of tags get series of their own.

use std::cmp::Reverse;
use std::fmt;

use Sample::{Counter, Gauge};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::Histogram;

use super::top::TopN;
use crate::engine::{Counts, NodeState, StoreReport, TagReport};
use crate::server::health::Trouble;
use crate::server::log_queue;
use crate::server::service::auth::User;
use crate::server::service::stats::resident_bytes;
use crate::server::service::{Service, VERSION};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The body of `/metrics`, over the tags that the user may see. At most `most_tags` get series of
/// their own: first those with a warning, then those in the config file, then the busiest.
pub fn render(service: &Service, user: &User, most_tags: usize) -> String {
    let (tags, departed) = service.registry.tags().all_and_departed(&user.tags);
    let mut totals = Totals { counts: departed, ..Totals::default() };
    let mut rows = TopN::new(most_tags);
    for tag in tags.filter(|tag| user.sees(&tag.name)) {
        totals.counts.add(tag.counts());
        if !tag.is_dropped() {
            let report = service.registry.report(&tag);
            totals.add(&report);
            // The choice must be steady, or series would come and go with each scrape. An outage
            // troubles all of a store's tags alike, so it is no reason to choose one.
            let is_well = Trouble::of(&report).is_none()
                || (report.is_cut_off && !report.halted && !report.nears_end());
            let is_declared = service.registry.is_declared(&tag.name);
            rows.offer((is_well, !is_declared, Reverse(report.issued)), &report);
        }
    }
    let rows = rows.into_items();
    let mut metrics = node(service);
    let mut reports = service.registry.store_reports();
    metrics.extend(stores(&reports));
    // These count what other users' names hold.
    reports.retain(|store| user.sees_all && store.usage.is_known);
    metrics.extend(usage(&reports));
    metrics.extend(all_tags(&totals, rows.len() as u64, service.registry.check_listed().is_ok()));
    metrics.extend(each_tag(&rows));
    let mut registry = prometheus_client::registry::Registry::with_prefix("nextid");
    registry.register_collector(Box::new(Snapshot(metrics)));
    let mut out = String::new();
    text::encode(&mut out, &registry).expect("a string takes any write");
    out
}

/// One metric: its series, each with the value of its one label, if it has a label.
#[derive(Debug)]
struct Metric {
    name: &'static str,
    help: &'static str,
    label: &'static str,
    series: Vec<(String, Sample)>,
}

#[derive(Debug)]
enum Sample {
    Counter(u64),
    Gauge(f64),
    Histogram(Histogram),
}

/// The sums and the extremes over all tags.
#[derive(Default)]
struct Totals {
    tags: u64,
    halted: u64,
    in_doubt: u64,
    failing: u64,
    exhausted: u64,
    /// These cover dropped tags too, so that they never fall.
    counts: Counts,
    max_drift_seconds: f64,
    max_used: f64,
    min_reserve_seconds: Option<f64>,
    min_life_seconds: Option<f64>,
}

impl Totals {
    fn add(&mut self, report: &TagReport) {
        let least = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(f64::min);
        self.tags += 1;
        self.halted += u64::from(report.halted);
        self.in_doubt += u64::from(report.in_doubt.is_some() && !report.halted);
        self.failing += u64::from(report.is_failing());
        self.exhausted += u64::from(report.exhausted);
        self.max_drift_seconds = self.max_drift_seconds.max(drift_seconds(report));
        self.max_used = self.max_used.max(report.used.unwrap_or(0.0));
        if report.rate_per_second >= 1.0 {
            self.min_reserve_seconds = least(self.min_reserve_seconds, report.reserve_seconds);
        }
        self.min_life_seconds = least(self.min_life_seconds, report.forecast.seconds());
    }
}

fn one(name: &'static str, help: &'static str, sample: impl Into<Option<Sample>>) -> Metric {
    let series = match sample.into() {
        Some(sample) => vec![(String::new(), sample)],
        None => Vec::new(),
    };
    Metric { name, help, label: "", series }
}

fn gauge(value: u64) -> Sample {
    Gauge(value as f64)
}

#[rustfmt::skip]
fn node(service: &Service) -> Vec<Metric> {
    let stats = &service.stats;
    let errors = stats.errors().map(|(prefix, count)| (prefix.into(), Counter(count))).collect();
    vec![
        Metric { name: "build", help: "Always 1.", label: "version", series: vec![(VERSION.into(), gauge(1))] },
        one("ready", "1 while the node should get new clients.", gauge(service.is_ready().into())),
        one("uptime_seconds", "Time since the start.", gauge(service.clock.monotonic().as_secs())),
        one("resident_bytes", "Memory in use.", gauge(resident_bytes())),
        one("connections", "Open RESP connections.", gauge(stats.connected())),
        one("connections_limit", "The most RESP connections.", gauge(service.limits.connections.get())),
        one("connections_accepted", "RESP connections accepted.", Counter(stats.connections_received.get())),
        one("connections_rejected", "Connections turned away.", Counter(stats.connections_rejected.get())),
        one("auth_failures", "Logins with a wrong user or password.", Counter(stats.auth_failures.get())),
        one("buffered_bytes", "What connections buffer beyond their allowance.", gauge(service.budget.used_bytes())),
        one("log_lines_dropped", "Lines of the log that could not be written in time.", Counter(log_queue::dropped_lines())),
        one("commands", "Commands run.", Counter(stats.commands())),
        Metric { name: "errors", help: "Error replies.", label: "prefix", series: errors },
    ]
}

fn by_store(
    stores: &[StoreReport],
    name: &'static str,
    help: &'static str,
    sample: fn(&StoreReport) -> Sample,
) -> Metric {
    let series = stores.iter().map(|store| (store.name.clone(), sample(store))).collect();
    Metric { name, help, label: "store", series }
}

#[rustfmt::skip]
fn usage(stores: &[StoreReport]) -> [Metric; 2] {
    [
        by_store(stores, "store_members", "About how many members the store has.", |store| gauge(store.usage.members)),
        by_store(stores, "store_used_ratio", "The larger share that is used, of limits.members and of the server's quota.", |store| Gauge(store.usage.share_of_members().max(store.usage.share_of_quota()))),
    ]
}

#[rustfmt::skip]
fn stores(stores: &[StoreReport]) -> [Metric; 7] {
    let metric = |name, help, sample| by_store(stores, name, help, sample);
    [
        metric("store_up", "1 while the store answers.", |store| gauge(store.fault.is_none().into())),
        metric("store_in_doubt", "1 while the store waits for a general skip.", |store| gauge(store.doubt.is_some().into())),
        metric("store_nodes", "Running processes on the store's roster.", |store| nodes(store, NodeState::Running)),
        metric("store_nodes_silent", "Processes on the roster that have stopped renewing their entry.", |store| nodes(store, NodeState::Silent)),
        metric("store_nodes_absent", "Processes on the roster that a roll call waits for.", |store| nodes(store, NodeState::Absent)),
        metric("store_failures", "Calls that failed or timed out.", |store| Counter(store.failures)),
        metric("store_latency_seconds", "Time for one call.", |store| Sample::Histogram(store.latency_seconds.clone())),
    ]
}

fn nodes(store: &StoreReport, state: NodeState) -> Sample {
    gauge(store.nodes.iter().filter(|node| node.state == state).count() as u64)
}

#[rustfmt::skip]
fn all_tags(totals: &Totals, shown: u64, are_known: bool) -> [Metric; 13] {
    [
        one("tags", "Tags, not counting dropped ones.", are_known.then(|| gauge(totals.tags))),
        one("tags_omitted", "Tags without series of their own.", gauge(totals.tags - shown)),
        one("tags_halted", "Tags that are halted until an admin advances them.", gauge(totals.halted)),
        one("tags_in_doubt", "Tags that reserve nothing until an admin gives them a skip.", gauge(totals.in_doubt)),
        one("tags_failing", "Tags that can't issue or can't reserve, with those that are halted, in doubt or exhausted.", gauge(totals.failing)),
        one("tags_exhausted", "Tags that have no ID left for this node, and families with such a member.", gauge(totals.exhausted)),
        one("ids_issued", "IDs issued.", Counter(totals.counts.issued)),
        one("waits", "Requests that had to wait for a store or the clock.", Counter(totals.counts.waits)),
        one("clock_steps", "Steps back of the clock, counted by each tag that saw one.", Counter(totals.counts.clock_steps)),
        one("max_drift_seconds", "The furthest that any tag's IDs are ahead of the clock.", Gauge(totals.max_drift_seconds)),
        one("max_used_ratio", "The largest share of an ID space that is used.", Gauge(totals.max_used)),
        one("min_reserve_seconds", "The shortest reserve of a tag with steady traffic.", totals.min_reserve_seconds.map(Gauge)),
        one("min_life_seconds", "The shortest time until a tag runs out.", totals.min_life_seconds.map(Gauge)),
    ]
}

#[rustfmt::skip]
fn each_tag(rows: &[TagReport]) -> [Metric; 8] {
    let metric = |name, help, sample: fn(&TagReport) -> Option<Sample>| {
        let series = rows.iter().filter_map(|row| Some((row.name.to_string(), sample(row)?)));
        Metric { name, help, label: "tag", series: series.collect() }
    };
    [
        metric("tag_ids_issued", "IDs issued.", |r| Some(Counter(r.issued))),
        metric("tag_waits", "Requests that had to wait.", |r| Some(Counter(r.waits))),
        metric("tag_reserve_ids", "IDs in reserve.", |r| Some(gauge(r.reserve_ids))),
        metric("tag_reserve_seconds", "How long the reserve lasts.", |r| r.reserve_seconds.map(Gauge)),
        metric("tag_used_ratio", "The share of the ID space that is used.", |r| r.used.map(Gauge)),
        metric("tag_life_seconds", "Time until the tag runs out.", |r| r.forecast.seconds().map(Gauge)),
        metric("tag_drift_seconds", "How far IDs are ahead of the clock.", |r| r.worker.map(|_| Gauge(drift_seconds(r)))),
        metric("tag_clock_steps", "Steps back of the clock.", |r| r.worker.map(|_| Counter(r.clock_steps))),
    ]
}

fn drift_seconds(report: &TagReport) -> f64 {
    report.drift_ms as f64 / 1e3
}

#[derive(Debug)]
struct Snapshot(Vec<Metric>);

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Metric { name, help, label, series } in &self.0 {
            let kind = match series.first() {
                None => continue,
                Some((_, Counter(_))) => MetricType::Counter,
                Some((_, Gauge(_))) => MetricType::Gauge,
                Some((_, Sample::Histogram(_))) => MetricType::Histogram,
            };
            let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
            if label.is_empty() {
                series[0].1.encode(metric)?;
                continue;
            }
            for (value, sample) in series {
                sample.encode(metric.encode_family(&[(*label, value.as_str())])?)?;
            }
        }
        Ok(())
    }
}

impl Sample {
    fn encode(&self, encoder: prometheus_client::encoding::MetricEncoder<'_>) -> fmt::Result {
        use prometheus_client::metrics::{counter::ConstCounter, gauge::ConstGauge};
        match self {
            Counter(value) => ConstCounter::new(*value).encode(encoder),
            Gauge(value) => ConstGauge::new(*value).encode(encoder),
            Self::Histogram(histogram) => histogram.encode(encoder),
        }
    }
}
