//! How a store is doing.

use prometheus_client::metrics::histogram::Histogram;

use super::nodes::{NodeReport, report_on_nodes};
use super::usage::UsageReport;
use crate::engine::error::Doubt;
use crate::engine::store::{Header, Store};
use crate::engine::stripe::Stripe;

pub struct StoreReport {
    pub name: String,
    /// `None` until the store has been reached.
    pub id: Option<String>,
    pub stripe: Option<Stripe>,
    pub is_shared: bool,
    pub backend: &'static str,
    /// The directory, or the URL without its password.
    pub location: String,
    /// `None` until the store has been reached.
    pub format: Option<u32>,
    /// The database server that nodes last wrote to, if it says who it is.
    pub primary: Option<String>,
    /// How many failovers the header records, and how many restores and rebuilds.
    pub failovers: u32,
    pub repairs: u32,
    /// Why it waits for a general skip, if it does. A roll call that has just begun doesn't count.
    pub doubt: Option<Doubt>,
    pub is_in_roll_call: bool,
    pub failover_skip: u64,
    pub trust_failover: bool,
    /// The roster as it was last read. It is empty for sled, and while the store is down.
    pub nodes: Vec<NodeReport>,
    /// Why calls fail at the moment. It may name hosts and users.
    pub fault: Option<String>,
    /// The fault won't end while this process runs.
    pub needs_restart: bool,
    /// How many calls have failed or timed out.
    pub failures: u64,
    pub latency_seconds: Histogram,
    pub usage: UsageReport,
}

impl StoreReport {
    pub fn of(store: &Store) -> Self {
        let header = store.header();
        let header = header.as_ref();
        let mut failovers = 0u32;
        let mut repairs = 0u32;
        for loss in header.into_iter().flat_map(|header| header.losses.after(0)) {
            let total = if loss.is_repair() { &mut repairs } else { &mut failovers };
            *total = total.saturating_add(loss.count);
        }
        let doubt = header.and_then(|header| header.losses.doubt(store.now_ms()));
        let entries = if store.is_up() { store.roster().last_read() } else { Vec::new() };
        Self {
            name: store.name().into(),
            id: header.map(|header| header.id.clone()),
            stripe: store.stripe(),
            is_shared: store.is_shared(),
            backend: store.settings().location.backend(),
            location: store.settings().location.to_string(),
            format: header.map(Header::format),
            primary: header.and_then(|header| Some(header.primary.as_ref()?.server.clone())),
            failovers,
            repairs,
            is_in_roll_call: doubt.as_ref().is_some_and(|doubt| doubt.is_transient),
            doubt: doubt.filter(|doubt| !doubt.is_transient),
            trust_failover: store.settings().trust_failover,
            nodes: report_on_nodes(store, entries),
            failover_skip: header.map_or(0, |header| header.failover_skip),
            fault: store.fault().map(|fault| fault.to_string()),
            needs_restart: store.needs_restart(),
            failures: store.failures(),
            usage: UsageReport::of(store),
            latency_seconds: store.latency_seconds().clone(),
        }
    }
}
