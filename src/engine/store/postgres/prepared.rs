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

/// A statement with its arguments.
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
        let (name, mut sql) = (&self.name, self.sql.to_owned());
        // From the last, since `$1` is also the start of `$10`. A NUL stands for each `$` that is done.
        for (index, argument) in self.arguments.iter().enumerate().rev() {
            let parameter = format!("${}", index + 1);
            sql = sql.replace(&parameter, &argument.decoded(&parameter).replace('$', "\0"));
        }
        let sql = sql.replace('\0', "$");
        let types = self.list(|argument| argument.sql_type().into());
        format!(
            "DO $nextid$ BEGIN
                IF NOT EXISTS (SELECT FROM pg_prepared_statements WHERE name = '{name}')
                THEN PREPARE {name}{types} AS {sql}; END IF;
            END $nextid$"
        )
    }

    /// Runs it.
    pub fn execute(&self) -> String {
        let values = self.list(|argument| format!("'{}'", argument.encoded()));
        format!("EXECUTE {}{values}", self.name)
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
