//! How many commands the whole node may run ahead of their turn. The number follows the stores'
//! speed, so that a slow store makes a long pipeline slow, and doesn't make its commands time out.

use std::time::Duration;

use tokio::time::Instant;

use crate::common::counter::Counter;

const LEAST: u64 = 16;
const MOST: u64 = 1024;

/// The size halves after a round that takes longer than this, a quarter of what a request waits for
/// a store. It doubles after a round that wanted more and took less than half as long.
const ROUND: Duration = Duration::from_millis(250);

pub struct Window {
    size: Counter,
    used: Counter,
}

/// One round's part of the window. Dropping it frees that.
pub struct Slots<'a> {
    window: &'a Window,
    taken: u64,
    wanted_more: bool,
    opened: Instant,
}

impl Window {
    pub fn new() -> Self {
        let window = Self { size: Counter::default(), used: Counter::default() };
        window.size.set(LEAST);
        window
    }

    pub fn open(&self) -> Slots<'_> {
        Slots { window: self, taken: 0, wanted_more: false, opened: Instant::now() }
    }
}

impl Slots<'_> {
    /// Takes one more, if the window has room.
    pub fn take(&mut self) -> bool {
        self.wanted_more = self.window.used.add(1) > self.window.size.get();
        self.window.used.subtract(self.wanted_more.into());
        self.taken += u64::from(!self.wanted_more);
        !self.wanted_more
    }

    pub fn finish(self) {
        let (size, took) = (&self.window.size, self.opened.elapsed());
        if self.taken > 0 && took > ROUND {
            size.set((size.get() / 2).max(LEAST));
        } else if self.taken > 0 && self.wanted_more && took < ROUND / 2 {
            size.set((size.get() * 2).min(MOST));
        }
    }
}

impl Drop for Slots<'_> {
    fn drop(&mut self) {
        self.window.used.subtract(self.taken);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_settles_at_what_the_store_does_in_time() {
        let window = Window::new();
        for (us_each, expected) in [(10, MOST), (3000, 64), (100_000, LEAST), (1000, 128)] {
            let mut taken = 0;
            for _ in 0..10 {
                let mut slots = window.open();
                taken = std::iter::from_fn(|| slots.take().then_some(())).count() as u64;
                assert!(!window.open().take(), "all connections share it");
                tokio::time::sleep(Duration::from_micros(us_each * taken)).await;
                slots.finish();
            }
            assert_eq!(taken, expected);
        }
    }
}
