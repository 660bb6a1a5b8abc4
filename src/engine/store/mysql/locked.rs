//! Asks which marks someone else's transaction holds.

use super::gaps::LockedGaps;
use super::leaf_table::LeafTable;
use super::session::{MysqlSession, broken_off};
use super::sql::{bytes, text};
use super::swaps::SwapSql;
use crate::engine::store::backend::MarkName;
use crate::engine::store::{Result, Slot};

/// Older servers skip the comments, and give up after a second.
const UNLESS_LOCKED: &str = "FOR UPDATE /*!80001 SKIP LOCKED */ /*M!100600 SKIP LOCKED */";

/// Does what [`Backend::locked`](crate::engine::store::Backend::locked) describes. It takes its turn as a batch of
/// adds does, and so meets none of their locks.
pub async fn find(
    session: &mut MysqlSession,
    gaps: &LockedGaps,
    marks: &[MarkName<'_>],
) -> Result<Vec<bool>> {
    let tags: Vec<_> = marks.iter().map(|mark| bytes(mark.tag)).collect();
    let is_locked = |mark: &MarkName<'_>| {
        let count = format!("SELECT COUNT(*) FROM {}", row(&session.table, mark));
        match mark.member {
            Some(_) if gaps.bars(mark.tag) => format!("({count} {UNLESS_LOCKED}) = 0"),
            _ => format!("({count}) > ({count} {UNLESS_LOCKED})"),
        }
    };
    let statements = vec![
        "BEGIN".into(),
        format!(
            "SELECT COUNT(*) FROM nextid_tags FORCE INDEX (PRIMARY) WHERE tag IN ({}) FOR UPDATE",
            tags.join(",")
        ),
        format!(
            "SELECT CONCAT({}) INTO @won",
            marks.iter().map(is_locked).collect::<Vec<_>>().join(",")
        ),
        "ROLLBACK".into(),
    ];
    let question = SwapSql { gives_way: true, ..SwapSql::unanswered(statements) };
    match session.write(question).await? {
        None => Ok(vec![false; marks.len()]),
        Some(digits) if digits.len() == marks.len() => {
            Ok(digits.chars().map(|digit| digit == '1').collect())
        }
        Some(_) => Err(broken_off()),
    }
}

/// The mark's table, and the condition for its row.
fn row(table: &LeafTable, mark: &MarkName<'_>) -> String {
    let key = bytes(mark.tag);
    match (mark.member, mark.slot) {
        (Some(member), _) => {
            format!("nextid_members m WHERE family = {key} AND m.member = {}", bytes(member))
        }
        (None, Slot::Segment) => format!("{table} WHERE biz_tag = {}", text(mark.tag)),
        (None, Slot::Worker(worker)) => {
            format!("nextid_workers WHERE tag = {key} AND worker = {worker}")
        }
    }
}
