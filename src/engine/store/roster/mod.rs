//! Who uses a shared store, what each of them has committed there, and how they put that back after a
//! failover.
//!
//! Every process *enrols* before it writes: it makes an entry on the *roster*, and then raises a count
//! in the header. The header is in the fence of each write, so every other writer sees that count. A
//! replica therefore has a process's entry, or else a count below the one that the others have seen.
//!
//! When a replica is promoted, both kinds are listed as *absent* in a *roll call*. Each puts back exactly what
//! its receipts show lost, and then takes itself off that list. Until all have, the promotion is an open
//! loss, and only a tag that has a skip reserves.
//!
//! | Module | Job |
//! |---|---|
//! | `entry` | The roster's rows, and reading them |
//! | `enrolments`, `roll_call` | What the header records |
//! | `receipts`, `commits` | What this process has committed, and which of that is lost |
//! | `attendance` | Enrolling, staying on the roster, answering and leaving |
//! | `upkeep` | Ending a roll call, and striking dead processes off |
//! | `handle` | The calls that the rest of the engine makes |

pub(super) mod attendance;
pub(super) mod commits;
pub(super) mod enrolments;
pub(super) mod entry;
pub(super) mod handle;
pub(super) mod receipts;
pub(super) mod roll_call;
pub(super) mod upkeep;
