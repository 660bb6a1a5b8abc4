//! What the stores on a network share: their URLs, TLS, and connections to one of several hosts.

mod choice;
mod former_primary;
mod host;
mod pool;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod replicas;
#[cfg(any(feature = "postgres", feature = "etcd"))]
mod root_file;
mod tenure;
pub mod tls;
mod url;

pub use choice::HostStatus;
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub use choice::ReplicationSource;
#[cfg(feature = "mysql")]
pub use choice::UNNAMED_PARTNER;
pub use host::Connector;
pub use pool::Pool;
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub use replicas::{Precautions, Synchrony, replica_warning};
pub use url::{Scheme, Url};
