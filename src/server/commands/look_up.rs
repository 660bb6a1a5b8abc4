//! Finds a request's command in the table, which is passed in, and checks that it may run.

use super::call::{Call, is, wrong_arity};
use super::caller::Caller;
use super::command::Command;
use super::unsupported::unsupported;
use crate::server::refusal::{Code, Refusal, excerpt};

/// Finds the command or subcommand, and checks its arity, the user's role, and that the connection
/// is not a subscriber that may not run it.
#[inline]
pub fn look_up(
    table: &'static [Command],
    caller: &Caller<'_>,
    call: Call<'_>,
) -> Result<&'static Command, Refusal> {
    let found = table.iter().find(|command| is(call.args.at(0), command.name));
    let mut command =
        found.ok_or_else(|| unsupported(call.args.at(0)).unwrap_or_else(|| unknown(call)))?;
    if !command.subcommands.is_empty()
        && let Some(word) = call.args.get(1)
    {
        command = command.subcommands.iter().find(|sub| is(word, sub.word())).ok_or_else(|| {
            let parent = command.name.to_uppercase();
            Code::Err.because(format!("unknown subcommand '{}'. Try {parent} HELP.", excerpt(word)))
        })?;
    }
    let (given, wanted) = (call.args.len(), usize::from(command.arity.unsigned_abs()));
    if given < wanted || (given > wanted && command.arity > 0) {
        return Err(wrong_arity(command.name));
    }
    if let Some(role) = command.role {
        caller.user()?.require(role, command.name)?;
    }
    if caller.is_subscriber()
        && !["subscribe", "ping", "quit", "reset"].iter().any(|ok| command.name.ends_with(ok))
    {
        return Err(Code::Err.because(format!(
            "Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are \
             allowed in this context",
            command.name
        )));
    }
    Ok(command)
}

/// Redis's refusal of an unknown command. Clients and tools try commands such as
/// `CLIENT MAINT_NOTIFICATIONS`, `MEMORY` and `SLOWLOG`. Each must get exactly one error,
/// here or for an unknown subcommand, and leave the connection open.
#[cold]
fn unknown(call: Call<'_>) -> Refusal {
    let mut shown = String::new();
    for argument in call.args.from(1) {
        let Some(room @ 1..) = 128usize.checked_sub(shown.len()) else { break };
        shown += &format!("'{}' ", excerpt(&argument[..argument.len().min(room)]));
    }
    let name = excerpt(call.args.at(0));
    Code::Err.because(format!("unknown command '{name}', with args beginning with: {shown}"))
}
