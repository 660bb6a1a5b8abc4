//! Copies of a store's directory, as a backup or a restore makes them.

use std::fs;
use std::path::Path;

/// Replaces the directory `to` with a copy of `from`.
pub fn copy_tree(from: &Path, to: &Path) {
    drop(fs::remove_dir_all(to));
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy_tree(&from, &to);
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}
