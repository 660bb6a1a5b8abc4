//! The kinds of command that transactions and scripts tell apart.

/// What a command does, as far as a transaction or script must know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    /// It gives the values of counters.
    Reads,
    Draws,
    Sets,
    /// It does none of these, and a script may call it, as it may those.
    Asks,
    /// It runs a script, which may do all of these.
    Script,
    /// It changes what the connection is, and so can't run in a transaction that has a view.
    Alone,
    Other,
}
