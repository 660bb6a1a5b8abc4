//! From a request to its handler, or into an open transaction.

use super::call::{Call, Outcome, Reply, is};
use super::caller::Caller;
use super::command::Reach;
use super::job::Job;
use super::look_up::look_up;
use super::table::COMMANDS;
use super::transaction;
use crate::engine::FIELD_SEPARATOR;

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
            if let Some(queue) = queue {
                queue.fail(&refusal);
            }
            Err(refusal)
        }
    }
}

/// What a command on one tag is about.
pub struct Scope<'r> {
    pub name: &'r [u8],
    /// The name without any field. A field counts as its key, since commands name it either way.
    pub key: &'r [u8],
    pub names_field: bool,
    /// If the key has no value, the command goes on to look for its fields.
    pub lists_fields: bool,
}

/// The command's tag, if the command may run and concerns that tag alone. One that makes or changes a family
/// concerns its members too.
pub fn scope<'r>(caller: &Caller<'_>, call: Call<'r>) -> Option<Scope<'r>> {
    let command = look_up(COMMANDS, caller, call).ok()?;
    if !command.has_one_key(call.args.len()) {
        return None;
    }
    let name = call.args.get(command.word_count())?;
    let is_family = || {
        call.args.from(3).any(|word| is(word, "family"))
            || caller.with_tag(name, |tag| Some(tag.state().settings.is_family)) == Some(true)
    };
    // Only a `TAG` subcommand can make or change a family.
    if command.word_count() > 1 && is_family() {
        return None;
    }
    let key = name.split(|byte| *byte == FIELD_SEPARATOR as u8).next()?;
    let names_field = key.len() < name.len() || command.reach == Reach::Fields;
    Some(Scope { name, key, names_field, lists_fields: command.job == Job::Asks })
}

/// Whether the command is the `MULTI` or the `EXEC` of a transaction that no `WATCH` came before.
pub fn bounds_transaction(caller: &Caller<'_>, call: Call<'_>) -> bool {
    caller.watch.is_none() && (is(call.args.at(0), "multi") || is(call.args.at(0), "exec"))
}
