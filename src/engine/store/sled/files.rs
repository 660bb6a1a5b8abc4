//! The files in a store's directory, the lock on it, and making them durable.

use std::collections::VecDeque;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::file_system;
use crate::engine::store::{Error, Result};

/// The subdirectory that holds sled's own files.
pub const SLED: &str = "sled";
pub const WITNESS: &str = "witness";
pub const WAL: &str = "wal";
/// A file that exists only while a new store is being made. It tells an unfinished store from one
/// that has lost a file.
pub const CREATING: &str = "creating";
/// Where `nextid repair` keeps its copies and builds the new store.
pub const SCRATCH: &str = "repairing";

/// How many directories are searched for a store that lies too deep.
const MOST_SEARCHED: usize = 1000;

/// An exclusive lock on the store's directory itself, which has no file that could be deleted.
pub struct DirectoryLock {
    pub directory: PathBuf,
    handle: File,
}

impl DirectoryLock {
    /// Locks the directory, and first makes it if `create` is set. Fails at once if another process
    /// holds the lock.
    pub fn take(directory: &Path, create: bool) -> Result<Self> {
        if create {
            fs::create_dir_all(directory).map_err(Error::down)?;
        } else if !directory.exists() {
            return Err(crate::engine::store::empty());
        }
        let handle = File::open(directory).map_err(Error::down)?;
        file_system::check(&handle)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { directory: directory.into(), handle }),
            Err(TryLockError::WouldBlock) => Err(Error::Unusable(
                "another process holds it; stop that one, or give this one its own store".into(),
            )),
            Err(TryLockError::Error(error)) => Err(Error::down(error)),
        }
    }

    /// Whether the directory that is locked still has its path.
    pub fn is_in_place(&self) -> io::Result<bool> {
        is_at(&self.handle, &self.directory)
    }
}

impl Drop for DirectoryLock {
    /// Closing the handle is not enough. If another thread is starting a program just then, the child
    /// has a copy of it for a moment, and the lock would outlive the store.
    fn drop(&mut self) {
        drop(self.handle.unlock());
    }
}

/// Refuses a directory that has no store of its own, but one further down. That is where `cp`, `mv` and `tar`
/// often put a backup, and a new store above it would start again.
pub fn check_none_is_nested(directory: &Path) -> Result<()> {
    let has_store =
        |path: &Path| path.join(WITNESS).exists() || path.join(SLED).join("db").exists();
    if has_store(directory) {
        return Ok(());
    }
    let mut pending = VecDeque::from([directory.to_owned()]);
    for _ in 0..MOST_SEARCHED {
        let Some(path) = pending.pop_front() else { break };
        if has_store(&path) {
            return Err(Error::Unusable(format!(
                "the store's directory has no store, but there is one in its subdirectory {:?}; move \
                 that one's files up, or if you do want a new store here, run `nextid init`",
                path.strip_prefix(directory).unwrap_or(&path)
            )));
        }
        let entries = fs::read_dir(&path).into_iter().flatten().flatten();
        let entries =
            entries.filter(|entry| entry.file_name() != SCRATCH).map(|entry| entry.path());
        pending.extend(entries.take(MOST_SEARCHED - pending.len()).filter(|path| path.is_dir()));
    }
    Ok(())
}

/// Makes a file, or a directory's list of files, durable.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Makes a directory and all in it durable.
pub fn sync_tree(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
    }
    sync(path)
}

/// Whether `path` leads to this open file. Its inode's number can't be reused while it is open.
pub fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let open = file.metadata()?;
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        found => found.map(|found| (found.dev(), found.ino()) == (open.dev(), open.ino())),
    }
}

/// Syncs a directory, unless that is not allowed. One that we may not read or write can't be one
/// that we have just made, so it needs no sync.
pub fn sync_if_permitted(directory: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    match sync(directory) {
        Err(e) if matches!(e.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput) => {
            Ok(())
        }
        result => result,
    }
}

/// Deletes a directory and all in it, if it exists.
pub fn remove_directory(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_dir_all(path))
}

/// Deletes the files in `directory` whose names are `unwanted`.
pub fn remove_files(directory: &Path, unwanted: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if unwanted(&entry.file_name().to_string_lossy()) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Takes a file that is not there for a success.
pub fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_ends_even_while_a_child_process_has_a_copy_of_its_handle() {
        let directory = tempfile::tempdir().unwrap();
        let take = || DirectoryLock::take(directory.path(), false);
        let lock = take().unwrap();
        let _copy = lock.handle.try_clone().unwrap();
        assert!(take().is_err());
        drop(lock);
        take().unwrap();
    }
}
