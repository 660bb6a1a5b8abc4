//! Reads the headers, tags and chunks of formats 1 and 2. It writes only chunks, for a store that is replayed
//! or repaired before its upgrade.
//!
//! They kept running totals of skips in the header, and each tag recorded the totals that it had taken.
//! The totals can't become a list of losses, since they don't tell one failover from another. So each
//! tag takes what it owes, erring high, and the header keeps the totals only for names that look new.

mod header;
pub mod plain_chunk;
mod tag;

pub use header::OldHeader;
pub use tag::OldTag;
