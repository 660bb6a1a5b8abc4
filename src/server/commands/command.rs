//! x

use super::call::{Call, Outcome};
use super::caller::Caller;
use crate::server::service::auth::Role;

pub type Handler = for<'a> fn(&mut Caller<'a>, Call<'_>) -> Outcome<'a>;

pub struct Command {
    /// A subcommand's is `parent|name`.
    pub name: &'static str,
    /// Counts the name. A negative one is a minimum.
    pub arity: i8,
    /// `None` if it may be run before `AUTH`.
    pub role: Option<Role>,
    /// `UPPER` is a keyword, `lower` a value, `A|B` a choice, `[…]` optional and `...` repeated.
    pub usage: &'static str,
    pub summary: &'static str,
    pub subcommands: &'static [Command],
    /// `MULTI` doesn't queue it.
    pub immediate: bool,
    /// It reads and changes nothing but the tag that it names first, and its reply is small.
    pub on_one_tag: bool,
    pub run: Handler,
}

impl Command {
    /// The name without its parent's.
    pub fn word(&self) -> &'static str {
        self.name.rsplit('|').next().unwrap_or(self.name)
    }

    pub fn word_count(&self) -> usize {
        self.name.split('|').count()
    }

    pub fn synopsis(&self) -> String {
        format!("{} {}", self.name.replace('|', " ").to_uppercase(), self.usage).trim_end().into()
    }
}
