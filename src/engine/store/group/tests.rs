//! Tests of how a group forms batches, and of callers that time out or are dropped.

use std::pin::Pin;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::Semaphore;

use super::*;

const QUEUE_TIMEOUT: Duration = Duration::from_secs(6);

/// Its answer is its name. Names fit together if their lengths are equal.
struct Name(&'static str);

struct Runner {
    /// Each batch waits for a permit.
    gate: Semaphore,
    batches: Mutex<Vec<String>>,
}

#[async_trait]
impl BatchItem for Name {
    type Runner = Runner;
    type Answer = &'static str;

    fn max_batch(_: &Runner) -> usize {
        4
    }

    fn key(&self) -> Option<&str> {
        Some(self.0)
    }

    fn fits(&self, leader: &Self) -> bool {
        self.0.len() == leader.0.len()
    }

    async fn run(runner: &Runner, batch: &[Self]) -> Result<Vec<&'static str>> {
        let names: Vec<_> = batch.iter().map(|name| name.0).collect();
        runner.batches.lock().push(names.join(" "));
        runner.gate.acquire().await.unwrap().forget();
        if names.contains(&"!") {
            Err(Error::Rejected("bad".into()))
        } else if names.contains(&"?") {
            Err(Error::Down("down".into()))
        } else {
            Ok(names)
        }
    }
}

struct Bench(Group<Name>, Runner);

type Call<'a> = Pin<Box<dyn Future<Output = Option<Result<&'static str>>> + 'a>>;

impl Bench {
    fn new(turns: usize) -> Self {
        let runner = Runner { gate: Semaphore::new(0), batches: Mutex::default() };
        Self(Group::new(turns, QUEUE_TIMEOUT), runner)
    }

    /// Returns the calls once each is running or queued.
    async fn start<const N: usize>(&self, names: [&'static str; N]) -> [Call<'_>; N] {
        let mut calls = names.map(|name| self.0.call(&self.1, Name(name)).boxed_local());
        for call in &mut calls {
            assert!(is_pending(call).await);
        }
        calls
    }

    fn allow(&self, batches: usize) {
        self.1.gate.add_permits(batches);
    }

    fn batches(&self) -> Vec<String> {
        self.1.batches.lock().clone()
    }

    fn is_idle_with(&self, turns: usize) -> bool {
        let state = self.0.state.lock();
        state.free_turns == turns && state.queue.is_empty()
    }
}

async fn is_pending(call: &mut Call<'_>) -> bool {
    std::future::poll_fn(|context| Poll::Ready(call.as_mut().poll(context).is_pending())).await
}

#[tokio::test(start_paused = true)]
async fn callers_that_wait_share_a_batch_and_get_their_own_answers() {
    let (bench, names) = (Bench::new(1), ["a", "b", "c", "d", "c", "ee", "f", "g", "h", "ii"]);
    let calls = bench.start(names).await;
    assert_eq!(bench.batches(), ["a"], "a free turn is used at once");
    bench.allow(99);
    assert_eq!(join_all(calls).await, names.map(|name| Some(Ok(name))));
    assert_eq!(bench.batches(), ["a", "b c d f", "c g h", "ee ii"]);
    assert!(bench.is_idle_with(1));
}

#[tokio::test(start_paused = true)]
async fn a_rejected_item_fails_alone() {
    let bench = Bench::new(1);
    let calls = bench.start(["a", "b", "c", "!", "d"]).await;
    bench.allow(99);
    let answers = [Ok("a"), Ok("b"), Ok("c"), Err(Error::Rejected("bad".into())), Ok("d")];
    assert_eq!(join_all(calls).await, answers.map(Some));
    assert_eq!(bench.batches(), ["a", "b c ! d", "b c", "! d", "!", "d"]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_outcome_is_unknown_is_not_run_again() {
    let bench = Bench::new(1);
    let calls = bench.start(["a", "b", "?"]).await;
    bench.allow(99);
    let down = Err(Error::Down("down".into()));
    assert_eq!(join_all(calls).await, [Ok("a"), down.clone(), down].map(Some));
    assert_eq!(bench.batches(), ["a", "b ?"]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_leader_fails_its_batch_and_passes_its_turn_on() {
    let bench = Bench::new(1);
    let [first, mut leader, follower] = bench.start(["a", "b", "c"]).await;
    bench.allow(1);
    first.await;
    assert!(is_pending(&mut leader).await);
    let [late] = bench.start(["d"]).await;
    drop(leader);
    bench.allow(1);
    assert_eq!((follower.await, late.await), (None, Some(Ok("d"))));
    assert_eq!(bench.batches(), ["a", "b c", "d"]);
    assert!(bench.is_idle_with(1));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_before_its_batch_costs_the_others_nothing() {
    let bench = Bench::new(1);
    let [first, offered_the_turn, queued, last] = bench.start(["a", "b", "c", "d"]).await;
    bench.allow(2);
    first.await;
    drop((queued, offered_the_turn));
    assert_eq!(last.await, Some(Ok("d")));
    assert_eq!(bench.batches(), ["a", "d"]);
    assert!(bench.is_idle_with(1));
}

#[tokio::test(start_paused = true)]
async fn patience_ends_in_the_queue_sooner_than_in_a_batch() {
    let bench = Bench::new(1);
    let [first, mut leader, mut follower, queued] = bench.start(["a", "b", "c", "dd"]).await;
    bench.allow(1);
    first.await;
    assert!(is_pending(&mut leader).await);
    assert_eq!(queued.await, Some(Err(too_many_waiting())));
    assert!(bench.is_idle_with(0) && is_pending(&mut follower).await);
    bench.allow(1);
    assert_eq!((leader.await, follower.await), (Some(Ok("b")), Some(Ok("c"))));
}
