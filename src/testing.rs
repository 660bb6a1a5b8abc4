//! What the unit tests of several modules share.

use proptest::test_runner::{Config, RngSeed};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(6390), failure_persistence: None, ..Config::default() }
}

/// The parts of the integration tests' support that don't need the binary.
#[allow(dead_code)]
#[path = "../tests/support"]
pub mod support {
    pub mod certificates;
    pub mod client;
    pub mod databases;
    pub mod history;
    pub mod process;
}
