//! Answers a doubt on a running node, in each of its stores.

use tracing::warn;

use crate::common::pattern::Pattern;
use crate::engine::catalog::{Catalog, busy, store_error};
use crate::engine::error::Error;
use crate::engine::journal::{Author, Line, PendingLine};
use crate::engine::maintenance::{SkipPlan, WithoutDoubt};
use crate::engine::store::{self, Store};

/// What a skip has done, or would do. Each list of names is in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// The tags and families that go on, moved by the skip.
    pub moved: Vec<String>,
    /// Those that are still in doubt, whether or not they match.
    pub in_doubt: Vec<String>,
    /// A store still waits for a skip for `*`, without which every new name is in doubt.
    pub needs_general_skip: bool,
}

/// Says that no tag that matches has lost more than `ids`. No store is written before all are read.
pub async fn skip(
    catalog: &Catalog,
    tags: &Pattern,
    ids: u64,
    dry_run: bool,
) -> Result<Skipped, Error> {
    let mut plans = Vec::new();
    for store in catalog.routes.stores() {
        let probed = store.probe().await;
        if store.with_header(|header| header.losses.can_leave_doubt()) {
            probed.map_err(|error| store_error(store, &error))?;
            let plan = SkipPlan::new(store, tags, ids, WithoutDoubt::DoesNothing).await;
            plans.push((store, plan.map_err(|error| request_error(store, error))?));
        }
    }
    let has_answered = plans.iter().any(|(_, plan)| !plan.is_empty());
    let mut skipped = Skipped::default();
    for (store, plan) in plans {
        if !dry_run && !plan.is_empty() {
            let entry = PendingLine::begin(|| Some(journal_line(store, tags, ids)));
            let is_written =
                plan.write(store).await.map_err(|error| request_error(store, error))?;
            entry.end(is_written);
            if !is_written {
                return Err(busy(store));
            }
        }
        if !dry_run {
            plan.move_leafs_rows(store).await.map_err(|error| request_error(store, error))?;
        }
        skipped.needs_general_skip |= plan.effects.open_after > 0;
        skipped.moved.extend(plan.effects.moved.into_iter().map(|(name, _)| name));
        skipped.in_doubt.extend(plan.effects.in_doubt.into_iter().map(|(name, _)| name));
    }
    if !has_answered {
        return Err(Error::NothingInDoubt);
    }
    // A striped tag is in several stores.
    for names in [&mut skipped.moved, &mut skipped.in_doubt] {
        names.sort_unstable();
        names.dedup();
    }
    // A refill repeats its refusal for a while, and the very next request should succeed.
    for tag in skipped.moved.iter().filter_map(|name| catalog.tags.get(name.as_bytes())) {
        tag.forget_fault();
    }
    catalog.refills.retry_now();
    Ok(skipped)
}

fn journal_line(store: &Store, tags: &Pattern, ids: u64) -> Line {
    let new = vec![("ids", ids.to_string()), ("store", store.name().into())];
    Line {
        tag: tags.text().into(),
        change: "skip",
        new,
        author: Author::current(),
        ..Line::default()
    }
}

/// The error for a request. Maintenance words its errors for an operator, and may name hosts in them.
fn request_error(store: &Store, error: anyhow::Error) -> Error {
    if let Some(error) = error.downcast_ref::<Error>() {
        return error.clone();
    }
    warn!(store = store.name(), "a skip has failed: {error:#}");
    error
        .downcast_ref::<store::Error>()
        .map_or_else(|| busy(store), |error| store_error(store, error))
}
