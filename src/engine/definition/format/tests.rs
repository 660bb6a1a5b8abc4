//! Formats that are accepted and refused, and that no text stands for two IDs.

use std::collections::HashMap;

use PeriodLength::{Day, Month, Year};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::*;

fn of_member(text: &str, digits: u32, period: Option<PeriodLength>, name: &str) -> Arc<TextFormat> {
    Arc::new(TextFormat::new(text, digits, period, true).unwrap()).for_member(Some(name)).unwrap()
}

#[test]
fn each_part_is_written_and_read() {
    for (format, period, member, id, text) in [
        ("INV{yy}-{seq}", Some(Year), "a", 20260001, "INV26-0001"),
        ("INV{yy}-{seq}", Some(Year), "a", 20000001, "INV00-0001"),
        ("INV{yy}-{seq}", Some(Year), "a", 21260001, "INV(2126)-0001"),
        ("INV/{yyyy}/{mm}/{seq}", Some(Month), "a", 2026020001, "INV/2026/02/0001"),
        ("SH{member}-{yy}{mm}{dd}-{seq}", Some(Day), "042", 202612310007, "SH042-261231-0007"),
        ("{member}{date}{seq}", Some(Day), "{seq}{date}", 202612310007, "{seq}{date}202612310007"),
        ("{yy}/{seq}/{date}", Some(Month), "a", 2026120007, "26/0007/202612"),
        ("单{seq}0-{member}", None, "7", 123456, "单1234560-7"),
        ("{seq}", None, "a", MAX_ID, "9223372036854775806"),
    ] {
        let format = of_member(format, 4, period, member);
        assert_eq!((format.write(id), format.read(text.as_bytes())), (text.into(), Ok(id)));
    }
}

#[test]
fn a_format_that_could_repeat_a_text_is_refused() {
    for (text, period, cause) in [
        ("", None, "{seq} once"),
        ("{seq}{seq}", None, "{seq} only once"),
        ("{{seq}}", None, "no braces but"),
        ("{seq}}", None, "no braces but"),
        ("{seq}\n", None, "no control characters"),
        ("{dd}{seq}", None, "{dd} needs a period"),
        ("{seq}", Some(Year), "needs {date}"),
        ("{mm}{dd}{seq}", Some(Day), "a year"),
        ("{yy}{dd}{seq}", Some(Day), "and {mm} and {dd}"),
        ("{yyyy}{seq}", Some(Month), "and {mm}, or"),
        ("{date}{dd}{seq}", Some(Month), "{dd} is finer"),
        ("{yy}{mm}{seq}", Some(Year), "{mm} is finer"),
        ("{member}{seq}", None, "a non-digit"),
        ("A{seq}00{member}B", None, "a non-digit"),
    ] {
        let refusal = TextFormat::new(text, 4, period, true).unwrap_err();
        assert!(refusal.contains(cause), "{text}: {refusal}");
    }
}

#[test]
fn other_text_is_refused_with_its_cause() {
    for (format, period, text, cause) in [
        ("T{seq}", None, "", r#"expected "T" at byte 1"#),
        ("T{seq}", None, "T+001", "expected a 4-digit {seq} at byte 2"),
        ("T{seq}", None, "T0001 ", "expected the end at byte 6"),
        ("T{seq}", None, "T00001", r#"the ID 1 is written as "T0001""#),
        ("T{seq}", None, "T9223372036854775807", "its number is too large for an ID"),
        ("{yy}{seq}", Some(Year), "(2026)0001", r#"the ID 20260001 is written as "260001""#),
        (
            "{yy}{date}{seq}",
            Some(Year),
            "2520260001",
            r#"the ID 20260001 is written as "2620260001""#,
        ),
    ] {
        assert_eq!(of_member(format, 4, period, "a").read(text.as_bytes()), Err(cause.into()));
    }
}

/// A family's formats that are accepted. Their text is mostly digits or nothing, so that parts run into
/// each other.
fn formats() -> impl Strategy<Value = Arc<TextFormat>> {
    let periods = select(vec![
        (None, vec![]),
        (None, vec![]),
        (Some(Year), vec!["{yy}", "{yyyy}", "{date}"]),
        (Some(Month), vec!["{yy}", "{yyyy}", "{date}", "{mm}"]),
        (Some(Day), vec!["{yy}", "{yyyy}", "{date}", "{mm}", "{dd}"]),
    ]);
    let fields = periods.prop_flat_map(|(period, dates)| {
        let dates = subsequence(dates.clone(), 0..=dates.len());
        let fields = dates.prop_map(|dates| [dates, vec!["{member}", "{seq}"]].concat());
        (Just(period), fields.prop_shuffle())
    });
    let literals = vec(select(vec!["", "", "", "1", "0", "-", "1-", "-1", "(", "é"]), 8);
    (fields, literals, 1..=3u32).prop_filter_map(
        "refused",
        |((period, fields), literals, digits)| {
            let parts =
                fields.iter().zip(&literals[1..]).flat_map(|(field, literal)| [*field, *literal]);
            let text = format!("{}{}", literals[0], parts.collect::<String>());
            TextFormat::new(&text, digits, period, true).ok().map(Arc::new)
        },
    )
}

/// The ID with those of these numbers that the format's period has.
fn id_in(format: &TextFormat, year: u64, month: u64, day: u64, sequence: u64) -> u64 {
    if format.period.is_none() {
        return sequence;
    }
    let sequence = sequence % 10u64.pow(format.digits);
    format.id_of(Numbers { year, month, day, sequence }).unwrap()
}

proptest! {
    #[test]
    fn a_text_is_read_as_its_id(
        format in formats(),
        member in "([01()é-]|\\{seq\\}|\\{yy\\}){1,4}",
        year in prop_oneof![1998..2102u64, 1969..9000u64],
        (month, day) in (1..=12u64, 1..=31u64),
        sequence in prop_oneof![0..2000u64, 0..=MAX_ID],
    ) {
        let id = id_in(&format, year, month, day, sequence);
        let format = format.for_member(Some(&member)).unwrap();
        let text = format.write(id);
        prop_assert!(text.contains(&member));
        prop_assert_eq!(format.read(text.as_bytes()), Ok(id));
    }

    #[test]
    fn a_changed_text_is_refused_or_is_that_of_another_id(
        format in formats(),
        place in any::<prop::sample::Index>(),
        removed in 0..3usize,
        added in vec(select(b"0019()-+ \xff".to_vec()), 0..25),
    ) {
        let format = format.for_member(Some("1")).unwrap();
        let mut text = format.write(id_in(&format, 2026, 12, 31, 7)).into_bytes();
        let start = place.index(text.len() + 1);
        text.splice(start..text.len().min(start + removed), added);
        match format.read(&text) {
            Ok(id) => prop_assert_eq!(format.write(id).into_bytes(), text),
            Err(cause) => prop_assert!(!cause.contains(char::is_control)),
        }
    }

    /// The names are the pieces that could move between a name and the part beside it.
    #[test]
    fn no_two_pairs_of_a_member_and_an_id_have_one_text(format in formats()) {
        let mut owners = HashMap::new();
        for member in ["1", "11", "10", "01", "111", "121", "1-", "-1", "1-1", "1(", "1(21", "1)", ")1"] {
            let of_member = format.for_member(Some(member)).unwrap();
            for year in [2011, 2021, 2111, 2121] {
                for (month, day) in [(1, 1), (1, 11), (11, 1)] {
                    for sequence in [0, 1, 10, 11, 101, 111, 1001, 1011, 1111] {
                        let id = id_in(&format, year, month, day, sequence);
                        let owner = *owners.entry(of_member.write(id)).or_insert((member, id));
                        prop_assert_eq!(owner, (member, id));
                    }
                }
            }
        }
    }
}
