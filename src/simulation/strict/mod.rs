//! Strict tags, families and periods: under random faults, and case by case.

mod conditions;
mod families;
mod limit;
mod migrations;
mod periods;
mod seeded;
mod tags;

use super::*;

/// Two nodes on one shared store, which names its primary.
async fn pair() -> (Setup, Node, Node) {
    let setup = replicated(None);
    let (a, b) = (setup.try_start(1).await.unwrap(), setup.try_start(2).await.unwrap());
    (setup, a, b)
}

/// Promotes a replica that has only `data`.
fn fail_over(setup: &Setup, data: Data) {
    promote(setup, data, &format!("after {} writes", setup.writes()));
}

/// Restores `data` and runs `repair --skip`. The nodes must be gone.
async fn restore(setup: &Setup, data: Data, skip: u64) {
    setup.put_back(data);
    skip_ahead(setup.store(0), skip).await.unwrap();
}

impl Node {
    async fn get(&self, name: &str) -> Option<i64> {
        self.perform(name, Operation::Read).await.unwrap()
    }

    async fn ids(&self, name: &str, count: u64) -> Result<Vec<u64>, Refusal> {
        self.draw(name, DrawRequest::Exactly(count)).await
    }
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T, impl std::fmt::Display>, words: &str) {
    let text = format!("{:#}", result.unwrap_err());
    assert!(text.contains(words), "{text}");
}
