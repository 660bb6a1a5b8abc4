//! Random names, for a new store, one run of a node, or one connection.

use super::{Error, Result};

/// Returns 64 random bits as 16 hex digits.
pub(super) fn random_id() -> Result<String> {
    Ok(format!("{:016x}", getrandom::u64().map_err(|error| Error::Down(error.to_string()))?))
}
