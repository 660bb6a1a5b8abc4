//! A store's *place*: what a copy of it can't take along. The header records the place. A process compares
//! the two each time that it reads the header, and opens a loss if they differ.
//!
//! Each back end reports its own signals. Some are of a *stamp*: a record that the back end keeps only
//! to see what a restore does to it, and that says when the store was last written.

use std::collections::BTreeMap;

/// Values that change with a copy, by name. One that the system doesn't offer is left out, and that of
/// a stamp that is missing is `None`.
pub type Signals = BTreeMap<&'static str, Option<String>>;

/// The signals as the header has them.
pub type RecordedSignals = BTreeMap<String, String>;

/// Where a back end finds itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub signals: Signals,
    /// The stamp doesn't fit the data around it, whatever the header says.
    pub is_foreign: bool,
    /// The time in the stamp, in Unix milliseconds.
    pub written_ms: Option<u64>,
}

impl Place {
    /// Whether a store that has recorded these signals has come here as a copy.
    pub fn is_other_than(&self, recorded: &RecordedSignals) -> bool {
        let differs = |(name, found): (&&str, &Option<String>)| {
            recorded.get(*name).is_some_and(|value| Some(value) != found.as_ref())
        };
        self.is_foreign || self.signals.iter().any(differs)
    }

    /// Brings the recorded signals up to date. Those of a stamp that is yet to be made are removed, so
    /// that making it looks like no copy.
    pub fn record(&self, recorded: &mut RecordedSignals) {
        if self.is_foreign {
            recorded.clear();
            return;
        }
        for (name, found) in &self.signals {
            match found {
                Some(value) => recorded.insert((*name).into(), value.clone()),
                None => recorded.remove(*name),
            };
        }
    }

    /// Whether the back end must make a stamp, or replace one.
    pub fn needs_stamp(&self) -> bool {
        self.is_foreign || self.signals.values().any(Option::is_none)
    }
}

/// The warning for a signal that the system doesn't offer.
pub fn cannot_see_restores(cause: impl std::fmt::Display) -> String {
    format!(
        "a restore of this store may go unnoticed, so always follow one with `nextid repair --store \
         <store> --skip <ids>`: {cause}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recorded_signal_that_is_offered_and_differs_makes_a_copy() {
        let recorded = RecordedSignals::from([("a".into(), "1".into())]);
        for (signals, is_copy) in [
            (vec![("a", Some("1"))], false),
            (vec![("a", Some("2"))], true),
            (vec![("a", None)], true),
            (vec![], false),
            (vec![("a", Some("1")), ("new", Some("2"))], false),
            (vec![("a", Some("1")), ("new", None)], false),
        ] {
            let signals = signals.into_iter().map(|(name, value)| (name, value.map(Into::into)));
            let place = Place { signals: signals.collect(), ..Place::default() };
            assert_eq!(place.is_other_than(&recorded), is_copy, "{place:?}");
            let mut updated = recorded.clone();
            place.record(&mut updated);
            assert!(!place.is_other_than(&updated), "{place:?}");
            assert!(Place { is_foreign: true, ..place }.is_other_than(&RecordedSignals::new()));
        }
    }
}
