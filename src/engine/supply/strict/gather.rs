//! Decides when a batch is complete.
//!
//! Clients that wait for each answer come back just after their batch has ended. If the next one left
//! at once, they would split into two groups that take turns, and each commit would serve half of them.
//! A lone request waits for nothing here.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::queue::{WaitingPipeline, WriteQueue};

/// How often other tasks get to run before a batch leaves.
const TURNS: usize = 8;

/// How long after a batch its clients are waited for, on a shared store. It is the least that a timer
/// can do, and about what a commit takes there.
const LINGER: Duration = Duration::from_millis(1);

/// After a wait in vain, this many batches leave without one. So requests that come at their own pace
/// are seldom held up.
const BATCHES_WITHOUT: u32 = 32;

/// Takes pipelines from a queue until it is time to send them.
#[derive(Default)]
pub struct Gatherer {
    /// How many pipelines there would be if the last batch's clients all came back, and until when.
    expected: Option<(usize, Instant)>,
    batches_without: u32,
}

impl Gatherer {
    /// Notes that a batch has just ended, and that its pipelines and those behind it number `pipelines`.
    pub fn expect(&mut self, pipelines: usize) {
        self.batches_without = self.batches_without.saturating_sub(1);
        self.expected = if self.batches_without == 0 {
            Some((pipelines, Instant::now() + LINGER))
        } else {
            None
        };
    }

    /// Adds to `pending` for as long as that is worth it. `most` requests are always enough.
    pub async fn gather(
        &mut self,
        queue: &WriteQueue,
        pending: &mut Vec<WaitingPipeline>,
        most: usize,
    ) {
        let is_enough = |pending: &[WaitingPipeline]| {
            pending.iter().map(WaitingPipeline::unanswered).sum::<usize>() >= most
        };
        if let Some((pipelines, until)) = self.expected.take()
            && until > Instant::now()
        {
            let come_back = async {
                while pending.len() < pipelines && !is_enough(pending) {
                    queue.woken().await;
                    queue.take(pending);
                }
            };
            if timeout_at(until, come_back).await.is_err() {
                self.batches_without = BATCHES_WITHOUT;
            }
        }
        for _ in 0..TURNS {
            let before = pending.len();
            tokio::task::yield_now().await;
            queue.take(pending);
            if pending.len() == before || is_enough(pending) {
                return;
            }
        }
    }
}
