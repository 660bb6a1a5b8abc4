//! `nextid tags`: prints what the stores hold, a page at a time.

mod lines;

use std::io::{self, Write, stderr};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};

use super::cli::Tags;
use super::config::Config;
use super::offline::chosen_stores;
use super::runtime::runtime;
use crate::common::pattern::Pattern;
use crate::engine::maintenance::Listing;
use crate::engine::{Clock, StoreSettings};
use crate::server::wording::with_causes;

/// Lists the named store, or else all of them. One that fails doesn't hide the others.
pub fn run(config: &Config, flags: Tags, clock: &Arc<dyn Clock>) -> Result<()> {
    let Tags { target, pattern, json } = flags;
    let stores = chosen_stores(config, &target)?;
    let list_all = async {
        let mut failures = Vec::new();
        for store in stores {
            let failure = format!("the store at {} can't be listed", store.location);
            match list(store, &pattern, json, clock).await.context(failure) {
                Ok(()) => {}
                // The reader, such as `head`, has seen enough.
                Err(error) if is_broken_pipe(&error) => break,
                Err(error) => failures.push(with_causes(&error)),
            }
        }
        if failures.is_empty() { Ok(()) } else { Err(anyhow!(failures.join("\nnextid: "))) }
    };
    let runtime = runtime(1)?;
    let listed = runtime.block_on(until_a_signal(list_all));
    // A write that nobody reads must not keep the process alive.
    runtime.shutdown_background();
    listed
}

async fn list(
    store: StoreSettings,
    pattern: &Pattern,
    json: bool,
    clock: &Arc<dyn Clock>,
) -> Result<()> {
    let mut listing = Listing::open(store, pattern.clone(), clock.clone()).await?;
    let heading = lines::store(&listing.summary);
    if json {
        let _ = stderr().write_all(heading.as_bytes());
    } else {
        print(&heading).await?;
    }
    let mut table = lines::Table::new();
    loop {
        let page = listing.next_page().await?;
        if page.is_empty() {
            break;
        }
        let text = if json { lines::json(&page, &listing.summary)? } else { table.rows(&page) };
        print(&text).await?;
    }
    if !json {
        print(&table.end()).await?;
    }
    Ok(())
}

async fn print(text: &str) -> Result<()> {
    let mut stdout = tokio::io::stdout();
    let written = async { stdout.write_all(text.as_bytes()).await.and(stdout.flush().await) };
    written.await.context("the output can't be written")
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

/// Runs `work`, or drops it when the process is told to end. Dropping a listing deletes its copy of
/// a sled store, which the signal's own action would leave behind.
async fn until_a_signal(work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        done = work => return done,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    bail!("it was stopped by a signal, and the list is not complete")
}
