//! What the command table says about one command.

use super::call::{Call, Outcome};
use super::caller::Caller;
use super::job::Job;
use crate::server::service::auth::Role;

/// The function that runs a command, once its arity and the user's role have been checked.
pub type Handler = for<'a> fn(&mut Caller<'a>, Call<'_>) -> Outcome<'a>;

/// One row of the command table: a command or a subcommand.
pub struct Command {
    /// The name in lower case. A subcommand's is `parent|name`.
    pub name: &'static str,
    /// The number of arguments, counting the name. A negative number is a minimum: -2 is two or
    /// more.
    pub arity: i8,
    /// The least role that may run it, or `None` if it may be run before `AUTH`.
    pub role: Option<Role>,
    /// The arguments, for the help. `UPPER` is a keyword, `lower` a value, `A|B` a choice, `[…]`
    /// optional and `...` repeated.
    pub usage: &'static str,
    pub summary: &'static str,
    pub subcommands: &'static [Command],
    /// Whether it runs at once inside `MULTI`, instead of being queued.
    pub immediate: bool,
    /// Whether it reads and changes nothing but the tag that it names first, and has a small reply.
    /// Only such a command may run ahead of one that waits.
    pub on_one_tag: bool,
    pub job: Job,
    pub run: Handler,
}

impl Command {
    /// The name without its parent's.
    pub fn word(&self) -> &'static str {
        self.name.rsplit('|').next().unwrap_or(self.name)
    }

    /// How many arguments the name takes up: 1, or 2 for a subcommand.
    pub fn word_count(&self) -> usize {
        self.name.split('|').count()
    }

    /// The name and the usage as one line, such as `TAG DROP tag`.
    pub fn synopsis(&self) -> String {
        format!("{} {}", self.name.replace('|', " ").to_uppercase(), self.usage).trim_end().into()
    }
}
