//! Reads the value of one setting from text, and writes it back.

use jiff::civil::Date;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::calendar::PeriodLength;
use super::snowflake::{BitFields, PRESETS, RollbackPolicy};
use crate::engine::clock::{END_OF_TIME_MS, millis, parse_duration};
use crate::engine::ids::MAX_ID;
use crate::engine::token::{Alphabet, TokenMethod};

/// How a tag makes its IDs: by counting, from the time, or by a counter for each name that starts with
/// its own. It never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagKind {
    Segment,
    Snowflake,
    Family,
}

impl TagKind {
    /// The kind as the `kind` setting spells it.
    pub fn name(self) -> &'static str {
        name_of(&KINDS, self)
    }
}

/// A value, or a sentence that says what was expected instead.
pub type Parsed<T> = Result<T, String>;

const KINDS: [(&str, TagKind); 3] =
    [("segment", TagKind::Segment), ("snowflake", TagKind::Snowflake), ("family", TagKind::Family)];
/// The values of `order`, each with whether it means strict.
pub const ORDERS: [(&str, bool); 2] = [("loose", false), ("strict", true)];
pub const PERIODS: [(&str, PeriodLength); 3] =
    [("day", PeriodLength::Day), ("month", PeriodLength::Month), ("year", PeriodLength::Year)];
/// The values of `reply`, each with whether it means a string.
pub const REPLIES: [(&str, bool); 2] = [("integer", false), ("string", true)];
/// The values of `on_rollback`.
pub const POLICIES: [(&str, RollbackPolicy); 3] = [
    ("continue", RollbackPolicy::Continue),
    ("wait", RollbackPolicy::Wait),
    ("spare_worker", RollbackPolicy::SpareWorker),
];
pub const METHODS: [(&str, TokenMethod); 5] = [
    ("plain", TokenMethod::Plain),
    ("xor", TokenMethod::Xor),
    ("aes", TokenMethod::Aes),
    ("ff1", TokenMethod::Ff1),
    ("hash", TokenMethod::Hash),
];
pub const ALPHABETS: [(&str, Alphabet); 3] =
    [("base62", Alphabet::Base62), ("base32", Alphabet::Base32), ("decimal", Alphabet::Decimal)];

fn choice<T: Copy>(choices: &[(&str, T)], text: &str) -> Parsed<T> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("expected one of {}", names.join(", "))
    })
}

/// How one of the `choices` is spelt.
pub fn name_of<T: PartialEq>(choices: &[(&'static str, T)], value: T) -> &'static str {
    choices.iter().find(|choice| choice.1 == value).expect("every value has a name").0
}

pub fn parse_kind(text: &str) -> Parsed<TagKind> {
    choice(&KINDS, text)
}

/// Reads `integer` or `string`, and returns whether it was `string`.
pub fn parse_reply(text: &str) -> Parsed<bool> {
    choice(&REPLIES, text)
}

/// Reads `loose` or `strict`, and returns whether it was `strict`.
pub fn parse_order(text: &str) -> Parsed<bool> {
    choice(&ORDERS, text)
}

pub fn parse_period(text: &str) -> Parsed<PeriodLength> {
    choice(&PERIODS, text)
}

/// Reads the IANA name of a time zone. The system's database comes first, since it gets new rules sooner than this
/// program. It may lack old names such as `Asia/Calcutta`, which some systems ship apart.
pub fn parse_zone(text: &str) -> Parsed<TimeZone> {
    // These two are not the same zone on every machine.
    let is_local = ["localtime", "posixrules"].iter().any(|name| name.eq_ignore_ascii_case(text));
    let zone = TimeZone::get(text).or_else(|_| TimeZoneDatabase::bundled().get(text));
    match zone {
        Ok(zone) if !is_local && !zone.is_unknown() => Ok(zone),
        _ => Err(format!("{text:?} is no known zone; expected a name such as Europe/Berlin")),
    }
}

/// Reads the width of a sequence.
pub fn parse_digits(text: &str) -> Parsed<u32> {
    match text.parse() {
        Ok(digits @ 1..=19) => Ok(digits),
        _ => Err("expected a whole number from 1 to 19".into()),
    }
}

pub fn parse_boolean(text: &str) -> Parsed<bool> {
    choice(&[("true", true), ("false", false)], text)
}

pub fn parse_policy(text: &str) -> Parsed<RollbackPolicy> {
    choice(&POLICIES, text)
}

pub fn parse_method(text: &str) -> Parsed<Option<TokenMethod>> {
    if text.eq_ignore_ascii_case("none") { Ok(None) } else { choice(&METHODS, text).map(Some) }
}

pub fn parse_alphabet(text: &str) -> Parsed<Alphabet> {
    choice(&ALPHABETS, text)
}

pub fn parse_text(text: &str) -> Parsed<String> {
    Ok(text.into())
}

pub fn parse_id(text: &str) -> Parsed<u64> {
    match text.parse() {
        Ok(id @ 0..=MAX_ID) => Ok(id),
        _ => Err(format!("expected a whole number from 0 to {MAX_ID}")),
    }
}

pub fn parse_step(text: &str) -> Parsed<u64> {
    match text.parse() {
        Ok(step @ 1..=MAX_ID) => Ok(step),
        _ => Err(format!("expected a whole number from 1 to {MAX_ID}")),
    }
}

pub fn parse_ms(text: &str) -> Parsed<u64> {
    parse_duration(text).map(millis)
}

pub fn parse_positive_ms(text: &str) -> Parsed<u64> {
    match parse_ms(text)? {
        0 => Err("expected at least 1ms".into()),
        ms => Ok(ms),
    }
}

/// The value of `layout`.
pub struct ChosenLayout {
    pub fields: BitFields,
    pub default_tick_ms: u64,
    pub default_epoch_ms: Option<u64>,
}

/// Reads a preset's name or a list of fields.
pub fn parse_layout(text: &str) -> Parsed<ChosenLayout> {
    let preset = PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(text));
    let defaults = preset.unwrap_or(&PRESETS[0]);
    Ok(ChosenLayout {
        fields: BitFields::parse(preset.map_or(text, |preset| preset.fields))?,
        default_tick_ms: defaults.tick_ms,
        default_epoch_ms: defaults.epoch_ms,
    })
}

/// Reads a moment as RFC 3339, as a date in UTC, or as Unix milliseconds.
pub fn parse_epoch(text: &str) -> Parsed<u64> {
    let unix_ms = match text.parse::<u64>() {
        // As milliseconds these are all early in 1970, and an epoch can't be corrected later.
        Ok(1..10_000_000_000) => {
            return Err(
                "this looks like a year, a date or seconds; write 2024-01-31, or milliseconds"
                    .into(),
            );
        }
        Ok(unix_ms) => Some(unix_ms),
        Err(_) => {
            let midnight = || {
                let date = Date::strptime("%Y-%m-%d", text).ok()?;
                Some(date.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp())
            };
            let moment = text.parse::<jiff::Timestamp>().ok().or_else(midnight);
            moment.and_then(|moment| moment.as_millisecond().try_into().ok())
        }
    };
    let expected =
        "expected RFC 3339 with its offset, a date in UTC or Unix milliseconds, from 1970 on";
    unix_ms.filter(|ms| *ms < END_OF_TIME_MS).ok_or(expected.into())
}
