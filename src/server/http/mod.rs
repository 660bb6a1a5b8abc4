//! The HTTP server: health checks, metrics, the status page, IDs as JSON, and Leaf's routes.
//!
//! Only the health checks need no user. No reply may be cached.

mod alarms;
mod browsers;
mod first_steps;
mod ids;
mod leaf;
mod metrics;
mod page;
mod response;
mod routes;
mod server;
mod slots;
mod status;
mod top;

pub use browsers::HostName;
pub use routes::HttpSettings;
pub use server::{MAX_CONNECTIONS, start};
