//! Requests that share rises must get the answers that they would get one at a time.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::engine::definition::{ChangeContext, Definition, GivenSettings, TokenKeys};

/// 2026-12-31, whose IDs with two digits lie above `TODAY`.
const NOW_MS: u64 = 1_798_718_400_000;
const TODAY: u64 = 2_026_123_100;

struct Served {
    answers: Vec<Result<CounterAnswer, Error>>,
    /// The member's mark as it is stored.
    stored: Option<u64>,
    batches: usize,
}

/// A family with about a hundred IDs from `base` on, which a skip has moved.
fn family(has_period: bool, skip: u64) -> (Definition, u64) {
    let mut given = GivenSettings::default();
    let (settings, base): (&[_], _) = match has_period {
        true => (&[("period", "day"), ("digits", "2"), ("timezone", "UTC")], TODAY),
        false => (&[("max", "99")], 0),
    };
    for (name, value) in settings.iter().chain(&[("kind", "family")]) {
        given.set(name, value).unwrap();
    }
    let at = ChangeContext { now_ms: NOW_MS, keys: &TokenKeys::default(), shared: false };
    let mut family = Definition::create(&given, None, 0, at).unwrap();
    if skip > 0 {
        family.skip_to(base + 1 + skip, &family.resolve(false).unwrap());
    }
    (family, base)
}

/// Serves the operations in batches of at most `most`.
fn serve(
    family: &Definition,
    mut stored: Option<u64>,
    operations: &[Operation],
    most: usize,
) -> Served {
    let settings = family.resolve(false).unwrap();
    let rules = family.counter_rules(&settings);
    let (mut answers, mut seen, mut batches) = (Vec::new(), 0, 0);
    while answers.len() < operations.len() {
        let rest = operations[answers.len()..].iter().take(most);
        let mut steps: Vec<_> =
            rest.map(|operation| CounterStep::new(*operation, Origin::default())).collect();
        let plan = Plan::new(&mut steps, rules, rules.period_at(NOW_MS), 0, seen);
        seen = match plan.settle(&steps, rules, stored, |_, _, answer| answers.push(answer)) {
            Settled::Again { mark } => mark,
            Settled::Done { .. } => 0,
        };
        stored = plan.rise.of(stored.unwrap_or(0)).or(stored);
        batches += 1;
        assert!(batches <= 3 * operations.len(), "it gets nowhere");
    }
    Served { answers, stored, batches }
}

fn operation((kind, value, count): (u8, u64, u64), base: u64) -> Operation {
    let value = base + value;
    match kind {
        0 => Operation::Read,
        1 => Operation::Set(value),
        2 => Operation::Import(value),
        3 => Operation::SetIfNew(value),
        4 => Operation::Start { first: value.max(1), last: value.max(1) },
        5 => Operation::Draw(DrawRequest::From { first: value, count }),
        6 => Operation::Draw(DrawRequest::Consecutive(count * 5)),
        _ => Operation::Draw(DrawRequest::UpTo(count)),
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(5000))]

    #[test]
    fn sharing_a_rise_changes_no_answer(
        has_period: bool,
        skip in prop_oneof![Just(0u64), 1..60u64],
        // With a period, the member was last used yesterday, today or tomorrow.
        mark in proptest::option::of((0..3usize, 2..=100u64)),
        operations in vec((0..9u8, 0..=99u64, 1..6u64), 1..12),
    ) {
        let (family, base) = family(has_period, skip);
        let days = if has_period { [TODAY - 100, TODAY, 2_027_010_100] } else { [0; 3] };
        let stored = mark.map(|(day, mark)| days[day] + mark);
        let operations: Vec<_> = operations.into_iter().map(|it| operation(it, base)).collect();
        let together = serve(&family, stored, &operations, usize::MAX);
        let singly = serve(&family, stored, &operations, 1);
        prop_assert_eq!(together.answers, singly.answers);
        let last = |stored| serve(&family, stored, &[Operation::Read], 1).answers;
        prop_assert_eq!(last(together.stored), last(singly.stored));
    }
}

#[test]
fn a_seed_before_each_draw_costs_one_commit_in_all() {
    let pair = [Operation::SetIfNew(0), Operation::Draw(DrawRequest::UpTo(1))];
    let Served { answers, stored, batches } =
        serve(&family(false, 0).0, None, &pair.repeat(40), usize::MAX);
    assert_eq!((stored, batches), (Some(41), 2));
    assert_eq!(answers.iter().filter(|it| it.as_ref().unwrap().last.is_none()).count(), 1);
}
