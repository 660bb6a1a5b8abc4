//! The status page, and the data that it polls.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hyper::StatusCode;
use serde_json::json;

use super::response::{Response, response};
use crate::engine::{StoreReport, TagReport, millis};
use crate::server::health::warning;
use crate::server::service::auth::User;
use crate::server::service::{Service, VERSION};

/// The most tags that the page shows. Its filter finds the others.
const ROWS: usize = 100;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/status.css", "text/css", include_str!("page/status.css")),
    ("/status.js", "text/javascript", include_str!("page/status.js")),
];

/// One tag's figures, and the warning to show beside them.
pub struct Row {
    pub report: TagReport,
    pub warning: Option<String>,
}

/// The page's file at this path, if there is one.
pub fn asset(path: &str) -> Option<Response> {
    let (_, content_type, body) = ASSETS.iter().find(|asset| asset.0 == path)?;
    Some(response(StatusCode::OK, content_type, *body))
}

/// A row for each tag that the user may see, and whose name holds `filter`.
pub fn visible_rows(service: &Service, user: &User, filter: &str) -> impl Iterator<Item = Row> {
    let tags = service
        .registry
        .tags()
        .live()
        .filter(move |tag| user.sees(&tag.name) && tag.name.contains(filter));
    tags.map(|tag| service.registry.report(&tag))
        .map(|report| Row { warning: warning(&report), report })
}

/// The first `most` rows by `rank`, and among equals in their own order. It never holds all rows.
pub fn first_rows<K: Ord>(
    rows: impl Iterator<Item = Row>,
    most: usize,
    rank: impl Fn(&Row) -> K,
) -> Vec<Row> {
    let mut first = BTreeMap::new();
    for (number, row) in rows.enumerate() {
        let key = (rank(&row), number);
        if first.len() < most || first.last_key_value().is_some_and(|(last, _)| key < *last) {
            first.insert(key, row);
        }
        if first.len() > most {
            first.pop_last();
        }
    }
    first.into_values().collect()
}

/// The body of `/status.json`. Tags with a warning come first, and then the busiest.
pub fn render(service: &Service, user: &User, filter: &str) -> String {
    let (mut matching, mut warned) = (0, 0);
    let rows = visible_rows(service, user, filter).inspect(|row| {
        matching += 1;
        warned += u64::from(row.warning.is_some());
    });
    // By order of magnitude, so that rows don't swap places at every poll.
    let pace = |row: &Row| Reverse((row.report.rate_per_second as u64).checked_ilog10());
    let rows =
        first_rows(rows, ROWS, |row| (row.warning.is_none(), pace(row), row.report.name.clone()));
    json!({
        "version": VERSION,
        "ready": service.is_ready(),
        "uptime_ms": millis(service.clock.monotonic()),
        "connections": service.stats.connected(),
        "stores": service.registry.store_reports().iter().map(store).collect::<Vec<_>>(),
        "matching": matching,
        "warned": warned,
        "tags": rows.iter().map(tag).collect::<Vec<_>>(),
    })
    .to_string()
}

fn store(store: &StoreReport) -> serde_json::Value {
    json!({
        "name": store.name,
        "id": store.id,
        "stripe": store.stripe,
        "failures": store.failures,
        "fault": store.fault,
    })
}

fn tag(Row { report, warning }: &Row) -> serde_json::Value {
    json!({
        "name": &*report.name,
        "kind": report.kind.name(),
        "strict": report.is_strict,
        "issued": report.issued,
        "reserve_ids": report.reserve_ids,
        "reserve_seconds": report.reserve_seconds,
        "life_seconds": report.life_seconds,
        "used": report.used,
        "warning": warning,
    })
}
