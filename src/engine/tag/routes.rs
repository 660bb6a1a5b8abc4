//! Which stores hold which tags.

use crate::common::pattern::{Pattern, any_matches};
use crate::engine::definition::StoreId;
use crate::engine::error::Error;
use crate::engine::store::{self, Store};
use crate::engine::stripe::Stripe;

pub const MAX_STORES: usize = u64::BITS as usize;

/// Some of the stores, by their index in [`Routes`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoreSet(u64);

impl StoreSet {
    pub fn contains(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }

    pub fn set(&mut self, index: usize, member: bool) {
        self.0 = self.0 & !(1 << index) | u64::from(member) << index;
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..MAX_STORES - self.0.leading_zeros() as usize).filter(move |index| self.contains(*index))
    }

    /// A tag lives in each store with a pattern that matches it, or else in the first store.
    pub fn route<'a>(patterns: impl Iterator<Item = &'a [Pattern]>, tag: &str) -> Self {
        let mut route = Self::default();
        patterns
            .enumerate()
            .for_each(|(index, patterns)| route.set(index, any_matches(patterns, tag)));
        Self(route.0.max(1))
    }
}

pub struct Routes(Vec<(Store, Vec<Pattern>)>);

impl Routes {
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

    pub fn route(&self, tag: &str) -> StoreSet {
        StoreSet::route(self.0.iter().map(|(_, patterns)| &patterns[..]), tag)
    }

    /// Those of the route's stores that have been reached.
    pub(super) fn ids(&self, route: StoreSet) -> Vec<StoreId> {
        route.iter().filter_map(|index| Some(StoreId::of(&self.store(index).header()?))).collect()
    }

    pub(super) fn index_of(&self, other: &StoreId) -> Option<usize> {
        self.stores().position(|store| store.header().is_some_and(|header| header.id == other.id))
    }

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

/// What a client is told when a store fails it.
pub fn store_error(store: &Store, error: &store::Error) -> Error {
    let name = store.name().into();
    match error {
        store::Error::Down(_) => Error::StoreDown { store: name },
        error => Error::StoreRefused { store: name, cause: error.to_string() },
    }
}

/// What a client is told after [`store::ATTEMPTS`] lost swaps.
pub fn busy(store: &Store) -> Error {
    Error::StoreBusy { store: store.name().into() }
}
