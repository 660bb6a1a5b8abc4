//! What a tag's given settings mean: each value parsed, with its default, and checked against the
//! others.

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::calendar::Calendar;
use super::format::TextFormat;
use super::given::{GivenSettings, SETTINGS};
use super::segment::SegmentSettings;
use super::snowflake::{Layout, RollbackPolicy, SnowflakeSettings, Workers};
use super::values::{
    ALPHABETS, METHODS, ORDERS, PERIODS, POLICIES, Parsed, REPLIES, TagKind, name_of,
    parse_alphabet, parse_boolean, parse_digits, parse_epoch, parse_id, parse_kind, parse_layout,
    parse_method, parse_ms, parse_order, parse_period, parse_policy, parse_positive_ms,
    parse_reply, parse_step, parse_text, parse_zone,
};
use crate::engine::clock::{format_duration, rfc3339};
use crate::engine::error::Error;
use crate::engine::ids::MAX_NARROW_ID;
use crate::engine::store::{Marks, Slot};
use crate::engine::token::{Alphabet, TokenMethod};

const DEFAULT_DIGITS: u32 = 6;

/// A tag's settings, ready for use.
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
    pub token: Option<Box<TokenSettings>>,
    /// Each draw is committed to the store before it is answered.
    pub is_strict: bool,
    /// The tag issues nothing itself. Its settings are those of each of its members.
    pub is_family: bool,
    pub ignore_expire: bool,
    /// `None` without a period.
    pub calendar: Option<Box<Calendar>>,
    pub format: Option<Arc<TextFormat>>,
}

/// The settings of a tag that counts, as a family's members do too, or of one that tells the time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KindSettings {
    Segment(SegmentSettings),
    Snowflake(Box<SnowflakeSettings>),
}

/// How a tag hides its IDs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenSettings {
    pub method: TokenMethod,
    pub key: Option<String>,
    pub alphabet: Alphabet,
}

impl TagSettings {
    /// Parses the given settings and fills in the defaults. Only a snowflake tag's depend on its
    /// `floor`. `shared` says whether the store is a shared one, where tags reserve for longer.
    pub fn resolve(given: &GivenSettings, floor: u64, shared: bool) -> Result<Self, Error> {
        let kind = value(given, "kind", parse_kind)?.unwrap_or(TagKind::Segment);
        let foreign = SETTINGS.iter().find(|s| given.has(s.name) && !s.kinds.contains(&kind));
        if let Some(setting) = foreign {
            let cause = format!("{} does not apply to a {} tag", setting.name, kind.name());
            return Err(Error::BadSetting(cause));
        }
        let reserve_for_ms =
            value(given, "reserve_for", parse_positive_ms)?.unwrap_or(default_reserve_ms(shared));
        let calendar = resolve_calendar(given)?;
        let is_family = kind == TagKind::Family;
        let mut settings = Self {
            of_kind: match kind {
                TagKind::Segment | TagKind::Family => {
                    let mut segment = resolve_segment(given, reserve_for_ms)?;
                    if let Some(calendar) = &calendar {
                        segment.max = calendar.max_id();
                    }
                    KindSettings::Segment(segment)
                }
                TagKind::Snowflake => {
                    KindSettings::Snowflake(resolve_snowflake(given, floor, reserve_for_ms)?.into())
                }
            },
            as_string: false,
            wide_incr: value(given, "wide_incr", parse_boolean)?.unwrap_or(false),
            start: value(given, "start", parse_id)?.unwrap_or(1),
            description: value(given, "description", parse_text)?.unwrap_or_default(),
            failover_skip: value(given, "failover_skip", parse_id)?,
            token: resolve_token(given)?.map(Into::into),
            is_strict: resolve_order(given, is_family || calendar.is_some())?,
            is_family,
            ignore_expire: value(given, "ignore_expire", parse_boolean)?.unwrap_or(false),
            format: resolve_format(given, is_family)?.map(Into::into),
            calendar: calendar.map(Into::into),
        };
        settings.as_string = value(given, "reply", parse_reply)?.unwrap_or(settings.is_wide());
        Ok(settings)
    }

    pub fn kind(&self) -> TagKind {
        match self.snowflake() {
            Some(_) => TagKind::Snowflake,
            None if self.is_family => TagKind::Family,
            None => TagKind::Segment,
        }
    }

    /// Whether only the tag's own `failover_skip` moves it. The store's is meant for primary keys,
    /// and would wreck a sequence that people read, or use up a whole day.
    pub fn skips_only_by_its_own(&self) -> bool {
        self.is_family || self.calendar.is_some()
    }

    /// Whether another key can replace the tag's. The other methods have no check value, so a token
    /// would stand for one ID under each key. A family's members have no common boundary.
    pub fn can_rotate(&self) -> bool {
        let method = self.token.as_ref().map(|token| token.method);
        !self.is_family && matches!(method, Some(TokenMethod::Aes | TokenMethod::Hash))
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

    /// The floor that lies above every window that was reserved by `unix_ms`. It is 0 for a segment
    /// tag.
    pub fn floor_past_windows(&self, unix_ms: u64, marks: &Marks) -> u64 {
        let Some(snowflake) = self.snowflake() else { return 0 };
        snowflake.layout.first_id_from(snowflake.windows_end_ms(unix_ms, marks))
    }

    /// The first ID above all of these marks.
    pub fn past_marks(&self, marks: &Marks) -> u64 {
        let end = |(slot, mark): (&Slot, &u64)| match (slot, self.layout()) {
            (Slot::Segment, None) => *mark,
            (Slot::Worker(_), Some(layout)) => layout.first_id_from(*mark),
            _ => 0,
        };
        marks.iter().map(end).max().unwrap_or(0)
    }

    /// The highest ID that the tag can issue.
    #[inline]
    pub fn max_id(&self) -> u64 {
        match &self.of_kind {
            KindSettings::Segment(settings) => settings.max,
            KindSettings::Snowflake(settings) => settings.layout.max_id(),
        }
    }

    /// Refuses to move the tag to an `id` that is past its end, or that lacks its date. 0 and 1 stand
    /// for the start of any tag.
    pub fn check_position(&self, id: u64, now_ms: u64) -> Result<(), Error> {
        if id > self.max_id() {
            return Err(Error::PastLastId { id, max: self.max_id() });
        }
        if let Some(calendar) = &self.calendar
            && id > 1
            && !calendar.has_date(id)
        {
            return Err(Error::NoDate { id, example: calendar.at(now_ms).first });
        }
        Ok(())
    }

    /// Refuses an ID whose period begins more than a day from now, which is more likely a typing error.
    pub fn check_not_ahead(&self, id: u64, now_ms: u64) -> Result<(), Error> {
        let is_ahead = |calendar: &Calendar| id >= calendar.at(now_ms + 24 * 3_600_000).limit;
        if self.calendar.as_deref().is_some_and(is_ahead) {
            Err(Error::DateAhead { id })
        } else {
            Ok(())
        }
    }

    /// Whether the tag's IDs can be too large for a JavaScript number.
    #[inline]
    pub fn is_wide(&self) -> bool {
        self.max_id() > MAX_NARROW_ID
    }

    /// Whether the IDs may go to a client that can take them only as integers.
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
                    ("order", name_of(&ORDERS, self.is_strict).into()),
                    ("ignore_expire", self.ignore_expire.to_string()),
                ],
            ),
            KindSettings::Snowflake(s) => (
                time(s.reserve_for_ms),
                vec![
                    ("layout", s.layout.fields.to_string()),
                    ("epoch", rfc3339(s.layout.epoch_ms)),
                    ("tick", time(s.layout.tick_ms)),
                    ("workers", s.workers.to_string()),
                    ("on_rollback", name_of(&POLICIES, s.policy).into()),
                    ("max_wait", time(s.max_wait_ms)),
                    ("max_borrow", time(s.max_borrow_ms)),
                ],
            ),
        };
        let mut list = vec![
            ("kind", self.kind().name().into()),
            ("reply", name_of(&REPLIES, self.as_string).into()),
            ("wide_incr", self.wide_incr.to_string()),
            ("start", self.start.to_string()),
            ("reserve_for", reserve_for),
            ("description", self.description.clone()),
        ];
        if let Some(skip) = self.failover_skip {
            list.push(("failover_skip", skip.to_string()));
        }
        list.extend(of_kind);
        if let Some(calendar) = &self.calendar {
            list.push(("period", name_of(&PERIODS, calendar.length).into()));
            list.push(("timezone", calendar.zone.iana_name().unwrap_or_default().into()));
            list.push(("digits", calendar.digits.to_string()));
        } else if let Some(format) = &self.format {
            list.push(("digits", format.digits.to_string()));
        }
        if let Some(format) = &self.format {
            list.push(("format", format.text.to_string()));
        }
        if let Some(token) = &self.token {
            list.push(("token", name_of(&METHODS, token.method).into()));
            list.push(("token_key", token.key.clone().unwrap_or_default()));
            list.push(("token_alphabet", name_of(&ALPHABETS, token.alphabet).into()));
        }
        let applies =
            |name| SETTINGS.iter().any(|s| s.name == name && s.kinds.contains(&self.kind()));
        list.retain(|(name, _)| applies(*name));
        list
    }
}

/// The default of `reserve_for`. A local disk is back in seconds or not at all, and a database can
/// take minutes to fail over.
pub fn default_reserve_ms(shared: bool) -> u64 {
    if shared { 600_000 } else { 10_000 }
}

fn resolve_segment(given: &GivenSettings, reserve_for_ms: u64) -> Result<SegmentSettings, Error> {
    let least = value(given, "step", parse_step)?;
    let most = value(given, "max_step", parse_step)?;
    // A bound that is given moves the other's default out of its way.
    let step = least.unwrap_or(most.unwrap_or(u64::MAX).min(1000));
    let max_step = most.unwrap_or(step.max(100_000_000));
    if step > max_step {
        return bad(format!("step, {step}, is above max_step, {max_step}"));
    }
    let max = value(given, "max", parse_id)?.unwrap_or(MAX_NARROW_ID);
    Ok(SegmentSettings { max, step, max_step, reserve_for: Duration::from_millis(reserve_for_ms) })
}

/// Whether the tag is strict. With `must_be`, it can be nothing else.
fn resolve_order(given: &GivenSettings, must_be: bool) -> Result<bool, Error> {
    match value(given, "order", parse_order)? {
        Some(false) if must_be => bad("order: a family, or a tag with a period, is always strict"),
        order => Ok(order.unwrap_or(must_be)),
    }
}

fn resolve_calendar(given: &GivenSettings) -> Result<Option<Calendar>, Error> {
    let zone = value(given, "timezone", parse_zone)?;
    let digits = value(given, "digits", parse_digits)?;
    match value(given, "period", parse_period)? {
        None if zone.is_some() => bad("timezone needs a period"),
        None if digits.is_some() && !given.has("format") => {
            bad("digits needs a period or a format")
        }
        None => Ok(None),
        Some(_) if given.has("max") => {
            bad("max does not apply with a period; digits sets its size")
        }
        Some(length) if digits > Some(length.most_digits()) => bad(format!(
            "digits: with this period, at most {} fit into a 64-bit ID behind the date",
            length.most_digits()
        )),
        Some(length) => {
            let zone = zone.unwrap_or(TimeZone::UTC);
            let digits = digits.unwrap_or(DEFAULT_DIGITS);
            Ok(Some(Calendar { length, zone, digits }))
        }
    }
}

fn resolve_format(given: &GivenSettings, is_family: bool) -> Result<Option<TextFormat>, Error> {
    let Some(text) = given.get("format") else { return Ok(None) };
    let digits = value(given, "digits", parse_digits)?.unwrap_or(DEFAULT_DIGITS);
    let period = value(given, "period", parse_period)?;
    match TextFormat::new(text, digits, period, is_family) {
        Ok(format) => Ok(Some(format)),
        Err(cause) => bad(format!("format: {cause}")),
    }
}

fn bad<T>(cause: impl Into<String>) -> Result<T, Error> {
    Err(Error::BadSetting(cause.into()))
}

fn resolve_snowflake(
    given: &GivenSettings,
    floor: u64,
    reserve_for_ms: u64,
) -> Result<SnowflakeSettings, Error> {
    let chosen =
        parse_layout(given.get("layout").unwrap_or("default")).map_err(Error::BadSetting)?;
    let Some(epoch_ms) = value(given, "epoch", parse_epoch)?.or(chosen.default_epoch_ms) else {
        return bad("this layout needs an epoch: its original one ran out on 2024-11-20");
    };
    let tick_ms = value(given, "tick", parse_positive_ms)?.unwrap_or(chosen.default_tick_ms);
    let layout = Layout::new(chosen.fields, epoch_ms, tick_ms);
    let all = Workers::all(&layout);
    let workers = value(given, "workers", Workers::parse)?.unwrap_or(all.clone());
    if workers.highest() > all.highest() {
        return bad(format!("workers: this layout has only {all}"));
    }
    Ok(SnowflakeSettings {
        layout,
        workers,
        floor: layout.position_above(floor),
        policy: value(given, "on_rollback", parse_policy)?.unwrap_or(RollbackPolicy::Continue),
        reserve_for_ms,
        max_wait_ms: value(given, "max_wait", parse_ms)?.unwrap_or(1000),
        max_borrow_ms: value(given, "max_borrow", parse_ms)?.unwrap_or(1000),
    })
}

fn resolve_token(given: &GivenSettings) -> Result<Option<TokenSettings>, Error> {
    let key = value(given, "token_key", parse_text)?;
    let alphabet = value(given, "token_alphabet", parse_alphabet)?;
    match value(given, "token", parse_method)?.flatten() {
        None if key.is_none() && alphabet.is_none() => Ok(None),
        None => bad("token_key and token_alphabet need a token method"),
        Some(TokenMethod::Plain) if key.is_some() => bad("a plain token takes no token_key"),
        Some(method) if method != TokenMethod::Plain && key.is_none() => Err(Error::KeyNeeded),
        Some(method) => {
            Ok(Some(TokenSettings { method, key, alphabet: alphabet.unwrap_or(Alphabet::Base62) }))
        }
    }
}

fn value<T>(
    given: &GivenSettings,
    name: &str,
    parse: fn(&str) -> Parsed<T>,
) -> Result<Option<T>, Error> {
    let Some(text) = given.get(name) else { return Ok(None) };
    match parse(text) {
        Ok(value) => Ok(Some(value)),
        Err(cause) => bad(format!("{name}: {cause}")),
    }
}
