//! From a request to its handler: finds the command in the table, and checks that it may run.

use super::call::{Call, Outcome, Reply, is, wrong_arity};
use super::caller::Caller;
use super::command::Command;
use super::table::find;
use crate::server::refusal::{Code, Refusal, excerpt};

/// Runs the command, queues it if a transaction is open, or refuses it. A refusal makes an open
/// transaction fail.
#[inline]
pub fn run<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    match (look_up(caller, call), &mut caller.transaction) {
        (Ok(command), Some(queue)) if !command.immediate => {
            queue.push(call.raw, &caller.service.limits)
        }
        (Ok(command), _) => (command.run)(caller, call),
        // A web page can make a browser send an HTTP request to this port, with commands in its
        // body. So a command named `POST` or `Host:` closes the connection without a reply, as in
        // Redis.
        (Err(_), _) if is(call.args.at(0), "post") || is(call.args.at(0), "host:") => {
            Ok(Reply::Close(Vec::new()))
        }
        (Err(refusal), queue) => {
            queue.iter_mut().for_each(|queue| queue.fail());
            Err(refusal)
        }
    }
}

/// The name of the command's tag, if the command may run and concerns that tag alone. One that makes or
/// changes a family concerns its members too.
pub fn only_tag<'r>(caller: &Caller<'_>, call: Call<'r>) -> Option<&'r [u8]> {
    let command = look_up(caller, call).ok().filter(|command| command.on_one_tag)?;
    let name = call.args.get(command.word_count())?;
    let is_family = || {
        call.args.from(3).any(|word| is(word, "family"))
            || caller.with_tag(name, |tag| Some(tag.state().settings.is_family)) == Some(true)
    };
    // Only a `TAG` subcommand can make or change a family.
    (command.word_count() == 1 || !is_family()).then_some(name)
}

/// Finds the command or subcommand, and checks its arity, the user's role, and that the connection
/// is not a subscriber that may not run it.
#[inline]
fn look_up(caller: &Caller<'_>, call: Call<'_>) -> Result<&'static Command, Refusal> {
    let mut command = find(call.args.at(0)).ok_or_else(|| unknown(call))?;
    if let Some(word) = call.args.get(1).filter(|_| !command.subcommands.is_empty()) {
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
/// `CLIENT MAINT_NOTIFICATIONS`, `EVAL`, `WATCH` and `SLOWLOG`. Each must get exactly one error,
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
