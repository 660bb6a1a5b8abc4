//! Reads the options after a URL's `?`, by the rules in `known`.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::form::{BACKSLASHES, Form, Scheme};
use super::known::{self, OptionKey, Rule};
use crate::engine::store::typos;

/// The error for options that stand within another part of the URL.
pub const MISPLACED: &str = "a URL's options follow one ?, with & between them; write any = that \
    is part of a name or a value as %3D";

/// An unknown name counts as a mistyped one if this few edits make it a known one.
const MOST_EDITS: usize = 2;
/// Longer text is no option's name, and so is never shown.
const LONGEST_NAME: usize = 48;

/// The values of the options that nextid honours.
#[derive(Default)]
pub struct Options(BTreeMap<OptionKey, String>);

impl Options {
    /// Reads a query. Fails at the first option that is unknown or can't be honoured.
    pub fn parse(form: Form, query: &str) -> Result<Self, String> {
        let mut options = Self::default();
        let mut follows_password = false;
        // XML writes each `&` so.
        for pair in query.replace("&amp;", "&").split('&').filter(|pair| !pair.is_empty()) {
            let (written, value) = pair.split_once('=').unwrap_or((pair, ""));
            let Some((name, rule)) = known::find(form.scheme, &decode(written)?) else {
                return Err(unknown(form, pair, follows_password));
            };
            if typos::holds_options(value) && !rule.takes_any_text() {
                return Err(format!("{name} has run on into another option: {MISPLACED}"));
            }
            match rule {
                Rule::Honour(key) => {
                    follows_password |= key == OptionKey::Password;
                    let value = decode_value(form, key, value)?;
                    // libpq takes the last mode. Each of MySQL's clients reads only its own spelling.
                    if key == OptionKey::SslMode && form.scheme == Scheme::Mysql {
                        options.check_not_other(key, name, &value)?;
                    }
                    options.set(key, name, value)?;
                }
                Rule::Ignore | Rule::IgnoreList => {}
                Rule::Only(values, _) if is_among(&decode(value)?, values) => {}
                Rule::Only(values, why) => {
                    return Err(format!("{name} can only be {}: {why}", values.join(" or ")));
                }
                Rule::Refuse(why) => return Err(format!("nextid can't honour {name}: {why}")),
            }
        }
        Ok(options)
    }

    /// Records a value, which errors call `name`. What chooses the store must be neither empty nor
    /// ambiguous. Of any other option, the last value counts.
    pub fn set(&mut self, key: OptionKey, name: &str, value: String) -> Result<(), String> {
        if key.chooses_store() && value.is_empty() {
            return Err(format!("{name} is empty"));
        }
        if key.chooses_store() || matches!(key, OptionKey::User | OptionKey::Password) {
            self.check_not_other(key, name, &value)?;
        }
        self.0.insert(key, value);
        Ok(())
    }

    fn check_not_other(&self, key: OptionKey, name: &str, value: &str) -> Result<(), String> {
        if self.get(key).is_some_and(|old| old != value) {
            return Err(format!("the URL gives {name} twice, with different values"));
        }
        Ok(())
    }

    pub fn get(&self, key: OptionKey) -> Option<&str> {
        self.0.get(&key).map(String::as_str)
    }

    /// The value of an option that is true or false. One without a value is true.
    pub fn flag(&self, key: OptionKey, name: &str) -> Result<Option<bool>, String> {
        match self.get(key) {
            None => Ok(None),
            Some(value) if is_among(value, &["true", "yes", "1", ""]) => Ok(Some(true)),
            Some(value) if is_among(value, &["false", "no", "0"]) => Ok(Some(false)),
            Some(_) => Err(format!("{name} is true or false")),
        }
    }
}

/// Whether `query` starts with the name of a known option and its `=`.
pub fn starts_with_known(form: Form, query: &str) -> bool {
    query.split_once('=').is_some_and(|(name, _)| known::find(form.scheme, name).is_some())
}

/// Replaces the %-escapes in a part of a URL.
pub fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| "a %-escape in the URL is not UTF-8".into())
}

/// In the name of a file, a `+` is a space in any form of URL, because URLs that were written for
/// nextid rely on that.
fn decode_value(form: Form, key: OptionKey, value: &str) -> Result<String, String> {
    let is_file =
        matches!(key, OptionKey::Root | OptionKey::Certificate | OptionKey::PrivateKeyFile);
    if is_file || form.has_plus_for_space() {
        decode(&value.replace('+', " "))
    } else {
        decode(value)
    }
}

fn is_among(value: &str, values: &[&str]) -> bool {
    values.iter().any(|known| known.eq_ignore_ascii_case(value))
}

/// The error for an unknown option. It shows the name, unless that could be part of a password.
fn unknown(form: Form, pair: &str, follows_password: bool) -> String {
    let is_name = |name: &&str| {
        (1..=LONGEST_NAME).contains(&name.len())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || "_-.".contains(it))
    };
    let written = pair.split_once('=').map(|(name, _)| name);
    let name = written.filter(is_name);
    let nearest = name.and_then(|name| {
        let edits = |known: &str| strsim::osa_distance(&known::plain(name), &known::plain(known));
        let close = known::all(form.scheme).map(|(known, _)| (edits(known), known));
        close.filter(|(edits, known)| *edits <= MOST_EDITS.min(known.len() / 4)).min()
    });
    match (name, nearest) {
        (Some(name), Some((_, known))) => format!("unknown option {name}; did you mean {known}?"),
        _ if written.is_some_and(|name| name.ends_with('\\')) => BACKSLASHES.into(),
        _ if follows_password => "an option after the password is unknown; if the password has an \
            & in it, write that as %26"
            .into(),
        (Some(name), None) => format!("unknown option {name}"),
        (None, _) => "expected each option as NAME=VALUE, with & between them".into(),
    }
}
