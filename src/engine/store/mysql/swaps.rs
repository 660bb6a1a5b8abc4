//! The statements of each swap. They depend on nothing but the tables, so a replica that runs them
//! again gets the same result.
//!
//! Share locks on the header and the definition make a change to either wait for a swap, or win over
//! it. Galera compares only what its members write, and not what they lock. So there, each swap that
//! locks the header's row also raises the counter in it, which every such change writes too. A lock alone would
//! not just miss the change: MariaDB can then stall the whole cluster for 50 s, with the swap waiting for its
//! turn to commit, and another member's write waiting for the lock.
//!
//! A batch of several is one transaction, with the statement of each swap as it would be alone. It
//! locks the header's row first. A batch of moves shares that lock, and takes its marks in the order
//! of their names. So batches wait for each other instead of deadlocking.

use super::dialect::Dialect;
use super::leaf_table::LeafTable;
use super::sql::{bytes, receipt_key, text};
use crate::engine::store::Slot;
use crate::engine::store::backend::{DefinitionSwap, Fence, MarkSwap, ReceiptStep};

/// Appends to `@won` whether the statement before it has changed a row, and so has won.
const NOTE_CHANGES: &str = "SET @won = CONCAT(@won, ROW_COUNT() > 0)";

const FENCE_TABLES: &str = "nextid_store s STRAIGHT_JOIN nextid_tags t";
/// Raises the counter in the header's row, which is called `s`.
pub const RAISE_COUNTER: &str = "s.revision = s.revision + 1";

/// The SQL for one swap, or for a batch of them.
pub struct SwapSql {
    /// The only server that may run it. With `None`, any may.
    pub server: Option<String>,
    /// The statements. For each item, they append 1 to `@won` if it has won, and otherwise 0. Those
    /// of a batch of adds leave their own answer there.
    pub statements: Vec<String>,
    pub items: usize,
    /// Whether each statement needs a round trip of its own, although they make one transaction. If
    /// Galera aborts a transaction between two statements that were sent together, it may report no
    /// error.
    pub one_by_one: bool,
    /// A condition that must hold afterwards, or the tables were restored and the caller owns nothing.
    pub in_place: Option<String>,
    /// Whether it gives up on a row that is locked, which an open transaction may keep for hours.
    pub gives_way: bool,
}

impl SwapSql {
    /// One statement, which wins if it changes a row.
    pub fn new(server: Option<&str>, statement: String) -> Self {
        let statements = vec![statement, NOTE_CHANGES.into()];
        Self { server: server.map(Into::into), items: 1, ..Self::unanswered(statements) }
    }

    /// Statements that neither win nor lose, for any server.
    pub fn unanswered(statements: Vec<String>) -> Self {
        Self {
            server: None,
            statements,
            items: 0,
            one_by_one: false,
            in_place: None,
            gives_way: false,
        }
    }

    /// One statement whose fence only locks the header's row. On Galera it becomes a transaction that writes it.
    fn fenced_by_lock(dialect: Dialect, at: Fence<'_>, statement: String) -> Self {
        if !dialect.is_galera {
            return Self::new(at.server, statement);
        }
        let statements = vec![
            "BEGIN".into(),
            format!("UPDATE nextid_store s SET {RAISE_COUNTER}"),
            statement,
            NOTE_CHANGES.into(),
            "COMMIT".into(),
        ];
        let server = at.server.map(Into::into);
        Self { server, items: 1, one_by_one: true, ..Self::unanswered(statements) }
    }

    /// Takes `lock` on the header's row, and runs the statements of `before` and then of `items`.
    fn batch(at: Fence<'_>, lock: &str, before: Vec<String>, items: Vec<String>) -> Self {
        let lock = format!("SET @locked = (SELECT one FROM nextid_store WHERE one = 1 {lock})");
        let count = items.len();
        let mut statements = vec!["BEGIN".into(), lock];
        statements.extend(before);
        for item in items {
            statements.extend([item, NOTE_CHANGES.into()]);
        }
        statements.push("COMMIT".into());
        Self { server: at.server.map(Into::into), items: count, ..Self::unanswered(statements) }
    }
}

/// Replaces the header if it is still `old`, or inserts the first one.
pub fn header(old: Option<&str>, new: &str, server: Option<&str>) -> SwapSql {
    let new = bytes(new);
    let statement = match old.map(bytes) {
        None => format!("INSERT INTO nextid_store VALUES (1, {new}, 0)"),
        Some(old) => format!("UPDATE nextid_store SET header = {new} WHERE header = {old}"),
    };
    SwapSql::new(server, statement)
}

/// Makes a row that reads as no definition.
pub fn blank_definition(at: Fence<'_>, tag: &str) -> SwapSql {
    SwapSql::new(at.server, format!("INSERT INTO nextid_tags VALUES {}", blank_row(tag)))
}

/// Writes a batch of definitions. For a batch of one new tag, the caller must first have run its
/// [`blank_definition`].
pub fn definitions(at: Fence<'_>, swaps: &[DefinitionSwap<'_>]) -> SwapSql {
    if let [swap] = swaps {
        return SwapSql::new(at.server, definition(at, swap));
    }
    let new: Vec<_> = swaps.iter().filter(|s| s.revision == 0).map(|s| blank_row(s.tag)).collect();
    let mut before = Vec::new();
    if !new.is_empty() {
        let rows = new.join(", ");
        before.push(format!(
            "INSERT INTO nextid_tags VALUES {rows} ON DUPLICATE KEY UPDATE revision = revision"
        ));
    }
    let items = swaps.iter().map(|swap| definition(at, swap)).collect();
    SwapSql::batch(at, "FOR UPDATE", before, items)
}

/// Creates or moves a batch of marks, which the caller has sorted by tag.
pub fn marks(
    dialect: Dialect,
    table: &LeafTable,
    at: Fence<'_>,
    swaps: &[MarkSwap<'_>],
    receipt: Option<ReceiptStep<'_>>,
) -> SwapSql {
    match swaps {
        [swap @ MarkSwap { old: None, .. }] => {
            SwapSql::fenced_by_lock(dialect, at, first_mark(table, at, swap, false))
        }
        [swap] => SwapSql::new(at.server, moved_mark(dialect, table, at, swap, receipt)),
        // Two transactions that lock the same gap and then insert there would deadlock.
        [MarkSwap { old: None, .. }, ..] => {
            let items = swaps.iter().map(|swap| first_mark(table, at, swap, true)).collect();
            SwapSql::batch(at, "FOR UPDATE", Vec::new(), items)
        }
        _ => {
            let mut before = Vec::new();
            let mut if_stepped = "";
            if let Some(step) = receipt {
                let new = step.new;
                let in_range = can_step(step);
                before.push(format!("UPDATE nextid_workers r SET r.mark = {new} WHERE {in_range}"));
                before.push("SET @stepped = ROW_COUNT()".into());
                // The binary log gives a replica the value of a variable along with the statement.
                if_stepped = " AND @stepped > 0";
            }
            let items =
                swaps.iter().map(|swap| moved_mark(dialect, table, at, swap, None) + if_stepped);
            SwapSql::batch(at, "LOCK IN SHARE MODE", before, items.collect())
        }
    }
}

fn blank_row(tag: &str) -> String {
    format!("({}, 0, NULL)", bytes(tag))
}

/// The statement that writes one definition. The lock on the counter's row makes revisions commit
/// in order. The server may assign in either order, so the tag's revision is the counter's new
/// value or one more.
fn definition(at: Fence<'_>, swap: &DefinitionSwap<'_>) -> String {
    let new = bytes(swap.new);
    let unchanged = unchanged(at, swap.tag, swap.revision);
    format!(
        "UPDATE {FENCE_TABLES} SET t.revision = s.revision + 1, t.definition = {new}, {RAISE_COUNTER}
        WHERE {unchanged}"
    )
}

/// The statement that creates a mark. Alone, it may lose by a duplicate key. In a batch that error
/// would undo the other swaps, so it first checks that the row is absent.
fn first_mark(table: &LeafTable, at: Fence<'_>, swap: &MarkSwap<'_>, in_batch: bool) -> String {
    let (name, key) = (text(swap.tag), bytes(swap.tag));
    let new = swap.new;
    let fence = locked_and_unchanged(at, swap);
    let unless = |row| format!("AND NOT EXISTS (SELECT 1 FROM {row} LOCK IN SHARE MODE)");
    match swap.slot {
        // Leaf needs a step to serve the row; nextid never reads it. The table may have no unique
        // key, so the place of the row is locked.
        Slot::Segment => format!(
            "INSERT INTO {table} (biz_tag, max_id, step) SELECT {name}, {new}, 1000 FROM DUAL
            WHERE {fence} {}",
            unless(format!("{table} WHERE biz_tag = {name}"))
        ),
        Slot::Worker(worker) => {
            let row = format!("nextid_workers WHERE tag = {key} AND worker = {worker}");
            let absent = if in_batch { unless(row) } else { String::new() };
            format!(
                "INSERT INTO nextid_workers SELECT {key}, {worker}, {new} FROM DUAL
                WHERE {fence} {absent}"
            )
        }
    }
}

/// The statement that moves a mark: one `UPDATE` of all the tables that take part. It ends with its
/// conditions, so that a caller can append one.
fn moved_mark(
    dialect: Dialect,
    table: &LeafTable,
    at: Fence<'_>,
    swap: &MarkSwap<'_>,
    receipt: Option<ReceiptStep<'_>>,
) -> String {
    let old = swap.old.expect("no batch mixes first marks with moves");
    let new = swap.new;
    let mut tables = Vec::new();
    let mut changes = Vec::new();
    let mut conditions = Vec::new();
    if dialect.is_galera {
        tables.push(FENCE_TABLES.into());
        changes.push(RAISE_COUNTER.into());
        conditions.push(unchanged(at, swap.tag, swap.revision));
    } else {
        conditions.push(locked_and_unchanged(at, swap));
    }
    let (name, key) = (text(swap.tag), bytes(swap.tag));
    match swap.slot {
        // If the name has got a second row, only the highest is its mark.
        Slot::Segment => {
            tables.push(format!(
                "({table} m
                LEFT JOIN {table} higher ON higher.biz_tag = {name} AND higher.max_id > {old})"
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
    if let Some(step) = receipt {
        tables.push("nextid_workers r".into());
        changes.push(format!("r.mark = {}", step.new));
        conditions.push(can_step(step));
    }
    format!(
        "UPDATE {} SET {} WHERE {}",
        tables.join(" STRAIGHT_JOIN "),
        changes.join(", "),
        conditions.join(" AND ")
    )
}

/// The condition that the receipt's row, as `r`, has a value from which it may take this step.
pub fn can_step(ReceiptStep { name, least, new }: ReceiptStep<'_>) -> String {
    let key = receipt_key(name);
    format!("r.tag = {key} AND r.worker = 0 AND r.mark >= {least} AND r.mark < {new}")
}

/// Creates, changes or deletes a receipt, if the header is unchanged and its value is still `old`.
pub fn receipt(
    dialect: Dialect,
    at: Fence<'_>,
    name: &str,
    old: Option<u64>,
    new: Option<u64>,
) -> SwapSql {
    let key = receipt_key(name);
    let fence = format!(
        "EXISTS (SELECT 1 FROM nextid_store WHERE one = 1 AND header = {} LOCK IN SHARE MODE)",
        bytes(at.header)
    );
    let row = |old| format!("{fence} AND tag = {key} AND worker = 0 AND mark = {old}");
    let statement = match (old, new) {
        (None, Some(new)) => {
            format!("INSERT INTO nextid_workers SELECT {key}, 0, {new} FROM DUAL WHERE {fence}")
        }
        (Some(old), Some(new)) => {
            format!("UPDATE nextid_workers SET mark = {new} WHERE {}", row(old))
        }
        (Some(old), None) => format!("DELETE FROM nextid_workers WHERE {}", row(old)),
        (None, None) => unreachable!("old and new differ"),
    };
    SwapSql::fenced_by_lock(dialect, at, statement)
}

/// The condition on [`FENCE_TABLES`] that the header and the tag's revision are as they were read.
fn unchanged(at: Fence<'_>, tag: &str, revision: u64) -> String {
    let (header, tag) = (bytes(at.header), bytes(tag));
    format!("s.one = 1 AND s.header = {header} AND t.tag = {tag} AND t.revision = {revision}")
}

fn locked_and_unchanged(at: Fence<'_>, swap: &MarkSwap<'_>) -> String {
    let unchanged = unchanged(at, swap.tag, swap.revision);
    format!("EXISTS (SELECT 1 FROM {FENCE_TABLES} WHERE {unchanged} LOCK IN SHARE MODE)")
}
