//! Runs a script in Lua 5.1, within limits. It knows nothing of commands: each goes to the caller as a
//! request in RESP, and comes back as a reply.
//!
//! Each thread has one `interpreter`, in which a `sandbox` keeps scripts from each other and from the
//! machine. A `meter` counts their work, `host` passes their commands on, and `convert` turns replies into
//! Lua's values and back.

#[cfg(feature = "lua")]
mod convert;
#[cfg(feature = "lua")]
mod host;
#[cfg_attr(not(feature = "lua"), expect(dead_code))]
mod input;
#[cfg(feature = "lua")]
mod interpreter;
#[cfg(feature = "lua")]
mod meter;
#[cfg(not(feature = "lua"))]
mod missing;
#[cfg(feature = "lua")]
mod sandbox;

pub use input::{Allowance, Ending, Host, ScriptInput, Word};
#[cfg(feature = "lua")]
pub use interpreter::{check, run};
#[cfg(not(feature = "lua"))]
pub use missing::{check, run};
