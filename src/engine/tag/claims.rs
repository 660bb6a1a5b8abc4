//! Keeps nodes with different config files from serving one name out of two stores.
//!
//! That a name is missing from the stores of a node's file doesn't make it new: the file may lack a
//! store. So a tag *claims* its name in every other store of the file, before it is created. A node
//! that meets a claim by a store that it lacks refuses the tag.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use smallvec::SmallVec;

use super::registry::Registry;
use super::routes::{Routes, busy, store_error};
use super::survey::{Found, Place};
use super::sync::log_error;
use crate::engine::definition::{Definition, Event, Stage, StoreId, StoredTag};
use crate::engine::error::Error;
use crate::engine::store::ATTEMPTS;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 4;

/// What a store holds of a name, other than the tag itself in a store of its route.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Trace {
    Nothing,
    /// The tag is open there, outside its route.
    Stray,
    Claim(Vec<StoreId>),
    /// A migration has closed it there, or its claim is void.
    Closed,
    Unreadable(Error),
}

/// The traces of one name: each store's index, when it was asked, and its answer.
#[derive(Default)]
pub(super) struct Traces(SmallVec<[(usize, u64, Trace); 1]>);

impl Trace {
    pub fn of(stage: &Stage, routed: bool) -> Self {
        match stage {
            Stage::Claimed(by) => Self::Claim(by.clone()),
            Stage::Absent => Self::Nothing,
            _ if routed => Self::Nothing,
            stage if stage.is_open() => Self::Stray,
            _ => Self::Closed,
        }
    }
}

impl Traces {
    /// Answers can arrive out of order; the one that was asked for last counts. Returns whether
    /// anything changed.
    pub fn note(&mut self, index: usize, asked: u64, trace: Trace) -> bool {
        match self.0.iter_mut().find(|(store, ..)| *store == index) {
            Some((_, earlier, _)) if *earlier > asked => false,
            Some(entry) => std::mem::replace(entry, (index, asked, trace)).2 != entry.2,
            None => {
                self.0.push((index, asked, trace));
                true
            }
        }
    }

    /// Why this node must not serve the tag. `definition` is the one in its route, if any.
    pub fn obstacle(
        &self,
        routes: &Routes,
        name: &str,
        definition: Option<&Definition>,
    ) -> Option<Error> {
        self.0.iter().find_map(|(index, _, trace)| {
            let store = routes.store(*index).name();
            match trace {
                Trace::Nothing | Trace::Closed => None,
                Trace::Unreadable(refusal) => Some(refusal.clone()),
                Trace::Stray => Some(Error::OutsideRoute { store: store.into() }),
                // A store of this node's own file speaks for itself.
                Trace::Claim(by) => {
                    let ours = routes.ids(routes.route(name));
                    let is_rival = |other: &&StoreId| {
                        routes.index_of(other).is_none()
                            && ours.iter().any(|ours| ours.rivals(other))
                            && !definition.is_some_and(|tag| tag.may_come_from(other))
                    };
                    by.iter().find(is_rival).map(|other| Error::Claimed {
                        store: store.into(),
                        other: other.id.clone(),
                    })
                }
            }
        })
    }

    /// Whether a store that is up lacks the claim that it should have.
    pub fn lack_claim(&self, routes: &Routes, name: &str) -> bool {
        let (route, is_up) = (routes.route(name), |index| routes.store(index).fault().is_none());
        let trace = |index| self.0.iter().find(|(store, ..)| *store == index).map(|entry| &entry.2);
        let mut others = (0..routes.stores().len()).filter(|index| !route.contains(*index));
        route.iter().any(is_up)
            && others.any(|index| match trace(index) {
                _ if !is_up(index) => false,
                None | Some(Trace::Nothing) => true,
                Some(Trace::Claim(by)) => claimants(by, &routes.ids(route)) != *by,
                Some(_) => false,
            })
    }
}

/// The stores that a claim should name: ours, and those of other stripes that it named before.
fn claimants(old: &[StoreId], ours: &[StoreId]) -> Vec<StoreId> {
    let kept = old.iter().filter(|old| !ours.iter().any(|ours| ours.rivals(old)));
    kept.chain(ours.iter().filter(|ours| !old.contains(ours))).cloned().collect()
}

impl Registry {
    /// Claims the name in each other store that answered. `false` if another writer came first.
    ///
    /// A claim is written even if it is there already. That fails the swap of any node that is about
    /// to create the tag in that store.
    pub(super) async fn claim(&self, found: &Found, tag: &Definition) -> Result<bool, Error> {
        for Place { index, loaded, stored, .. } in &found.others {
            let (routes, store) = (self.routes(), self.routes().store(*index));
            let old = if let Stage::Claimed(by) = stored.stage() { &by[..] } else { &[] };
            let by = claimants(old, &routes.ids(routes.route(&loaded.tag)));
            // Nodes of format 1 take a claim for a tag that has moved, and read its settings.
            let mut claim = stored.clone();
            claim.definition =
                Definition { settings: tag.settings.clone(), ..Definition::default() };
            if claim.apply(Event::Claim(by)) {
                let asked = self.next_reading();
                let written = store.define(loaded, &claim.encode()).await;
                if !written.map_err(|error| store_error(store, &error))? {
                    return Ok(false);
                }
                self.learn(&loaded.tag, *index, asked, &claim)?;
            }
        }
        Ok(true)
    }

    /// Claims the names of tags that were made without a claim, or before a store joined the file.
    pub(super) async fn keep_claiming(self: Arc<Self>) {
        let stores_up = || self.routes().stores().map(|s| s.fault().is_none()).collect::<Vec<_>>();
        let mut were_up = stores_up();
        loop {
            self.claim_pending().await;
            tokio::time::sleep(LOOK_EVERY).await;
            let are_up = stores_up();
            if std::mem::replace(&mut were_up, are_up.clone())
                .iter()
                .zip(&are_up)
                .any(|(was, is)| is > was)
            {
                for tag in self.all() {
                    log_error(&tag.name, self.review_traces(&tag.name));
                    tokio::task::coop::consume_budget().await;
                }
            }
        }
    }

    pub(super) async fn claim_pending(&self) {
        let claim = |name: String| async move {
            let result = self.claim_late(&name).await;
            if !result.as_ref().is_err_and(|refusal| refusal.is_passing()) {
                self.mark_claimed(&name);
            }
            log_error(&name, result);
            tokio::task::coop::consume_budget().await;
        };
        stream::iter(self.unclaimed()).for_each_concurrent(AT_ONCE, claim).await;
    }

    async fn claim_late(&self, name: &str) -> Result<(), Error> {
        for _ in 0..ATTEMPTS {
            if !self.lacks_claim(name) {
                return Ok(());
            }
            let found = self.survey(name).await?;
            let mut stored = found.places.iter().map(|place| &place.stored);
            let Some(StoredTag { definition, .. }) = stored.find(|tag| tag.stage().is_open())
            else {
                return found.unreachable.map_or(Ok(()), Err);
            };
            if self.claim(&found, definition).await? {
                return found.unreachable_elsewhere.map_or(Ok(()), Err);
            }
        }
        Err(busy(self.first_store(name)))
    }
}
