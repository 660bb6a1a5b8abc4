//! A lock-free ring of reserved IDs, with one writer and any number of readers.
//!
//! A slot holds a *run* of IDs, and the cursor is the next ID itself. So taking any number of IDs
//! is one compare-and-swap. Since the cursor only rises, no two readers get the same ID, whatever
//! else happens. The rest of the protocol makes sure that they get only IDs that were pushed.
//!
//! UidGenerator's ring has a slot for each ID, so its memory grows with the rate, and a batch costs as
//! much as its IDs. This one has the same few slots at any rate, and advancing and closing are one
//! atomic operation each. A run that follows the last one without a gap extends its slot.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use once_cell::race::OnceBox;
use smallvec::SmallVec;

use crate::engine::generator::atomic::{Atomic, Atomics, StdAtomics};
use crate::engine::stripe::Stripe;

/// Above every ID, so that a closed ring looks empty for good.
const CLOSED: u64 = u64::MAX;

/// A range of IDs, of which only those count that `stripe` owns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub ids: Range<u64>,
    pub stripe: Stripe,
}

impl Run {
    pub fn count(&self) -> u64 {
        self.stripe.count_in(self.ids.clone())
    }
}

/// Rising ranges of IDs, with gaps between them.
pub type Stretches = SmallVec<[Range<u64>; 2]>;

/// A ring of up to `SLOTS` runs. Most draws touch only the first two fields.
#[repr(C)]
pub struct Ring<const SLOTS: usize, A: Atomics = StdAtomics> {
    cursor: A::U64,
    /// Every ID from the cursor up to this was pushed, so a draw below it needs no slot. It is set
    /// only once the cursor is inside that stretch, and stays true because the cursor only rises.
    unbroken_end: A::U64,
    /// The runs numbered `head..tail` are in the slots.
    head: A::U64,
    tail: A::U64,
    first_slot: RunSlot<A>,
    /// Allocated only once a run doesn't follow the last. Index 0 is unused, since `first_slot`
    /// stands for it.
    other_slots: OnceBox<[RunSlot<A>; SLOTS]>,
}

struct RunSlot<A: Atomics> {
    start: A::U64,
    end: A::U64,
    stripe: A::U64,
}

impl<const SLOTS: usize, A: Atomics> Default for Ring<SLOTS, A> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const SLOTS: usize, A: Atomics> Ring<SLOTS, A> {
    /// Makes an empty ring. `SLOTS` is a power of two.
    pub fn new() -> Self {
        const { assert!(SLOTS.is_power_of_two()) };
        Self {
            cursor: 0.into(),
            unbroken_end: 0.into(),
            head: 0.into(),
            tail: 0.into(),
            first_slot: RunSlot::empty(),
            other_slots: OnceBox::new(),
        }
    }

    /// Takes from `least` to `most` consecutive IDs below `limit`, skipping shorter stretches.
    #[inline]
    pub fn take(&self, least: u64, most: u64, limit: u64) -> Option<Range<u64>> {
        self.take_unbroken(least, most, limit).or_else(|| self.take_from_slots(least, most, limit))
    }

    #[inline]
    fn take_unbroken(&self, least: u64, most: u64, limit: u64) -> Option<Range<u64>> {
        // Pairs with `take_from_slots`: the cursor that is read next has reached this stretch.
        let end = self.unbroken_end.load(Acquire).min(limit);
        let end_from = |cursor: u64| end.min(cursor.saturating_add(most));
        let next = |cursor: u64| (end.saturating_sub(cursor) >= least).then(|| end_from(cursor));
        self.cursor.fetch_update(Relaxed, Relaxed, next).ok().map(|cursor| cursor..end_from(cursor))
    }

    #[cold]
    fn take_from_slots(&self, least: u64, most: u64, limit: u64) -> Option<Range<u64>> {
        loop {
            let cursor = self.cursor.load(Relaxed);
            let found = self.read(cursor, limit, |runs| runs.stretch_of(least))?;
            let end = found.end.min(found.start.saturating_add(most));
            if self.move_cursor(cursor, end) {
                self.unbroken_end.fetch_max(found.end, Release);
                return Some(found.start..end);
            }
        }
    }

    /// Takes `count` consecutive IDs below `limit`, if they start at `first` and nobody else takes any
    /// meanwhile.
    pub fn take_from(&self, first: u64, count: u64, limit: u64) -> Option<Range<u64>> {
        let cursor = self.cursor.load(Relaxed);
        let found = self.read(cursor, limit, |runs| runs.stretch_of(count))?;
        let is_taken = found.start == first && self.move_cursor(cursor, first + count);
        is_taken.then(|| first..first + count)
    }

    /// Takes exactly the next `count` IDs below `limit`, or none.
    pub fn gather(&self, count: u64, limit: u64) -> Option<Stretches> {
        loop {
            let cursor = self.cursor.load(Relaxed);
            let found = self.read(cursor, limit, |runs| runs.first(count))?;
            if self.move_cursor(cursor, found.last()?.end) {
                return Some(found);
            }
        }
    }

    /// Where `take` would start, without taking anything.
    pub fn peek(&self, least: u64, limit: u64) -> Option<u64> {
        let found = self.read(self.cursor.load(Relaxed), limit, |runs| runs.stretch_of(least));
        found.map(|stretch| stretch.start)
    }

    /// The runs that are not yet taken, oldest first, cut off at `limit`.
    pub fn held(&self, limit: u64) -> SmallVec<[Run; 4]> {
        self.read(self.cursor.load(Relaxed), limit, |runs| runs.collect())
    }

    /// The lowest ID that a push may bring.
    pub fn frontier(&self) -> u64 {
        self.cursor.load(Relaxed).max(self.newest().map_or(0, |run| run.ids.end))
    }

    /// Discards every ID below `floor`.
    pub fn advance(&self, floor: u64) {
        self.cursor.fetch_max(floor, Relaxed);
    }

    /// Stops all taking for good, and returns the untaken part of the newest run.
    pub fn close(&self) -> Option<Range<u64>> {
        let cursor = self.cursor.swap(CLOSED, Relaxed);
        let run = self.newest()?;
        let untaken = run.ids.start.max(cursor)..run.ids.end;
        (!untaken.is_empty()).then_some(untaken)
    }

    /// Adds a run above all earlier ones. Only one thread at a time may push. If all slots are in
    /// use, the oldest run is discarded.
    pub fn push(&self, run: Run) {
        let mut head = self.head.load(Relaxed);
        let tail = self.tail.load(Relaxed);
        if let Some(newest) = self.newest() {
            assert!(newest.ids.end <= run.ids.start, "runs must rise");
            if newest.ids.end == run.ids.start && newest.stripe == run.stripe {
                self.slot(tail - 1).end.store(run.ids.end, Release);
                return;
            }
        }
        if tail - head == SLOTS as u64 {
            self.advance(self.slot(head).end.load(Relaxed));
        }
        // The newest run stays, so that a reader that sees the new head also finds a run there.
        let cursor = self.cursor.load(Relaxed);
        while head + 1 < tail && self.slot(head).end.load(Relaxed) <= cursor {
            head += 1;
        }
        // A reader that sees any of the slot's new fields (Acquire, in `RunSlot::load`) sees this too.
        self.head.store(head, Release);
        let slot = self.slot(tail);
        slot.start.store(run.ids.start, Release);
        slot.end.store(run.ids.end, Release);
        slot.stripe.store(run.stripe.to_bits(), Release);
        // Pairs with the load in `read`, and publishes the slot.
        self.tail.store(tail + 1, Release);
    }

    /// Lets `look` see the runs at one moment. A slot is reused only after the head has passed it,
    /// so if the head has not moved, nothing that `look` saw was torn.
    #[inline]
    fn read<T>(&self, cursor: u64, limit: u64, look: impl Fn(Runs<'_, SLOTS, A>) -> T) -> T {
        loop {
            // Pairs with the store in `push`, so that the tail is at least as new as the head.
            let head = self.head.load(Acquire);
            let numbers = head..self.tail.load(Acquire);
            let seen = look(Runs { ring: self, numbers, within: cursor..limit });
            if self.head.load(Relaxed) == head {
                return seen;
            }
        }
    }

    /// The cursor guards no other memory; `AcqRel` costs nothing more on common processors, and
    /// keeps the slot reads before the draw.
    #[inline]
    fn move_cursor(&self, cursor: u64, end: u64) -> bool {
        self.cursor.compare_exchange(cursor, end, AcqRel, Relaxed).is_ok()
    }

    /// The run that was pushed last. Only the writer may ask, or anyone while there is no writer.
    fn newest(&self) -> Option<Run> {
        self.tail.load(Acquire).checked_sub(1).map(|number| self.slot(number).load())
    }

    #[inline]
    fn slot(&self, number: u64) -> &RunSlot<A> {
        let make = || Box::new(std::array::from_fn(|_| RunSlot::empty()));
        match number as usize % SLOTS {
            0 => &self.first_slot,
            at => &self.other_slots.get_or_init(make)[at],
        }
    }
}

impl<A: Atomics> RunSlot<A> {
    fn empty() -> Self {
        Self { start: 0.into(), end: 0.into(), stripe: 0.into() }
    }

    #[inline]
    fn load(&self) -> Run {
        let ids = self.start.load(Acquire)..self.end.load(Acquire);
        Run { ids, stripe: Stripe::from_bits(self.stripe.load(Acquire)) }
    }
}

/// The runs that have something `within` a range, cut to it.
struct Runs<'a, const SLOTS: usize, A: Atomics> {
    ring: &'a Ring<SLOTS, A>,
    numbers: Range<u64>,
    within: Range<u64>,
}

impl<const SLOTS: usize, A: Atomics> Iterator for Runs<'_, SLOTS, A> {
    type Item = Run;

    #[inline]
    fn next(&mut self) -> Option<Run> {
        self.numbers.find_map(|number| {
            let Run { ids, stripe } = self.ring.slot(number).load();
            let ids = ids.start.max(self.within.start)..ids.end.min(self.within.end);
            (!ids.is_empty()).then_some(Run { ids, stripe })
        })
    }
}

impl<const SLOTS: usize, A: Atomics> Runs<'_, SLOTS, A> {
    /// The first unbroken stretch of at least `least` IDs.
    #[inline]
    fn stretch_of(mut self, least: u64) -> Option<Range<u64>> {
        // After a run's first two stretches, none is longer.
        self.find_map(|run| stretches(run).take(2).find(|ids| ids.end - ids.start >= least))
    }

    fn first(self, mut count: u64) -> Option<Stretches> {
        let mut found = Stretches::new();
        for ids in self.flat_map(stretches) {
            let taken = count.min(ids.end - ids.start);
            found.push(ids.start..ids.start + taken);
            count -= taken;
            if count == 0 {
                return Some(found);
            }
        }
        None
    }
}

#[inline]
fn stretches(Run { mut ids, stripe }: Run) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        let stretch = stripe.first_run(ids.clone());
        ids.start = stretch.end;
        (!stretch.is_empty()).then_some(stretch)
    })
}
