//! Every command, once. Dispatch, arity, permissions, `COMMAND` and the help all read this table.
//!
//! The [parent module](super) says how to add a command. Each handler's comment says which clients
//! depend on it, and how.

use super::call::{Call, Outcome, is};
use super::caller::Caller;
use super::command::{Command, Handler, Reach};
use super::job::Job;
use super::subscribe::Topic;
use super::{
    cluster, connection, describe, expiry, hashes, id_parts, ids, info, keys, scan, script,
    sentinel, subscribe, tag_info, tags, transaction,
};
use crate::server::service::auth::Role;

const ANYONE: Option<Role> = None;
const MONITOR: Option<Role> = Some(Role::Monitor);
const ISSUE: Option<Role> = Some(Role::Issue);
const ADMIN: Option<Role> = Some(Role::Admin);

const HELP: &str = "Lists the subcommands.";
const EXPIRY: &str = "Does nothing to a tag with ignore_expire, and is refused for any other.";
const SET_EXPIRY: &str = "As SET for a tag with ignore_expire, and is refused for any other.";
const NO_TTL: &str = "Returns -1, since no tag expires, or -2 if there is none.";

/// The commands. The search is linear, so the hot ones come first.
#[rustfmt::skip]
pub static COMMANDS: &[Command] = &[
    on_one_tag(draws(row("nextid", "tag [AS INT|STRING] [WITHTOKEN]", -2, ISSUE, ids::nextid, "Returns the tag's next ID."))),
    on_one_tag(draws(row("nextids", "tag count [AS INT|STRING] [WITHTOKENS]", -3, ISSUE, ids::nextids, "Returns exactly count rising IDs."))),
    on_one_tag(draws(row("incr", "tag", 2, ISSUE, ids::incr, "Returns the tag's next ID, always as an integer."))),
    on_one_tag(draws(row("incrby", "tag count", 3, ISSUE, ids::incrby, "Takes count consecutive IDs and returns the last."))),
    on_fields(draws(row("hincrby", "key field count", 4, ISSUE, hashes::hincrby, "As INCRBY, for the counter key#field."))),
    runs_script(row("eval", "script numkeys [arg]...", -3, MONITOR, |caller, call| script::eval(COMMANDS, caller, call), "Runs a Lua script, whose commands run as this user.")),
    runs_script(row("evalsha", "sha1 numkeys [arg]...", -3, MONITOR, |caller, call| script::evalsha(COMMANDS, caller, call), "Runs a cached script.")),
    on_each_tag(asks(row("exists", "tag...", -2, MONITOR, keys::exists, "Counts the given tags that exist."))),
    on_one_tag(asks(row("idinfo", "tag id|text", 3, MONITOR, id_parts::idinfo, "Returns the time and the fields of a snowflake ID, or the parts of a serial number."))),
    on_one_tag(asks(row("idencode", "tag id", 3, MONITOR, id_parts::idencode, "Returns the token of an ID."))),
    on_one_tag(asks(row("iddecode", "tag token", 3, MONITOR, id_parts::iddecode, "Returns the ID of a token."))),
    on_one_tag(reads(row("get", "tag", 2, MONITOR, keys::get, "Returns one below the next ID, and consumes nothing."))),
    reads(row("mget", "tag...", -2, MONITOR, keys::mget, "Returns what GET would, for each tag.")),
    on_one_tag(sets(row("set", "tag value [NX]", -3, ISSUE, keys::set, "Creates or raises a tag, so that its next ID is above value."))),
    on_one_tag(sets(row("setnx", "tag value", 3, ISSUE, keys::setnx, "Creates a tag whose next ID is above value, unless it exists."))),
    on_one_tag(asks(row("type", "tag", 2, MONITOR, keys::type_of, "Returns string for a tag, and none otherwise."))),
    on_one_tag(asks(row("expire", "tag seconds [NX|XX|GT|LT]", -3, MONITOR, expiry::expire, EXPIRY))),
    on_one_tag(asks(row("pexpire", "tag milliseconds [NX|XX|GT|LT]", -3, MONITOR, expiry::expire, EXPIRY))),
    on_one_tag(asks(row("expireat", "tag time [NX|XX|GT|LT]", -3, MONITOR, expiry::expire, EXPIRY))),
    on_one_tag(asks(row("pexpireat", "tag time [NX|XX|GT|LT]", -3, MONITOR, expiry::expire, EXPIRY))),
    on_one_tag(asks(row("ttl", "tag", 2, MONITOR, expiry::ttl, NO_TTL))),
    on_one_tag(asks(row("pttl", "tag", 2, MONITOR, expiry::ttl, NO_TTL))),
    on_one_tag(sets(row("setex", "tag seconds value", 4, ISSUE, keys::setex, SET_EXPIRY))),
    on_one_tag(sets(row("psetex", "tag milliseconds value", 4, ISSUE, keys::setex, SET_EXPIRY))),
    on_one_tag(asks(row("persist", "tag", 2, MONITOR, expiry::persist, "Returns 0, since no tag expires."))),
    on_fields(reads(row("hget", "key field", 3, MONITOR, hashes::hget, "As GET, for the counter key#field."))),
    reads(row("hmget", "key field...", -3, MONITOR, hashes::hmget, "Returns what HGET would, for each field.")),
    reads(row("hgetall", "key", 2, MONITOR, hashes::hgetall, "Returns the key's fields and their values.")),
    on_fields(asks(row("hexists", "key field", 3, MONITOR, hashes::hexists, "As EXISTS, for the counter key#field."))),
    on_fields(sets(row("hsetnx", "key field value", 4, ISSUE, hashes::hsetnx, "As SETNX, for the counter key#field."))),
    on_fields(sets(row("hset", "key field value [field value]...", -4, ISSUE, hashes::hset, "As SET, for each field. Returns how many are new."))),
    on_fields(sets(row("hmset", "key field value [field value]...", -4, ISSUE, hashes::hset, "As HSET, and returns OK."))),
    row("scan", "cursor [MATCH pattern] [COUNT count] [TYPE type]", -2, MONITOR, scan::scan, "Lists tags, or a family's members, a few at a time."),
    row("keys", "pattern", 2, MONITOR, keys::keys, "Lists the tags that match."),
    row("dbsize", "", 1, MONITOR, keys::dbsize, "Counts the tags."),
    group("tag", TAG, "Manages tags."),
    asks(row("ping", "[message]", -1, MONITOR, connection::ping, "Returns PONG, or the message.")),
    asks(row("echo", "message", 2, MONITOR, connection::echo, "Returns the message.")),
    alone(row("hello", "[protover] [AUTH username password] [SETNAME name]", -1, ANYONE, connection::hello, "Picks the protocol, and describes the server.")),
    alone(row("auth", "[username] password", -2, ANYONE, connection::auth, "Authenticates the connection.")),
    asks(row("select", "index", 2, MONITOR, connection::select, "Accepts databases 0 to 15, which all have the same tags.")),
    immediate(row("quit", "", -1, ANYONE, connection::quit, "Closes the connection.")),
    immediate(row("reset", "", 1, ANYONE, connection::reset, "Makes the connection as new.")),
    immediate(row("multi", "", 1, MONITOR, transaction::multi, "Starts queueing commands.")),
    immediate(row("exec", "", 1, MONITOR, |caller, _| transaction::exec(COMMANDS, caller), "Runs the queued commands in order.")),
    immediate(row("discard", "", 1, MONITOR, transaction::discard, "Drops the queued commands.")),
    immediate(row("watch", "tag...", -2, MONITOR, transaction::watch, "Makes the next transaction depend on these counters.")),
    row("unwatch", "", 1, MONITOR, transaction::unwatch, "Forgets the watched counters."),
    group("script", SCRIPT, "Manages the cache of scripts."),
    group("client", CLIENT, "Describes connections."),
    row("info", "[section]...", -1, MONITOR, info::info, "Returns the server's figures."),
    asks(row("time", "", 1, MONITOR, info::time, "Returns the server's time.")),
    row("role", "", 1, MONITOR, sentinel::role, "Returns master, or sentinel on a sentinel: address."),
    group("config", CONFIG, "Reads settings."),
    Command { arity: -1, run: command_info, ..group("command", COMMAND, "Describes the commands.") },
    group("cluster", CLUSTER, "Describes this node as a cluster of one shard, on a cluster: address."),
    row("readonly", "", 1, MONITOR, cluster::accept, "Is accepted on a cluster: address, and does nothing."),
    row("readwrite", "", 1, MONITOR, cluster::accept, "Is accepted on a cluster: address, and does nothing."),
    row("asking", "", 1, MONITOR, cluster::accept, "Is accepted on a cluster: address, and does nothing."),
    group("sentinel", SENTINEL, "Lets Sentinel's clients find a node."),
    alone(row("subscribe", "channel...", -2, MONITOR, |caller, call| subscribe::subscribe(caller, call, Topic::Channel), "Listens to channels. Only +switch-master is ever published.")),
    alone(row("psubscribe", "pattern...", -2, MONITOR, |caller, call| subscribe::subscribe(caller, call, Topic::Pattern), "Listens to the channels that match.")),
    alone(row("unsubscribe", "[channel]...", -1, MONITOR, |caller, call| subscribe::unsubscribe(caller, call, Topic::Channel), "Ends subscriptions to channels.")),
    alone(row("punsubscribe", "[pattern]...", -1, MONITOR, |caller, call| subscribe::unsubscribe(caller, call, Topic::Pattern), "Ends subscriptions to patterns.")),
    refused("decr"), refused("decrby"), refused("del"), refused("unlink"), refused("getset"), refused("hdel"),
    refused("flushall"), refused("flushdb"),
];

#[rustfmt::skip]
const TAG: &[Command] = &[
    on_one_tag(row("tag|create", "tag [setting value]... [FORCE]", -3, ADMIN, tags::create, "Creates a tag, unless it exists with these very settings.")),
    on_one_tag(row("tag|alter", "tag setting value [setting value]...", -5, ADMIN, tags::alter, "Changes settings.")),
    on_one_tag(row("tag|advance", "tag id [FORCE]", -4, ADMIN, tags::advance, "Makes later IDs higher than id.")),
    on_one_tag(row("tag|import", "tag id [DRYRUN]", -4, ADMIN, tags::import, "Creates or raises a counter to another system's last ID.")),
    on_one_tag(row("tag|rotate", "tag key [FROM id] [FORCE]", -4, ADMIN, tags::rotate, "Gives later IDs their tokens from another key.")),
    on_one_tag(row("tag|drop", "tag", 3, ADMIN, tags::drop_tag, "Drops a tag. Its marks and fixed settings stay.")),
    row("tag|skip", "pattern ids [DRYRUN]", -4, ADMIN, tags::skip, "Moves the tags in doubt that match by ids, so that they go on."),
    row("tag|purge", "tag", 3, ADMIN, tags::purge, "Forgets a dropped tag that was never used, so that its name is free."),
    row("tag|info", "tag", 3, MONITOR, tag_info::info, "Returns the settings, mark, reserve, rate and remaining life."),
    row("tag|list", "[pattern]", -2, MONITOR, tags::list, "Lists the tags that match, in order."),
    row("tag|help", "", 2, MONITOR, help, HELP),
];

#[rustfmt::skip]
const SCRIPT: &[Command] = &[
    row("script|load", "script", 3, MONITOR, script::load, "Caches a script, and returns its SHA-1."),
    row("script|exists", "sha1...", -3, MONITOR, script::exists, "Returns 1 for each script that is cached."),
    row("script|flush", "[ASYNC|SYNC]", -2, ADMIN, script::flush, "Empties the cache."),
    row("script|help", "", 2, MONITOR, help, HELP),
];

#[rustfmt::skip]
const CLIENT: &[Command] = &[
    row("client|setname", "name", 3, MONITOR, connection::setname, "Names the connection."),
    row("client|getname", "", 2, MONITOR, connection::getname, "Returns the connection's name."),
    row("client|setinfo", "LIB-NAME|LIB-VER value", 4, MONITOR, connection::setinfo, "Records the client's library."),
    row("client|id", "", 2, MONITOR, connection::id, "Returns the connection's number."),
    row("client|info", "", 2, MONITOR, info::client_info, "Describes this connection."),
    row("client|list", "", 2, MONITOR, info::client_list, "Describes the user's connections; an admin sees all."),
    row("client|tracking", "ON|OFF [option]...", -3, MONITOR, connection::tracking, "Is accepted; no invalidation is ever sent."),
    row("client|help", "", 2, MONITOR, help, HELP),
];

#[rustfmt::skip]
const CONFIG: &[Command] = &[
    row("config|get", "parameter...", -3, MONITOR, info::config_get, "Returns the few Redis settings that tools ask for."),
    row("config|help", "", 2, MONITOR, help, HELP),
];

#[rustfmt::skip]
const COMMAND: &[Command] = &[
    row("command|count", "", 2, MONITOR, |_, _| describe::count(COMMANDS), "Counts the commands."),
    row("command|info", "[name]...", -2, MONITOR, command_info, "Returns the arity and flags of commands."),
    row("command|docs", "[name]...", -2, MONITOR, |_, call| describe::docs(COMMANDS, call), "Returns the summary and arguments of commands."),
    row("command|help", "", 2, MONITOR, help, HELP),
];

#[rustfmt::skip]
const CLUSTER: &[Command] = &[
    row("cluster|slots", "", 2, MONITOR, cluster::slots, "Names this node as the master of all slots, if it is ready."),
    row("cluster|shards", "", 2, MONITOR, cluster::shards, "Describes the one shard."),
    row("cluster|nodes", "", 2, MONITOR, cluster::nodes, "Describes this node, as a line of text."),
    row("cluster|info", "", 2, MONITOR, cluster::info, "Returns the state: ok if this node is ready, and else fail."),
    row("cluster|myid", "", 2, MONITOR, cluster::myid, "Returns this node's run_id."),
    row("cluster|keyslot", "key", 3, MONITOR, cluster::keyslot, "Returns the slot that Redis gives the key."),
    row("cluster|help", "", 2, MONITOR, help, HELP),
];

#[rustfmt::skip]
const SENTINEL: &[Command] = &[
    row("sentinel|get-master-addr-by-name", "name", 3, MONITOR, sentinel::address, "Returns the address of a node that is ready."),
    row("sentinel|masters", "", 2, MONITOR, sentinel::masters, "Describes that node, in a list."),
    row("sentinel|master", "name", 3, MONITOR, sentinel::master, "Describes that node."),
    row("sentinel|sentinels", "name", 3, MONITOR, sentinel::peers, "Lists the configured peers."),
    row("sentinel|replicas", "name", 3, MONITOR, sentinel::replicas, "Returns an empty list."),
    row("sentinel|slaves", "name", 3, MONITOR, sentinel::replicas, "Returns an empty list."),
    row("sentinel|probe", "name", 3, ANYONE, sentinel::probe, "Tells another node whether this one is ready."),
    row("sentinel|help", "", 2, MONITOR, help, HELP),
];

/// An ordinary command. [`Command`] explains the columns.
const fn row(
    name: &'static str,
    usage: &'static str,
    arity: i8,
    role: Option<Role>,
    run: Handler,
    summary: &'static str,
) -> Command {
    Command {
        name,
        arity,
        role,
        usage,
        summary,
        subcommands: &[],
        immediate: false,
        reach: Reach::Anything,
        job: Job::Other,
        run,
    }
}

const fn draws(command: Command) -> Command {
    Command { job: Job::Draws, ..command }
}

const fn reads(command: Command) -> Command {
    Command { job: Job::Reads, ..command }
}

const fn sets(command: Command) -> Command {
    Command { job: Job::Sets, ..command }
}

const fn asks(command: Command) -> Command {
    Command { job: Job::Asks, ..command }
}

const fn runs_script(command: Command) -> Command {
    Command { job: Job::Script, ..command }
}

const fn alone(command: Command) -> Command {
    Command { job: Job::Alone, ..command }
}

const fn on_one_tag(command: Command) -> Command {
    Command { reach: Reach::OneTag, ..command }
}

const fn on_fields(command: Command) -> Command {
    Command { reach: Reach::Fields, ..command }
}

const fn on_each_tag(command: Command) -> Command {
    Command { reach: Reach::EachTag, ..command }
}

const fn immediate(command: Command) -> Command {
    Command { immediate: true, ..command }
}

/// A command that only groups subcommands.
const fn group(
    name: &'static str,
    subcommands: &'static [Command],
    summary: &'static str,
) -> Command {
    Command { subcommands, ..row(name, "", -2, MONITOR, help, summary) }
}

/// A command of Redis's that could repeat an ID. It is listed so that its refusal can say why.
const fn refused(name: &'static str) -> Command {
    asks(row(name, "", -1, MONITOR, keys::refuse, "Refused, because it could repeat an ID."))
}

fn help<'a>(_: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    let parent = COMMANDS.iter().find(|command| is(call.args.at(0), command.name));
    describe::help(parent.map_or(&[], |parent| parent.subcommands))
}

fn command_info<'a>(_: &mut Caller<'a>, call: Call<'_>) -> Outcome<'a> {
    describe::info(COMMANDS, call)
}
