//! What a tag's given settings mean: each value parsed, with its default, and checked against the
//! others.

use std::time::Duration;

use super::given::{GivenSettings, SETTINGS};
use super::segment::SegmentSettings;
use super::snowflake::{Layout, RollbackPolicy, SnowflakeSettings, Workers};
use super::values::{
    ALPHABETS, METHODS, POLICIES, Parsed, REPLIES, TagKind, name_of, parse_alphabet, parse_boolean,
    parse_epoch, parse_id, parse_kind, parse_layout, parse_method, parse_ms, parse_policy,
    parse_positive_ms, parse_reply, parse_step, parse_text,
};
use crate::engine::clock::{format_duration, rfc3339};
use crate::engine::error::Error;
use crate::engine::ids::MAX_NARROW_ID;
use crate::engine::store::Marks;
use crate::engine::token::{Alphabet, TokenMethod};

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
}

/// The settings that only one kind of tag has.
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
    /// Parses the given settings and fills in the defaults. `floor` is the lowest ID that may still
    /// be issued. `shared` says whether the store is a shared one, where tags reserve for longer.
    pub fn resolve(spec: &GivenSettings, floor: u64, shared: bool) -> Result<Self, Error> {
        let kind = value(spec, "kind", parse_kind)?.unwrap_or(TagKind::Segment);
        let foreign =
            SETTINGS.iter().find(|s| spec.has(s.name) && s.kind.is_some_and(|of| of != kind));
        if let Some(setting) = foreign {
            let cause = format!("{} does not apply to a {} tag", setting.name, kind.name());
            return Err(Error::BadSetting(cause));
        }
        let reserve_for_ms =
            value(spec, "reserve_for", parse_positive_ms)?.unwrap_or(default_reserve_ms(shared));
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
            wide_incr: value(spec, "wide_incr", parse_boolean)?.unwrap_or(false),
            start: value(spec, "start", parse_id)?.unwrap_or(1),
            description: value(spec, "description", parse_text)?.unwrap_or_default(),
            failover_skip: value(spec, "failover_skip", parse_id)?,
            token: resolve_token(spec)?.map(Into::into),
        };
        settings.as_string = value(spec, "reply", parse_reply)?.unwrap_or(settings.is_wide());
        Ok(settings)
    }

    /// Whether the tag counts or tells the time.
    pub fn kind(&self) -> TagKind {
        if self.snowflake().is_some() { TagKind::Snowflake } else { TagKind::Segment }
    }

    /// The settings of a snowflake tag, or `None` for a segment tag.
    pub fn snowflake(&self) -> Option<&SnowflakeSettings> {
        match &self.of_kind {
            KindSettings::Snowflake(settings) => Some(settings),
            KindSettings::Segment(_) => None,
        }
    }

    /// The layout of a snowflake tag, or `None` for a segment tag.
    pub fn layout(&self) -> Option<Layout> {
        self.snowflake().map(|settings| settings.layout)
    }

    /// The floor that lies above every window that was reserved by `unix_ms`. It is 0 for a segment
    /// tag.
    pub fn floor_past_windows(&self, unix_ms: u64, marks: &Marks) -> u64 {
        self.floor_past_skips(unix_ms, marks, 1)
    }

    /// Like [`TagSettings::floor_past_windows`], for a tag that owes several `skips`. It may have
    /// taken all but the last before, and the store may have lost that too.
    pub fn floor_past_skips(&self, unix_ms: u64, marks: &Marks, skips: u32) -> u64 {
        self.snowflake()
            .map_or(0, |s| s.layout.first_id_from(s.windows_end_ms(unix_ms, marks, skips)))
    }

    /// The highest ID that the tag can issue.
    #[inline]
    pub fn max_id(&self) -> u64 {
        match &self.of_kind {
            KindSettings::Segment(settings) => settings.max,
            KindSettings::Snowflake(settings) => settings.layout.max_id(),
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
        list.extend(self.failover_skip.map(|skip| ("failover_skip", skip.to_string())));
        list.extend(of_kind);
        if let Some(token) = &self.token {
            list.push(("token", name_of(&METHODS, token.method).into()));
            list.push(("token_key", token.key.clone().unwrap_or_default()));
            list.push(("token_alphabet", name_of(&ALPHABETS, token.alphabet).into()));
        }
        list
    }
}

/// The default of `reserve_for`. A local disk is back in seconds or not at all, and a database can
/// take minutes to fail over.
pub fn default_reserve_ms(shared: bool) -> u64 {
    if shared { 600_000 } else { 10_000 }
}

fn resolve_segment(
    spec: &GivenSettings,
    floor: u64,
    reserve_for_ms: u64,
) -> Result<SegmentSettings, Error> {
    let (least, most) = (value(spec, "step", parse_step)?, value(spec, "max_step", parse_step)?);
    // A bound that is given moves the other's default out of its way.
    let step = least.unwrap_or(most.unwrap_or(u64::MAX).min(1000));
    let max_step = most.unwrap_or(step.max(100_000_000));
    if step > max_step {
        return Err(Error::BadSetting(format!("step, {step}, is above max_step, {max_step}")));
    }
    let max = value(spec, "max", parse_id)?.unwrap_or(MAX_NARROW_ID);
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
        parse_layout(spec.get("layout").unwrap_or("default")).map_err(Error::BadSetting)?;
    let epoch_ms = value(spec, "epoch", parse_epoch)?.or(epoch_ms);
    let no_epoch = "this layout needs an epoch: its original one ran out on 2024-11-20";
    let epoch_ms = epoch_ms.ok_or_else(|| Error::BadSetting(no_epoch.into()))?;
    let layout =
        Layout::new(fields, epoch_ms, value(spec, "tick", parse_positive_ms)?.unwrap_or(tick_ms));
    let all = Workers::all(&layout);
    let workers = value(spec, "workers", Workers::parse)?.unwrap_or(all.clone());
    if workers.highest() > all.highest() {
        return Err(Error::BadSetting(format!("workers: this layout has only {all}")));
    }
    Ok(SnowflakeSettings {
        layout,
        workers,
        floor: layout.position_above(floor),
        policy: value(spec, "on_rollback", parse_policy)?.unwrap_or(RollbackPolicy::Continue),
        reserve_for_ms,
        max_wait_ms: value(spec, "max_wait", parse_ms)?.unwrap_or(1000),
        max_borrow_ms: value(spec, "max_borrow", parse_ms)?.unwrap_or(1000),
    })
}

fn resolve_token(spec: &GivenSettings) -> Result<Option<TokenSettings>, Error> {
    let (key, alphabet) =
        (value(spec, "token_key", parse_text)?, value(spec, "token_alphabet", parse_alphabet)?);
    match value(spec, "token", parse_method)?.flatten() {
        None if key.is_none() && alphabet.is_none() => Ok(None),
        None => Err(Error::BadSetting("token_key and token_alphabet need a token method".into())),
        Some(TokenMethod::Plain) if key.is_some() => {
            Err(Error::BadSetting("a plain token takes no token_key".into()))
        }
        Some(method) if method != TokenMethod::Plain && key.is_none() => Err(Error::KeyNeeded),
        Some(method) => {
            Ok(Some(TokenSettings { method, key, alphabet: alphabet.unwrap_or(Alphabet::Base62) }))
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
