//! What Leaf's table says of a name. The table is not ours: it may have any collation, and no key.

use super::leaf_table::LeafTable;

/// The error codes for a name that the table's character set or width can't hold.
const UNFIT_TEXT: [u16; 7] = [1267, 1270, 1271, 1300, 1366, 1406, 3988];

/// A query for the unique keys that keep a name to one row.
pub fn unique_keys(table: &LeafTable) -> String {
    format!(
        "SELECT index_name FROM information_schema.statistics WHERE {} AND non_unique = 0
        GROUP BY index_name HAVING COUNT(*) = 1 AND LOWER(MAX(column_name)) = 'biz_tag'",
        table.in_catalog()
    )
}

/// The warning for a table in which [`unique_keys`] finds nothing.
pub fn no_unique_key(table: &LeafTable) -> String {
    let name = table.name();
    let table = if table.is_renamed() { &table.to_string() } else { name };
    format!(
        "{name} lets a name have two rows, from which other programs could repeat IDs; mend it \
         with: ALTER TABLE {table} ADD UNIQUE (biz_tag)"
    )
}

/// A row that the table's collation takes for the name that was asked for.
pub struct LeafRow {
    pub biz_tag: String,
    pub max_id: Option<String>,
}

impl LeafRow {
    fn mark(&self) -> Option<u64> {
        self.max_id.as_ref()?.parse::<i64>().ok()?.try_into().ok()
    }
}

/// The highest mark of the rows with exactly this name.
pub fn mark(tag: &str, rows: &[LeafRow]) -> Option<u64> {
    rows.iter().filter(|row| row.biz_tag == tag).filter_map(LeafRow::mark).max()
}

/// Why these rows can't keep the tag's segment mark. `None` if they can.
pub fn why_no_segment(table: &str, tag: &str, rows: &[LeafRow]) -> Option<String> {
    if let Some(LeafRow { biz_tag: other, .. }) = rows.iter().find(|row| row.biz_tag != tag) {
        return Some(format!(
            "the collation of {table} takes this name for {other:?}; choose another"
        ));
    }
    match rows {
        [] => None,
        [row] if row.mark().is_some() => None,
        [_] => Some(format!(
            "its max_id in {table} is not valid; set it above every ID that was issued"
        )),
        _ => Some(format!(
            "{table} has {} rows with this name; keep only the one with the highest max_id",
            rows.len()
        )),
    }
}

/// The cause, if this error says that the table can't hold a name.
pub fn cannot_hold(error: &mysql_async::Error) -> Option<String> {
    match error {
        mysql_async::Error::Server(error) if UNFIT_TEXT.contains(&error.code) => {
            Some(format!("Leaf's table can't hold this name ({}); choose another", error.message))
        }
        _ => None,
    }
}
