//! What holds for any tag and any list of losses.

use proptest::prelude::*;
use proptest::sample::select;

use super::super::machine::runtime;
use super::*;
use crate::testing::seeded;

const SETTINGS: [&str; 10] = [
    "step 1",
    "order strict",
    "step 1 start 5000 max 999999",
    "step 1 max 2147483647",
    "order strict max 99999 failover_skip 300",
    "kind family",
    "kind family failover_skip 300",
    "period day digits 4",
    "kind family period day digits 6 failover_skip 300",
    "kind snowflake reserve_for 1m",
];

/// What happens to the store.
#[derive(Clone, Copy, Debug)]
enum Incident {
    Failover {
        standing: u64,
    },
    /// `own` is a skip whose pattern matches the tag.
    Restore {
        own: Option<u64>,
        general: u64,
    },
}

/// Incidents, each with the time that passes before it.
fn incidents(most: usize) -> impl Strategy<Value = Vec<(Incident, i64)>> {
    let size = || prop_oneof![Just(0), 1..20_000u64, 1..2 * BILLION];
    let incident = prop_oneof![
        size().prop_map(|standing| Incident::Failover { standing }),
        (proptest::option::of(size()), size())
            .prop_map(|(own, general)| Incident::Restore { own, general }),
    ];
    proptest::collection::vec((incident, prop_oneof![1..5000i64, 1..2 * DAY_MS]), 1..=most)
}

impl Incident {
    /// Leaves the store with `data`, and with the record of this incident.
    async fn apply(self, setup: &Setup, data: Data) {
        match self {
            Self::Failover { standing } => {
                fail_over_with_skip(setup, data, &setup.clock.unix_ms().to_string(), standing)
                    .await;
                // This is for a tag that the standing skip leaves out.
                let node = setup.start().await;
                node.skip("*", standing).await.unwrap();
            }
            Self::Restore { own, general } => {
                setup.put_back(data);
                // This opens a loss even if the tag is still in doubt of an earlier one.
                skip_tags(setup.store(0), "other", 0).await.unwrap();
                if let Some(own) = own {
                    skip_tags(setup.store(0), "t*", own).await.unwrap();
                }
                skip_ahead(setup.store(0), general).await.unwrap();
            }
        }
    }
}

/// Has the stored tag take the losses that it can. Returns it, and whether it is in doubt.
async fn take_losses(setup: &Setup) -> (StoredTag, bool) {
    let store = enrolled(setup).await;
    let loaded = store.load("t").await.unwrap();
    let mut stored = StoredTag::of(&loaded.record).unwrap();
    let doubt = stored.catch_up(&loaded).unwrap();
    assert!(store.define(&loaded, &stored.encode(), 0).await.unwrap());
    (stored, doubt.is_some())
}

/// The tag at each moment at which it takes its losses: after the incidents that `takes` picks, and at the end.
fn tag_history(
    settings: &str,
    incidents: &[(Incident, i64)],
    takes: u32,
) -> Vec<(StoredTag, bool)> {
    runtime().block_on(async {
        let setup = replicated(None);
        let node = setup.start().await;
        node.create("t", settings).await.unwrap();
        node.id(name_for(settings)).await;
        drop(node);
        let mut states = vec![take_losses(&setup).await];
        for (index, (incident, pause_ms)) in incidents.iter().enumerate() {
            setup.clock.step(*pause_ms);
            incident.apply(&setup, setup.snapshot()).await;
            if takes >> index & 1 == 1 {
                states.push(take_losses(&setup).await);
            }
        }
        states.push(take_losses(&setup).await);
        states
    })
}

fn name_for(settings: &str) -> &'static str {
    if settings.contains("family") { "t1" } else { "t" }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn losses_taken_one_by_one_or_together_give_the_same_floor(
        settings in select(&SETTINGS), incidents in incidents(8), takes: u32,
    ) {
        let end = |takes| {
            let (stored, is_in_doubt) = tag_history(settings, &incidents, takes).pop().unwrap();
            (stored.definition.floor, stored.definition.shift, is_in_doubt)
        };
        let together = end(0);
        prop_assert_eq!(end(u32::MAX), together);
        prop_assert_eq!(end(takes), together);
    }

    #[test]
    fn no_floor_falls(settings in select(&SETTINGS), incidents in incidents(30), takes: u32) {
        for pair in tag_history(settings, &incidents, takes).windows(2) {
            let (old, new) = (&pair[0].0.definition, &pair[1].0.definition);
            prop_assert!(new.floor >= old.floor && new.shift >= old.shift);
        }
    }

    /// Before each incident the tag is made anew, and issues as many IDs as the skip covers. No copy has it.
    #[test]
    fn a_new_name_never_starts_below_what_a_forgotten_one_can_have_reached(
        settings in select(&SETTINGS), incidents in incidents(20),
    ) {
        runtime().block_on(async {
            let mut setup = replicated(None);
            setup.options.node.worker = Some(0);
            drop(setup.start().await);
            let mut reached = 0;
            for (incident, pause_ms) in incidents {
                setup.clock.step(pause_ms);
let copy = setup.snapshot();
let node = setup.start().await;
                let covered = match incident {
                    Incident::Failover { .. } if settings.contains("failover_skip") => 300,
                    Incident::Failover { standing } => standing,
                    Incident::Restore { own, general } => own.unwrap_or(general),
                };
                let created = node.registry.create("t", &parse_settings(settings), Asker::Program).await;
                let request = DrawRequest::Exactly(covered.clamp(1, 3000));
                if created.is_ok() && let Ok(ids) = node.draw(name_for(settings), request).await {
                    assert!(ids[0] > reached, "{} after {reached}", ids[0]);
                    if covered > 0 {
                        reached = ids[ids.len() - 1];
                    }
                }
                drop(node);
                incident.apply(&setup, copy).await;
            }
        });
    }
}
