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
    pub reach: Reach,
    pub job: Job,
    pub run: Handler,
}

/// What a command reads and changes. Only one that concerns a single key, and has a small reply, may run
/// ahead of one that waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Anything,
    /// The tag that it names first.
    OneTag,
    /// Fields of the key that it names first.
    Fields,
    /// The tags that are its arguments.
    EachTag,
}

impl Command {
    /// Whether a call with this many arguments, counting the name, concerns a single key.
    pub fn has_one_key(&self, arguments: usize) -> bool {
        match self.reach {
            Reach::Anything => false,
            Reach::OneTag | Reach::Fields => true,
            Reach::EachTag => arguments == 2,
        }
    }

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
