//! What an operator should know about a failover, given the replication that a node sees.

use crate::engine::store::backend::Head;
use crate::engine::store::{Header, StoreSettings};

/// Whether a replica that takes over has every commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Synchrony {
    /// A commit waits for every replica.
    Full,
    /// A commit waits for some replicas, and another may lack it.
    Partial,
    /// A commit waits for replicas, but only for a short time, or only while they are connected.
    #[cfg_attr(not(feature = "mysql"), allow(dead_code))]
    CanFallBack,
    /// A commit should wait for replicas, but the server has given that up.
    #[cfg_attr(not(feature = "mysql"), allow(dead_code))]
    FallenBack,
    /// A commit waits for no replica.
    Asynchronous,
}

/// What the store's settings provide for a failover.
#[derive(Clone, Copy, Debug)]
pub struct Precautions {
    skips: bool,
    trusts: bool,
}

impl Precautions {
    /// Those in a node's own settings.
    pub fn of(settings: &StoreSettings) -> Self {
        let skips = settings.failover_skip.is_some_and(|skip| skip > 0);
        Self { skips, trusts: settings.trust_failover }
    }

    /// Adds the `failover_skip` that the store remembers, which applies whatever a node's settings.
    pub fn with_recorded(self, head: &Head) -> Self {
        let is_recorded = Header::in_head(head).is_some_and(|header| header.failover_skip > 0);
        Self { skips: self.skips || is_recorded, ..self }
    }
}

/// The warning about a store's replicas, if it needs one. `seen` is `None` without any sign of
/// replicas. No text has a number or a name that could change, since each is logged only once.
pub fn replica_warning(seen: Option<Synchrony>, precautions: Precautions) -> Option<String> {
    let synchrony = seen?;
    let state = match synchrony {
        Synchrony::Full => "replication is synchronous",
        Synchrony::Partial => "not every replica is sure to have each commit",
        Synchrony::CanFallBack => {
            "semi-synchronous replication can fall back to asynchronous (its timeout is under an \
             hour, or it doesn't wait while no replica is connected)"
        }
        Synchrony::FallenBack => "semi-synchronous replication has fallen back to asynchronous",
        Synchrony::Asynchronous => "replication is asynchronous",
    };
    if precautions.trusts {
        let remedy = match synchrony {
            Synchrony::Full => return None,
            Synchrony::Partial => "promote only the replica that has received the most",
            _ => "make every commit wait for the replicas",
        };
        return Some(format!(
            "the store has trust_failover, but {state}, so IDs could repeat after a failover; \
             {remedy}, or use failover_skip instead"
        ));
    }
    if precautions.skips {
        if synchrony != Synchrony::FallenBack {
            return None;
        }
        return Some(format!(
            "the store's {state}; check that failover_skip covers the replicas' lag"
        ));
    }
    let setting = if synchrony == Synchrony::Full { "trust_failover" } else { "failover_skip" };
    Some(format!(
        "the store has replicas, and after a failover its tags resume by themselves only if every \
         node is running, and otherwise wait for an admin's skip; {state}, so to avoid that wait, \
         set {setting}"
    ))
}

#[cfg(test)]
mod tests {
    use super::Synchrony::{Asynchronous, CanFallBack, FallenBack, Full, Partial};
    use super::*;

    const SET_SKIP: Option<&str> = Some("set failover_skip");
    const SET_TRUST: Option<&str> = Some("set trust_failover");
    const REPEATS: Option<&str> = Some("IDs could repeat");
    const CHECK_SKIP: Option<&str> = Some("check that failover_skip covers");

    #[test]
    fn the_warning_follows_the_replication_and_the_settings() {
        let columns = [(false, false), (true, false), (false, true), (true, true)];
        // The columns are: neither setting, `failover_skip`, `trust_failover`, and both.
        for (seen, state, row) in [
            (None, "", [None, None, None, None]),
            (Some(Full), "is synchronous", [SET_TRUST, None, None, None]),
            (Some(Partial), "not every replica", [SET_SKIP, None, REPEATS, REPEATS]),
            (Some(CanFallBack), "can fall back", [SET_SKIP, None, REPEATS, REPEATS]),
            (Some(FallenBack), "has fallen back", [SET_SKIP, CHECK_SKIP, REPEATS, REPEATS]),
            (Some(Asynchronous), "is asynchronous", [SET_SKIP, None, REPEATS, REPEATS]),
        ] {
            for ((skips, trusts), expected) in columns.into_iter().zip(row) {
                let precautions = Precautions { skips, trusts };
                let warning = replica_warning(seen, precautions);
                let fits = match (&warning, expected) {
                    (Some(warning), Some(part)) => {
                        warning.contains(state) && warning.contains(part)
                    }
                    (warning, expected) => warning.is_none() && expected.is_none(),
                };
                assert!(fits, "{seen:?} with {precautions:?}: {warning:?}");
            }
        }
    }
}
