//! Random operators from a seed, on top of random faults: migrations, restores, clones, failovers,
//! deleted rows, reloads, and nodes whose config files are old or wrong.

mod actions;
mod fleet;

use fleet::{Fleet, LOOSE_TAGS, STRICT_TAGS, TAG_COUNT, Tags};

use super::machine::{assert_replays, play_seeds};
use super::*;

const TURNS: usize = 500;

/// What may go wrong in one run, besides all that may in every run. nextid promises nothing for
/// these together: a failover that loses a claim, for one, lets a wrong file start the tag again.
#[derive(Clone, Copy, PartialEq)]
enum Hazard {
    WrongFiles,
    /// Failovers lose commits, and `failover_skip` must cover them.
    LossWithSkip,
    /// Failovers lose commits, and the nodes must put them back, or an admin give a skip.
    LossWithoutSkip,
}

/// Returns every ID, by tag.
fn run(seed: u64) -> Vec<Vec<u64>> {
    run_on(seed, &LOOSE_TAGS)
}

fn run_on(seed: u64, tags: &'static Tags) -> Vec<Vec<u64>> {
    let hazard = [Hazard::WrongFiles, Hazard::LossWithSkip, Hazard::LossWithoutSkip];
    let mut fleet = Fleet::new(seed, hazard[seed as usize % 3], tags);
    for turn in 0..TURNS {
        // New names keep coming, so that creation meets every state of affairs.
        fleet.open_names(2 + turn * TAG_COUNT / TURNS);
        let step_ms = fleet.random.u64(1..30);
        fleet.advance(step_ms);
        fleet.act();
    }
    fleet.recover();
    fleet.histories().map(|history| history.check(1..=MAX_ID, 15)).collect()
}

#[test]
fn no_operator_repeats_an_id() {
    play_seeds("no_operator", run);
}

#[test]
fn no_operator_of_strict_counters_repeats_an_id() {
    play_seeds("no_operator_of_strict", |seed| run_on(seed, &STRICT_TAGS));
}

#[test]
fn a_seed_replays() {
    assert_replays(3, run);
}

/// In the first, a node hears of a lost change only after it has taken the failover's skip. In the
/// others, a failover loses a snowflake tag's earlier skips. None may halt anything.
#[test]
fn rare_failovers_need_no_admin() {
    for seed in [2869, 4294, 2473] {
        assert_eq!(run(seed).len(), TAG_COUNT);
    }
}
