//! What an alarm says, and in which order alarms come.

use serde::Serialize;

use crate::server::service::NotReady;

/// How pressing an alarm is, with the most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Requests are refused, or soon will be.
    Critical,
    Warning,
}

/// What an alarm is about. Within one severity, alarms come in this order, so a cause comes before the
/// many tags that it stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AlarmKind {
    StoreDown,
    StoreInDoubt,
    NotReady,
    Quota,
    MemberLimit,
    Halted,
    InDoubt,
    Exhausted,
    ReserveLow,
    Failing,
    NearEnd,
    Unskipped,
    AheadOfClock,
}

/// One thing that needs an operator.
#[derive(Debug, Serialize)]
pub struct Alarm {
    pub severity: Severity,
    pub kind: AlarmKind,
    pub tag: Option<String>,
    pub store: Option<String>,
    /// What is wrong. "It" is the tag or the store.
    pub text: String,
    /// What to do, in whole sentences.
    pub action: String,
    /// For redis-cli. A number that only the operator can choose stands as a word in angle brackets,
    /// so that the command is refused until it is filled in.
    pub command: Option<String>,
}

impl Alarm {
    pub fn not_ready(reason: NotReady) -> Self {
        Self {
            severity: Severity::Critical,
            kind: AlarmKind::NotReady,
            tag: None,
            store: None,
            text: format!("this node is not ready: {reason}"),
            action: "Send clients to another node. This node's log says what it waits for.".into(),
            command: None,
        }
    }
}
