//! The atomic integers that the lock-free code is written against.
//!
//! The product uses the standard library's. `tests/loom` runs the same compiled code with loom's,
//! which try out the interleavings of threads.

use std::sync::atomic::{AtomicI64, AtomicU8, AtomicU64, Ordering};

/// One implementation of atomic integers.
pub trait Atomics {
    type U8: Atomic<u8>;
    type U64: Atomic<u64>;
    type I64: Atomic<i64>;
}

pub enum StdAtomics {}

impl Atomics for StdAtomics {
    type U8 = AtomicU8;
    type U64 = AtomicU64;
    type I64 = AtomicI64;
}

/// The operations that the lock-free code needs. Each is the standard library's of the same name.
pub trait Atomic<T>: Default + From<T> {
    fn load(&self, order: Ordering) -> T;
    fn store(&self, value: T, order: Ordering);
    fn swap(&self, value: T, order: Ordering) -> T;
    fn fetch_max(&self, value: T, order: Ordering) -> T;
    fn compare_exchange(&self, old: T, new: T, set: Ordering, read: Ordering) -> Result<T, T>;
    fn fetch_update(
        &self,
        set: Ordering,
        read: Ordering,
        next: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T>;
}

macro_rules! impl_atomic {
    ($($atomic:ty: $value:ty),*) => {$(
        impl Atomic<$value> for $atomic {
            #[inline(always)]
            fn load(&self, order: Ordering) -> $value {
                self.load(order)
            }

            #[inline(always)]
            fn store(&self, value: $value, order: Ordering) {
                self.store(value, order)
            }

            #[inline(always)]
            fn swap(&self, value: $value, order: Ordering) -> $value {
                self.swap(value, order)
            }

            #[inline(always)]
            fn fetch_max(&self, value: $value, order: Ordering) -> $value {
                self.fetch_max(value, order)
            }

            #[inline(always)]
            fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                set: Ordering,
                read: Ordering,
            ) -> Result<$value, $value> {
                self.compare_exchange(old, new, set, read)
            }

            #[inline(always)]
            fn fetch_update(
                &self,
                set: Ordering,
                read: Ordering,
                next: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                self.fetch_update(set, read, next)
            }
        }
    )*};
}

impl_atomic!(AtomicU8: u8, AtomicU64: u64, AtomicI64: i64);
