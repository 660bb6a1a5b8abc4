//! The lock on which names are members. It is a count in the header that is odd while the lock is held, so
//! taking it and ending it each fail the fence of every write that was planned before. `records/names.rs`
//! says when it is needed.

use super::backend::Result;
use super::header::{Header, NamesVersion};
use super::link::Link;
use super::loaded::{Basis, LoadedTag};
use super::opening::Opened;
use super::roster::handle::RosterHandle;

/// Locks the names, if the header is still as `at` has it. Returns the same reading under the new header,
/// or `None` if another writer came first.
pub(super) async fn lock(
    link: &Link,
    roster: RosterHandle<'_>,
    at: &LoadedTag,
) -> Result<Option<LoadedTag>> {
    let old = &at.basis.opened;
    let mut header = old.header.clone();
    // The next odd count. Taking over another's lock makes that one's write lose.
    header.names = header.names.wrapping_add(1) | 1;
    roster.attend().await?;
    if !link.swap_header(old, &header).await? {
        link.recheck().await?;
        return Ok(None);
    }
    let opened = Opened { text: header.encode(), header, ..Opened::clone(old) };
    let basis = Basis { opened: opened.into(), resets: at.basis.resets };
    Ok(Some(LoadedTag { tag: at.tag.clone(), record: at.record.clone(), basis, ..*at }))
}

/// Ends the lock with this version, if the header still has it. Any process may.
pub(super) async fn unlock(
    link: &Link,
    roster: RosterHandle<'_>,
    locked: NamesVersion,
) -> Result<()> {
    link.recheck().await?;
    roster.attend().await?;
    let unlock = |header: &mut Header| {
        if header.names_version() == locked {
            // It never wraps to 0, which would say that the store has had no family.
            header.names = header.names.wrapping_add(1).max(2);
        }
    };
    link.change_header(unlock).await
}
