//! A batch of first segments, as one transaction of a few statements. It wins or loses as a whole.

use super::leaf_table::LeafTable;
use super::sql::{bytes, error_if, text};
use super::swaps::{SwapSql, can_step};
use crate::engine::store::backend::{Fence, FirstSegment, ReceiptStep};

/// The statements, which leave one digit for the whole batch in `@won`.
///
/// They lock the header's row first, as a change of a definition does. A definition's revision can be one above
/// the counter there, so these begin two above it.
pub fn statements(
    table: &LeafTable,
    at: Fence<'_>,
    firsts: &[FirstSegment<'_>],
    step: ReceiptStep<'_>,
) -> SwapSql {
    let list = |separator, item: fn(&FirstSegment<'_>) -> String| {
        firsts.iter().map(item).collect::<Vec<_>>().join(separator)
    };
    let keys = list(",", |first| bytes(first.tag));
    let names = list(",", |first| text(first.tag));
    let unchanged = list(" OR ", |first| {
        format!("tag = {} AND revision = {}", bytes(first.tag), first.revision)
    });
    // Leaf needs a step to serve a row; nextid never reads it.
    let rows = list(",", |first| format!("({}, {}, 1000)", text(first.tag), first.end));
    let definitions = list(",", |first| bytes(first.definition));
    let count = firsts.len();
    let require =
        |condition: &str| format!("SET @won = {}", error_if(&format!("NOT ({condition})")));
    let statements = vec![
        "BEGIN".into(),
        format!(
            "SET @base = (SELECT revision + 1 FROM nextid_store WHERE one = 1 AND header = {} FOR UPDATE)",
            bytes(at.header)
        ),
        require("@base IS NOT NULL"),
        format!("UPDATE nextid_workers r SET r.mark = {} WHERE {}", step.new, can_step(step)),
        "SET @holds = ROW_COUNT() > 0".into(),
        format!(
            "SET @holds = @holds AND {count} =
                (SELECT COUNT(*) FROM nextid_tags FORCE INDEX (PRIMARY) WHERE {unchanged} FOR UPDATE)"
        ),
        // The table may have no unique key, so the places of the rows are locked.
        format!("SET @holds = @holds AND 0 = (SELECT COUNT(*) FROM {table} WHERE biz_tag IN ({names}) FOR UPDATE)"),
        require("@holds"),
        format!("INSERT INTO {table} (biz_tag, max_id, step) VALUES {rows}"),
        // Its collation may take two of the names for one.
        format!("SET @holds = {count} = (SELECT COUNT(DISTINCT biz_tag) FROM {table} WHERE biz_tag IN ({names}))"),
        require("@holds"),
        format!(
            "UPDATE nextid_tags SET revision = @base + FIELD(tag, {keys}),
                definition = ELT(FIELD(tag, {keys}), {definitions})
            WHERE tag IN ({keys})"
        ),
        format!("UPDATE nextid_store SET revision = @base + {count} WHERE one = 1"),
        "COMMIT".into(),
        "SET @won = '1'".into(),
    ];
    SwapSql { server: at.server.map(Into::into), items: 1, ..SwapSql::unanswered(statements) }
}
