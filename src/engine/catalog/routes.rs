//! Which stores hold which tags.

use crate::common::pattern::Pattern;
use crate::engine::definition::StoreId;
use crate::engine::error::Error;
use crate::engine::store::Store;
use crate::engine::stripe::Stripe;
use crate::engine::tag::{MAX_STORES, StoreSet};

/// A node's stores, each with the patterns of the tags that it holds. A store is known by its index
/// here.
pub struct Routes(Vec<(Store, Vec<Pattern>)>);

impl Routes {
    /// Takes from 1 to [`MAX_STORES`] stores. The first holds the tags that match no pattern.
    pub fn new(stores: Vec<(Store, Vec<Pattern>)>) -> Self {
        assert!((1..=MAX_STORES).contains(&stores.len()));
        Self(stores)
    }

    pub fn stores(&self) -> impl ExactSizeIterator<Item = &Store> {
        self.0.iter().map(|(store, _)| store)
    }

    pub fn store(&self, index: usize) -> &Store {
        &self.0[index].0
    }

    /// The stores that hold the tag.
    pub fn route(&self, tag: &str) -> StoreSet {
        StoreSet::route(self.0.iter().map(|(_, patterns)| &patterns[..]), tag)
    }

    /// The first store of the tag's route, which stands for all of them in errors.
    pub fn first_store(&self, tag: &str) -> &Store {
        self.store(self.route(tag).iter().next().unwrap_or(0))
    }

    /// The ids of those of the route's stores that have been reached.
    pub fn ids(&self, route: StoreSet) -> Vec<StoreId> {
        route.iter().filter_map(|index| Some(StoreId::of(&self.store(index).header()?))).collect()
    }

    /// The index of the store with this id, if this node has it and has reached it.
    pub fn index_of(&self, other: &StoreId) -> Option<usize> {
        self.stores().position(|store| store.header().is_some_and(|header| header.id == other.id))
    }

    /// Whether any store of the route is one that other nodes can write to.
    pub fn is_shared(&self, route: StoreSet) -> bool {
        route.iter().any(|index| self.store(index).is_shared())
    }

    /// Refuses a store whose IDs another store of the route might issue too. A stripe that is
    /// neither recorded nor configured can't be judged, and counts as the whole.
    pub fn check_stripe(&self, route: StoreSet, index: usize) -> Result<(), Error> {
        let stripe = |store: &Store| store.stripe().unwrap_or(Stripe::WHOLE);
        let store = self.store(index);
        let mut others =
            route.iter().filter(|other| *other != index).map(|other| self.store(other));
        match others.find(|other| stripe(other).overlaps(stripe(store))) {
            None => Ok(()),
            Some(other) => Err(Error::StripesOverlap {
                store: store.name().into(),
                other: other.name().into(),
            }),
        }
    }
}
