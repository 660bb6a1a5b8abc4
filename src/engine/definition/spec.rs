//! A tag's settings as a person gave them, in the config file or in a command.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::settings::{self, TagKind};
use super::snowflake::Workers;
use crate::engine::error::Error;

const MAX_NAME_CHARS: usize = 128;
/// With the limit on names, this keeps a definition small enough for every store.
const MAX_VALUE_CHARS: usize = 256;

pub struct Setting {
    pub name: &'static str,
    /// The kind of tag that it applies to, if not both.
    pub kind: Option<TagKind>,
    /// It can't change once it is set.
    pub fixed: bool,
    check: fn(&str) -> Result<(), String>,
}

macro_rules! setting {
    ($name:literal, $kind:expr, $fixed:expr, $parse:path) => {
        Setting { name: $name, kind: $kind, fixed: $fixed, check: |text| $parse(text).map(drop) }
    };
}

const SEGMENT: Option<TagKind> = Some(TagKind::Segment);
const SNOWFLAKE: Option<TagKind> = Some(TagKind::Snowflake);
const FIXED: bool = true;

pub const SETTINGS: [Setting; 20] = [
    setting!("kind", None, FIXED, settings::kind),
    setting!("reply", None, !FIXED, settings::reply),
    setting!("wide_incr", None, !FIXED, settings::boolean),
    setting!("start", None, !FIXED, settings::id),
    setting!("reserve_for", None, !FIXED, settings::some_ms),
    setting!("description", None, !FIXED, settings::text),
    setting!("failover_skip", None, !FIXED, settings::id),
    setting!("max", SEGMENT, !FIXED, settings::id),
    setting!("step", SEGMENT, !FIXED, settings::step),
    setting!("max_step", SEGMENT, !FIXED, settings::step),
    setting!("layout", SNOWFLAKE, FIXED, settings::layout),
    setting!("epoch", SNOWFLAKE, FIXED, settings::epoch),
    setting!("tick", SNOWFLAKE, FIXED, settings::some_ms),
    setting!("workers", SNOWFLAKE, !FIXED, Workers::parse),
    setting!("on_rollback", SNOWFLAKE, !FIXED, settings::policy),
    setting!("max_wait", SNOWFLAKE, !FIXED, settings::any_ms),
    setting!("max_borrow", SNOWFLAKE, !FIXED, settings::any_ms),
    setting!("token", None, FIXED, settings::method),
    setting!("token_key", None, FIXED, settings::text),
    setting!("token_alphabet", None, FIXED, settings::alphabet),
];

/// The settings that a node must not ignore. A tag that has one needs format 2, and says so in its
/// definition.
pub const FEATURES: [&str; 1] = ["failover_skip"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct GivenSettings(BTreeMap<String, String>);

impl GivenSettings {
    /// Checks the value by itself. Whether the settings suit one another is seen on resolving them.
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
        match self.0.insert(name.into(), value.into()) {
            Some(_) => Err(format!("{name} is given twice")),
            None => Ok(()),
        }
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

    pub fn needs(&self) -> impl Iterator<Item = &'static str> {
        FEATURES.into_iter().filter(|feature| self.has(feature))
    }

    pub fn set_default(&mut self, name: &str, value: impl ToString) {
        self.0.entry(name.into()).or_insert_with(|| value.to_string());
    }

    pub fn with(&self, changes: &Self) -> Self {
        Self(self.0.clone().into_iter().chain(changes.0.clone()).collect())
    }

    pub fn without_max(&self) -> Self {
        self.only(|setting| setting.name != "max")
    }

    pub fn only(&self, keep: impl Fn(&Setting) -> bool) -> Self {
        let kept = SETTINGS.iter().filter(|setting| keep(setting));
        Self(
            kept.filter_map(|setting| Some((setting.name.into(), self.get(setting.name)?.into())))
                .collect(),
        )
    }
}

pub fn check_name(name: &[u8]) -> Result<&str, Error> {
    let valid = |name: &&str| {
        (1..=MAX_NAME_CHARS).contains(&name.chars().take(MAX_NAME_CHARS + 1).count())
            && !name.contains(char::is_control)
    };
    str::from_utf8(name).ok().filter(valid).ok_or(Error::BadName { most: MAX_NAME_CHARS })
}
