//! What a [`GivenSettings`] means: each value parsed, with its default, and checked against the others.

use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::segment::SegmentSettings;
use super::snowflake::{Fields, Layout, PRESETS, RollbackPolicy, SnowflakeSettings, Workers};
use super::spec::{GivenSettings, SETTINGS};
use crate::engine::clock::{END_OF_TIME_MS, format_duration, millis, parse_duration, rfc3339};
use crate::engine::error::Error;
use crate::engine::ids::{MAX_ID, MAX_NARROW_ID};
use crate::engine::store::Marks;
use crate::engine::token::{Alphabet, TokenMethod};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagKind {
    Segment,
    Snowflake,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TagSettings {
    pub of_kind: KindSettings,
    /// IDs are sent as bulk strings.
    pub as_string: bool,
    pub wide_incr: bool,
    pub start: u64,
    pub description: String,
    /// `None` leaves it to the store.
    pub failover_skip: Option<u64>,
    pub token: Option<Box<Token>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KindSettings {
    Segment(SegmentSettings),
    Snowflake(Box<SnowflakeSettings>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    pub method: TokenMethod,
    pub key: Option<String>,
    pub alphabet: Alphabet,
}

type Parsed<T> = Result<T, String>;

impl TagSettings {
    /// `floor` is the lowest ID that may still be issued, and `shared` tells the kind of store.
    pub fn resolve(spec: &GivenSettings, floor: u64, shared: bool) -> Result<Self, Error> {
        let kind = value(spec, "kind", kind)?.unwrap_or(TagKind::Segment);
        let foreign =
            SETTINGS.iter().find(|s| spec.has(s.name) && s.kind.is_some_and(|of| of != kind));
        if let Some(setting) = foreign {
            let cause = format!("{} does not apply to a {} tag", setting.name, kind.name());
            return Err(Error::BadSetting(cause));
        }
        let reserve_for_ms =
            value(spec, "reserve_for", some_ms)?.unwrap_or(default_reserve_ms(shared));
        let mut settings = Self {
            of_kind: match kind {
                TagKind::Segment => {
                    KindSettings::Segment(resolve_segment(spec, floor, reserve_for_ms)?)
                }
                TagKind::Snowflake => {
                    KindSettings::Snowflake(resolve_snowflake(spec, floor, reserve_for_ms)?.into())
                }
            },
            as_string: false,
            wide_incr: value(spec, "wide_incr", boolean)?.unwrap_or(false),
            start: value(spec, "start", id)?.unwrap_or(1),
            description: value(spec, "description", text)?.unwrap_or_default(),
            failover_skip: value(spec, "failover_skip", id)?,
            token: resolve_token(spec)?.map(Into::into),
        };
        settings.as_string = value(spec, "reply", reply)?.unwrap_or(settings.is_wide());
        Ok(settings)
    }

    pub fn kind(&self) -> TagKind {
        if self.snowflake().is_some() { TagKind::Snowflake } else { TagKind::Segment }
    }

    pub fn snowflake(&self) -> Option<&SnowflakeSettings> {
        match &self.of_kind {
            KindSettings::Snowflake(settings) => Some(settings),
            KindSettings::Segment(_) => None,
        }
    }

    pub fn layout(&self) -> Option<Layout> {
        self.snowflake().map(|settings| settings.layout)
    }

    /// The floor that clears every window that was reserved by `unix_ms`. 0 for a segment tag.
    pub fn floor_past_windows(&self, unix_ms: u64, marks: &Marks) -> u64 {
        self.floor_past_skips(unix_ms, marks, 1)
    }

    /// The same, if the tag may have taken all but the last of `skips` and lost that too.
    pub fn floor_past_skips(&self, unix_ms: u64, marks: &Marks, skips: u32) -> u64 {
        self.snowflake()
            .map_or(0, |s| s.layout.first_id_from(s.windows_end_ms(unix_ms, marks, skips)))
    }

    #[inline]
    pub fn max_id(&self) -> u64 {
        match &self.of_kind {
            KindSettings::Segment(settings) => settings.max,
            KindSettings::Snowflake(settings) => settings.layout.max_id(),
        }
    }

    #[inline]
    pub fn is_wide(&self) -> bool {
        self.max_id() > MAX_NARROW_ID
    }

    #[inline]
    pub fn allows_incr(&self) -> bool {
        self.wide_incr || !self.is_wide()
    }

    /// Every setting that applies, with its effective value, in the order of [`SETTINGS`].
    pub fn list(&self) -> Vec<(&'static str, String)> {
        let time = |ms| format_duration(Duration::from_millis(ms));
        let (reserve_for, of_kind) = match &self.of_kind {
            KindSettings::Segment(s) => (
                format_duration(s.reserve_for),
                vec![
                    ("max", s.max.to_string()),
                    ("step", s.step.to_string()),
                    ("max_step", s.max_step.to_string()),
                ],
            ),
            KindSettings::Snowflake(s) => (
                time(s.reserve_for_ms),
                vec![
                    ("layout", s.layout.fields.to_string()),
                    ("epoch", rfc3339(s.layout.epoch_ms)),
                    ("tick", time(s.layout.tick_ms)),
                    ("workers", s.workers.to_string()),
                    ("on_rollback", name(&POLICIES, s.policy).into()),
                    ("max_wait", time(s.max_wait_ms)),
                    ("max_borrow", time(s.max_borrow_ms)),
                ],
            ),
        };
        let mut list = vec![
            ("kind", self.kind().name().into()),
            ("reply", name(&REPLIES, self.as_string).into()),
            ("wide_incr", self.wide_incr.to_string()),
            ("start", self.start.to_string()),
            ("reserve_for", reserve_for),
            ("description", self.description.clone()),
        ];
        list.extend(self.failover_skip.map(|skip| ("failover_skip", skip.to_string())));
        list.extend(of_kind);
        if let Some(token) = &self.token {
            list.push(("token", name(&METHODS, token.method).into()));
            list.push(("token_key", token.key.clone().unwrap_or_default()));
            list.push(("token_alphabet", name(&ALPHABETS, token.alphabet).into()));
        }
        list
    }
}

impl TagKind {
    pub fn name(self) -> &'static str {
        name(&KINDS, self)
    }
}

/// A local disk is back in seconds or not at all, and a database can take minutes to fail over.
pub fn default_reserve_ms(shared: bool) -> u64 {
    if shared { 600_000 } else { 10_000 }
}

fn resolve_segment(
    spec: &GivenSettings,
    floor: u64,
    reserve_for_ms: u64,
) -> Result<SegmentSettings, Error> {
    let (least, most) = (value(spec, "step", step)?, value(spec, "max_step", step)?);
    // A bound that is given moves the other's default out of its way.
    let step = least.unwrap_or(most.unwrap_or(u64::MAX).min(1000));
    let max_step = most.unwrap_or(step.max(100_000_000));
    if step > max_step {
        return Err(Error::BadSetting(format!("step, {step}, is above max_step, {max_step}")));
    }
    let max = value(spec, "max", id)?.unwrap_or(MAX_NARROW_ID);
    Ok(SegmentSettings {
        floor,
        max,
        step,
        max_step,
        reserve_for: Duration::from_millis(reserve_for_ms),
    })
}

fn resolve_snowflake(
    spec: &GivenSettings,
    floor: u64,
    reserve_for_ms: u64,
) -> Result<SnowflakeSettings, Error> {
    let (fields, tick_ms, epoch_ms) =
        layout(spec.get("layout").unwrap_or("default")).map_err(Error::BadSetting)?;
    let epoch_ms = value(spec, "epoch", epoch)?.or(epoch_ms);
    let no_epoch = "this layout needs an epoch: its original one ran out on 2024-11-20";
    let epoch_ms = epoch_ms.ok_or_else(|| Error::BadSetting(no_epoch.into()))?;
    let layout = Layout::new(fields, epoch_ms, value(spec, "tick", some_ms)?.unwrap_or(tick_ms));
    let all = Workers::all(&layout);
    let workers = value(spec, "workers", Workers::parse)?.unwrap_or(all.clone());
    if workers.highest() > all.highest() {
        return Err(Error::BadSetting(format!("workers: this layout has only {all}")));
    }
    Ok(SnowflakeSettings {
        layout,
        workers,
        floor: layout.position_above(floor),
        policy: value(spec, "on_rollback", policy)?.unwrap_or(RollbackPolicy::Continue),
        reserve_for_ms,
        max_wait_ms: value(spec, "max_wait", any_ms)?.unwrap_or(1000),
        max_borrow_ms: value(spec, "max_borrow", any_ms)?.unwrap_or(1000),
    })
}

fn resolve_token(spec: &GivenSettings) -> Result<Option<Token>, Error> {
    let (key, alphabet) =
        (value(spec, "token_key", text)?, value(spec, "token_alphabet", alphabet)?);
    match value(spec, "token", method)?.flatten() {
        None if key.is_none() && alphabet.is_none() => Ok(None),
        None => Err(Error::BadSetting("token_key and token_alphabet need a token method".into())),
        Some(TokenMethod::Plain) if key.is_some() => {
            Err(Error::BadSetting("a plain token takes no token_key".into()))
        }
        Some(method) if method != TokenMethod::Plain && key.is_none() => Err(Error::KeyNeeded),
        Some(method) => {
            Ok(Some(Token { method, key, alphabet: alphabet.unwrap_or(Alphabet::Base62) }))
        }
    }
}

fn value<T>(
    spec: &GivenSettings,
    name: &str,
    parse: fn(&str) -> Parsed<T>,
) -> Result<Option<T>, Error> {
    spec.get(name)
        .map(parse)
        .transpose()
        .map_err(|cause| Error::BadSetting(format!("{name}: {cause}")))
}

const KINDS: [(&str, TagKind); 2] =
    [("segment", TagKind::Segment), ("snowflake", TagKind::Snowflake)];
const REPLIES: [(&str, bool); 2] = [("integer", false), ("string", true)];
const POLICIES: [(&str, RollbackPolicy); 3] = [
    ("continue", RollbackPolicy::Continue),
    ("wait", RollbackPolicy::Wait),
    ("spare_worker", RollbackPolicy::SpareWorker),
];
const METHODS: [(&str, TokenMethod); 5] = [
    ("plain", TokenMethod::Plain),
    ("xor", TokenMethod::Xor),
    ("aes", TokenMethod::Aes),
    ("ff1", TokenMethod::Ff1),
    ("hash", TokenMethod::Hash),
];
const ALPHABETS: [(&str, Alphabet); 3] =
    [("base62", Alphabet::Base62), ("base32", Alphabet::Base32), ("decimal", Alphabet::Decimal)];

fn choice<T: Copy>(choices: &[(&str, T)], text: &str) -> Parsed<T> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("expected one of {}", names.join(", "))
    })
}

fn name<T: PartialEq>(choices: &[(&'static str, T)], value: T) -> &'static str {
    choices.iter().find(|choice| choice.1 == value).expect("every value has a name").0
}

pub fn kind(text: &str) -> Parsed<TagKind> {
    choice(&KINDS, text)
}

pub fn reply(text: &str) -> Parsed<bool> {
    choice(&REPLIES, text)
}

pub fn boolean(text: &str) -> Parsed<bool> {
    choice(&[("true", true), ("false", false)], text)
}

pub fn policy(text: &str) -> Parsed<RollbackPolicy> {
    choice(&POLICIES, text)
}

pub fn method(text: &str) -> Parsed<Option<TokenMethod>> {
    if text.eq_ignore_ascii_case("none") { Ok(None) } else { choice(&METHODS, text).map(Some) }
}

pub fn alphabet(text: &str) -> Parsed<Alphabet> {
    choice(&ALPHABETS, text)
}

pub fn text(text: &str) -> Parsed<String> {
    Ok(text.into())
}

pub fn id(text: &str) -> Parsed<u64> {
    let id = text.parse().ok().filter(|id| *id <= MAX_ID);
    id.ok_or_else(|| format!("expected a whole number from 0 to {MAX_ID}"))
}

pub fn step(text: &str) -> Parsed<u64> {
    let step = id(text).ok().filter(|step| *step > 0);
    step.ok_or_else(|| format!("expected a whole number from 1 to {MAX_ID}"))
}

pub fn any_ms(text: &str) -> Parsed<u64> {
    parse_duration(text).map(millis)
}

pub fn some_ms(text: &str) -> Parsed<u64> {
    Some(any_ms(text)?).filter(|ms| *ms > 0).ok_or_else(|| "expected at least 1ms".into())
}

/// The fields, with the tick and the epoch that they have by default.
pub fn layout(text: &str) -> Parsed<(Fields, u64, Option<u64>)> {
    let preset = PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(text));
    let defaults = preset.unwrap_or(&PRESETS[0]);
    Ok((
        Fields::parse(preset.map_or(text, |preset| preset.fields))?,
        defaults.tick_ms,
        defaults.epoch_ms,
    ))
}

pub fn epoch(text: &str) -> Parsed<u64> {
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
