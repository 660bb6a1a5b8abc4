//! Turns the driver's rows and errors into the store's own values and errors.

use tokio_postgres::error::SqlState;
use tokio_postgres::types::FromSql;
use tokio_postgres::{Row, SimpleQueryRow};

use crate::engine::store::add::no_member_table;
use crate::engine::store::{Error, Result};

pub fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(failure)
}

/// Reads a number from a row of text. `None` stands for null.
pub fn number(row: &SimpleQueryRow, index: usize) -> Result<Option<i64>> {
    row.try_get(index).map_err(failure)?.map(str::parse).transpose().map_err(Error::down)
}

/// Converts a driver's error. A value that the database can't hold is [`Error::Rejected`], and
/// anything else is [`Error::Down`].
pub fn failure(error: tokio_postgres::Error) -> Error {
    match error.as_db_error() {
        // A data exception, such as a name that the database's encoding can't hold.
        Some(db) if db.code().code().starts_with("22") => Error::Rejected(db.message().into()),
        // A missing table or right. It must not stop the tags that have no use for that table.
        Some(db)
            if db.code().code().starts_with("42") && db.message().contains("nextid_members") =>
        {
            Error::Rejected(no_member_table(db.message()))
        }
        Some(db) if *db.code() == SqlState::LOCK_NOT_AVAILABLE => Error::Locked,
        Some(db) if *db.code() == SqlState::INVALID_COLUMN_REFERENCE => Error::Down(format!(
            "one of its tables lacks its primary key, which a restore must bring too: {}",
            db.message()
        )),
        Some(db) => Error::Down(db.message().into()),
        None => Error::down(error),
    }
}
