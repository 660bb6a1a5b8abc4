//! `COMMAND` and the `HELP` subcommands, made from the command table, which is passed in. redis-cli
//! builds its hints and `help nextid` from these replies.

use std::collections::BTreeSet;

use super::call::{Call, Outcome, Reply, is, reply};
use super::command::Command;
use super::long::Frames;
use crate::server::resp::{self, Frame};
use crate::server::service::auth::Role;

/// A `HELP` subcommand: two lines for each of its parent's subcommands.
pub fn help<'a>(subcommands: &[Command]) -> Outcome<'a> {
    let lines = subcommands.iter().flat_map(|sub| [sub.synopsis(), format!("    {}", sub.summary)]);
    reply(resp::array(lines.map(resp::simple)))
}

/// `COMMAND COUNT`, which leaves subcommands out.
pub fn count<'a>(table: &[Command]) -> Outcome<'a> {
    reply(resp::integer(table.len()))
}

/// `COMMAND` and `COMMAND INFO`: arity, flags and key positions, or null for an unknown name.
pub fn info<'a>(table: &'static [Command], call: Call<'_>) -> Outcome<'a> {
    let frames = asked(table, call).into_iter().map(|command| command.map_or(Frame::Null, info_of));
    Ok(Reply::Long(Frames::new(frames)))
}

/// `COMMAND DOCS`: summaries and arguments. redis-cli aborts unless `summary` is a bulk string and
/// the arguments' flags are simple strings.
pub fn docs<'a>(table: &'static [Command], call: Call<'_>) -> Outcome<'a> {
    let mut seen = BTreeSet::new();
    reply(docs_of(
        asked(table, call).into_iter().flatten().filter(|command| seen.insert(command.name)),
    ))
}

/// The commands that the call names, or all if it names none. An unknown name gives `None`.
fn asked(table: &'static [Command], call: Call<'_>) -> Vec<Option<&'static Command>> {
    if call.args.len() <= 2 {
        return table.iter().map(Some).collect();
    }
    let all = || table.iter().flat_map(|command| command.subcommands.iter().chain([command]));
    call.args.from(2).map(|name| all().find(|command| is(name, command.name))).collect()
}

fn info_of(command: &Command) -> Frame {
    let flag = match command.role {
        None => "no_auth",
        Some(Role::Monitor) => "readonly",
        Some(_) => "write",
    };
    let first_key = if has_key(command) { command.word_count() as i64 } else { 0 };
    let last_key = if command.usage == "tag..." { -1 } else { first_key };
    resp::array([
        resp::bulk(command.name),
        resp::integer(command.arity),
        resp::set([flag]),
        resp::integer(first_key),
        resp::integer(last_key),
        resp::integer(first_key.min(1)),
        // Categories, tips and key specifications.
        resp::set([]),
        resp::set([]),
        resp::set([]),
        resp::array(command.subcommands.iter().map(info_of)),
    ])
}

/// Whether the first argument is a tag or a hash's key.
fn has_key(command: &Command) -> bool {
    command.usage.starts_with("tag") || command.usage.starts_with("key")
}

fn docs_of<'c>(commands: impl Iterator<Item = &'c Command>) -> Frame {
    let entry = |command: &Command| {
        let mut fields = vec![
            ("summary", resp::bulk(command.summary)),
            ("since", resp::bulk("0.1.0")),
            ("group", resp::bulk(if has_key(command) { "tag" } else { "server" })),
        ];
        if !command.usage.is_empty() {
            fields.push(("arguments", resp::array(arguments(command.usage))));
        }
        if !command.subcommands.is_empty() {
            fields.push(("subcommands", docs_of(command.subcommands.iter())));
        }
        (command.name, resp::map(fields))
    };
    resp::map(commands.map(entry))
}

/// Turns a command's `usage` into the arguments of `COMMAND DOCS`.
fn arguments(mut usage: &'static str) -> Vec<Frame> {
    let mut arguments = Vec::new();
    while !usage.is_empty() {
        let optional = usage.starts_with('[');
        let group_end = if optional { usage.find(']').unwrap_or(0) } else { 0 };
        let (item, rest) =
            usage.split_at(usage[group_end..].find(' ').map_or(usage.len(), |at| group_end + at));
        let words: Vec<_> = item.trim_matches(['[', ']', '.']).split(' ').collect();
        let mut fields = match words[..] {
            [single] => word(single),
            _ => compound("block", words.into_iter()),
        };
        let mut flags = Vec::new();
        if optional {
            flags.push("optional");
        }
        if item.ends_with("...") {
            flags.push("multiple");
        }
        fields.push(("flags", resp::set(flags)));
        arguments.push(resp::map(fields));
        usage = rest.trim_start();
    }
    arguments
}

type Fields = Vec<(&'static str, Frame)>;

fn word(word: &str) -> Fields {
    let named = |kind| vec![("name", resp::bulk(word.to_lowercase())), ("type", resp::bulk(kind))];
    match word {
        _ if word.contains('|') => compound("oneof", word.split('|')),
        _ if word.starts_with(char::is_uppercase) => {
            [named("pure-token"), vec![("token", resp::bulk(word))]].concat()
        }
        "count" | "id" | "cursor" | "index" | "protover" => named("integer"),
        _ => named("string"),
    }
}

fn compound<'w>(kind: &str, words: impl Iterator<Item = &'w str>) -> Fields {
    let parts = resp::array(words.map(|part| resp::map(word(part))));
    vec![("name", resp::bulk(kind)), ("type", resp::bulk(kind)), ("arguments", parts)]
}
