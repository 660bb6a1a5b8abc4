//! Where a store is: a directory, or a database's URL.

use std::fmt;
use std::path::{Path, PathBuf};

#[cfg(feature = "remote")]
use super::remote::Url;
use crate::common::secret::Secret;

/// Where a store keeps its data. It prints without any password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// A sled store on local disk.
    Directory(PathBuf),
    /// A database on the network, which several nodes can share.
    #[cfg(feature = "remote")]
    Remote(Box<Url>),
    /// A store in memory that behaves as a shared one.
    #[cfg(test)]
    SharedMemory,
}

impl Location {
    /// Reads a directory or a URL. Relative paths start at `base`. An error never repeats the text,
    /// which may hold a password.
    pub fn parse(text: &str, base: &Path) -> Result<Self, String> {
        match text.split_once("://") {
            #[cfg(feature = "remote")]
            Some((scheme, rest)) => Ok(Self::Remote(Url::parse(scheme, rest, base)?.into())),
            #[cfg(not(feature = "remote"))]
            Some(_) => Err("this build has no shared stores; give a directory".into()),
            // Taking a mistyped URL for a directory would start a new store, and so again at 1.
            None if text.trim().is_empty() || text.starts_with('~') || is_url_like(text) => {
                Err("expected a directory (without ~), or a URL such as postgres://host/db".into())
            }
            None => {
                std::path::absolute(base.join(text)).map(Self::Directory).map_err(|e| e.to_string())
            }
        }
    }

    /// The directory of a sled store. `None` for a shared store.
    pub fn directory(&self) -> Option<&Path> {
        match self {
            Self::Directory(path) => Some(path),
            #[cfg(any(test, feature = "remote"))]
            _ => None,
        }
    }

    /// Whether two locations are equal but for their passwords, which can be given apart from the
    /// URL.
    pub fn is_same_store(&self, other: &Self) -> bool {
        let without_password = |location: &Self| {
            let mut location = location.clone();
            location.set_password(Secret::new(""));
            location
        };
        without_password(self) == without_password(other)
    }

    /// Sets the password of a URL. For a directory this does nothing.
    #[cfg_attr(not(feature = "remote"), expect(unused_variables))]
    pub fn set_password(&mut self, password: Secret) {
        #[cfg(feature = "remote")]
        if let Self::Remote(url) = self {
            url.password = Some(password);
        }
    }
}

fn is_url_like(text: &str) -> bool {
    let first = text.split('/').next().unwrap_or_default();
    first.contains([':', '@', '='])
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => path.display().fmt(f),
            #[cfg(feature = "remote")]
            Self::Remote(url) => url.fmt(f),
            #[cfg(test)]
            Self::SharedMemory => f.write_str("memory"),
        }
    }
}
