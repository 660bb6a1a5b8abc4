//! x

mod leaf;
mod metrics;
mod response;
mod routes;
mod server;
mod slots;
mod status;

pub use routes::HttpSettings;
pub use server::{MAX_CONNECTIONS, start};
