//! Values as they are written into statements. A swap is several statements in one round trip, and
//! those can't be prepared. So all text goes in as hexadecimal, which can't be read as anything else.

/// Starts the `tag` of a receipt, which is a row of `nextid_workers`. No tag's name has a control
/// character, so the two can't clash.
const RECEIPT_PREFIX: char = '\u{1}';

/// A literal that compares byte for byte.
pub fn bytes(value: &str) -> String {
    format!("X'{}'", hex::encode(value))
}

/// A literal that compares by the collation of the column.
pub fn text(value: &str) -> String {
    format!("_utf8mb4 {}", bytes(value))
}

/// The `tag` of a receipt's row. Its `worker` is 0.
pub fn receipt_key(name: &str) -> String {
    bytes(&format!("{RECEIPT_PREFIX}{name}"))
}

/// What follows `FROM`, for the receipts whose names start with `prefix`.
pub fn receipts_under(prefix: &str) -> String {
    let (first, end) = (receipt_key(prefix), receipt_key(&format!("{prefix}\u{7f}")));
    format!("nextid_workers WHERE tag >= {first} AND tag < {end}")
}

/// An empty text, or else an error that stops the statements that follow. MySQL has no plainer way to
/// raise one.
pub fn error_if(condition: &str) -> String {
    format!("(SELECT '' UNION ALL SELECT '' FROM DUAL WHERE {condition})")
}
