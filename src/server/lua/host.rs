//! `redis.call` and `redis.pcall`, which pass a command to the host of the script that is running.
//!
//! They find it in a thread-local. To give Lua new functions for each run would cost as much as a short
//! script.

use std::rc::Rc;

use bytes::BytesMut;
use mlua::{BString, Function, Lua, MultiValue};
use scoped_tls_hkt::{ReborrowMut, scoped_thread_local};

use super::convert::{named, to_value, write_request};
use super::input::Host;
use super::meter::StepMeter;

scoped_thread_local!(static mut HOST: for<'a> Lent<'a>);

struct Lent<'a>(&'a mut dyn Host);

impl<'a> ReborrowMut<'a> for Lent<'_> {
    type Result = Lent<'a>;

    fn reborrow_mut(&'a mut self) -> Lent<'a> {
        Lent(self.0)
    }
}

/// What a script gets for a command that has failed.
#[derive(Clone, Copy)]
pub enum OnError {
    Raise,
    Return,
}

/// Sends this thread's commands to `host`, for as long as `run` takes.
pub fn lend<T>(host: &mut dyn Host, run: impl FnOnce() -> T) -> T {
    HOST.set(Lent(host), run)
}

/// A function that carries out the command in its arguments.
pub fn command_function(
    lua: &Lua,
    meter: Rc<StepMeter>,
    on_error: OnError,
) -> mlua::Result<Function> {
    let mut request = BytesMut::new();
    lua.create_function_mut(move |lua, (name, arguments): (Option<BString>, MultiValue)| {
        meter.check()?;
        request.clear();
        let reply = match write_request(name, arguments, &mut request) {
            Ok(()) => HOST.with(|Lent(host)| {
                to_value(lua, host.call(&request).ok_or_else(|| meter.stop())?)
            })?,
            Err(refusal) => Err(refusal.to_string()),
        };
        reply.or_else(|text| match on_error {
            OnError::Raise => Err(mlua::Error::external(text)),
            OnError::Return => named(lua, "err", text.as_bytes()),
        })
    })
}
