//! The *marker*: the stamp of a sled store. It is a file beside the witness, and shows a copy in three ways.
//!
//! | Sign | Copy that it shows |
//! |---|---|
//! | Its birth time, which `mv` and `chown` keep | Any into a new directory, and any that replaces the file |
//! | A second marker, since each commit renames it | One over the old files |
//! | Its name, which says how far the store has got | One over the old files that lacks a marker |
//!
//! A copy over the old files keeps their birth times, but can't undo a rename. The rename follows its commit
//! and is not synced. So a power cut can leave the name behind the data, but never ahead of it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use super::files;
use super::records::Ledger;
use crate::engine::store::place::{Place, Signals};

const PREFIX: &str = "place-";

/// A marker that fits no store.
const OF_A_COPY: &str = "place-copy";

const TEXT: &str = "nextid tells this store from a copy by this file. Leave it as it is.\n";

/// How often a directory is read while a running node renames its marker.
const ATTEMPTS: usize = 1000;

/// What a directory has in the way of a marker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Marker {
    Missing,
    /// There are several, or the one is not from these files.
    Foreign,
    /// `born` is `None` if the file system keeps no birth times.
    One {
        progress: LedgerProgress,
        born: Option<SystemTime>,
    },
}

/// The two numbers of the [`Ledger`] that only rise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LedgerProgress {
    commit: u64,
    moved: u128,
}

impl Marker {
    /// Looks into the directory, and changes nothing.
    pub fn find(directory: &Path) -> io::Result<Self> {
        for _ in 0..ATTEMPTS {
            let progress = match &names(directory)?[..] {
                [] => return Ok(Self::Missing),
                [name] => LedgerProgress::parse(name),
                _ => None,
            };
            let Some(progress) = progress else { return Ok(Self::Foreign) };
            match fs::symlink_metadata(progress.path(directory)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                file => return Ok(Self::One { progress, born: file?.created().ok() }),
            }
        }
        Err(io::Error::other("its marker keeps changing"))
    }

    /// The same marker, or [`Marker::Foreign`] if the store with this ledger has not got as far.
    pub fn beside(self, ledger: &Ledger) -> Self {
        match self {
            Self::One { progress: LedgerProgress { commit, moved }, .. }
                if commit > ledger.commit || moved > ledger.moved =>
            {
                Self::Foreign
            }
            marker => marker,
        }
    }

    /// The place of the store with this marker and this ledger.
    pub fn place(&self, ledger: &Ledger) -> Place {
        let birth = match self {
            Self::Missing | Self::Foreign => None,
            Self::One { born, .. } => {
                let since = born.and_then(|born| born.duration_since(UNIX_EPOCH).ok());
                Some(since.unwrap_or_default().as_nanos().to_string())
            }
        };
        Place {
            signals: Signals::from([("marker", birth)]),
            is_foreign: *self == Self::Foreign,
            written_ms: ledger.written_ms,
        }
    }

    /// Makes a new marker for a store that has none of its own.
    pub fn make(&mut self, directory: &Path, ledger: &Ledger) -> io::Result<()> {
        if !matches!(self, Self::One { .. }) {
            remove_all(directory)?;
            *self = Self::Missing;
            let made = create(directory, &LedgerProgress::of(ledger).path(directory));
            *self = Self::find(directory)?;
            made?;
        }
        Ok(())
    }

    /// Renames the marker after a ledger that is durable.
    pub fn follow(&mut self, directory: &Path, ledger: &Ledger) -> io::Result<()> {
        let now = LedgerProgress::of(ledger);
        if let Self::One { progress, .. } = self
            && *progress != now
        {
            fs::rename(progress.path(directory), now.path(directory))?;
            *progress = now;
        }
        Ok(())
    }
}

impl LedgerProgress {
    fn of(ledger: &Ledger) -> Self {
        Self { commit: ledger.commit, moved: ledger.moved }
    }

    fn parse(name: &str) -> Option<Self> {
        let (commit, moved) = name.strip_prefix(PREFIX)?.split_once('-')?;
        let progress = Self { commit: commit.parse().ok()?, moved: moved.parse().ok()? };
        (progress.name() == name).then_some(progress)
    }

    fn name(self) -> String {
        format!("{PREFIX}{}-{}", self.commit, self.moved)
    }

    fn path(self, directory: &Path) -> PathBuf {
        directory.join(self.name())
    }
}

/// Makes whatever store is in the directory a copy, wherever it is moved.
pub fn mark_as_copy(directory: &Path) -> io::Result<()> {
    create(directory, &directory.join(OF_A_COPY))
}

pub fn remove_all(directory: &Path) -> io::Result<()> {
    files::remove_files(directory, is_marker)?;
    files::sync(directory)
}

fn create(directory: &Path, path: &Path) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(TEXT.as_bytes())?;
    file.sync_all()?;
    files::sync(directory)
}

/// The directory may hold other people's files too.
fn is_marker(name: &str) -> bool {
    name == OF_A_COPY || LedgerProgress::parse(name).is_some()
}

fn names(directory: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if is_marker(&name) {
            names.push(name);
        }
    }
    Ok(names)
}
