//! The statements of each swap. They depend on nothing but the tables, so a replica that runs them
//! again gets the same result.
//!
//! Share locks on the header and the definition make a change to either wait for a swap, or win over
//! it. Galera compares only what its members write, and not what they lock. So there, the swap of a
//! mark also raises the counter in the header's row, which every such change writes too.

use super::dialect::Dialect;
use super::sql::{bytes, receipt_key, text};
use crate::store::Slot;
use crate::store::backend::{Fence, ReceiptStep};

/// Follows the statement that decides whether a swap has won.
const NOTE_CHANGES: &str = "SET @changed = ROW_COUNT()";

const FENCE_TABLES: &str = "nextid_store s STRAIGHT_JOIN nextid_tags t";
const RAISE_COUNTER: &str = "s.revision = s.revision + 1";

pub struct Swap {
    /// No other server may run it.
    pub server: Option<String>,
    /// They set `@changed` above 0 if the swap has won.
    pub statements: Vec<String>,
    /// They make one transaction, and each needs a round trip of its own. If Galera aborts a
    /// transaction between two statements that were sent together, it may report no error.
    pub one_by_one: bool,
}

impl Swap {
    fn new(server: Option<&str>, statement: String) -> Self {
        let statements = vec![statement, NOTE_CHANGES.into()];
        Self { server: server.map(Into::into), statements, one_by_one: false }
    }
}

pub fn header(old: Option<&str>, new: &str) -> Swap {
    let statement = match (old.map(bytes), bytes(new)) {
        (None, new) => format!("INSERT INTO nextid_store VALUES (1, {new}, 0)"),
        (Some(old), new) => format!("UPDATE nextid_store SET header = {new} WHERE header = {old}"),
    };
    Swap::new(None, statement)
}

/// Makes a row that reads as no definition.
pub fn blank_definition(at: Fence<'_>) -> Swap {
    Swap::new(at.server, format!("INSERT INTO nextid_tags VALUES ({}, 0, NULL)", bytes(at.tag)))
}

/// The lock on the counter's row makes revisions commit in order. The server may assign in either
/// order, so the tag's revision is the counter's new value or one more.
pub fn definition(at: Fence<'_>, new: &str) -> Swap {
    let (new, unchanged) = (bytes(new), unchanged(at));
    let statement = format!(
        "UPDATE {FENCE_TABLES} SET t.revision = s.revision + 1, t.definition = {new}, {RAISE_COUNTER}
        WHERE {unchanged}"
    );
    Swap::new(at.server, statement)
}

pub fn first_mark(dialect: Dialect, at: Fence<'_>, slot: Slot, new: u64) -> Swap {
    let (name, key, fence) = (text(at.tag), bytes(at.tag), locked_and_unchanged(at));
    let statement = match slot {
        // Leaf needs a step to serve the row; nextid never reads it. The table may have no unique
        // key, so the place of the row is locked.
        Slot::Segment => format!(
            "INSERT INTO leaf_alloc (biz_tag, max_id, step) SELECT {name}, {new}, 1000 FROM DUAL
            WHERE {fence}
            AND NOT EXISTS (SELECT 1 FROM leaf_alloc WHERE biz_tag = {name} LOCK IN SHARE MODE)"
        ),
        Slot::Worker(worker) => format!(
            "INSERT INTO nextid_workers SELECT {key}, {worker}, {new} FROM DUAL WHERE {fence}"
        ),
    };
    let mut swap = Swap::new(at.server, statement);
    if dialect.is_galera {
        let begin = ["BEGIN".into(), format!("UPDATE nextid_store s SET {RAISE_COUNTER}")];
        swap.statements = begin.into_iter().chain(swap.statements).collect();
        swap.statements.push("COMMIT".into());
        swap.one_by_one = true;
    }
    swap
}

/// One `UPDATE` of all the tables that take part.
pub fn mark(
    dialect: Dialect,
    at: Fence<'_>,
    slot: Slot,
    old: u64,
    new: u64,
    receipt: Option<ReceiptStep<'_>>,
) -> Swap {
    let (mut tables, mut changes, mut conditions) = (Vec::new(), Vec::new(), Vec::new());
    if dialect.is_galera {
        tables.push(FENCE_TABLES.into());
        changes.push(RAISE_COUNTER.into());
        conditions.push(unchanged(at));
    } else {
        conditions.push(locked_and_unchanged(at));
    }
    let (name, key) = (text(at.tag), bytes(at.tag));
    match slot {
        // If the name has got a second row, only the highest is its mark.
        Slot::Segment => {
            tables.push(format!(
                "(leaf_alloc m
                LEFT JOIN leaf_alloc higher ON higher.biz_tag = {name} AND higher.max_id > {old})"
            ));
            changes.push(format!("m.max_id = {new}"));
            conditions
                .push(format!("m.biz_tag = {name} AND m.max_id = {old} AND higher.max_id IS NULL"));
        }
        Slot::Worker(worker) => {
            tables.push("nextid_workers m".into());
            changes.push(format!("m.mark = {new}"));
            conditions.push(format!("m.tag = {key} AND m.worker = {worker} AND m.mark = {old}"));
        }
    }
    if let Some(ReceiptStep { name, least, new }) = receipt {
        tables.push("nextid_workers r".into());
        changes.push(format!("r.mark = {new}"));
        conditions.push(format!(
            "r.tag = {} AND r.worker = 0 AND r.mark >= {least} AND r.mark < {new}",
            receipt_key(name)
        ));
    }
    let statement = format!(
        "UPDATE {} SET {} WHERE {}",
        tables.join(" STRAIGHT_JOIN "),
        changes.join(", "),
        conditions.join(" AND ")
    );
    Swap::new(at.server, statement)
}

pub fn receipt(name: &str, old: Option<u64>, new: Option<u64>) -> Swap {
    let key = receipt_key(name);
    let row = |old| format!("tag = {key} AND worker = 0 AND mark = {old}");
    let statement = match (old, new) {
        (None, Some(new)) => format!("INSERT INTO nextid_workers VALUES ({key}, 0, {new})"),
        (Some(old), Some(new)) => {
            format!("UPDATE nextid_workers SET mark = {new} WHERE {}", row(old))
        }
        (Some(old), None) => format!("DELETE FROM nextid_workers WHERE {}", row(old)),
        (None, None) => unreachable!("old and new differ"),
    };
    Swap::new(None, statement)
}

/// A condition on [`FENCE_TABLES`].
fn unchanged(at: Fence<'_>) -> String {
    let (header, tag, revision) = (bytes(at.header), bytes(at.tag), at.revision);
    format!("s.one = 1 AND s.header = {header} AND t.tag = {tag} AND t.revision = {revision}")
}

fn locked_and_unchanged(at: Fence<'_>) -> String {
    format!("EXISTS (SELECT 1 FROM {FENCE_TABLES} WHERE {} LOCK IN SHARE MODE)", unchanged(at))
}
