//! The keys whose writes a transaction has had refused, for a cause that Redis would not have, and those
//! of its scripts that have failed.
//!
//! A later read or draw of such a key gets the same error. The value could be taken for the ID that was
//! not drawn, and a draw would miss the start that was not set.

use foldhash::HashMap;

use crate::server::commands::call::{Call, Outcome};
use crate::server::commands::job::Job;
use crate::server::refusal::{Code, Refusal};

/// Each key with its latest refusal.
#[derive(Default)]
pub struct RefusedKeys(HashMap<Vec<u8>, Refusal>);

impl RefusedKeys {
    /// Records how a command has ended.
    pub fn note(&mut self, job: Job, call: Call<'_>, outcome: &Outcome<'_>) {
        match (job, outcome) {
            (Job::Draws | Job::Sets, Err(refusal)) if refusal.code != Code::Err => {
                self.0.insert(call.args.at(1).into(), refusal.clone());
            }
            (Job::Script, Err(refusal)) => {
                self.0.extend(script_keys(call).map(|key| (key.into(), refusal.clone())));
            }
            _ => {}
        }
    }

    /// Refuses a read or a draw of a refused key.
    pub fn check(&self, job: Job, call: Call<'_>) -> Result<(), Refusal> {
        let refusal = match job {
            Job::Reads => call.args.from(1).find_map(|name| self.0.get(name)),
            Job::Draws => self.0.get(call.args.at(1)),
            Job::Script => script_keys(call).find_map(|key| self.0.get(key)),
            _ => None,
        };
        refusal.cloned().map_or(Ok(()), Err)
    }
}

fn script_keys(call: Call<'_>) -> impl Iterator<Item = &[u8]> {
    call.args.from(3).take(call.integer(2).unwrap_or(0) as usize)
}
