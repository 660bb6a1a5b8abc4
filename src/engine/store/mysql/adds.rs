//! A batch of adds, as one transaction in one round trip.
//!
//! It shares the lock on the header's row, and then takes the row of each of its tags for itself. So
//! the batches on one family run in turn, and never deadlock over the gaps between its members.
//! Members have a table of their own, since Leaf would load every row of `leaf_alloc`.

use std::collections::HashSet;
use std::time::Instant;

use super::dialect::Dialect;
use super::gaps::LockedGaps;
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

/// How many seconds an insert waits for a gap. Another node's batch on a neighbouring family may hold that for a
/// moment. Once the family has met a lock, it waits no longer than the server must.
const WAIT: &str = "1";
const LEAST_WAIT: &str = "1 /*M!100300 - 1 */";

/// Applies the batch, as [`Backend::add`](crate::engine::store::Backend::add) describes.
pub async fn add(
    session: &mut MysqlSession,
    gaps: &LockedGaps,
    at: Fence<'_>,
    adds: &[Add<'_>],
    receipt: Option<ReceiptStep<'_>>,
) -> Result<Option<Vec<Found>>> {
    let names: Vec<_> = adds.iter().map(Add::member_name).collect();
    let taken = with_own_record(session, &names.iter().flatten().collect::<Vec<_>>()).await?;
    let is_taken = |place: &usize| names[*place].as_ref().is_some_and(|name| taken.contains(name));
    let (tags, members): (Vec<_>, Vec<_>) =
        (0..adds.len()).filter(|place| !is_taken(place)).partition(|place| names[*place].is_none());
    let of_members: Vec<_> = members.iter().map(|place| adds[*place]).collect();
    let families: Vec<_> = by_tag(&of_members).collect();
    for family in families.iter().filter(|family| gaps.bars(family[0].tag)) {
        if would_insert(session, family).await? {
            return Err(Error::Locked);
        }
    }
    let mut statements = fence(session.dialect, at, adds, receipt);
    // The receipt shows a restore only once its own table has been restored too.
    let mut written = vec![Stamped::Workers];
    if !tags.is_empty() {
        statements.extend(tags.iter().flat_map(|place| add_to_tag(&session.table, &adds[*place])));
        written.push(Stamped::Segments);
    }
    if !members.is_empty() {
        statements.push(read_members(&of_members));
        for (number, family) in families.iter().enumerate() {
            let wait = if gaps.remembers(family[0].tag) { LEAST_WAIT } else { WAIT };
            statements
                .push(format!("SET @family = {number}, SESSION innodb_lock_wait_timeout = {wait}"));
            statements.push(raise_members(family));
        }
        written.push(Stamped::Members);
    }
    // By now the locks keep a later restore from the rows. And a new row in a table that is being restored,
    // which would collide with the dump's, can still be undone.
    statements.push(lose_if_restored(session, at.signals, &written));
    statements.extend(["COMMIT".into(), "SET @won = IF(@holds, @won, '')".into()]);
    let (server, one_by_one) = (at.server.map(Into::into), session.dialect.is_galera);
    let swap = SwapSql {
        server,
        statements,
        items: adds.len(),
        one_by_one,
        in_place: None,
        gives_way: true,
    };
    let sent = Instant::now();
    let written = session.write(swap).await;
    if matches!(written, Err(Error::Locked))
        && let Some(family) = stopped_at(session).await?.and_then(|number| families.get(number))
    {
        gaps.note(family[0].tag, sent.elapsed());
    }
    let Some(marks) = written?.filter(|marks| marks.starts_with('+')) else {
        return Ok(None);
    };
    let marks: Vec<_> = marks.split(',').skip(1).collect();
    if marks.len() != tags.len() + members.len() {
        return Err(broken_off());
    }
    let mut found = vec![Found::OwnRecord; adds.len()];
    for (place, mark) in tags.into_iter().chain(members).zip(marks) {
        found[place] = mark.parse().map_or(Found::NoMark, Found::Mark);
    }
    Ok(Some(found))
}

/// Whether any of these adds to one family may give it a new member.
async fn would_insert(session: &mut MysqlSession, family: &[Add<'_>]) -> Result<bool> {
    let writes = family.iter().filter(|add| add.rise.may_write());
    let names: Vec<_> = writes.filter_map(|add| add.member.map(bytes)).collect();
    if names.is_empty() {
        return Ok(false);
    }
    let query = format!(
        "SELECT COUNT(*) FROM nextid_members m WHERE family = {} AND m.member IN ({})",
        bytes(family[0].tag),
        names.join(",")
    );
    Ok(parse::<usize>(session.query(&query).await.map_err(failure)?)? != [names.len()])
}

/// The number of the family whose members were being written when the session's last batch failed, if any.
async fn stopped_at(session: &mut MysqlSession) -> Result<Option<usize>> {
    let rows = session.query("SELECT @family").await.map_err(failure)?;
    Ok(parse::<Option<usize>>(rows)?.pop().flatten())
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
    let (keys, exact) = (list(bytes), "CAST(CONVERT(biz_tag USING utf8mb4) AS BINARY)");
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
    let tags = revisions(adds).into_iter();
    let tags: Vec<_> = tags
        .map(|(tag, revision)| format!("tag = {} AND revision = {revision}", bytes(tag)))
        .collect();
    let mut statements = vec!["SET @family = NULL".to_owned(), "BEGIN".into()];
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
        let (new, in_range) = (step.new, can_step(step));
        statements.push(format!(
            "UPDATE nextid_workers r SET r.mark = {new} WHERE {in_range} AND @holds"
        ));
        statements.push("SET @holds = ROW_COUNT() > 0".into());
    }
    statements
}

/// If the name has got a second row, only the highest is its mark.
fn add_to_tag(table: &LeafTable, add: &Add<'_>) -> [String; 3] {
    let (name, Rise { least, most, floor, count, .. }) = (text(add.tag), add.rise);
    [
        format!("SET @mark = (SELECT MAX(max_id) FROM {table} WHERE biz_tag = {name} {LOCK_AT_ONCE})"),
        "SET @won = CONCAT(@won, ',', COALESCE(@mark, ''))".into(),
        format!(
            "UPDATE {table} SET max_id = GREATEST(max_id, {floor}) + {count}
            WHERE biz_tag = {name} AND max_id = @mark AND max_id BETWEEN {least} AND {most} AND @holds"
        ),
    ]
}

/// Locks the members' rows, and appends their marks to `@won`.
fn read_members(adds: &[Add<'_>]) -> String {
    format!(
        "SET @won = CONCAT(@won, ',',
            (SELECT GROUP_CONCAT(COALESCE(old.mark, '') ORDER BY p) FROM {} {LOCK_AT_ONCE}))",
        with_rows(adds)
    )
}

fn raise_members(adds: &[Add<'_>]) -> String {
    format!(
        "INSERT INTO nextid_members SELECT * FROM (
            SELECT f, m, GREATEST(COALESCE(old.mark, 0), base) + n AS raised FROM {}
            WHERE @holds AND COALESCE(old.mark, 0) BETWEEN low AND high
                AND (n > 0 OR base > COALESCE(old.mark, 0))) risen
        ON DUPLICATE KEY UPDATE mark = raised",
        with_rows(adds)
    )
}

/// A join of the adds, as `item`, with their members' rows, as `old`.
fn with_rows(adds: &[Add<'_>]) -> String {
    let item = |(place, add): (usize, &Add<'_>)| {
        let (family, member) = (bytes(add.tag), bytes(add.member.unwrap_or_default()));
        let Rise { least, most, floor, count, .. } = add.rise;
        format!(
            "SELECT {place} p,{family} f,{member} m,{least} low,{most} high,{floor} base,{count} n"
        )
    };
    let items = adds.iter().enumerate().map(item).collect::<Vec<_>>().join(" UNION ALL ");
    format!(
        "({items}) item LEFT JOIN nextid_members old FORCE INDEX (PRIMARY)
        ON old.family = item.f AND old.member = item.m"
    )
}
