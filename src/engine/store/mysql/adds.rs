//! A batch of adds, as one transaction in one round trip.
//!
//! It shares the lock on the header's row, and then takes the row of each of its tags for itself. So
//! the batches on one family run in turn, and never deadlock over the gaps between its members.
//! Members have a table of their own, since Leaf would load every row of `leaf_alloc`.

use std::collections::HashSet;
use std::time::Instant;

use super::dialect::Dialect;
use super::gaps::{self, LockedGaps};
use super::leaf;
use super::leaf_table::LeafTable;
use super::place::{Stamped, lose_if_restored};
use super::replies::{failure, parse};
use super::session::{MysqlSession, broken_off};
use super::sql::{bytes, text};
use super::swaps::{RAISE_COUNTER, SwapSql, can_step};
use crate::engine::store::add::{Add, Found, Rise, by_tag, revisions};
use crate::engine::store::backend::{Fence, ReceiptStep};
use crate::engine::store::{Error, Result};

/// Locks a mark, or fails if someone else has. No other batch of adds can, since they take turns. Older servers
/// skip the comments, and wait for a second.
const LOCK_AT_ONCE: &str = "FOR UPDATE /*!80001 NOWAIT */ /*M!100300 NOWAIT */";

/// A batch, split by the tables that its marks are in. Names that have a record of their own are left out.
#[derive(Default)]
struct AddsByTable<'a> {
    tags: Vec<Add<'a>>,
    members: Vec<Add<'a>>,
    /// The index in the whole batch of each of `tags`, and then of each of `members`.
    indexes: Vec<usize>,
}

/// Applies the batch, as [`Backend::add`](crate::engine::store::Backend::add) describes.
pub async fn add(
    session: &mut MysqlSession,
    gaps: &LockedGaps,
    at: Fence<'_>,
    adds: &[Add<'_>],
    receipt: Option<ReceiptStep<'_>>,
) -> Result<Option<Vec<Found>>> {
    let split = split_by_table(session, adds).await?;
    let families: Vec<_> = by_tag(&split.members).collect();
    gaps.check_inserts(session, &families).await?;

    let mut statements = fence(session.dialect, at, adds, receipt);
    statements.extend(write_and_commit(session, gaps, at, &split));
    let swap = SwapSql {
        server: at.server.map(Into::into),
        statements,
        items: adds.len(),
        one_by_one: session.dialect.is_galera,
        in_place: None,
        gives_way: true,
    };
    let sent = Instant::now();
    match session.write(swap).await {
        Ok(Some(won)) if won.starts_with('+') => {
            parse_marks(&won, &split.indexes, adds.len()).map(Some)
        }
        Ok(_) => Ok(None),
        Err(Error::Locked) => {
            gaps.note_lock(session, &families, sent).await?;
            Err(Error::Locked)
        }
        Err(error) => Err(error),
    }
}

async fn split_by_table<'a>(
    session: &mut MysqlSession,
    adds: &[Add<'a>],
) -> Result<AddsByTable<'a>> {
    let names: Vec<_> = adds.iter().map(Add::member_name).collect();
    let taken = with_own_record(session, &names.iter().flatten().collect::<Vec<_>>()).await?;
    let mut split = AddsByTable::default();
    let mut member_indexes = Vec::new();
    for (index, name) in names.iter().enumerate() {
        match name {
            None => {
                split.tags.push(adds[index]);
                split.indexes.push(index);
            }
            Some(name) if taken.contains(name) => {}
            Some(_) => {
                split.members.push(adds[index]);
                member_indexes.push(index);
            }
        }
    }
    split.indexes.extend(member_indexes);
    Ok(split)
}

/// What each of `count` adds has found. `won` has the old marks of those at `indexes`.
fn parse_marks(won: &str, indexes: &[usize], count: usize) -> Result<Vec<Found>> {
    let marks: Vec<_> = won.split(',').skip(1).collect();
    if marks.len() != indexes.len() {
        return Err(broken_off());
    }
    let mut found = vec![Found::OwnRecord; count];
    for (index, mark) in indexes.iter().zip(marks) {
        found[*index] = mark.parse().map_or(Found::NoMark, Found::Mark);
    }
    Ok(found)
}

/// Those of the names that have a definition or a row of Leaf's. This needs no lock: whoever defines
/// such a name changes the header first, and so fails the fence.
async fn with_own_record(session: &mut MysqlSession, names: &[&String]) -> Result<HashSet<String>> {
    if names.is_empty() {
        return Ok(HashSet::new());
    }
    let list = |literal: fn(&str) -> String| {
        names.iter().map(|name| literal(name)).collect::<Vec<_>>().join(",")
    };
    let keys = list(bytes);
    let exact = "CAST(CONVERT(biz_tag USING utf8mb4) AS BINARY)";
    let table = session.table.clone();
    let query = |in_leaf: String| {
        format!(
            "SELECT tag FROM nextid_tags WHERE tag IN ({keys}) AND revision > 0
            UNION ALL SELECT {exact} FROM {table} WHERE {in_leaf}"
        )
    };
    let rows = match session.query(&query(format!("biz_tag IN ({})", list(text)))).await {
        // The table's index is of no use for a name that its character set lacks.
        Err(error) if leaf::cannot_hold(&error).is_some() => {
            session.query(&query(format!("{exact} IN ({keys})"))).await
        }
        rows => rows,
    };
    Ok(parse(rows.map_err(failure)?)?.into_iter().collect())
}

/// Begins the transaction, and sets `@holds` to whether the batch may write. `@won` then gets a plus
/// sign, and later a comma and the old mark for each add.
fn fence(
    dialect: Dialect,
    at: Fence<'_>,
    adds: &[Add<'_>],
    receipt: Option<ReceiptStep<'_>>,
) -> Vec<String> {
    let tags: Vec<_> = revisions(adds)
        .into_iter()
        .map(|(tag, revision)| format!("tag = {} AND revision = {revision}", bytes(tag)))
        .collect();
    let mut statements = vec![gaps::BEFORE_BATCH.to_owned(), "BEGIN".into()];
    if dialect.is_galera {
        statements.push(format!("UPDATE nextid_store s SET {RAISE_COUNTER}"));
    }
    statements.push(format!(
        "SET @won = '+', @holds =
            (SELECT COUNT(*) FROM nextid_store WHERE one = 1 AND header = {} LOCK IN SHARE MODE)",
        bytes(at.header)
    ));
    statements.push(format!(
        "SET @holds = @holds AND {} =
            (SELECT COUNT(*) FROM nextid_tags FORCE INDEX (PRIMARY) WHERE {} FOR UPDATE)",
        tags.len(),
        tags.join(" OR ")
    ));
    if let Some(step) = receipt {
        let new = step.new;
        let in_range = can_step(step);
        statements.push(format!(
            "UPDATE nextid_workers r SET r.mark = {new} WHERE {in_range} AND @holds"
        ));
        statements.push("SET @holds = ROW_COUNT() > 0".into());
    }
    statements
}

/// The statements that follow the [`fence`].
fn write_and_commit(
    session: &MysqlSession,
    gaps: &LockedGaps,
    at: Fence<'_>,
    adds: &AddsByTable<'_>,
) -> Vec<String> {
    let mut statements = Vec::new();
    // The receipt shows a restore only once its own table has been restored too.
    let mut written = vec![Stamped::Workers];
    if !adds.tags.is_empty() {
        for add in &adds.tags {
            statements.extend(add_to_tag(&session.table, add));
        }
        written.push(Stamped::Segments);
    }
    if !adds.members.is_empty() {
        statements.extend(add_to_members(gaps, &adds.members));
        written.push(Stamped::Members);
    }
    // By now the locks keep a later restore from the rows. And a new row in a table that is being restored,
    // which would collide with the dump's, can still be undone.
    statements.push(lose_if_restored(session, at.signals, &written));
    statements.push("COMMIT".into());
    statements.push("SET @won = IF(@holds, @won, '')".into());
    statements
}

/// If the name has got a second row, only the highest is its mark.
fn add_to_tag(table: &LeafTable, add: &Add<'_>) -> [String; 3] {
    let name = text(add.tag);
    let Rise { least, most, floor, count, .. } = add.rise;
    [
        format!("SET @mark = (SELECT MAX(max_id) FROM {table} WHERE biz_tag = {name} {LOCK_AT_ONCE})"),
        "SET @won = CONCAT(@won, ',', COALESCE(@mark, ''))".into(),
        format!(
            "UPDATE {table} SET max_id = GREATEST(max_id, {floor}) + {count}
            WHERE biz_tag = {name} AND max_id = @mark AND max_id BETWEEN {least} AND {most} AND @holds"
        ),
    ]
}

/// Reads all members in one statement. Each family is written in one of its own, to show which has met a locked gap.
fn add_to_members(gaps: &LockedGaps, members: &[Add<'_>]) -> Vec<String> {
    let all_rows = join_with_rows(members);
    let mut statements = vec![read_members(&all_rows)];
    for (number, family) in by_tag(members).enumerate() {
        let is_only_family = family.len() == members.len();
        let rows = if is_only_family { &all_rows } else { &join_with_rows(family) };
        statements.push(gaps.before_insert(number, family[0].tag));
        statements.push(raise_members(rows));
    }
    statements
}

/// Locks the members' rows, and appends their marks to `@won`.
fn read_members(rows: &str) -> String {
    format!(
        "SET @won = CONCAT(@won, ',',
            (SELECT GROUP_CONCAT(COALESCE(old.mark, '') ORDER BY p) FROM {rows} {LOCK_AT_ONCE}))"
    )
}

fn raise_members(rows: &str) -> String {
    format!(
        "INSERT INTO nextid_members SELECT * FROM (
            SELECT f, m, GREATEST(COALESCE(old.mark, 0), base) + n AS raised FROM {rows}
            WHERE @holds AND COALESCE(old.mark, 0) BETWEEN low AND high
                AND (n > 0 OR base > COALESCE(old.mark, 0))) risen
        ON DUPLICATE KEY UPDATE mark = raised"
    )
}

/// A join of the adds, as `item`, with their members' rows, as `old`.
fn join_with_rows(adds: &[Add<'_>]) -> String {
    let item = |(index, add): (usize, &Add<'_>)| {
        let (family, member) = (bytes(add.tag), bytes(add.member.unwrap_or_default()));
        let Rise { least, most, floor, count, .. } = add.rise;
        format!(
            "SELECT {index} p,{family} f,{member} m,{least} low,{most} high,{floor} base,{count} n"
        )
    };
    let items = adds.iter().enumerate().map(item).collect::<Vec<_>>().join(" UNION ALL ");
    format!(
        "({items}) item LEFT JOIN nextid_members old FORCE INDEX (PRIMARY)
        ON old.family = item.f AND old.member = item.m"
    )
}
