//! x

mod address;
mod listener;
mod tasks;
mod tls;

pub use address::{Address, is_loopback, resolve};
pub use listener::{Listener, bind_http, bind_resp};
pub use tasks::{StopSignal, Tasks};
pub use tls::Tls;
