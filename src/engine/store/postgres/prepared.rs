//! Statements that the server plans only once for each session. Planning a batch of adds takes longer than
//! running a small one.
//!
//! The driver's own prepared statements are numbered, so behind a pooler one could meet another client's of the
//! same name. These are named by a hash of their text, and whichever session runs them can be given them anew.
//! `EXECUTE` takes no bound values, so those go into settings that last for the transaction.

use sha2::{Digest, Sha256};

use tokio_postgres::types::{ToSql, Type};

/// A value for a statement, with its SQL type.
pub type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// A statement, and the three that stand in for it.
pub struct Prepared<'a> {
    sql: &'a str,
    parameters: &'a [Parameter<'a>],
    pub name: String,
}

impl<'a> Prepared<'a> {
    /// For a statement with these parameters. A null reaches it as empty text.
    pub fn new(sql: &'a str, parameters: &'a [Parameter<'a>]) -> Self {
        let name = format!("nextid_{}", hex::encode(&Sha256::digest(sql)[..16]));
        Self { sql, parameters, name }
    }

    /// Prepares it, unless the session has it.
    pub fn prepare(&self) -> String {
        let (name, mut sql) = (&self.name, self.sql.to_owned());
        // From the last, since `$1` is also the start of `$10`.
        for (index, (_, kind)) in self.parameters.iter().enumerate().rev() {
            let number = index + 1;
            let setting = format!("(current_setting('nextid.p{number}')::{})", kind.name());
            sql = sql.replace(&format!("${number}"), &setting);
        }
        format!(
            "DO $nextid$ BEGIN
                IF NOT EXISTS (SELECT FROM pg_prepared_statements WHERE name = '{name}')
                THEN PREPARE {name} AS {sql}; END IF;
            END $nextid$"
        )
    }

    /// Takes the parameters, and evaluates `last`. The plan may be made while a table is small and kept while it
    /// grows, so it must use the indexes.
    pub fn bind(&self, last: &str) -> String {
        let numbers = 1..=self.parameters.len();
        let settings: String = numbers
            .map(|n| format!("set_config('nextid.p{n}', ${n}::text, true) IS NULL, "))
            .collect();
        format!("SELECT {settings}set_config('enable_seqscan', 'off', true), {last}")
    }

    /// Runs it.
    pub fn execute(&self) -> String {
        format!("EXECUTE {}", self.name)
    }
}
