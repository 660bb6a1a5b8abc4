//! Finds the store's tables among a database's schemas, and creates them.
//!
//! The store is the first on the `search_path`. A node then keeps to that schema, because the path
//! can change, or differ between a pooler's sessions.

use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::connection::{Parameter, PostgresConnection};
use super::replies::{column, failure};
use crate::engine::store::backend::may_be_half_restored;
use crate::engine::store::{Error, Result};

/// Every schema that has a store, and its position on the path. Any user may read these catalogs.
const STORES: &str = "
    SELECT nspname::text AS name, array_position(current_schemas(false), nspname) AS place
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relname = 'nextid_store' AND relkind IN ('r', 'p', 'v') AND relpersistence <> 't'";

/// Lets nodes that start together create and stamp one at a time, in any schema of the database.
pub const LOCK: &str = "SELECT FROM pg_advisory_xact_lock(6390)";

/// Names are ordered by their bytes, because an index under a locale can miss rows on a standby with
/// another C library, and a mark that is missed starts again.
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS nextid_store (
        one boolean PRIMARY KEY DEFAULT true CHECK (one), header text NOT NULL, revision bigint NOT NULL);
    CREATE TABLE IF NOT EXISTS nextid_tags (
        tag text COLLATE \"C\" PRIMARY KEY, revision bigint NOT NULL UNIQUE, definition text NOT NULL);
    CREATE TABLE IF NOT EXISTS nextid_marks (
        tag text COLLATE \"C\", slot integer, mark bigint NOT NULL CHECK (mark >= 0),
        PRIMARY KEY (tag, slot));";

/// Creates the table of members. Its pages keep some room, so that a mark moves within its page and
/// the index stays as it is.
pub const MEMBER_TABLE: &str = "
    CREATE TABLE IF NOT EXISTS nextid_members (
        family text COLLATE \"C\", member text COLLATE \"C\", mark bigint NOT NULL,
        PRIMARY KEY (family, member)) WITH (fillfactor = 90)";

/// The outcome of looking for the store's tables in all of a database's schemas.
pub struct SchemaSearch {
    /// The connection now leads to a schema that has the tables.
    pub found: bool,
    /// The other schemas that have them.
    others: Vec<String>,
}

/// Looks for the store's tables, and points the connection at their schema. The schema that was
/// found before is kept as long as it has them. Otherwise the first on the path is taken.
pub async fn find(connection: &mut PostgresConnection) -> Result<SchemaSearch> {
    let sql = format!("{STORES} ORDER BY place NULLS LAST, name");
    let rows = connection.transaction(None, &[(&sql, &[])]).await.map_err(failure)?;
    let mut others: Vec<String> = rows.iter().map(|row| column(row, 0)).collect::<Result<_>>()?;
    let is_first_on_path = match rows.first() {
        Some(row) => column::<Option<i32>>(row, 1)?.is_some(),
        None => false,
    };
    let mut schema = connection.schema.lock();
    let index = match others.iter().position(|name| Some(name) == schema.as_ref()) {
        Some(known) => known,
        None if is_first_on_path => 0,
        None => return Ok(SchemaSearch { found: false, others }),
    };
    *schema = Some(others.remove(index));
    Ok(SchemaSearch { found: true, others })
}

impl SchemaSearch {
    /// Why no store should be created, given that no header was found.
    pub fn may_not_be_new(&self) -> Option<Error> {
        // A new store gets its tables and its header in one commit.
        if self.found {
            return Some(may_be_half_restored());
        }
        self.others.first().map(|schema| {
            Error::Unusable(format!(
                "this user's search_path has no store, but the schema \"{schema}\" has one; put \
                 that schema first on the search_path and grant USAGE on it, or if you want a \
                 second, independent store, run `nextid init`"
            ))
        })
    }
}

/// Creates the tables and writes the first header. Returns `false` if another node came first. A
/// store in a schema that is off the path counts as that too, unless `beside_others` is set.
pub async fn create(
    connection: &mut PostgresConnection,
    header: &str,
    beside_others: bool,
) -> Result<bool> {
    let tables = format!(
        "DO $$ BEGIN
            IF EXISTS (SELECT FROM ({STORES}) stores WHERE name IS DISTINCT FROM current_schema()
                AND (place IS NOT NULL OR NOT {beside_others}))
            THEN RAISE duplicate_schema USING MESSAGE = 'another schema has a nextid store';
            END IF;
            {TABLES}
            {MEMBER_TABLE};
        END $$"
    );
    let insert =
        "INSERT INTO nextid_store VALUES (true, $1, 0) ON CONFLICT DO NOTHING RETURNING true";
    let header: [Parameter<'_>; 1] = [(&header, Type::TEXT)];
    match connection.write(&[(LOCK, &[]), (&tables, &[]), (insert, &header)]).await {
        Err(error) if error.code() == Some(&SqlState::DUPLICATE_SCHEMA) => Ok(false),
        reply => Ok(!connection.confirm(reply)?.is_empty()),
    }
}
