//! Where a store is: a directory, or a database's URL.

use std::fmt;
use std::path::{Path, PathBuf};

#[cfg(feature = "remote")]
use super::remote::Url;
use super::typos;
use crate::common::secret::{HIDDEN, Secret};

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
        const EXPECTED: &str = "expected a directory, or a URL such as postgres://host/db";
        #[cfg(feature = "remote")]
        if let Some(url) = Url::parse(text, base) {
            let url = url.map_err(|cause| typos::advice_for_go(text).unwrap_or(cause))?;
            return Ok(Self::Remote(url.into()));
        }
        if text.contains("://") {
            return Err("this build has no shared stores; give a directory".into());
        } else if text.trim().is_empty() {
            return Err(EXPECTED.into());
        }
        let path = std::path::absolute(base.join(text)).map_err(|error| error.to_string())?;
        // Taking a mistake for a directory would start a new store, and so again at 1.
        if let Some(cause) = typos::in_directory(text)
            && !path.is_dir()
        {
            return Err(typos::advice_for_go(text).unwrap_or_else(|| {
                format!(
                    "{EXPECTED}, and this {cause}; if it really is a directory, create it first"
                )
            }));
        }
        Ok(Self::Directory(path))
    }

    /// MySQL's table of segment marks, if the URL names another than Leaf's own.
    pub(super) fn renamed_table(&self) -> Option<&str> {
        match self {
            #[cfg(feature = "remote")]
            Self::Remote(url) => {
                url.table.as_deref().filter(|name| *name != super::header::LEAF_TABLE)
            }
            _ => None,
        }
    }

    /// What may not work as the writer of a URL thinks, each as a whole sentence.
    pub fn warnings(&self) -> Vec<String> {
        match self {
            #[cfg(feature = "remote")]
            Self::Remote(url) => {
                url.warnings().iter().map(|it| format!("for {url}, {it}")).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The name of the back end, such as `sled`.
    pub fn backend(&self) -> &'static str {
        match self {
            Self::Directory(_) => "sled",
            #[cfg(feature = "remote")]
            Self::Remote(url) => match url.scheme {
                super::remote::Scheme::Postgres => "postgres",
                super::remote::Scheme::Mysql => "mysql",
                super::remote::Scheme::Etcd => "etcd",
            },
            #[cfg(test)]
            Self::SharedMemory => "memory",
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

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // An earlier release made such directories from mistyped URLs.
            Self::Directory(path) if typos::may_hold_password(&path.to_string_lossy()) => {
                f.write_str(HIDDEN)
            }
            Self::Directory(path) => path.display().fmt(f),
            #[cfg(feature = "remote")]
            Self::Remote(url) => url.fmt(f),
            #[cfg(test)]
            Self::SharedMemory => f.write_str("memory"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_mistake_becomes_a_new_directory_and_one_that_exists_opens() {
        for (text, cause) in [
            ("postgres//app:s3cret@h/ids", "mistyped URL"),
            ("postgres//h/ids", "mistyped URL"),
            ("postgres/h/ids", "mistyped URL"),
            ("postgres:/app:s3cret@h/ids", "mistyped URL"),
            ("mysql;//h/ids", "mistyped URL"),
            ("//app:s3cret@h/ids", "mistyped URL"),
            ("//h:5432/ids", "mistyped URL"),
            ("./app:s3cret@h/ids", "mistyped URL"),
            ("app:s3cret@tcp(h:3306)/ids?tls=true", "write mysql://USER:PASSWORD@h:3306/ids, "),
            ("app:s3cret@unix(/run/s)/ids", "@localhost/ids?socket=/run/s, "),
            ("tcp(h)/ids;password=s3cret", "@HOST/DATABASE, "),
            ("db.example.com/ids", "mistyped URL"),
            ("localhost/ids", "mistyped URL"),
            ("h/ids?password=s3cret", "mistyped URL"),
            ("jdbc:mysql//h/ids", "mistyped URL"),
            ("jdbc:postgresql:/h/ids", "mistyped URL"),
            ("jdbc/mysql/h", "mistyped URL"),
            ("host=h dbname=ids password=s3cret", "NAME=VALUE"),
            ("Server=h;Database=ids;Pwd=s3cret", "NAME=VALUE"),
            ("$DATABASE_URL", "variable"),
            ("${DATABASE_URL}", "variable"),
            ("$(DATABASE_URL)", "variable"),
            ("%DATABASE_URL%", "variable"),
            ("{{ store }}", "variable"),
            ("<url>", "variable"),
            ("DATABASE_URL", "variable"),
            ("./data/$POD", "variable"),
            ("\"data\"", "quote"),
            ("'data'", "quote"),
            (" data", "space"),
            ("data\n", "line break"),
            ("~/data", "shell"),
        ] {
            let base = tempfile::tempdir().unwrap();
            let error = Location::parse(text, base.path()).unwrap_err();
            assert!(error.contains(cause) && !error.contains("s3cret"), "{text}: {error}");
            if !text.starts_with('/') {
                std::fs::create_dir_all(base.path().join(text)).unwrap();
                let location = Location::parse(text, base.path()).unwrap();
                assert_eq!(location.directory(), Some(&*base.path().join(text)));
                assert!(!location.to_string().contains("s3cret"), "{location}");
            }
        }
    }

    #[test]
    fn ordinary_directories_need_not_exist() {
        for text in [
            "data",
            "postgres",
            "ids.d/a",
            "my data/ids",
            "../ids",
            "./mysql/ids",
            "/var/lib/nextid@1",
            "/srv//ids/env=prod",
            "/srv/12:30",
        ] {
            let location = Location::parse(text, Path::new("/absent")).unwrap();
            assert_eq!(location.directory(), Some(&*Path::new("/absent").join(text)));
        }
    }
}
