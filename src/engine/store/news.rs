//! The log's lines on what a check of a store has found.

use tracing::{error, info, warn};

use super::header::Header;
use super::opening::Opened;
use super::roster::receipts::{ReceiptReading, ReceiptVerdict};
use super::settings::DEFAULT_STORE;
use crate::engine::error::Doubt;
use crate::engine::journal::JOURNAL;

/// What the log has last said of a store's doubt.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum LoggedDoubt {
    #[default]
    None,
    RollCall,
    NeedsAdmin,
}

impl LoggedDoubt {
    /// Logs that a doubt has begun, has come to need an admin, or has ended.
    pub fn update(&mut self, store: &str, header: &Header, now_ms: u64) {
        let doubt = header.losses.doubt(now_ms);
        let state = match &doubt {
            None => Self::None,
            Some(doubt) if doubt.is_transient => Self::RollCall,
            Some(_) => Self::NeedsAdmin,
        };
        if *self == state {
            return;
        }
        *self = state;
        match doubt {
            None => info!(target: JOURNAL, store, "the store is no longer in doubt"),
            Some(doubt) if doubt.is_transient => {
                warn!(target: JOURNAL, store, "a roll call has begun; tags go on from their reserve");
            }
            Some(doubt) => {
                let advice = store_advice(store, &doubt);
                error!(target: JOURNAL, store, "the store is in doubt: it {doubt}; {advice}");
            }
        }
    }
}

/// What to do about the doubt of the whole store with this name.
pub fn store_advice(store: &str, doubt: &Doubt) -> String {
    if doubt.is_transient {
        return "try again in a few seconds".into();
    }
    let first = doubt.first_step().map(|step| format!("first {step}; then ")).unwrap_or_default();
    let command = repair_command(store);
    let skip = format!(
        "run `{command} --skip <ids>`, with more IDs than any tag can have lost, counting those that a \
         seed or an advance jumped over"
    );
    match doubt.harmless_case() {
        Some(case) => format!("{first}{skip}; if {case}, run `{command} --skip 0`"),
        None => format!("{first}{skip}"),
    }
}

/// The start of the command that repairs the store with this name, and no other.
pub fn repair_command(store: &str) -> String {
    match store {
        DEFAULT_STORE => "nextid repair".into(),
        _ => format!("nextid repair --store {store}"),
    }
}

/// Logs a new primary, and what has become of this process's receipts.
pub(super) fn log_changes(
    store: &str,
    known: Option<&Header>,
    opened: &Opened,
    reading: &ReceiptReading,
    verdict: ReceiptVerdict,
) {
    let term = |header: &Header| header.primary.as_ref().map(|primary| primary.term);
    if known.is_some_and(|known| term(known) < term(&opened.header)) {
        warn!(target: JOURNAL, store, server = opened.server, "the store has a new primary");
    }
    match verdict {
        ReceiptVerdict::StruckOff => {
            warn!(target: JOURNAL, store, "this node is not on the roster; it drops its reserves");
        }
        ReceiptVerdict::Loss { .. } if reading.has_fallen() => {
            warn!(target: JOURNAL, store, "the store has lost commits of this node");
        }
        ReceiptVerdict::Loss { .. } | ReceiptVerdict::Intact => {}
    }
}
