//! Looks at each tag in use every few seconds: measures how fast it moves, and logs its warning.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use smol_str::SmolStr;

use super::position::CounterPosition;
use super::tags::report_on;
use crate::engine::catalog::Catalog;
use crate::engine::tag::{Tag, Trend};

/// A tag's rate covers six of these.
const REVIEW_EVERY: Duration = Duration::from_secs(10);
const WARN_EVERY: Duration = Duration::from_secs(24 * 3600);

/// Keeps the rates and the forecasts fresh, and warns once a day of each tag that nears its end, and again when
/// that has come.
pub async fn review_regularly(catalog: Arc<Catalog>) {
    // When the log has warned of each tag, as exhausted or not, if that was lately.
    let mut warned = HashMap::<(SmolStr, bool), Duration>::default();
    loop {
        tokio::time::sleep(REVIEW_EVERY).await;
        let now = catalog.clock.monotonic();
        warned.retain(|_, time| now - *time <= WARN_EVERY);
        // A dropped tag too, or the time until it is created again would count as one stretch.
        for tag in catalog.tags.all() {
            if sample(&catalog, &tag) {
                let report = report_on(&catalog, &tag);
                if let Some(warning) = report.end_warning().or_else(|| report.skip_warning())
                    && let Entry::Vacant(entry) = warned.entry((report.name, report.exhausted))
                {
                    entry.insert(now);
                    tracing::warn!(tag = &*tag.name, "{warning}");
                }
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// Samples the tag's figures, if it has any. Returns whether this node issues from it.
fn sample(catalog: &Catalog, tag: &Tag) -> bool {
    if tag.state().settings.is_family {
        let now = catalog.clock.monotonic();
        tag.supply.lock().update(|pending| pending.furthest.sample(now, REVIEW_EVERY / 2));
    }
    if tag.activity().is_none() {
        return false;
    }
    let state = tag.state();
    let issued = tag.issued.get();
    let now = catalog.clock.monotonic();
    let has_one_end = !state.settings.is_family && state.settings.calendar.is_none();
    let position = if has_one_end { CounterPosition::of(catalog, tag, &state) } else { None };
    let mut activity = tag.activate(now).lock();
    activity.issued.sample(issued, now, REVIEW_EVERY / 2);
    if let Some(CounterPosition { reached, is_known: true, .. }) = position {
        let trend = activity.trend.get_or_insert_with(|| Trend::starting(reached, now));
        trend.jump_to(state.floor());
        trend.move_to(reached, now);
    }
    activity.issued.read(issued, now).rise > 0.0 && !state.is_dropped()
}
