//! Reads a store without changing it. Sled writes to its files whenever it opens them, so it is given
//! a private copy.
//!
//! The original is not even locked, since a node that started just then would be refused. So a node
//! may write while the files are copied. The copy's digest shows whether it is whole all the same.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;
use tempfile::TempDir;

use super::database::Database;
use super::files::{self, CREATING, DirectoryLock, SCRATCH, SLED, WAL, WITNESS, unless_missing};
use super::marker::Marker;
use super::{cache, witness};
use crate::engine::store::{Error, Result};

/// How often a store that is in use is copied before giving up.
const ATTEMPTS: usize = 10;

/// What a node does while its store is copied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Busy {
    GoesOn,
    /// If the first copy is not whole, its commits to sled wait for the next, each time for up to a second.
    Waits,
}

/// Makes a directory that only this user can read, and that is deleted when it is dropped.
pub fn temporary_directory() -> Result<TempDir> {
    let private = Permissions::from_mode(0o700);
    let made = tempfile::Builder::new().prefix("nextid-").permissions(private).tempdir();
    made.context("it is read from a copy, so set TMPDIR to a directory with room for one")
        .map_err(Error::down)
}

/// Copies the store in `original` into the locked directory, and opens that. Returns it with the
/// original's marker.
pub fn open(original: &Path, copy: &DirectoryLock, busy: Busy) -> Result<(Database, Marker)> {
    if !original.try_exists().map_err(Error::down)? {
        return Err(crate::engine::store::empty());
    }
    // It is read first, so that it can't be ahead of the files.
    let marker = Marker::find(original).map_err(Error::down)?;
    let commit = || match witness::read(&original.join(WITNESS)) {
        Ok(ledger) => Ok(ledger.ok().map(|ledger| ledger.commit)),
        Err(error) => Err(Error::Down(format!("its witness file can't be read: {error}"))),
    };
    for attempt in 0..ATTEMPTS {
        let before = commit()?;
        let hold = if busy == Busy::Waits && attempt > 0 { hold_commits(original) } else { None };
        copy_store(original, &copy.directory).map_err(Error::down)?;
        drop(hold);
        let opened = Database::open(copy, false, commit()?.unwrap_or(0), cache::OF_TOOLS);
        // If the store has changed, a bad copy is no sign that the original is damaged. Nor is one
        // bad copy alone: the witness doesn't show writes to the log, and a read can catch one halfway.
        if opened.is_ok() || (attempt > 0 && commit()? == before) {
            let database = opened?;
            let marker = marker.beside(database.ledger());
            return Ok((database, marker));
        }
    }
    Err(Error::Down(
        "a running node changes it faster than it can be copied; try again, stop the node, or ask \
         the node with TAG LIST"
            .into(),
    ))
}

/// Asks a node to wait with its commits until the file is dropped. If that fails, the copy may still be
/// whole.
fn hold_commits(directory: &Path) -> Option<File> {
    let witness = File::open(directory.join(WITNESS)).ok()?;
    witness.try_lock_shared().ok()?;
    Some(witness)
}

/// Replaces what is in `to`. The witness goes first, and the log last, so that no file is behind an
/// earlier one.
pub fn copy_store(from: &Path, to: &Path) -> anyhow::Result<()> {
    files::remove_directory(&to.join(SLED))?;
    for name in [CREATING, WITNESS, SLED, WAL] {
        let (from, to) = (from.join(name), to.join(name));
        unless_missing(fs::remove_file(&to))
            .and_then(|()| copy_tree(&from, &to))
            .with_context(|| format!("its {name} can't be copied to {}", to.display()))?;
    }
    // What an interrupted repair has left shows that there was a store.
    if from.join(SCRATCH).exists() {
        fs::create_dir_all(to.join(SCRATCH))?;
    }
    Ok(())
}

/// Copies a file or a directory, without its permissions: a backup's may forbid writing. What is
/// missing is left out, for the check of the copy to judge.
fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let copy = || {
        if !fs::metadata(from)?.is_dir() {
            return io::copy(&mut File::open(from)?, &mut File::create(to)?).map(drop);
        }
        fs::create_dir(to)?;
        fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy_tree(&from.join(&name), &to.join(&name))
        })
    };
    unless_missing(copy())
}
