//! A tag's `format`, which writes an ID as text such as `SO20261226-000001`.

use super::values::Parsed;

const SEQUENCE: &str = "{seq}";
const DATE: &str = "{date}";

/// Text with a place for the sequence, and for a tag with a period, one for the date.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextFormat {
    pub text: String,
    /// A shorter sequence is filled with zeros.
    pub digits: u32,
    /// Whether the digits before the sequence are a date.
    pub has_date: bool,
}

impl TextFormat {
    /// Checks the text of a format by itself. Returns it, and whether it has `{date}`.
    pub fn parse(text: &str) -> Parsed<(String, bool)> {
        let dates = text.matches(DATE).count();
        if text.matches(SEQUENCE).count() != 1 || dates > 1 {
            return Err("expected {seq} once and {date} at most once, as in SO{date}-{seq}".into());
        }
        let rest = text.replace(SEQUENCE, " ").replace(DATE, " ");
        if rest.contains(['{', '}']) || rest.contains(char::is_control) {
            return Err("expected no control characters, and no braces but {seq} and {date}".into());
        }
        Ok((text.into(), dates == 1))
    }

    /// The ID as text. Different IDs give different texts, since the date has a fixed width.
    pub fn write(&self, id: u64) -> String {
        let (size, width) = (10u64.pow(self.digits), self.digits as usize);
        let (date, sequence) = if self.has_date { (id / size, id % size) } else { (0, id) };
        self.text.replace(SEQUENCE, &format!("{sequence:0width$}")).replace(DATE, &date.to_string())
    }
}
