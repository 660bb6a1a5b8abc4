//! The Redis commands: one table, and a handler for each command. No handler awaits or touches a
//! socket; one that must wait returns a future.
//!
//! To add a command:
//!
//! 1. Write its handler beside those of its kind, as in `ids.rs`, `keys.rs`, `tags.rs` or
//!    `connection.rs`. A handler takes a [`caller::Caller`] and a [`call::Call`], and answers by
//!    [`call::reply`], or by [`call::later`] if it must wait. It must check the user's patterns
//!    itself, by [`caller::Caller::tag_name`]. To read or set a counter, use `counters.rs`. A reply
//!    that grows with the number of tags belongs in `long.rs`.
//! 2. Give it a row in `table.rs`. Dispatch, arity, the check of the role, `COMMAND` and the help
//!    follow from the row; `COMMAND` finds the keys by the word `tag` in its usage. Wrap the row in
//!    `on_one_tag` or `on_fields` only if the command touches no key but its first, and in `draws`, `reads`, `sets`
//!    or `asks` if a script may call it.
//! 3. Give it a row in docs/commands.md. `the_reference_lists_every_command_and_no_other`, in
//!    `tests.rs`, fails until the two agree.
//! 4. Test its replies in tests/server/commands.rs. The property tests in `session/tests.rs` send
//!    it random arguments by themselves; if its reply depends on the time, exempt it in
//!    `any_request`.

pub mod call;
pub mod caller;
mod cluster;
mod command;
mod connection;
mod counters;
mod describe;
pub mod dispatch;
mod expiry;
mod hashes;
mod held;
mod id_parts;
pub mod id_replies;
pub mod ids;
mod info;
mod job;
mod keys;
pub mod long;
mod look_up;
mod new_counters;
mod scan;
mod script;
mod sentinel;
pub mod subscribe;
pub mod table;
mod tag_info;
mod tags;
#[cfg(test)]
mod tests;
mod transaction;
pub mod turn;
mod unsupported;
mod view;
mod work;
