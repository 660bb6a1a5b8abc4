//! The signals of a MySQL store's place. They come from the one row of `nextid_place`.
//!
//! | Signal | It changes with |
//! |---|---|
//! | `birth`: on MariaDB the row's `row_start`, and on MySQL the table's `create_time` | A dump that has this table. On MySQL, rebuilding this table too. |
//! | `generation` | Each new stamp for a copy, so that a header that is restored after it doesn't fit |
//!
//! Neither server says when another table was restored: its `create_time` also follows `OPTIMIZE TABLE`.
//! So each table of marks or definitions has a row with the time of the last write, and `nextid_place` gets
//! the same time in the same commit. If the two differ, one of the tables is from a backup.

use mysql_async::Row;

use super::dialect::{Dialect, NOW_MS};
use super::leaf_table::LeafTable;
use super::replies::{NO_SUCH_TABLE, TABLE_DENIED, failure};
use super::session::MysqlSession;
use super::sql::{bytes, error_if, text};
use super::swaps::SwapSql;
use crate::engine::store::place::{Place, RecordedSignals, Signals};
use crate::engine::store::{Error, Result};

/// The name of a stamp's row. No tag's name has a control character.
pub const STAMP: &str = "\u{2}nextid's stamp";

pub const PLACE_TABLE: &str = "nextid_place";

/// The signal that is missing while the row of `nextid_place` is.
pub const GENERATION: &str = "generation";

const BIRTH: &str = "birth";

/// Only MariaDB reads the comments. It keeps no history of the times. It declines to optimize this
/// table, so `OPTIMIZE TABLE` looks like a copy only on MySQL.
const DEFINITION: &str = "(one int PRIMARY KEY, generation bigint NOT NULL,
    segments bigint NOT NULL /*M!100304 WITHOUT SYSTEM VERSIONING */,
    definitions bigint NOT NULL /*M!100304 WITHOUT SYSTEM VERSIONING */,
    workers bigint NOT NULL /*M!100304 WITHOUT SYSTEM VERSIONING */,
    members bigint NOT NULL /*M!100304 WITHOUT SYSTEM VERSIONING */)
    ENGINE = InnoDB /*M!100304 WITH SYSTEM VERSIONING */";

/// The birth of a table on MariaDB that is not system-versioned, as after a dump from MySQL.
const UNKNOWN_BIRTH: &str = "unknown";
const NO_SUCH_COLUMN: u16 = 1054;

/// A table that has a stamp of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stamped {
    Segments,
    Definitions,
    Workers,
    Members,
}

/// The stamp's row in one table.
struct StampRow {
    table: String,
    /// The condition that finds it, in the table under the name `t`.
    key: String,
    /// The column that has the time.
    time: &'static str,
}

impl Stamped {
    pub const ALL: [Self; 4] = [Self::Segments, Self::Definitions, Self::Workers, Self::Members];

    /// The name of its signal, and of its column in `nextid_place`.
    pub fn signal(self) -> &'static str {
        match self {
            Self::Segments => "segments",
            Self::Definitions => "definitions",
            Self::Workers => "workers",
            Self::Members => "members",
        }
    }

    /// The table's name, as messages have it.
    pub fn name(self, leaf: &LeafTable) -> &str {
        match self {
            Self::Segments => leaf.name(),
            Self::Definitions => "nextid_tags",
            Self::Workers => "nextid_workers",
            Self::Members => "nextid_members",
        }
    }

    fn row(self, leaf: &LeafTable) -> StampRow {
        let (key, time) = match self {
            Self::Segments => (format!("t.biz_tag = {}", text(STAMP)), "max_id"),
            Self::Definitions => (format!("t.tag = {}", bytes(STAMP)), "definition"),
            Self::Workers => (format!("t.tag = {}", bytes(STAMP)), "mark"),
            Self::Members => (format!("t.family = {}", bytes(STAMP)), "mark"),
        };
        StampRow { table: format!("`{}`", self.name(leaf)), key, time }
    }

    /// The other columns of a new stamp's row, and their values. Where the key has two parts, the second
    /// differs each time, so that it doesn't collide with the row of a dump that arrives late.
    fn new_row(self, written_ms: u64) -> (&'static str, String) {
        let key = bytes(STAMP);
        let number = written_ms % 1_000_000_000;
        match self {
            Self::Segments => ("biz_tag, step", format!("{}, 1", text(STAMP))),
            // A row with the revision 0 reads as no definition.
            Self::Definitions => ("tag, revision", format!("{key}, 0")),
            Self::Workers => ("tag, worker", format!("{key}, {number}")),
            Self::Members => ("family, `member`", format!("{key}, '{number}'")),
        }
    }

    /// Two expressions: the time in this table, and the one that `nextid_place` has for it.
    fn times(self, leaf: &LeafTable) -> [String; 2] {
        let StampRow { table, key, time } = self.row(leaf);
        [
            format!("(SELECT MIN(t.{time}) FROM {table} t WHERE {key})"),
            format!("(SELECT {} FROM {PLACE_TABLE})", self.signal()),
        ]
    }
}

/// Reads the place in one statement. A table that is missing or closed to this user is left out.
pub async fn read(session: &mut MysqlSession) -> Result<Place> {
    let leaf = session.table.clone();
    let mut tables = Stamped::ALL.to_vec();
    let mut birth = birth(session.dialect);
    loop {
        let mut columns = vec![format!("(SELECT generation FROM {PLACE_TABLE})"), birth.clone()];
        columns.extend(tables.iter().flat_map(|table| table.times(&leaf)));
        let error = match session.query(&format!("SELECT {}", columns.join(", "))).await {
            Ok(mut rows) => {
                let row = rows.pop().ok_or(Error::Down("it returned no row".into()))?;
                return Ok(place(&row, &tables));
            }
            Err(mysql_async::Error::Server(error)) => error,
            Err(error) => return Err(failure(error)),
        };
        let names = |table: &str| {
            ['\'', '`'].iter().any(|end| error.message.contains(&format!("{table}{end}")))
        };
        let unusable = tables.iter().position(|table| names(table.name(&leaf)));
        match (error.code, unusable) {
            (NO_SUCH_TABLE, _) if names(PLACE_TABLE) => {
                let all = Stamped::ALL.map(Stamped::signal).into_iter().chain([GENERATION, BIRTH]);
                let signals = all.map(|signal| (signal, None)).collect();
                return Ok(Place { signals, ..Place::default() });
            }
            (TABLE_DENIED, _) if names(PLACE_TABLE) => return Ok(Place::default()),
            (NO_SUCH_TABLE | TABLE_DENIED, Some(index)) => {
                tables.remove(index);
            }
            (NO_SUCH_COLUMN, _) if birth.contains("row_start") => birth = text(UNKNOWN_BIRTH),
            _ => return Err(Error::Down(error.to_string())),
        }
    }
}

fn place(row: &Row, tables: &[Stamped]) -> Place {
    let value = |index: usize| row.get_opt::<String, _>(index).and_then(|value| value.ok());
    let generation = value(0);
    let birth = generation.as_ref().and(value(1));
    let signals = Signals::from([(GENERATION, generation), (BIRTH, birth)]);
    let mut place = Place { signals, ..Place::default() };
    for (index, table) in tables.iter().enumerate() {
        let own = value(2 + 2 * index);
        // 0 is the time of a table that was never stamped, whatever rows it has.
        let expected = value(3 + 2 * index).filter(|time| time != "0");
        place.is_foreign |= expected.is_some() && own != expected;
        let times = [&own, &expected].into_iter().flatten().filter_map(|time| time.parse().ok());
        place.written_ms = times.chain(place.written_ms).min();
        place.signals.insert(table.signal(), expected.map(|_| "stamped".into()));
    }
    place
}

fn birth(dialect: Dialect) -> String {
    if dialect.is_mariadb {
        format!("(SELECT CONCAT(UNIX_TIMESTAMP(row_start)) FROM {PLACE_TABLE})")
    } else {
        format!(
            "(SELECT CONCAT(UNIX_TIMESTAMP(create_time)) FROM information_schema.tables
            WHERE table_schema = DATABASE() AND table_name = '{PLACE_TABLE}')"
        )
    }
}

/// Why a restore may go unnoticed in this place. `None` if it has every signal that it needs.
pub fn shortcoming(found: &Place, leaf: &LeafTable) -> Option<String> {
    let has = |signal| matches!(found.signals.get(signal), Some(Some(_)));
    let unstamped =
        Stamped::ALL.into_iter().find(|table| *table != Stamped::Members && !has(table.signal()));
    if !has(GENERATION) {
        Some(format!(
            "this user can't make or use the table {PLACE_TABLE}; run `nextid upgrade` as one who can, \
             and grant SELECT, INSERT and UPDATE on it"
        ))
    } else if found.signals[BIRTH].as_deref() == Some(UNKNOWN_BIRTH) {
        Some(format!("{PLACE_TABLE} is not system-versioned; drop it, and then skip by 0"))
    } else {
        unstamped.map(|table| format!("nextid can't add its own row to {}", table.name(leaf)))
    }
}

/// The condition that none of the `written` tables has been restored since the signals were recorded.
pub fn is_unchanged(
    dialect: Dialect,
    leaf: &LeafTable,
    recorded: &RecordedSignals,
    written: &[Stamped],
) -> String {
    let mut conditions = vec!["TRUE".to_owned()];
    for table in written.iter().filter(|table| recorded.contains_key(table.signal())) {
        conditions.push(table.times(leaf).join(" = "));
    }
    if let Some(recorded) = recorded.get(BIRTH)
        && recorded != UNKNOWN_BIRTH
    {
        conditions.push(format!("CAST({} AS BINARY) = {}", birth(dialect), bytes(recorded)));
    }
    conditions.join(" AND ")
}

/// A statement that makes its transaction lose, unless [`is_unchanged`] holds.
pub fn lose_if_restored(
    session: &MysqlSession,
    recorded: &RecordedSignals,
    written: &[Stamped],
) -> String {
    let unchanged = is_unchanged(session.dialect, &session.table, recorded, written);
    // Unlike `SET`, a `SELECT` locks no stamp.
    format!("SELECT {} INTO @checked", error_if(&format!("({unchanged}) IS NOT TRUE")))
}

/// A query that has a row if a store has used this table of segment marks.
pub fn any_stamp(leaf: &LeafTable) -> String {
    let StampRow { table, key, .. } = Stamped::Segments.row(leaf);
    format!("SELECT 1 FROM {table} t WHERE {key}")
}

/// The signals that are cheap to check.
pub fn without_birth(recorded: &RecordedSignals) -> RecordedSignals {
    let mut cheap = recorded.clone();
    cheap.remove(BIRTH);
    cheap
}

pub fn new_table() -> SwapSql {
    SwapSql::unanswered(vec![format!("CREATE TABLE IF NOT EXISTS {PLACE_TABLE} {DEFINITION}")])
}

/// Inserts the row of `nextid_place`, or loses if there is one.
pub fn new_row(now_ms: u64) -> SwapSql {
    SwapSql::new(None, format!("INSERT INTO {PLACE_TABLE} VALUES (1, {now_ms}, 0, 0, 0, 0)"))
}

/// Begins a new generation, in which no table is stamped.
pub fn new_generation(now_ms: u64) -> SwapSql {
    let statement = format!(
        "UPDATE {PLACE_TABLE} SET generation = GREATEST(generation + 1, {now_ms}),
            segments = 0, definitions = 0, workers = 0, members = 0"
    );
    SwapSql::new(None, statement)
}

/// Stamps one table. The lock on the row of `nextid_place` lets nodes do that one at a time.
pub fn new_stamp(dialect: Dialect, leaf: &LeafTable, stamped: Stamped, written_ms: u64) -> SwapSql {
    let StampRow { table, key, time } = stamped.row(leaf);
    let (columns, values) = stamped.new_row(written_ms);
    let statements = vec![
        "BEGIN".into(),
        format!("UPDATE {PLACE_TABLE} SET {} = {written_ms}", stamped.signal()),
        format!(
            "INSERT INTO {table} ({time}, {columns}) SELECT {written_ms}, {values} FROM DUAL
            WHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE {key} LOCK IN SHARE MODE)"
        ),
        format!("UPDATE {table} t SET t.{time} = {written_ms} WHERE {key}"),
        "COMMIT".into(),
    ];
    SwapSql { one_by_one: dialect.is_galera, ..SwapSql::unanswered(statements) }
}

/// Gives each stamped table a new time. A row that is out of step stays so, and after a restore of
/// `nextid_place` this loses. So the stamps keep the time of a backup.
pub fn renewal(session: &MysqlSession, recorded: &RecordedSignals) -> SwapSql {
    let mut statements = vec!["BEGIN".to_owned()];
    for stamped in Stamped::ALL.into_iter().filter(|table| recorded.contains_key(table.signal())) {
        let StampRow { table, key, time } = stamped.row(&session.table);
        let column = stamped.signal();
        statements.extend([
            format!("SET @time = (SELECT {column} FROM {PLACE_TABLE} WHERE one = 1 FOR UPDATE)"),
            // A time that stayed the same would not tell this moment from the last.
            format!("SET @later = GREATEST(@time + 1, {NOW_MS})"),
            // One update of both tables would miss a stamp's second row on MariaDB.
            format!("UPDATE {PLACE_TABLE} SET {column} = @later WHERE one = 1 AND @time > 0"),
            format!("UPDATE {table} t SET t.{time} = @later WHERE {key} AND t.{time} = @time"),
        ]);
    }
    statements.extend([lose_if_restored(session, recorded, &[]), "COMMIT".into()]);
    SwapSql { one_by_one: session.dialect.is_galera, ..SwapSql::unanswered(statements) }
}
