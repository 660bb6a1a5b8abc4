//! What the stores outside a tag's route hold of its name, and whether that keeps this node from
//! serving it. There is no I/O here.

use smallvec::SmallVec;

use super::routes::Routes;
use crate::engine::definition::{Definition, Stage, StoreId};
use crate::engine::error::Error;

/// What a store holds of a name, other than the tag itself in a store of its route.
#[derive(Clone, Debug, PartialEq)]
pub enum Trace {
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
pub struct Traces(SmallVec<[(usize, u64, Trace); 1]>);

impl Trace {
    /// The trace that a stage leaves. `routed` says whether the store is in the tag's route.
    pub fn of(stage: &Stage, routed: bool) -> Self {
        match stage {
            Stage::Claimed(by) => Self::Claim(by.clone()),
            Stage::Absent | Stage::Purged => Self::Nothing,
            _ if routed => Self::Nothing,
            stage if stage.is_open() => Self::Stray,
            _ => Self::Closed,
        }
    }
}

impl Traces {
    /// Records a store's answer. Answers can arrive out of order, and the one that was asked for
    /// last counts. Returns whether anything changed.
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
                Trace::Unreadable(error) => Some(error.clone()),
                Trace::Stray => Some(Error::OutsideRoute { store: store.into() }),
                // A claim by a store that this node has is ignored: the node reads that store
                // itself.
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
        let (route, is_up) = (routes.route(name), |index| routes.store(index).is_up());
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
pub fn claimants(old: &[StoreId], ours: &[StoreId]) -> Vec<StoreId> {
    let kept = old.iter().filter(|old| !ours.iter().any(|ours| ours.rivals(old)));
    kept.chain(ours.iter().filter(|ours| !old.contains(ours))).cloned().collect()
}
