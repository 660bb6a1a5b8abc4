//! The refusal of scripts, in a build without Lua.

use super::input::{Allowance, Ending, Host, ScriptInput};
use crate::server::refusal::{Code, Refusal};
use crate::server::service::scripts::Script;

pub fn check(_: &Script) -> Result<(), Refusal> {
    Err(refusal())
}

pub fn run(_: &ScriptInput, _: Allowance, _: &mut dyn Host) -> Ending {
    Ending::Failed(refusal())
}

fn refusal() -> Refusal {
    Code::Unsupported
        .because("this nextid was built without scripts; build it with the feature lua")
}
