//! What the stores on a network share: their URLs, TLS, and connections to one of several hosts.

mod pool;
pub mod tls;
mod url;

pub use pool::{Connector, Pool};
pub use url::{Scheme, Url};
