//! `/status.json`, the data that the status page polls.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::alarms::AlarmList;
use super::first_steps;
use super::top::TopN;
use crate::engine::{
    NodeReport, NodeState, PeriodLength, Registry, Source, StoreReport, TagKind, TagReport,
    check_name, millis, settings_in_force,
};
use crate::server::health::{Trouble, store_fault, warning};
use crate::server::net::Address;
use crate::server::service::auth::{Role, User};
use crate::server::service::{Service, VERSION};

/// The most tags that the page shows. Its filter finds the others.
const ROWS: usize = 100;

/// The most nodes that the page shows for a store. It counts the others.
const NODES: usize = 50;

/// The end of the year 9999. A later end is given no date, since few programs could show it.
const LAST_DATE_MS: u64 = 253_402_300_799_999;

/// The one tag or member that the page asks about, as its stores have just shown it.
pub struct Detail {
    source: Source,
    report: TagReport,
    mark: Option<u64>,
}

impl Detail {
    /// Reads the tag of this name. `None` if there is none, or if the user may not see it.
    pub async fn read(registry: &Registry, user: &User, name: &str) -> Option<Self> {
        let name = check_name(name.as_bytes()).ok().filter(|name| user.sees(name))?;
        let source = registry.open(name).await.ok()?;
        let (report, mark) = registry.report_afresh(&source).await;
        Some(Self { source, report, mark })
    }
}

/// The body of `/status.json`, over the tags that the user may see. `filter` narrows the rows to the
/// names that hold it, in either case, and hides no alarm. `listen` has the addresses that serve RESP.
pub fn render(
    service: &Service,
    user: &User,
    listen: &[Address],
    filter: &str,
    detail: Option<Detail>,
) -> String {
    let registry = &service.registry;
    let stores = registry.store_reports();
    let now_ms = service.clock.unix_ms();
    let lower_filter = filter.to_lowercase();
    let (mut tag_count, mut matching, mut warned) = (0, 0, 0);
    let mut rows = TopN::new(ROWS);
    let mut alarms = AlarmList::new(service, user, &stores);
    for tag in registry.tags().live() {
        let is_seen = user.sees(&tag.name);
        // A user may see members, and not their family.
        if !is_seen && !tag.state().settings.is_family {
            continue;
        }
        let (report, ending_members) = registry.report_with_ending_members(&tag);
        alarms.add_tag(is_seen.then_some(&report), ending_members);
        if !is_seen {
            continue;
        }
        tag_count += 1;
        if filter.is_empty() || tag.name.to_lowercase().contains(&lower_filter) {
            let trouble = Trouble::of(&report);
            matching += 1;
            warned += u64::from(trouble.is_some());
            rows.offer(rank_of_row(&report, trouble, &lower_filter), &report);
        }
    }

    json!({
        "version": VERSION,
        "ready": service.is_ready(),
        "uptime_ms": millis(service.clock.monotonic()),
        "connections": service.stats.connected(),
        "now_ms": now_ms,
        "user": { "name": user.name, "role": user.role, "sees_all": user.sees_all },
        "tag_count": tag_count,
        "tags_are_known": registry.check_listed().is_ok(),
        "first_steps": (tag_count == 0).then(|| first_steps::render(service, user, &stores, listen)),
        "member": member_named(registry, user, filter),
        "matching": matching,
        "warned": warned,
        "alarm_counts": { "critical": alarms.critical, "warning": alarms.warnings },
        "alarms": alarms.into_alarms(),
        "stores": stores.iter().map(|it| store(it, user.role)).collect::<Vec<_>>(),
        "tags": rows.into_items().iter().map(|it| row(it, user, now_ms)).collect::<Vec<_>>(),
        "detail": detail.map(|detail| detailed_row(registry, &detail, user, now_ms)),
    })
    .to_string()
}

/// The filter, if it is the whole name of a member that the user may see.
fn member_named(registry: &Registry, user: &User, filter: &str) -> Option<String> {
    let name = check_name(filter.as_bytes()).ok()?;
    if !user.sees(name) {
        return None;
    }
    let source = registry.tags().source(name)?;
    if source.tag.is_dropped() {
        return None;
    }
    source.member.as_deref().map(String::from)
}

/// Sorts the rows: the tag that the filter names in full, then those with alarms as those come, then the busiest.
fn rank_of_row(
    report: &TagReport,
    trouble: Option<Trouble>,
    lower_filter: &str,
) -> impl Ord + use<> {
    let is_named = !lower_filter.is_empty() && report.name.to_lowercase() == lower_filter;
    let rank = trouble.map(|trouble| trouble.rank(report));
    // Numbers that are not negative have the order of their bits.
    let rate = Reverse(report.rate_per_second.to_bits());
    (!is_named, rank.is_none(), rank, rate, report.name.clone())
}

fn store(store: &StoreReport, role: Role) -> Value {
    let is_admin = role == Role::Admin;
    let mut nodes: Vec<_> = store.nodes.iter().collect();
    nodes.sort_by_key(|node| node.state == NodeState::Running);
    let node = |node: &NodeReport| {
        json!({
            "address": is_admin.then_some(&node.address),
            "version": node.version,
            "started_ms": node.started_ms,
            "seen_ms": node.seen_ms,
            "state": node.state,
            "is_this_node": node.is_this_node,
        })
    };
    json!({
        "name": store.name,
        "id": store.id,
        "stripe": store.stripe,
        "failures": store.failures,
        "fault": store_fault(store, role),
        "in_doubt": store.doubt.is_some(),
        "backend": store.backend,
        "format": store.format,
        "primary": is_admin.then_some(&store.primary),
        "location": is_admin.then_some(&store.location),
        "failovers": store.failovers,
        "repairs": store.repairs,
        "failover_skip": store.failover_skip.to_string(),
        "trust_failover": store.trust_failover,
        "in_roll_call": store.is_in_roll_call,
        "node_count": nodes.len(),
        "nodes": nodes.into_iter().take(NODES).map(node).collect::<Vec<_>>(),
    })
}

fn row(report: &TagReport, user: &User, now_ms: u64) -> Value {
    let trouble = Trouble::of(report);
    let life = report.forecast.seconds();
    let ends_ms = life.map(|seconds| now_ms.saturating_add((seconds * 1e3) as u64));
    json!({
        "name": &*report.name,
        "kind": report.kind.name(),
        "strict": report.is_strict,
        "period": report.period.map(|period| match period {
            PeriodLength::Day => "day",
            PeriodLength::Month => "month",
            PeriodLength::Year => "year",
        }),
        "period_ends_ms": report.period_ends_ms,
        "issued": user.sees_traffic(report).then_some(report.issued),
        "rate": user.sees_traffic(report).then_some(report.rate_per_second),
        "reserve_ids": report.reserve_ids,
        "reserve_seconds": report.reserve_seconds,
        "life_seconds": life,
        "used": report.used.unwrap_or(0.0),
        "used_is_known": report.used.is_some(),
        "warning": warning(report, user),
        "severity": trouble.map(|trouble| trouble.severity),
        "alarm": trouble.map(|trouble| trouble.kind),
        "next_id": report.next_id.map(|id| id.to_string()),
        "max": (report.kind != TagKind::Snowflake).then(|| report.max.to_string()),
        "ends_ms": ends_ms.filter(|ms| *ms <= LAST_DATE_MS),
        "forecast": report.forecast.name(),
    })
}

fn detailed_row(registry: &Registry, detail: &Detail, user: &User, now_ms: u64) -> Value {
    let Detail { source: Source { tag, .. }, report, mark } = detail;
    let mut row = row(report, user, now_ms);
    row["family"] = json!(report.family.as_deref());
    row["settings"] = json!(settings_in_force(&tag.state()).collect::<Vec<_>>());
    row["declared"] = json!(registry.is_declared(&tag.name));
    row["stores"] = json!(registry.store_names(tag));
    row["mark"] = json!(mark.map(|mark| mark.to_string()));
    row["waits"] = json!(user.sees_traffic(report).then_some(report.waits));
    row["worker"] = json!(report.worker);
    row["drift_ms"] = json!(report.drift_ms);
    row
}
