//! The signals of a PostgreSQL store's place. A physical standby has the same as its primary, and
//! `VACUUM FULL` and freezing keep them.
//!
//! | Signal | It changes with |
//! |---|---|
//! | `cluster`, the system identifier | A dump that is restored into another server |
//! | `tables`, the OIDs of the database and its tables | A dump that is restored anywhere, or a database that is made from this one as a template |
//! | `definitions`, `marks` and `members`, the `xmin` of a row that is never updated | A restore of that table's rows |
//!
//! Each table of marks has a second row, with the time of the last write. The rows' keys are random, so
//! that one that a node makes in the middle of a restore doesn't collide with the dump's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio_postgres::error::SqlState;

use super::connection::PostgresConnection;
use super::replies::{column, failure};
use super::schema::LOCK;
use crate::engine::store::place::{Place, RecordedSignals, Signals};
use crate::engine::store::{Error, Result};

/// No tag's or family's name has a control character.
const UNCHANGED_ROW: &str = r"E'\x02place'";
const TIME_ROW: &str = r"E'\x02written'";

const TABLES: &str =
    "concat_ws('/', (SELECT oid FROM pg_database WHERE datname = current_database()),
    'nextid_store'::regclass::oid, 'nextid_tags'::regclass::oid, 'nextid_marks'::regclass::oid)";

/// The stamp among the definitions is the row with a negative revision.
const DEFINITIONS: &str =
    "(SELECT string_agg(xmin::text, ',' ORDER BY revision) FROM nextid_tags WHERE revision < 0)";
const DEFINITIONS_STAMP: &str = r"
    INSERT INTO nextid_tags SELECT E'\x02place' || random(), -1 - (random() * 1e18)::bigint, ''
    WHERE NOT EXISTS (SELECT FROM nextid_tags WHERE revision < 0)";

const CAN_STAMP_MEMBERS: &str = "(SELECT coalesce(bool_and(
        has_table_privilege(to_regclass('nextid_members'), privilege)), false)
    FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE']) privilege)";

/// A table of marks, which has a stamp of its own.
#[derive(Clone, Copy)]
pub struct Stamped {
    signal: &'static str,
    table: &'static str,
    name: &'static str,
    /// An expression for the rest of a new row's key.
    random_key: &'static str,
}

pub const MARKS: Stamped = Stamped {
    signal: "marks",
    table: "nextid_marks",
    name: "tag",
    random_key: "(random() * 2e9)::integer",
};

/// The table with the marks of members, which a store or a user may lack.
pub const MEMBERS: Stamped = Stamped {
    signal: "members",
    table: "nextid_members",
    name: "family",
    random_key: "random()::text",
};

impl Stamped {
    /// The condition that the table's signal is as it was recorded.
    pub fn is_unchanged(self, recorded: &RecordedSignals) -> String {
        recorded.get(self.signal).map_or("true".into(), |value| self.has(value))
    }

    fn has(self, value: &str) -> String {
        format!("{} = '{}'", self.value(), value.replace('\'', "''"))
    }

    fn value(self) -> String {
        let Self { table, name, .. } = self;
        format!(
            "(SELECT string_agg(xmin::text, ',' ORDER BY xmin::text) FROM {table}
            WHERE {name} = {UNCHANGED_ROW})"
        )
    }

    fn value_and_time(self) -> String {
        let Self { table, name, .. } = self;
        format!("{}, (SELECT min(mark) FROM {table} WHERE {name} = {TIME_ROW})", self.value())
    }
}

/// Reads the place. `server` is the server's name, and `has_members` remembers whether the last reading
/// could use the table of members. There are no signals if the tables are views.
pub async fn read(
    connection: &mut PostgresConnection,
    server: Option<&str>,
    has_members: &AtomicBool,
) -> Result<Place> {
    for _ in 0..3 {
        let with_members = has_members.load(Relaxed);
        let tables: &[Stamped] = if with_members { &[MARKS, MEMBERS] } else { &[MARKS] };
        let stamps: Vec<_> = tables.iter().map(|table| table.value_and_time()).collect();
        let sql =
            format!("SELECT {CAN_STAMP_MEMBERS}, {TABLES}, {DEFINITIONS}, {}", stamps.join(", "));
        let rows = match connection.read(&sql, &[]).await {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_COLUMN) => {
                return Ok(Place::default());
            }
            rows => rows.map_err(failure),
        };
        let row = match rows {
            Err(Error::Rejected(_)) => None,
            rows => rows?.pop(),
        };
        let Some(row) = row else {
            has_members.store(false, Relaxed);
            continue;
        };
        let can_stamp_members: bool = column(&row, 0)?;
        has_members.store(can_stamp_members, Relaxed);
        if can_stamp_members != with_members {
            continue;
        }

        let mut signals =
            Signals::from([("tables", column(&row, 1)?), ("definitions", column(&row, 2)?)]);
        if let Some((cluster, _timeline)) = server.and_then(|server| server.split_once('/')) {
            signals.insert("cluster", Some(cluster.into()));
        }
        let mut times = Vec::new();
        for (index, table) in tables.iter().enumerate() {
            signals.insert(table.signal, column(&row, 3 + 2 * index)?);
            if let Some(time) = column::<Option<i64>>(&row, 4 + 2 * index)? {
                times.push(time as u64);
            }
        }
        return Ok(Place { signals, is_foreign: false, written_ms: times.into_iter().min() });
    }
    Err(Error::Down("its table of members comes and goes".into()))
}

/// The statements that make the missing stamps.
pub fn stamps(found: &Place, now_ms: u64) -> Vec<String> {
    let is_missing = |table: &Stamped| found.signals.get(table.signal) == Some(&None);
    let insert = |Stamped { table, name, random_key, .. }| {
        format!(
            "INSERT INTO {table} SELECT wanted, {random_key}, {now_ms}
            FROM unnest(ARRAY[{UNCHANGED_ROW}, {TIME_ROW}]) wanted
            WHERE NOT EXISTS (SELECT FROM {table} WHERE {name} = wanted)"
        )
    };
    let mut statements = vec![LOCK.to_owned()];
    statements.extend([MARKS, MEMBERS].into_iter().filter(is_missing).map(insert));
    statements.push(DEFINITIONS_STAMP.into());
    statements
}

/// The statements that note the time, unless a table has been restored. The last returns a row if it has
/// noted it.
pub fn renewals(found: &Place, now_ms: u64) -> Vec<String> {
    let update = |stamped: Stamped| {
        let Stamped { signal, table, name, .. } = stamped;
        let unchanged = stamped.has(found.signals.get(signal)?.as_ref()?);
        Some(format!(
            "UPDATE {table} SET mark = greatest(mark, {now_ms})
            WHERE {name} = {TIME_ROW} AND {unchanged} RETURNING true"
        ))
    };
    [MEMBERS, MARKS].into_iter().filter_map(update).collect()
}
