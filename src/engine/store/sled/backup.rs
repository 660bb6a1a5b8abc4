//! Makes a backup of a store, whether or not a node is using it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::copy::{self, Busy};
use super::files::{self, DirectoryLock, SLED};
use super::{disk, marker};
use crate::engine::store::{self, Header};

/// Copies the store in `from` to the directory `to`, which must be new or empty. Returns the copy's
/// header, and how many names it has.
pub fn back_up(from: &Path, to: &Path) -> Result<(Header, u64)> {
    let is_free = !to.try_exists()? || fs::read_dir(to)?.next().is_none();
    ensure!(is_free, "{} is not empty; give a new directory", to.display());
    // The copy is checked on a local disk, since sled can't be opened on every file system.
    let checked = copy::temporary_directory()?;
    let lock = DirectoryLock::take(checked.path(), false)?;
    let (database, _) = copy::open(from, &lock, Busy::Waits)?;
    let ledger = database.ledger().clone();
    drop(database);
    // This waits until sled's own threads have ended.
    disk::prepare_files(&checked.path().join(SLED))?;
    let header = Header::parse(ledger.header.as_deref().ok_or_else(store::empty)?)?;
    write(checked.path(), to).with_context(|| format!("{} can't be written", to.display()))?;
    Ok((header, ledger.tags))
}

/// The marker goes first, so that not even a part of a backup is served without an answer.
fn write(checked: &Path, to: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(to)?;
    marker::mark_as_copy(to)?;
    copy::copy_store(checked, to)?;
    files::sync_tree(to)?;
    Ok(to.ancestors().try_for_each(files::sync_if_permitted)?)
}
