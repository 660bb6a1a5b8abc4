//! Turns the driver's rows and errors into the store's own values and errors.

use mysql_async::prelude::FromRow;
use mysql_async::{IoError, Row};

use super::leaf;
use crate::engine::store::add::no_member_table;
use crate::engine::store::{Error, Result};

/// The error code for a table that doesn't exist, as in a store that is not yet created.
pub const NO_SUCH_TABLE: u16 = 1146;
/// The error code for a table that this user has no right to.
pub const TABLE_DENIED: u16 = 1142;

/// Converts each row to a `T`. A value that doesn't fit gives [`Error::Rejected`].
pub fn parse<T: FromRow>(rows: Vec<Row>) -> Result<Vec<T>> {
    let malformed = |_| Error::Rejected("its row holds a value that is not valid".into());
    rows.into_iter().map(|row| T::from_row_opt(row).map_err(malformed)).collect()
}

/// The rows of a reply, or `None` if it is an error whose code is in `expected`.
pub fn rows_unless(
    reply: mysql_async::Result<Vec<Row>>,
    expected: &[u16],
) -> Result<Option<Vec<Row>>> {
    match reply {
        Err(error) if code(&error).is_some_and(|code| expected.contains(&code)) => Ok(None),
        reply => reply.map(Some).map_err(failure),
    }
}

/// Converts a driver's error. A name that Leaf's table can't hold is [`Error::Rejected`], and so is
/// a table of members that is missing or closed to this user. Anything else is [`Error::Down`].
pub fn failure(error: mysql_async::Error) -> Error {
    if let mysql_async::Error::Server(error) = &error
        && [NO_SUCH_TABLE, TABLE_DENIED].contains(&error.code)
        && error.message.contains("nextid_members")
    {
        return Error::Rejected(no_member_table(&error.message));
    }
    leaf::cannot_hold(&error).map_or_else(|| Error::Down(cause(&error)), Error::Rejected)
}

/// The error's text, without the "Input/output error:" that the driver puts twice before a broken connection's.
pub fn cause(error: &mysql_async::Error) -> String {
    match error {
        mysql_async::Error::Io(IoError::Io(error)) => error.to_string(),
        mysql_async::Error::Io(error) => error.to_string(),
        error => error.to_string(),
    }
}

/// The server's code for an error. `None` if the error did not come from the server.
pub fn code(error: &mysql_async::Error) -> Option<u16> {
    if let mysql_async::Error::Server(error) = error { Some(error.code) } else { None }
}
