//! Makes the back end that a store's settings name. No other file knows all the back ends.

#[cfg(feature = "remote")]
use super::remote::Scheme;
use super::{Backend, Location, Result, StoreSettings, sled};

/// Makes the back end for `settings.location`. It opens no file or connection until its first call.
pub(super) fn backend(settings: &StoreSettings) -> Result<Box<dyn Backend>> {
    match &settings.location {
        Location::Directory(path) if settings.only_reads => {
            Ok(Box::new(sled::Sled::start_on_copy(path.clone())?))
        }
        Location::Directory(path) => {
            if !settings.create_anyway {
                sled::check_none_is_nested(path)?;
            }
            Ok(Box::new(sled::Sled::start(path.clone(), settings.may_create(), settings.cache)?))
        }
        #[cfg(feature = "remote")]
        Location::Remote(url) => Ok(match url.scheme {
            #[cfg(feature = "postgres")]
            Scheme::Postgres => Box::new(super::postgres::Postgres::new(url, settings)?),
            #[cfg(feature = "mysql")]
            Scheme::Mysql => Box::new(super::mysql::Mysql::new(url, settings)?),
            #[cfg(feature = "etcd")]
            Scheme::Etcd => Box::new(super::etcd::Etcd::new(url, settings)?),
            #[cfg(not(all(feature = "postgres", feature = "mysql", feature = "etcd")))]
            _ => unreachable!("a URL parses only if this build has its back end"),
        }),
        #[cfg(test)]
        Location::SharedMemory => Ok(Box::new(super::memory::Memory::default())),
    }
}

/// How many calls to the back end may be in flight. On sled they share one commit, and on any other
/// store each takes a connection.
pub(super) fn concurrency(location: &Location) -> usize {
    if location.directory().is_some() { sled::CALLS_PER_COMMIT } else { 8 }
}
