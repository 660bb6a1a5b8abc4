//! The table of a tag's settings, and the settings as a person gave them: names and values, as
//! text.
//!
//! To add a setting:
//!
//! 1. Give it a row in [`SETTINGS`], with a parser from `values.rs`. The config file and the commands
//!    then accept it, and the stores keep it.
//! 2. Give it a field in `settings.rs`: read it in `resolve`, with its default, and show it in `list`.
//!    Its users find it in `tag.state().settings`.
//! 3. If a release that lacks it must not ignore it, add it to [`FEATURES`]. Such a release then
//!    refuses any tag that was given it, whatever the value.
//! 4. Give it a method in `api/options.rs`, and a row in docs/settings.md, in the same order. The tests
//!    `every_setting_has_a_method…` and `the_reference_gives_every_tag_setting…` fail until then.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::format::TextFormat;
use super::snowflake::Workers;
use super::values::{
    TagKind, parse_alphabet, parse_boolean, parse_digits, parse_epoch, parse_id, parse_kind,
    parse_layout, parse_method, parse_ms, parse_order, parse_period, parse_policy,
    parse_positive_ms, parse_reply, parse_step, parse_text, parse_zone,
};
use crate::engine::error::Error;

const MAX_NAME_CHARS: usize = 128;
/// With the limit on names, this keeps a definition small enough for every store.
const MAX_VALUE_CHARS: usize = 256;

pub struct Setting {
    pub name: &'static str,
    /// The kinds of tag that it applies to.
    pub kinds: &'static [TagKind],
    /// It can't change once it is set.
    pub fixed: bool,
    check: fn(&str) -> Result<(), String>,
}

macro_rules! setting {
    ($name:literal, $kind:expr, $fixed:expr, $parse:path) => {
        Setting { name: $name, kinds: $kind, fixed: $fixed, check: |text| $parse(text).map(drop) }
    };
}

const ALL: &[TagKind] = &[TagKind::Segment, TagKind::Snowflake, TagKind::Family];
const RESERVING: &[TagKind] = &[TagKind::Segment, TagKind::Snowflake];
const COUNTERS: &[TagKind] = &[TagKind::Segment, TagKind::Family];
const SEGMENT: &[TagKind] = &[TagKind::Segment];
const SNOWFLAKE: &[TagKind] = &[TagKind::Snowflake];
const FIXED: bool = true;

/// Every setting that a tag can have.
pub const SETTINGS: [Setting; 26] = [
    setting!("kind", ALL, FIXED, parse_kind),
    setting!("reply", ALL, !FIXED, parse_reply),
    setting!("wide_incr", ALL, !FIXED, parse_boolean),
    setting!("start", ALL, !FIXED, parse_id),
    setting!("reserve_for", RESERVING, !FIXED, parse_positive_ms),
    setting!("description", ALL, !FIXED, parse_text),
    setting!("failover_skip", ALL, !FIXED, parse_id),
    setting!("max", COUNTERS, !FIXED, parse_id),
    setting!("step", SEGMENT, !FIXED, parse_step),
    setting!("max_step", SEGMENT, !FIXED, parse_step),
    setting!("order", COUNTERS, !FIXED, parse_order),
    setting!("ignore_expire", COUNTERS, !FIXED, parse_boolean),
    setting!("period", COUNTERS, FIXED, parse_period),
    setting!("timezone", COUNTERS, FIXED, parse_zone),
    setting!("digits", COUNTERS, FIXED, parse_digits),
    setting!("format", COUNTERS, FIXED, TextFormat::check),
    setting!("layout", SNOWFLAKE, FIXED, parse_layout),
    setting!("epoch", SNOWFLAKE, FIXED, parse_epoch),
    setting!("tick", SNOWFLAKE, FIXED, parse_positive_ms),
    setting!("workers", SNOWFLAKE, !FIXED, Workers::parse),
    setting!("on_rollback", SNOWFLAKE, !FIXED, parse_policy),
    setting!("max_wait", SNOWFLAKE, !FIXED, parse_ms),
    setting!("max_borrow", SNOWFLAKE, !FIXED, parse_ms),
    setting!("token", ALL, FIXED, parse_method),
    setting!("token_key", ALL, FIXED, parse_text),
    setting!("token_alphabet", ALL, FIXED, parse_alphabet),
];

/// What a node must not ignore: a kind, a replaced key, and some settings. A tag that has one says
/// so in its definition.
pub const FEATURES: [&str; 7] =
    ["family", "rotation", "period", "order", "format", "ignore_expire", "failover_skip"];

/// The settings that were given for a tag, as text. A store keeps them in this form, so a setting
/// that was not given goes on following its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct GivenSettings(BTreeMap<String, String>);

impl GivenSettings {
    /// Adds a setting, after checking its value by itself. Whether the settings suit one another is
    /// seen when they are resolved.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let Some(setting) = SETTINGS.iter().find(|setting| setting.name.eq_ignore_ascii_case(name))
        else {
            let known = SETTINGS.map(|setting| setting.name).join(", ");
            return Err(format!(
                "unknown setting '{}'; there are {known}",
                String::from_utf8_lossy(&name.as_bytes()[..name.len().min(MAX_NAME_CHARS)])
            ));
        };
        let name = setting.name;
        if value.chars().count() > MAX_VALUE_CHARS {
            return Err(format!("{name}: a value has at most {MAX_VALUE_CHARS} characters"));
        }
        (setting.check)(value).map_err(|cause| format!("{name}: {cause}"))?;
        let earlier = self.0.insert(name.into(), value.into());
        if earlier.is_some() {
            return Err(format!("{name} is given twice"));
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The settings that were given, with their values, in the order of [`SETTINGS`].
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        SETTINGS.iter().filter_map(|setting| Some((setting.name, self.get(setting.name)?)))
    }

    /// Whether these are the settings of a family. It answers even if they can't be resolved.
    pub fn is_family(&self) -> bool {
        self.get("kind").is_some_and(|kind| parse_kind(kind) == Ok(TagKind::Family))
    }

    /// Refuses a family whose name was meant as a pattern.
    pub fn check_for_name(&self, name: &str) -> Result<(), Error> {
        let cause = "a family's name is the prefix of its members' names; leave out the *";
        if self.is_family() && name.ends_with('*') {
            Err(Error::BadSetting(cause.into()))
        } else {
            Ok(())
        }
    }

    /// Adds a setting unless it was given.
    pub fn set_default(&mut self, name: &str, value: impl ToString) {
        self.0.entry(name.into()).or_insert_with(|| value.to_string());
    }

    /// These settings, with `changes` in the place of those of the same names.
    pub fn with(&self, changes: &Self) -> Self {
        let mut settings = self.clone();
        settings.0.extend(changes.0.clone());
        settings
    }

    pub fn without_max(&self) -> Self {
        self.only(|setting| setting.name != "max")
    }

    /// Those of the settings that `keep` picks.
    pub fn only(&self, keep: impl Fn(&Setting) -> bool) -> Self {
        let mut kept = Self::default();
        for setting in SETTINGS.iter().filter(|setting| keep(setting)) {
            if let Some(value) = self.get(setting.name) {
                kept.0.insert(setting.name.into(), value.into());
            }
        }
        kept
    }
}

/// Returns the bytes as text, if they are a valid name for a tag.
pub fn check_name(name: &[u8]) -> Result<&str, Error> {
    match str::from_utf8(name) {
        Ok(name) if is_valid_name(name) => Ok(name),
        _ => Err(Error::BadName { most: MAX_NAME_CHARS }),
    }
}

fn is_valid_name(name: &str) -> bool {
    // Nearly every name is printable ASCII, which needs no decoding.
    if name.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return (1..=MAX_NAME_CHARS).contains(&name.len());
    }
    name.chars().nth(MAX_NAME_CHARS).is_none() && !name.contains(char::is_control)
}

/// Where a list of names goes on after `name`. No name has a control character, so this lies between
/// it and the next.
pub fn just_after(name: &str) -> String {
    format!("{name}\u{1}")
}
