//! `nextid import`: copies counters from a live Redis to a running nextid. It is a client of both.
//!
//! It works a page of keys at a time, and remembers none. Every step only raises, so it can be
//! interrupted and run again.

mod connection;
mod scan;
mod source;
mod tally;
mod target;

use std::io::{BufWriter, IsTerminal, Write, stderr, stdout};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use connection::ServerAddress;
use source::RedisSource;
use tally::ImportTally;
use target::NextidTarget;

use super::cli::Import;

const NEXTID_PORT: u16 = 6390;
const REDIS_PORT: u16 = 6379;

/// How long a change of a tag may take to reach the other nodes. docs/commands.md promises it.
const CHANGES_SPREAD: Duration = Duration::from_secs(5);

/// Runs the import. The names and the summary go to standard output, and progress to standard error.
/// It fails unless every counter that matches was copied.
pub fn run(flags: &Import) -> Result<()> {
    let from = ServerAddress::new("--from", &flags.from, REDIS_PORT, flags)?;
    let to = ServerAddress::new("--to", &flags.to, NEXTID_PORT, flags)?;
    let mut source = RedisSource::open(from)?;
    let mut target = NextidTarget::open(&to, flags.dry_run)?;
    let mut tally = ImportTally::default();
    let mut output = BufWriter::new(stdout());
    let mut progress = ProgressPrinter::new();
    while let Some(keys) = source.next_page(&flags.pattern)? {
        let counters = tally.pick_counters(keys, flags.add, &mut output)?;
        for (counter, outcome) in counters.iter().zip(target.import(&counters)?) {
            tally.record(counter, outcome, &mut output)?;
        }
        output.flush()?;
        progress.show(&tally);
    }
    let notes = source.finish()?.into_iter().chain(target.note());
    if tally.has_tags() && target.is_shared && !flags.dry_run {
        // Until then another node may issue from what it had reserved, which is below Redis's value.
        let _ = writeln!(stderr(), "Waiting {} s for the other nodes.", CHANGES_SPREAD.as_secs());
        std::thread::sleep(CHANGES_SPREAD);
    }
    tally.summarize(flags.dry_run, notes, &mut output)?;
    output.flush()?;
    let refused = tally.refused;
    ensure!(
        refused == 0,
        "{refused} of the counters were refused; don't cut over before they are in"
    );
    ensure!(
        tally.counters() > 0,
        "found no counter; check --match, and the database number in --from"
    );
    Ok(())
}

/// Says how far the import has got: each second on a terminal, and less often in a log.
struct ProgressPrinter {
    every: Duration,
    shown: Option<Instant>,
}

impl ProgressPrinter {
    fn new() -> Self {
        Self {
            every: Duration::from_secs(if stderr().is_terminal() { 1 } else { 10 }),
            shown: None,
        }
    }

    fn show(&mut self, tally: &ImportTally) {
        if self.shown.is_none_or(|shown| shown.elapsed() >= self.every) {
            self.shown = Some(Instant::now());
            let _ = writeln!(
                stderr(),
                "So far {} keys and fields, {} counters.",
                tally.keys,
                tally.counters()
            );
        }
    }
}
