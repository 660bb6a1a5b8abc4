//! Statements that the server plans only once for each session. Planning a batch of adds takes longer than
//! running a small one.
//!
//! The driver's own prepared statements are numbered, so behind a pooler one could meet another client's of the
//! same name. These are named by a hash of their text, and whichever session runs them can be given them anew.
//!
//! `EXECUTE` takes no bound values. So all text is sent in hexadecimal, and none of it can be taken for SQL.

use sha2::{Digest, Sha256};

/// A value for a prepared statement.
pub enum Argument<'a> {
    Number(u64),
    Numbers(Vec<u64>),
    Text(&'a str),
    /// None has a line break. An empty one arrives as null.
    Names(Vec<&'a str>),
}

pub struct Prepared<'a> {
    sql: &'a str,
    arguments: &'a [Argument<'a>],
    pub name: String,
}

/// Expressions that come before a prepared statement. Its plan may be made while a table is small and kept while
/// it grows, so it must use the indexes.
pub const PLAN_ONCE: &str = "set_config('enable_seqscan', 'off', true),
    CASE WHEN current_setting('plan_cache_mode', true) <> ''
        THEN set_config('plan_cache_mode', 'force_generic_plan', true) END";

impl<'a> Prepared<'a> {
    /// For a statement whose `$1` and so on are these arguments.
    pub fn new(sql: &'a str, arguments: &'a [Argument<'a>]) -> Self {
        let name = format!("nextid_{}", hex::encode(&Sha256::digest(sql)[..16]));
        Self { sql, arguments, name }
    }

    /// Prepares it, unless the session has it.
    pub fn prepare(&self) -> String {
        let name = &self.name;
        let sql = self.sql_that_decodes();
        let types = self.list(|argument| argument.sql_type().into());
        format!(
            "DO $nextid$ BEGIN
                IF NOT EXISTS (SELECT FROM pg_prepared_statements WHERE name = '{name}')
                THEN PREPARE {name}{types} AS {sql}; END IF;
            END $nextid$"
        )
    }

    pub fn execute(&self) -> String {
        let values = self.list(|argument| format!("'{}'", argument.encoded()));
        format!("EXECUTE {}{values}", self.name)
    }

    /// The statement, with each of its parameters replaced by the expression that decodes it.
    fn sql_that_decodes(&self) -> String {
        let mut pieces = self.sql.split('$');
        let mut sql = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let digits = piece.bytes().take_while(u8::is_ascii_digit).count();
            let (number, rest) = piece.split_at(digits);
            let parameter = format!("${number}");
            match number.parse::<usize>() {
                Ok(position) if (1..=self.arguments.len()).contains(&position) => {
                    sql += &self.arguments[position - 1].decoded(&parameter);
                }
                _ => sql += &parameter,
            }
            sql += rest;
        }
        sql
    }

    /// One item for each argument, in parentheses. SQL has no empty list.
    fn list(&self, item: impl Fn(&Argument<'_>) -> String) -> String {
        let items: Vec<_> = self.arguments.iter().map(item).collect();
        if items.is_empty() { String::new() } else { format!(" ({})", items.join(", ")) }
    }
}

impl Argument<'_> {
    fn sql_type(&self) -> &'static str {
        match self {
            Self::Number(_) => "bigint",
            Self::Numbers(_) => "bigint[]",
            Self::Text(_) | Self::Names(_) => "text",
        }
    }

    /// The value as it stands between quotes.
    fn encoded(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Numbers(numbers) => {
                let numbers: Vec<_> = numbers.iter().map(u64::to_string).collect();
                format!("{{{}}}", numbers.join(","))
            }
            Self::Text(text) => hex::encode(text),
            Self::Names(names) => {
                assert!(!names.iter().any(|name| name.contains('\n')), "no name has a line break");
                hex::encode(names.join("\n"))
            }
        }
    }

    /// The expression that gives the value of its parameter.
    fn decoded(&self, parameter: &str) -> String {
        let text = format!("convert_from(decode({parameter}, 'hex'), 'UTF8')");
        match self {
            Self::Number(_) | Self::Numbers(_) => parameter.into(),
            Self::Text(_) => format!("(SELECT {text})"),
            Self::Names(_) => format!("string_to_array({text}, chr(10), '')"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_parameter_is_decoded_once_by_its_whole_number() {
        let mut arguments = vec![Argument::Text("a")];
        arguments.extend((2..=10).map(Argument::Number));
        arguments.push(Argument::Names(vec!["b"]));
        assert_eq!(
            Prepared::new("f($1, $10, $11, '$', $12) = $1", &arguments).sql_that_decodes(),
            "f((SELECT convert_from(decode($1, 'hex'), 'UTF8')), $10, \
             string_to_array(convert_from(decode($11, 'hex'), 'UTF8'), chr(10), ''), '$', $12) = \
             (SELECT convert_from(decode($1, 'hex'), 'UTF8'))"
        );
    }
}
