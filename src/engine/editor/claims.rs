//! Keeps nodes with different lists of stores from serving one name out of two stores.
//!
//! That a name is missing from a node's stores doesn't make it new: the node may lack a store. So a
//! tag *claims* its name in every other store of the node, before it is created. A node that meets
//! a claim by a store that it lacks refuses the tag.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::survey::{StoreAnswer, Survey, ask_all_stores};
use crate::engine::catalog::{Catalog, busy, claimants, log_error};
use crate::engine::definition::{Definition, Stage, StageEvent, StoredTag};
use crate::engine::error::Error;
use crate::engine::records::{Attempt, define, retry};
use crate::engine::store::Store;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 4;

/// Claims the name in each other store that answered.
///
/// A claim is written even if it is there already. That fails the swap of any node that is about to
/// create the tag in that store.
pub async fn claim(catalog: &Catalog, survey: &Survey, tag: &Definition) -> Result<Attempt, Error> {
    let routes = &catalog.routes;
    for StoreAnswer { index, loaded, stored, .. } in &survey.others {
        let old = if let Stage::Claimed(by) = stored.stage() { &by[..] } else { &[] };
        let by = claimants(old, &routes.ids(routes.route(&loaded.tag)));
        // Its settings show whether the name is a family's.
        let mut claim = stored.clone();
        claim.definition = Definition {
            settings: tag.settings.clone(),
            purges: tag.purges,
            ..Definition::default()
        };
        if claim.apply(StageEvent::Claim(by)) {
            let asked = catalog.next_read_number();
            if define(catalog, *index, loaded, &claim).await?.is_again() {
                return Ok(Attempt::Again);
            }
            catalog.learn(&loaded.tag, *index, asked, &claim)?;
        }
    }
    Ok(Attempt::Done(()))
}

/// Claims the names of tags that were made without a claim, or before this node had the other
/// store.
pub async fn keep_claiming(catalog: Arc<Catalog>) {
    let catalog = &*catalog;
    let stores_up = || catalog.routes.stores().map(Store::is_up).collect::<Vec<_>>();
    let mut were_up = stores_up();
    loop {
        claim_pending(catalog).await;
        tokio::time::sleep(LOOK_EVERY).await;
        let are_up = stores_up();
        let has_come_back = were_up.iter().zip(&are_up).any(|(was_up, is_up)| !was_up && *is_up);
        were_up = are_up;
        if has_come_back {
            for tag in catalog.tags.all() {
                log_error(&tag.name, catalog.review_traces(&tag.name));
                tokio::task::coop::consume_budget().await;
            }
        }
    }
}

/// Writes the claims that are known to be missing.
pub async fn claim_pending(catalog: &Catalog) {
    let claim = |name: String| async move {
        let give_up = || Err(busy(catalog.routes.first_store(&name)));
        let result = retry(|| claim_late(catalog, &name), give_up).await;
        if !result.as_ref().is_err_and(|error| error.is_transient()) {
            catalog.note_claimed(&name);
        }
        log_error(&name, result);
        tokio::task::coop::consume_budget().await;
    };
    stream::iter(catalog.unclaimed()).for_each_concurrent(AT_ONCE, claim).await;
}

async fn claim_late(catalog: &Catalog, name: &str) -> Result<Attempt, Error> {
    if !catalog.lacks_claim(name) {
        return Ok(Attempt::Done(()));
    }
    let survey = ask_all_stores(catalog, name).await?;
    let mut stored = survey.routed.iter().map(|answer| &answer.stored);
    let Some(StoredTag { definition, .. }) = stored.find(|tag| tag.stage().is_open()) else {
        survey.check_route_answered()?;
        return Ok(Attempt::Done(()));
    };
    if claim(catalog, &survey, definition).await?.is_again() {
        return Ok(Attempt::Again);
    }
    match survey.unreachable_elsewhere {
        Some(error) => Err(error),
        None => Ok(Attempt::Done(())),
    }
}
