//! loom's atomics, as the library's lock-free code takes them.

use std::sync::atomic::Ordering;

use loom::sync::atomic::{AtomicI64, AtomicU8, AtomicU64};
use nextid::__lock_free::{Atomic, Atomics};

pub enum LoomAtomics {}

impl Atomics for LoomAtomics {
    type U8 = Checked<AtomicU8>;
    type U64 = Checked<AtomicU64>;
    type I64 = Checked<AtomicI64>;
}

#[derive(Default)]
pub struct Checked<A>(A);

macro_rules! impl_atomic {
    ($($atomic:ty: $value:ty),*) => {$(
        impl From<$value> for Checked<$atomic> {
            fn from(value: $value) -> Self {
                Self(value.into())
            }
        }

        impl Atomic<$value> for Checked<$atomic> {
            fn load(&self, order: Ordering) -> $value {
                self.0.load(order)
            }

            fn store(&self, value: $value, order: Ordering) {
                self.0.store(value, order)
            }

            fn swap(&self, value: $value, order: Ordering) -> $value {
                self.0.swap(value, order)
            }

            fn fetch_max(&self, value: $value, order: Ordering) -> $value {
                self.0.fetch_max(value, order)
            }

            fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                set: Ordering,
                read: Ordering,
            ) -> Result<$value, $value> {
                self.0.compare_exchange(old, new, set, read)
            }

            fn fetch_update(
                &self,
                set: Ordering,
                read: Ordering,
                next: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                self.0.fetch_update(set, read, next)
            }
        }
    )*};
}

impl_atomic!(AtomicU8: u8, AtomicU64: u64, AtomicI64: i64);
