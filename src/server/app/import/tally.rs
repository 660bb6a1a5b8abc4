//! Decides which keys are counters, counts what becomes of them, and puts that into words.

use std::cmp::Ordering;
use std::io::{Result, Write};

use super::scan::{Content, RedisKey};
use super::target::{PriorValue, RedisCounter};
use crate::engine::{MAX_ID, MAX_NARROW_ID, check_name};

/// The figures of one import.
#[derive(Default)]
pub struct ImportTally {
    /// A hash counts as one for each of its fields.
    pub keys: u64,
    /// Counters that could not be copied.
    pub refused: u64,
    tags: Copied,
    members: Copied,
    other_types: u64,
    texts: u64,
    negatives: u64,
    expiring: u64,
    wide: u64,
}

#[derive(Default, PartialEq)]
struct Copied {
    new: u64,
    raised: u64,
    /// Those that were at Redis's value already.
    level: u64,
    ahead: u64,
}

impl ImportTally {
    /// Returns the keys that can be imported, each raised by `add`, and names the others.
    pub fn pick_counters(
        &mut self,
        keys: Vec<RedisKey>,
        add: u64,
        out: &mut impl Write,
    ) -> Result<Vec<RedisCounter>> {
        let mut counters = Vec::new();
        for RedisKey { name, content, expires } in keys {
            self.keys += 1;
            let mut leave_out = |why: &str| writeln!(out, "left out {}: {why}", quoted(&name));
            match content {
                Content::Other(kind) => {
                    self.other_types += 1;
                    leave_out(&format!("its type is {}", kind.escape_debug()))?;
                }
                Content::Text => {
                    self.texts += 1;
                    leave_out("it is text")?;
                }
                Content::Integer(..0) => {
                    self.negatives += 1;
                    leave_out("it is negative")?;
                }
                Content::Integer(value) => {
                    let last = add.saturating_add(value as u64);
                    match check_name(&name) {
                        Err(cause) => self.refuse(&name, &cause.to_string(), out)?,
                        Ok(_) if last >= MAX_ID => {
                            self.refuse(&name, "it would have no ID left", out)?
                        }
                        Ok(name) => {
                            counters.push(RedisCounter { name: name.into(), last, expires })
                        }
                    }
                }
            }
        }
        Ok(counters)
    }

    /// Counts what became of a counter, and names it if that needs attention.
    pub fn record(
        &mut self,
        counter: &RedisCounter,
        outcome: std::result::Result<PriorValue, String>,
        out: &mut impl Write,
    ) -> Result<()> {
        let name = || quoted(counter.name.as_bytes());
        let PriorValue { is_member, last } = match outcome {
            Ok(found) => found,
            Err(why) => return self.refuse(counter.name.as_bytes(), &why, out),
        };
        let copied = if is_member { &mut self.members } else { &mut self.tags };
        match last.map(|last| last.cmp(&(counter.last as i64))) {
            None => copied.new += 1,
            Some(Ordering::Less) => copied.raised += 1,
            Some(Ordering::Equal) => copied.level += 1,
            Some(Ordering::Greater) => copied.ahead += 1,
        }
        if counter.expires {
            self.expiring += 1;
            writeln!(out, "expires {}: in Redis, but never in nextid", name())?;
        }
        if counter.last >= MAX_NARROW_ID {
            self.wide += 1;
            writeln!(out, "wide {}: INCR needs wide_incr for IDs this high", name())?;
        }
        Ok(())
    }

    /// Whether any copied counter is a tag. Other nodes may hold a reserve of it, even if it was just
    /// dropped or made strict.
    pub fn has_tags(&self) -> bool {
        self.tags != Copied::default()
    }

    /// How many keys were counters.
    pub fn counters(&self) -> u64 {
        self.keys - self.other_types - self.texts - self.negatives
    }

    /// Writes the summary, with the `notes` at its end.
    pub fn summarize(
        &self,
        dry_run: bool,
        notes: impl Iterator<Item = String>,
        out: &mut impl Write,
    ) -> Result<()> {
        let Self { keys, refused, other_types, texts, negatives, expiring, wide, .. } = self;
        writeln!(out, "Read {keys} keys and fields, of which {} are counters.", self.counters())?;
        for (what, Copied { new, raised, level, ahead }) in
            [("Tags", &self.tags), ("Members", &self.members)]
        {
            writeln!(
                out,
                "{what}: {new} new, {raised} raised, {level} level, {ahead} ahead of Redis."
            )?;
        }
        writeln!(
            out,
            "Left out: {other_types} of other types, {texts} text, {negatives} negative."
        )?;
        writeln!(out, "With an expiry: {expiring}. Wide: {wide}. Refused: {refused}.")?;
        for note in notes {
            writeln!(out, "{note}")?;
        }
        if dry_run {
            writeln!(out, "This was a dry run: nothing was created or raised.")?;
        }
        Ok(())
    }

    fn refuse(&mut self, name: &[u8], why: &str, out: &mut impl Write) -> Result<()> {
        self.refused += 1;
        writeln!(out, "REFUSED {}: {why}", quoted(name))
    }
}

/// A key's name, on one line and harmless to a terminal.
fn quoted(name: &[u8]) -> String {
    str::from_utf8(name)
        .map_or_else(|_| format!("\"{}\"", name.escape_ascii()), |name| format!("{name:?}"))
}
