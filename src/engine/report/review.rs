//! Looks at each tag in use every few seconds: measures how fast it moves, and logs its warning.

use std::sync::Arc;
use std::time::Duration;

use super::position::Position;
use super::tags::report_on;
use crate::engine::catalog::Catalog;
use crate::engine::tag::{Tag, Trend};

/// A tag's rate covers six of these.
const REVIEW_EVERY: Duration = Duration::from_secs(10);
const WARN_EVERY: Duration = Duration::from_secs(24 * 3600);

/// Keeps the rates and the forecasts fresh, and warns of tags that near their end.
pub async fn review_regularly(catalog: Arc<Catalog>) {
    loop {
        tokio::time::sleep(REVIEW_EVERY).await;
        // A dropped tag too, or the time until it is created again would count as one stretch.
        for tag in catalog.tags.all() {
            if tag.usage.lock().activity.is_some() {
                review(&catalog, &tag);
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// Samples the tag's figures, and logs its warning once a day while this node issues from it.
fn review(catalog: &Catalog, tag: &Tag) {
    let (state, issued, now) = (tag.state(), tag.issued.get(), catalog.clock.monotonic());
    let has_one_end = !state.settings.is_family && state.settings.calendar.is_none();
    let position = Position::of(catalog, tag, &state).filter(|it| has_one_end && it.is_known);
    let mut usage = tag.usage.lock();
    let activity = usage.activate(now);
    activity.issued.sample(issued, now, REVIEW_EVERY / 2);
    if let Some(Position { reached, .. }) = position {
        let trend = activity.trend.get_or_insert_with(|| Trend::starting(reached, now));
        trend.jump_to(state.definition.floor);
        trend.move_to(reached, now);
    }
    let in_use = activity.issued.read(issued, now).rise > 0.0 && !state.definition.dropped;
    let due = activity.warned.is_none_or(|warned| now - warned > WARN_EVERY);
    drop(usage);
    if in_use
        && due
        && let report = report_on(catalog, tag)
        && let Some(warning) = report.end_warning().or_else(|| report.skip_warning())
    {
        tag.usage.lock().activate(now).warned = Some(now);
        tracing::warn!(tag = &*tag.name, "{warning}");
    }
}
