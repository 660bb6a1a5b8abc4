//! What the unit tests of several modules share.

use proptest::test_runner::{Config, RngSeed};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(6390), failure_persistence: None, ..Config::default() }
}
