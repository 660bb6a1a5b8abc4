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

/// The latest trace of one name in each store.
#[derive(Default)]
pub struct Traces(SmallVec<[StoreTrace; 1]>);

struct StoreTrace {
    index: usize,
    /// The number of the read that found it.
    asked: u64,
    trace: Trace,
}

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
        let Some(known) = self.0.iter_mut().find(|known| known.index == index) else {
            self.0.push(StoreTrace { index, asked, trace });
            return true;
        };
        if known.asked > asked {
            return false;
        }
        let has_changed = known.trace != trace;
        *known = StoreTrace { index, asked, trace };
        has_changed
    }

    /// Why this node must not serve the tag. `definition` is the one in its route, if any.
    pub fn obstacle(
        &self,
        routes: &Routes,
        name: &str,
        definition: Option<&Definition>,
    ) -> Option<Error> {
        for StoreTrace { index, trace, .. } in &self.0 {
            let store = routes.store(*index).name();
            match trace {
                Trace::Nothing | Trace::Closed => {}
                Trace::Unreadable(error) => return Some(error.clone()),
                Trace::Stray => return Some(Error::OutsideRoute { store: store.into() }),
                // A claim by a store that this node has is ignored: the node reads that store
                // itself.
                Trace::Claim(by) => {
                    let ours = routes.ids(routes.route(name));
                    let is_rival = |other: &&StoreId| {
                        routes.index_of(other).is_none()
                            && ours.iter().any(|ours| ours.rivals(other))
                            && !definition.is_some_and(|tag| tag.may_come_from(other))
                    };
                    if let Some(rival) = by.iter().find(is_rival) {
                        let other = rival.id.clone();
                        return Some(Error::Claimed { store: store.into(), other });
                    }
                }
            }
        }
        None
    }

    /// Whether a store that is up lacks the claim that it should have.
    pub fn lack_claim(&self, routes: &Routes, name: &str) -> bool {
        let route = routes.route(name);
        let is_up = |index| routes.store(index).is_up();
        if !route.iter().any(is_up) {
            return false;
        }
        let lacks_claim = |index| {
            let known = self.0.iter().find(|known| known.index == index);
            match known.map(|known| &known.trace) {
                None | Some(Trace::Nothing) => true,
                Some(Trace::Claim(by)) => claimants(by, &routes.ids(route)) != *by,
                Some(_) => false,
            }
        };
        let mut others = (0..routes.stores().len()).filter(|index| !route.contains(*index));
        others.any(|index| is_up(index) && lacks_claim(index))
    }
}

/// The stores that a claim should name: ours, and those of other stripes that it named before.
pub fn claimants(old: &[StoreId], ours: &[StoreId]) -> Vec<StoreId> {
    let kept = old.iter().filter(|old| !ours.iter().any(|ours| ours.rivals(old)));
    kept.chain(ours.iter().filter(|ours| !old.contains(ours))).cloned().collect()
}
