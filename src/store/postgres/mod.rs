//! The PostgreSQL store. Each swap is one statement.
//!
//! A receipt is a row of `nextid_marks` whose name starts with a control character, as no tag's can.

mod cancel;
mod connection;
mod login;
mod schema;
mod standbys;
mod standing;

use async_trait::async_trait;
use connection::{Parameter, column, failure};
use login::Login;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::backend::{Fence, Head, ReceiptStep};
use super::remote::{Pool, Url};
use super::{Backend, Record, Result, Settings, Slot};

const SEGMENT_SLOT: i32 = -1;
const RECEIPT_PREFIX: char = '\u{1}';

pub struct Postgres {
    pool: Pool<Login>,
    create_despite_doubt: bool,
}

impl Postgres {
    pub fn new(url: &Url, settings: &Settings) -> Result<Self> {
        let pool = Pool::new(Login::new(url, settings.timeout)?, url, settings);
        Ok(Self { pool, create_despite_doubt: settings.create_despite_doubt })
    }

    async fn query(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        self.pool
            .read(async |connection| connection.read(sql, parameters).await.map_err(failure))
            .await
    }

    /// Whether the statement changed a row.
    async fn swap(&self, sql: &str, parameters: &[Parameter<'_>]) -> Result<bool> {
        let sql = format!("{sql} RETURNING true");
        self.pool
            .write(async |connection| {
                let reply = connection.write(&[(&sql, parameters)]).await;
                connection.confirm(reply)
            })
            .await
    }

    /// The fence is `$1` to `$4`.
    async fn fenced(&self, sql: &str, at: Fence<'_>, more: &[Parameter<'_>]) -> Result<bool> {
        let revision = at.revision as i64;
        let fence: [Parameter<'_>; 4] = [
            (&at.header, Type::TEXT),
            (&at.tag, Type::TEXT),
            (&revision, Type::INT8),
            (&at.server, Type::TEXT),
        ];
        self.swap(sql, &[&fence, more].concat()).await
    }
}

#[async_trait]
impl Backend for Postgres {
    async fn head(&self) -> Result<Head> {
        self.pool.head().await
    }

    async fn swap_header(&self, old: Option<&str>, new: &str) -> Result<bool> {
        if let Some(old) = old {
            let sql = "UPDATE nextid_store SET header = $1 WHERE header = $2";
            return self.swap(sql, &[(&new, Type::TEXT), (&old, Type::TEXT)]).await;
        }
        let beside_others = self.create_despite_doubt;
        self.pool
            .write(async |connection| schema::create(connection, new, beside_others).await)
            .await
    }

    async fn load(&self, tag: &str) -> Result<Record> {
        let sql = "SELECT NULL, revision, definition FROM nextid_tags WHERE tag = $1
            UNION ALL SELECT slot, mark, NULL FROM nextid_marks WHERE tag = $1";
        let mut record = Record::default();
        for row in self.query(sql, &[(&tag, Type::TEXT)]).await? {
            let number = column::<i64>(&row, 1)? as u64;
            match column(&row, 0)? {
                None => (record.revision, record.definition) = (number, column(&row, 2)?),
                Some(SEGMENT_SLOT) => drop(record.marks.insert(Slot::Segment, number)),
                Some(worker) => drop(record.marks.insert(Slot::Worker(worker as u32), number)),
            }
        }
        Ok(record)
    }

    async fn swap_mark(
        &self,
        at: Fence<'_>,
        slot: Slot,
        old: Option<u64>,
        new: u64,
    ) -> Result<bool> {
        let (slot, old, new) = (slot_number(slot), old.map(|old| old as i64), new as i64);
        let swap = match old {
            None => "INSERT INTO nextid_marks SELECT $2, $5, $7 FROM fence ON CONFLICT DO NOTHING",
            Some(_) => {
                "UPDATE nextid_marks SET mark = $7
                WHERE tag = $2 AND slot = $5 AND mark = $6 AND EXISTS (TABLE fence)"
            }
        };
        let marks: [Parameter<'_>; 3] =
            [(&slot, Type::INT4), (&old, Type::INT8), (&new, Type::INT8)];
        self.fenced(&format!("{} {swap}", mark_fence(at)), at, &marks).await
    }

    async fn swap_mark_and_receipt(
        &self,
        at: Fence<'_>,
        slot: Slot,
        old: u64,
        new: u64,
        receipt: ReceiptStep<'_>,
    ) -> Result<bool> {
        // The mark is compared and locked first, so that once the receipt has moved, nothing can
        // keep the mark from following.
        let sql = format!(
            "{}, held AS (
                SELECT FROM nextid_marks
                WHERE tag = $2 AND slot = $5 AND mark = $6 AND EXISTS (TABLE fence) FOR UPDATE),
            receipt AS (
                UPDATE nextid_marks SET mark = $10
                WHERE tag = $8 AND mark >= $9 AND mark < $10 AND EXISTS (TABLE held) RETURNING true)
            UPDATE nextid_marks SET mark = $7 WHERE tag = $2 AND slot = $5 AND EXISTS (TABLE receipt)",
            mark_fence(at)
        );
        let (slot, row) = (slot_number(slot), receipt_row(receipt.name));
        let [old, new, least, next] = [old, new, receipt.least, receipt.new].map(|n| n as i64);
        let parameters: [Parameter<'_>; 6] = [
            (&slot, Type::INT4),
            (&old, Type::INT8),
            (&new, Type::INT8),
            (&row, Type::TEXT),
            (&least, Type::INT8),
            (&next, Type::INT8),
        ];
        self.fenced(&sql, at, &parameters).await
    }

    async fn swap_definition(&self, at: Fence<'_>, new: &str) -> Result<bool> {
        let swap = match at.revision {
            0 => {
                "INSERT INTO nextid_tags SELECT $2, revision, $5 FROM store ON CONFLICT DO NOTHING"
            }
            _ => {
                "UPDATE nextid_tags t SET revision = store.revision, definition = $5
                FROM store WHERE tag = $2 AND t.revision = $3"
            }
        };
        // The lock on the counter's row makes revisions commit in order.
        let sql = format!(
            "WITH store AS (UPDATE nextid_store SET revision = revision + 1 WHERE {} RETURNING revision)
            {swap}",
            same_store(at)
        );
        self.fenced(&sql, at, &[(&new, Type::TEXT)]).await
    }

    async fn receipts(&self, prefix: &str) -> Result<Vec<(String, u64)>> {
        let sql = "SELECT substr(tag, 2), mark FROM nextid_marks
            WHERE tag >= $1 COLLATE \"C\" AND tag < $2 COLLATE \"C\"";
        // `~` is above every character of a receipt's name.
        let (start, end) = (receipt_row(prefix), receipt_row(prefix) + "~");
        let rows = self.query(sql, &[(&start, Type::TEXT), (&end, Type::TEXT)]).await?;
        rows.iter().map(|row| Ok((column(row, 0)?, column::<i64>(row, 1)? as u64))).collect()
    }

    async fn swap_receipt(&self, name: &str, old: Option<u64>, new: Option<u64>) -> Result<bool> {
        let sql = match (old, new) {
            (None, _) => "INSERT INTO nextid_marks VALUES ($1, 0, $3) ON CONFLICT DO NOTHING",
            (_, None) => "DELETE FROM nextid_marks WHERE tag = $1 AND mark = $2",
            _ => "UPDATE nextid_marks SET mark = $3 WHERE tag = $1 AND mark = $2",
        };
        let (row, [old, new]) = (receipt_row(name), [old, new].map(|n| n.map(|n| n as i64)));
        self.swap(sql, &[(&row, Type::TEXT), (&old, Type::INT8), (&new, Type::INT8)]).await
    }

    async fn changes(&self, since: u64) -> Result<Vec<(String, String)>> {
        let sql = "SELECT tag, definition FROM nextid_tags WHERE revision > $1";
        let rows = self.query(sql, &[(&(since as i64), Type::INT8)]).await?;
        rows.iter().map(|row| Ok((column(row, 0)?, column(row, 1)?))).collect()
    }

    async fn list(&self, after: Option<&str>, most: usize) -> Result<Vec<(String, String)>> {
        // The comparison and the order both follow the column's collation, as its index does.
        let later = if after.is_some() { "WHERE tag > $1" } else { "" };
        let sql =
            format!("SELECT tag, definition FROM nextid_tags {later} ORDER BY tag LIMIT {most}");
        let rows = self.query(&sql, &[(&after, Type::TEXT)]).await?;
        rows.iter().map(|row| Ok((column(row, 0)?, column(row, 1)?))).collect()
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        self.pool.read(async |connection| standing::warnings(connection).await).await
    }
}

/// The condition on the row of `nextid_store`. A pooler can change servers under a live connection,
/// so the statement itself must ask which server runs it.
fn same_store(at: Fence<'_>) -> String {
    match at.server {
        Some(_) => format!("header = $1 AND {} = $4", standing::SERVER),
        None => "header = $1".into(),
    }
}

/// The share locks make a change to the header or the definition wait for a swap, or win over it.
fn mark_fence(at: Fence<'_>) -> String {
    format!(
        "WITH store AS (SELECT FROM nextid_store WHERE {} FOR SHARE),
        fence AS (
            SELECT FROM nextid_tags WHERE tag = $2 AND revision = $3 AND EXISTS (TABLE store) FOR SHARE)",
        same_store(at)
    )
}

fn slot_number(slot: Slot) -> i32 {
    match slot {
        Slot::Segment => SEGMENT_SLOT,
        Slot::Worker(worker) => worker as i32,
    }
}

fn receipt_row(name: &str) -> String {
    format!("{RECEIPT_PREFIX}{name}")
}
