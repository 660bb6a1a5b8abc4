//! From a request to its handler, or into an open transaction.

use super::call::{Call, Outcome, Reply, is};
use super::caller::Caller;
use super::look_up::look_up;
use super::table::COMMANDS;
use super::transaction;

/// Runs the command, queues it if a transaction is open, or refuses it. A refusal makes an open
/// transaction fail.
#[inline]
pub fn run<'a>(caller: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    match (look_up(COMMANDS, caller, call), &mut caller.transaction) {
        (Ok(command), Some(_)) if !command.immediate => transaction::queue(caller, command, call),
        (Ok(command), _) => (command.run)(caller, call),
        // A web page can make a browser send an HTTP request to this port, with commands in its
        // body. So a command named `POST` or `Host:` closes the connection without a reply, as in
        // Redis.
        (Err(_), _) if is(call.args.at(0), "post") || is(call.args.at(0), "host:") => {
            Ok(Reply::Close(Vec::new()))
        }
        (Err(refusal), queue) => {
            queue.iter_mut().for_each(|queue| queue.fail(&refusal));
            Err(refusal)
        }
    }
}

/// The name of the command's tag, if the command may run and concerns that tag alone. One that makes or
/// changes a family concerns its members too.
pub fn only_tag<'r>(caller: &Caller<'_>, call: Call<'r>) -> Option<&'r [u8]> {
    let command = look_up(COMMANDS, caller, call).ok().filter(|command| command.on_one_tag)?;
    let name = call.args.get(command.word_count())?;
    let is_family = || {
        call.args.from(3).any(|word| is(word, "family"))
            || caller.with_tag(name, |tag| Some(tag.state().settings.is_family)) == Some(true)
    };
    // Only a `TAG` subcommand can make or change a family.
    (command.word_count() == 1 || !is_family()).then_some(name)
}
