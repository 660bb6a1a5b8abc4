//! Reads a batch of tags from our own tables and from Leaf's.

use super::leaf;
use super::replies::{failure, parse};
use super::session::MysqlSession;
use super::sql::{bytes, text};
use crate::engine::store::{Record, Result, Slot};

/// What a row has in place of a worker's number, if it is from one of the other two tables.
const DEFINITION: i32 = -2;
const SEGMENT: i32 = -1;

/// Reads the record of each tag, in order.
///
/// Each row of the query has four columns: the tag's position in `tags`, counted from 1; a worker
/// number, [`DEFINITION`] or [`SEGMENT`]; the mark or the revision; and the definition or Leaf's
/// name.
pub async fn records(session: &mut MysqlSession, tags: &[&str]) -> Result<Vec<Record>> {
    let table = session.table.clone();
    let keys = tags.iter().map(|tag| bytes(tag)).collect::<Vec<_>>().join(", ");
    let ours = format!(
        "SELECT FIELD(tag, {keys}), {DEFINITION}, revision, definition
        FROM nextid_tags WHERE tag IN ({keys})
        UNION ALL SELECT FIELD(tag, {keys}), worker, mark, NULL
        FROM nextid_workers WHERE tag IN ({keys})"
    );
    // The collation of Leaf's table may take one row for several names, so each asks for itself.
    let leafs = (1..).zip(tags).map(|(position, tag)| {
        format!(
            " UNION ALL SELECT {position}, {SEGMENT}, max_id, CAST(CONVERT(biz_tag USING utf8mb4) AS BINARY)
            FROM {table} WHERE biz_tag = {}",
            text(tag)
        )
    });
    // One statement reads all three tables as they were at one moment.
    let all = ours.clone() + &leafs.collect::<String>();
    let (rows, cannot_hold) = match session.query(&all).await {
        Ok(rows) => (rows, None),
        Err(error) => match leaf::cannot_hold(&error) {
            // A batch is rejected instead, until the name that is at fault comes alone.
            Some(cause) if tags.len() == 1 => {
                (session.query(&ours).await.map_err(failure)?, Some(cause))
            }
            _ => return Err(failure(error)),
        },
    };
    let (leaf_rows, our_rows) = rows.into_iter().partition(|row| row.get(1) == Some(SEGMENT));
    let mut records = vec![Record::default(); tags.len()];
    for (position, part, number, definition) in
        parse::<(usize, i32, u64, Option<String>)>(our_rows)?
    {
        let record = &mut records[position - 1];
        if part == DEFINITION {
            record.revision = number;
            record.definition = definition;
        } else {
            record.marks.insert(Slot::Worker(part as u32), number);
        }
    }
    let mut in_leaf: Vec<_> = tags.iter().map(|_| Vec::new()).collect();
    for (position, _, max_id, biz_tag) in parse::<(usize, i32, _, _)>(leaf_rows)? {
        in_leaf[position - 1].push(leaf::LeafRow { biz_tag, max_id });
    }
    for ((record, tag), rows) in records.iter_mut().zip(tags).zip(in_leaf) {
        if let Some(mark) = leaf::mark(tag, &rows) {
            record.marks.insert(Slot::Segment, mark);
        }
        record.no_segment =
            cannot_hold.clone().or_else(|| leaf::why_no_segment(table.name(), tag, &rows));
    }
    Ok(records)
}
